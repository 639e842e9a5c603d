"""Random programs of short vectors keep their meaning through `convert-vector-to-spirv`."""

import random

import numpy as np
import pytest
from support.thread_kernels import DTYPES, differences, interpreted, kernel, on_device

import xdsl_mma
from xdsl_mma.transforms import ConvertVectorToSPIRVPass

KINDS = {
    "f": ["add", "mul", "maximumf", "minimumf", "maxnumf", "minnumf"],
    "i": ["add", "mul", "and", "or", "xor", "maxsi", "minsi", "maxui", "minui"],
}


def program(rng, type):
    """The body of a kernel that stores every scalar and vector it makes, and its arrays."""
    lines, vectors, end = [], [], 0

    def of(length):
        return f"vector<{length}x{type}>"

    def made(text, length=None):
        nonlocal end
        name = f"%v{len(lines)}"
        lines.append(f"{name} = {text}")
        if length:
            vectors.append((name, length))
            lines.append(f"vector.store {name}, %a1[%c{end}] : !a1, {of(length)}")
        else:
            lines.append(f"memref.store {name}, %a1[%c{end}] : !a1")
        end += length or 1
        return name

    for length in range(1, 6):
        made(f"vector.load %a0[%c{rng.randrange(12)}] : !a0, {of(length)}", length)
    scalar = made("memref.load %a0[%c0] : !a0")
    for step in rng.sample(range(10), 10) * 2:
        (v, n), (w, m) = rng.choice(vectors), rng.choice(vectors)
        same, size = rng.choice([name for name, k in vectors if k == n]), rng.randint(1, n)
        at, offset = rng.choice([rng.randrange(n), "%t"]), rng.randint(0, n - size)
        if step == 0:
            scalar = made(f"vector.extract {v}[{at}] : {type} from {of(n)}")
        elif step == 1:
            made(f"vector.insert {scalar}, {v}[{at}] : {type} into {of(n)}", n)
        elif step == 2:
            mask = rng.choices(range(n + m), k=size)
            made(f"vector.shuffle {v}, {w} {mask} : {of(n)}, {of(m)}", size)
        elif step == 3:
            place = f"{{offsets = [{offset}], sizes = [{size}], strides = [1]}}"
            made(f"vector.extract_strided_slice {v} {place} : {of(n)} to {of(size)}", size)
        elif step == 4 and m <= n:
            place = f"{{offsets = [{min(offset, n - m)}], strides = [1]}}"
            made(f"vector.insert_strided_slice {w}, {v} {place} : {of(m)} into {of(n)}", n)
        elif step == 5 and n <= 2:
            made(f"vector.interleave {v}, {same} : {of(n)} -> {of(2 * n)}", 2 * n)
        elif step == 6:
            made(f"vector.broadcast {scalar} : {type} to {of(size)}", size)
        elif step == 7 and type[0] != "i":
            made(f"vector.fma {v}, {same}, {v} : {of(n)}", n)
        else:
            kind, start = rng.choice(KINDS[type.lstrip("b")[0]]), rng.choice(["", f", {scalar}"])
            made(f"vector.reduction <{kind}>, {v}{start} : {of(n)} into {type}")
    # Sums and products of these are exact in any order. No zero has a sign to lose.
    values = [-100, -3, 0, 1, 77, 127] if type[0] == "i" else [1, 1, 1, 1, -1, 1, 1, np.nan]
    data = np.array(rng.choices(values, k=16)).astype(DTYPES[type])
    return "\n".join(lines), [data, np.zeros(end, data.dtype)]


def both_forms(seed, type):
    body, arrays = program(random.Random(seed), type)
    source = kernel(body, arrays)
    module = xdsl_mma.parse(source)
    ConvertVectorToSPIRVPass().apply(xdsl_mma.context(), module)
    module.verify()
    for op in module.walk():
        if op.name.startswith("vector.") and op.name not in ("vector.load", "vector.store"):
            assert "vector<5x" in str(op)
    return source, str(module), arrays


def agree(found, expected):
    return not (differences(found[1], expected[1]) & (found[1] != expected[1])).any()


@pytest.mark.parametrize("type", ["f32", "f16", "bf16", "i32", "i8", "i1"])
def test_the_meaning_stays(type):
    for seed in range(4):
        source, result, arrays = both_forms(seed, type)
        assert agree(interpreted(result, arrays), interpreted(source, arrays)), seed


@pytest.mark.tools
@pytest.mark.parametrize(
    ("type", "target"),
    [("f32", "lavapipe"), ("f16", "sm_80"), ("i8", "lavapipe"), ("i1", "lavapipe")],
)
def test_the_result_compiles_and_runs(type, target):
    source, result, arrays = both_forms(4, type)
    assert agree(on_device(result, arrays, target), interpreted(source, arrays))


@pytest.mark.tools
def test_a_converted_function_compiles():
    module = xdsl_mma.parse("""
    func.func @f(%v: vector<2xf32>, %i: index) -> (vector<1xi32>, index) {
      %w = vector.fma %v, %v, %v : vector<2xf32>
      %x = vector.extract %w[%i] : f32 from vector<2xf32>
      %y = vector.broadcast %x : f32 to vector<1xf32>
      %bits = vector.bitcast %y : vector<1xf32> to vector<1xi32>
      %steps = vector.step : vector<4xindex>
      %sum = vector.reduction <add>, %steps, %i : vector<4xindex> into index
      return %bits, %sum : vector<1xi32>, index
    }""")
    ConvertVectorToSPIRVPass().apply(xdsl_mma.context(), module)
    assert "vector." not in str(module)
    bits, total = xdsl_mma.compile(module, "lavapipe").run(np.array([2, 3], np.float32), 1)
    assert (bits.view(np.float32)[0], total) == (12, 7)


def test_new_ops_keep_the_location():
    module = xdsl_mma.parse("""func.func @f(%v: vector<3xi8>) -> i8 {
      %r = vector.reduction <maxsi>, %v : vector<3xi8> into i8
      return %r : i8
    }""")
    ConvertVectorToSPIRVPass().apply(xdsl_mma.context(), module)
    *new, _ = module.ops.first.body.ops
    assert len(new) > 1 and {op.location.line.data for op in new} == {2}
