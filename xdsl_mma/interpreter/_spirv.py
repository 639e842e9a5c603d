"""The `spirv` ops on plain values that `convert-vector-to-spirv` produces."""

from typing import Any

import numpy as np

from xdsl_mma.interpreter._arith import BINARY, compare_floats, compare_integers
from xdsl_mma.interpreter._machine import Site, defines
from xdsl_mma.interpreter._memory import check_bounds
from xdsl_mma.interpreter._numbers import Array, wide
from xdsl_mma.interpreter._reductions import fold
from xdsl_mma.interpreter._vector import replaced

_BINARY = {
    "FAdd": "addf", "FSub": "subf", "FMul": "mulf", "FDiv": "divf", "VectorTimesScalar": "mulf",
    "IAdd": "addi", "ISub": "subi", "IMul": "muli",
    "BitwiseAnd": "andi", "BitwiseOr": "ori", "BitwiseXor": "xori",
    "LogicalAnd": "andi", "LogicalOr": "ori", "LogicalNotEqual": "xori",
    "GL.SMax": "maxsi", "GL.SMin": "minsi", "GL.UMax": "maxui", "GL.UMin": "minui",
    "CL.s_max": "maxsi", "CL.s_min": "minsi", "CL.u_max": "maxui", "CL.u_min": "minui",
    "GL.FMax": "maxnumf", "GL.FMin": "minnumf", "GL.NMax": "maxnumf", "GL.NMin": "minnumf",
    "CL.fmax": "maxnumf", "CL.fmin": "minnumf",
}  # fmt: skip
_INTEGER_TESTS = {"IEqual": "eq", "INotEqual": "ne", "SLessThan": "slt", "ULessThan": "ult"}
_FLOAT_TESTS = {"FOrdEqual": "oeq", "FOrdLessThan": "olt", "FOrdGreaterThan": "ogt"}


@defines(*(f"spirv.{name}" for name in _BINARY | _INTEGER_TESTS | _FLOAT_TESTS))
def _binary(site: Site, a: Array, b: Array) -> Array:
    name = site.op.name.removeprefix("spirv.")
    if name in _INTEGER_TESTS:
        return compare_integers(_INTEGER_TESTS[name], a, b)
    if name in _FLOAT_TESTS:
        return compare_floats(_FLOAT_TESTS[name], a, b)
    return BINARY[_BINARY[name]](a, b)


@defines("spirv.IsNan")
def _is_nan(site: Site, x: Array) -> Array:
    return np.isnan(wide(x))


@defines("spirv.Dot")
def _dot(site: Site, a: Array, b: Array) -> Array:
    return fold("addf", a * b, [0], None)


@defines("spirv.CompositeConstruct")
def _construct(site: Site, *parts: Array) -> Array:
    return np.concatenate([np.ravel(part) for part in parts])


def _position(site: Site, vector: Array, dynamic: tuple[Array, ...]) -> tuple[Any, ...]:
    position = dynamic or site.integers("indices")
    check_bounds(vector.shape, position)
    return position


@defines("spirv.CompositeExtract", "spirv.VectorExtractDynamic")
def _extract(site: Site, vector: Array, *dynamic: Array) -> Array:
    return vector[_position(site, vector, dynamic)]


@defines("spirv.CompositeInsert")
def _insert(site: Site, element: Array, vector: Array, *dynamic: Array) -> Array:
    return replaced(vector, _position(site, vector, dynamic), element)


@defines("spirv.VectorInsertDynamic")
def _insert_dynamic(site: Site, vector: Array, element: Array, index: Array) -> Array:
    return _insert(site, element, vector, index)
