"""The forms of instructions that compute on scalars, vectors and whole matrices."""

from typing import ClassVar, Self

from xdsl.dialects.builtin import VectorType, i1
from xdsl.irdl import AnyAttr, VarConstraint, operand_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect, Pure

from xdsl_mma.dialects.spirv._instruction import InstructionOp, form, require
from xdsl_mma.dialects.spirv._types import (
    CooperativeMatrixType,
    PointerType,
    StructType,
    bits_of,
    kind_of,
    length_of,
    like,
    scalar_of,
)

_MATRIX_ARITHMETIC = {"FNegate", "SNegate", "FAdd", "FSub", "FMul", "FDiv"}
_MATRIX_ARITHMETIC |= {"IAdd", "ISub", "IMul", "SDiv", "UDiv"}


class _Computation(InstructionOp):
    T: ClassVar = VarConstraint("T", AnyAttr())

    def verify_(self) -> None:
        opcode, type = self.OPCODE, self.operands[0].type
        require(kind_of(type) == opcode.takes, f"operands must be SPIR-V {opcode.takes}s", type)
        if isinstance(type, CooperativeMatrixType):
            whole = opcode.name in _MATRIX_ARITHMETIC or opcode.form == "conversion"
            require(whole, "this op does not apply to a whole matrix")
        self._verify_types()

    def _verify_types(self) -> None:
        """The rules that constraints do not state."""


@form("unary")
class _Unary(_Computation):
    operand = operand_def(_Computation.T)
    result = result_def(_Computation.T)
    traits = traits_def(Pure())
    assembly_format = "$operand attr-dict `:` type($result)"


class _OfTwo(_Computation):
    lhs = operand_def(_Computation.T)
    rhs = operand_def(_Computation.T)


@form("binary")
class _Binary(_OfTwo):
    result = result_def(_Computation.T)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@form("division")
class _Division(_OfTwo):
    """Dividing by zero is undefined behaviour, so it cannot be speculated."""

    result = result_def(_Computation.T)
    traits = traits_def(NoMemoryEffect())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@form("ternary")
class _Ternary(_Computation):
    lhs = operand_def(_Computation.T)
    rhs = operand_def(_Computation.T)
    addend = operand_def(_Computation.T)
    result = result_def(_Computation.T)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs `,` $addend attr-dict `:` type($result)"


@form("shift")
class _Shift(_Computation):
    base = operand_def(_Computation.T)
    shift = operand_def()
    result = result_def(_Computation.T)
    traits = traits_def(Pure())
    assembly_format = "$base `,` $shift attr-dict `:` type($base) `,` type($shift)"

    def _verify_types(self) -> None:
        shift = self.shift.type
        fits = kind_of(shift) == "integer" and length_of(shift) == length_of(self.base.type)
        require(fits, "the shift must have one integer for each element", shift)


@form("dot")
class _Dot(_OfTwo):
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)"

    def _verify_types(self) -> None:
        type = self.lhs.type
        fits = isinstance(type, VectorType) and type.element_type == self.result.type
        require(fits, "the result must be an element of the vectors", type, self.result.type)


class _OneType(_Computation):
    """`%a, %b : type`, where that type determines all others."""

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        written = self.results[0] if self.OPCODE.form == "extended" else self.operands[0]
        printer.print_attribute(written.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        if isinstance(type, StructType) and type.members:
            type, result = type.members.data[0], type
        else:
            result = like(type, i1)
        operands = [parser.resolve_operand(name, type) for name in names]
        return cls.create(operands=operands, result_types=[result], attributes=attributes)

    def _verify_types(self) -> None:
        type, result = self.operands[0].type, self.results[0].type
        wanted = StructType([type, type]) if self.OPCODE.form == "extended" else like(type, i1)
        require(result == wanted, f"the result must be {wanted}", result)


@form("predicate")
class _Predicate(_OneType):
    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())


@form("comparison", "extended")
class _Comparison(_OneType, _OfTwo):
    result = result_def()
    traits = traits_def(Pure())


@form("select")
class _Select(InstructionOp):
    condition = operand_def()
    true_value = operand_def(_Computation.T)
    false_value = operand_def(_Computation.T)
    result = result_def(_Computation.T)
    traits = traits_def(Pure())
    assembly_format = (
        "$condition `,` $true_value `,` $false_value attr-dict"
        " `:` type($condition) `,` type($result)"
    )

    def verify_(self) -> None:
        condition = self.condition.type
        fits = condition in (i1, like(self.result.type, i1))
        require(fits, "the condition must be one i1, or one for each element", condition)


@form("conversion")
class _Conversion(_Computation):
    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$operand attr-dict `:` type($operand) `to` type($result)"

    def _verify_types(self) -> None:
        source, result, gives = self.operand.type, self.result.type, self.OPCODE.gives
        fits = kind_of(result) == gives and length_of(result) == length_of(source)
        require(fits, f"the result must be as many SPIR-V {gives}s", result)
        require(scalar_of(source) != scalar_of(result), "the element type must change")


@form("bitcast")
class _Bitcast(InstructionOp):
    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$operand attr-dict `:` type($operand) `to` type($result)"

    def verify_(self) -> None:
        types = self.operand.type, self.result.type
        require(types[0] != types[1], "the type must change")
        if not all(isinstance(type, PointerType) for type in types):
            numbers = all(kind_of(type) in ("integer", "float") for type in types)
            same = numbers and len({length_of(type) * bits_of(type) for type in types}) == 1
            require(same, "both types must be pointers, or numbers of one size", *types)
