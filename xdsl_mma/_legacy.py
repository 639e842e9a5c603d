"""`xdsl-opt -f mlir-legacy`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.frontend import Frontend

from xdsl_mma._reader._parser import parse_text
from xdsl_mma._reader._spellings import modernise
from xdsl_mma._reader._text import SourceText


@dataclass(frozen=True)
class LegacyFrontend(Frontend):
    """Reads MLIR in the spellings of 2021 to 2025, as well as today's."""

    name = "mlir-legacy"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        source = SourceText.from_stream(input, input_name)
        return parse_text(ctx, modernise(source) or source)
