"""Random functions of vector ops. Each generator builds ones near the patterns of a pass.

A size is a number, or a string such as "[2]" for a scalable one.
"""

from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

VSCALE = 2
DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
INTEGER_KINDS = ["add", "mul", "minui", "minsi", "maxui", "maxsi", "and", "or", "xor"]
FLOAT_KINDS = ["add", "mul", "minnumf", "maxnumf", "minimumf", "maximumf"]


class Value(NamedTuple):
    name: str
    element: str
    shape: tuple | None
    """None for a scalar."""

    @property
    def type(self):
        return type_of(self.element, self.shape)


def type_of(element, shape):
    return element if shape is None else f"vector<{'x'.join([*map(str, shape), element])}>"


def length(size):
    return int(size[1:-1]) * VSCALE if isinstance(size, str) else size


def is_float(element):
    return "f" in element


def dim_map(count, results):
    inputs = ", ".join(f"d{d}" for d in range(count))
    return (
        f"affine_map<({inputs}) -> ({', '.join('0' if d is None else f'd{d}' for d in results)})>"
    )


class Program:
    """A function under construction, with an array for each argument."""

    def __init__(self, choices, *, specials):
        """Floats are small integers, so that sums are exact. `specials` adds NaN and so on."""
        self.choices, self.specials = choices, specials
        self.random = np.random.default_rng(self.number(0, 2**32))
        self.arguments, self.arrays, self.lines, self.results = [], [], [], []

    def text(self):
        names, types = (", ".join(column) for column in zip(*self.results or [("", "")]))
        end = f"return {names} : {types}" if names else "return"
        body = "\n  ".join([*self.lines, end])
        return f"func.func @f({', '.join(self.arguments)}) -> ({types}) {{\n  {body}\n}}\n"

    def number(self, low, high):
        return self.choices.randint(low, high)

    def pick(self, *choices):
        return self.choices.choice(choices)

    def sometimes(self, one_in=5):
        return self.number(1, one_in) == 1

    def order(self, count):
        return self.choices.sample(range(count), count)

    def shape(self, low, high, sizes=(2, 1, 3, 4)):
        shape = [self.pick(*sizes) for _ in range(self.number(low, high))]
        if shape and self.sometimes():
            shape[-1] = f"[{shape[-1]}]"
        return tuple(shape)

    def kind(self, element):
        return self.pick(*FLOAT_KINDS if is_float(element) else INTEGER_KINDS)

    def array(self, element, shape):
        shape = tuple(map(length, shape))
        if not is_float(element):
            values = self.random.integers(-(2**63), 2**63, shape)
            return np.array(values & 1 if element == "i1" else values).astype(DTYPES[element])
        pool = [-3, -2, -1, 0, 1, 2, 3] * 3 + [np.nan, np.inf, -0.0, 0.1] * self.specials
        return np.array(self.random.choice(pool, shape)).astype(DTYPES[element])

    def parameter(self, type, array):
        self.arguments.append(f"%a{len(self.arrays)}: {type}")
        self.arrays.append(array)
        return f"%a{len(self.arrays) - 1}"

    def argument(self, element, shape):
        name = self.parameter(type_of(element, shape), self.array(element, shape or ()))
        return Value(name, element, shape)

    def index(self, number):
        """`number`, as a constant or as an argument."""
        if self.pick(True, False):
            return self.op(f"arith.constant {number} : index", "index", None, shared=False).name
        return self.parameter("index", np.array(number))

    def op(self, text, element, shape, *, shared=True):
        """The result of `text`, in which `$` is its type. Now and then it gets a second use."""
        value = Value(f"%v{len(self.lines)}", element, None if shape is None else tuple(shape))
        self.lines.append(f"{value.name} = {text.replace('$', value.type)}")
        if shared and self.sometimes(8):
            self.keep(value)
        return value

    def keep(self, value):
        self.results.append((value.name, value.type))

    def maskable(self, text, element, shape, mask_shape):
        """Like `op`, but now and then within a `vector.mask`."""
        if mask_shape and self.sometimes():
            mask = self.argument("i1", tuple(mask_shape))
            text = f"vector.mask {mask.name} {{ {text} }} : {mask.type} -> $"
        return self.op(text, element, shape)

    def constant(self, element, shape):
        """A splat, or where the shape allows it, sometimes a vector of different elements."""

        def literal():
            number = self.number(0, 1) if element == "i1" else self.number(-2, 2)
            return float(number) if is_float(element) else number

        def nested(sizes):
            return [nested(sizes[1:]) for _ in range(sizes[0])] if sizes else literal()

        fixed = all(isinstance(size, int) for size in shape)
        varied = fixed and prod(shape) <= 8 and self.sometimes()
        return self.op(
            f"arith.constant dense<{nested(shape if varied else ())}> : $", element, shape
        )

    def cast(self, name, value, element=None, shape=None):
        text = f"{name} {value.name} : {value.type} to $"
        return self.op(text, element or value.element, value.shape if shape is None else shape)

    def transpose(self, value, order):
        text = f"vector.transpose {value.name}, {list(order)} : {value.type} to $"
        return self.op(text, value.element, [value.shape[d] for d in order])

    def transposed(self, element, shape, order, source=None):
        """A vector of `shape` that is a transpose by `order`."""
        before = tuple(shape[order.index(d)] for d in range(len(shape)))
        return self.transpose((source or self.argument)(element, before), order)

    def broadcast(self, element, shape, before):
        return self.cast("vector.broadcast", self.argument(element, before), shape=shape)

    def narrower(self, shape):
        """A shape that can be broadcast to `shape`, or None for a scalar."""
        kept = shape[self.number(0, len(shape)) :]
        if not kept and not self.sometimes():
            return None
        return tuple(1 if self.sometimes(6) else size for size in kept)

    def extract(self, value):
        position = [
            self.number(0, int(str(size).strip("[]")) - 1)
            for size in value.shape[: self.number(min(1, len(value.shape)), len(value.shape))]
        ]
        spelled = ", ".join(self.index(i) if self.sometimes() else str(i) for i in position)
        text = f"vector.extract {value.name}[{spelled}] : $ from {value.type}"
        return self.op(text, value.element, value.shape[len(position) :] or None)

    def elementwise(self, operand, shape):
        """Some elementwise op, on vectors that `operand(element)` makes."""
        name, elements, result, types = self.pick(
            ("arith.subf", ["f32"] * 2, "f32", "$"),
            ("arith.subi", ["i8"] * 2, "i8", "$"),
            ("arith.maxui", ["index"] * 2, "index", "$"),
            ("arith.xori", ["i1"] * 2, "i1", "$"),
            ("arith.minimumf", ["bf16"] * 2, "bf16", "$"),
            ("math.absf", ["f16"], "f16", "$"),
            ("vector.fma", ["f32"] * 3, "f32", "$"),
            ("arith.cmpf ult,", ["f32"] * 2, "i1", "{0}"),
            ("arith.cmpi ugt,", ["i32"] * 2, "i1", "{0}"),
            ("arith.select", ["i1", "f32", "f32"], "f32", "{0}, $"),
            ("arith.extui", ["i8"], "i32", "{0} to $"),
            ("arith.truncf", ["f32"], "f16", "{0} to $"),
            ("arith.sitofp", ["i16"], "f64", "{0} to $"),
            ("arith.index_cast", ["i32"], "index", "{0} to $"),
        )
        operands = [operand(element) for element in elements]
        if name == "arith.select" and self.sometimes():
            operands[0], types = self.argument("i1", None), "$"
        names = ", ".join(value.name for value in operands)
        return self.op(f"{name} {names} : {types.format(operands[0].type)}", result, shape)

    def contract(self, sizes, reduced, operand_dims, factor, accumulator, element):
        """`factor(shape)` and `accumulator(element, shape)` make the operands."""
        *shapes, shape = [tuple(sizes[d] for d in positions) for positions in operand_dims]
        lhs, rhs = map(factor, shapes)
        acc = accumulator(element, shape) if shape else self.argument(element, None)
        maps = ", ".join(dim_map(len(sizes), positions) for positions in operand_dims)
        roles = ('"reduction"' if d in reduced else '"parallel"' for d in range(len(sizes)))
        # A long product of floats is not exact.
        kind = self.kind(element).replace("mul", "add" if is_float(element) else "mul")
        text = (
            f"vector.contract {{indexing_maps = [{maps}], iterator_types = [{', '.join(roles)}],"
            f" kind = #vector.kind<{kind}>}} {lhs.name}, {rhs.name}, {acc.name}"
            f" : {lhs.type}, {rhs.type} into $"
        )
        return self.maskable(text, element, shape or None, sizes)

    def any_contraction(self, factor, accumulator, element):
        roles = ["k", *(self.pick("m", "n", "k", "b") for _ in range(self.number(0, 3)))]
        roles = [roles[d] for d in self.order(len(roles))]
        operand_dims = [
            [d for d in self.order(len(roles)) if roles[d] in has] for has in ("mkb", "nkb", "mnb")
        ]
        reduced = [d for d, role in enumerate(roles) if role == "k"]
        sizes = self.shape(len(roles), len(roles), (2, 1, 3))
        return self.contract(sizes, reduced, operand_dims, factor, accumulator, element)

    def memory(self, element, sizes, container="memref"):
        """The name and type of an argument, whose sizes may be dynamic."""
        spelled = ["?" if self.sometimes(10) else str(size) for size in sizes]
        type = f"{container}<{'x'.join([*spelled, element])}>"
        return self.parameter(type, self.array(element, sizes)), type

    def transfer(self, sizes, along, shape):
        """Reads or writes a vector whose dimensions lie `along` those of memory of `sizes`."""
        element, reads = self.pick("f32", "i8"), None in along or self.pick(True, False)
        container = "tensor" if self.sometimes(10) else "memref"
        memory, type = self.memory(element, sizes, container)
        starts = [self.number(0, size - 1) for size in sizes]
        if (moving := [d for d in along if d is not None]) and self.sometimes(12):
            starts[moving[-1]] = sizes[moving[-1]]
        in_bounds = [
            d is None or (starts[d] + length(size) <= sizes[d] and not self.sometimes(3))
            for d, size in zip(along, shape)
        ]
        place = f"{memory}[{', '.join(map(self.index, starts))}]"
        place += f", {self.argument(element, None).name}" if reads else ""
        masking = self.pick(*[None] * 5, "operand", "operand", "region") if moving else None
        if masking:
            mask = self.argument("i1", tuple(shape[along.index(d)] for d in sorted(moving)))
            place += f", {mask.name}" if masking == "operand" else ""
        place += f" {{in_bounds = {str(in_bounds).lower()},"
        place += f" permutation_map = {dim_map(len(sizes), along)}}}"
        if reads:
            result = type_of(element, shape)
            text = f"vector.transfer_read {place} : {type}, {result}"
        else:
            value, result = self.argument(element, shape), type if container == "tensor" else None
            text = f"vector.transfer_write {value.name}, {place} : {value.type}, {type}"
        if masking == "region":
            text = f"vector.mask {mask.name} {{ {text} }} : {mask.type}"
            text += f" -> {result}" if result else ""
        if result:
            self.results.append((f"%v{len(self.lines)}", result))
        self.lines.append(f"{self.results[-1][0]} = {text}" if result else text)
