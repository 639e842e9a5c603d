"""The runtime's exceptions."""


class RunError(ValueError):
    """A program cannot be loaded or run: wrong arguments, a damaged file, no device or tool."""


class NoDeviceError(RunError):
    """The program is sound, but no device of this machine can run it."""
