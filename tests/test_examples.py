"""The scripts in `examples/`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import xdsl_mma
from xdsl_mma.cli._arrays import seeded_inputs
from xdsl_mma.cli._comparison import compare

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_from_python(capsys):
    runpy.run_path(str(EXAMPLES / "from_python.py"))
    assert "agrees with the interpreter" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("example", "target", "size"),
    [
        ("dynamic_m", "sm_80", 45),
        ("dynamic_m", "sm_90a", 150),
        ("dynamic_m", "sm_90a", 0),
        ("attention", "sm_80", None),
    ],
)
def test_the_manifest_is_enough_for_the_launcher(tmp_path, monkeypatch, example, target, size):
    source = EXAMPLES / f"{example}.mlir"
    program = xdsl_mma.compile(source, target=target)
    program.save(tmp_path)
    arrays = seeded_inputs(program._manifest, 0, size)
    np.savez(tmp_path / "in.npz", **{f"in{i}": array for i, array in enumerate(arrays)})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["launcher.py", ".", "in.npz", "out.npz"])
    runpy.run_path(str(EXAMPLES / "launcher.py"), run_name="__main__")
    (expected,) = xdsl_mma.interpret(source, *arrays)
    comparison = compare(np.load("out.npz")["out0"], expected, 1e-2)
    assert comparison.holds, comparison.text
