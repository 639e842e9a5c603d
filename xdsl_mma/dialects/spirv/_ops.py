"""An op class for each row of the opcode table that has a form."""

from xdsl_mma.dialects.spirv import _arithmetic, _composites, _memory  # noqa: F401 (the forms)
from xdsl_mma.dialects.spirv._instruction import FORMS, InstructionOp
from xdsl_mma.dialects.spirv._opcodes import OPCODES, Opcode


def _define(opcode: Opcode, form: type[InstructionOp]) -> type[InstructionOp]:
    words = opcode.name.replace(".", "_").split("_")
    members = {
        "name": f"spirv.{opcode.name}",
        "OPCODE": opcode,
        "__doc__": f"SPIR-V's `{opcode.assembly}`.",
        "__module__": __package__,
    }
    return type("".join(word[0].upper() + word[1:] for word in words) + "Op", (form,), members)


OPS = {name: _define(row, FORMS[row.form]) for name, row in OPCODES.items() if row.form}
