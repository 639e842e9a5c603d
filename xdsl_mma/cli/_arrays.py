"""The arguments of a program, from an `.npz` file or a seed, and its outputs."""

import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xdsl_mma.runtime._call import Call, Layout, check_array, describe, scalar_bits
from xdsl_mma.runtime._elements import is_float, numpy_dtype
from xdsl_mma.runtime._errors import RunError
from xdsl_mma.runtime._files import write_files
from xdsl_mma.runtime._manifest import Argument, Manifest
from xdsl_mma.runtime._sizes import span
from xdsl_mma.runtime._staging import spaced_layout, strided

# An odd size has ragged tiles; the others are for programs that need a multiple of something.
_DYNAMIC_SIZES = (45, 48, 64, 96, 128, 256, 1)


def _is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """An `.npz` file cannot name the types of `ml_dtypes`."""
    return dtype.type.__module__ == "numpy"


def laid_out(argument: Argument, values: NDArray[Any]) -> NDArray[Any]:
    """A copy of `values` with the strides that `argument` declares."""
    if argument.shape is None:
        return values[()]
    layout = spaced_layout(argument, values.shape)
    array = strided(np.zeros(span(*layout), values.dtype), layout)
    array[...] = values
    return array


def read_inputs(manifest: Manifest, path: Path | None) -> list[NDArray[Any]]:
    if not manifest.arguments:
        return []
    wanted = ", ".join(map(describe, manifest.arguments))
    if path is None:
        raise RunError(f"{manifest.function} needs --inputs, an .npz file with {wanted}")
    names = [f"in{i}" for i in range(len(manifest.arguments) + 1)]
    try:
        file = io.BytesIO(sys.stdin.buffer.read()) if path == Path("-") else path.open("rb")
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            present = archive.files
            found = {name: archive[name] for name in names if name in archive}
    except Exception as problem:  # A damaged archive can raise nearly anything.
        reason = getattr(problem, "strerror", None) or f"it is no sound .npz file ({problem})"
        raise RunError(f"cannot read {path}: {reason}") from None
    if list(found) != names[:-1] or not all(isinstance(a, np.ndarray) for a in found.values()):
        raise RunError(
            f"{manifest.function} takes the arrays {wanted}, but {path} has "
            f"{', '.join(present)[:200] or 'none'}; write it with np.savez(FILE, in0=..., ...)"
        )
    return list(map(_as_argument, manifest.arguments, found.values()))


def _as_argument(argument: Argument, array: NDArray[Any]) -> NDArray[Any]:
    dtype = numpy_dtype(argument.type)
    if not _is_numpys_own(dtype):
        if array.dtype == np.dtype(f"V{dtype.itemsize}"):
            array = array.view(dtype)
        elif array.dtype.kind in ("f" if is_float(argument.type) else "iu"):
            with np.errstate(all="ignore"):
                narrow = array.astype(dtype)
            if not np.array_equal(narrow.astype(array.dtype), array, equal_nan=True):
                raise RunError(f"{describe(argument)} has values that {dtype} cannot hold")
            array = narrow
    if argument.shape is not None:
        check_array(argument, array.shape, array.dtype.name)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return laid_out(argument, array) if argument.written else array


def write_outputs(path: Path, outputs: Sequence[NDArray[Any]]) -> None:
    """Types that NumPy lacks are widened, which loses nothing."""
    widened: dict[str, Any] = {
        f"out{i}": array
        if _is_numpys_own(array.dtype)
        else array.astype("i1" if "int" in array.dtype.name else "f4")
        for i, array in enumerate(outputs)
    }
    np.savez(content := io.BytesIO(), **widened)
    write_files({path: content.getvalue()})


def outputs_of(manifest: Manifest, arguments: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The results and then the written arguments; all arguments if there are no results."""
    pairs = zip(manifest.arguments, arguments)
    return [*results, *(value for declared, value in pairs if declared.written or not results)]


def seeded_inputs(manifest: Manifest, seed: int, size: int | None) -> list[NDArray[Any]]:
    """Floats are eighths from -1 to 1: every type holds them, and f32 sums them exactly."""
    random = np.random.default_rng(seed)

    def values(argument: Argument, shape: tuple[int, ...]) -> NDArray[Any]:
        dtype = numpy_dtype(argument.type)
        if is_float(argument.type):
            return np.asarray(random.integers(-8, 9, shape, np.int8) / np.float32(8)).astype(dtype)
        if argument.shape is None:
            return np.ones((), dtype)
        # Wide integers may be indices or divisors.
        low, high = (0, 2) if dtype.kind == "b" else (-128, 128) if dtype.itemsize == 1 else (1, 4)
        return np.asarray(random.integers(low, high, shape, np.int8)).astype(dtype)

    shapes = _acceptable_shapes(manifest, _DYNAMIC_SIZES if size is None else (size,))
    return [laid_out(a, values(a, shape)) for a, shape in zip(manifest.arguments, shapes)]


def _acceptable_shapes(manifest: Manifest, sizes: Sequence[int]) -> list[tuple[int, ...]]:
    forced, refusals = dict(_forced_sizes(manifest)), []
    for size in sizes:
        shapes = [
            tuple(
                forced.get((i, axis), size) if n is None else n
                for axis, n in enumerate(a.shape or ())
            )
            for i, a in enumerate(manifest.arguments)
        ]
        given: list[Layout | int] = [
            scalar_bits(a, 1, manifest.language) if a.shape is None else spaced_layout(a, shape)
            for a, shape in zip(manifest.arguments, shapes)
        ]
        try:
            Call(manifest, given)
        except RunError as refusal:
            refusals.append(refusal)
        else:
            return shapes
    raise RunError(f"cannot make up inputs: {refusals[0]}; give --size or --inputs")


def _forced_sizes(manifest: Manifest) -> Iterator[tuple[tuple[Any, ...], int]]:
    """The dynamic sizes, as (argument, axis), that a chain of checks ties to a number."""
    formulas = [manifest.sizes.get(str(check.holds), ("",)) for check in manifest.checks]
    ties = [set(formula[1:]) for formula in formulas if formula[0] == "eq"]
    for number in {size for tie in ties for size in tie if isinstance(size, int) and size >= 0}:
        tied: set[Any] = {number}
        for _ in ties:
            tied.update(*(tie for tie in ties if tie & tied))
        for name in tied & manifest.sizes.keys():
            if manifest.sizes[name][0] == "dim":
                yield manifest.sizes[name][1:], number
