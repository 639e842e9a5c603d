"""Rules for elementwise ops, indices, control flow and barriers."""

from collections.abc import Iterable, Sequence
from itertools import islice

from xdsl.dialects import scf
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xdsl_mma.dialects import gpu, ptx, tile
from xdsl_mma.transforms._values import element_of, is_vector, reshaped, shape_of
from xdsl_mma.transforms.tile._index import coordinates
from xdsl_mma.transforms.tile._threads.kernel import Kernel, Rule

_CONSUMERS_BARRIER = 1


def _elementwise(kernel: Kernel, op: Operation) -> None:
    code = kernel.code
    if not any(map(is_vector, op.results)):
        code.add(op.clone(code.scalars))
        return
    layout = kernel.layout(op.results[0])
    operands = [kernel.share(value, layout) for value in op.operands]
    new = code.add(reshaped(op, operands, [layout.count("reg")]))
    kernel.shares.update(zip(op.results, new.results))


def _index(kernel: Kernel, op: tile.IndexOp) -> None:
    layout, dims = kernel.layout(op.result), coordinates(shape_of(op.result))
    (index,), origin = (
        kernel.scalars.apply(op, op.map.data, dims, op.symbols),
        kernel.origin(layout),
    )
    places = ([a + b for a, b in zip(origin, offset)] for offset in layout.offsets("reg"))
    numbers = [kernel.code.address(index.substitute(dict(zip(dims, at)))) for at in places]
    kernel.shares[op.result] = kernel.code.joined(numbers)


def _types(kernel: Kernel, place: SSAValue) -> Sequence[Attribute]:
    """In which control flow carries a value to `place`."""
    if place in kernel.fragments.carried:
        return kernel.fragments.types(place)
    if is_vector(place):
        return [VectorType(element_of(place), [kernel.layout(place).count("reg")])]
    return [place.type]


def _send(kernel: Kernel, values: Iterable[SSAValue], places: Sequence[SSAValue]) -> list[SSAValue]:
    sent: list[SSAValue] = []
    for value, place in zip(values, places, strict=True):
        if place in kernel.fragments.carried:
            sent += kernel.as_fragments(value, place)
        elif is_vector(place):
            sent.append(kernel.share(value, kernel.layout(place)))
        else:
            sent.append(kernel.code.scalar(value))
    return sent


def _receive(kernel: Kernel, places: Sequence[SSAValue], values: Iterable[SSAValue]) -> None:
    arriving = iter(values)
    for place in places:
        if place in kernel.fragments.carried:
            kernel.fragments.held[place] = list(islice(arriving, len(_types(kernel, place))))
        else:
            (kernel.shares if is_vector(place) else kernel.code.scalars)[place] = next(arriving)


def _control(kernel: Kernel, op: Operation) -> None:
    places = op.regions[0].block.args[op.name == "scf.for" :]
    fixed = op.operands[: len(op.operands) - len(places)]
    operands = _send(kernel, op.operands, [*fixed, *places])
    regions = [Region() for _ in op.regions]
    for old, new in zip(op.regions, regions):
        for block in old.blocks:
            types = [type for argument in block.args for type in _types(kernel, argument)]
            with kernel.code.inside(Block(arg_types=types)) as inside:
                _receive(kernel, block.args, inside.args)
                kernel.convert(block)
            new.add_block(inside)
    kernel.code.location = op.location
    made = op.create(
        operands=operands,
        result_types=[type for result in op.results for type in _types(kernel, result)],
        properties=dict(op.properties),
        regions=regions,
    )
    _receive(kernel, op.results, kernel.code.add(made).results)


def _leave(kernel: Kernel, op: Operation) -> None:
    parent = op.parent_op()
    assert parent is not None
    places: Sequence[SSAValue] = parent.results
    if isinstance(op, scf.ConditionOp):
        places = [op.operands[0], *places]
    elif isinstance(parent, scf.WhileOp):
        places = parent.before_region.block.args
    kernel.code.add(op.create(operands=_send(kernel, op.operands, places)))


def _barrier(kernel: Kernel, op: tile.BarrierOp) -> None:
    code = kernel.code
    if op.proxy is None and kernel.role is None:
        code.add(gpu.BarrierOp())
        return

    if op.proxy is not None:
        code.add(ptx.FenceOp("proxy"))
    threads = kernel.warps * kernel.lanes
    is_named = kernel.role is not None
    code.add(
        ptx.BarrierOp(code.constant(_CONSUMERS_BARRIER), threads) if is_named else gpu.BarrierOp()
    )


def _nothing(kernel: Kernel, op: Operation) -> None:
    """Its users look through it."""


RULES: dict[str, Rule] = {
    **dict.fromkeys(("elementwise", "gpu.block_id", "gpu.grid_dim"), _elementwise),
    **dict.fromkeys(("scf.for", "scf.if", "scf.while"), _control),
    **dict.fromkeys(("scf.yield", "scf.condition"), _leave),
    **dict.fromkeys(("memref.reinterpret_cast", "tile.alloc", "vector.broadcast"), _nothing),
    "tile.barrier": _barrier,
    "tile.index": _index,
}
