"""The simulator's time and memory on the compiler's own f16 kernels, with all checks on.

    python benchmarks/simulator.py [SIZE ...]

Time is the CPU time of one `Program.run` of SIZE^3, with the reading of the PTX. Memory is the peak
that a second run allocates, as `tracemalloc` sees it. Exits 1 on a wrong result or a missed limit.
"""

import os
import sys
import time
import tracemalloc

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle threads would count as CPU time.

import layers
import numpy as np
from rich.console import Console
from rich.table import Table

import xdsl_mma

TARGETS = ("sm_75", "sm_80", "sm_90a")
LIMIT_SECONDS = {256: 3, 512: 20}


def measure(target: str, size: int) -> tuple[float, int]:
    program = xdsl_mma.compile(layers.linear(size, size, size), target=target)
    x, w = np.random.default_rng(0).integers(-2, 3, (2, size, size)).astype(np.float16)
    start = time.process_time()
    (y,) = program.run(x, w, device="cpu")
    seconds = time.process_time() - start
    np.testing.assert_array_equal(
        y, (x.astype(np.float32) @ w.T.astype(np.float32)).astype(y.dtype)
    )
    tracemalloc.start()
    program.run(x, w, device="cpu")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak_bytes


def main() -> int:
    table, missed = Table("Target", "Size", "Seconds", "Limit", "ns per multiply-add", "MB"), False
    measure(TARGETS[0], 16)  # The first run imports the runtime.
    for target in TARGETS:
        for size in map(int, sys.argv[1:] or LIMIT_SECONDS):
            (seconds, peak_bytes), limit = measure(target, size), LIMIT_SECONDS.get(size)
            missed |= limit is not None and seconds > limit
            figures = f"{seconds:.2f}", str(limit or ""), f"{1e9 * seconds / size**3:.1f}"
            table.add_row(target, f"{size}^3", *figures, f"{peak_bytes / 1e6:.0f}")
    Console().print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
