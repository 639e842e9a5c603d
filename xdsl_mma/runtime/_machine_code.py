"""Has the vendors' tools judge a kernel, and reads what ptxas makes of it."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from xdsl_mma.runtime import _tools
from xdsl_mma.runtime._errors import RunError
from xdsl_mma.runtime._program import Kernel


@dataclass(frozen=True)
class Assembly:
    """What ptxas reports of one kernel."""

    cubin: bytes
    registers: int
    spill_bytes: int
    """Of spill stores, or of the stack frame if that is larger."""
    notices: tuple[str, ...]
    """Where ptxas says that it slowed the kernel down (C75nn)."""


def assemble_ptx(text: str, target: str) -> Assembly:
    """Raises RunError if ptxas is missing or refuses `text`."""
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        done = _tools.call(
            "ptxas", "-v", f"-arch={target}", "-o", str(cubin), "-", stdin=text.encode()
        )
        log = done.stderr.decode(errors="replace")
        return Assembly(
            cubin.read_bytes(),
            registers=max(map(int, re.findall(r"Used (\d+) registers", log)), default=0),
            spill_bytes=max(
                map(int, re.findall(r"(\d+) bytes (?:stack|spill st)", log)), default=0
            ),
            notices=tuple(re.findall(r"\(C75\d\d\).*", log)),
        )


def validate(kernel: Kernel, target: str) -> str:
    """Says which tool accepted `kernel`, or raises RunError."""
    if kernel.binary is not None:
        _tools.call("spirv-val", "--target-env", "vulkan1.3", "-", stdin=kernel.binary)
        return "spirv-val accepts it"
    assembly = assemble_ptx(kernel.text, target)
    if assembly.notices:
        raise RunError(f"ptxas slows {kernel.name} down: {assembly.notices[0]}")
    return (
        f"ptxas accepts it ({assembly.registers} registers, {assembly.spill_bytes} bytes spilled)"
    )


@dataclass(frozen=True)
class MainLoop:
    """The shortest loop of the machine code that has a tensor-core instruction."""

    instructions: int
    multiply_adds: int
    """One warp's, in one trip."""

    @property
    def cost(self) -> float:
        """Warp instructions for 2^20 multiply-adds."""
        return self.instructions * 2**20 / self.multiply_adds


def main_loop(assembly: Assembly) -> MainLoop | None:
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder, "kernel.cubin")).write_bytes(assembly.cubin)
        return find_main_loop(_tools.call("nvdisasm", "--print-code", str(cubin)).stdout.decode())


_LINE = re.compile(
    r"^(?P<label>\.L\w+):|^\s+/\*\w+\*/\s+(?:@\S+\s+)?(?P<opcode>[\w.]+)(?:.*`\((?P<goal>\.L\w+)\))?",
    re.MULTILINE,
)


def find_main_loop(sass: str) -> MainLoop | None:
    done = [0]  # multiply-adds before each instruction
    labels: dict[str, int] = {}
    loops = []
    for line in _LINE.finditer(sass):
        if line["label"]:
            labels[line["label"]] = len(done) - 1
            continue
        done.append(done[-1] + _multiply_adds(line["opcode"]))
        start = labels.get(line["goal"]) if line["opcode"].startswith("BRA") else None
        if start is not None and done[-1] > done[start]:
            loops.append(MainLoop(len(done) - 1 - start, done[-1] - done[start]))
    return min(loops, key=lambda loop: loop.instructions, default=None)


def _multiply_adds(opcode: str) -> int:
    """Shapes are spelled as in `HMMA.16816` and `HGMMA.64x256x16`; four warps share the latter."""
    shape = re.match(r"[A-Z]MMA\.(16|8)(8)(\d+)|[A-Z]GMMA\.(\d+)x(\d+)x(\d+)", opcode)
    if shape is None:
        return 0
    m, n, k = (int(size) for size in shape.groups() if size)
    return m * n * k // (4 if shape[4] else 1)
