"""What MLIR's CPU back end cannot judge: arguments, errors, rounding, scalable vectors, tiles."""

# ruff: noqa: E501

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import xdsl_mma
from xdsl_mma import CompileError, interpret

RANDOM = np.random.default_rng(0)
DOUBLE = """func.func @double(%m: {0}) {{
  linalg.add ins(%m, %m : {0}, {0}) outs(%m : {0})
  return
}}"""


def function(signature, body):
    return f"func.func @f{signature} {{\n{body}\n}}"


def test_a_strided_view_is_updated_in_place_and_its_gaps_are_not():
    storage = np.arange(24, dtype=np.float32).reshape(4, 6)
    expected = storage.copy()
    expected[1:3, ::2] *= 2
    assert (
        interpret(DOUBLE.format("memref<2x?xf32, strided<[?, 2], offset: 6>>"), storage[1:3, ::2])
        == ()
    )
    np.testing.assert_array_equal(storage, expected)


def test_a_dense_memref_takes_an_array_in_any_order():
    array = np.arange(6).astype(ml_dtypes.float8_e5m2).reshape(2, 3).T
    interpret(DOUBLE.format("memref<3x2xf8E5M2>"), array)
    assert array.astype(int).tolist() == [[0, 6], [2, 8], [4, 10]]


def test_scalars_may_be_python_numbers_and_results_are_the_callers_own():
    source = function(
        "(%x: f16, %n: i8, %t: tensor<2xi32>) -> (f16, i8, tensor<2xi32>)",
        "return %x, %n, %t : f16, i8, tensor<2xi32>",
    )
    given = np.int32([1, 2])
    x, n, t = interpret(source, 0.1, 200, given)
    assert (x.dtype, x, n.dtype, n) == (np.float16, np.float16(0.1), np.int8, -56)
    assert t.tolist() == [1, 2] and not np.shares_memory(t, given)


@pytest.mark.parametrize(
    ("type", "arrays", "message"),
    [
        ("memref<2xf32>", [], "takes 1 arguments, but got 0"),
        (
            "memref<2xf32>",
            [np.ones(2)],
            "argument 0 is a memref<2xf32>, but the array holds float64",
        ),
        ("memref<2x?xf32>", [np.ones((3, 2), "f")], r"the shape \[3, 2\]"),
        ("memref<2xf32, strided<[3]>>", [np.ones(2, "f")], r"strides are \[1\] elements"),
        ("memref<2xf32>", [np.broadcast_to(np.float32(1), 2)], "read-only"),
        ("memref<2xf32>", [[[1], 2]], "not an array"),
    ],
)
def test_wrong_arguments(type, arrays, message):
    with pytest.raises(CompileError, match=rf"^<string>:\d:\d: error: .*{message}"):
        interpret(DOUBLE.format(type), *arrays)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("%x = memref.load %m[%i] : memref<4xf32>", "memref.load: out of bounds: index 5"),
        ("%x = memref.load %m[%minus] : memref<4xf32>", "index -1 in dimension 0"),
        ("%x = vector.load %m[%one] : memref<4xf32>, vector<4xf32>", "index 4 in dimension 0"),
        (
            "%x = vector.transfer_read %m[%one], %pad {in_bounds = [true]} : memref<4xf32>, vector<4xf32>",
            "index 4",
        ),
        (
            "%x = memref.subview %m[%one] [4] [1] : memref<4xf32> to memref<4xf32, strided<[1], offset: ?>>",
            "index 4",
        ),
        ("scf.for %k = %one to %i step %minus {}", "the step is -1"),
        ('%x = "test.op"() : () -> f32', "test.op: the interpreter does not know this op"),
        ("func.call @f(%m, %i, %one, %minus, %pad) : (memref<4xf32>, index, index, index, f32) -> ()", "nest too deeply"),
    ],
)  # fmt: skip
def test_faults_name_their_place(op, message):
    source = function(
        "(%m: memref<4xf32>, %i: index, %one: index, %minus: index, %pad: f32)", f"{op}\nreturn"
    )
    line = 1 if "call" in op else 2
    with pytest.raises(CompileError, match=f"^<string>:{line}:1: error: .*{message}"):
        interpret(source, np.zeros(4, "f"), 5, 1, -1, 0.0)


def test_choosing_the_function():
    def constant(name, n):
        return f"func.func {name}() -> i32 {{\n%c = arith.constant {n} : i32\nreturn %c : i32\n}}\n"

    source = constant("@a", 1) + constant("private @b", 2)
    assert interpret(source) == (1,) and interpret(source, function="b") == (2,)
    with pytest.raises(CompileError, match=r"several functions; .*: a, c"):
        interpret(source + constant("@c", 3))
    with pytest.raises(CompileError, match="no function 'z'"):
        interpret(source, function="z")


MATMUL = function(
    "(%a: memref<?x?xf16>, %b: memref<?x?xf16>, %c: memref<?x?xf16>)",
    "linalg.matmul ins(%a, %b : memref<?x?xf16>, memref<?x?xf16>) outs(%c : memref<?x?xf16>)\nreturn",
)


