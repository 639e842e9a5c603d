"""The base of the ops that stand for one instruction each."""

from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition
from xdsl.utils.exceptions import VerifyException

from xdsl_mma.dialects.spirv._opcodes import Opcode


class InstructionOp(IRDLOperation):
    """An op made from a row of the opcode table."""

    OPCODE: ClassVar[Opcode]

    def __init__(
        self, operands: Sequence[SSAValue], result: Attribute | None, **properties: Attribute
    ) -> None:
        results = () if result is None else (result,)
        Operation.__init__(self, operands=operands, result_types=results, properties=properties)


FORMS: dict[str, type[InstructionOp]] = {}

_Form = TypeVar("_Form", bound=type[InstructionOp])


def form(*names: str) -> Callable[[_Form], _Form]:
    """Defines the syntax and type rules that the opcodes of the forms `names` share."""

    def define(cls: _Form) -> _Form:
        cls.name = f"spirv.{names[0]}"
        FORMS.update(dict.fromkeys(names, irdl_op_definition(cls)))
        return cls

    return define


def require(holds: object, rule: str, *found: Attribute) -> None:
    """Fails verification with `rule`, and the types that break it, unless it `holds`."""
    if not holds:
        raise VerifyException(f"{rule}; got {', '.join(map(str, found))}" if found else rule)
