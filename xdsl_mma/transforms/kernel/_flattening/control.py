"""Control flow: flat vectors in loops and branches, and other ops as `scf.for` and `scf.if`."""

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects import affine
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)
from xdsl.rewriter import InsertPoint, Rewriter

from xdsl_mma._diagnostics import error
from xdsl_mma.dialects import scf
from xdsl_mma.transforms._values import INDEX, constant
from xdsl_mma.transforms.kernel._flattening.builder import Flat, Rule, flat_type, is_flat
from xdsl_mma.transforms.kernel._formulas import Term


def _pass_flat(b: Flat, op: Operation) -> None:
    """Makes the values that enter and leave `op` flat, in place."""
    for i, value in enumerate(op.operands):
        if not is_flat(value):
            op.operands[i] = b.flat(value)
    for block in (block for region in op.regions for block in region.blocks):
        _retype(
            Flat(InsertPoint.at_start(block), alignments=b.alignments, location=op.location),
            block.args,
        )
    if op.results:
        _retype(
            Flat(InsertPoint.after(op), alignments=b.alignments, location=op.location), op.results
        )


def _retype(b: Flat, values: Sequence[SSAValue]) -> None:
    for old in [value for value in values if not is_flat(value)]:
        new = Rewriter.replace_value_with_new_type(old, flat_type(old.type))
        uses, shaped = list(new.uses), b.shaped(new, old.type)
        for use in uses:
            use.operation.operands[use.index] = shaped


def _inline(block: Block, point: InsertPoint, arguments: Sequence[SSAValue] = ()) -> list[SSAValue]:
    """Moves all of `block` but its terminator to `point`, and gives the terminator's operands."""
    end = block.last_op
    assert end is not None
    Rewriter.inline_block(block, point, arguments)
    values = list(end.operands)
    Rewriter.erase_op(end)
    return values


def _execute_region(b: Flat, op: scf.ExecuteRegionOp) -> Sequence[SSAValue]:
    if len(op.region.blocks) != 1:
        raise error(op, f"{op.name}: branches between blocks are not supported; use scf.if")
    return _inline(op.region.block, b.insertion_point)


def _index_switch(b: Flat, op: scf.IndexSwitchOp) -> Sequence[SSAValue]:
    rest = op.default_region.detach_block(0)
    for case, region in zip(op.cases.get_values(), op.case_regions):
        is_chosen = b.term(op.arg).equals(case).value
        branch = scf.IfOp(is_chosen, op.result_types, [region.detach_block(0)], [rest])
        branch.location = op.location
        rest = Block([branch, scf.YieldOp(*branch.results)])
    return _inline(rest, b.insertion_point)


def _parallel(b: Flat, op: scf.ParallelOp) -> Sequence[SSAValue]:
    carried, counters, loops = list(op.initVals), list[SSAValue](), list[Operation]()
    for bounds in zip(op.lowerBound, op.upperBound, op.step):
        body = Block(arg_types=[INDEX, *op.result_types])
        loops.append(b.insert(scf.ForOp(*bounds, carried, body)))
        b.insertion_point = InsertPoint.at_end(body)
        counter, *carried = body.args
        counters.append(counter)
    end = op.body.block.last_op
    assert end is not None
    combiners = [region.detach_block(0) for region in end.regions]
    terms = _inline(op.body.block, b.insertion_point, counters)
    following = [
        _inline(block, b.insertion_point, pair)[0]
        for block, pair in zip(combiners, zip(carried, terms))
    ]
    for loop in reversed(loops):
        loop.regions[0].block.add_op(scf.YieldOp(*following))
        following = loop.results
    return following


def _evaluate(b: Flat, expr: AffineExpr, dims: int, operands: Sequence[SSAValue]) -> Term:
    match expr:
        case AffineConstantExpr(value):
            return b.term(b(constant(value)))
        case AffineDimExpr(position):
            return b.term(operands[position])
        case AffineSymExpr(position):
            return b.term(operands[dims + position])
    assert isinstance(expr, AffineBinaryOpExpr)
    lhs, rhs = (_evaluate(b, side, dims, operands) for side in (expr.lhs, expr.rhs))
    match expr.kind:
        case AffineBinaryOpKind.Add:
            return lhs + rhs
        case AffineBinaryOpKind.Mul:
            return lhs * rhs
        case AffineBinaryOpKind.Mod:
            rest = lhs.apply("remsi", rhs)
            return rest.where(rest < 0, rest + rhs)
        case AffineBinaryOpKind.FloorDiv:
            return lhs.apply("floordivsi", rhs)
        case AffineBinaryOpKind.CeilDiv:
            return lhs.apply("ceildivsi", rhs)


def _affine(b: Flat, op: affine.ApplyOp) -> Sequence[SSAValue]:
    map = op.map.data
    terms = [_evaluate(b, expr, map.num_dims, op.operands) for expr in map.results]
    return [reduce(Term.at_least if op.name == "affine.max" else Term.at_most, terms).value]


STRUCTURE: dict[str, Rule] = {
    "scf.execute_region": _execute_region,
    "scf.index_switch": _index_switch,
    "scf.parallel": _parallel,
}
"""These come first, as they move ops that the other rules have yet to see."""

RULES: dict[str, Rule] = {
    **{f"scf.{name}": _pass_flat for name in ("for", "if", "while", "yield", "condition")},
    **{f"affine.{name}": _affine for name in ("apply", "min", "max")},
}
