"""From vectors to the matrix ops of `gpu` and `nvgpu`. Private."""

__all__ = []

_EXPORTS: dict[str, tuple[str, ...]] = {
    "convert_vector_to_gpu": (
        "CombineTransferReadOpTranspose",
        "ConvertVectorToGpuPass",
        "PrepareContractToGPUMMA",
        "VectorToGPU",
    ),
    "mma_legalize_fragments": ("MmaLegalizeFragmentsPass",),
    "mma_raise_fragments": ("MmaRaiseFragmentsPass",),
}
