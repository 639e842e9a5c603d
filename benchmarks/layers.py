"""The layers that the benchmarks compile, as MLIR of any size."""

import re
from pathlib import Path

_EXAMPLE = Path(__file__).parent.parent / "examples" / "linear_bias_gelu.mlir"
_EXAMPLE_SIZES = (128, 96, 64)


def linear(m: int, n: int, k: int, epilogue_ops: int = 0) -> str:
    """`x @ w.T` in f16, summed in f32, then a chain of as many elementwise ops as asked."""
    x, w = f"tensor<{m}x{k}xf16>", f"tensor<{n}x{k}xf16>"
    wide, narrow = f"tensor<{m}x{n}xf32>", f"tensor<{m}x{n}xf16>"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({axes})>" for axes in ("m, k", "n, k", "m, n"))
    chain = "".join(
        f"  %v{i + 1} = linalg.{('mul', 'add')[i % 2]} ins(%v{i}, %v0 : {wide}, {wide})"
        f" outs(%empty : {wide}) -> {wide}\n"
        for i in range(epilogue_ops)
    )
    return f"""func.func @linear(%x: {x}, %w: {w}) -> {narrow} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {wide}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {wide}) -> {wide}
  %v0 = linalg.matmul indexing_maps = [{maps}]
      ins(%x, %w : {x}, {w}) outs(%zeros : {wide}) -> {wide}
{chain}  %y = arith.truncf %v{epilogue_ops} : {wide} to {narrow}
  return %y : {narrow}
}}
"""


def linear_bias_gelu(m: int, n: int, k: int) -> str:
    """JAX's own IR for `gelu(x @ w.T + bias)`, with other sizes."""
    sizes = {str(old): str(new) for old, new in zip(_EXAMPLE_SIZES, (m, n, k))}
    return re.sub(
        r"(?<=tensor<)(\d+x)+|output_shape \[[\d, ]+",
        lambda shape: re.sub(r"\d+", lambda size: sizes.get(size[0], size[0]), shape[0]),
        _EXAMPLE.read_text(),
    )
