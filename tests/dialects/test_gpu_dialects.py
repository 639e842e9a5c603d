"""The verifiers of `gpu` and `nvgpu`, and the Python face of `gpu.func`."""

import re

import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, IndexType, IntegerAttr, MemRefType, f16, i64
from xdsl.dialects.func import Func
from xdsl.parser import Parser

from xdsl_mma.dialects import gpu, nvgpu

ALIASES = """
!a = !gpu.mma_matrix<16x16xf16, "AOp">
!b = !gpu.mma_matrix<8x16xf16, "BOp">
!c = !gpu.mma_matrix<16x16xf16, "COp">
!g = memref<64xf16>
!s = memref<64xf16, 3>
!v = vector<2x2xf16>
"""
LOAD = "%r = gpu.subgroup_mma_load_matrix %m[{}] {{leadDimension = 16 : index}} : {} -> !a"
EACH = "%r = gpu.subgroup_mma_elementwise {} : ({}) -> !c"
SYNC = "%r = nvgpu.mma.sync(%a, %b, %c) {{mmaShape = {}}} : ({}, {}, !v) -> {}"
LDMATRIX = "%r = nvgpu.ldmatrix %m[{}] {{numTiles = 2 : i32, transpose = true}} : {} -> {}"
COPY = "%r = nvgpu.device_async_copy %g[%i], %m[%i], {} : !g to {}"


def parse(text: str):
    context = Context()
    for dialect in (Builtin, Func, gpu.GPU, nvgpu.NVGPU):
        context.load_dialect(dialect)
    module = Parser(context, ALIASES + text).parse_module()
    module.verify()
    return module


def function(arguments: str, body: str = "") -> str:
    return f"func.func @f(%i: index, %g: !g, {arguments}) {{\n{body}\nreturn\n}}"


def kernel(signature: str) -> str:
    return f"gpu.module @m {{ gpu.func @k{signature} {{ gpu.return }} }}"


def sync(shape: str, a: str, b: str, result: str = "!v") -> str:
    return function(f"%a: {a}, %b: {b}, %c: !v", SYNC.format(shape, a, b, result))


def ldmatrix(memory: str, result: str, indices: str = "%i") -> str:
    return function(f"%m: {memory}", LDMATRIX.format(indices, memory, result))


def copy(count: str, memory: str = "!s") -> str:
    return function(f"%m: {memory}", COPY.format(count, memory))


