"""Ops that rearrange or reinterpret whole vectors."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

from xdsl.dialects import vector as stock
from xdsl.dialects.builtin import I64, DenseArrayBase, FixedBitwidthType, IndexType, VectorType, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from xdsl_mma.dialects._extending import replaces
from xdsl_mma.dialects._shapes import (
    UNIT,
    Dim,
    Value,
    dims,
    element,
    is_scalable,
    require,
    require_type,
    type_of,
    vector_type,
)

Shape = VectorType | Sequence[int]


def _shaped(source: Value, shape: Shape) -> VectorType:
    if isinstance(shape, VectorType):
        return shape
    return vector_type(element(type_of(source)), map(Dim, shape))


def broadcasts(source: Attribute, result: Attribute) -> bool:
    """Whether `vector.broadcast` can make `result` of `source`."""
    narrow, wide = dims(source), dims(result)
    return (
        element(source) == element(result)
        and len(narrow) <= len(wide)
        and all(dim in (UNIT, other) for dim, other in zip(reversed(narrow), reversed(wide)))
    )


class BroadcastOp(stock.BroadcastOp):
    """Repeats a scalar or a vector along new leading dimensions and along those of size 1."""

    def __init__(self, source: Value, result_type: Shape) -> None:
        super().__init__(source, _shaped(source, result_type))

    def verify_(self) -> None:
        super().verify_()
        if not broadcasts(self.source.type, self.vector.type):
            require(False, f"{self.source.type} cannot be broadcast to {self.vector.type}")


@irdl_op_definition
class ShapeCastOp(IRDLOperation):
    """The same elements in the same row-major order, in another shape."""

    name = "vector.shape_cast"
    source = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(Pure())
    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"

    def __init__(self, source: Value, result_type: Shape) -> None:
        super().__init__(operands=[source], result_types=[_shaped(source, result_type)])

    def verify_(self) -> None:
        require_type("an element", element(self.result.type), element(self.source.type))
        source, result = dims(self.source.type), dims(self.result.type)
        require(
            prod(dim.size for dim in source) == prod(dim.size for dim in result),
            "the number of elements must stay the same",
        )
        require(
            sum(dim.scalable for dim in source) == sum(dim.scalable for dim in result),
            "the number of scalable dimensions must stay the same",
        )


@irdl_op_definition
class TransposeOp(IRDLOperation):
    """Dimension `i` of the result is dimension `permutation[i]` of `vector`."""

    name = "vector.transpose"
    vector = operand_def(VectorType)
    result = result_def(VectorType)
    permutation = prop_def(DenseArrayBase.constr(i64))
    traits = traits_def(Pure())
    assembly_format = "$vector `,` $permutation attr-dict `:` type($vector) `to` type($result)"

    def __init__(self, vector: Value, permutation: Sequence[int]) -> None:
        super().__init__(
            operands=[vector],
            result_types=[self._transposed(type_of(vector), permutation)],
            properties={"permutation": DenseArrayBase.from_list(i64, permutation)},
        )

    @staticmethod
    def _transposed(type: Attribute, permutation: Sequence[int]) -> VectorType:
        shape = dims(type)
        return vector_type(element(type), (shape[d] for d in permutation))

    def verify_(self) -> None:
        order, source = self.permutation.get_values(), self.vector.type
        require(
            sorted(order) == list(range(len(dims(source)))),
            "the permutation must name each dimension once",
        )
        require_type("the result", self.result.type, self._transposed(source, order))


def element_bits(type: Attribute) -> int | None:
    """The width of an element, for which `index` counts as 64 bits."""
    scalar = element(type)
    if isinstance(scalar, FixedBitwidthType):
        return scalar.bitwidth
    return 64 if isinstance(scalar, IndexType) else None


@replaces(stock.BitcastOp)
class BitcastOp(IRDLOperation):
    """The same bits as other elements; only the last dimension changes. Low bits come first."""

    name = "vector.bitcast"
    source = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(Pure())
    assembly_format = stock.BitcastOp.assembly_format

    def __init__(self, source: Value, result_type: Attribute) -> None:
        IRDLOperation.__init__(self, operands=[source], result_types=[result_type])

    def verify_(self) -> None:
        source, result = dims(self.source.type), dims(self.result.type)
        require(
            len(source) == len(result) and source[:-1] == result[:-1],
            "only the last dimension may change",
        )
        before, after = element_bits(self.source.type), element_bits(self.result.type)
        require(before and after, "the elements must have a known width")
        assert before and after
        old, new = (source or [UNIT])[-1], (result or [UNIT])[-1]
        require(
            old.size * before == new.size * after and old.scalable == new.scalable,
            "The source and result types do not have an equal bitwidth",
        )


class ShuffleOp(stock.ShuffleOp):
    """Picks rows of `v1` followed by `v2`. A `mask` entry of -1 gives poison."""

    traits = traits_def(Pure())
    # xDSL's format looks the operands up on the very class that it builds.
    v1, v2 = vars(stock.ShuffleOp)["v1"], vars(stock.ShuffleOp)["v2"]

    def __init__(
        self,
        v1: Value,
        v2: Value,
        mask: DenseArrayBase[I64] | Sequence[int],
        *,
        result_type: VectorType | None = None,
    ) -> None:
        picks = mask if isinstance(mask, DenseArrayBase) else DenseArrayBase.from_list(i64, mask)
        result_type = result_type or self._shuffled(type_of(v1), len(picks))
        super().__init__(SSAValue.get(v1), SSAValue.get(v2), picks, result_type=result_type)

    @staticmethod
    def _shuffled(type: Attribute, count: int) -> VectorType:
        return vector_type(element(type), (Dim(count), *dims(type)[1:]))

    def verify_(self) -> None:
        super().verify_()
        require(not any(map(is_scalable, self.operand_types)), "the vectors cannot be scalable")
        require_type("the result", self.result.type, self._shuffled(self.v1.type, len(self.mask)))


def _doubled(type: Attribute) -> VectorType:
    *leading, last = dims(type) or [UNIT]
    return vector_type(element(type), (*leading, last._replace(size=2 * last.size)))


@irdl_op_definition
class InterleaveOp(IRDLOperation):
    """Alternates the elements of `lhs` and `rhs` along the last dimension."""

    name = "vector.interleave"
    T: ClassVar = VarConstraint("T", base(VectorType))
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(VectorType)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)"

    def __init__(self, lhs: Value, rhs: Value) -> None:
        super().__init__(operands=[lhs, rhs], result_types=[_doubled(type_of(lhs))])

    def verify_(self) -> None:
        require_type("the result", self.result.type, _doubled(self.lhs.type))


@irdl_op_definition
class DeinterleaveOp(IRDLOperation):
    """The even and the odd elements along the last dimension."""

    name = "vector.deinterleave"
    T: ClassVar = VarConstraint("T", base(VectorType))
    source = operand_def(VectorType)
    res1 = result_def(T)
    res2 = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$source attr-dict `:` type($source) `->` type($res1)"

    def __init__(self, source: Value) -> None:
        *leading, last = dims(type := type_of(source))
        half = vector_type(element(type), (*leading, last._replace(size=last.size // 2)))
        super().__init__(operands=[source], result_types=[half, half])

    def verify_(self) -> None:
        require(dims(self.res1.type), "the results must have a dimension")
        require_type("the source", self.source.type, _doubled(self.res1.type))
