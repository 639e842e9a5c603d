"""On random programs near its patterns, each vector pass fires often and keeps the meaning.

VECTOR_LAWS_EXAMPLES sets how many programs each generator makes.
"""

import os
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from support.vector_programs import DTYPES, VSCALE, Program, Value, is_float, length
from xdsl.dialects.builtin import UnknownLoc
from xdsl.transforms.dead_code_elimination import dce

import xdsl_mma
from xdsl_mma import transforms

EXAMPLES = int(os.environ.get("VECTOR_LAWS_EXAMPLES", "25"))
MLIR_OPT = shutil.which("mlir-opt-22")
LAWS = []


def law(rewrite, *, sums=False):
    """Registers a generator. With `sums`, the order of float additions may change."""

    def register(generate):
        name = f"{rewrite.name}-{generate.__name__}"
        LAWS.append(pytest.param(rewrite, generate, sums, id=name))
        return generate

    return register


@law(transforms.VectorFoldShapeCastsPass())
def casts(p):
    shapes = p.pick(
        [(12,), (3, 4), (4, 3), (2, 1, 6)],
        [(), (1,), (1, 1)],
        [("[4]",), (1, "[4]"), (2, "[2]")],
    )
    value = p.argument("f32", p.pick(*shapes))
    for _ in range(p.number(1, 5)):
        value = p.cast("vector.shape_cast", value, shape=p.pick(*shapes))
    p.keep(value)


@law(transforms.VectorReductionToContractPass(), sums=True)
def sum_of_products(p):
    element, shape = p.pick("f32", "i8", "index"), p.shape(1, 3)
    lhs, rhs = (factor(p, element, shape) for _ in range(2))
    name = "arith." + ("sub" if p.sometimes() else "mul") + "if"[is_float(element)]
    product = p.op(f"{name} {lhs.name}, {rhs.name} : $", element, shape)
    reduced = sorted(p.order(len(shape))[p.number(0, len(shape) - 1) :])
    acc = p.argument(element, tuple(s for d, s in enumerate(shape) if d not in reduced) or None)
    kind = p.kind(element) if p.sometimes() else "add"
    text = f"vector.multi_reduction <{kind}>, {product.name}, {acc.name} {reduced}"
    p.keep(p.maskable(f"{text} : {product.type} to $", element, acc.shape, shape))


def factor(p, element, shape):
    how = p.pick("broadcast", "transpose", "plain")
    if how == "broadcast":
        return p.broadcast(element, shape, p.narrower(shape) if p.sometimes() else shape[1:])
    if how == "transpose":
        return p.transposed(element, shape, p.order(len(shape)), lambda *type: factor(p, *type))
    return p.argument(element, shape)


@law(transforms.VectorReductionToContractPass(), sums=True)
def rearranged_factors(p):
    element = p.pick("f32", "i8")
    p.keep(p.any_contraction(lambda shape: factor(p, element, shape), p.argument, element))


@law(transforms.VectorReductionToContractPass(), sums=True)
def transposed_result(p):
    order, sizes = p.order(3), p.shape(4, 4, (2, 3))
    result = p.contract(
        sizes,
        [3],
        [(0, 1, 3), (3, 2), p.order(3)],
        lambda shape: p.argument("i32", shape),
        lambda element, shape: p.transposed(element, shape, order),
        "i32",
    )
    p.keep(p.transpose(result, order if p.sometimes() else [order.index(d) for d in range(3)]))


@law(transforms.VectorSinkOpsPass())
def broadcasts(p):
    shape = p.shape(0, 3)
    usual = p.narrower(shape)

    def operand(element):
        if p.sometimes():
            return p.constant(element, shape)
        return p.broadcast(element, shape, p.narrower(shape) if p.sometimes() else usual)

    p.keep(p.elementwise(operand, shape))


@law(transforms.VectorSinkOpsPass())
def transposes(p):
    shape = p.shape(2, 3)
    usual = p.order(len(shape))

    def operand(element):
        if p.sometimes():
            return p.constant(element, shape)
        return p.transposed(element, shape, p.order(len(shape)) if p.sometimes() else usual)

    result = p.elementwise(operand, shape)
    p.keep(p.transpose(result, p.order(len(shape))) if p.sometimes() else result)


@law(transforms.VectorSinkOpsPass())
def extracted_results(p):
    shape = p.shape(0, 3)
    p.keep(p.extract(p.elementwise(lambda element: p.argument(element, shape), shape)))


