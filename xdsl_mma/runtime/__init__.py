"""Compiled programs, and the devices that run them. Private."""

from xdsl_mma.runtime._errors import RunError
from xdsl_mma.runtime._program import Kernel, Program, load

__all__ = ["Kernel", "Program", "RunError", "load"]
