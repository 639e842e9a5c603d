"""Ways to add to a dialect that xDSL ships without changing any of its classes."""

from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import IRDLOperation, irdl_op_definition

_Op = TypeVar("_Op", bound=IRDLOperation)


def replaces(stock: type[Operation]) -> Callable[[type[_Op]], type[_Op]]:
    """Like `irdl_op_definition`, for a complete definition that stock passes still match."""

    def graft(ours: type[_Op]) -> type[_Op]:
        # xDSL's formats look fields up on the very class that they build, so it gets a copy.
        namespace = dict(vars(irdl_op_definition(ours)))
        return cast(type[_Op], type(ours.__name__, (ours, stock), namespace))

    return graft


def extended(stock: Dialect, members: Iterable[object]) -> Dialect:
    """`stock` with the op and attribute classes among `members`, which win over its own."""
    ops = {op.name: op for op in stock.operations}
    attributes = {attribute.name: attribute for attribute in stock.attributes}
    for member in members:
        if isinstance(member, type) and getattr(member, "name", "").startswith(f"{stock.name}."):
            if issubclass(member, Operation):
                ops[member.name] = member
            elif issubclass(member, Attribute):
                attributes[member.name] = member
    return Dialect(stock.name, [*ops.values()], [*attributes.values()], [*stock._interfaces])
