"""The `alignment` that a memory access may promise."""

from xdsl.dialects.builtin import I64, IntegerAttr, i64
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation, ParsePropInAttrDict, opt_prop_def, traits_def
from xdsl.traits import OpTrait

from xdsl_mma.dialects._shapes import require


class _PowerOfTwo(OpTrait):
    def verify(self, op: Operation) -> None:
        if isinstance(alignment := op.properties.get("alignment"), IntegerAttr):
            size = alignment.value.data
            require(size > 0 and size.bit_count() == 1, f"alignment {size} is no power of two")


class AlignedAccess(IRDLOperation):
    """An access whose address is a multiple of `alignment` bytes, if that is given."""

    alignment = opt_prop_def(IntegerAttr[I64])
    traits = traits_def(_PowerOfTwo())
    irdl_options = (ParsePropInAttrDict(),)


def alignment_property(alignment: int | None) -> dict[str, IntegerAttr[I64]]:
    return {} if alignment is None else {"alignment": IntegerAttr(alignment, i64)}
