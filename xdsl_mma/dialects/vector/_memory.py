"""Loads and stores of vectors: plain, masked, compressed and indexed."""

from collections.abc import Sequence, Set
from math import prod

from xdsl.dialects import vector as stock
from xdsl.dialects.builtin import (
    I1,
    BoolAttr,
    IndexType,
    IntegerType,
    MemRefType,
    NoneAttr,
    TensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import (
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    MemoryWriteEffect,
    Pure,
)

from xdsl_mma.dialects._aligned import AlignedAccess, alignment_property
from xdsl_mma.dialects._extending import replaces
from xdsl_mma.dialects._shapes import (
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
from xdsl_mma.dialects.vector._masks import Maskable

_VECTOR = VarConstraint("VECTOR", base(VectorType))
_OFFSETS = VectorType.constr(base(IntegerType) | base(IndexType))


def effects_on(memory: SSAValue, kind: MemoryEffectKind) -> Set[EffectInstance]:
    """An access has an effect on a memref, and none on a tensor."""
    return {EffectInstance(kind)} if isinstance(memory.type, MemRefType) else frozenset()


def _verify_address(base: SSAValue, indices: Sequence[SSAValue], vector: Attribute) -> None:
    memory = base.type
    assert isinstance(memory, MemRefType | TensorType)
    require(len(indices) == len(memory.shape), "Expected an index for each dimension.")
    require(
        memory.element_type == element(vector),
        "MemRef element type should match the Vector element type.",
    )


def _verify_contiguous(base: SSAValue, indices: Sequence[SSAValue], vector: Attribute) -> None:
    memory, shape = base.type, dims(vector)
    assert isinstance(memory, MemRefType)
    if is_scalable(vector) or prod(dim.size for dim in shape) != 1:
        strides = (1,) if isinstance(memory.layout, NoneAttr) else memory.get_strides()
        require(strides is not None and [*strides[-1:]] in ([], [1]), "the last stride must be 1")
    if isinstance(memory.element_type, VectorType):
        require_type("the vector", vector, memory.element_type)
        require(len(indices) == len(memory.shape), "Expected an index for each dimension.")
    else:
        _verify_address(base, indices, vector)
        require(len(shape) <= len(memory.shape), "the vector's rank exceeds the memref's")


def _verify_mask(mask: SSAValue, vector: Attribute) -> None:
    require(dims(vector), "the vector must have a dimension")
    require_type("the mask", mask.type, vector_type(i1, dims(vector)))


@replaces(stock.LoadOp)
class LoadOp(AlignedAccess):
    """Reads the box of a memref that starts at `indices`."""

    name = "vector.load"
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    result = result_def(VectorType)
    nontemporal = opt_prop_def(BoolAttr, default_value=BoolAttr.from_bool(False))
    traits = traits_def(MemoryReadEffect())
    assembly_format = stock.LoadOp.assembly_format

    def __init__(
        self,
        base: Value,
        indices: Sequence[Value],
        result_type: VectorType,
        *,
        alignment: int | None = None,
    ) -> None:
        IRDLOperation.__init__(
            self,
            operands=[base, indices],
            result_types=[result_type],
            properties=alignment_property(alignment),
        )

    def verify_(self) -> None:
        _verify_contiguous(self.base, self.indices, self.result.type)


@replaces(stock.StoreOp)
class StoreOp(AlignedAccess):
    """Writes the box of a memref that starts at `indices`."""

    name = "vector.store"
    vector = operand_def(VectorType)
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    nontemporal = opt_prop_def(BoolAttr, default_value=BoolAttr.from_bool(False))
    traits = traits_def(MemoryWriteEffect())
    assembly_format = stock.StoreOp.assembly_format

    def __init__(
        self,
        vector: Value,
        base: Value,
        indices: Sequence[Value],
        nontemporal: BoolAttr | None = None,
        *,
        alignment: int | None = None,
    ) -> None:
        properties = {"nontemporal": nontemporal, **alignment_property(alignment)}
        IRDLOperation.__init__(self, operands=[vector, base, indices], properties=properties)

    def verify_(self) -> None:
        _verify_contiguous(self.base, self.indices, self.vector.type)


class _LoadUnderMask(AlignedAccess):
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    mask = operand_def(VectorType[I1])
    pass_thru = operand_def(_VECTOR)
    result = result_def(_VECTOR)
    traits = traits_def(MemoryReadEffect())
    assembly_format = stock.MaskedLoadOp.assembly_format

    def __init__(
        self,
        base: Value,
        indices: Sequence[Value],
        mask: Value,
        pass_thru: Value,
        result_type: VectorType | None = None,
    ) -> None:
        IRDLOperation.__init__(
            self,
            operands=[base, indices, mask, pass_thru],
            result_types=[result_type or type_of(pass_thru)],
        )

    def verify_(self) -> None:
        _verify_address(self.base, self.indices, self.result.type)
        _verify_mask(self.mask, self.result.type)


@replaces(stock.MaskedLoadOp)
class MaskedLoadOp(_LoadUnderMask):
    """Reads the lanes where `mask` is set; the others come from `pass_thru`."""

    name = "vector.maskedload"


@irdl_op_definition
class ExpandLoadOp(_LoadUnderMask):
    """Reads consecutive elements into the lanes where `mask` is set."""

    name = "vector.expandload"


class _StoreUnderMask(AlignedAccess):
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    mask = operand_def(VectorType[I1])
    value_to_store = operand_def(VectorType)
    traits = traits_def(MemoryWriteEffect())
    assembly_format = stock.MaskedStoreOp.assembly_format

    def __init__(
        self, base: Value, indices: Sequence[Value], mask: Value, value_to_store: Value
    ) -> None:
        IRDLOperation.__init__(self, operands=[base, indices, mask, value_to_store])

    def verify_(self) -> None:
        _verify_address(self.base, self.indices, self.value_to_store.type)
        _verify_mask(self.mask, self.value_to_store.type)


@replaces(stock.MaskedStoreOp)
class MaskedStoreOp(_StoreUnderMask):
    """Writes the lanes where `mask` is set."""

    name = "vector.maskedstore"


@irdl_op_definition
class CompressStoreOp(_StoreUnderMask):
    """Writes the lanes where `mask` is set to consecutive elements."""

    name = "vector.compressstore"


class _Indexed(AlignedAccess):
    def _verify_lanes(self, vector: Attribute) -> None:
        base, *indices, offsets, mask, _ = self.operands
        _verify_address(base, indices, vector)
        _verify_mask(mask, vector)
        require(dims(offsets.type) == dims(vector), "expected an offset for each lane")


_INDEXED_TYPES = "attr-dict `:` type($base) `,` type($index_vec) `,` type($mask) `,`"


@irdl_op_definition
class GatherOp(_Indexed, Maskable):
    """Reads each lane of `mask` at its own offset from `indices`; the others are `pass_thru`."""

    name = "vector.gather"
    base = operand_def(MemRefType | TensorType)
    indices = var_operand_def(IndexType)
    index_vec = operand_def(_OFFSETS)
    mask = operand_def(VectorType[I1])
    pass_thru = operand_def(_VECTOR)
    result = result_def(_VECTOR)
    assembly_format = (
        "$base `[` $indices `]` ` ` `[` $index_vec `]` `,` $mask `,` $pass_thru"
        f" {_INDEXED_TYPES} type($pass_thru) `into` type($result)"
    )

    def __init__(
        self, base: Value, indices: Sequence[Value], index_vec: Value, mask: Value, pass_thru: Value
    ) -> None:
        super().__init__(
            operands=[base, indices, index_vec, mask, pass_thru], result_types=[type_of(pass_thru)]
        )

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.result.type))

    def unmasked_effects(self) -> Set[EffectInstance]:
        return effects_on(self.base, MemoryEffectKind.READ)

    def verify_(self) -> None:
        self._verify_lanes(self.result.type)


