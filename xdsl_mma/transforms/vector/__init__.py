"""Rewrites within `vector`."""

_EXPORTS: dict[str, tuple[str, ...]] = {}
