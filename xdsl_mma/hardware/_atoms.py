"""Matrix instructions as records. Passes ask for their properties, never for their names."""

import re
from dataclasses import dataclass
from typing import Literal

from xdsl_mma.hardware._layouts import Layout, mma_sync_accumulator, wgmma_accumulator

Shape = tuple[int, int, int]
Types = tuple[str, str, str]

BITS = {
    "f64": 64, "f32": 32, "tf32": 32, "s32": 32, "f16": 16, "bf16": 16,
    "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8,
}  # fmt: skip
"""The element types of matrix instructions, by PTX's names, with the bits they take in memory."""


@dataclass(frozen=True)
class Atom:
    """One instruction that computes `D = A * B + C`."""

    family: str
    shape: Shape
    """(m, n, k). With `operands == "shared"`, n is the step and 256 the limit."""
    types: Types
    """Of A, of B, and of C and D."""
    operands: Literal["fragments", "registers", "shared"]
    """Where A and B are: in opaque fragments, in registers of known layout, or in memory."""
    warps: int = 1
    """How many warps issue it together."""

    def __str__(self) -> str:
        return "{}.m{}n{}k{}.{}.{}.{}".format(self.family, *self.shape, *self.types)

    def accumulator(self, n: int) -> Layout | None:
        """The layout of an accumulator `n` wide, or None where it is opaque."""
        if self.operands == "shared":
            return wgmma_accumulator(n)
        return mma_sync_accumulator(self.shape[0]) if self.operands == "registers" else None


HALF: tuple[Types, ...] = (("f16", "f16", "f32"), ("f16", "f16", "f16"))
BRAIN: tuple[Types, ...] = (("bf16", "bf16", "f32"),)
TF32: tuple[Types, ...] = (("tf32", "tf32", "f32"),)
BYTES: tuple[Types, ...] = (("s8", "s8", "s32"), ("u8", "u8", "s32"))
MIXED_BYTES: tuple[Types, ...] = (("s8", "u8", "s32"), ("u8", "s8", "s32"))
FP8: tuple[Types, ...] = tuple((a, b, "f32") for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2"))


def wmma(types: tuple[Types, ...]) -> tuple[Atom, ...]:
    """PTX ISA, "Matrix multiply-accumulate operation using wmma instructions"."""
    return tuple(Atom("wmma", (16, 16, 8 if t[0] == "tf32" else 16), t, "fragments") for t in types)


def mma_sync(types: tuple[Types, ...]) -> tuple[Atom, ...]:
    """PTX ISA, "Matrix Shape": the widest form of each type spans 32 bytes of K."""
    return tuple(Atom("mma.sync", (16, 8, 256 // BITS[t[0]]), t, "registers") for t in types)


def wgmma(types: tuple[Types, ...]) -> tuple[Atom, ...]:
    """PTX ISA, "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions"."""
    return tuple(
        Atom("wgmma", (64, 16 if t[2] == "s32" else 8, 256 // BITS[t[0]]), t, "shared", warps=4)
        for t in types
    )


def cooperative_matrix(shape: Shape, types: tuple[Types, ...]) -> tuple[Atom, ...]:
    """What a Vulkan device lists in `VkCooperativeMatrixPropertiesKHR`."""
    return tuple(Atom("cooperative-matrix", shape, t, "fragments") for t in types)


def atom_named(name: str) -> Atom | None:
    """The atom that prints as `name`."""
    parts = re.fullmatch(r".*\.m([1-9]\d?)n([1-9]\d?)k([1-9]\d?)\.(\w+)\.(\w+)\.(\w+)", name)
    if parts is None or not BITS.keys() >= set(parts.groups()[3:]):
        return None
    shape, types = (int(parts[1]), int(parts[2]), int(parts[3])), ((parts[4], parts[5], parts[6]),)
    candidates = wmma(types) + mma_sync(types) + wgmma(types) + cooperative_matrix(shape, types)
    return next((atom for atom in candidates if str(atom) == name), None)
