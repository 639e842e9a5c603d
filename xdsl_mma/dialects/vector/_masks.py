"""Ops that make masks, and `vector.mask`, which applies one to the op inside it."""

from collections.abc import Sequence, Set
from typing import Self

from xdsl.dialects import vector as stock
from xdsl.dialects.builtin import I1, DenseArrayBase, IndexType, VectorType, i64
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    AlwaysSpeculatable,
    EffectInstance,
    HasParent,
    IsTerminator,
    MemoryEffect,
    Pure,
    SingleBlockImplicitTerminator,
)

from xdsl_mma.dialects._extending import replaces
from xdsl_mma.dialects._shapes import Value, dims, require, require_type
from xdsl_mma.dialects.vector._syntax import parse_types, print_operands, print_types


@replaces(stock.CreateMaskOp)
class CreateMaskOp(IRDLOperation):
    """True where every coordinate is below its bound. Bounds are clamped to the shape."""

    name = "vector.create_mask"
    mask_dim_sizes = var_operand_def(IndexType)
    mask_vector = result_def(VectorType[I1])
    traits = traits_def(Pure())
    assembly_format = "$mask_dim_sizes attr-dict `:` type(results)"

    def __init__(self, bounds: Sequence[Value], result_type: VectorType) -> None:
        IRDLOperation.__init__(self, operands=[bounds], result_types=[result_type])

    def verify_(self) -> None:
        require(
            len(self.mask_dim_sizes) == max(1, len(self.mask_vector.type.shape)),
            "Expected an operand value for each dimension of resultant mask.",
        )


@irdl_op_definition
class ConstantMaskOp(IRDLOperation):
    """True where every coordinate is below its constant bound."""

    name = "vector.constant_mask"
    mask_dim_sizes = prop_def(DenseArrayBase.constr(i64))
    result = result_def(VectorType[I1])
    traits = traits_def(Pure())
    assembly_format = "$mask_dim_sizes attr-dict `:` type($result)"

    def __init__(self, bounds: Sequence[int], result_type: VectorType) -> None:
        properties = {"mask_dim_sizes": DenseArrayBase.from_list(i64, bounds)}
        super().__init__(result_types=[result_type], properties=properties)

    def verify_(self) -> None:
        bounds, shape = self.mask_dim_sizes.get_values(), dims(self.result.type) or [(1, False)]
        require(len(bounds) == len(shape), "expected a bound for each dimension")
        for bound, (size, scalable) in zip(bounds, shape):
            require(0 <= bound <= size, f"bound {bound} is outside a dimension of {size}")
            require(not scalable or bound in (0, size), "a scalable dimension is all set or unset")
        require(all(bounds) or not any(bounds), "if one bound is 0, all must be")


class _EffectsUnlessMasked(MemoryEffect):
    """Hides a masked op's effects, so that `cse` does not take it for an unmasked twin."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        assert isinstance(op, Maskable)
        return None if is_masked(op) else op.unmasked_effects()


class Maskable(IRDLOperation):
    """An op that may be the body of a `vector.mask`."""

    traits = traits_def(_EffectsUnlessMasked())

    def mask_type(self) -> VectorType:
        """The type of the mask that this op takes."""
        raise NotImplementedError

    def unmasked_effects(self) -> Set[EffectInstance]:
        return frozenset()

    def takes_passthru(self) -> bool:
        return False


class MaskableComputation(Maskable):
    """A maskable op that touches no memory."""

    traits = traits_def(AlwaysSpeculatable())


def is_masked(op: Operation) -> bool:
    """Whether `op` is the body of a `vector.mask`, which holds exactly one op."""
    return isinstance(op.parent_op(), MaskOp)


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    """Ends the region of a `vector.mask`."""

    name = "vector.yield"
    traits = lazy_traits_def(lambda: (IsTerminator(), HasParent(MaskOp), Pure()))


class _EffectsOfMasked(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        assert isinstance(op, MaskOp)
        return op.masked.unmasked_effects() if op.masked else frozenset()


@irdl_op_definition
class MaskOp(IRDLOperation):
    """Runs the op inside it on the lanes where `mask` is set; the others give `passthru`."""

    name = "vector.mask"
    mask = operand_def(VectorType[I1])
    passthru = opt_operand_def()
    res = var_result_def()
    body = region_def("single_block")
    traits = traits_def(SingleBlockImplicitTerminator(YieldOp), _EffectsOfMasked())

    def __init__(self, mask: Value, masked: Operation, passthru: Value | None = None) -> None:
        """`masked` is an op that is in no block yet."""
        super().__init__(
            operands=[mask, passthru],
            result_types=[masked.result_types],
            regions=[Region(Block([masked, YieldOp(*masked.results)]))],
        )

    @property
    def masked(self) -> Maskable | None:
        """The op inside. Without one, the results are the operands of the `vector.yield`."""
        first = self.body.block.first_op
        return first if isinstance(first, Maskable) else None

    def verify_(self) -> None:
        *inside, end = self.body.block.ops
        require(dims(self.mask.type), "the mask must have a dimension")
        require(not self.body.block.args, "the region takes no arguments")
        require(len(inside) <= 1, "only one op can be masked")
        require(end.operand_types == self.result_types, "the results must be what is yielded")
        if not inside:
            return
        masked = self.masked
        require(masked, f"{inside[0].name} cannot be masked")
        assert masked is not None
        masked.verify()
        require(
            tuple(end.operands) == tuple(masked.results), "the masked op's results must be yielded"
        )
        require_type("the mask", self.mask.type, masked.mask_type())
        if self.passthru is not None:
            require(masked.takes_passthru(), f"{masked.name} takes no passthru")
            require_type("the passthru", self.passthru.type, self.res[0].type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )
        body = parser.parse_region()
        if body.first_block is None:
            body.add_block(Block())
        last = body.blocks[0].last_op
        if not isinstance(last, YieldOp):
            body.blocks[0].add_op(YieldOp(*(last.results if last else ())))
        attributes = parser.parse_optional_attr_dict()
        (mask,) = parse_types(parser, ":")
        results: Sequence[Attribute] = ()
        if parser.parse_optional_punctuation("->"):
            results = parser.parse_optional_comma_separated_list(
                parser.Delimiter.PAREN, parser.parse_type
            ) or [parser.parse_type()]
        return cls.create(
            operands=parser.resolve_operands(
                operands, [mask, *results[:1]][: len(operands)], start
            ),
            result_types=results,
            attributes=attributes,
            regions=[body],
        )

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
        first = self.body.block.first_op
        assert first is not None
        printer.print_string(f" {{ {first.name}")
        first.print(printer)
        printer.print_string(" }")
        printer.print_op_attributes(self.attributes)
        print_types(printer, (" : ", self.mask.type))
        if len(self.res) == 1:
            print_types(printer, (" -> ", self.res[0].type))
        elif self.res:
            printer.print_string(" -> ")
            with printer.in_parens():
                printer.print_list(self.res.types, printer.print_attribute)
