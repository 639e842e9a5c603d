"""The one exception of the runtime."""


class RunError(ValueError):
    """A program cannot be loaded or run: wrong arguments, a damaged file, no device or tool."""
