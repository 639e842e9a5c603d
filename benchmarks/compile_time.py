"""Times whole processes: `xdsl-mma compile` beside Triton's ahead-of-time compile, and `xdsl-opt`.

    python benchmarks/compile_time.py [--triton-python OTHER_VENV/bin/python]

Triton needs no GPU for this, and starts each run with an empty cache. Contenders take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import layers
from rich import box
from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent
XDSL_MMA = (sys.executable, "-m", "xdsl_mma.cli")
# Python's own cache of bytecode is part of any installation.
CACHING = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
PARTS = (
    "plugin",
    *(f"dialects.{name}" for name in ("arith", "memref", "scf", "vector", "linalg", "gpu")),
)
LOAD = """import sys, time, xdsl.xdsl_opt_main
from xdsl.dialects import arith, func, gpu, linalg, memref, scf, vector
for part in sys.argv[1:]:
    start = time.process_time()
    __import__(f"xdsl_mma.{part}")
    print(time.process_time() - start)"""


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float


def run(command: Sequence[str | Path]) -> Cost:
    with tempfile.TemporaryDirectory() as cache:
        environment = CACHING | {"TRITON_CACHE_DIR": cache}
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        wall_seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed")
    return Cost(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def contenders(folder: Path, triton_python: str | None) -> dict[str, Sequence[str | Path]]:
    commands: dict[str, Sequence[str | Path]] = {}

    def ours(name: str, target: str, source: str, *command: str) -> None:
        (file := folder / f"{len(commands)}.mlir").write_text(source)
        words = command or ("compile", "-o", file.with_suffix(""))
        commands[f"xdsl-mma, {target}, {name}"] = *XDSL_MMA, *words, file, "--target", target

    layer = layers.linear_bias_gelu(4096, 4096, 4096)
    for target, capability in (("sm_80", "80"), ("sm_90a", "90")):
        ours("linear+bias+GELU 4096^3", target, layer)
        ours("the same, then ptxas", target, layer, "check", "--validate-only")
        if triton_python:
            script = HERE / "triton_linear.py"
            commands[f"Triton, {target}, the same, with ptxas"] = triton_python, script, capability
    for size in (2048, 16384):
        ours(f"linear+bias+GELU {size}^3", "sm_80", layers.linear_bias_gelu(size, size, size))
    for ops in (0, 50, 100, 200):
        ours(f"linear and {ops} more ops", "sm_80", layers.linear(4096, 4096, 4096, ops))
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton-python", default=sys.executable, help="a Python that has Triton")
    parser.add_argument("--runs", type=int, default=5, help="of each, after one to warm up")
    arguments = parser.parse_args()
    probe = arguments.triton_python, "-c", "import triton; print('Triton', triton.__version__)"
    triton = subprocess.run(probe, capture_output=True, text=True).stdout.strip()
    print(triton or "Triton is not installed, and is left out; see --triton-python")

    with tempfile.TemporaryDirectory() as folder:
        commands = contenders(Path(folder), arguments.triton_python if triton else None)
        rounds = [list(map(run, commands.values())) for _ in range(1 + arguments.runs)]
    table = Table(f"Median of {arguments.runs}", "Wall, s", "CPU, s", "Peak, MB", box=box.MARKDOWN)
    for name, costs in zip(commands, zip(*rounds[1:])):
        wall, cpu, megabytes = map(median, zip(*costs))
        table.add_row(name, f"{wall:.2f}", f"{cpu:.2f}", f"{megabytes:.0f}")
    Console(width=100).print(table)
    command = sys.executable, "-c", LOAD, *PARTS
    loads = [subprocess.check_output(command, env=CACHING).split() for _ in rounds]
    print("CPU time that xdsl-opt spends on loading our modules, beyond stock xDSL's:")
    for part, seconds in zip(PARTS, zip(*loads[1:])):
        print(f"  {part}: {median(map(float, seconds)) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