class _ScatterEffects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return effects_on(op.operands[0], MemoryEffectKind.WRITE)


@irdl_op_definition
class ScatterOp(_Indexed):
    """Writes each lane of `mask` at its own offset from `indices`. A tensor gives a new one."""

    name = "vector.scatter"
    base = operand_def(MemRefType | TensorType)
    indices = var_operand_def(IndexType)
    index_vec = operand_def(_OFFSETS)
    mask = operand_def(VectorType[I1])
    value_to_store = operand_def(VectorType)
    result = opt_result_def(TensorType)
    traits = traits_def(_ScatterEffects())
    assembly_format = (
        "$base `[` $indices `]` ` ` `[` $index_vec `]` `,` $mask `,` $value_to_store"
        f" {_INDEXED_TYPES} type($value_to_store) (`->` type($result)^)?"
    )

    def __init__(
        self, base: Value, indices: Sequence[Value], index_vec: Value, mask: Value, value: Value
    ) -> None:
        super().__init__(
            operands=[base, indices, index_vec, mask, value], result_types=[written(type_of(base))]
        )

    def verify_(self) -> None:
        self._verify_lanes(self.value_to_store.type)
        verify_written(self, self.base)


def written(memory: Attribute) -> tuple[Attribute, ...]:
    """The result types of a write: a tensor is returned, and a memref changed in place."""
    return (memory,) if isinstance(memory, TensorType) else ()


def verify_written(op: Operation, memory: SSAValue) -> None:
    require(op.result_types == written(memory.type), "a tensor is returned, and a memref is not")


@irdl_op_definition
class TypeCastOp(IRDLOperation):
    """Views a whole memref as one of rank 0 that holds a single vector."""

    name = "vector.type_cast"
    memref = operand_def(MemRefType)
    result = result_def(MemRefType)
    traits = traits_def(Pure())
    assembly_format = "$memref attr-dict `:` type($memref) `to` type($result)"

    def __init__(self, memref: Value) -> None:
        source = SSAValue.get(memref, type=MemRefType).type
        whole = vector_type(element(source.element_type), self._all_dims(source))
        result = MemRefType(whole, (), memory_space=source.memory_space)
        super().__init__(operands=[memref], result_types=[result])

    @staticmethod
    def _all_dims(type: MemRefType) -> tuple[Dim, ...]:
        return (*map(Dim, type.get_shape()), *dims(type.element_type))

    def verify_(self) -> None:
        source, result = self.memref.type, self.result.type
        assert isinstance(source, MemRefType)
        for type in source, result:
            require(type.has_static_shape(), "the shapes must be static")
            require(
                type.get_offset() == 0
                and list(type.get_strides() or ()) == [*type.strides_for_shape(type.get_shape())],
                "the layouts must be contiguous",
            )
        require(source.memory_space == result.memory_space, "the memory space must stay the same")
        require_type("an element", element(result.element_type), element(source.element_type))
        require(self._all_dims(source) == self._all_dims(result), "the sizes must stay the same")
