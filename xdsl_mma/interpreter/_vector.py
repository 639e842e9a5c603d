"""The `vector` ops that touch no memory. A maskable op's meaning takes the keyword `mask`."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from xdsl_mma.interpreter._arith import BINARY
from xdsl_mma.interpreter._machine import Running, Site, Thread, defines
from xdsl_mma.interpreter._memory import Shape, axes, check_bounds
from xdsl_mma.interpreter._numbers import (
    Array,
    Fault,
    fma,
    is_float,
    reinterpret,
    rounded,
    signed,
    undefined,
    wrap,
)
from xdsl_mma.interpreter._reductions import combiner, fold, loop_sizes, multiply_add, spread

_POISON_INDEX = -1


@defines("vector.broadcast")
def _broadcast(site: Site, source: Array) -> Array:
    return np.broadcast_to(source, site.shape)


@defines("vector.shape_cast")
def _shape_cast(site: Site, source: Array) -> Array:
    return source.reshape(site.shape)


@defines("vector.bitcast", "spirv.Bitcast")
def _bitcast(site: Site, source: Array) -> Array:
    return reinterpret(source, site.dtype).reshape(site.shape)


@defines("vector.transpose")
def _transpose(site: Site, source: Array) -> Array:
    return source.transpose(site.integers("permutation"))


def replaced(vector: Array, position: Any, part: Array) -> Array:
    result = np.array(vector)
    result[position] = part
    return result


def _position(site: Site, vector: Array, dynamic: Sequence[Array]) -> Shape | None:
    position = site.mixed("static_position", dynamic)
    if _POISON_INDEX in position:
        return None
    check_bounds(vector.shape, position)
    return position


@defines("vector.extract")
def _extract(site: Site, source: Array, *dynamic: Array) -> Array:
    if (position := _position(site, source, dynamic)) is None:
        return undefined(site.shape, site.dtype)
    return source[position].reshape(site.shape)


@defines("vector.insert")
def _insert(site: Site, part: Array, target: Array, *dynamic: Array) -> Array:
    if (position := _position(site, target, dynamic)) is None:
        return undefined(site.shape, site.dtype)
    return replaced(target, position, part.reshape(target.shape[len(position) :]))


def _box(offsets: Shape, sizes: Shape) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))


@defines("vector.extract_strided_slice")
def _extract_slice(site: Site, source: Array) -> Array:
    return source[_box(site.integers("offsets"), site.shape)]


@defines("vector.insert_strided_slice")
def _insert_slice(site: Site, part: Array, target: Array) -> Array:
    sizes = (1,) * (target.ndim - part.ndim) + part.shape
    return replaced(target, _box(site.integers("offsets"), sizes), part)


def _scalable_box(site: Site, whole: Array, size: int, part_type: Any) -> slice:
    start = site.integer("pos") * (site.vscale if part_type.get_num_scalable_dims() else 1)
    check_bounds(whole.shape, [start + size - 1])
    return slice(start, start + size)


@defines("vector.scalable.extract")
def _scalable_extract(site: Site, source: Array) -> Array:
    return source[_scalable_box(site, source, site.shape[0], site.type)]


@defines("vector.scalable.insert")
def _scalable_insert(site: Site, part: Array, target: Array) -> Array:
    return replaced(target, _scalable_box(site, target, len(part), site.operands[0].type), part)


@defines("vector.shuffle", "spirv.VectorShuffle")
def _shuffle(site: Site, a: Array, b: Array) -> Array:
    a, b = np.atleast_1d(a, b)
    # The poison index picks the row at the end.
    rows = np.concatenate([a, b, undefined((1, *a.shape[1:]), a.dtype)])
    return rows[list(site.integers("components" if site["mask"] is None else "mask"))]


@defines("vector.interleave")
def _interleave(site: Site, a: Array, b: Array) -> Array:
    return np.stack([a, b], axis=-1).reshape(site.shape)


@defines("vector.deinterleave")
def _deinterleave(site: Site, source: Array) -> list[Array]:
    return [source[..., 0::2], source[..., 1::2]]


@defines("vector.to_elements")
def _to_elements(site: Site, source: Array) -> list[Array]:
    return list(source.reshape(-1))


@defines("vector.step")
def _step(site: Site) -> Array:
    return np.arange(site.shape[0]).astype(site.dtype)


@defines("vector.vscale")
def _vscale(site: Site) -> np.int64:
    return np.int64(site.vscale)


@defines("vector.print")
def _print(site: Site, *values: Array) -> None:
    if site["stringLiteral"] is not None:
        print(site["stringLiteral"].data, end="")
    for value in values:
        print(value)


@defines("vector.create_mask")
def _create_mask(site: Site, *sizes: Any) -> Array:
    mask = np.ones(site.shape, bool)
    for index, size in zip(axes(site.shape) or [0], sizes):
        mask &= index < size
    return mask


@defines("vector.constant_mask")
def _constant_mask(site: Site) -> Array:
    scalable = site.type.get_scalable_dims() or [False]
    sizes = zip(site.integers("mask_dim_sizes"), scalable)
    return _create_mask(site, *(size * site.vscale if grows else size for size, grows in sizes))


_MASKABLE = "contract gather multi_reduction outerproduct reduction transfer_read transfer_write"


@defines("vector.mask", thread=True)
def _mask(thread: Thread, site: Site, mask: Array, *passthru: Array) -> Running[list[Array]]:
    *masked, terminator = thread.machine.sites(site.op.regions[0].block)
    for inner in masked:
        if inner.op.name.removeprefix("vector.") not in _MASKABLE.split():
            raise Fault(f"{inner.op.name} cannot be masked")
        results = yield from thread.execute(inner, thread.operands(inner), mask=mask)
        thread.values.update(zip(inner.op.results, results))
    results = thread.operands(terminator)
    if not passthru:
        return results
    if masked and masked[0].op.name == "vector.transfer_read":
        mask = transfer_mask(masked[0], mask, results[0].shape)
    return [np.where(mask, results[0], passthru[0])]


def transfer_mask(site: Site, mask: Array, shape: Shape) -> Array:
    """A transfer's mask, whose axes are in the order of memory, in the vector's axes."""
    dims = [getattr(expr, "position", None) for expr in site["permutation_map"].data.results]
    used = [dim for dim in dims if dim is not None]
    if used:
        mask = mask.transpose([sorted(used).index(dim) for dim in used])
    return mask.reshape([1 if dim is None else size for dim, size in zip(dims, shape)])


def _combiner(site: Site) -> str:
    return combiner("add" if site["kind"] is None else site["kind"].data.value, site.dtype)


@defines("vector.reduction")
def _reduction(
    site: Site, source: Array, start: Array | None = None, *, mask: Array | None = None
) -> Array:
    return fold(
        _combiner(site), source.reshape(-1), [0], start, mask if mask is None else mask.ravel()
    )


@defines("vector.multi_reduction")
def _multi_reduction(
    site: Site, source: Array, start: Array, *, mask: Array | None = None
) -> Array:
    return fold(_combiner(site), source, site.integers("reduction_dims"), start, mask)


@defines("vector.scan")
def _scan(site: Site, source: Array, initial: Array) -> list[Array]:
    axis, combine = site.integer("reduction_dim"), BINARY[_combiner(site)]
    terms = list(np.moveaxis(source, axis, 0))
    totals = list(
        accumulate(terms if site.integer("inclusive") else [initial, *terms[:-1]], combine)
    )
    return [np.stack(totals, axis), totals[-1]]


@defines("vector.outerproduct")
def _outerproduct(
    site: Site, a: Array, b: Array, start: Array | None = None, *, mask: Array | None = None
) -> Array:
    a = a[:, None] if b.ndim else a
    product = BINARY[combiner("mul", a.dtype)](a, b)
    if start is None:
        return product
    op = _combiner(site)
    total = fma(a, b, start) if op == "addf" else BINARY[op](product, start)
    return total if mask is None else np.where(mask, total, start)


@defines("vector.contract")
def _contract(site: Site, a: Array, b: Array, start: Array, *, mask: Array | None = None) -> Array:
    maps = [map.data for map in site["indexing_maps"]]
    result = np.array(start)
    sizes = loop_sizes([a, b, result], [map.results for map in maps], maps[0].num_dims)
    a, b, total = (spread(x, map.results, sizes) for x, map in zip((a, b, result), maps))
    kept = {expr.position for expr in maps[2].results}
    reduced, op = [loop for loop in range(len(sizes)) if loop not in kept], _combiner(site)
    if op in ("addf", "addi"):
        total[...] = multiply_add(a, b, total, reduced, mask)
        return result
    a, b = (
        rounded(x, site.dtype) if is_float(x.dtype) else wrap(signed(x), site.dtype) for x in (a, b)
    )
    products = BINARY[combiner("mul", site.dtype)](a, b)
    total[...] = fold(op, products, reduced, total, mask).reshape(total.shape)
    return result
