"""Lets one warp run a function that was written as sequential code.

Such a function leaves some accesses to particular lanes and has all lanes repeat the others.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import MemoryEffectKind, get_effects

from xdsl_mma._diagnostics import error
from xdsl_mma.dialects import arith, gpu
from xdsl_mma.transforms._rewriting import Emitter
from xdsl_mma.transforms._values import constant
from xdsl_mma.transforms.gpu._carried import Flow
from xdsl_mma.transforms.gpu._subgroup import Subgroup, only_if
from xdsl_mma.transforms.kernel._views import View
from xdsl_mma.transforms.tile._scalars import compute

_LANE_DEPENDENT = (
    "gpu.lane_id",
    "gpu.thread_id",
    "gpu.global_id",
    "gpu.shuffle",
    "gpu.subgroup_mma_",
    "nvgpu.",
)
_CONTROL = {"scf.for": 3, "scf.if": 1, "scf.condition": 1}
"""How many of an op's first operands steer the flow."""


class _Lanes:
    """Which values may differ from lane to lane, and which `scf` ops may take different ways."""

    def __init__(self, kernel: Operation) -> None:
        self.varying: set[SSAValue] = set()
        self.divergent: set[Operation] = set()
        flow = Flow(kernel)
        seeds = [op for op in kernel.walk() if op.name.startswith(_LANE_DEPENDENT)]
        pending: list[SSAValue] = [result for op in seeds for result in op.results]
        while pending:
            if (value := pending.pop()) in self.varying:
                continue
            self.varying.add(value)
            pending += flow.names(value)
            for use in value.uses:
                op = use.operation
                owner = op.parent_op() if op.name in ("scf.condition", "vector.yield") else op
                assert owner is not None
                if use.index < _CONTROL.get(op.name, 0):
                    self.divergent.add(owner)
                    pending += owner.results
                elif receivers := flow.receivers.get(op):
                    pending += filter(None, [receivers[use.index]])
                else:
                    pending += owner.results

    def repeats(self, op: Operation) -> bool:
        """Whether `op` does the same on every lane."""
        return not op.name.startswith(_LANE_DEPENDENT) and not any(
            value in self.varying for inner in op.walk() for value in inner.operands
        )


@dataclass(frozen=True)
class _Accesses:
    read: frozenset[SSAValue] = frozenset()
    written: frozenset[SSAValue] = frozenset()

    @staticmethod
    def within(op: Operation) -> "_Accesses":
        found = _Accesses()
        for inner in op.walk():
            memories = [value for value in inner.operands if isinstance(value.type, MemRefType)]
            roots = frozenset(View.of(memory).root for memory in memories)
            effects = get_effects(inner) if roots else ()
            kinds = set(MemoryEffectKind) if effects is None else {e.kind for e in effects}
            if MemoryEffectKind.WRITE in kinds:
                found |= _Accesses(written=roots)
            elif MemoryEffectKind.READ in kinds:
                found |= _Accesses(read=roots)
        return found

    def __or__(self, other: "_Accesses") -> "_Accesses":
        return _Accesses(self.read | other.read, self.written | other.written)

    def overwrites(self, other: "_Accesses") -> bool:
        return not self.written.isdisjoint(other.read | other.written)


class _Orderer:
    def __init__(self, subgroup: Subgroup) -> None:
        self.subgroup, self.lanes = subgroup, _Lanes(subgroup.kernel)

    def order(self, block: Block, earlier: _Accesses) -> _Accesses:
        """Separates conflicting accesses. Takes and returns those since the last barrier."""
        for op in list(block.ops):
            if isinstance(op, gpu.BarrierOp):
                earlier = _Accesses()
            elif op.name in ("scf.for", "scf.if", "scf.while") and op not in self.lanes.divergent:
                # Any access in a loop may precede any other, from the round before.
                entry = earlier if op.name == "scf.if" else earlier | _Accesses.within(op)
                for inner in (block for region in op.regions for block in region.blocks):
                    earlier |= self.order(inner, entry)
            else:
                own = _Accesses.within(op)
                if own.overwrites(earlier) or earlier.overwrites(own):
                    Emitter.before(op).insert(gpu.BarrierOp())
                    earlier = _Accesses()
                earlier |= own
                if own.written and self.lanes.repeats(op):
                    self._leave_to_first_lane(op)
        return earlier

    def _leave_to_first_lane(self, op: Operation) -> None:
        if op.results:
            raise error(op, f"{op.name} would run once per lane; guard it by gpu.lane_id")
        emit = Emitter.before(op)
        first = arith.CmpiOp(compute(emit, self.subgroup.lane), emit(constant(0)), "eq")
        inside = only_if(emit, emit(first)).insertion_point
        op.detach()
        Rewriter.insert_op(op, inside)


def order_accesses(subgroup: Subgroup) -> None:
    """Gives the accesses of a one-warp kernel the order that its text has."""
    _Orderer(subgroup).order(subgroup.kernel.body.block, _Accesses())
