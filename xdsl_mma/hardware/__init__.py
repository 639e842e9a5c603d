"""Layouts, instructions and GPUs, as data. Private."""

__all__ = []
