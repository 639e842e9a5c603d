"""Lets `xdsl-opt`, which catches nothing, end on a `CompileError` without a traceback."""

import os
import sys
from types import TracebackType


def quieten_compile_errors() -> None:
    """Does nothing in other programs. Other exceptions go to the hook that was there."""
    if os.environ.get("XDSL_MMA_TRACEBACK") == "1":
        return
    if os.path.basename(sys.argv[0]).removesuffix(".exe") not in ("xdsl-opt", "xdsl_opt.py"):
        return
    previous = sys.excepthook

    def hook(kind: type[BaseException], value: BaseException, trace: TracebackType | None) -> None:
        from xdsl_mma._diagnostics import CompileError

        if isinstance(value, CompileError):
            print(value, file=sys.stderr)
        else:
            previous(kind, value, trace)

    sys.excepthook = hook
