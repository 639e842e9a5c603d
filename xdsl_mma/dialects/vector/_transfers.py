"""Reads and writes that may transpose, broadcast, pad and mask."""

from collections.abc import Sequence, Set
from math import prod
from typing import Self

from xdsl.dialects import vector as stock
from xdsl.dialects.builtin import (
    I1,
    AffineMapAttr,
    ArrayAttr,
    BoolAttr,
    IndexType,
    MemRefType,
    TensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    operand_def,
    opt_operand_def,
    opt_result_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffectKind

from xdsl_mma.dialects._extending import replaces
from xdsl_mma.dialects._shapes import (
    UNIT,
    Value,
    dims,
    require,
    require_type,
    type_of,
    vector_type,
)
from xdsl_mma.dialects.vector._masks import Maskable
from xdsl_mma.dialects.vector._memory import effects_on, verify_written, written
from xdsl_mma.dialects.vector._reshapes import element_bits
from xdsl_mma.dialects.vector._syntax import parse_operands, parse_types, print_types, take

_Memory = MemRefType | TensorType
_InBounds = ArrayAttr[BoolAttr] | Sequence[bool] | None
_Map = AffineMapAttr | AffineMap | None


def _properties(
    memory: Attribute, vector: Attribute, in_bounds: _InBounds, map: _Map
) -> dict[str, Attribute]:
    """By default the vector lies along the last dimensions and may run out of bounds."""
    if map is None:
        assert isinstance(memory, _Memory) and isinstance(vector, VectorType)
        map = stock.VectorTransferOperation.get_transfer_minor_identity_map(memory, vector)
    if isinstance(map, AffineMap):
        map = AffineMapAttr(map)
    if in_bounds is None:
        in_bounds = [False] * len(map.data.results)
    if not isinstance(in_bounds, ArrayAttr):
        in_bounds = ArrayAttr(BoolAttr.from_bool(flag) for flag in in_bounds)
    return {"in_bounds": in_bounds, "permutation_map": map}


def _mask_type(vector: Attribute, map: AffineMap) -> VectorType:
    """A mask has the dimensions that are not broadcast, in the order that memory has them."""
    along = {
        e.position: d for e, d in zip(map.results, dims(vector)) if isinstance(e, AffineDimExpr)
    }
    return vector_type(i1, [along[position] for position in sorted(along)] or [UNIT])


def _parse_access(
    parser: Parser,
) -> tuple[UnresolvedOperand, Sequence[SSAValue], list[UnresolvedOperand]]:
    """`%memory[%i, %j]`, and any operands after it."""
    memory = parser.parse_unresolved_operand()
    indices = parser.parse_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parser.parse_operand(IndexType())
    )
    return memory, indices, parse_operands(parser) if parser.parse_optional_punctuation(",") else []


def _parse_layout(
    parser: Parser, attributes: dict[str, Attribute], memory: Attribute, vector: Attribute
) -> tuple[_Memory, AffineMap, _InBounds]:
    if not isinstance(memory, _Memory) or not isinstance(vector, VectorType):
        parser.raise_error("expected a memref or a ranked tensor, and a vector")
    given = take(attributes, "permutation_map", "in_bounds")
    map, in_bounds = given.get("permutation_map"), given.get("in_bounds")
    if not isinstance(map, AffineMapAttr | None) or not isinstance(in_bounds, ArrayAttr | None):
        parser.raise_error("expected an affine map as permutation_map and a list as in_bounds")
    if map is not None:
        return memory, map.data, in_bounds
    rank = len(vector.shape) - len(dims(memory.element_type))
    if not 0 <= rank <= len(memory.shape) and (memory.get_shape(), vector.get_shape()) != (
        (),
        (1,),
    ):
        parser.raise_error("a vector of this rank needs a permutation_map")
    return (
        memory,
        stock.VectorTransferOperation.get_transfer_minor_identity_map(memory, vector),
        in_bounds,
    )


class _Transfer(Maskable):
    permutation_map = prop_def(AffineMapAttr)
    in_bounds = prop_def(ArrayAttr[BoolAttr])
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def _verify_access(
        self,
        source: SSAValue,
        indices: Sequence[SSAValue],
        vector: Attribute,
        mask: SSAValue | None,
    ) -> None:
        memory, map, shape = source.type, self.permutation_map.data, dims(vector)
        assert isinstance(memory, _Memory)
        require(
            len(indices) == len(memory.shape), "Expected an index for each memref/tensor dimension."
        )
        stored = dims(memory.element_type)
        require(mask is None or not stored, "memory that holds vectors takes no mask")
        require(len(stored) <= len(shape), "the vector's rank is below that of the stored vectors")
        vector_bits, stored_bits = element_bits(vector), element_bits(memory.element_type)
        require(vector_bits and stored_bits, "the elements must have a known width")
        assert vector_bits and stored_bits
        require(
            vector_bits
            * prod(d.size for d in shape[-1:])
            % (stored_bits * prod(d.size for d in stored[-1:]) or 1)
            == 0,
            "a row of the vector must be a whole number of stored elements",
        )
        require(not map.num_symbols, "the permutation_map takes no symbols")
        require(map.num_dims == len(indices), "the permutation_map takes a dim for each index")
        require(
            len(map.results) == len(shape) - len(stored) == len(self.in_bounds),
            "permutation_map and in_bounds need an entry for each dimension of the vector",
        )
        moving = [e for e in map.results if e != AffineConstantExpr(0)]
        require(
            all(isinstance(e, AffineDimExpr) for e in moving) and len(set(moving)) == len(moving),
            "each result of the permutation_map must be 0 or a dim of its own",
        )
        if mask is not None:
            require_type("the mask", mask.type, _mask_type(vector, map))

    def _print_access(
        self,
        printer: Printer,
        source: SSAValue,
        indices: Sequence[SSAValue],
        *rest: SSAValue | None,
    ) -> None:
        printer.print_operand(source)
        with printer.in_square_brackets():
            printer.print_list(indices, printer.print_operand)
        for operand in rest:
            if operand is not None:
                printer.print_string(", ")
                printer.print_operand(operand)
        shown = dict(self.attributes)
        if any(self.in_bounds):
            shown["in_bounds"] = self.in_bounds
        if not self.permutation_map.data.is_minor_identity():
            shown["permutation_map"] = self.permutation_map
        printer.print_op_attributes(shown)


