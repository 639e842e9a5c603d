"""Ops that combine elements: reductions, outer products and scans."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects import vector as stock
from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import I64, BoolAttr, DenseArrayBase, IntegerAttr, VectorType, i1, i64
from xdsl.dialects.vector import CombiningKindAttr
from xdsl.ir import Attribute
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from xdsl_mma.dialects._extending import replaces
from xdsl_mma.dialects._shapes import (
    Value,
    dims,
    element,
    require,
    require_type,
    type_of,
    vector_or_scalar,
    vector_type,
)
from xdsl_mma.dialects.vector._kinds import ADD, Kind, kind_attr, verify_kind
from xdsl_mma.dialects.vector._masks import MaskableComputation
from xdsl_mma.dialects.vector._syntax import (
    parse_operands,
    parse_types,
    print_operands,
    print_types,
    take,
)


@replaces(stock.ReductionOp)
class ReductionOp(MaskableComputation):
    """Combines the elements of a vector of rank 0 or 1, after `acc` if there is one."""

    name = "vector.reduction"
    T: ClassVar = VarConstraint("T", AnyAttr())
    vector = operand_def(VectorType.constr(T))
    acc = opt_operand_def(T)
    dest = result_def(T)
    kind = prop_def(CombiningKindAttr)
    fastmath = prop_def(FastMathFlagsAttr, default_value=FastMathFlagsAttr("none"))
    assembly_format = stock.ReductionOp.assembly_format

    def __init__(
        self,
        vector: Value,
        kind: Kind,
        acc: Value | None = None,
        fastmath: FastMathFlagsAttr | None = None,
    ) -> None:
        IRDLOperation.__init__(
            self,
            operands=[vector, acc],
            result_types=[element(type_of(vector))],
            properties={"kind": kind_attr(kind), "fastmath": fastmath},
        )

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.vector.type))

    def verify_(self) -> None:
        require(len(dims(self.vector.type)) <= 1, "the rank must be 0 or 1")
        verify_kind(self.kind, self.dest.type)


@irdl_op_definition
class MultiDimReductionOp(MaskableComputation):
    """Combines into `acc` the elements along some dimensions."""

    name = "vector.multi_reduction"
    T: ClassVar = VarConstraint("T", AnyAttr())
    source = operand_def(VectorType)
    acc = operand_def(T)
    dest = result_def(T)
    kind = prop_def(CombiningKindAttr)
    reduction_dims = prop_def(DenseArrayBase.constr(i64))
    assembly_format = (
        "$kind `,` $source `,` $acc attr-dict $reduction_dims `:` type($source) `to` type($dest)"
    )

    def __init__(
        self, source: Value, acc: Value, kind: Kind, reduction_dims: Sequence[int]
    ) -> None:
        super().__init__(
            operands=[source, acc],
            result_types=[type_of(acc)],
            properties={
                "kind": kind_attr(kind),
                "reduction_dims": DenseArrayBase.from_list(i64, reduction_dims),
            },
        )

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.source.type))

    def verify_(self) -> None:
        shape, reduced = dims(self.source.type), self.reduction_dims.get_values()
        require(shape, "the source must have a dimension")
        require(all(0 <= d < len(shape) for d in reduced), "a reduction dim is out of range")
        kept = (dim for d, dim in enumerate(shape) if d not in reduced)
        require_type(
            "the result", self.dest.type, vector_or_scalar(element(self.source.type), kept)
        )
        verify_kind(self.kind, self.dest.type)


@irdl_op_definition
class OuterProductOp(MaskableComputation):
    """`lhs[i] * rhs[j]`, or `lhs[i] * rhs` for a scalar, combined with `acc` if there is one."""

    name = "vector.outerproduct"
    T: ClassVar = VarConstraint("T", base(VectorType))
    lhs = operand_def(VectorType)
    rhs = operand_def()
    acc = opt_operand_def(T)
    result = result_def(T)
    kind = prop_def(CombiningKindAttr, default_value=ADD)

    def __init__(self, lhs: Value, rhs: Value, acc: Value | None = None, kind: Kind = ADD) -> None:
        super().__init__(
            operands=[lhs, rhs, acc],
            result_types=[self._product_type(type_of(lhs), type_of(rhs))],
            properties={"kind": kind_attr(kind)},
        )

    @staticmethod
    def _product_type(lhs: Attribute, rhs: Attribute) -> VectorType:
        return vector_type(element(lhs), dims(lhs) + dims(rhs))

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.result.type))

    def verify_(self) -> None:
        lhs, rhs = self.lhs.type, self.rhs.type
        require(len(dims(lhs)) == 1, "lhs must have rank 1")
        if isinstance(rhs, VectorType):
            require(len(dims(rhs)) == 1, "rhs must have rank 1 or be a scalar")
            require(
                dims(rhs)[0].scalable or not dims(lhs)[0].scalable,
                "lhs may be scalable only if rhs is",
            )
        require_type("an element of rhs", element(rhs), element(lhs))
        require_type("the result", self.result.type, self._product_type(lhs, rhs))
        verify_kind(self.kind, lhs)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        operands = parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        lhs, rhs = parse_types(parser, ":", ",")
        result = cls._product_type(lhs, rhs)
        return cls.create(
            operands=parser.resolve_operands(operands, [lhs, rhs, result][: len(operands)], start),
            result_types=[result],
            properties=take(attributes, "kind"),
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
        shown = {"kind": self.kind} if self.acc or self.kind != ADD else {}
        printer.print_op_attributes(shown | self.attributes)
        print_types(printer, (" : ", self.lhs.type), (", ", self.rhs.type))


@irdl_op_definition
class ScanOp(IRDLOperation):
    """The running combination along one dimension, and its last value."""

    name = "vector.scan"
    SOURCE: ClassVar = VarConstraint("SOURCE", base(VectorType))
    SLICE: ClassVar = VarConstraint("SLICE", base(VectorType))
    source = operand_def(SOURCE)
    initial_value = operand_def(SLICE)
    dest = result_def(SOURCE)
    accumulated_value = result_def(SLICE)
    kind = prop_def(CombiningKindAttr)
    inclusive = prop_def(BoolAttr)
    reduction_dim = prop_def(IntegerAttr[I64])
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = (
        "$kind `,` $source `,` $initial_value attr-dict `:` type($source) `,` type($initial_value)"
    )

    def __init__(
        self, source: Value, initial_value: Value, kind: Kind, dim: int, inclusive: bool
    ) -> None:
        super().__init__(
            operands=[source, initial_value],
            result_types=[type_of(source), type_of(initial_value)],
            properties={
                "kind": kind_attr(kind),
                "inclusive": BoolAttr.from_bool(inclusive),
                "reduction_dim": IntegerAttr(dim, i64),
            },
        )

    def verify_(self) -> None:
        shape, along = dims(self.source.type), self.reduction_dim.value.data
        require(0 <= along < len(shape), "the reduction dim is out of range")
        slice = vector_type(element(self.source.type), shape[:along] + shape[along + 1 :])
        require_type("the initial value", self.initial_value.type, slice)
        verify_kind(self.kind, slice)
