"""`linalg-named-to-elementwise` and `linalg-fold-into-elementwise` keep a program's meaning."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.dialects.builtin import UnknownLoc

import xdsl_mma
from xdsl_mma.transforms import LinalgFoldIntoElementwisePass, LinalgNamedToElementwisePass

UNARY = [
    "exp",
    "log",
    "abs",
    "ceil",
    "floor",
    "negf",
    "reciprocal",
    "round",
    "sqrt",
    "rsqrt",
    "square",
    "tanh",
    "erf",
]
OPS = {
    "f32": [*UNARY, "add", "sub", "mul", "div", "max", "min", "powf", "select"],
    "f16": ["add", "div", "max", "tanh", "select"],
    "i8": ["add", "sub", "mul", "div", "div_unsigned", "max", "min", "select"],
    "i1": ["add", "mul", "select"],
}
DTYPES = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "i1": np.bool_}
SHAPES = st.lists(st.integers(1, 4), max_size=3)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


class Program:
    def __init__(self, container, dynamic):
        self.container, self.dynamic = container, dynamic
        self.arguments, self.arrays, self.lines, self.results = [], [], [], []
        self.random = np.random.default_rng(0)

    def argument(self, shape, element, *, scalar=False):
        sizes = "".join("?x" if self.dynamic else f"{size}x" for size in shape)
        type = element if scalar else f"{self.container}<{sizes}{element}>"
        values = self.random.integers(-12, 13, () if scalar else shape)
        values = values > 0 if element == "i1" else values / 4 if element[0] == "f" else values
        self.arrays.append(np.array(values, DTYPES[element]))
        self.arguments.append((f"%a{len(self.arguments)}", type))
        return self.arguments[-1]

    def op(self, name, inputs, output, suffix=None):
        value, type = output
        operands = f"{', '.join(v for v, _ in inputs)} : {', '.join(t for _, t in inputs)}"
        line = f"linalg.{name} ins({operands}) outs({value} : {type})"
        if self.container == "tensor":
            value = f"%r{len(self.lines)}"
            line = f"{value} = {line} {suffix or f'-> {type}'}"
        self.lines.append(line)
        return value, type

    def rewritten_by(self, rewrite):
        values, types = (", ".join(column) for column in zip(*self.results or [("", "")]))
        before = xdsl_mma.parse(
            f"func.func @f({', '.join(map(': '.join, self.arguments))}) -> ({types}) {{\n"
            + "\n".join([*self.lines, f"return {values} : {types}" if values else "return", "}"])
        )
        after = before.clone()
        rewrite.apply(xdsl_mma.context(), after)
        assert not any(isinstance(op.location, UnknownLoc) for op in after.walk() if op.regions)
        for got, expected in zip(self.outcome(str(after)), self.outcome(before), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
        return [op.name for op in after.walk() if op.name.startswith("linalg.") and op.regions]

    def outcome(self, source):
        arrays = [array.copy() for array in self.arrays]
        return [*xdsl_mma.interpret(source, *arrays), *arrays]


def operand_elements(name, element):
    return ["i1", element, element] if name == "select" else [element] * (1 + (name not in UNARY))


@seeded(40)
@given(st.data(), st.sampled_from(["tensor", "memref"]), st.booleans(), SHAPES)
def test_named_to_elementwise(data, container, dynamic, shape):
    program, element = Program(container, dynamic), data.draw(st.sampled_from(list(OPS)))
    latest = program.argument(shape, element)
    names = data.draw(st.lists(st.sampled_from(OPS[element]), min_size=1, max_size=4))
    for name in names:
        *others, _ = operand_elements(name, element)
        inputs = [program.argument(shape, e, scalar=data.draw(st.booleans())) for e in others]
        output = latest if data.draw(st.booleans()) else program.argument(shape, element)
        latest = program.op(name, [*inputs, latest], output)
        program.results += [latest] if container == "tensor" else []
    left = program.rewritten_by(LinalgNamedToElementwisePass())
    assert left == ["linalg.elementwise"] * len(names)


def rearranged(program, draw, shape, element, steps):
    """A tensor of `shape` that comes out of `steps` transposes and broadcasts."""
    if not steps or not shape:
        return program.argument(shape, element)
    axes = draw(st.permutations(range(len(shape))))
    if draw(st.booleans()):
        name, suffix = "transpose", f"permutation = {axes}"
        source_shape = [shape[axes.index(axis)] for axis in range(len(shape))]
    else:
        added = sorted(axes[: draw(st.integers(0, len(shape)))])
        name, suffix = "broadcast", f"dimensions = {added}"
        source_shape = [size for axis, size in enumerate(shape) if axis not in added]
    source = rearranged(program, draw, source_shape, element, steps - 1)
    return program.op(name, [source], program.argument(shape, element), suffix)


@seeded(40)
@given(st.data(), st.booleans(), SHAPES.filter(bool), st.sampled_from(["exp", "sub", "select"]))
def test_fold_into_elementwise(data, dynamic, loops, kind):
    program, maps, operands = Program("tensor", dynamic), [], []
    dims = ", ".join(f"d{axis}" for axis in range(len(loops)))
    for element in [*operand_elements(kind, "f32"), None]:
        axes = data.draw(st.permutations(range(len(loops))))
        axes = axes[: data.draw(st.integers(1, len(loops)))] if element else axes
        maps.append(f"affine_map<({dims}) -> ({', '.join(f'd{axis}' for axis in axes)})>")
        steps = data.draw(st.integers(1, 3)) if element else 0
        shape = [loops[axis] for axis in axes]
        operands.append(rearranged(program, data.draw, shape, element or "f32", steps))
    name = f"elementwise kind=#linalg.elementwise_kind<{kind}> indexing_maps = [{', '.join(maps)}]"
    used_elsewhere = data.draw(st.booleans())
    program.results = [program.op(name, operands[:-1], operands[-1]), *operands[:used_elsewhere]]
    left = program.rewritten_by(LinalgFoldIntoElementwisePass())
    assert left[-1] == "linalg.elementwise"
    assert (len(left) > 1) == used_elsewhere
