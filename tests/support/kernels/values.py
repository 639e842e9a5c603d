"""Random work on tiles. All sums stay exact, so their order cannot change a result."""

from dataclasses import replace

import numpy as np
from support.kernels.memory import Memory
from support.kernels.writer import Shape, Tile, literal, vector

EXACT = {"f16": 1 << 11, "bf16": 1 << 8, "f32": 1 << 24, "f64": 1 << 24}
"""Every whole number up to this is a value of the type."""
_WIDTH = {"i8": 8, "f16": 16, "bf16": 16, "f32": 32, "i32": 32, "f64": 64}


class Values(Memory):
    def apply(self, op: str, *operands: Tile, bound: int = 0) -> Tile:
        names, first = ", ".join(operand.name for operand in operands), operands[0]
        bound = bound or max(operand.bound for operand in operands)
        return replace(first, name=self.define(f"{op} {names} : {first.type}"), bound=bound)

    def become(self, op: str, tile: Tile, extra: str = "", **changes) -> Tile:
        """For an op that is spelled with the types before and after."""
        new = replace(tile, **changes)
        types = f"{tile.type} to {new.type}"
        return replace(new, name=self.define(f"{op} {tile.name}{extra} : {types}"))

    def splat(self, number: int, like: Tile) -> Tile:
        name = self.define(f"arith.constant dense<{literal(number, like.element)}> : {like.type}")
        return replace(like, name=name, bound=max(1, abs(number)))

    def within(self, tile: Tile, bound: int) -> Tile:
        if not tile.is_float or tile.bound <= bound:
            return tile
        tile = self.apply("arith.minimumf", tile, self.splat(bound, tile))
        return self.apply("arith.maximumf", tile, self.splat(-bound, tile), bound=bound)

    def cast(self, tile: Tile, element: str) -> Tile:
        if element == tile.element:
            return tile
        if tile.is_float != ("f" in element):
            if tile.is_float:
                return self.become("arith.fptosi", self.within(tile, 100), element=element)
            small = self.apply("arith.remsi", tile, self.splat(7, tile))
            return self.become("arith.sitofp", small, element=element, bound=7)
        if _WIDTH[element] == _WIDTH[tile.element]:
            return self.cast(self.cast(tile, "f32"), element)
        wider = _WIDTH[element] > _WIDTH[tile.element]
        if not tile.is_float:
            op = self.pick("extsi", "extsi", "extui") if wider else "trunci"
            return self.become(f"arith.{op}", tile, element=element)
        op = "arith.extf" if wider else "arith.truncf"
        return self.become(op, self.within(tile, EXACT[element]), element=element)

    def transpose(self, tile: Tile) -> Tile:
        return self.become("vector.transpose", tile, ", [1, 0]", shape=tile.shape[::-1])

    def spread(self, line: Tile, shape: Shape, axis: int) -> Tile:
        """The matrix that has `line` along `axis`."""
        if axis == 1:
            return self.become("vector.broadcast", line, shape=shape)
        if self.chance(0.5):
            return self.transpose(self.become("vector.broadcast", line, shape=shape[::-1]))
        column = self.become("vector.shape_cast", line, shape=(shape[0], 1))
        return self.become("vector.broadcast", column, shape=shape)

    def matrix(self, shape: Shape, element: str) -> Tile:
        """One that no product goes into."""
        like = Tile("", shape, element)
        known = [t for t in self.tiles if (t.shape, t.element) == (shape, element)]
        if known and self.chance(0.3):
            return self.pick(*known)
        if self.risky(0.6):
            return self._odd_matrix(like)
        match self.pick(*["read"] * 8, "splat", "scalar", "transpose", "product"):
            case "splat":
                self.tiles.append(self.splat(self.pick(-1, 0, 1), like))
                return self.tiles[-1]
            case "scalar":
                scalar = f"{self.scalar(element)} : {element}"
                return replace(like, name=self.define(f"vector.broadcast {scalar} to {like.type}"))
            case "transpose":
                return self.transpose(self.matrix(shape[::-1], element))
            case "product":
                op = "arith.mulf" if like.is_float else "arith.muli"
                return self.apply(op, self.matrix(shape, element), self.read(shape, element))
        return self.read(shape, element)

    def _odd_matrix(self, like: Tile) -> Tile:
        (rows, columns), element = like.shape, like.element
        match self.pick("line", "line", "cast", "table", "part", "patch", "reshape", "steps"):
            case "line":
                axis = self.pick(0, 1)
                return self.spread(self.read((like.shape[axis],), element), like.shape, axis)
            case "cast":
                return self.cast(self.read(like.shape, self.pick("i8", "f16", "f32")), element)
            case "table" if rows * columns <= 512:
                numbers = [literal(self.pick(-1, 0, 1), element) for _ in range(rows * columns)]
                table = str(np.reshape(numbers, like.shape).tolist()).replace("'", "")
                return replace(
                    like, name=self.define(f"arith.constant dense<{table}> : {like.type}")
                )
            case "part":
                corner = [self.pick(0, 3, 8), self.pick(0, 8)]
                whole = self.read((rows + corner[0], columns + corner[1]), element)
                part = f" {{offsets = {corner}, sizes = {[rows, columns]}, strides = [1, 1]}}"
                return self.become("vector.extract_strided_slice", whole, part, shape=like.shape)
            case "patch":
                sizes = tuple(self.random.randint(1, size) for size in like.shape)
                corner = [self.random.randint(0, all - own) for all, own in zip(like.shape, sizes)]
                patch, whole = self.read(sizes, element), self.read(like.shape, element)
                name = self.define(
                    f"vector.insert_strided_slice {patch.name}, {whole.name} {{offsets = {corner},"
                    f" strides = [1, 1]}} : {patch.type} into {like.type}"
                )
                return replace(like, name=name)
            case "reshape":
                other = self.read(self.pick((rows * columns,), (columns, rows)), element)
                return self.become("vector.shape_cast", other, shape=like.shape)
        axis = self.pick(0, 1)
        line = like.shape[axis : axis + 1]
        steps = Tile(self.define(f"vector.step : {vector(line, 'index')}"), line, "index")
        steps = self.become("arith.index_cast", steps, element="i32")
        return self.spread(self.cast(steps, element), like.shape, axis)

    def reduce(self, tile: Tile, axis: int) -> Tile:
        """The line that is left when `axis` is summed up, or its largest or smallest taken."""
        kinds = ("maximumf", "minnumf") if tile.is_float else ("maxsi", "minui", "xor")
        kind, tile = self.pick("add", "add", *kinds), self.within(tile, 2)
        start = self.read((tile.shape[1 - axis],), tile.element)
        name = self.define(
            f"vector.multi_reduction <{kind}>, {tile.name}, {start.name} [{axis}]"
            f" : {tile.type} to {start.type}"
        )
        return replace(start, name=name, bound=1 + tile.bound * tile.shape[axis])

    def combine(self, tile: Tile, other: Tile, op: str) -> Tile:
        """An op of `arith` on two tiles, which are first made small enough."""
        if not tile.is_float:
            return self.apply(f"arith.{op}", tile, other)
        if op == "mulf":
            tile, other = self.within(tile, EXACT[tile.element] // 8), self.within(other, 8)
            return self.apply("arith.mulf", tile, other, bound=tile.bound * other.bound)
        tile, other = (self.within(t, EXACT[tile.element] // 2) for t in (tile, other))
        return self.apply(f"arith.{op}", tile, other, bound=tile.bound + other.bound)

    def epilogue(self, tile: Tile) -> Tile:
        if self.risky(2):
            return self._odd_epilogue(tile)
        if tile.is_float and self.chance(0.15):
            return self.apply("arith.negf", tile)
        floats, integers = (
            ("addf", "subf", "mulf", "maximumf", "minimumf"),
            ("addi", "subi", "muli"),
        )
        operands = [tile, self.matrix(tile.shape, tile.element)][:: self.pick(1, 1, -1)]
        return self.combine(*operands, self.pick(*(floats if tile.is_float else integers)))

    def _odd_epilogue(self, tile: Tile) -> Tile:
        suffix = "f" if tile.is_float else "i"
        match self.pick("abs", "binary", "select", "mask", "normalise", "cast", "row", "symmetric"):
            case "abs":
                return self.apply(f"math.abs{suffix}", tile)
            case "binary":
                ops = (
                    ("maxnumf", "minnumf") if tile.is_float else ("maxsi", "minui", "andi", "xori")
                )
                return self.combine(tile, self.matrix(tile.shape, tile.element), self.pick(*ops))
            case "select" | "mask" as choice:
                other = self.matrix(tile.shape, tile.element)
                relation = self.pick("ogt", "une") if tile.is_float else self.pick("sgt", "ult")
                if choice == "mask":
                    mask = self.mask(tile.shape)
                else:
                    mask = self.apply(f"arith.cmp{suffix} {relation},", tile, other).name
                types = f"{vector(tile.shape, 'i1')}, {tile.type}"
                name = self.define(f"arith.select {mask}, {tile.name}, {other.name} : {types}")
                return replace(tile, name=name, bound=max(tile.bound, other.bound))
            case "normalise":
                axis = self.pick(0, 1, 1)
                line = self.spread(self.reduce(tile, axis), tile.shape, 1 - axis)
                return self.combine(tile, line, f"sub{suffix}")
            case "row":
                row = replace(tile, shape=tile.shape[1:])
                source, target = (self.random.randrange(tile.shape[0]) for _ in range(2))
                source, target = (self.pick(at, at, self.index(at, 1)) for at in (source, target))
                name = self.define(
                    f"vector.extract {tile.name}[{source}] : {row.type} from {tile.type}"
                )
                name = self.define(
                    f"vector.insert {name}, {tile.name}[{target}] : {row.type} into {tile.type}"
                )
                return replace(tile, name=name)
            case "symmetric" if tile.shape[0] == tile.shape[1]:
                return self.combine(tile, self.transpose(tile), f"add{suffix}")
        return self.cast(self.cast(tile, self.pick("f16", "f32", "i8", "i32")), tile.element)

    def rounded(self, tile: Tile) -> Tile:
        """A function whose results are not whole numbers."""
        tile = self.within(tile if tile.element == "f16" else self.cast(tile, "f32"), 8)
        op = self.pick("math.tanh", "math.exp", "math.erf", "math.cos", "arith.divf")
        return self.apply(op, tile, *[self.splat(3, tile)] * (op == "arith.divf"))
