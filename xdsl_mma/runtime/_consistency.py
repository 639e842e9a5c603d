"""Checks that the parts of a manifest from disk fit together, so that later code can trust it."""

import re
from collections.abc import Iterator
from math import prod

from xdsl_mma.runtime._elements import ELEMENTS
from xdsl_mma.runtime._manifest import (
    Argument,
    Launch,
    Manifest,
    ScalarParameter,
    TensorMapParameter,
    View,
)
from xdsl_mma.runtime._sizes import OPERATIONS, READINGS, Formula, Size

_MAX_RANK = 32


def flaws(manifest: Manifest) -> Iterator[str]:
    """What is wrong with `manifest`. Only the first is sure to make sense."""
    if manifest.language == "ptx" and not re.fullmatch(r"sm_[0-9]{2,3}a?", manifest.target):
        yield f"{manifest.target!r} is no target for PTX"
    if not 0 < manifest.subgroup_size <= 128:
        yield f"subgroup_size cannot be {manifest.subgroup_size}"
    names = [memory.name for memory in (*manifest.arguments, *manifest.buffers)]
    if len(set(names)) < len(names):
        yield "two arguments or buffers have the same name"
    for argument in manifest.arguments:
        yield from _argument_flaws(argument)

    for buffer in manifest.buffers:
        if not _is_base64(buffer.contents or "") or (buffer.contents is None) == (
            buffer.role == "constant"
        ):
            yield f"buffer {buffer.name!r} must have contents in base 64 if it is a constant"

    defined: set[str] = set()
    for name, formula in manifest.sizes.items():
        if not _is_formula(formula, defined, manifest.arguments):
            yield f"size {name!r} cannot be {list(formula)}"
        defined.add(name)

    parameters = [parameter for launch in manifest.kernels for parameter in launch.parameters]
    scalars = [p for p in parameters if isinstance(p, ScalarParameter)]
    views = [*manifest.results, *(p.view for p in parameters if not isinstance(p, ScalarParameter))]
    for typed in (*manifest.arguments, *manifest.buffers, *scalars, *views):
        if typed.type not in ELEMENTS:
            yield f"{typed.type!r} is no element type"
    used: list[Size] = [
        *(check.holds for check in manifest.checks),
        *(size for buffer in manifest.buffers for size in buffer.shape),
        *(size for launch in manifest.kernels for size in launch.grid),
        *(scalar.bits for scalar in scalars),
        *(size for view in views for size in (view.offset_bytes, *view.shape, *view.strides)),
    ]
    yield from (f"there is no size {s!r}" for s in used if isinstance(s, str) and s not in defined)

    arrays = set(names) - {a.name for a in manifest.arguments if a.shape is None}
    read_only = {argument.name for argument in manifest.arguments if not argument.written}
    for view in views:
        yield from _view_flaws(view, arrays)
    for launch in manifest.kernels:
        found = _launch_flaws(launch, manifest.language == "spirv", read_only)
        yield from (f"kernel {launch.entry!r} {flaw}" for flaw in found)


def _is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and re.fullmatch(r"[A-Za-z0-9+/]*+={0,2}", text) is not None


def _argument_flaws(argument: Argument) -> Iterator[str]:
    shape, strides = argument.shape or (), argument.strides
    if any(n is not None and n < 0 for n in (*shape, *(strides or ()))) or len(shape) > _MAX_RANK:
        yield f"argument {argument.name!r} has an impossible shape or stride"
    if strides is not None and len(strides) != len(shape):
        yield f"argument {argument.name!r} needs one stride for each axis"
    if argument.shape is None and argument.written:
        yield f"argument {argument.name!r} is a scalar and cannot be written"


def _is_formula(formula: Formula, defined: set[str], arguments: tuple[Argument, ...]) -> bool:
    name, *operands = formula or ("",)
    if name in OPERATIONS:
        return len(operands) == 2 and all(isinstance(x, int) or x in defined for x in operands)
    if READINGS.get(str(name)) != len(operands):
        return False
    index, *axis = operands
    if not (isinstance(index, int) and 0 <= index < len(arguments)):
        return False
    if (shape := arguments[index].shape) is None:
        return name == "bits"
    return name != "bits" and isinstance(axis[0], int) and 0 <= axis[0] < len(shape)


def _view_flaws(view: View, arrays: set[str]) -> Iterator[str]:
    if view.memory not in arrays:
        yield f"there is no array {view.memory!r}"
    if len(view.shape) != len(view.strides) or len(view.shape) > _MAX_RANK:
        yield f"a view of {view.memory!r} needs one stride for each of at most {_MAX_RANK} axes"


def _launch_flaws(launch: Launch, spirv: bool, read_only: set[str]) -> Iterator[str]:
    if spirv != (launch.binary_file is not None):
        yield "must have a binary file if it is SPIR-V, and only then"
    for file in (launch.file, *([] if launch.binary_file is None else [launch.binary_file])):
        if not re.fullmatch(r"\w[\w.-]{0,200}", file):
            yield f"must lie beside the manifest, not at {file!r}"
    if min(launch.block + launch.cluster) < 1 or prod(launch.block) > 1 << 16:
        yield "has an impossible block or cluster"
    if not 0 <= launch.shared_bytes < 1 << 30:
        yield f"cannot have {launch.shared_bytes} shared bytes"
    if not 0 <= (push_bytes := launch.push_constant_bytes or 0) < 1 << 16 or push_bytes % 4:
        yield f"cannot have {push_bytes} bytes of push constants"
    bindings = []
    for parameter in launch.parameters:
        if isinstance(parameter, ScalarParameter):
            offset, size = parameter.push_offset, max(4, ELEMENTS[parameter.type].bits // 8)
            if spirv and (offset is None or not 0 <= offset <= push_bytes - size):
                yield "has a scalar outside its push constants"
            continue
        if parameter.alignment < 1:
            yield f"has an alignment of {parameter.alignment}"
        if parameter.written and parameter.view.memory in read_only:
            yield f"writes {parameter.view.memory!r}, which is not marked as written"
        if not isinstance(parameter, TensorMapParameter):
            bindings.append(parameter.binding)
        elif spirv or not 0 < len(parameter.box) == len(parameter.view.shape) <= 5:
            yield "has an impossible tensor map"
        elif not all(0 < size <= 256 for size in parameter.box):
            yield f"has a tensor map with a box of {list(parameter.box)}"
    if spirv and bindings != list(range(len(bindings))):
        yield "must number its bindings in order"
