"""What cannot cross a kernel's boundary is refused where it stands."""

import pytest

import xdsl_mma

FRAGMENT = '!gpu.mma_matrix<16x16xf32, "COp">'


@pytest.mark.parametrize(
    "source",
    [
        f"""func.func @f(%x: f32) -> {FRAGMENT} {{
          %m = gpu.subgroup_mma_constant_matrix %x : {FRAGMENT}
          return %m : {FRAGMENT}
        }}""",
        f"func.func @f(%m: {FRAGMENT}) {{ return }}",
        "func.func @f(%t: !nvgpu.device.async.token) { return }",
        "func.func @f(%m: memref<4xf32>) -> memref<4xf32> { return %m : memref<4xf32> }",
    ],
)
def test_refused(source):
    with pytest.raises(xdsl_mma.CompileError, match=r"<string>:1:1: error: cannot pass or return"):
        xdsl_mma.compile(source)
