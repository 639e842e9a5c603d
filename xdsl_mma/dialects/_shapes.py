"""Shapes of vector types, with scalable sizes kept apart from fixed ones."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, BoolAttr, TensorType, VectorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

Value = SSAValue | Operation


class Dim(NamedTuple):
    """One dimension of a vector. A scalable one holds `size * vscale` elements."""

    size: int
    scalable: bool = False


UNIT = Dim(1)


def dims(type: Attribute) -> tuple[Dim, ...]:
    """The dimensions of a vector type; any other type has none."""
    if not isinstance(type, VectorType):
        return ()
    return tuple(map(Dim, type.get_shape(), type.get_scalable_dims()))


def is_scalable(type: Attribute) -> bool:
    return isinstance(type, VectorType) and any(type.get_scalable_dims())


def element(type: Attribute) -> Attribute:
    """The element type of a vector or tensor; any other type is its own."""
    return type.element_type if isinstance(type, VectorType | TensorType) else type


def vector_type(element: Attribute, shape: Iterable[Dim]) -> VectorType:
    return _vector_type(element, tuple(shape))


@lru_cache(maxsize=4096)
def _vector_type(element: Attribute, shape: tuple[Dim, ...]) -> VectorType:
    scalable = ArrayAttr(BoolAttr.from_bool(dim.scalable) for dim in shape)
    return VectorType(element, [dim.size for dim in shape], scalable)


def vector_or_scalar(element: Attribute, shape: Iterable[Dim]) -> Attribute:
    """A vector type, or `element` itself where `shape` is empty."""
    return vector_type(element, found) if (found := tuple(shape)) else element


def with_element(type: Attribute, element: Attribute) -> Attribute:
    """The scalar, vector or tensor type that is shaped like `type` and holds `element`."""
    if isinstance(type, VectorType):
        return VectorType(element, type.shape, type.scalable_dims)
    if isinstance(type, TensorType):
        return TensorType(element, type.shape, type.encoding)
    return element


def type_of(value: Value) -> Attribute:
    return SSAValue.get(value).type


def require(condition: object, message: str) -> None:
    """One rule of a verifier."""
    if not condition:
        raise VerifyException(message)


def require_type(what: str, found: Attribute, expected: Attribute) -> None:
    if found != expected:
        raise VerifyException(f"{what} must have type {expected}, not {found}")