def place_for(p, element, shape):
    sizes = [2] * p.number(0, 1) + [length(size) + 1 for size in shape]
    memory, type = p.memory(element, sizes)
    return f"{memory}[{', '.join(p.index(p.number(0, 1)) for _ in sizes)}] : {type}"


@law(transforms.VectorSinkOpsPass())
def extracted_loads(p):
    element, shape = p.pick("f32", "i8", "index"), p.shape(1, 2)
    place = place_for(p, element, shape)
    loaded = p.op(f"vector.load {place}, $", element, shape)
    if p.pick(False, True):
        other = p.argument(element, shape)
        p.lines.append(f"vector.store {other.name}, {place}, {other.type}")
    p.keep(p.extract(loaded))


@law(transforms.VectorSinkOpsPass())
def stored_broadcasts(p):
    element, shape = p.pick("f32", "i8"), p.shape(0, 2, (1, 1, 1, 2))
    value = p.broadcast(element, shape, p.narrower(shape))
    p.lines.append(f"vector.store {value.name}, {place_for(p, element, shape)}, {value.type}")


def bits(element):
    return np.dtype(DTYPES[element]).itemsize * 8


def bitcast(p, value, element):
    *leading, last = value.shape
    size = int(str(last).strip("[]")) * bits(value.element) // bits(element)
    last = f"[{size}]" if isinstance(last, str) else size
    return p.cast("vector.bitcast", value, element, (*leading, last))


def narrow_and_wide(p):
    narrow, wide = p.pick(("i16", "i32"), ("i8", "i32"), ("i16", "i64"), ("i32", "f32"))
    return (wide, narrow) if p.sometimes(8) else (narrow, wide)


