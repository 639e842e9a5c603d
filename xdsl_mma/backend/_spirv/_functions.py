"""Writes a function: regions become merge instructions, and block arguments become phis."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue, TypeAttribute

from xdsl_mma._diagnostics import error
from xdsl_mma.backend._spirv._declarations import Declarations, UnwritableError, enumerant
from xdsl_mma.backend._spirv._instructions import Id, Instruction, Operand, word
from xdsl_mma.dialects import spirv
from xdsl_mma.dialects.spirv._enums import DECORATIONS, EnumerantAttr
from xdsl_mma.dialects.spirv._instruction import InstructionOp
from xdsl_mma.dialects.spirv._types import scalar_of, size_bytes

_Construct = spirv.LoopOp | spirv.SelectionOp


def decorations(op: Operation) -> Iterator[str]:
    """Those that `op` has as attributes: `no_contraction` stands for NoContraction."""
    # The op stands for one operation, which SPIR-V promises only with this decoration.
    implied = ["no_contraction"] * (op.name == "spirv.GL.Fma")
    for key in dict.fromkeys([*op.attributes, *implied]):
        if (name := key.title().replace("_", "")) in DECORATIONS:
            yield name


class FunctionWriter:
    def __init__(
        self, declared: Declarations, symbols: Mapping[str, Id], sets: Mapping[str, Id]
    ) -> None:
        self._declared, self._symbols, self._sets = declared, symbols, sets
        self._ids: defaultdict[SSAValue | Block, Id] = defaultdict(Id)
        self._incoming: defaultdict[SSAValue, list[Operand]] = defaultdict(list)
        """The operands of each phi. A later branch may still add to them."""
        self._merges: dict[Block, Instruction] = {}
        self._variables: list[Instruction] = []
        self._code: list[Instruction] = []
        self._label = Id()

    def write(self, function: spirv.FuncOp) -> list[Instruction]:
        declared, type = self._declared, function.function_type
        entry, *others = function.body.blocks
        result = declared.type(type.outputs.data[0]) if type.outputs else declared.void()
        operands = enumerant(function.function_control), declared.type(type)
        start = [Instruction("Function", operands, self._symbols[function.sym_name.data], result)]
        for argument in entry.args:
            id, type = self._ids[argument], declared.type(argument.type)
            start.append(Instruction("FunctionParameter", (), id, type))
        start.append(Instruction("Label", (), self._label))
        self._write_ops(entry)
        self._write_blocks(others)
        return [*start, *self._variables, *self._code, Instruction("FunctionEnd")]

    def _start(self, label: Id) -> None:
        self._label = label
        self._code.append(Instruction("Label", (), label))

    def _write_blocks(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            self._start(self._ids[block])
            for argument in block.args:
                id, type = self._ids[argument], self._declared.type(argument.type)
                self._code.append(Instruction("Phi", self._incoming[argument], id, type))
            if block in self._merges and any(op.regions for op in block.ops):
                # A loop's merge instruction belongs in the very block that its back edge enters.
                rest = Id()
                self._code += self._merges.pop(block), Instruction("Branch", (rest,))
                self._start(rest)
            self._write_ops(block)

    def _write_ops(self, block: Block) -> None:
        for op in block.ops:
            if op is block.last_op and block in self._merges:
                self._code.append(self._merges[block])
            try:
                self._write_op(op)
            except UnwritableError as reason:
                raise error(op, f"{op.name}: {reason}") from None

    def _write_op(self, op: Operation) -> None:
        ids = self._ids
        match op:
            case InstructionOp():
                self._write_instruction(op)
            case spirv.ConstantOp():
                ids[op.constant] = self._constant(op.value)
            case spirv.AddressOfOp():
                ids[op.pointer] = self._symbols[op.variable.root_reference.data]
            case spirv.LoopOp() | spirv.SelectionOp():
                self._write_construct(op)
            case spirv.MergeOp():
                owner = op.parent_op()
                assert owner is not None
                ids.update({result: ids[value] for result, value in zip(owner.results, op.values)})
            case spirv.BranchOp():
                self._code.append(Instruction("Branch", (self._edge(op.target, op.arguments),)))
            case spirv.BranchConditionalOp():
                if op.true_target is op.false_target and op.true_target.args:
                    raise UnwritableError("a phi cannot tell two edges from one block apart")
                yes = self._edge(op.true_target, op.true_arguments)
                no = self._edge(op.false_target, op.false_arguments)
                self._code.append(Instruction("BranchConditional", (ids[op.condition], yes, no)))
            case spirv.ReturnOp() | spirv.ReturnValueOp():
                opcode = op.name.removeprefix("spirv.")
                self._code.append(Instruction(opcode, [ids[value] for value in op.operands]))
            case _:
                raise UnwritableError("it is no SPIR-V instruction; run mma-lower{target=vulkan}")

    def _edge(self, target: Block, values: Sequence[SSAValue]) -> Id:
        for argument, value in zip(target.args, values):
            self._incoming[argument] += self._ids[value], self._label
        return self._ids[target]

    def _write_construct(self, op: _Construct) -> None:
        entry, *blocks = op.body.blocks
        merge, control = self._ids[blocks[-1]], enumerant(op.control)
        if isinstance(op, spirv.LoopOp):
            operands = merge, self._ids[blocks[-2]], control
            self._merges[blocks[0]] = Instruction("LoopMerge", operands)
        else:
            self._merges[entry] = Instruction("SelectionMerge", (merge, control))
        self._write_ops(entry)
        self._write_blocks(blocks)

    def _constant(self, value: IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr) -> Id:
        declared, type = self._declared, value.get_type()
        declared.type(type)
        scalar, size = scalar_of(type), size_bytes(scalar_of(type))
        if isinstance(value, IntegerAttr):
            return declared.scalar(type, (value.value.data % 256**size).to_bytes(size, "little"))
        if isinstance(value, FloatAttr):
            return declared.scalar(type, value.type.pack([value.value.data]))
        data = value.data.data
        parts = [declared.scalar(scalar, data[i : i + size]) for i in range(0, len(data), size)]
        return declared.composite(type, parts)

    def _write_instruction(self, op: InstructionOp) -> None:
        declared, row = self._declared, op.OPCODE
        values = [self._ids[value] for value in op.operands]
        if row.form == "construct" and all(
            id in declared.constants and value.type == scalar_of(op.results[0].type)
            for id, value in zip(values, op.operands)
        ):
            # Some drivers take a constant matrix only as a constant.
            self._ids[op.results[0]] = declared.composite(op.results[0].type, values)
            return
        opcode, operands = row.name, list[Operand]()
        if extended_set := row.extended_set:
            opcode, operands = "ExtInst", [self._sets[extended_set], word(row.number, row.assembly)]
        for item in row.layout:
            if item == "*":
                operands += values
            elif item == "%":
                operands.append(values.pop(0))
            elif (attribute := op.properties.get(item.lstrip("#"))) is not None:
                operands += [self._id_of(attribute)] if item[0] == "#" else _literals(attribute)
        result = type = None
        for value in op.results:
            result, type = self._ids[value], declared.type(value.type)
            for name in decorations(op):
                declared.decorate(result, name)
        section = self._variables if row.form == "variable" else self._code
        section.append(Instruction(opcode, operands, result, type))

    def _id_of(self, attribute: Attribute) -> Id:
        if isinstance(attribute, TypeAttribute):
            return self._declared.type(attribute)
        assert isinstance(attribute, EnumerantAttr)
        return self._declared.number(attribute.number)


def _literals(attribute: Attribute) -> list[Operand]:
    if isinstance(attribute, ArrayAttr):
        return [literal for item in attribute for literal in _literals(item)]
    if isinstance(attribute, IntegerAttr):
        return [word(attribute.value.data)]
    assert isinstance(attribute, EnumerantAttr)
    return [enumerant(attribute)]
