"""`xdsl-mma compile`."""

from argparse import Namespace

from xdsl_mma.cli._source import compile_file


def main(arguments: Namespace) -> int:
    program = compile_file(arguments)
    if arguments.output == "-":
        print(*(kernel.text.rstrip("\n") for kernel in program.kernels), sep="\n\n")
        return 0
    program.save(arguments.output)
    names = ", ".join(kernel.name for kernel in program.kernels) or "no kernel"
    print(f"compiled {names} for {program.target} into {arguments.output}")
    return 0
