"""Shared memory: its buffers, the engines that fill and drain them, and multiplies out of them."""

from collections.abc import Sequence
from typing import ClassVar, cast

from xdsl.dialects.builtin import (
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    UnitAttr,
    VectorType,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import MemoryAllocEffect, MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from xdsl_mma.dialects.gpu import WORKGROUP
from xdsl_mma.dialects.tile._accesses import ACCESS, AccessOp, access_properties
from xdsl_mma.hardware._atoms import Atom, atom_named
from xdsl_mma.hardware._layouts import SharedLayout


def flag(is_set: bool) -> UnitAttr | None:
    return UnitAttr() if is_set else None


def _stage_shape(buffer: SSAValue) -> tuple[int, ...]:
    shape = cast(MemRefType, buffer.type).get_shape()
    if not isinstance(buffer.owner, AllocOp) or len(shape) != 3:
        raise VerifyException("a buffer must be a tile.alloc of stages, rows and columns")
    return shape[1:]


@irdl_op_definition
class AllocOp(IRDLOperation):
    """A buffer in shared memory.

    `strip` and `swizzle` arrange its last two dimensions; see `SharedLayout`. `offset` is its place
    in bytes, once that is planned. A `pinned` buffer shares its place with no other.
    """

    name = "tile.alloc"
    result = result_def(MemRefType)
    strip = opt_prop_def(IntegerAttr)
    swizzle = opt_prop_def(IntegerAttr)
    offset = opt_prop_def(IntegerAttr)
    pinned = opt_prop_def(UnitAttr)
    traits = traits_def(MemoryAllocEffect())
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "attr-dict `:` type($result)"

    def __init__(
        self,
        element: Attribute,
        shape: Sequence[int],
        layout: SharedLayout | None = None,
        pinned: bool = False,
    ) -> None:
        super().__init__(
            result_types=[MemRefType(element, shape, memory_space=WORKGROUP)],
            properties={
                "strip": layout and IntegerAttr(layout.strip_bytes, i64),
                "swizzle": IntegerAttr(layout.swizzle_bytes, i64) if layout else None,
                "pinned": flag(pinned),
            },
        )

    @property
    def layout(self) -> SharedLayout | None:
        """None for plain row-major order."""
        if self.strip is None:
            return None
        return SharedLayout(self.strip.value.data, self.swizzle.value.data if self.swizzle else 0)

    def verify_(self) -> None:
        if not self.result.type.has_static_shape():
            raise VerifyException("a buffer must have a static shape")
        if self.strip is not None and len(self.result.type.shape) < 2:
            raise VerifyException("strips need rows and columns")


class _CopyOp(AccessOp):
    """Moves one stage of `buffer`, whose rows and columns are the dimensions of `map`."""

    buffer = operand_def(MemRefType)
    stage = operand_def(IndexType)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())

    def __init__(
        self,
        buffer: SSAValue,
        stage: SSAValue,
        memory: SSAValue,
        map: AffineMap,
        symbols: Sequence[SSAValue] = (),
        *,
        guards: Sequence[AffineExpr] = (),
    ) -> None:
        super().__init__(
            operands=[buffer, stage, memory, symbols, None, None],
            properties=access_properties(map, guards),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return _stage_shape(self.buffer)

    def verify_(self) -> None:
        element = cast(MemRefType, self.buffer.type).element_type
        self.verify_access(VectorType(element, self.shape))
        if self.mask is not None or self.offsets is not None:
            raise VerifyException("a copy takes neither a mask nor offsets")


@irdl_op_definition
class FetchOp(_CopyOp):
    """Starts to fill a stage from global memory, with zeros where a guard fails.

    It ends at a `tile.wait`; within `tile.produce`, where TMA does the work, at a `tile.acquire`.
    With `multicast`, all blocks of the cluster fetch the same tile, and each loads a part of it.
    """

    name = "tile.fetch"
    multicast = opt_prop_def(UnitAttr)
    assembly_format = (
        f"{ACCESS} `into` $buffer `[` $stage `]` attr-dict `:` type($memory) `,` type($buffer)"
    )


@irdl_op_definition
class SendOp(_CopyOp):
    """Has TMA start to write a stage to global memory. It has read it by `tile.wait_sent`."""

    name = "tile.send"
    assembly_format = (
        f"$buffer `[` $stage `]` `to` {ACCESS} attr-dict `:` type($buffer) `,` type($memory)"
    )


@irdl_op_definition
class MmaOp(IRDLOperation):
    """`acc + a * b` on tensor cores, with a stage of one buffer as each operand.

    A stage holds (m, k) or (n, k); (k, m) or (k, n) if it is transposed. It may have more rows
    than `acc`. `warps` says how many issuers of `atom` share m and n. Where the atom reads shared
    memory itself, the result may be used only through `tile.wait_mma`.
    """

    name = "tile.mma"
    T: ClassVar = VarConstraint("T", base(VectorType))
    a = operand_def(MemRefType)
    a_stage = operand_def(IndexType)
    b = operand_def(MemRefType)
    b_stage = operand_def(IndexType)
    acc = operand_def(T)
    result = result_def(T)
    instruction = prop_def(StringAttr)
    warps = prop_def(DenseArrayBase.constr(i64))
    a_transposed = opt_prop_def(UnitAttr)
    b_transposed = opt_prop_def(UnitAttr)
    traits = traits_def(MemoryReadEffect())
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = (
        "$instruction $a `[` $a_stage `]` `,` $b `[` $b_stage `]` `,` $acc attr-dict"
        " `:` type($a) `,` type($b) `into` type($acc)"
    )

    def __init__(
        self,
        atom: Atom,
        buffers: Sequence[SSAValue],
        stage: SSAValue,
        acc: SSAValue,
        warps: tuple[int, int],
        transposed: Sequence[bool],
    ) -> None:
        super().__init__(
            operands=[buffers[0], stage, buffers[1], stage, acc],
            result_types=[acc.type],
            properties={
                "instruction": StringAttr(str(atom)),
                "warps": DenseArrayBase.from_list(i64, warps),
                "a_transposed": flag(transposed[0]),
                "b_transposed": flag(transposed[1]),
            },
        )

    @property
    def atom(self) -> Atom:
        if (atom := atom_named(self.instruction.data)) is None:
            raise VerifyException(f"unknown instruction {self.instruction}")
        return atom

    @property
    def warp_grid(self) -> tuple[int, int]:
        rows, columns = map(int, self.warps.get_values())
        return rows, columns

    @property
    def transposed(self) -> tuple[bool, bool]:
        return self.a_transposed is not None, self.b_transposed is not None

    @property
    def shape(self) -> tuple[int, int, int]:
        """(m, n, k) of the operands."""
        (m, k), (n, other_k) = (
            _stage_shape(buffer)[:: -1 if transposed else 1]
            for buffer, transposed in zip((self.a, self.b), self.transposed)
        )
        if k != other_k:
            raise VerifyException(f"the operands disagree on k: {k} and {other_k}")
        return m, n, k

    def verify_(self) -> None:
        if len(self.warps) != 2 or min(self.warp_grid) < 1:
            raise VerifyException("warps must be two positive numbers")
        shares = zip(self.shape, self.atom.shape, (*self.warp_grid, 1))
        if any(size % (step * warps) for size, step, warps in shares):
            raise VerifyException(f"{self.shape} is no whole number of {self.atom} for each warp")
        acc = cast(VectorType, self.acc.type).get_shape()
        if len(acc) != 2 or any(size > most for size, most in zip(acc, self.shape)):
            raise VerifyException(f"the accumulator must be a matrix within {self.shape[:2]}")
