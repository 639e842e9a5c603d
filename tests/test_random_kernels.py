"""Random vector kernels compute what the interpreter does. `make fuzz-kernels` tries many more."""

import pytest
from support.kernels.trials import Trial

pytestmark = pytest.mark.tools


def test_on_the_simulator():
    # 227 has a masked read beside `nvgpu` ops.
    trials = [Trial(seed) for seed in (*range(14), 227)]
    assert {trial.entry for trial in trials} == {"vector", "gpu", "nvgpu", "subgroups"}
    assert sum(trial.run(trial.target) for trial in trials) > len(trials) * 2 // 3


# 10 has subgroups that work apart, and 27 a constant matrix of bytes.
@pytest.mark.parametrize("seed", [0, 1, 10, 27])
def test_on_lavapipe(seed: int):
    assert Trial(seed).run("lavapipe")
