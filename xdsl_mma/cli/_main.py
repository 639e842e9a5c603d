"""Runs a command, and turns whatever goes wrong into a message and an exit status."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from xdsl_mma.cli._arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done and 1 for bad input or a failed check; bad usage exits with 2."""
    arguments = build_parser().parse_args(argv)
    thresholds = gc.get_threshold()
    # Importing xDSL and building IR make many objects and little garbage.
    gc.set_threshold(2_000_000 if arguments.command == "compile" else 200_000, *thresholds[1:])
    # Python would spend a tenth of a compile's time on collecting it all as it exits.
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            status = import_module(f"xdsl_mma.cli._{arguments.command}").main(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("xdsl-mma: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as problem:
        if os.environ.get("XDSL_MMA_TRACEBACK") == "1":
            raise
        print(_message(problem), file=sys.stderr)
        return 1
    finally:
        gc.set_threshold(*thresholds)


def _message(problem: Exception) -> str:
    from xdsl_mma import CompileError, RunError

    if isinstance(problem, CompileError):
        return str(problem)
    if isinstance(problem, RunError | OSError):
        return f"xdsl-mma: error: {problem}"
    if isinstance(problem, MemoryError):
        return "xdsl-mma: error: out of memory"
    from xdsl_mma.simulator import KernelFault

    if isinstance(problem, KernelFault):
        return f"xdsl-mma: error: the simulator found a fault in the kernel: {problem}"
    return (
        f"xdsl-mma: internal error: {type(problem).__name__}: {problem}\n"
        "This is a bug in xdsl-mma. XDSL_MMA_TRACEBACK=1 shows where it happened."
    )
