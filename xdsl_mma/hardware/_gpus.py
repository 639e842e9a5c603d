"""What the compiler knows of each target."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from xdsl_mma.hardware import _atoms as atoms
from xdsl_mma.hardware._atoms import BRAIN, BYTES, FP8, HALF, MIXED_BYTES, TF32, Atom
from xdsl_mma.hardware._options import OptionError, Options, check_options


@dataclass(frozen=True)
class Gpu:
    name: str
    language: Literal["ptx", "spirv"]
    atoms: tuple[Atom, ...]
    """Its matrix instructions, the best family first."""
    shared_bytes: int
    """The most that one block can have."""
    multiprocessors: int
    """Of a typical device. It guides the choice of tiles and never affects results."""
    capability: int = 0
    """NVIDIA's compute capability, times ten."""
    subgroup_size: int = 32
    max_threads: int = 1024
    registers: int = 65536
    """32-bit registers per block."""

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(atom.family for atom in self.atoms))

    @property
    def has_async_copy(self) -> bool:
        return self.capability >= 80

    @property
    def has_tma(self) -> bool:
        return any(atom.operands == "shared" for atom in self.atoms)


_AMPERE_TYPES = HALF + BRAIN + TF32 + BYTES + MIXED_BYTES
_WMMA = atoms.wmma(HALF + BRAIN + TF32 + BYTES)
_AMPERE = atoms.mma_sync(_AMPERE_TYPES) + _WMMA
_ADA = atoms.mma_sync(_AMPERE_TYPES + FP8) + _WMMA
_VULKAN = Gpu(
    "vulkan",
    "spirv",
    atoms.cooperative_matrix((16, 16, 16), HALF) + atoms.cooperative_matrix((16, 16, 32), BYTES),
    shared_bytes=48 << 10,
    multiprocessors=48,
)

# Shared memory: CUDA C++ Programming Guide, "Technical Specifications per Compute Capability".
_GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("sm_75", "ptx", atoms.wmma(HALF + BYTES), 64 << 10, 40, 75),
        Gpu("sm_80", "ptx", _AMPERE, 163 << 10, 108, 80),
        Gpu("sm_86", "ptx", _AMPERE, 99 << 10, 82, 86),
        Gpu("sm_89", "ptx", _ADA, 99 << 10, 128, 89),
        Gpu("sm_90a", "ptx", atoms.wgmma(_AMPERE_TYPES + FP8) + _ADA, 227 << 10, 132, 90),
        Gpu("sm_120", "ptx", _ADA, 99 << 10, 170, 120),
        _VULKAN,
        Gpu(
            "lavapipe",
            "spirv",
            atoms.cooperative_matrix((8, 8, 8), HALF + BYTES),
            shared_bytes=32 << 10,
            multiprocessors=2,
            subgroup_size=8,
        ),
    )
}
_MATRIX_TYPES = {"f16": HALF, "i8": BYTES}


def describe(target: str) -> Gpu:
    """The GPU that `target` names, or describes: `vulkan:subgroup=16:shared=65536:f16=8x16x16`."""
    if not isinstance(target, str):
        raise OptionError(f"target must be a string; got {target!r}")
    if target.startswith("vulkan:"):
        return _vulkan_device(target)
    if (gpu := _GPUS.get("sm_90a" if target == "sm_90" else target)) is None:
        raise OptionError(f"unknown target {target!r}; choose from {', '.join(_GPUS)}")
    return gpu


def gpu_for(options: Options) -> Gpu:
    """The GPU to compile for, if it can honour `options`."""
    check_options(options)
    gpu = describe(options.target)
    wishes = {name: getattr(options, name) for name in ("tma", "specialize", "tma_store")}
    for name, is_wanted in (wishes | {"cluster": (options.cluster or 1) > 1}).items():
        if is_wanted and not gpu.has_tma:
            raise OptionError(f"{name} needs TMA, which {gpu.name} lacks; use sm_90a")
    return replace(gpu, multiprocessors=options.multiprocessors or gpu.multiprocessors)


def _vulkan_device(target: str) -> Gpu:
    gpu = replace(_VULKAN, name=target, atoms=())
    for fact in target.split(":")[1:]:
        key, _, value = fact.partition("=")
        if key == "subgroup" and value in ("4", "8", "16", "32", "64", "128"):
            gpu = replace(gpu, subgroup_size=int(value))
        elif key == "shared" and re.fullmatch(r"[1-9]\d{0,8}", value):
            gpu = replace(gpu, shared_bytes=int(value))
        elif key in _MATRIX_TYPES and re.fullmatch(r"((4|8|16|32|64)(x|$)){3}(?<!x)", value):
            m, n, k = map(int, value.split("x"))
            listed = atoms.cooperative_matrix((m, n, k), _MATRIX_TYPES[key])
            gpu = replace(gpu, atoms=gpu.atoms + listed)
        else:
            raise OptionError(
                f"cannot read {fact!r} in target {target!r}; a device is described as "
                "vulkan:subgroup=16:shared=65536:f16=8x16x16:i8=8x16x32"
            )
    for m, n, k in (atom.shape for atom in gpu.atoms):
        if m * n < gpu.subgroup_size:
            raise OptionError(
                f"in target {target!r}, a {m}x{n}x{k} multiply has fewer sums than a subgroup has "
                f"threads ({gpu.subgroup_size}); give the device's subgroup="
            )
    return gpu