def part_of(p, shape):
    """Offsets and sizes within `shape`, which are more often even than not."""
    offsets, sizes = [], []
    for size in shape:
        step = 1 if p.sometimes() else 4 if size in (4, 8, 16) else 1
        whole = isinstance(size, str)
        offsets.append(0 if whole else p.number(0, size // step - 1) * step)
        sizes.append(size if whole else p.number(1, (size - offsets[-1]) // step) * step)
    return offsets, sizes


@law(transforms.VectorBubbleBitcastsPass())
def extracted_bitcasts(p):
    narrow, wide = narrow_and_wide(p)
    shape = p.shape(1, 2 if p.sometimes() else 1, (4, 8))
    p.keep(p.extract(bitcast(p, p.argument(wide, shape), narrow)))


@law(transforms.VectorBubbleBitcastsPass())
def sliced_bitcasts(p):
    narrow, wide = narrow_and_wide(p)
    value = bitcast(p, p.argument(wide, p.shape(1, 2, (4,))), narrow)
    offsets, sizes = part_of(p, value.shape[: p.number(1, len(value.shape))])
    plain = [int(str(size).strip("[]")) for size in sizes]
    text = f"{{offsets = {offsets}, sizes = {plain}, strides = {[1] * len(sizes)}}}"
    text = f"vector.extract_strided_slice {value.name} {text} : {value.type} to $"
    p.keep(p.op(text, narrow, [*sizes, *value.shape[len(sizes) :]]))


@law(transforms.VectorBubbleBitcastsPass())
def inserted_bitcasts(p):
    narrow, wide = narrow_and_wide(p)
    whole = p.argument(narrow, (3,) * p.number(0, 2) + p.shape(1, 1, (8, 4)))
    if p.pick(True, False):
        offsets, sizes = part_of(p, whole.shape)
        part = p.argument(narrow, tuple(sizes[-1:] if p.sometimes() else sizes))
        text = f"{{offsets = {offsets}, strides = {[1] * len(part.shape)}}}"
        text = f"vector.insert_strided_slice {part.name}, {whole.name} {text}"
    else:
        count = p.number(1, len(whole.shape))
        part = p.argument(narrow, whole.shape[count:] or None)
        position = ", ".join(p.index(1) if p.sometimes() else "2" for _ in range(count))
        text = f"vector.insert {part.name}, {whole.name}[{position}]"
    p.keep(bitcast(p, p.op(f"{text} : {part.type} into $", narrow, whole.shape), wide))


@law(transforms.VectorBreakDownBitcastsPass())
def long_bitcasts(p):
    narrow, wide = narrow_and_wide(p)
    shape = p.shape(1, 2 if p.sometimes() else 1, (8, 16, 24, 4, 12))
    p.keep(bitcast(p, p.argument(narrow, shape), wide))


@law(transforms.VectorMaterializeMasksPass())
def short_transfers(p):
    sizes = [p.number(1, 5) for _ in range(p.number(1, 3))]
    along = p.order(len(sizes))[: 2 if p.sometimes() else 1]
    along = [None] if p.sometimes(10) else along
    p.transfer(sizes, along, p.shape(len(along), len(along), (4, 2, 1)))


@law(transforms.VectorMaterializeMasksPass())
@law(transforms.VectorMaterializeMasksPass(force_32bit_indices=True))
def masks(p):
    shape = p.shape(0, 2 if p.sometimes() else 1)
    bounds = [p.index(p.pick(2, 0, 1, 5, -1, 2**32, 2**31 + 1, 1 - 2**32)) for _ in shape or [1]]
    p.keep(p.op(f"vector.create_mask {', '.join(bounds)} : $", "i1", shape))


@law(transforms.VectorMaterializeMasksPass())
def selects(p):
    shape = p.shape(0, 2, (1, 2)) if p.sometimes() else (1,)
    condition = p.argument("i1", shape if p.sometimes() else None)
    yes, no = (
        p.op(f"arith.constant dense<{str(usual != p.sometimes()).lower()}> : $", "i1", shape).name
        for usual in (True, False)
    )
    p.keep(p.op(f"arith.select {condition.name}, {yes}, {no} : {condition.type}, $", "i1", shape))


@law(transforms.VectorCollapseTransferDimsPass())
def unit_transfers(p):
    sizes = [p.number(1, 4) for _ in range(p.number(1, 2))] + [1] * p.number(1, 2)
    shape = [p.pick(*[1] * 14, 2, "[1]") if size == 1 else p.pick(2, 3, "[1]") for size in sizes]
    along = p.order(len(sizes)) if p.sometimes(12) else list(range(len(sizes)))
    skipped = p.number(0, len(sizes) - 2)
    p.transfer(sizes, along[skipped:], tuple(shape[skipped:]))


def widened(p, element, shape, usual):
    if is_float(element):
        name, narrow = "arith.extf", p.pick("f16", "bf16") if p.sometimes() else "f16"
    else:
        name = p.pick("arith.extsi", "arith.extui") if p.sometimes() else usual
        narrow = p.pick("i8", "i16") if p.sometimes() else "i8"
    return p.cast(name, p.argument(narrow, shape), element)


@law(transforms.VectorContractToMMTPass(), sums=True)
def matrix_products(p):
    element = p.pick("i32", "f32")
    operand_dims = [p.pick(pair[::-1], pair) for pair in ((0, 2), (1, 2), (0, 1))]

    def operand(shape):
        plain = p.pick(True, False)
        return p.argument(element, shape) if plain else widened(p, element, shape, "arith.extui")

    p.keep(p.contract(p.shape(3, 3), [2], operand_dims, operand, p.argument, element))


@law(transforms.VectorFoldArithExtPass(), sums=True)
def widened_factors(p):
    element, result = p.pick(("i32", "i32"), ("f32", "f32"), ("i32", "i64"), ("f32", "f64"))

    def operand(shape):
        return widened(p, element, shape, "arith.extsi")

    p.keep(p.any_contraction(operand, p.argument, result))


def reduction(p, kind, value, acc):
    operands = f"{value.name}, {acc.name}" if acc else value.name
    text = f"vector.reduction <{kind}>, {operands} : {value.type} into $"
    return p.maskable(text, value.element, None, value.shape)


@law(transforms.VectorFoldChainedReductionsPass(), sums=True)
def chains(p):
    element, shape = p.pick("f32", "i8", "index"), p.shape(0, 1)
    total = p.argument(element, None) if p.pick(True, False) else None
    for _ in range(p.number(2, 4)):
        value = p.argument(element, p.shape(0, 1) if p.sometimes() else shape)
        total = reduction(p, p.kind(element) if p.sometimes() else "add", value, total)
    p.keep(total)


@law(transforms.VectorFoldChainedReductionsPass(), sums=True)
def added_zeros(p):
    shape = p.shape(0, 1)
    value = p.argument("f32", shape)
    zero = p.op(f"arith.constant dense<{p.pick(0.0, -0.0, 0.0, 1.0)}> : $", "f32", shape)
    for term in zero, p.argument("f32", shape):
        value = p.op(f"arith.addf {value.name}, {term.name} : $", "f32", shape)
    p.keep(reduction(p, p.kind("f32") if p.sometimes() else "add", value, None))


@law(transforms.VectorBreakDownReductionsPass(max_elements=3), sums=True)
def short_reductions(p):
    element = p.pick("f32", "i8", "index", "i1")
    kind = p.kind(element)
    p.specials = kind not in ("add", "mul")
    acc = p.argument(element, None) if p.pick(True, False) else None
    p.keep(reduction(p, kind, p.argument(element, p.shape(0, 1)), acc))


@law(transforms.VectorDropUnitDimsPass())
def unit_elementwise(p):
    shape = p.shape(2, 4, (1, 2, 3))
    result = p.elementwise(lambda element: p.argument(element, shape), shape)
    p.keep(p.transpose(result, p.order(len(shape))) if p.pick(False, True) else result)


@law(transforms.VectorDropUnitDimsPass())
def unit_loops(p):
    shape = p.shape(2, 3, (1, 2))
    first, second = (p.argument("i32", shape) for _ in range(2))
    # Read as unsigned, these bounds give two laps; as signed, none.
    start, stop, step = (p.parameter("i8", np.array(n, np.int8)) for n in (126, -128, 1))
    type, yielded = first.type, p.pick("%z, %x", "%y, %z", "%z, %z", f"%y, {first.name}")
    p.lines += [
        f"%r:2 = scf.for {p.pick('unsigned', '')} %i = {start} to {stop} step {step}",
        f"iter_args(%x = {first.name}, %y = {second.name}) -> ({type}, {type}) : i8 {{",
        f"%z = arith.subi %x, %y : {type}",
        f"scf.yield {yielded} : {type}, {type} }}",
    ]
    for name in "%r#0", "%r#1":
        p.keep(Value(name, "i32", shape))


@law(transforms.VectorMulToOuterProductPass())
def outer_products(p):
    element, (rows,), (columns,) = p.pick("f32", "i8"), p.shape(1, 1), p.shape(1, 1)

    def repeated(element, shape):
        return p.broadcast(element, shape, p.narrower(shape) if p.sometimes() else shape[1:])

    order = [0, 1] if p.sometimes() else [1, 0]
    factors = [
        p.transposed(element, (rows, columns), order, repeated).name,
        repeated(element, (rows, columns)).name,
    ]
    name = "arith.mul" + "if"[is_float(element)]
    p.keep(p.op(f"{name} {', '.join(factors[:: p.pick(1, -1)])} : $", element, (rows, columns)))


def outcome(module, program):
    arrays = [array.copy() for array in program.arrays]
    return [*xdsl_mma.interpret(module, *arrays, vscale=VSCALE), *arrays]


def assert_same(got, expected, *, zero_signs):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind not in "iub":
        with np.errstate(invalid="ignore"):
            got, expected = got.astype(np.float64), expected.astype(np.float64)
        if zero_signs:
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("rewrite", "generate", "sums"), LAWS)
def test_keeps_meaning(rewrite, generate, sums):
    context, rewritten = xdsl_mma.context(), []

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    # Hypothesis's own choices come in clusters, which would make the share that fires erratic.
    @given(st.randoms(use_true_random=True))
    def check(choices):
        program = Program(choices, specials=not sums)
        generate(program)
        note(program.text())
        before = xdsl_mma.parse(program.text())
        dce(before)
        after = before.clone()
        rewrite.apply(context, after)
        fired = not after.is_structurally_equivalent(before)
        rewritten.append(str(after) if fired else None)
        if fired:
            after.verify()
            lost = {op.name for op in after.body.walk() if isinstance(op.location, UnknownLoc)}
            assert lost <= {"vector.yield"}  # The text leaves this one out.
            for pair in zip(outcome(after, program), outcome(before, program), strict=True):
                assert_same(*pair, zero_signs=not sums)

    check()
    changed = [text for text in rewritten if text]
    print(f"fired on {len(changed)} of {len(rewritten)}")
    assert len(changed) >= len(rewritten) / 5
    if MLIR_OPT:
        judged = subprocess.run(
            [MLIR_OPT, "--split-input-file"],
            input="\n// -----\n".join(changed),
            capture_output=True,
            text=True,
        )
        assert judged.returncode == 0, judged.stderr
