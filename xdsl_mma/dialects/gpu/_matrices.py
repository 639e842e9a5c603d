"""Matrices that a subgroup holds together, in a layout that only the hardware knows."""

from collections.abc import Sequence
from enum import auto
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    IndexType,
    IntAttr,
    IntegerAttr,
    IntegerType,
    MemRefType,
    Signedness,
    StridedLayoutAttr,
    StringAttr,
    UnitAttr,
    bf16,
    f16,
    f32,
    f64,
    i32,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import (
    Attribute,
    ParametrizedAttribute,
    SpacedOpaqueSyntaxAttribute,
    SSAValue,
    TypeAttribute,
)
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

_ROLES = ("AOp", "BOp", "COp")
_BYTES = (IntegerType(8, Signedness.SIGNED), IntegerType(8, Signedness.UNSIGNED))
_ELEMENTS = (*_BYTES, i32, f16, bf16, f32, f64)
_WIDENINGS = ((f16, f32), (bf16, f32), (f16, f64), (bf16, f64), (f32, f64))


@irdl_attr_definition
class MMAMatrixType(ParametrizedAttribute, TypeAttribute):
    """A fragment: a matrix in the role of A, B or C in `C += A * B`."""

    name = "gpu.mma_matrix"
    shape: ArrayAttr[IntAttr]
    element_type: Attribute
    operand: StringAttr

    def __init__(self, shape: Sequence[int], element_type: Attribute, role: str) -> None:
        super().__init__(ArrayAttr(map(IntAttr, shape)), element_type, StringAttr(role))

    @property
    def role(self) -> str:
        """`AOp`, `BOp` or `COp`."""
        return self.operand.data

    def get_shape(self) -> tuple[int, ...]:
        return tuple(size.data for size in self.shape)

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            shape, element_type = parser.parse_ranked_shape()
            parser.parse_punctuation(",")
            role = parser.parse_str_literal()
        return ArrayAttr(map(IntAttr, shape)), element_type, StringAttr(role)

    def print_parameters(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_string("".join(f"{size}x" for size in self.get_shape()))
            printer.print_attribute(self.element_type)
            printer.print_string(f', "{self.role}"')

    def verify(self) -> None:
        if self.role not in _ROLES:
            raise VerifyException(f"the role must be AOp, BOp or COp; got {self.operand}")
        if len(self.shape) != 2 or min(self.get_shape()) < 1:
            raise VerifyException("a matrix must have two static, positive sizes")
        if self.element_type not in _ELEMENTS:
            listed = ", ".join(map(str, _ELEMENTS))
            raise VerifyException(f"elements must be one of {listed}; got {self.element_type}")


def _matrix(value: SSAValue) -> MMAMatrixType:
    assert isinstance(value.type, MMAMatrixType)
    return value.type


class _TransferOp(IRDLOperation):
    """Element (i, j) is `i * leadDimension + j` past `indices`; with `transpose`, i and j swap."""

    leadDimension = prop_def(IntegerAttr[IndexType])
    transpose = opt_prop_def(UnitAttr)
    irdl_options = (ParsePropInAttrDict(),)

    @property
    def lead_dimension(self) -> int:
        return self.leadDimension.value.data

    def _verify_transfer(self, memory: Attribute, indices: Sequence[SSAValue]) -> None:
        assert isinstance(memory, MemRefType)
        if len(indices) != len(memory.shape):
            raise VerifyException(f"{memory} needs {len(memory.shape)} indices")
        layout = memory.layout
        if isinstance(layout, StridedLayoutAttr) and layout.strides.data[-1:] not in (
            (),
            (IntAttr(1),),
        ):
            raise VerifyException(f"the last dimension of {memory} must have stride 1")


def _transfer_properties(lead_dimension: int, transpose: bool) -> dict[str, Attribute | None]:
    return {
        "leadDimension": IntegerAttr(lead_dimension, IndexType()),
        "transpose": UnitAttr() if transpose else None,
    }


@irdl_op_definition
class SubgroupMmaLoadMatrixOp(_TransferOp):
    """Loads a fragment."""

    name = "gpu.subgroup_mma_load_matrix"
    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType())
    result = result_def(MMAMatrixType)
    traits = traits_def(MemoryReadEffect())
    assembly_format = "$memref `` `[` $indices `]` attr-dict `:` type($memref) `->` type($result)"

    def __init__(
        self,
        result: MMAMatrixType,
        memref: SSAValue,
        indices: Sequence[SSAValue],
        lead_dimension: int,
        transpose: bool = False,
    ) -> None:
        super().__init__(
            operands=[memref, indices],
            result_types=[result],
            properties=_transfer_properties(lead_dimension, transpose),
        )

    def verify_(self) -> None:
        self._verify_transfer(self.memref.type, self.indices)


