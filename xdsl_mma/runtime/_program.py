"""A compiled program: run it, save it, load it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from xdsl_mma.runtime._manifest import Manifest

if TYPE_CHECKING:
    from xdsl_mma.runtime._runner import Runner


@dataclass(frozen=True)
class Kernel:
    """The code of one kernel."""

    name: str
    """Its entry point."""
    text: str = field(repr=False)
    """PTX, or SPIR-V assembly."""
    binary: bytes | None = field(repr=False)
    """The SPIR-V module; None for PTX."""
    block: tuple[int, int, int]
    """The threads of one block."""
    shared_bytes: int


class Program:
    """The kernels of one function, and how to launch them. `compile` and `load` make these."""

    def __init__(self, manifest: Manifest, code: Sequence[tuple[str, bytes | None]]) -> None:
        self._manifest = manifest
        self._kernels = tuple(
            Kernel(launch.entry, text, binary, launch.block, launch.shared_bytes)
            for launch, (text, binary) in zip(manifest.kernels, code, strict=True)
        )

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """In the order of their launches."""
        return self._kernels

    @property
    def target(self) -> str:
        return self._manifest.target

    @property
    def remarks(self) -> tuple[str, ...]:
        """Where the compiler took a slow path, and why."""
        return self._manifest.remarks

    def __repr__(self) -> str:
        names = ", ".join(kernel.name for kernel in self.kernels)
        return f"<Program {self._manifest.function} for {self.target}: {names}>"

    def run(self, *arguments: Any, device: Literal["cpu", "gpu"] | None = None) -> tuple[Any, ...]:
        """Executes the kernels, returns the results, and updates `memref` arguments in place.

        It uses a GPU that can run them if there is one, else the PTX simulator or lavapipe;
        `device` insists on either. Arrays on a GPU are used where they are, on their library's
        current stream, and give results of their kind.
        Raises RunError, or KernelFault from the simulator.
        """
        return self._runner.run(arguments, device)

    @cached_property
    def _runner(self) -> "Runner":
        from xdsl_mma.runtime._runner import Runner  # Compiling needs neither it nor NumPy.

        binaries = [kernel.binary for kernel in self.kernels if kernel.binary is not None]
        return Runner(self._manifest, [kernel.text for kernel in self.kernels], binaries)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes each kernel and `manifest.json`. If that fails, what was there stays whole."""
        from xdsl_mma.runtime._storage import write_program

        write_program(Path(folder), self._manifest, [(k.text, k.binary) for k in self.kernels])


def load(folder: str | os.PathLike[str]) -> Program:
    """The program that `Program.save` wrote. Loading runs no code from the folder."""
    from xdsl_mma.runtime._storage import read_program

    return Program(*read_program(Path(folder)))
