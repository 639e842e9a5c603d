"""Rounding of sizes."""


def round_up(n: int, step: int) -> int:
    return -(-n // step) * step


def power_of_two_above(n: int) -> int:
    """The least that is not below `n`."""
    return 1 << max(n - 1, 0).bit_length()
