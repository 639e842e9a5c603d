"""Compiles `gelu(x @ w.T + bias)` for an H100, runs it, and compares it with the interpreter."""

from pathlib import Path

import numpy as np

import xdsl_mma

source = Path(__file__).with_name("linear_bias_gelu.mlir")
program = xdsl_mma.compile(source, target="sm_90a")

random = np.random.default_rng(0)
x, w, bias = (random.normal(size=s).astype(np.float16) for s in ((128, 64), (96, 64), (96,)))
(y,) = program.run(x, w, bias)  # on an H100 if there is one, else on the simulator
(reference,) = xdsl_mma.interpret(source, x, w, bias)

np.testing.assert_allclose(y, reference, rtol=2e-3, atol=2e-3)
print(f"{program} agrees with the interpreter on {y.size} values")
