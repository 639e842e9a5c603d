"""Folds transposes and broadcasts into the maps of the `linalg.elementwise` that reads them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, ModuleOp
from xdsl.dialects.linalg import ops as stock
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from xdsl_mma.dialects import linalg


def _source_axes(op: object, rank: int) -> list[int] | None:
    """For each axis of a transpose's or broadcast's input, the axis of the result that it is."""
    if isinstance(op, stock.TransposeOp):
        return [op.permutation.get_values().index(axis) for axis in range(rank)]
    if isinstance(op, stock.BroadcastOp):
        return [axis for axis in range(rank) if axis not in op.dimensions.get_values()]
    return None


def _look_through(value: SSAValue, map: AffineMap) -> tuple[SSAValue, AffineMap, list[Operation]]:
    """The tensor that `value` rearranges, the map that reads it, and the ops in between."""
    passed: list[Operation] = []
    while (axes := _source_axes(op := value.owner, len(map.results))) is not None:
        assert isinstance(op, Operation)
        passed.append(op)
        value = op.operands[0]
        map = AffineMap(map.num_dims, 0, tuple(map.results[axis] for axis in axes))
    return value, map, passed


class FoldIntoElementwise(RewritePattern):
    """Reads past whole chains of `linalg.transpose` and `linalg.broadcast` on tensors."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: linalg.ElementwiseOp, rewriter: PatternRewriter) -> None:
        *maps, written = (map.data for map in op.get_indexing_maps())
        inputs, maps, chains = zip(*map(_look_through, op.inputs, maps))
        # Without the broadcasts, the output alone must give each loop its size.
        if not any(chains) or not written.is_projected_permutation():
            return
        op.operands = [*inputs, *op.outputs]
        op.properties["indexing_maps"] = ArrayAttr(map(AffineMapAttr, (*maps, written)))
        rewriter.notify_op_modified(op)
        for chain in chains:
            for producer in chain:
                if producer.parent is not None and producer.results[0].first_use is None:
                    rewriter.erase(producer)


@dataclass(frozen=True)
class LinalgFoldIntoElementwisePass(ModulePass):
    """Leaves no `linalg.elementwise` that reads a transposed or broadcast tensor."""

    name = "linalg-fold-into-elementwise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PatternRewriteWalker(FoldIntoElementwise(), apply_recursively=False).rewrite_module(op)
