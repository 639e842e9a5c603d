"""Rewrites within `linalg`, and from `linalg` to kernels. Private."""

__all__ = []

_EXPORTS: dict[str, tuple[str, ...]] = {
    "linalg_fold_into_elementwise": ("LinalgFoldIntoElementwisePass", "FoldIntoElementwise"),
    "linalg_named_to_elementwise": ("LinalgNamedToElementwisePass", "NamedToElementwise"),
    "mma_form_kernels": ("MmaFormKernelsPass",),
}
