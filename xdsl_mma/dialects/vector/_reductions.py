"""Ops that combine elements: contractions, reductions, outer products and scans."""

from collections.abc import Sequence
from enum import auto
from typing import ClassVar, Self

from xdsl.dialects import vector as stock
from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    AnyFloat,
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    DictionaryAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    Signedness,
    StringAttr,
    VectorType,
    i1,
    i64,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.str_enum import StrEnum

from xdsl_mma.dialects._extending import replaces
from xdsl_mma.dialects._shapes import (
    Dim,
    Value,
    dims,
    element,
    require,
    require_type,
    type_of,
    vector_or_scalar,
    vector_type,
)
from xdsl_mma.dialects.vector._masks import MaskableComputation
from xdsl_mma.dialects.vector._syntax import (
    parse_operands,
    parse_types,
    print_operands,
    print_types,
    take,
)

Kind = CombiningKindAttr | CombiningKindFlag | str
_ADD = CombiningKindAttr(CombiningKindFlag.ADD)


def _kind(kind: Kind) -> CombiningKindAttr:
    return (
        kind if isinstance(kind, CombiningKindAttr) else CombiningKindAttr(CombiningKindFlag(kind))
    )


def _verify_kind(kind: CombiningKindAttr, type: Attribute) -> None:
    scalar = element(type)
    if isinstance(scalar, IntegerType | IndexType):
        fits = not kind.data.endswith("f")
    else:
        fits = isinstance(scalar, AnyFloat) and (
            kind.data in ("add", "mul") or kind.data[-1] == "f"
        )
    if not fits:
        require(False, f"kind '{kind.data}' cannot combine {scalar}")


class IteratorType(StrEnum):
    """What a contraction does along one dimension."""

    PARALLEL = auto()
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(EnumAttribute[IteratorType]):
    """An `IteratorType`, as the generic form spells it."""

    name = "vector.iterator_type"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> IteratorType:
        with parser.in_angle_brackets():
            return parser.parse_str_enum(IteratorType)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def _iterator_named(attribute: Attribute) -> Attribute:
    if isinstance(attribute, StringAttr) and attribute.data in tuple(IteratorType):
        return IteratorTypeAttr(IteratorType(attribute.data))
    return attribute


