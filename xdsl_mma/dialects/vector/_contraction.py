"""`vector.contract`."""

from collections.abc import Sequence
from enum import auto
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DictionaryAttr,
    IntegerType,
    Signedness,
    StringAttr,
    VectorType,
    i1,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.dialects.vector import CombiningKindAttr
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.str_enum import StrEnum

from xdsl_mma.dialects._enums import InAngleBrackets
from xdsl_mma.dialects._shapes import (
    Dim,
    Value,
    dims,
    element,
    require,
    require_type,
    type_of,
    vector_type,
)
from xdsl_mma.dialects.vector._kinds import ADD, Kind, kind_attr, verify_kind
from xdsl_mma.dialects.vector._masks import MaskableComputation
from xdsl_mma.dialects.vector._syntax import (
    parse_operands,
    parse_types,
    print_operands,
    print_types,
    take,
)


class IteratorType(StrEnum):
    """What a contraction does along one dimension."""

    PARALLEL = auto()
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(InAngleBrackets, EnumAttribute[IteratorType]):
    """An `IteratorType`, as the generic form spells it."""

    name = "vector.iterator_type"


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
    kind = prop_def(CombiningKindAttr, default_value=ADD)

    def __init__(
        self,
        lhs: Value,
        rhs: Value,
        acc: Value,
        maps: Sequence[AffineMap],
        iterators: Sequence[str] | None = None,
        kind: Kind = ADD,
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
                "kind": kind_attr(kind),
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
        verify_kind(self.kind, self.acc.type)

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
