"""From one thread's work to the `ptx` dialect."""

_EXPORTS: dict[str, tuple[str, ...]] = {"mma_convert_to_ptx": ("MmaConvertToPTXPass",)}
