"""Whatever a function is called, its kernel has a name that the assemblers take."""

import numpy as np
import pytest
from support.thread_kernels import on_device

import xdsl_mma

NAMES = {
    "jit(main)/layer.0": "jit_main__layer_0",
    "größe": "gr__e",
    "3d": "kernel_3d",
    "__shared_memory": "kernel___shared_memory",
    "WARP_SZ": "kernel_WARP_SZ",
    "A7": "kernel_A7",
    r"k() {}\0A.entry \22x": "k_______entry__x",
}


@pytest.mark.parametrize("target", ["sm_80", "lavapipe"])
@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_mangled(name, target):
    source = f"""func.func @"{name}"(%x: memref<2xf32>) {{
      linalg.add ins(%x, %x : memref<2xf32>, memref<2xf32>) outs(%x : memref<2xf32>)
      return
    }}"""
    assert xdsl_mma.compile(source, target=target).kernels[0].name == NAMES[name]
    assert on_device(source, [np.array([1, 2], np.float32)], target)[0].tolist() == [2, 4]
