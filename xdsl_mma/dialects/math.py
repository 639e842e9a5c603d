"""xDSL's `math` dialect, with the ops that MLIR 22 adds to it."""

from typing import ClassVar, Self

from xdsl.dialects import math as _stock
from xdsl.dialects.arith import FastMathFlagsAttr, boolLike, floatingPointLike
from xdsl.dialects.builtin import i1
from xdsl.dialects.math import (
    AbsFOp,
    AbsIOp,
    AcoshOp,
    AcosOp,
    AsinhOp,
    AsinOp,
    Atan2Op,
    AtanhOp,
    AtanOp,
    CbrtOp,
    CeilOp,
    CopySignOp,
    CoshOp,
    CosOp,
    CountLeadingZerosOp,
    CountTrailingZerosOp,
    CtPopOp,
    ErfOp,
    Exp2Op,
    ExpM1Op,
    ExpOp,
    FloorOp,
    FmaOp,
    FPowIOp,
    IPowIOp,
    Log1pOp,
    Log2Op,
    Log10Op,
    LogOp,
    PowFOp,
    RoundEvenOp,
    RoundOp,
    RsqrtOp,
    SinhOp,
    SinOp,
    SqrtOp,
    TanhOp,
    TanOp,
    TruncOp,
)
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from xdsl_mma.dialects._extending import extended
from xdsl_mma.dialects._shapes import Value, require_type, type_of, with_element

__all__ = [
    "AbsFOp",
    "AbsIOp",
    "AcosOp",
    "AcoshOp",
    "AsinOp",
    "AsinhOp",
    "Atan2Op",
    "AtanOp",
    "AtanhOp",
    "CbrtOp",
    "CeilOp",
    "ClampFOp",
    "CopySignOp",
    "CosOp",
    "CoshOp",
    "CountLeadingZerosOp",
    "CountTrailingZerosOp",
    "CtPopOp",
    "ErfOp",
    "ErfcOp",
    "Exp2Op",
    "ExpM1Op",
    "ExpOp",
    "FPowIOp",
    "FloorOp",
    "FmaOp",
    "IPowIOp",
    "IsFiniteOp",
    "IsInfOp",
    "IsNaNOp",
    "IsNormalOp",
    "Log1pOp",
    "Log2Op",
    "Log10Op",
    "LogOp",
    "Math",
    "PowFOp",
    "RoundEvenOp",
    "RoundOp",
    "RsqrtOp",
    "SinOp",
    "SincosOp",
    "SinhOp",
    "SqrtOp",
    "TanOp",
    "TanhOp",
    "TruncOp",
]

_FASTMATH = "(`fastmath` `` $fastmath^)?"


@irdl_op_definition
class ErfcOp(_stock.FloatingPointLikeUnaryMathOperation):
    """`1 - erf(x)`, accurate for large `x` too."""

    name = "math.erfc"
    traits = traits_def(Pure())


class _FloatOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", floatingPointLike)
    operand = operand_def(T)
    fastmath = prop_def(FastMathFlagsAttr, default_value=FastMathFlagsAttr("none"))
    traits = traits_def(Pure())


@irdl_op_definition
class SincosOp(_FloatOp):
    """The sine and the cosine of one angle."""

    name = "math.sincos"
    sin = result_def(_FloatOp.T)
    cos = result_def(_FloatOp.T)
    assembly_format = f"$operand {_FASTMATH} attr-dict `:` type($operand)"

    def __init__(self, operand: Value) -> None:
        super().__init__(operands=[operand], result_types=[type_of(operand)] * 2)


@irdl_op_definition
class ClampFOp(IRDLOperation):
    """`value`, but at least `min` and at most `max`."""

    name = "math.clampf"
    value = operand_def(_FloatOp.T)
    min = operand_def(_FloatOp.T)
    max = operand_def(_FloatOp.T)
    result = result_def(_FloatOp.T)
    fastmath = prop_def(FastMathFlagsAttr, default_value=FastMathFlagsAttr("none"))
    traits = traits_def(Pure())
    assembly_format = (
        f"$value `to` ` ` `[` $min `,` $max `]` {_FASTMATH} attr-dict `:` type($result)"
    )

    def __init__(self, value: Value, min: Value, max: Value) -> None:
        super().__init__(operands=[value, min, max], result_types=[type_of(value)])


class _Classification(_FloatOp):
    result = result_def(boolLike)

    def __init__(self, operand: Value) -> None:
        super().__init__(operands=[operand], result_types=[with_element(type_of(operand), i1)])

    def verify_(self) -> None:
        require_type("the result", self.result.type, with_element(self.operand.type, i1))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        op = cls(parser.resolve_operand(operand, parser.parse_type()))
        if "fastmath" in attributes:
            op.properties["fastmath"] = attributes.pop("fastmath")
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.operand)
        flags = {"fastmath": self.fastmath} if self.fastmath.data else {}
        printer.print_op_attributes(flags | self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.operand.type)


@irdl_op_definition
class IsFiniteOp(_Classification):
    """Whether a float is neither infinite nor NaN."""

    name = "math.isfinite"


@irdl_op_definition
class IsInfOp(_Classification):
    """Whether a float is infinite."""

    name = "math.isinf"


@irdl_op_definition
class IsNaNOp(_Classification):
    """Whether a float is NaN."""

    name = "math.isnan"


@irdl_op_definition
class IsNormalOp(_Classification):
    """Whether a float is finite, and neither zero nor subnormal."""

    name = "math.isnormal"


Math = extended(_stock.Math, globals().values())
