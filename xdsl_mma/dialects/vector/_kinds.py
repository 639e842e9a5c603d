"""The combining kinds of contractions and reductions."""

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from xdsl_mma.dialects._shapes import element

Kind = CombiningKindAttr | CombiningKindFlag | str
ADD = CombiningKindAttr(CombiningKindFlag.ADD)


def kind_attr(kind: Kind) -> CombiningKindAttr:
    return (
        kind if isinstance(kind, CombiningKindAttr) else CombiningKindAttr(CombiningKindFlag(kind))
    )


def verify_kind(kind: CombiningKindAttr, type: Attribute) -> None:
    scalar = element(type)
    if isinstance(scalar, IntegerType | IndexType):
        fits = not kind.data.endswith("f")
    else:
        fits = isinstance(scalar, AnyFloat) and (
            kind.data in ("add", "mul") or kind.data[-1] == "f"
        )
    if not fits:
        raise VerifyException(f"kind '{kind.data}' cannot combine {scalar}")
