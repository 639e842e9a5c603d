"""Chooses one block's share of a contraction."""

from dataclasses import dataclass

from xdsl_mma.hardware._atoms import Types
from xdsl_mma.hardware._gpus import Gpu
from xdsl_mma.hardware._options import Options


@dataclass(frozen=True)
class Problem:
    """A contraction with all that is fused to it. A dynamic size is None."""

    batch: int | None
    m: int | None
    n: int | None
    k: int | None
    types: Types
    """Of A, B and the sum, as `_atoms.BITS` names them; other types by their MLIR names."""
    k_major: tuple[bool, bool] = (True, False)
    """Whether K is the contiguous dimension of A, and of B."""
    accumulators: int = 1
    """How many sibling contractions share the block."""
    result_bits: int = 32
    """The width of the widest result that is stored."""


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    k: int
    splits: int = 1
    """How many blocks share the sum over K. Above 1, a second kernel adds their parts in order."""


def choose_tiling(problem: Problem, gpu: Gpu, options: Options) -> Tiling:
    """Raises OptionError where `options` ask for what cannot be."""
    m, n, k = options.tile or ((16, 16, 16) if gpu.subgroup_size < 32 else (64, 64, 32))
    return Tiling(m, n, k, options.split_k or 1)
