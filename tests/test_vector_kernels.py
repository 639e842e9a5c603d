"""Kinds of vector and matrix kernels that the random ones leave out."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import xdsl_mma
from xdsl_mma.runtime._machine_code import validate

MAPS = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in ("m, k", "n, k", "m, n"))
PRODUCT = f'{{indexing_maps = [{MAPS}], iterator_types = ["parallel", "parallel", "reduction"]}}'


def compiled(text, target="sm_80", **keywords):
    with warnings.catch_warnings(action="ignore", category=xdsl_mma.Remark):
        return xdsl_mma.compile(text, target=target, **keywords)


@pytest.mark.parametrize(
    ("layout", "view"),
    [
        ("(i, j) -> (i, j)", np.s_[:]),
        ("(i, j) -> (i * 24 + j)", np.s_[:, :16]),
        ("(i, j) -> ((i * 12 + j) * 2)", np.s_[:, ::2]),
        ("(i, j)[s] -> (i * 24 + j + s)", np.s_[:, 3:19]),
    ],
)
def test_an_affine_layout_is_read_as_strides(layout, view):
    memory = f"memref<8x8xf32, affine_map<{layout}>>"
    program = compiled(f"""
    func.func @f(%x: {memory}) -> vector<8x8xf32> {{
      %0 = arith.constant 0 : index
      %pad = arith.constant 0.0 : f32
      %v = vector.transfer_read %x[%0, %0], %pad : {memory}, vector<8x8xf32>
      return %v : vector<8x8xf32>
    }}""")
    x = np.arange(8 * 24, dtype=np.float32).reshape(8, 24)[view][:, :8]
    x = x.copy() if layout.endswith("(i, j)") else x
    np.testing.assert_array_equal(program.run(x)[0], x)


def test_a_tiled_layout_is_refused():
    memory = "memref<8xf32, affine_map<(i) -> (i floordiv 4 + i mod 4 * 2)>>"
    text = f"""func.func @f(%x: {memory}, %i: index) -> f32 {{
      %v = memref.load %x[%i] : {memory}
      return %v : f32
    }}"""
    with pytest.raises(xdsl_mma.CompileError, match=r":1:1: .* layout of strides"):
        compiled(text)


@pytest.mark.parametrize("extension", [None, "extsi", "extui"])
def test_nibbles_multiply_on_tensor_cores(extension):
    tile, wide, sums = "vector<16x32xi4>", "vector<16x32xi32>", "vector<16x16xi32>"
    factor, type = ("%wide", wide) if extension else ("%a", tile)
    program = compiled(f"""
    func.func @f(%a: {tile}, %c: {sums}) -> {sums} {{
      %wide = arith.{extension or "extsi"} %a : {tile} to {wide}
      %d = vector.contract {PRODUCT} {factor}, {factor}, %c : {type}, {type} into {sums}
      return %d : {sums}
    }}""")
    assert "mma.sync" in program.kernels[0].text
    a, c = np.random.default_rng(0).integers(-8, 8, (16, 32)), np.ones((16, 16), np.int32)
    numbers = a % 16 if extension == "extui" else a
    (d,) = program.run(a.astype(ml_dtypes.int4), c)
    np.testing.assert_array_equal(d, numbers @ numbers.T + 1)


BODIES = {
    "switch": """
      scf.for %k = %0 to %8 step %1 {
        %r = scf.index_switch %k -> i32
        case 5 { scf.yield %s : i32 }
        case 1 { %a = arith.muli %s, %s : i32
                 scf.yield %a : i32 }
        case 3 { %b = memref.load %x[%1] : !m
                 scf.yield %b : i32 }
        default { %c = arith.constant -1 : i32
                  scf.yield %c : i32 }
        memref.store %r, %x[%k] : !m
      }""",
    "scopes": """
      %r = scf.execute_region -> i32 {
        memref.alloca_scope { memref.store %s, %x[%0] : !m }
        scf.yield %s : i32
      }
      memref.store %r, %x[%1] : !m""",
    "parallel": """
      %r = scf.parallel (%i, %j) = (%0, %1) to (%8, %8) step (%1, %1) init (%s) -> i32 {
        %v = memref.load %x[%j] : !m
        scf.reduce(%v : i32) {
        ^bb0(%a: i32, %b: i32):
          %sum = arith.addi %a, %b : i32
          scf.reduce.return %sum : i32
        }
      }
      scf.parallel (%i) = (%1) to (%8) step (%1) { memref.store %r, %x[%i] : !m }""",
    "affine": """
      %r = affine.for %i = 1 to 8 step 2 iter_args(%sum = %s) -> (i32) {
        %v = affine.load %x[(%i - 4) mod 3] : !m
        %more = arith.addi %sum, %v : i32
        affine.store %more, %x[%i] : !m
        affine.yield %more : i32
      }
      memref.store %r, %x[%0] : !m""",
    "atomics": """
      %a = memref.atomic_rmw addi %s, %x[%1] : (i32, !m) -> i32
      %b = memref.atomic_rmw assign %a, %x[%0] : (i32, !m) -> i32
      %c = memref.atomic_rmw maxs %b, %x[%0] : (i32, !m) -> i32""",
    "table": """
      %t = memref.get_global @table : !m
      memref.copy %t, %x : !m to !m""",
}


@pytest.mark.parametrize("name", BODIES)
def test_rarer_ops(name):
    text = f"""
    !m = memref<8xi32>
    memref.global "private" constant @table : !m = dense<[3, 1, 4, 1, 5, 9, 2, 6]>
    func.func @f(%x: !m, %s: i32) -> !m {{
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %8 = arith.constant 8 : index
      {BODIES[name]}
      %copy = memref.alloc() : !m
      memref.copy %x, %copy : !m to !m
      return %copy : !m
    }}"""
    before = np.arange(20, 12, -1, dtype=np.int32)
    got, expected = before.copy(), before.copy()
    xdsl_mma.interpret(text, expected, 7)
    (copy,) = compiled(text).run(got, 7)
    assert (expected != before).any()
    np.testing.assert_array_equal([got, copy], [expected, expected])


def test_a_carried_tile_is_both_factors_and_padded():
    tile, sums = "vector<16x16xi8>", "vector<16x16xi32>"
    maps = PRODUCT.replace("(n, k)", "(k, n)")
    program = compiled(f"""
    func.func @f(%first: {tile}, %c: {sums}, %0: index, %1: index) -> {sums} {{
      %r:2 = scf.for %k = %0 to %1 step %1 iter_args(%a = %first, %s = %c) -> ({tile}, {sums}) {{
        %d = vector.contract {maps} %a, %a, %s : {tile}, {tile} into {sums}
        scf.yield %a, %d : {tile}, {sums}
      }}
      return %r#1 : {sums}
    }}""")
    a, c = np.random.default_rng(0).integers(-128, 128, (16, 16)), np.ones((16, 16), np.int32)
    np.testing.assert_array_equal(program.run(a.astype(np.int8), c, 0, 1)[0], a @ a + 1)


@pytest.mark.parametrize("column", [1, 8])
def test_tma_needs_an_aligned_first_column(column):
    tile, sums = "vector<64x16xf16>", "vector<64x64xf32>"
    program = compiled(
        f"""
    func.func @f(%a: {tile}, %y: memref<64x80xf32>) {{
      %0 = arith.constant 0 : index
      %j = arith.constant {column} : index
      %c = arith.constant dense<0.0> : {sums}
      %d = vector.contract {PRODUCT} %a, %a, %c : {tile}, {tile} into {sums}
      vector.transfer_write %d, %y[%0, %j] : {sums}, memref<64x80xf32>
      return
    }}""",
        "sm_90a",
    )
    assert ("cp.async.bulk.tensor" in program.kernels[0].text) == (column == 8)
    a, y = np.random.default_rng(0).integers(-2, 3, (64, 16)), np.zeros((64, 80), np.float32)
    program.run(a.astype(np.float16), y)
    np.testing.assert_array_equal(y[:, column : column + 64], a @ a.T)


@pytest.mark.tools
def test_a_loop_that_never_runs_leaves_constants_in_registers():
    program = compiled("""
    !v = vector<256xf16>
    func.func @f(%x: !v) -> !v {
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %twos = arith.constant dense<2.0> : !v
      %r = scf.for %k = %0 to %0 step %1 iter_args(%a = %twos) -> !v { scf.yield %x : !v }
      %y = arith.mulf %x, %r : !v
      return %y : !v
    }""")
    validate(program.kernels[0], "sm_80")
    x = np.arange(256, dtype=np.float16)
    np.testing.assert_array_equal(program.run(x)[0], 2 * x)
