"""From vector ops, and from one thread's work, to the `spirv` dialect. Private."""

__all__ = []

_EXPORTS: dict[str, tuple[str, ...]] = {
    "convert_vector_to_spirv": ("ConvertVectorToSPIRVPass", "VectorToSPIRV"),
    "mma_convert_to_spirv": ("MmaConvertToSPIRVPass",),
    "mma_raise_spirv": ("MmaRaiseSPIRVPass",),
}
