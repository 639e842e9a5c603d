"""Runs a bare SPIR-V module on lavapipe."""

import numpy as np

from xdsl_mma.runtime import _tools
from xdsl_mma.runtime._vulkan.client import run_dispatches
from xdsl_mma.runtime._vulkan.job import Dispatch


def assemble(text: str) -> bytes:
    arguments = "--target-env", "vulkan1.3", "-o", "-", "-"
    return _tools.call("spirv-as", *arguments, stdin=text.encode()).stdout


def run_spirv(binary: bytes, *arguments, grid=(1, 1, 1), subgroup_size=8) -> None:
    """Contiguous arrays are the bindings, updated in place; NumPy scalars are push constants."""
    arrays = [a for a in arguments if isinstance(a, np.ndarray)]
    assert all(array.flags.c_contiguous for array in arrays)
    push = b""
    for scalar in (a for a in arguments if not isinstance(a, np.ndarray)):
        slot = max(4, scalar.nbytes)
        push += bytes(-len(push) % slot) + scalar.tobytes().ljust(slot, b"\0")
    dispatch = Dispatch(binary, grid, [(i, 0) for i in range(len(arrays))], push, subgroup_size)
    buffers = [array.reshape(-1).view(np.uint8).data for array in arrays]
    run_dispatches([dispatch], buffers, range(len(arrays)), "cpu")
