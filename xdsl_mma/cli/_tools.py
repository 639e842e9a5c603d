"""`xdsl-mma tools install`."""

from argparse import Namespace

from xdsl_mma.runtime import _tools


def main(arguments: Namespace) -> int:
    _tools.install(lambda step: print(step, flush=True))
    return 0
