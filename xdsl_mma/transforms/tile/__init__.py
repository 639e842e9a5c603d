"""From one block's work to one thread's."""

_EXPORTS: dict[str, tuple[str, ...]] = {}
