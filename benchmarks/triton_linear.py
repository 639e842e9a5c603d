"""The same layers in Triton. As a script, it compiles one ahead of time, with no GPU:

python benchmarks/triton_linear.py 80
"""

import sys

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def linear(  # noqa: ANN201
    x, w, bias, y,  # noqa: ANN001
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, GELU: tl.constexpr,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    """`y = x @ w.T`, or its `gelu(. + bias)`. The tiles must divide N and K."""
    down, across = tl.cdiv(M, TILE_M), N // TILE_N
    # Bands of eight rows of tiles share their columns in L2.
    band, place = tl.program_id(0) // (8 * across), tl.program_id(0) % (8 * across)
    height = tl.minimum(down - 8 * band, 8)
    rows = (8 * band + place % height) * TILE_M + tl.arange(0, TILE_M)
    columns = place // height * TILE_N + tl.arange(0, TILE_N)
    left = x + (rows % M)[:, None] * K + tl.arange(0, TILE_K)[None, :]
    right = w + columns[None, :] * K + tl.arange(0, TILE_K)[:, None]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for _ in range(K // TILE_K):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += TILE_K
        right += TILE_K
    if GELU:
        total += tl.load(bias + columns).to(tl.float32)[None, :]
        inner = 0.797884583 * (total + 0.044715 * total * total * total)
        total *= 0.5 * (1 + libdevice.tanh(inner))
    tl.store(y + rows[:, None] * N + columns[None, :], total.to(tl.float16), rows[:, None] < M)


Schedule = tuple[tuple[int, int, int], int, int]
SCHEDULES = (
    ((128, 256, 64), 8, 3),
    ((128, 256, 64), 8, 4),
    ((128, 128, 64), 4, 4),
    ((128, 128, 32), 4, 4),
    ((64, 128, 64), 4, 4),
    ((64, 64, 128), 4, 4),
    ((16, 32, 256), 4, 4),
)
"""Tile, warps and stages. On a GPU, the fastest for each shape is the one that counts."""


def compile_ahead_of_time(capability: int, schedule: Schedule, gelu: bool, size: int = 4096) -> str:
    """The layer's PTX. Triton also assembles it."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    tile, warps, stages = schedule
    constants = dict(zip(linear.arg_names[4:], (size, size, size, gelu, *tile)))
    signature = dict.fromkeys(linear.arg_names[:4], "*fp16") | dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(4)}
    return triton.compile(
        ASTSource(linear, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": warps, "num_stages": stages},
    ).asm["ptx"]


if __name__ == "__main__":
    capability = int(sys.argv[1])
    # The tile that xdsl-mma takes for this GPU.
    print(compile_ahead_of_time(capability, SCHEDULES[0 if capability == 90 else 3], gelu=True))