@irdl_op_definition
class SubgroupMmaStoreMatrixOp(_TransferOp):
    """Stores an accumulator."""

    name = "gpu.subgroup_mma_store_matrix"
    value = operand_def(MMAMatrixType)
    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType())
    traits = traits_def(MemoryWriteEffect())
    assembly_format = (
        "$value `,` $memref `` `[` $indices `]` attr-dict `:` type($value) `,` type($memref)"
    )

    def __init__(
        self,
        value: SSAValue,
        memref: SSAValue,
        indices: Sequence[SSAValue],
        lead_dimension: int,
        transpose: bool = False,
    ) -> None:
        super().__init__(
            operands=[value, memref, indices],
            properties=_transfer_properties(lead_dimension, transpose),
        )

    def verify_(self) -> None:
        self._verify_transfer(self.memref.type, self.indices)
        if _matrix(self.value).role != "COp":
            raise VerifyException(f"only a COp matrix can be stored; got {self.value.type}")


@irdl_op_definition
class SubgroupMmaComputeOp(IRDLOperation):
    """`a * b + c`. `a_transpose` and `b_transpose` repeat how the operand was loaded."""

    name = "gpu.subgroup_mma_compute"
    C: ClassVar = VarConstraint("C", base(MMAMatrixType))
    a = operand_def(MMAMatrixType)
    b = operand_def(MMAMatrixType)
    c = operand_def(C)
    a_transpose = opt_prop_def(UnitAttr)
    b_transpose = opt_prop_def(UnitAttr)
    result = result_def(C)
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$a `,` $b `,` $c attr-dict `:` type($a) `,` type($b) `->` type($result)"

    def __init__(self, a: SSAValue, b: SSAValue, c: SSAValue) -> None:
        super().__init__(operands=[a, b, c], result_types=[c.type])

    def verify_(self) -> None:
        types = [_matrix(operand) for operand in self.operands]
        if tuple(matrix.role for matrix in types) != _ROLES:
            raise VerifyException("the operands must be an AOp, a BOp and a COp, in this order")
        (m, k), (rows, n), result = (matrix.get_shape() for matrix in types)
        if rows != k or result != (m, n):
            raise VerifyException(f"{m}x{k} times {rows}x{n} is not {result[0]}x{result[1]}")


def _verify_element(scalar: Attribute, matrix: SSAValue) -> None:
    if scalar != _matrix(matrix).element_type:
        raise VerifyException(f"{scalar} is not the element type of {matrix.type}")


@irdl_op_definition
class SubgroupMmaConstantMatrixOp(IRDLOperation):
    """The fragment whose elements all are `value`."""

    name = "gpu.subgroup_mma_constant_matrix"
    value = operand_def(AnyAttr())
    result = result_def(MMAMatrixType)
    traits = traits_def(Pure())

    def __init__(self, value: SSAValue, result: MMAMatrixType) -> None:
        super().__init__(operands=[value], result_types=[result])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value = parser.parse_unresolved_operand()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        if not isinstance(result := parser.parse_type(), MMAMatrixType):
            parser.raise_error(f"expected a !gpu.mma_matrix; got {result}")
        op = cls(parser.resolve_operand(value, result.element_type), result)
        op.attributes.update(attributes)
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.value)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)

    def verify_(self) -> None:
        _verify_element(self.value.type, self.result)


