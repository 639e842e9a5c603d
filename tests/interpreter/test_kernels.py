"""Grids, threads and matrix instructions."""

# ruff: noqa: E501

import shutil
import subprocess

import numpy as np
import pytest

from xdsl_mma import CompileError, interpret

RANDOM = np.random.default_rng(0)
SHARED = "#gpu.address_space<workgroup>"


def kernel(arguments, body, *, grid=1, threads=1, shared=""):
    return f"""gpu.module @m {{ gpu.func @k({arguments}) {shared} kernel attributes
      {{known_grid_size = array<i32: {grid}, 1, 1>, known_block_size = array<i32: {threads}, 1, 1>}} {{
      {body}
      gpu.return
    }} }}"""


def test_a_host_function_launches_block_level_kernels_once_per_block():
    source = """module attributes {gpu.container_module} {
      gpu.module @m { gpu.func @k(%flat: memref<?xindex>) kernel {
        %b = gpu.block_id y
        %old = memref.load %flat[%b] : memref<?xindex>
        %new = arith.addi %old, %b : index
        memref.store %new, %flat[%b] : memref<?xindex>
        gpu.return
      } }
      func.func @k(%m: memref<2x2xindex>, %n: index) {
        %c1 = arith.constant 1 : index
        %c64 = arith.constant 64 : index
        %flat = tile.flatten %m : memref<2x2xindex> to memref<?xindex>
        gpu.launch_func @m::@k blocks in (%c1, %n, %c1) threads in (%c64, %c1, %c1) args(%flat : memref<?xindex>)
        return
      }
    }"""
    memory = np.full((2, 2), 10)
    interpret(source, memory, 3)
    assert memory.tolist() == [[10, 11], [12, 10]]


def test_threads_meet_at_barriers_and_shuffles():
    buffer = f"memref<64xi32, {SHARED}>"
    source = kernel(
        "%m: memref<128xi32>",
        f"""%t = gpu.thread_id x
        %g = gpu.global_id x
        %c63 = arith.constant 63 : index
        %one = arith.constant 1 : i32
        %width = arith.constant 32 : i32
        %x = memref.load %m[%g] : memref<128xi32>
        memref.store %x, %s[%t] : {buffer}
        gpu.barrier
        %opposite = arith.subi %c63, %t : index
        %y = memref.load %s[%opposite] : {buffer}
        %z, %valid = gpu.shuffle down %y, %one, %width : i32
        memref.store %z, %m[%g] : memref<128xi32>""",
        grid=2,
        threads=64,
        shared=f"workgroup(%s: {buffer})",
    )
    memory = np.arange(128, dtype=np.int32)
    warps = memory.reshape(2, 64)[:, ::-1].reshape(4, 32)
    interpret(source, memory)
    np.testing.assert_array_equal(memory, warps[:, [*range(1, 32), 31]].ravel())


def test_a_shuffle_that_some_lanes_miss_is_an_error():
    body = """%lane = gpu.lane_id
    %c3 = arith.constant 3 : index
    %few = arith.cmpi ult, %lane, %c3 : index
    scf.if %few {
      %y, %valid = gpu.shuffle xor %x, %x, %x : i32
    }"""
    with pytest.raises(CompileError, match=r":7:7: error: gpu\.shuffle: thread 0 waits here"):
        interpret(kernel("%x: i32", body, threads=32), 1)


