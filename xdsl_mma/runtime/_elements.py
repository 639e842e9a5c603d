"""The element types of arguments, by their MLIR names."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class Element(NamedTuple):
    dtype: str
    """Its name in NumPy or `ml_dtypes`, which PyTorch shares."""
    bits: int
    """In a device's memory."""


ELEMENTS = {
    "i1": Element("bool", 8),
    **{f"{sign}i{n}": Element(f"int{n}", n) for n in (4, 8, 16, 32, 64) for sign in ("", "s")},
    **{f"ui{n}": Element(f"uint{n}", n) for n in (4, 8, 16, 32, 64)},
    "index": Element("int64", 64),
    **{f"f{n}": Element(f"float{n}", n) for n in (16, 32, 64)},
    "bf16": Element("bfloat16", 16),
    "f8E4M3FN": Element("float8_e4m3fn", 8),
    "f8E5M2": Element("float8_e5m2", 8),
}


def accepts(element: str, dtype: str) -> bool:
    """Whether an array of `dtype` can stand for `element`. A signless integer has two dtypes."""
    expected = ELEMENTS[element].dtype
    return dtype == expected or (element.startswith("i") and dtype == "u" + expected)


def is_float(element: str) -> bool:
    return "float" in ELEMENTS[element].dtype


def element_bits(element: str, language: str) -> int:
    return 32 if (element, language) == ("index", "spirv") else ELEMENTS[element].bits


def numpy_dtype(element: str) -> "np.dtype[Any]":
    import ml_dtypes
    import numpy as np

    name = ELEMENTS[element].dtype
    return np.dtype(getattr(ml_dtypes, name, name))
