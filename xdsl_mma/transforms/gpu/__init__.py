"""From vectors to the matrix ops of `gpu` and `nvgpu`."""

_EXPORTS: dict[str, tuple[str, ...]] = {}
