"""From a command's FILE and flags to a module, and on to a program."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

import xdsl_mma
from xdsl_mma._reader import parse_stream
from xdsl_mma.cli._arguments import chosen_options
from xdsl_mma.runtime import Program


def read_module(file: str) -> ModuleOp:
    return parse_stream(sys.stdin.buffer, "<stdin>") if file == "-" else xdsl_mma.parse(Path(file))


def compile_options(arguments: Namespace, module: ModuleOp) -> dict[str, Any]:
    """The keywords of `compile`: the flags, over what a tuning record says."""
    if arguments.tuning is None:
        return chosen_options(arguments)
    from xdsl_mma._tuning import tuned_options

    return tuned_options(arguments.tuning, module, chosen_options(arguments))


def compile_file(arguments: Namespace) -> Program:
    module = read_module(arguments.file)
    return xdsl_mma.compile(module, **compile_options(arguments, module))
