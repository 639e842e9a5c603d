"""Integers of widths that NumPy lacks, such as i24. They are held sign-extended in an int64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import Operation

from xdsl_mma.interpreter._numbers import (
    Array,
    Fault,
    bit_width,
    element_of,
    numpy_type,
    odd_width,
    regrouped,
    unsigned,
)

_DIALECTS = ("arith", "vector", "tensor", "memref", "scf", "func", "ub")
_NEED_THE_WIDTH = ("_extended", "memref.view", "memref.atomic_rmw")
_KINDS_OF_ANY_WIDTH = ("add", "mul", "and", "or", "xor")


def _cut(x: Any, width: int, *, signed: bool) -> Any:
    if not width or not isinstance(x, np.ndarray | np.generic):
        return x
    words = np.asarray(x, np.int64)
    return words << 64 - width >> 64 - width if signed else words & (1 << width) - 1


def _is_supported(op: Operation) -> bool:
    kind: Any = op.properties.get("kind")
    return (
        op.name.partition(".")[0] in _DIALECTS
        and not op.name.endswith(_NEED_THE_WIDTH)
        and "unsignedCmp" not in op.properties
        and (kind is None or kind.data.value in _KINDS_OF_ANY_WIDTH)
    )


def _bitcast(op: Operation, x: Array, before: int, after: int) -> Array:
    dtype = numpy_type(element_of(op.results[0].type))
    return regrouped(unsigned(x), before or bit_width(x.dtype), after or bit_width(dtype), dtype)


def at_true_widths(op: Operation, meaning: Callable[..., Any]) -> Callable[..., Any]:
    """`meaning`, made right for any such integers among the operands and results of `op`."""
    inputs = [odd_width(element_of(value.type)) for value in op.operands]
    outputs = [odd_width(element_of(value.type)) for value in op.results]
    if not (width := max([0, *inputs, *outputs])):
        return meaning

    def exact(*arguments: Any, **keywords: Any) -> Any:
        if not _is_supported(op):
            raise Fault(f"the interpreter cannot do this in i{width}; use i8, i16, i32 or i64")
        first, signed = len(arguments) - len(inputs), "ui" not in op.name
        operands = [_cut(x, bits, signed=signed) for x, bits in zip(arguments[first:], inputs)]
        if op.name.endswith(".bitcast"):
            result = _bitcast(op, operands[0], inputs[0], outputs[0])
        else:
            result = meaning(*arguments[:first], *operands, **keywords)
        if isinstance(result, list):
            return [_cut(x, bits, signed=True) for x, bits in zip(result, outputs)]
        return _cut(result, max(outputs, default=0), signed=True)

    return exact
