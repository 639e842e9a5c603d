"""Errors and remarks, each tied to a place in the user's source."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException


class CompileError(DiagnosticException):
    """Malformed or unsupported input. The text starts `file:line:column:`."""


class Remark(UserWarning):
    """The program is compiled correctly, but on a slower path than it could take."""


def position(op: Operation) -> str | None:
    """`file:line:column` of `op`, or else of the nearest op around it that has one."""
    place: Operation | None = op
    while place is not None:
        if isinstance(found := place.location, FileLineColLoc):
            return f"{found.filename.data}:{found.line.data}:{found.column.data}"
        place = place.parent_op()
    return None


def error(op: Operation, message: str) -> CompileError:
    """The error to raise about `op`. `message` names the op, the value found and a way out."""
    return CompileError(f"{position(op) or '<unknown>:0:0'}: error: {message}")


_collected: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def remark(op: Operation, message: str) -> None:
    """Says why `op` takes a slow path: to `collect_remarks`, or else on standard error."""
    where = position(op)
    text = f"{where}: remark: {message}" if where else f"remark: {message}"
    if (collected := _collected.get()) is None:
        print(text, file=sys.stderr)
    elif text not in collected:
        collected.append(text)


@contextmanager
def collect_remarks() -> Iterator[list[str]]:
    """Gathers the remarks made meanwhile, and keeps them off standard error."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
