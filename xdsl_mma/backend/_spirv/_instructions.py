"""A module as a list of instructions, and that list as assembly text and as binary words."""

import math
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl_mma.dialects.spirv._opcodes import OPCODES

_MAGIC = 0x07230203
_GENERATOR = 7 << 16
"""The word that `spirv-as` writes, so that the binary equals the assembled text throughout."""


@dataclass(eq=False, slots=True)
class Id:
    hint: str | None = None
    """What to call it in the text, if not by a number."""


class Literal(NamedTuple):
    text: str
    words: tuple[int, ...]


Operand = Id | Literal


class Instruction(NamedTuple):
    opcode: str
    """Its name in the opcode table."""
    operands: Sequence[Operand] = ()
    result: Id | None = None
    type: Id | None = None


def _words(data: bytes) -> tuple[int, ...]:
    data += bytes(-len(data) % 4)
    return struct.unpack(f"<{len(data) // 4}I", data)


def word(number: int, name: str | None = None) -> Literal:
    number &= 0xFFFFFFFF
    return Literal(name or str(number), (number,))


def string(text: str) -> Literal:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return Literal(f'"{escaped}"', _words(text.encode() + b"\0"))


def integer(data: bytes, signed: bool) -> Literal:
    """A narrow number is extended to a word as its type's signedness says."""
    number = int.from_bytes(data, "little", signed=signed)
    return Literal(str(number), _words(number.to_bytes(max(len(data), 4), "little", signed=signed)))


def real(data: bytes) -> Literal:
    format, fraction_bits = {2: ("<e", 10), 4: ("<f", 23), 8: ("<d", 52)}[len(data)]
    (number,), bits = struct.unpack(format, data), int.from_bytes(data, "little")
    exponent_bits = 8 * len(data) - 1 - fraction_bits
    if not math.isfinite(number):
        # Assembly spells these as if the largest exponent were an ordinary one.
        fraction = (bits % (1 << fraction_bits)) << (52 - fraction_bits)
        sign = "-" * (data[-1] >> 7)
        text = f"{sign}0x1.{fraction:013x}".rstrip("0").rstrip(".") + f"p+{1 << exponent_bits - 1}"
    elif number and not (bits >> fraction_bits) % (1 << exponent_bits):
        text = re.sub(r"\.?0*p", "p", number.hex())
    else:
        # The assembler cuts a decimal f16 short instead of rounding it, so that must be exact.
        text = f"{number:.9g}" if len(data) == 4 else repr(number)
    return Literal(text, _words(data))


def _number_ids(instructions: Iterable[Instruction]) -> dict[Id, int]:
    """In the order in which they first occur, as the assembler numbers them."""
    numbers: dict[Id, int] = {}
    for _, operands, result, type in instructions:
        for operand in (type, result, *operands):
            if isinstance(operand, Id) and operand not in numbers:
                numbers[operand] = len(numbers) + 1
    return numbers


@dataclass(frozen=True)
class Listing:
    version: tuple[int, int]
    instructions: list[Instruction]

    def text(self) -> str:
        names: dict[Id, str] = {}
        taken: set[str] = set()
        for id, number in _number_ids(self.instructions).items():
            name = str(number)
            if id.hint:
                name = re.sub(r"[^A-Za-z0-9]|^(?=\d)", "_", id.hint)
                while name in taken:
                    name += f"_{number}"
                taken.add(name)
            names[id] = f"%{name}"
        mnemonics = {name: row.assembly for name, row in OPCODES.items()}
        lines = ["; SPIR-V", "; Version: {}.{}".format(*self.version)]
        for opcode, operands, result, type in self.instructions:
            parts = [f"{names[result] + ' =' if result else '':>20}", mnemonics[opcode]]
            for operand in (type, *operands) if type else operands:
                parts.append(names[operand] if isinstance(operand, Id) else operand.text)
            lines.append(" ".join(parts))
        return "\n".join(lines) + "\n"

    def binary(self) -> bytes:
        numbers = _number_ids(self.instructions)
        major, minor = self.version
        words = [_MAGIC, major << 16 | minor << 8, _GENERATOR, len(numbers) + 1, 0]
        for opcode, operands, result, type in self.instructions:
            start = len(words)
            words.append(OPCODES[opcode].number)
            for operand in (type, result, *operands):
                if isinstance(operand, Id):
                    words.append(numbers[operand])
                elif operand is not None:
                    words += operand.words
            words[start] |= len(words) - start << 16
        return struct.pack(f"<{len(words)}I", *words)