@pytest.mark.parametrize("per_thread", ["", "%lane = gpu.lane_id"])
def test_fragments_are_loaded_multiplied_and_stored_once_per_subgroup(per_thread):
    a, b, c = (
        f'!gpu.mma_matrix<16x16x{t}, "{role}Op">' for t, role in zip(("ui8", "si8", "i32"), "ABC")
    )
    source = kernel(
        "%x: memref<16x20xi8>, %y: memref<16x16xi32>",
        f"""{per_thread}
        %c0 = arith.constant 0 : index
        %c4 = arith.constant 4 : index
        %a = gpu.subgroup_mma_load_matrix %x[%c0, %c4] {{leadDimension = 20 : index, transpose}} : memref<16x20xi8> -> {a}
        %b = gpu.subgroup_mma_load_matrix %x[%c4, %c0] {{leadDimension = 0 : index}} : memref<16x20xi8> -> {b}
        %c = gpu.subgroup_mma_load_matrix %y[%c0, %c0] {{leadDimension = 16 : index}} : memref<16x16xi32> -> {c}
        %d = gpu.subgroup_mma_compute %a, %b, %c : {a}, {b} -> {c}
        %e = gpu.subgroup_mma_elementwise addi %d, %c : ({c}, {c}) -> {c}
        gpu.subgroup_mma_store_matrix %e, %y[%c0, %c0] {{leadDimension = 16 : index, transpose}} : {c}, memref<16x16xi32>""",
        threads=32,
    )
    x, y = (
        RANDOM.integers(-128, 128, (16, 20), np.int8),
        RANDOM.integers(9, size=(16, 16), dtype="i"),
    )
    expected = x[:, 4:].T.astype(np.uint8).astype(int) @ np.tile(x[4, :16], (16, 1)) + 2 * y
    interpret(source, x, y)
    np.testing.assert_array_equal(y, expected.T)


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="mlir-opt-22 is not installed")
@pytest.mark.parametrize(
    ("element", "total", "k", "turned"),
    [("f16", "f32", 16, False), ("f16", "f16", 16, True), ("i8", "i32", 32, False), ("f32", "f32", 8, False)],
)  # fmt: skip
def test_what_mlir_spreads_over_a_warp_is_still_the_product(element, total, k, turned):
    square, result = f"memref<32x32x{element}, {SHARED}>", f"memref<16x8x{total}>"
    a, b, c = f"vector<16x{k}x{element}>", f"vector<8x{k}x{element}>", f"vector<16x8x{total}>"
    inside = "in_bounds = [true, true]"
    source = f"""func.func @f(%x: {square}, %y: {result}, %p: {element}, %q: {total}) {{
      %c0 = arith.constant 0 : index
      %c16 = arith.constant 16 : index
      %a = vector.transfer_read %x[%c0, %c0], %p {{{inside}}} : {square}, {a}
      %b = vector.transfer_read %x[%c16, %c0], %p {{{inside},
        permutation_map = affine_map<(i, j) -> ({"j, i" if turned else "i, j"})>}} : {square}, {b}
      %c = vector.transfer_read %y[%c0, %c0], %q {{{inside}}} : {result}, {c}
      %d = vector.contract {{iterator_types = ["parallel", "parallel", "reduction"], indexing_maps =
        [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]}}
        %a, %b, %c : {a}, {b} into {c}
      vector.transfer_write %d, %y[%c0, %c0] {{{inside}}} : {c}, {result}
      return
    }}"""
    command = ["mlir-opt-22", "--convert-vector-to-gpu=use-nvgpu=true"]
    spread = subprocess.check_output(command, input=source, text=True)
    assert "nvgpu.mma.sync" in spread and "nvgpu.ldmatrix" in spread
    x, y = (
        RANDOM.integers(-4, 5, shape).astype(f"{type[0]}{int(type[1:]) // 8}")
        for shape, type in (((32, 32), element), ((16, 8), total))
    )
    expected = x[:16, :k].astype(float) @ (x[16:, :8] if turned else x[16:24, :k].T) + y
    interpret(spread, x, y, 0, 0)
    np.testing.assert_array_equal(y, expected)


def test_an_asynchronous_copy_fills_with_zeros():
    buffer = f"memref<8xf16, {SHARED}>"
    source = f"""func.func @f(%x: memref<5xf16>, %s: {buffer}, %from: index, %n: index) {{
      %c0 = arith.constant 0 : index
      %copy = nvgpu.device_async_copy %x[%from], %s[%c0], 8, %n : memref<5xf16> to {buffer}
      %group = nvgpu.device_async_create_group %copy
      nvgpu.device_async_wait %group
      return
    }}"""
    x, shared = np.float16([1, 2, 3, 4, 5]), np.ones(8, np.float16)
    interpret(source, x, shared, 2, 3)
    assert shared.tolist() == [3, 4, 5, 0, 0, 0, 0, 0]
    with pytest.raises(CompileError, match="out of bounds"):
        interpret(source, x, shared, 2, 4)