@irdl_op_definition
class ContractionOp(MaskableComputation):
    """Combines into `acc`, by `kind`, the products of `lhs` and `rhs` along the reductions.

    Operands narrower than `acc` are widened first; integers as signed.
    """

    name = "vector.contract"
    T: ClassVar = VarConstraint("T", AnyAttr())
    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    acc = operand_def(T)
    result = result_def(T)
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    kind = prop_def(CombiningKindAttr, default_value=_ADD)

    def __init__(
        self,
        lhs: Value,
        rhs: Value,
        acc: Value,
        maps: Sequence[AffineMap],
        iterators: Sequence[str] | None = None,
        kind: Kind = _ADD,
    ) -> None:
        """Unless `iterators` are given, the dimensions that `acc` lacks are the reductions."""
        if iterators is None:
            iterators = ["parallel" if d else "reduction" for d in maps[2].used_dims_bit_vector()]
        super().__init__(
            operands=[lhs, rhs, acc],
            result_types=[type_of(acc)],
            properties={
                "indexing_maps": ArrayAttr(map(AffineMapAttr, maps)),
                "iterator_types": ArrayAttr(IteratorTypeAttr(IteratorType(i)) for i in iterators),
                "kind": _kind(kind),
            },
        )

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        """The indexing maps of `lhs`, `rhs` and `acc`."""
        return tuple(map.data for map in self.indexing_maps)

    @property
    def iterators(self) -> tuple[IteratorType, ...]:
        return tuple(iterator.data for iterator in self.iterator_types)

    @property
    def operand_dims(self) -> tuple[tuple[int, ...], ...]:
        """For `lhs`, `rhs` and `acc`, the iteration dimension of each of its own."""
        return tuple(
            tuple(d.position for d in map.results if isinstance(d, AffineDimExpr))
            for map in self.maps
        )

    def mask_type(self) -> VectorType:
        sizes = self._sizes()
        return vector_type(i1, (sizes[d] for d in range(len(self.iterator_types))))

    def _sizes(self) -> dict[int, Dim]:
        sizes: dict[int, Dim] = {}
        for operand, positions in zip(self.operands, self.operand_dims):
            for position, dim in zip(positions, dims(operand.type)):
                known = sizes.get(position, dim)
                require(known.size == dim.size, f"the operands differ in the size of d{position}")
                sizes[position] = max(known, dim)
        return sizes

    def verify_(self) -> None:
        require(len(self.maps) == 3, "expected an indexing map for each of the three operands")
        for operand, map in zip(self.operands, self.maps):
            require(not map.num_symbols, "an indexing map takes no symbols")
            require(
                map.num_dims == len(self.iterators), "an indexing map takes a dim for each iterator"
            )
            require(map.is_projected_permutation(), "an indexing map names each dim at most once")
            require(
                len(map.results) == len(dims(operand.type)),
                "an indexing map must have a result for each dimension of its operand",
            )
        lhs, rhs, acc = (set(positions) for positions in self.operand_dims)
        reduced = {d for d, iterator in enumerate(self.iterators) if iterator == "reduction"}
        require(reduced & lhs & rhs, "expected a reduction that both lhs and rhs take part in")
        require(len(lhs | rhs) == len(self.iterators), "each dim must index lhs or rhs")
        require(not acc & reduced & lhs & rhs, "the accumulator cannot have a contracted dimension")
        require(
            acc or not isinstance(self.acc.type, VectorType),
            "a contraction of every dimension gives a scalar",
        )
        self._sizes()
        scalar = element(self.lhs.type)
        require_type("an element of rhs", element(self.rhs.type), scalar)
        require(
            not isinstance(scalar, IntegerType) or scalar.signedness.data == Signedness.SIGNLESS,
            "integers must be signless",
        )
        _verify_kind(self.kind, self.acc.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        trait = parser.parse_attribute()
        if not isinstance(trait, DictionaryAttr):
            parser.raise_error("expected a dictionary of indexing_maps and iterator_types", start)
        operands = parse_operands(parser)
        attributes = {**trait.data, **parser.parse_optional_attr_dict()}
        types = parse_types(parser, ":", ",", "into")
        properties = take(attributes, "indexing_maps", "iterator_types", "kind")
        if isinstance(names := properties.get("iterator_types"), ArrayAttr):
            properties["iterator_types"] = ArrayAttr(map(_iterator_named, names))
        return cls.create(
            operands=parser.resolve_operands(operands, types, start),
            result_types=types[2:],
            properties=properties,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        names = ArrayAttr(StringAttr(str(iterator)) for iterator in self.iterators)
        printer.print_attr_dict(
            {"indexing_maps": self.indexing_maps, "iterator_types": names, "kind": self.kind}
        )
        print_operands(printer, self.operands)
        printer.print_op_attributes(self.attributes)
        print_types(printer, *zip((" : ", ", ", " into "), self.operand_types))


@replaces(stock.ReductionOp)
class ReductionOp(MaskableComputation):
    """Combines the elements of a vector of rank 0 or 1, after `acc` if there is one."""

    name = "vector.reduction"
    T: ClassVar = VarConstraint("T", AnyAttr())
    vector = operand_def(VectorType.constr(T))
    acc = opt_operand_def(T)
    dest = result_def(T)
    kind = prop_def(CombiningKindAttr)
    fastmath = prop_def(FastMathFlagsAttr, default_value=FastMathFlagsAttr("none"))
    assembly_format = stock.ReductionOp.assembly_format

    def __init__(
        self,
        vector: Value,
        kind: Kind,
        acc: Value | None = None,
        fastmath: FastMathFlagsAttr | None = None,
    ) -> None:
        IRDLOperation.__init__(
            self,
            operands=[vector, acc],
            result_types=[element(type_of(vector))],
            properties={"kind": _kind(kind), "fastmath": fastmath},
        )

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.vector.type))

    def verify_(self) -> None:
        require(len(dims(self.vector.type)) <= 1, "the rank must be 0 or 1")
        _verify_kind(self.kind, self.dest.type)


@irdl_op_definition
class MultiDimReductionOp(MaskableComputation):
    """Combines into `acc` the elements along some dimensions."""

    name = "vector.multi_reduction"
    T: ClassVar = VarConstraint("T", AnyAttr())
    source = operand_def(VectorType)
    acc = operand_def(T)
    dest = result_def(T)
    kind = prop_def(CombiningKindAttr)
    reduction_dims = prop_def(DenseArrayBase.constr(i64))
    assembly_format = (
        "$kind `,` $source `,` $acc attr-dict $reduction_dims `:` type($source) `to` type($dest)"
    )

    def __init__(
        self, source: Value, acc: Value, kind: Kind, reduction_dims: Sequence[int]
    ) -> None:
        super().__init__(
            operands=[source, acc],
            result_types=[type_of(acc)],
            properties={
                "kind": _kind(kind),
                "reduction_dims": DenseArrayBase.from_list(i64, reduction_dims),
            },
        )

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.source.type))

    def verify_(self) -> None:
        shape, reduced = dims(self.source.type), self.reduction_dims.get_values()
        require(shape, "the source must have a dimension")
        require(all(0 <= d < len(shape) for d in reduced), "a reduction dim is out of range")
        kept = (dim for d, dim in enumerate(shape) if d not in reduced)
        require_type(
            "the result", self.dest.type, vector_or_scalar(element(self.source.type), kept)
        )
        _verify_kind(self.kind, self.dest.type)


