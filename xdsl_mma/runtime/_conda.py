"""A script: installs conda-forge's packages SPEC... into FOLDER.

It has a process to itself, because py-rattler sometimes crashes as the interpreter shuts down.
"""

import asyncio
import os
import sys


async def _install(folder: str, specs: list[str]) -> None:
    import rattler

    present = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=present)
    await rattler.install(records, folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    except Exception as problem:
        print(problem, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)
