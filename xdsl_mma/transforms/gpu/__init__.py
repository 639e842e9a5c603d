"""From vectors to the matrix ops of `gpu` and `nvgpu`."""

_EXPORTS: dict[str, tuple[str, ...]] = {
    "convert_vector_to_gpu": (
        "CombineTransferReadOpTranspose",
        "ConvertVectorToGpuPass",
        "PrepareContractToGPUMMA",
    ),
    "mma_legalize_fragments": ("MmaLegalizeFragmentsPass",),
    "mma_raise_fragments": ("MmaRaiseFragmentsPass",),
}