def test_a_contraction_rounds_once_and_a_reduction_at_every_step():
    ones, total = np.ones((1, 3000), np.float16), np.zeros((1, 1), np.float16)
    interpret(MATMUL, ones, ones.T, total)
    reduction = function(
        "(%v: vector<3000xf16>) -> f16",
        "%s = vector.reduction <add>, %v : vector<3000xf16> into f16\nreturn %s : f16",
    )
    assert (total.item(), *interpret(reduction, ones[0])) == (3000, 2048)


def test_a_contraction_never_holds_all_its_products():
    a, b = RANDOM.integers(-2, 3, (2, 256, 256)).astype(np.float16)
    c, module = np.zeros_like(a), xdsl_mma.parse(MATMUL)
    tracemalloc.start()
    interpret(module, a, b, c)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))
    assert peak < 256**3


def test_dynamic_sizes_must_agree_and_may_be_zero():
    a, c = np.ones((2, 0), np.float16), np.ones((2, 2), np.float16)
    interpret(MATMUL, a, a.T, c)
    assert (c == 1).all()
    with pytest.raises(
        CompileError, match="operand 1 has size 2, but an earlier operand makes it 0"
    ):
        interpret(MATMUL, a, c, c)


def test_narrowing_rounds_once_in_the_mode_asked_for():
    def narrowed(x, mode=""):
        body = f"%y = arith.truncf %x {mode} : f64 to bf16\nreturn %y : bf16"
        return float(interpret(function("(%x: f64) -> bf16", body), x)[0])

    step = 2**-7
    assert narrowed(1 + step / 2 + 2**-40) == 1 + step
    modes = "to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"
    assert [narrowed(-1 - step / 2, mode) for mode in modes] == [-1, -1 - step, -1, -1, -1 - step]


@pytest.mark.parametrize("vscale", [1, 3])
def test_scalable_vectors(vscale):
    source = function(
        "(%m: memref<10xindex>) -> (index, vector<[4]xi1>)",
        """%c1 = arith.constant 1 : index
        %ones = arith.constant dense<1> : vector<[4]xindex>
        %steps = vector.step : vector<[4]xindex>
        %sum = arith.addi %steps, %ones : vector<[4]xindex>
        vector.transfer_write %sum, %m[%c1] : vector<[4]xindex>, memref<10xindex>
        %scale = vector.vscale
        %all = vector.constant_mask [4] : vector<[4]xi1>
        return %scale, %all : index, vector<[4]xi1>""",
    )
    memory = np.zeros(10, np.int64)
    scale, mask = interpret(source, memory, vscale=vscale)
    assert scale == vscale and mask.tolist() == [True] * 4 * vscale
    assert memory.tolist() == [i if i <= 4 * vscale else 0 for i in range(10)]


@pytest.mark.parametrize(("kind", "combine"), [("add", np.sum), ("maximumf", np.max)])
def test_a_masked_contraction_skips_its_masked_terms(kind, combine):
    source = function(
        "(%a: vector<2x4xf32>, %b: vector<4xf32>, %c: vector<2xf32>, %m: vector<2x4xi1>) -> vector<2xf32>",
        f"""%r = vector.mask %m {{ vector.contract {{kind = #vector.kind<{kind}>,
          indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
          iterator_types = ["parallel", "reduction"]}} %a, %b, %c
          : vector<2x4xf32>, vector<4xf32> into vector<2xf32> }} : vector<2x4xi1> -> vector<2xf32>
        return %r : vector<2xf32>""",
    )
    a, b = np.float32([[-1, -2, np.nan, 8], [-3, 9, np.inf, -1]]), np.float32([2, 1, 1, 3])
    (result,) = interpret(source, a, b, np.float32([-9, -1]), a < 0)
    assert result.tolist() == [combine([-9, -2, -2]), combine([-1, -6, -3])]


def test_softmax():
    type = "tensor<3x5xf32>"
    body = f"%y = linalg.softmax dimension(0) ins(%x : {type}) outs(%x : {type}) -> {type}"
    x = RANDOM.standard_normal((3, 5)).astype("f")
    (y,) = interpret(function(f"(%x: {type}) -> {type}", f"{body}\nreturn %y : {type}"), x + 200)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(0), rtol=1e-4)


def test_tiles_follow_their_maps_and_guards():
    source = function(
        "(%m: memref<5xi32>, %out: memref<3x2xi32>, %s: index, %pad: i32) -> vector<2x3xindex>",
        """%t = tile.read %m[%s] at affine_map<(i, j)[s] -> (2 * i + j - s)>
          where affine_map<(i, j)[s] -> (2 * i + j - s)> else %pad : i32 : memref<5xi32>, vector<2x3xi32>
        tile.write %t, %out[] at affine_map<(i, j) -> (j, i)> where affine_map<(i, j) -> (2 - i - j)>
          : vector<2x3xi32>, memref<3x2xi32>
        %i = tile.index [%s] at affine_map<(i, j)[s] -> (10 * i + s)> : vector<2x3xindex>
        return %i : vector<2x3xindex>""",
    )
    out = np.zeros((3, 2), np.int32)
    (index,) = interpret(source, np.int32([10, 11, 12, 13, 14]), out, 1, 7)
    assert out.tolist() == [[7, 11], [10, 12], [11, 0]]
    assert index.tolist() == [[1] * 3, [11] * 3]
