"""The syntax that MLIR's enum attributes share."""

from typing import Any, cast

from xdsl.dialects.utils import EnumAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer


class InAngleBrackets:
    """Goes before `EnumAttribute[...]`, which must be a direct base: `#dialect.name<case>`."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parser.parse_str_enum(cast(type[EnumAttribute[Any]], cls).enum_type)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{cast(EnumAttribute[Any], self).data}>")
