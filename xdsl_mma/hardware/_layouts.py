"""Layouts: which element of a tile each register holds, and where it lies in shared memory."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import gcd, prod
from typing import Literal

Axis = Literal["reg", "lane", "warp"]
Coordinate = tuple[int, ...]


@dataclass(frozen=True)
class Digit:
    """One factor of a hardware index, and how far in the tile one unit of it moves."""

    axis: Axis
    size: int
    step: Coordinate


@dataclass(frozen=True)
class Layout:
    """A mixed-radix number system. The digits of each axis are listed fastest first.

    `reg` counts a thread's elements, not its 32-bit registers.
    """

    digits: tuple[Digit, ...]

    def along(self, axis: Axis) -> tuple[Digit, ...]:
        return tuple(digit for digit in self.digits if digit.axis == axis)

    def count(self, axis: Axis) -> int:
        return prod(digit.size for digit in self.along(axis))

    def offsets(self, axis: Axis) -> tuple[Coordinate, ...]:
        """What each index of `axis` adds to the coordinate."""
        return _offsets(self.along(axis), len(self.digits[0].step))

    def coordinate(self, reg: int = 0, lane: int = 0, warp: int = 0) -> Coordinate:
        parts = self.offsets("reg")[reg], self.offsets("lane")[lane], self.offsets("warp")[warp]
        return tuple(map(sum, zip(*parts)))


@cache
def _offsets(digits: tuple[Digit, ...], rank: int) -> tuple[Coordinate, ...]:
    slowest_first = digits[::-1]
    return tuple(
        tuple(
            sum(v * digit.step[i] for v, digit in zip(values, slowest_first)) for i in range(rank)
        )
        for values in product(*(range(digit.size) for digit in slowest_first))
    )


# PTX ISA, "Matrix multiply-accumulate operation using mma instruction": every fragment is made of
# blocks of 8 lines, and four lanes share a line with `run` consecutive elements each.


def mma_sync_a(m: int, k: int, bits: int) -> Layout:
    """An (m, k) left operand of `mma.sync` whose elements have `bits` bits."""
    run = max(1, 32 // bits)
    return Layout(
        (
            Digit("reg", run, (0, 1)),
            Digit("lane", 4, (0, run)),
            Digit("lane", 8, (1, 0)),
            Digit("reg", m // 8, (8, 0)),
            Digit("reg", k // (4 * run), (0, 4 * run)),
        )
    )


def mma_sync_b(k: int, bits: int) -> Layout:
    """A (k, 8) right operand of `mma.sync` whose elements have `bits` bits."""
    run = max(1, 32 // bits)
    return Layout(
        (
            Digit("reg", run, (1, 0)),
            Digit("lane", 4, (run, 0)),
            Digit("lane", 8, (0, 1)),
            Digit("reg", k // (4 * run), (4 * run, 0)),
        )
    )


def mma_sync_accumulator(m: int) -> Layout:
    """An (m, 8) accumulator of `mma.sync`."""
    return Layout(
        (
            Digit("reg", 2, (0, 1)),
            Digit("lane", 4, (0, 2)),
            Digit("lane", 8, (1, 0)),
            Digit("reg", m // 8, (8, 0)),
        )
    )


def wgmma_accumulator(n: int) -> Layout:
    """A (64, n) accumulator of `wgmma` (PTX ISA, "Register Fragments" of wgmma.mma_async)."""
    repeats = Digit("reg", n // 8, (0, 8)), Digit("warp", 4, (16, 0))
    return Layout(mma_sync_accumulator(16).digits + repeats)


@dataclass(frozen=True)
class SharedLayout:
    """A matrix in shared memory, cut into strips of `strip_bytes` columns that follow each other.

    Within a strip, the index of each `swizzle_bytes` piece of a row is xor-ed with the number of
    the 128-byte line that it is in, which spreads a column over the banks. With pieces of 16
    bytes this is the swizzle of TMA and wgmma (PTX ISA, "Swizzling Modes"). 0 leaves rows alone.
    """

    strip_bytes: int
    swizzle_bytes: int = 0

    @staticmethod
    def swizzled(row_bytes: int, piece_bytes: int = 16) -> "SharedLayout":
        """The widest swizzle that suits rows of this length, a multiple of the piece."""
        return SharedLayout(gcd(row_bytes, 128), piece_bytes)


MATRIX_LINES = 8
"""Of one block of `ldmatrix`, and of one repeat of a swizzle."""


def descriptor_bits(layout: SharedLayout, strip_rows: int) -> int:
    """All of a wgmma descriptor but the address (PTX ISA, "Matrix Descriptor Format").

    `strip_rows` is 0 for a K-major operand, of which one instruction reads a single strip.
    """
    leading, stride = strip_rows * layout.strip_bytes, MATRIX_LINES * layout.strip_bytes
    mode = {128: 1, 64: 2, 32: 3}[layout.strip_bytes]
    return leading // 16 << 16 | stride // 16 << 32 | mode << 62
