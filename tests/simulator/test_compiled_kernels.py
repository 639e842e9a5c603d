"""The compiler's own kernels: clean and frugal as they are, and refused once damaged."""

import re
from functools import cache

import numpy as np
import pytest

import xdsl_mma
from xdsl_mma import simulator
from xdsl_mma.runtime._runner import Report, Runner

M, N, K = 128, 128, 384
SOURCE = f"""
func.func @matmul(%a: tensor<{M}x{K}xf16>, %b: tensor<{K}x{N}xf16>) -> tensor<{M}x{N}xf16> {{
  %zeros = arith.constant dense<0.0> : tensor<{M}x{N}xf32>
  %sums = linalg.matmul ins(%a, %b : tensor<{M}x{K}xf16>, tensor<{K}x{N}xf16>)
      outs(%zeros : tensor<{M}x{N}xf32>) -> tensor<{M}x{N}xf32>
  %c = arith.truncf %sums : tensor<{M}x{N}xf32> to tensor<{M}x{N}xf16>
  return %c : tensor<{M}x{N}xf16>
}}"""


@cache
def compiled(target):
    return xdsl_mma.compile(
        SOURCE, target=target, tile=(128, 128, 64 if target == "sm_90a" else 32)
    )


def multiply(target, without=""):
    program, report, rng = compiled(target), Report(), np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((M, K), (K, N)))
    text = program.kernels[0].text
    if without:
        text, count = re.subn(rf"^.*\b{re.escape(without)}\b.*$", "", text, flags=re.MULTILINE)
        assert count
    (c,) = Runner(program._manifest, [text], []).run([a, b], "cpu", report)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return report.counters[0][1]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_128x128_kernel_has_no_bank_conflict_and_wastes_no_sector(target):
    counters = multiply(target)
    assert counters.tensor_core_macs == M * N * K
    assert counters.global_bytes == 2 * (M * K + K * N + M * N)
    assert (counters.bank_conflicts, counters.wasted_global_bytes) == (0, 0)


@pytest.mark.parametrize(
    "target, without, kinds",
    [
        ("sm_75", "bar.sync", "race"),
        ("sm_80", "bar.sync", "race"),
        ("sm_80", "cp.async.wait_group", "not-waited"),
        ("sm_90a", "wgmma.wait_group", "race not-waited"),
        ("sm_90a", "wgmma.fence", "missing-fence"),
        ("sm_90a", "fence.proxy.async", "missing-fence"),
        ("sm_90a", "cp.async.bulk.wait_group", "not-waited"),
        ("sm_90a", "mbarrier.arrive.expect_tx", "deadlock race not-waited"),
    ],
)
def test_each_kind_of_synchronisation_is_needed(target, without, kinds):
    with pytest.raises(simulator.KernelFault) as caught:
        multiply(target, without)
    assert caught.value.kind in kinds.split(), caught.value