@irdl_op_definition
class OuterProductOp(MaskableComputation):
    """`lhs[i] * rhs[j]`, or `lhs[i] * rhs` for a scalar, combined with `acc` if there is one."""

    name = "vector.outerproduct"
    T: ClassVar = VarConstraint("T", base(VectorType))
    lhs = operand_def(VectorType)
    rhs = operand_def()
    acc = opt_operand_def(T)
    result = result_def(T)
    kind = prop_def(CombiningKindAttr, default_value=_ADD)

    def __init__(self, lhs: Value, rhs: Value, acc: Value | None = None, kind: Kind = _ADD) -> None:
        super().__init__(
            operands=[lhs, rhs, acc],
            result_types=[self._product_type(type_of(lhs), type_of(rhs))],
            properties={"kind": _kind(kind)},
        )

    @staticmethod
    def _product_type(lhs: Attribute, rhs: Attribute) -> VectorType:
        return vector_type(element(lhs), dims(lhs) + dims(rhs))

    def mask_type(self) -> VectorType:
        return vector_type(i1, dims(self.result.type))

    def verify_(self) -> None:
        lhs, rhs = self.lhs.type, self.rhs.type
        require(len(dims(lhs)) == 1, "lhs must have rank 1")
        if isinstance(rhs, VectorType):
            require(len(dims(rhs)) == 1, "rhs must have rank 1 or be a scalar")
            require(
                dims(rhs)[0].scalable or not dims(lhs)[0].scalable,
                "lhs may be scalable only if rhs is",
            )
        require_type("an element of rhs", element(rhs), element(lhs))
        require_type("the result", self.result.type, self._product_type(lhs, rhs))
        _verify_kind(self.kind, lhs)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        operands = parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        lhs, rhs = parse_types(parser, ":", ",")
        result = cls._product_type(lhs, rhs)
        return cls.create(
            operands=parser.resolve_operands(operands, [lhs, rhs, result][: len(operands)], start),
            result_types=[result],
            properties=take(attributes, "kind"),
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
        shown = {"kind": self.kind} if self.acc or self.kind != _ADD else {}
        printer.print_op_attributes(shown | self.attributes)
        print_types(printer, (" : ", self.lhs.type), (", ", self.rhs.type))


@irdl_op_definition
class ScanOp(IRDLOperation):
    """The running combination along one dimension, and its last value."""

    name = "vector.scan"
    SOURCE: ClassVar = VarConstraint("SOURCE", base(VectorType))
    SLICE: ClassVar = VarConstraint("SLICE", base(VectorType))
    source = operand_def(SOURCE)
    initial_value = operand_def(SLICE)
    dest = result_def(SOURCE)
    accumulated_value = result_def(SLICE)
    kind = prop_def(CombiningKindAttr)
    inclusive = prop_def(BoolAttr)
    reduction_dim = prop_def(IntegerAttr[I64])
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = (
        "$kind `,` $source `,` $initial_value attr-dict `:` type($source) `,` type($initial_value)"
    )

    def __init__(
        self, source: Value, initial_value: Value, kind: Kind, dim: int, inclusive: bool
    ) -> None:
        super().__init__(
            operands=[source, initial_value],
            result_types=[type_of(source), type_of(initial_value)],
            properties={
                "kind": _kind(kind),
                "inclusive": BoolAttr.from_bool(inclusive),
                "reduction_dim": IntegerAttr(dim, i64),
            },
        )

    def verify_(self) -> None:
        shape, along = dims(self.source.type), self.reduction_dim.value.data
        require(0 <= along < len(shape), "the reduction dim is out of range")
        slice = vector_type(element(self.source.type), shape[:along] + shape[along + 1 :])
        require_type("the initial value", self.initial_value.type, slice)
        _verify_kind(self.kind, slice)