STRIDED = "memref<64xf16, strided<[2]>>"
INVALID = {
    "the role must be": function('%x: !gpu.mma_matrix<16x16xf16, "DOp">'),
    "two static, positive sizes": function('%x: !gpu.mma_matrix<16xf16, "AOp">'),
    "elements must be one of": function('%x: !gpu.mma_matrix<16x16xi8, "AOp">'),
    "f16> needs 1 indices": function("%m: !g", LOAD.format("%i, %i", "!g")),
    "must have stride 1": function(f"%m: {STRIDED}", LOAD.format("%i", STRIDED)),
    "only a COp matrix can be stored": function(
        "%a: !a", "gpu.subgroup_mma_store_matrix %a, %g[%i] {leadDimension = 16 : index} : !a, !g"
    ),
    "an AOp, a BOp and a COp": function(
        "%a: !a, %c: !c", "%r = gpu.subgroup_mma_compute %a, %a, %c : !a, !a -> !c"
    ),
    "16x16 times 8x16 is not 16x16": function(
        "%a: !a, %b: !b, %c: !c", "%r = gpu.subgroup_mma_compute %a, %b, %c : !a, !b -> !c"
    ),
    "f32 is not the element type": function(
        "%c: !c", "%r = gpu.subgroup_mma_extract_thread_local %c[%i] : !c -> f32"
    ),
    "addf takes 2 operands": function("%c: !c", EACH.format("addf %c", "!c")),
    "addi does not apply to f16": function("%c: !c", EACH.format("addi %c, %c", "!c, !c")),
    "must have the shape and role": function("%a: !a", EACH.format("negatef %a", "!a")),
    "extf cannot make": function("%c: !c", EACH.format("extf %c", "!c")),
    "cannot shuffle index": function("%n: i32", "%r, %ok = gpu.shuffle up %i, %n, %n : index"),
    "expected sizes in x, y and z": function("%n: i32", "gpu.launch_func @m::@k blocks in (%i)"),
    "Expected void return type": kernel("() -> f32 kernel"),
    "workgroup memory must be a memref": kernel("() workgroup(%w: f32)"),
    "is declared as private memory": kernel(
        "() private(%p: memref<1xf32, #gpu.address_space<workgroup>>)"
    ),
    "known_grid_size must have three": kernel("() attributes {known_grid_size = array<i32: 1>}"),
    "three positive sizes": sync("[16, 8]", "!v", "!v"),
    "xf32> must have the same element type": sync("[16, 8, 16]", "!v", "vector<2x2xf32>"),
    "cannot multiply i32": sync("[16, 8, 4]", "vector<2x1xi32>", "vector<2x1xi32>"),
    "tf32Enabled needs f32": sync("[16, 8, 16], tf32Enabled", "vector<4x2xf16>", "!v"),
    "must have the type of c": sync("[16, 8, 16]", "vector<4x2xf16>", "!v", "vector<2x2xf32>"),
    "is not a thread's share of m16n8k16": sync("[16, 8, 16]", "!v", "!v"),
    "3 : i64> needs 1 indices": ldmatrix("!s", "!v", "%i, %i"),
    "reads workgroup memory only": ldmatrix("!g", "!v"),
    "only 16-bit elements can be transposed": ldmatrix("!s", "vector<2x4xi8>"),
    "must be integers or floats": ldmatrix("!s", "vector<2x1xindex>"),
    "is not 2 rows of 32 bits": ldmatrix("!s", "vector<4x2xf16>"),
    "destination must be workgroup memory": copy("8", "!g"),
    "i64> must have the same element type": copy("8", "memref<64xi16, 3>"),
    "moves 4, 8 or 16 bytes; got 6": copy("3"),
    "bypassL1 needs a copy of 16 bytes": copy("4 {bypassL1}"),
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid(message: str):
    with pytest.raises(Exception, match=re.escape(message)):
        parse(INVALID[message])


def test_arguments_keep_their_groups_and_attributes():
    op = gpu.FuncOp("k", ([IndexType()], []), kernel=True, known_block_size=(64, 1, 1))
    op.body.block.add_op(gpu.ReturnOp())
    own = op.add_private(MemRefType(f16, [1], memory_space=gpu.PRIVATE))
    aligned = {"mma.align": IntegerAttr(32, i64)}
    shared = op.add_workgroup(MemRefType(f16, [8], memory_space=gpu.WORKGROUP), aligned)
    data = op.add_parameter(MemRefType(f16, [4]))
    op.set_attr(data, "mma.align", IntegerAttr(16, i64))
    op.erase_argument(op.parameters[0])
    gpu.ModuleOp("m", [op]).verify()

    assert (op.parameters, op.workgroup, op.private) == ([data], [shared], [own])
    assert op.function_type.inputs.data == (data.type,)
    assert [dict(op.attrs_of(argument)) for argument in (data, shared, own)] == [
        {"mma.align": IntegerAttr(16, i64)},
        aligned,
        {},
    ]


def test_stock_spellings_answer_the_same_questions():
    module = parse(
        'gpu.module @m { "gpu.func"() <{function_type = () -> (), kernel}> ({ gpu.return })'
        ' {sym_name = "k", gpu.known_block_size = array<i32: 32, 2, 1>} : () -> () }'
    )
    (op,) = (op for op in module.walk() if isinstance(op, gpu.FuncOp))
    assert (op.is_kernel, op.block_size, op.grid_size) == (True, (32, 2, 1), None)
