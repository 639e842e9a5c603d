"""Reductions and contractions over an iteration space, for `vector`, `linalg` and the GPU ops."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineDimExpr, AffineExpr

from xdsl_mma.interpreter._arith import BINARY
from xdsl_mma.interpreter._memory import Shape, axes, check_bounds, restride
from xdsl_mma.interpreter._numbers import (
    Array,
    Fault,
    bit_width,
    is_float,
    rounded,
    signed,
    wide,
    wrap,
)

ASSOCIATIVE = frozenset(BINARY) - {
    name for name in BINARY if name.startswith(("sub", "sh", "rem")) or "div" in name
}


def combiner(kind: str, dtype: np.dtype[Any]) -> str:
    """The `arith` op that a combining kind stands for."""
    if kind in ("add", "mul"):
        return kind + ("f" if is_float(dtype) else "i")
    return kind + "i" if kind in ("and", "or", "xor") else kind


def loop_sizes(arrays: Sequence[Array], maps: Sequence[Sequence[AffineExpr]], loops: int) -> Shape:
    sizes: dict[int, int] = {}
    for number, (array, exprs) in enumerate(zip(arrays, maps)):
        for axis, (size, expr) in enumerate(zip(array.shape, exprs)):
            if isinstance(expr, AffineDimExpr) and sizes.setdefault(expr.position, size) != size:
                raise Fault(
                    f"dimension {axis} of operand {number} has size {size},"
                    f" but an earlier operand makes it {sizes[expr.position]}"
                )
    return tuple(sizes[loop] for loop in range(loops))


def _is_linear(expr: AffineExpr) -> bool:
    linear = AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul
    return all(e.kind in linear for e in expr.dfs() if isinstance(e, AffineBinaryOpExpr))


def spread(
    array: Array, exprs: Sequence[AffineExpr], sizes: Shape, origin: Shape | None = None
) -> Array:
    """The elements that `exprs` reach from a box of the iteration space, which is not empty.

    The result has one axis per loop, of size 1 where the element does not depend on that loop.
    It is a view if the expressions are linear or the box is a point.
    """
    origin = origin or (0,) * len(sizes)
    if prod(sizes) > 1 and not all(map(_is_linear, exprs)):
        grid: Any = [start + axis for start, axis in zip(origin, axes(sizes))]
        indices = tuple(expr.eval(grid, ()) for expr in exprs)
        check_bounds(array.shape, indices)
        return array[indices]
    first = [expr.eval(origin, ()) for expr in exprs]
    neighbours = [[o + (i == loop) for i, o in enumerate(origin)] for loop in range(len(sizes))]
    slopes = [[e.eval(point, ()) - at for e, at in zip(exprs, first)] for point in neighbours]
    for bound in min, max:
        moves = [[bound(0, (n - 1) * step) for step in row] for n, row in zip(sizes, slopes)]
        check_bounds(array.shape, [sum(parts) for parts in zip(first, *moves)])
    return restride(
        np.asarray(array)[(*(slice(at, None) for at in first), ...)],
        [size if any(row) else 1 for size, row in zip(sizes, slopes)],
        [sum(step * stride for step, stride in zip(row, array.strides)) for row in slopes],
    )


def _last(x: Array, reduced: Sequence[int]) -> Array:
    """`x` with the `reduced` axes merged into a new last one."""
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    return x.transpose(*kept, *sorted(reduced)).reshape(*(x.shape[axis] for axis in kept), -1)


def fold(
    op: str, values: Array, reduced: Sequence[int], start: Array | None, mask: Array | None = None
) -> Array:
    """Combines `start` with the elements along the `reduced` axes that `mask` admits, in order."""
    terms = _last(values, reduced)
    if mask is not None:
        terms = np.where(_last(mask, reduced), terms, _neutral(op, values.dtype))
    if start is not None:
        terms = np.concatenate([np.reshape(start, (*terms.shape[:-1], 1)), terms], axis=-1)
    if op in ("addf", "mulf"):
        return (np.add if op == "addf" else np.multiply).accumulate(terms, axis=-1)[..., -1]
    while (count := terms.shape[-1]) > 1:
        half = count // 2
        pairs = BINARY[op](terms[..., :half], terms[..., half : 2 * half])
        terms = np.concatenate([pairs, terms[..., 2 * half :]], axis=-1)
    return terms[..., 0]


def _neutral(op: str, dtype: np.dtype[Any]) -> Array:
    if is_float(dtype):
        floats = {"addf": -0.0, "mulf": 1.0, "maximumf": -np.inf, "minimumf": np.inf}
        return np.array(floats.get(op, np.nan), dtype)
    lowest = -(1 << bit_width(dtype) - 1)
    whole = {"muli": 1, "andi": -1, "minui": -1, "maxsi": lowest, "minsi": ~lowest}
    return wrap(np.array(whole.get(op, 0)), dtype)


def _widened(x: Array) -> Array:
    if is_float(x.dtype):
        return wide(x)
    return (x if x.dtype.kind == "u" else signed(x)).astype(np.int64)


def _sum_of_products(a: Array, b: Array, reduced: Sequence[int]) -> Array:
    """As one batched matrix product, so that the products are never all in memory."""
    rest = [axis for axis in range(a.ndim) if axis not in reduced]
    rows = [axis for axis in rest if b.shape[axis] == 1]
    columns = [axis for axis in rest if a.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in rest if axis not in rows + columns]
    sizes = np.broadcast_shapes(a.shape, b.shape)

    def stacked(x: Array, *groups: Sequence[int]) -> Array:
        order = [axis for group in groups for axis in group]
        full = np.broadcast_to(x, [n if axis in order else 1 for axis, n in enumerate(sizes)])
        moved = np.moveaxis(full, order, range(len(order)))
        return moved.reshape([prod(sizes[axis] for axis in group) for group in groups])

    product = stacked(a, batch, rows, reduced) @ stacked(b, batch, reduced, columns)
    order = [*batch, *rows, *columns, *reduced]
    shape = [1 if axis in reduced else sizes[axis] for axis in order]
    return product.reshape(shape).transpose(np.argsort(order))


def multiply_add(
    a: Array, b: Array, start: Array, reduced: Sequence[int], mask: Array | None = None
) -> Array:
    """`start` plus the products along the `reduced` axes, summed in 64 bits and rounded once.

    All arrays have one axis per loop, and `a` or `b` has the full size along each reduced one.
    """
    a, b = _widened(a), _widened(b)
    if mask is not None:
        total = np.where(mask, a * b, 0).sum(tuple(reduced), keepdims=True)
    elif a.dtype == np.int64 and np.abs(wide(a)).max() * np.abs(wide(b)).sum() < 2**53:
        total = _sum_of_products(wide(a), wide(b), reduced).astype(np.int64)
    else:
        total = _sum_of_products(a, b, reduced)
    total = total + _widened(start)
    return rounded(total, start.dtype) if is_float(start.dtype) else wrap(total, start.dtype)


def matrix_multiply_add(a: Array, b: Array, c: Array) -> Array:
    return multiply_add(a[:, :, None], b[None], c[:, None], [1])[:, 0]
