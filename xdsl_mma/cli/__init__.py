"""The `xdsl-mma` command. Private."""

from xdsl_mma.cli._main import main

__all__ = ["main"]
