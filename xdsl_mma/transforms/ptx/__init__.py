"""From one thread's work to the `ptx` dialect."""

_EXPORTS: dict[str, tuple[str, ...]] = {}
