"""Reads MLIR text into a verified module whose ops know their source positions."""

from bisect import bisect_right
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.universe import Universe

Source = str | Path | ModuleOp


def context() -> Context:
    """An xDSL context that knows stock xDSL's dialects and ours."""
    ctx = Context()
    for name, factory in Universe.get_multiverse().all_dialects.items():
        ctx.register_dialect(name, factory)
    return ctx


class _LocatingParser(Parser):
    def __init__(self, text: str, name: str) -> None:
        super().__init__(context(), text, name)
        self._file = StringAttr(name)
        self._line_starts = [0, *(i + 1 for i, c in enumerate(text) if c == "\n")]

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        line = bisect_right(self._line_starts, start)
        column = start - self._line_starts[line - 1] + 1
        op.location = FileLineColLoc(self._file, IntAttr(line), IntAttr(column))
        return op


def parse(source: Source) -> ModuleOp:
    """A verified module of the caller's own, from MLIR text, a file, or a module to copy."""
    if isinstance(source, ModuleOp):
        module = source.clone()
    elif isinstance(source, Path):
        module = _LocatingParser(source.read_text(), str(source)).parse_module()
    else:
        module = _LocatingParser(source, "<string>").parse_module()
    module.verify()
    return module
