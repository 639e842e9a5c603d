"""From one thread's work to the `spirv` dialect."""

_EXPORTS: dict[str, tuple[str, ...]] = {"mma_convert_to_spirv": ("MmaConvertToSPIRVPass",)}
