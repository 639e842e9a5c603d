"""Rewrites within `linalg`, and from `linalg` to kernels."""

_EXPORTS: dict[str, tuple[str, ...]] = {}
