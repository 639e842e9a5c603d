"""The register file, and the special registers."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xdsl_mma.simulator._threads import WARP, Array, Threads, unflatten

if TYPE_CHECKING:
    from xdsl_mma.simulator._machine import Machine

_GARBAGE = 0x7FFD7FFD7FFD7FFD
"""What a register starts with: a NaN in every float type, and no valid address."""
_Special = Callable[["Machine", Threads], Any]


class Register(NamedTuple):
    bits: int
    row: int
    name: str


def register_file(rows: Mapping[int, int], threads: int) -> dict[str, Array]:
    """Arrays by register and thread. The key `32:i2` gives the low halves of 32-bit registers."""
    views: dict[str, Array] = {"1:b1": np.zeros((rows.get(1, 0), threads), bool)}
    for bits in rows.keys() - {1}:
        bank = np.full((rows[bits], threads), _GARBAGE % (1 << bits), f"u{bits // 8}")
        for dtype in ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "u8", "i8", "f8"):
            if step := bits // 8 // int(dtype[1]):
                views[f"{bits}:{dtype}"] = bank.view(dtype)[:, ::step]
    return views


_TRIPLES: dict[str, _Special] = {
    "%tid": lambda m, t: unflatten(t.ids % m.geometry.pitch, m.geometry.block),
    "%ntid": lambda m, t: m.geometry.block,
    "%ctaid": lambda m, t: m.geometry.block_of(m.number, m.geometry.ranks[t.index]),
    "%nctaid": lambda m, t: m.geometry.grid,
    "%clusterid": lambda m, t: unflatten(m.number, m.geometry.clusters),
    "%nclusterid": lambda m, t: m.geometry.clusters,
    "%cluster_ctaid": lambda m, t: unflatten(m.geometry.ranks[t.index], m.geometry.cluster),
    "%cluster_nctaid": lambda m, t: m.geometry.cluster,
}
_SCALARS: dict[str, _Special] = {
    "%laneid": lambda m, t: t.lanes,
    "%warpid": lambda m, t: t.ids % m.geometry.pitch // WARP,
    "%lanemask_eq": lambda m, t: 1 << t.lanes,
    "%lanemask_lt": lambda m, t: (1 << t.lanes) - 1,
    "%lanemask_le": lambda m, t: (2 << t.lanes) - 1,
    "%lanemask_gt": lambda m, t: -2 << t.lanes,
    "%lanemask_ge": lambda m, t: -1 << t.lanes,
    "%cluster_ctarank": lambda m, t: m.geometry.ranks[t.index],
    "%cluster_nctarank": lambda m, t: m.geometry.blocks,
    "%dynamic_smem_size": lambda m, t: m.launch.dynamic_bytes,
    "WARP_SZ": lambda m, t: WARP,
}


def special_register(name: str) -> _Special | None:
    stem, _, axis = name.partition(".")
    if stem in _TRIPLES and axis in ("x", "y", "z"):
        return lambda m, t: _TRIPLES[stem](m, t)["xyz".index(axis)]
    return _SCALARS.get(name)
