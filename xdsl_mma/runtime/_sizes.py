"""The integer arithmetic of a manifest. It is data, and nothing in it is ever run as code."""

import operator
from collections.abc import Callable, Sequence
from math import prod

Size = int | str
"""A number, or the name of an entry in the manifest's `sizes`."""

Formula = tuple[Size, ...]
"""The name of an operation or a reading, then its operands."""

READINGS = {"dim": 2, "stride": 2, "bits": 1}
"""What can be read off an argument, with the number of operands: its index, then an axis."""

_MODULUS = 1 << 64


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value` as a two's complement number."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: -(-a // b),
    "udiv": lambda a, b: (a % _MODULUS) // (b % _MODULUS),
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << b % 64,
    "shr": lambda a, b: a >> b % 64,
    "ushr": lambda a, b: a % _MODULUS >> b % 64,
    "eq": operator.eq,
    "lt": operator.lt,
    "ult": lambda a, b: a % _MODULUS < b % _MODULUS,
    "sext": lambda a, bits: signed(a, (bits - 1) % 64 + 1),
}


def apply(name: str, a: int, b: int) -> int:
    """An operation on 64-bit integers. Raises ZeroDivisionError."""
    return signed(OPERATIONS[name](a, b), 64)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a view's first to its last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides))
