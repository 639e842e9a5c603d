"""Random vector functions around matrix products, whose sums are exact in every type."""

from dataclasses import dataclass, field
from random import Random

import numpy as np

Shape = tuple[int, int]
_NUMPY = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32}
SHARED = "#gpu.address_space<workgroup>"


@dataclass
class MatrixProgram:
    """A function `@f` on memrefs. `risk` is the chance of each thing that can stop a slice."""

    random: Random
    types: tuple[str, str]
    """Of the factors and of the sums."""
    shape: tuple[int, int, int]
    risk: float = 0.04
    space: str = ""
    """The memory space of some of the memrefs."""
    threads: int = 0
    """If not 0, it is a `gpu.func` with blocks of this size, whose two subgroups work apart."""
    lines: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    arrays: list[np.ndarray] = field(default_factory=list)
    _loaded: dict[tuple[Shape, str], list[str]] = field(default_factory=dict)

    def text(self) -> str:
        m, n, _ = self.shape
        for number in (0, 1, 2, 8, 16):
            self.lines.append(f"%c{number} = arith.constant {number} : index")
        if self.threads:
            self.lines.append("%who = gpu.subgroup_id : index")
        for _ in range(self.random.choice((1, 1, 2))):
            self._write(self._sum(2), (m, n), self.types[1])
        body = "\n  ".join(self.lines)
        signature = f"@f({', '.join(self.parameters)})"
        if not self.threads:
            return f"func.func {signature} {{\n  {body}\n  return\n}}\n"
        sizes = f"kernel attributes {{known_block_size = array<i32: {self.threads}, 1, 1>}}"
        return f"gpu.module @m {{ gpu.func {signature} {sizes} {{\n  {body}\n  gpu.return\n}}}}\n"

    def inputs(self) -> list[np.ndarray]:
        return [array.copy() for array in self.arrays]

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _define(self, op: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {op}")
        return f"%v{len(self.lines) - 1}"

    def _memory(self, shape: tuple[int, ...], element: str) -> tuple[str, str]:
        """A new memref that has room for `shape`: an access to it, and its type."""
        starts = [self.random.choice((0, 0, 0, 16, 8, 1)) for _ in shape]
        sizes = [n + at + self.random.choice((0, 0, 16, 3)) for n, at in zip(shape, starts)]
        indices = [f"%c{at}" for at in starts]
        if self.threads:
            sizes, indices = [2, *sizes], ["%who", *indices]
        space = f", {self.space}" if self.space and self._chance(0.7) else ""
        name, type = f"%m{len(self.arrays)}", f"memref<{_spell(sizes, element)}{space}>"
        self.parameters.append(f"{name}: {type}")
        numbers = np.random.default_rng(self.random.getrandbits(32)).integers(-1, 2, sizes)
        self.arrays.append(numbers.astype(_NUMPY[element]))
        return f"{name}[{', '.join(indices)}]", type

    def _place(self, shape: Shape, element: str, *, may_repeat: bool) -> tuple[str, str, str]:
        (rows, columns), fits = shape, "true"
        layouts = [
            *[(shape, "i, j) -> (i, j")] * 3,
            *[(shape[::-1], "j, i) -> (i, j")] * 2,
            ((rows, 2, columns), "i, x, j) -> (i, j"),
        ]
        if may_repeat:
            layouts += [((rows,), "i) -> (i, 0"), ((columns,), "j) -> (0, j")]
        if self._chance(self.risk):
            layouts, fits = [((rows, 1), "i, j) -> (i, j")], "false"
        sizes, map = self.random.choice(layouts)
        map = f"affine_map<({'who, ' * bool(self.threads)}{map})>"
        attributes = f"{{in_bounds = [true, {fits}], permutation_map = {map}}}"
        return *self._memory(sizes, element), attributes

    def _scalar(self, element: str) -> str:
        return self._define(f"arith.constant {self._number(element)} : {element}")

    def _number(self, element: str) -> str:
        return f"{self.random.choice((-1, 0, 1))}{'.0' * element.startswith('f')}"

    def _read(self, shape: Shape, element: str) -> str:
        known, type = self._loaded.setdefault((shape, element), []), _vector(shape, element)
        if known and self._chance(0.3):
            return self.random.choice(known)
        access, memory, attributes = self._place(shape, element, may_repeat=True)
        padding = self._scalar(element)
        value = self._define(
            f"vector.transfer_read {access}, {padding} {attributes} : {memory}, {type}"
        )
        if not self.threads and self._chance(0.15):
            self.lines.append(f"memref.store {self._scalar(element)}, {access} : {memory}")
        known.append(value)
        return value

    def _write(self, value: str, shape: Shape, element: str) -> None:
        if self._chance(0.15):
            value, shape = self._transpose(value, shape, element), shape[::-1]
        access, memory, attributes = self._place(shape, element, may_repeat=False)
        types = f"{_vector(shape, element)}, {memory}"
        self.lines.append(f"vector.transfer_write {value}, {access} {attributes} : {types}")

    def _transpose(self, value: str, shape: Shape, element: str) -> str:
        types = f"{_vector(shape, element)} to {_vector(shape[::-1], element)}"
        return self._define(f"vector.transpose {value}, [1, 0] : {types}")

    def _matrix(self, shape: Shape, element: str) -> str:
        """Its elements are -1, 0 or 1."""
        type, is_float = _vector(shape, element), element.startswith("f")
        match self.random.choice(["read"] * 7 + ["splat", "scalar", "transpose", "product"]):
            case "splat":
                return self._define(f"arith.constant dense<{self._number(element)}> : {type}")
            case "scalar":
                return self._define(
                    f"vector.broadcast {self._scalar(element)} : {element} to {type}"
                )
            case "transpose":
                return self._transpose(self._matrix(shape[::-1], element), shape[::-1], element)
            case "product":
                x, y = self._read(shape, element), self._matrix(shape, element)
                return self._define(f"arith.mul{'f' if is_float else 'i'} {x}, {y} : {type}")
            case _:
                return self._read(shape, element)

    def _contract(self, acc: str, carried: tuple[str, Shape] | None = None) -> str:
        (m, n, k), (factor, total) = self.shape, self.types
        sides = []
        for dims, shape in ((["m", "k"], (m, k)), (["k", "n"], (k, n))):
            order = self.random.choice((1, 1, -1))
            reused = carried is not None and carried[1] == shape[::order]
            value = carried[0] if reused else self._matrix(shape[::order], factor)
            type = _vector(shape[::order], factor)
            if factor == "i8":
                wide, sign = _vector(shape[::order], total), self.random.choice("sssu")
                value, type = self._define(f"arith.ext{sign}i {value} : {type} to {wide}"), wide
            sides.append((value, type, ", ".join(dims[::order])))
        (a, left, first), (b, right, second) = sides[:: self.random.choice((1, 1, 1, -1))]
        maps = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in (first, second, "m, n"))
        kind = "add" if not self._chance(self.risk) else "maxsi" if total == "i32" else "maxnumf"
        return self._define(
            f'vector.contract {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel",'
            f' "reduction"], kind = #vector.kind<{kind}>}} {a}, {b}, {acc}'
            f" : {left}, {right} into {_vector((m, n), total)}"
        )

    def _region(self, *values: str, types: str, loaded: dict, closing: str = "}") -> None:
        self.lines += [f"scf.yield {', '.join(values)} : {types}", closing]
        self._loaded = {key: list(values) for key, values in loaded.items()}

    def _sum(self, depth: int) -> str:
        (m, n, k), (factor, total) = self.shape, self.types
        type = _vector((m, n), total)
        acc = self._sum(depth - 1) if depth and self._chance(0.5) else self._matrix((m, n), total)
        match self.random.choice(("contract", "contract", "for", "if")):
            case "for":
                shape = self.random.choice(((m, k), (n, k)))
                first, types = self._matrix(shape, factor), f"{_vector(shape, factor)}, {type}"
                name, outer = f"%v{len(self.lines)}", {k: list(v) for k, v in self._loaded.items()}
                self.lines.append(
                    f"{name}:2 = scf.for {name}_i = %c0 to %c2 step %c1"
                    f" iter_args({name}_x = {first}, {name}_acc = {acc}) -> ({types}) {{"
                )
                following = self._contract(f"{name}_acc", (f"{name}_x", shape))
                self._region(self._matrix(shape, factor), following, types=types, loaded=outer)
                value = f"{name}#1"
            case "if":
                flag = self._define(f"arith.constant {self.random.choice(('true', 'false'))}")
                outer = {k: list(v) for k, v in self._loaded.items()}
                value = self._define(f"scf.if {flag} -> {type} {{")
                self._region(self._contract(acc), types=type, loaded=outer, closing="} else {")
                self._region(acc, types=type, loaded=outer)
            case _:
                value = self._contract(acc)
        if self._chance(0.4):
            floats = ("addf", "subf", "mulf", "maximumf", "minimumf")
            op = self.random.choice(("addi", "subi", "muli") if total == "i32" else floats)
            value = self._define(f"arith.{op} {value}, {self._matrix((m, n), total)} : {type}")
        if self._chance(self.risk):
            value = self._define(f"math.abs{total[0]} {value} : {type}")
        return value


def _spell(sizes, element: str) -> str:
    return "".join(f"{size}x" for size in sizes) + element


def _vector(shape: Shape, element: str) -> str:
    return f"vector<{_spell(shape, element)}>"
