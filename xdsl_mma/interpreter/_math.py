"""`math`. Functions of floats are computed in f64 and rounded once."""

import math
from collections.abc import Callable

import numpy as np
from ml_dtypes import finfo

from xdsl_mma.interpreter._machine import Site, defines
from xdsl_mma.interpreter._numbers import (
    Array,
    bit_width,
    by_element,
    fma,
    is_float,
    rounded,
    signed,
    unsigned,
    wide,
    wrap,
)


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2 expm1"
    " floor log log10 log1p log2 sin sinh sqrt tan tanh trunc"
)
_FLOAT: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "absf": np.abs,
    "clampf": np.clip,
    "erf": by_element(math.erf, np.float64),
    "erfc": by_element(math.erfc, np.float64),
    "fpowi": np.power,
    "powf": np.power,
    "round": _round_half_away,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@defines(*(f"math.{name}" for name in _FLOAT))
def _float_function(site: Site, *operands: Array) -> Array:
    function = _FLOAT[site.op.name.removeprefix("math.")]
    widened = (wide(x if is_float(x.dtype) else signed(x)) for x in operands)
    return rounded(function(*widened), site.dtype)


@defines("math.sincos")
def _sincos(site: Site, x: Array) -> list[Array]:
    return [rounded(function(wide(x)), site.dtype) for function in (np.sin, np.cos)]


@defines("math.fma", "vector.fma", "spirv.GL.Fma", "spirv.CL.fma")
def _fma(site: Site, a: Array, b: Array, c: Array) -> Array:
    return fma(a, b, c)


@defines("math.isnan", "math.isinf", "math.isfinite")
def _classify(site: Site, x: Array) -> Array:
    return getattr(np, site.op.name.removeprefix("math."))(wide(x))


@defines("math.isnormal")
def _is_normal(site: Site, x: Array) -> Array:
    return np.isfinite(wide(x)) & (np.abs(wide(x)) >= float(finfo(x.dtype).smallest_normal))


@defines("math.absi")
def _absolute(site: Site, x: Array) -> Array:
    return wrap(np.abs(signed(x)), site.dtype)


@defines("math.ctlz", "math.cttz", "math.ctpop")
def _count_bits(site: Site, x: Array) -> Array:
    words = np.asarray(unsigned(x))
    low_first = (words[..., None] >> np.arange(bit_width(x.dtype), dtype=words.dtype)) & 1
    if site.op.name == "math.ctpop":
        return wrap(low_first.sum(axis=-1), site.dtype)
    bits = low_first if site.op.name == "math.cttz" else low_first[..., ::-1]
    return wrap((bits.cumsum(axis=-1) == 0).sum(axis=-1), site.dtype)


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0 and abs(base) != 1:
        return 0
    return pow(int(base), abs(int(exponent)), 2**64)


@defines("math.ipowi")
def _ipowi(site: Site, base: Array, exponent: Array) -> Array:
    return wrap(by_element(_integer_power, np.uint64)(signed(base), signed(exponent)), site.dtype)
