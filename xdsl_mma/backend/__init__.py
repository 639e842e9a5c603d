"""Prints `ptx` and `spirv` modules, and decides nothing. Private."""

__all__ = []
