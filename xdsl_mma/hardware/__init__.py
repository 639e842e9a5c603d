"""Layouts, instructions and GPUs, as data. Private."""
