"""What every kernel needs: a launch, flat parameters and plain accesses. Private."""

__all__ = []

_EXPORTS: dict[str, tuple[str, ...]] = {
    "mma_select_function": ("MmaSelectFunctionPass",),
    "mma_simplify_ops": ("MmaSimplifyOpsPass",),
    "mma_outline_kernels": ("MmaOutlineKernelsPass",),
    "mma_flatten_arguments": ("MmaFlattenArgumentsPass",),
    "mma_flatten_vectors": ("MmaFlattenVectorsPass",),
    "mma_expand_math": ("MmaExpandMathPass",),
}