class MMAElementwiseKind(StrEnum):
    ADDF = auto()
    MULF = auto()
    SUBF = auto()
    MAXF = auto()
    MINF = auto()
    DIVF = auto()
    ADDI = auto()
    MULI = auto()
    SUBI = auto()
    DIVS = auto()
    DIVU = auto()
    NEGATEF = auto()
    NEGATES = auto()
    EXTF = auto()


@irdl_attr_definition
class MMAElementwiseKindAttr(EnumAttribute[MMAElementwiseKind], SpacedOpaqueSyntaxAttribute):
    name = "gpu.mma_element_wise"


@irdl_op_definition
class SubgroupMmaElementwiseOp(IRDLOperation):
    """Applies `kind` to each element. `maxf` and `minf` give NaN if either operand is NaN."""

    name = "gpu.subgroup_mma_elementwise"
    args = var_operand_def(MMAMatrixType)
    opType = prop_def(MMAElementwiseKindAttr)
    result = result_def(MMAMatrixType)
    traits = traits_def(Pure())
    assembly_format = "$opType $args attr-dict `:` functional-type($args, $result)"

    def __init__(
        self,
        kind: MMAElementwiseKind | str,
        args: Sequence[SSAValue],
        result: MMAMatrixType | None = None,
    ) -> None:
        super().__init__(
            operands=[args],
            result_types=[result or args[0].type],
            properties={"opType": MMAElementwiseKindAttr(MMAElementwiseKind(kind))},
        )

    @property
    def kind(self) -> MMAElementwiseKind:
        return self.opType.data

    def verify_(self) -> None:
        kind, result = self.kind, self.result.type
        count = 1 if kind.startswith(("negate", "ext")) else 2
        if len(self.args) != count:
            raise VerifyException(f"{kind} takes {count} operands; got {len(self.args)}")
        if kind.endswith("f") == isinstance(result.element_type, IntegerType):
            raise VerifyException(f"{kind} does not apply to {result.element_type}")
        for matrix in map(_matrix, self.args):
            if (matrix.shape, matrix.role) != (result.shape, result.role):
                raise VerifyException(f"{matrix} must have the shape and role of {result}")
            widens = (matrix.element_type, result.element_type) in _WIDENINGS
            if not (widens if kind == MMAElementwiseKind.EXTF else matrix == result):
                raise VerifyException(f"{kind} cannot make {result} of {matrix}")


@irdl_op_definition
class SubgroupMmaExtractThreadLocalOp(IRDLOperation):
    """One of the elements that this thread holds. Which one is up to the hardware."""

    name = "gpu.subgroup_mma_extract_thread_local"
    matrix = operand_def(MMAMatrixType)
    indices = var_operand_def(IndexType())
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$matrix `` `[` $indices `]` attr-dict `:` type($matrix) `->` type($result)"

    def __init__(self, matrix: SSAValue, indices: Sequence[SSAValue]) -> None:
        super().__init__(operands=[matrix, indices], result_types=[_matrix(matrix).element_type])

    def verify_(self) -> None:
        _verify_element(self.result.type, self.matrix)


@irdl_op_definition
class SubgroupMmaInsertThreadLocalOp(IRDLOperation):
    """The fragment with one of this thread's elements replaced."""

    name = "gpu.subgroup_mma_insert_thread_local"
    T: ClassVar = VarConstraint("T", base(MMAMatrixType))
    value = operand_def()
    matrix = operand_def(T)
    indices = var_operand_def(IndexType())
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = (
        "$value `,` $matrix `` `[` $indices `]` attr-dict"
        " `:` type($value) `,` type($matrix) `->` type($result)"
    )

    def __init__(self, value: SSAValue, matrix: SSAValue, indices: Sequence[SSAValue]) -> None:
        super().__init__(operands=[value, matrix, indices], result_types=[matrix.type])

    def verify_(self) -> None:
        _verify_element(self.value.type, self.matrix)