@replaces(stock.TransferReadOp)
class TransferReadOp(_Transfer):
    """Reads a vector from `indices` on. Lanes out of bounds or masked off hold `padding`."""

    name = "vector.transfer_read"
    source = operand_def(_Memory)
    indices = var_operand_def(IndexType)
    padding = operand_def()
    mask = opt_operand_def(VectorType[I1])
    result = result_def(VectorType)

    def __init__(
        self,
        source: Value,
        indices: Sequence[Value],
        padding: Value,
        result_type: Attribute,
        in_bounds: _InBounds = None,
        permutation_map: _Map = None,
        mask: Value | None = None,
    ) -> None:
        IRDLOperation.__init__(
            self,
            operands=[source, indices, padding, mask],
            result_types=[result_type],
            properties=_properties(type_of(source), result_type, in_bounds, permutation_map),
        )

    def mask_type(self) -> VectorType:
        return _mask_type(self.result.type, self.permutation_map.data)

    def unmasked_effects(self) -> Set[EffectInstance]:
        return effects_on(self.source, MemoryEffectKind.READ)

    def takes_passthru(self) -> bool:
        return True

    def verify_(self) -> None:
        self._verify_access(self.source, self.indices, self.result.type, self.mask)
        memory = self.source.type
        assert isinstance(memory, _Memory)
        require_type("the padding", self.padding.type, memory.element_type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        source, indices, rest = _parse_access(parser)
        attributes = parser.parse_optional_attr_dict()
        memory, vector = parse_types(parser, ":", ",")
        memory, map, in_bounds = _parse_layout(parser, attributes, memory, vector)
        types = [memory.element_type, _mask_type(vector, map)][: max(1, len(rest))]
        padding, *mask = parser.resolve_operands(rest, types, start)
        op = cls(
            parser.resolve_operand(source, memory), indices, padding, vector, in_bounds, map, *mask
        )
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self._print_access(printer, self.source, self.indices, self.padding, self.mask)
        print_types(printer, (" : ", self.source.type), (", ", self.result.type))


@replaces(stock.TransferWriteOp)
class TransferWriteOp(_Transfer):
    """Writes a vector from `indices` on, except the lanes that are out of bounds or masked off."""

    name = "vector.transfer_write"
    vector = operand_def(VectorType)
    source = operand_def(_Memory)
    indices = var_operand_def(IndexType)
    mask = opt_operand_def(VectorType[I1])
    result = opt_result_def(TensorType)

    def __init__(
        self,
        vector: Value,
        source: Value,
        indices: Sequence[Value],
        in_bounds: _InBounds = None,
        mask: Value | None = None,
        permutation_map: _Map = None,
        result_type: TensorType | None = None,
    ) -> None:
        IRDLOperation.__init__(
            self,
            operands=[vector, source, indices, mask],
            result_types=[result_type or written(type_of(source))],
            properties=_properties(type_of(source), type_of(vector), in_bounds, permutation_map),
        )

    def mask_type(self) -> VectorType:
        return _mask_type(self.vector.type, self.permutation_map.data)

    def unmasked_effects(self) -> Set[EffectInstance]:
        return effects_on(self.source, MemoryEffectKind.WRITE)

    def verify_(self) -> None:
        self._verify_access(self.source, self.indices, self.vector.type, self.mask)
        require(
            AffineConstantExpr(0) not in self.permutation_map.data.results,
            "a write cannot broadcast",
        )
        verify_written(self, self.source)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        value = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        source, indices, rest = _parse_access(parser)
        attributes = parser.parse_optional_attr_dict()
        vector, memory = parse_types(parser, ":", ",")
        memory, map, in_bounds = _parse_layout(parser, attributes, memory, vector)
        types = [vector, memory, _mask_type(vector, map)][: 2 + len(rest)]
        stored, target, *mask = parser.resolve_operands([value, source, *rest], types, start)
        op = cls(stored, target, indices, in_bounds, mask[0] if mask else None, map)
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.vector)
        printer.print_string(", ")
        self._print_access(printer, self.source, self.indices, self.mask)
        print_types(printer, (" : ", self.vector.type), (", ", self.source.type))
