"""The `linalg` and `tensor` ops: their syntax, their verifiers, and that MLIR means the same."""

import io
import re
import shutil
import subprocess

import pytest
from xdsl.printer import Printer

import xdsl_mma
from xdsl_mma.dialects import linalg

PRODUCTS = [op for op in linalg.Linalg.operations if hasattr(op, "SIGNATURE")]


def use_of(op, element):
    """A function with one `op`, with steps that differ from axis to axis."""
    loops, subscripts = op.SIGNATURE.split(":")
    types = [
        f"tensor<{'?x' * len(each.split())}{element}>" if each.strip() else element
        for each in subscripts.split(",")
    ]
    types[-1] = types[-1].replace(element, "i32") if "<" in types[-1] else "tensor<i32>"
    steps = ""
    if (axes := sum(map(str.isupper, loops))) and not re.search(r"conv_\dd$", op.name):
        steps = f"{{strides = dense<{[2, 3, 4][:axes]}> : tensor<{axes}xi64>, "
        steps += f"dilations = dense<{[5, 6, 7][:axes]}> : tensor<{axes}xi64>}}"
    names = [f"%x{i}" for i in range(len(types))]
    parameters = ", ".join(map(": ".join, zip(names, types)))
    return f"""func.func @{op.name}({parameters}) -> {types[-1]} {{
      %y = {op.name} {steps} ins({", ".join(names[:-1])} : {", ".join(types[:-1])})
          outs({names[-1]} : {types[-1]}) -> {types[-1]}
      return %y : {types[-1]}
    }}"""


ALL_PRODUCTS = "\n".join(use_of(op, "i8") for op in PRODUCTS)
OTHERS = """
func.func @others(%x: tensor<4x?xf32>, %v: tensor<4xf32>, %n: index, %s: f32) {
  %0 = linalg.map { arith.addf } ins(%v, %v : tensor<4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>)
  %1 = linalg.reduce { arith.maximumf } ins(%x : tensor<4x?xf32>) outs(%v : tensor<4xf32>)
      dimensions = [1]
  %2 = linalg.broadcast ins(%v : tensor<4xf32>) outs(%x : tensor<4x?xf32>) dimensions = [1]
  %e = tensor.empty(%n) : tensor<?x4xf32>
  %3 = linalg.transpose ins(%x : tensor<4x?xf32>) outs(%e : tensor<?x4xf32>) permutation = [1, 0]
  %4 = linalg.softmax dimension(1) ins(%x : tensor<4x?xf32>) outs(%x : tensor<4x?xf32>)
      -> tensor<4x?xf32>
  %5 = tensor.generate %n {
  ^bb0(%i: index):
    tensor.yield %s : f32
  } : tensor<?xf32>
  %6 = tensor.expand_shape %5 [[0, 1]] output_shape [%n, 1] : tensor<?xf32> into tensor<?x1xf32>
  %7 = tensor.pad %v low[1] high[%n] {
  ^bb0(%i: index):
    tensor.yield %s : f32
  } : tensor<4xf32> to tensor<?xf32>
  return
}
"""


def generic(module):
    Printer(stream := io.StringIO(), print_generic_format=True).print_op(module)
    return stream.getvalue()


def mlir_opt(text, *flags):
    if not shutil.which("mlir-opt-22"):
        pytest.skip("needs mlir-opt-22")
    done = subprocess.run(["mlir-opt-22", *flags], input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", [ALL_PRODUCTS, OTHERS], ids=["products", "others"])
def test_both_syntaxes_round_trip(source):
    module = xdsl_mma.parse(source)
    assert str(xdsl_mma.parse(generic(module))) == str(module)
    assert generic(xdsl_mma.parse(str(module))) == generic(module)
    assert mlir_opt(str(module)) == mlir_opt(generic(module)) == mlir_opt(source)


def test_maps_and_bodies_are_those_of_mlir():
    def meanings(source):
        for op in xdsl_mma.parse(source).walk():
            if op.name.startswith("linalg.") and op.regions:
                computed = {argument: i for i, argument in enumerate(op.body.block.args)}
                for inner in op.body.block.ops:
                    last = inner.name, [computed[x] for x in inner.operands]
                    if inner.name != "arith.subi":
                        last[1].sort(key=str)
                    computed.update(dict.fromkeys(inner.results, last))
                yield str(op.get_indexing_maps()), str(op.get_iterator_types()), last

    theirs = meanings(mlir_opt(ALL_PRODUCTS, "--linalg-generalize-named-ops"))
    for op, ours, expected in zip(PRODUCTS, meanings(ALL_PRODUCTS), theirs, strict=True):
        assert ours == expected, op.name


def maps(*results):
    return f"indexing_maps = [{', '.join(f'affine_map<(m, n, k) -> ({r})>' for r in results)}]"


PRODUCT = "ins(%m, %m : !m, !m) outs(%m : !m) -> !m"
INVALID = {
    "takes 2 inputs and 1 output": "linalg.matmul ins(%m : !m) outs(%m : !m) -> !m",
    "one result per output tensor": "linalg.exp ins(%m : !m) outs(%m : !m) -> !v",
    "to transpose or broadcast": f"linalg.matmul {maps('n, k', 'k, n', 'm, n')} {PRODUCT}",
    "projected permutation": f"linalg.contract {maps('m, m', 'k, n', 'm, n')} {PRODUCT}",
    "in one input only": f"linalg.contract {maps('m, k', 'm, n', 'm, n')} {PRODUCT}",
    "is not defined on": "linalg.exp ins(%w : !w) outs(%w : !w) -> !w",
    "a scalar to fill with": "linalg.fill ins(%v : !v) outs(%v : !v) -> !v",
    "distinct axes": "linalg.transpose ins(%m : !m) outs(%m : !m) permutation = [1, 1]",
    "to be 3, but found 4": "linalg.broadcast ins(%w : !w) outs(%m : !m) dimensions = [0]",
    "a dimension below 1": "linalg.softmax dimension(1) ins(%v : !v) outs(%v : !v) -> !v",
    "to have one shape": "linalg.softmax dimension(0) ins(%v : !v) outs(%m : !m) -> !m",
    "in the body of a structured op": "linalg.index 0 : index",
    "1 dynamic sizes": "tensor.empty() : tensor<?xf32>",
    "one element type": "tensor.extract_slice %w[0] [3] [1] : !w to tensor<3xf32>",
    "the slice's sizes": "tensor.extract_slice %v[0] [3] [1] : !v to tensor<2xf32>",
    "one index per dimension": "tensor.extract %m[%i] : !m",
    "one operand per element": "tensor.from_elements %i : tensor<2xindex>",
    "output_shape": "tensor.expand_shape %v [[0, 1]] output_shape [4, 1] : !v into tensor<2x2xf32>",
    "size 6 along dimension 0": (
        "tensor.pad %v low[1] high[1] { ^bb0(%j: index): tensor.yield %s : f32 } : !v to !v"
    ),
    "to yield one f32": "tensor.generate { ^bb0(%j: index): tensor.yield %j : index } : !v",
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid_ops_are_refused(message):
    source = f"""!m = tensor<4x4xf32>  !v = tensor<4xf32>  !w = tensor<3xi32>
    func.func @f(%m: !m, %v: !v, %w: !w, %i: index, %s: f32) {{
      %y = {INVALID[message]}
      return
    }}"""
    with pytest.raises(xdsl_mma.CompileError, match=rf":3:\d+: .*{message}"):
        xdsl_mma.parse(source)
