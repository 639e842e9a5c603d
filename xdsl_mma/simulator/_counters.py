"""What a launch cost."""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np

from xdsl_mma.simulator._threads import Array

SECTOR_BYTES = 32
_BANK_BYTES, _BANKS = 4, 32


@dataclass
class Counters:
    """Totals over all blocks. An instruction counts once for each warp that issues it."""

    instructions: Counter[str] = field(default_factory=Counter)
    tensor_core_macs: int = 0
    shared_wavefronts: int = 0
    bank_conflicts: int = 0
    global_bytes: int = 0
    global_sectors: int = 0

    @property
    def wasted_global_bytes(self) -> int:
        """Bytes that were moved only because they share a sector with bytes that were asked for."""
        return self.global_sectors * SECTOR_BYTES - self.global_bytes

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def distinct(values: Array) -> Array:
    """As `np.unique`, which is several times slower on so few values."""
    ordered = np.sort(values, axis=None)
    return ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))]


def wavefronts(slots: Array, addresses: Array, size: int) -> tuple[int, int]:
    """The passes through the banks that an access takes, and how many are due to conflicts.

    Neighbouring `slots` are served together, as many as ask for 128 bytes.
    """
    unit = max(size, _BANK_BYTES)
    width = _BANKS * _BANK_BYTES // unit
    keys = distinct(slots // width << 32 | addresses // unit)
    phases = keys >> 32
    loads = np.bincount(phases * width + keys % width, minlength=(phases[-1] + 1) * width)
    passes = loads.reshape(-1, width).max(axis=1)
    return int(passes.sum()), int(passes.sum() - np.count_nonzero(passes))


def count_traffic(counters: Counters, warps: Array, addresses: Array, size: int) -> None:
    """Lanes of one warp share sectors, and what several of them ask for counts once."""
    keys = distinct(warps << 54 | addresses)
    sectors = keys // SECTOR_BYTES
    counters.global_bytes += len(keys) * size
    counters.global_sectors += 1 + int(np.count_nonzero(sectors[1:] != sectors[:-1]))
