"""`xdsl-mma doctor`."""

import platform
import re
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from xdsl_mma.runtime import RunError, _tools
from xdsl_mma.runtime._vulkan.client import device_names


def _tool(name: str) -> str:
    done = _tools.call(name, "--version")
    number = re.search(rb"(?:V|v|Tools )(\d+(\.\d+)+)", done.stdout + done.stderr)
    return f"{number[1].decode() if number else 'unknown version'} at {_tools.find(name)}"


def _vulkan(kind: str, otherwise: str) -> str:
    if not (names := device_names(kind)):
        raise RunError(otherwise)
    return ", ".join(names)


def _nvidia() -> str:
    from xdsl_mma.runtime._cuda.driver import gpus

    return ", ".join(f"{gpu.name} ({gpu.target})" for gpu in gpus())


_PARTS: tuple[tuple[str, str, Callable[[], str]], ...] = (
    ("ptxas", "validates PTX", partial(_tool, "ptxas")),
    ("nvdisasm", "shows main loops", partial(_tool, "nvdisasm")),
    ("spirv-val", "validates SPIR-V", partial(_tool, "spirv-val")),
    ("simulator", "runs PTX on the CPU", lambda: "built in"),
    ("lavapipe", "runs SPIR-V on the CPU", partial(_vulkan, "cpu", _tools.INSTALL_HINT)),
    ("NVIDIA GPU", "runs PTX", _nvidia),
    ("Vulkan GPU", "runs SPIR-V", partial(_vulkan, "gpu", "it needs its vendor's Vulkan driver")),
)


def main(arguments: Namespace) -> int:
    """Nothing here is needed to compile, so what is missing is no failure."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("xdsl-mma", "xdsl", "numpy"))
    print(f"{packages}, Python {platform.python_version()}\ntool folder: {_tools.folder()}\n")
    for name, purpose, look in _PARTS:
        try:
            state = f"present  {look()}"
        except RunError as problem:
            state = f"missing  {problem}"
        print(f"{name:11} {purpose:23} {state}")
    return 0
