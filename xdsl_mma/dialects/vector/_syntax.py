"""Pieces of the custom syntax that no `assembly_format` can express."""

from collections.abc import Iterable

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)


def print_operands(printer: Printer, operands: Iterable[SSAValue]) -> None:
    printer.print_string(" ")
    printer.print_list(operands, printer.print_operand)


def parse_types(parser: Parser, *separators: str) -> list[Attribute]:
    """A type after each separator."""
    types: list[Attribute] = []
    for separator in separators:
        parser.parse_characters(separator)
        types.append(parser.parse_type())
    return types


def parse_vector_type(parser: Parser, separator: str) -> VectorType:
    parser.parse_characters(separator)
    start = parser.pos
    if not isinstance(type := parser.parse_type(), VectorType):
        parser.raise_error("expected a vector type", start)
    return type


def print_types(printer: Printer, *parts: tuple[str, Attribute]) -> None:
    """Each separator, and the type after it."""
    for separator, type in parts:
        printer.print_string(separator)
        printer.print_attribute(type)


def take(attributes: dict[str, Attribute], *names: str) -> dict[str, Attribute]:
    """Removes and returns those of `attributes` that are really the properties `names`."""
    return {name: attributes.pop(name) for name in names if name in attributes}
