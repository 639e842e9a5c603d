"""The state of one kernel's distribution: which thread holds what of each tile."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.vector import BroadcastOp
from xdsl.ir import Block, SSAValue

from xdsl_mma._diagnostics import error
from xdsl_mma.hardware._gpus import Gpu
from xdsl_mma.hardware._layouts import Axis, Layout
from xdsl_mma.transforms._values import is_elementwise, is_vector
from xdsl_mma.transforms.kernel._launches import Launch
from xdsl_mma.transforms.kernel._views import View
from xdsl_mma.transforms.tile._access import Access
from xdsl_mma.transforms.tile._buffers import warps_of
from xdsl_mma.transforms.tile._components import Components
from xdsl_mma.transforms.tile._index import Index
from xdsl_mma.transforms.tile._scalars import Scalars
from xdsl_mma.transforms.tile._threads.code import Code
from xdsl_mma.transforms.tile._threads.fragments import Fragments
from xdsl_mma.transforms.tile._threads.memory import SharedMemory

Rule = Callable[["Kernel", Any], None]


class Kernel:
    def __init__(self, launch: Launch, target: Gpu, rules: Mapping[str, Rule]) -> None:
        source = launch.kernel
        self.launch, self.target, self._rules = launch, target, rules
        self.lanes, self.warps = target.subgroup_size, warps_of(source, target)
        self.scalars, self.components = Scalars(launch), Components(source)
        self.code = Code(source.body.block, source.location, self.lanes, self.warps)
        self.shared = SharedMemory(source, target, self.code)
        self.fragments = Fragments(source, self.code, self.shared, self.components, self.lanes)
        self.shares: dict[SSAValue, SSAValue] = {}
        """A thread's elements of each tile, in the order of its layout's registers."""
        self.role: str | None = None
        """The name of the region of `tile.specialize` that is being built."""
        self.tensor_maps: dict[object, SSAValue] = {}
        self._layouts: dict[SSAValue, Layout] = {}

    def convert(self, ops: Sequence[Any] | Block) -> None:
        for op in ops.ops if isinstance(ops, Block) else ops:
            self.code.location = op.location
            is_plain = is_elementwise(op) or op.name == "arith.constant"
            rule = self._rules.get("elementwise" if is_plain else op.name)
            if rule is None:
                raise error(op, f"{op.name} cannot be distributed; run the stages before this one")
            rule(self, op)

    def layout(self, value: SSAValue) -> Layout:
        if (leader := self.components.leader(value)) not in self._layouts:
            self._layouts[leader] = self.components.layout(
                value, self.scalars, self.lanes, self.warps
            )
        return self._layouts[leader]

    def share(self, value: SSAValue, layout: Layout) -> SSAValue:
        """This thread's part of a tile, or all of a scalar."""
        if not is_vector(value):
            return self.code.scalar(value)
        if isinstance(op := value.owner, BroadcastOp):
            return self.code.filled(self.code.scalar(op.source), (layout.count("reg"),))
        return self.shares[value] if value in self.shares else self.fragments.as_share(value)

    def as_fragments(self, value: SSAValue, place: SSAValue) -> Sequence[SSAValue]:
        """`value`, for an opaque multiply whose accumulator is or flows to `place`."""
        if isinstance(op := value.owner, BroadcastOp):
            return self.fragments.filled(self.code.scalar(op.source), place)
        if value in self.shares:
            return self.fragments.of_share(self.shares[value], place)
        return self.fragments.held[value]

    def origin(self, layout: Layout, axes: Sequence[Axis] = ("lane", "warp")) -> tuple[Index, ...]:
        """The coordinates of this thread's first element."""
        at = [Index()] * len(layout.digits[0].step)
        for axis in axes:
            rest = self.code.lane if axis == "lane" else self.code.warp
            for digit in layout.along(axis):
                at = [index + rest % digit.size * step for index, step in zip(at, digit.step)]
                rest //= digit.size
        return tuple(index.rejoined() for index in at)

    def locate(self, access: Access) -> tuple[SSAValue, Index]:
        """The rank-1 memref that `access` touches, and the place in it of each coordinate."""
        root = View.of(access.memory).root
        memory, start = self.shared.places.get(root, (root, 0))
        return memory, access.address(self.scalars) + start
