"""Runs functions through MLIR's own CPU back end, as an oracle for the interpreter."""

import re
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
    "i1": np.bool_, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
}  # fmt: skip

_LOWERING = """--lower-vector-mask --one-shot-bufferize=bufferize-function-boundaries
--convert-linalg-to-loops --lower-vector-multi-reduction --transform-interpreter
--convert-vector-to-scf=full-unroll --expand-strided-metadata --lower-affine --convert-scf-to-cf
--convert-math-to-funcs --convert-math-to-llvm --convert-math-to-libm
--convert-vector-to-llvm
--convert-to-llvm --reconcile-unrealized-casts --test-transform-dialect-erase-schedule"""
_PATTERNS = """
transform.named_sequence @__transform_main(%m: !transform.any_op {transform.readonly}) {
  %f = transform.structured.match ops{["func.func"]} in %m
    : (!transform.any_op) -> !transform.any_op
  transform.apply_patterns to %f { transform.apply_patterns.vector.lower_scan } : !transform.any_op
  transform.yield
}"""

needs_runner = pytest.mark.skipif(
    not shutil.which("mlir-runner-22"), reason="mlir-runner-22 is not installed"
)


def shape_and_element(type):
    *sizes, element = type.partition("<")[2].removesuffix(">").split("x")
    return tuple(map(int, sizes)), element


def signature(function):
    """The name, argument types and result types of a function of shaped values."""
    name, arguments, results = re.search(r"@(\w+)\((.*?)\)(.*?)\{", function, re.S).groups()
    return name, *(re.findall(r"\w+<.*?>", types) for types in (arguments, results))


def _literal(array):
    if array.dtype == np.bool_:
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex()}">'


def _printing(value, type):
    """Ops that print the bits of each element on a line of its own."""
    shape, element = shape_and_element(type)
    word = "i" + re.search(r"\d+", element)[0]
    indices = ", ".join(f"%i{axis}" for axis in range(len(shape)))
    read = {
        "vector": f"vector.extract {value}[{indices}] : {element} from {type}",
        "tensor": f"tensor.extract {value}[{indices}] : {type}",
        "memref": f"memref.load {value}[{indices}] : {type}",
    }[type[:6]]
    before = ""
    if type.startswith("vector") and shape:
        memory = type.replace("vector", "memref")
        origin = ", ".join(["%zero"] * len(shape))
        if element == "i1":
            before = f"%bytes = arith.extui {value} : {type} to {type.replace('i1>', 'i8>')}\n"
            value, type, memory = "%bytes", type.replace("i1>", "i8>"), memory.replace("i1>", "i8>")
            element = word = "i8"
        before += f"%m = memref.alloc() : {memory}\n"
        before += f"vector.transfer_write {value}, %m[{origin}] : {type}, {memory}\n"
        read = f"memref.load %m[{indices}] : {memory}"
    loops = "".join(f"affine.for %i{axis} = 0 to {size} {{\n" for axis, size in enumerate(shape))
    body = f"%e = {read}\n%w = arith.bitcast %e : {element} to {word}\nvector.print %w : {word}\n"
    return f"scf.execute_region {{\n{before}{loops}{body}{'}' * len(shape)}\nscf.yield\n}}"


def _calling(number, function, arrays):
    name, arguments, results = signature(function)
    lines, values = [], [f"%a{number}_{i}" for i in range(len(arguments))]
    for value, type, array in zip(values, arguments, arrays):
        if type.startswith("memref"):
            tensor = type.replace("memref", "tensor")
            lines += [
                f"{value}t = arith.constant {_literal(array)} : {tensor}",
                f"{value} = memref.alloc() : {type}",
                f"bufferization.materialize_in_destination {value}t in writable {value}"
                f" : ({tensor}, {type}) -> ()",
            ]
        else:
            lines.append(f"{value} = arith.constant {_literal(array)} : {type}")
    lines.append(
        (f"%r{number}:{len(results)} = " if results else "")
        + f"func.call @{name}({', '.join(values)})"
        + f" : ({', '.join(arguments)}) -> ({', '.join(results)})"
    )
    outputs = [(f"%r{number}#{i}", type) for i, type in enumerate(results)]
    outputs += [pair for pair in zip(values, arguments) if pair[1].startswith("memref")]
    return "\n".join(lines + [_printing(*pair) for pair in outputs]), [t for _, t in outputs]


def _call(*command, stdin):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def run_in_mlir(calls):
    """For each pair of a function and its arguments: the results, then the memref arguments."""
    bodies, outputs = zip(*(_calling(number, *call) for number, call in enumerate(calls)))
    module = "\n".join(
        [
            "module attributes {transform.with_named_sequence} {",
            _PATTERNS,
            *(function for function, _ in calls),
            "func.func @main() {\n%zero = arith.constant 0 : index",
            *bodies,
            "return\n}\n}",
        ]
    )
    lowered = _call("mlir-opt-22", *_LOWERING.split(), stdin=module)
    folder = Path(shutil.which("mlir-runner-22")).resolve().parents[1] / "lib"
    libraries = ",".join(map(str, folder.glob("libmlir_*runner_utils.so*")))
    printed = _call(
        "mlir-runner-22", "-entry-point-result=void", f"-shared-libs={libraries}", stdin=lowered
    )
    words = iter(printed.split())

    def read(type):
        shape, element = shape_and_element(type)
        dtype = np.dtype(DTYPES[element])
        bits = np.array([int(next(words)) for _ in np.ndindex(shape)])
        return bits.astype(f"i{dtype.itemsize}").view(dtype).reshape(shape)

    return [[read(type) for type in types] for types in outputs]
