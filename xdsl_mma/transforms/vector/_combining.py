"""The `arith` op behind each combining kind."""

from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import Operation, SSAValue

from xdsl_mma.dialects import arith
from xdsl_mma.dialects._shapes import element

_ON_INTEGERS = {
    "add": arith.AddiOp,
    "mul": arith.MuliOp,
    "minui": arith.MinUIOp,
    "minsi": arith.MinSIOp,
    "maxui": arith.MaxUIOp,
    "maxsi": arith.MaxSIOp,
    "and": arith.AndIOp,
    "or": arith.OrIOp,
    "xor": arith.XOrIOp,
}
_ON_FLOATS = {
    "add": arith.AddfOp,
    "mul": arith.MulfOp,
    "minnumf": arith.MinnumfOp,
    "maxnumf": arith.MaxnumfOp,
    "minimumf": arith.MinimumfOp,
    "maximumf": arith.MaximumfOp,
}


def combine(
    kind: str, lhs: SSAValue, rhs: SSAValue, fastmath: arith.FastMathFlagsAttr | None = None
) -> Operation:
    """The op that combines two scalars or vectors by `kind`."""
    if isinstance(element(lhs.type), IntegerType | IndexType):
        return _ON_INTEGERS[kind](lhs, rhs)
    return _ON_FLOATS[kind](lhs, rhs, fastmath)
