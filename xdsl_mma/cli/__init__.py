"""The `xdsl-mma` command."""

from xdsl_mma.cli._main import main

__all__ = ["main"]
