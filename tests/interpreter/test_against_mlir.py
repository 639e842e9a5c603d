"""The interpreter gives the bits that MLIR's CPU back end gives."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.mlir_runner import DTYPES, needs_runner, run_in_mlir, shape_and_element, signature

import xdsl_mma

pytestmark = needs_runner

FLOATS = [0.0, -0.0, 0.1, -2.5, 300.25, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, -7, 100, -127, 127]


def check(calls, *, steps=0, zero_signs=True):
    """Results may be `steps` floats apart."""
    for (function, arrays), expected in zip(calls, run_in_mlir(calls)):
        copies = [array.copy() for array in arrays]
        results = xdsl_mma.interpret(function, *copies)
        kinds = signature(function)[1]
        got = [*results, *(copy for copy, kind in zip(copies, kinds) if kind.startswith("memref"))]
        for ours, theirs in zip(got, expected, strict=True):
            assert ours.dtype == theirs.dtype, function
            if ours.dtype.kind in "bi":
                np.testing.assert_array_equal(ours, theirs, function, strict=True)
                continue
            slack = steps * 2.0 ** {2: -7, 4: -23, 8: -52}[ours.itemsize]
            ours, theirs = ours.astype(float), theirs.astype(float)
            np.testing.assert_allclose(ours, theirs, rtol=slack, err_msg=function)
            if zero_signs:
                assert (np.signbit(ours) == np.signbit(theirs))[ours == 0].all(), function


def lanewise(op, element, columns, result=None):
    """A call of `op` on every row of `columns`. `op` ends with its types, as `{a}` and `{r}`."""
    arrays = [np.array(column).astype(DTYPES[element]) for column in columns]
    a, r = (f"vector<{len(arrays[0])}x{type}>" for type in (element, result or element))
    names = [f"%x{i}" for i in range(len(arrays))]
    head, _, types = op.partition(" :")
    name = re.sub(r"\W", "_", f"{op}_{element}_{result}")
    function = f"""func.func @{name}({", ".join(f"{x}: {a}" for x in names)}) -> {r} {{
      %r = {head} {", ".join(names)} :{(types or " {a}").format(a=a, r=r)}
      return %r : {r}
    }}"""
    return function, arrays


def pairs(left, right):
    return list(zip(*product(left, right)))


def test_integer_arithmetic():
    total = "addi subi muli minsi maxsi minui maxui andi ori xori"
    dividing = "divsi divui remsi remui floordivsi ceildivsi ceildivui"
    comparing = "eq ne slt sle sgt sge ult ule ugt uge"
    calls = []
    for element, values in ("i1", [0, 1]), ("i8", INTEGERS), ("i64", [*INTEGERS, 2**63 - 1]):
        both = pairs(values, values)
        calls += [lanewise(f"arith.{op}", element, both) for op in total.split()]
        calls += [lanewise(f"arith.cmpi {p},", element, both, "i1") for p in comparing.split()]
    for element in "i8", "i64":
        for ops, right in (dividing, INTEGERS[1:]), ("shli shrsi shrui", [0, 1, 7]):
            calls += [
                lanewise(f"arith.{op}", element, pairs(INTEGERS, right)) for op in ops.split()
            ]
        calls += [
            lanewise(f"math.{op}", element, [INTEGERS]) for op in ("absi", "ctlz", "cttz", "ctpop")
        ]
        calls.append(lanewise("math.ipowi", element, pairs(INTEGERS[1:5], [0, 1, 5, 40, -3])))
    check(calls)


@pytest.mark.parametrize("bits", [5, 24, 48])
def test_integers_of_widths_that_numpy_lacks(bits):
    wide, odd, halves = "vector<16xi64>", f"vector<16xi{bits}>", f"vector<{bits}xi16>"
    binary = "addi subi muli divsi divui remui ceildivui minsi maxui xori"
    ops = [(f"arith.{op} %x, %y : {odd}", odd) for op in binary.split()]
    ops += [(f"arith.{op} %x, %three : {odd}", odd) for op in ("shli", "shrui", "shrsi")]
    ops += [(f"arith.cmpi {p}, %x, %y : {odd}", "vector<16xi1>") for p in ("slt", "ult")]
    ops += [(f"vector.bitcast %x : {odd} to {halves}", halves)]
    x, y = np.random.default_rng(bits).integers(-(2**62), 2**62, (2, 16))
    calls = []
    for number, ((op, type), sign) in enumerate(product(ops, "su")):
        result = type.rpartition("x")[0] + "xi64>"
        function = f"""func.func @f{number}(%a: {wide}, %b: {wide}) -> {result} {{
          %three = arith.constant dense<3> : {odd}
          %x = arith.trunci %a : {wide} to {odd}
          %y = arith.trunci %b : {wide} to {odd}
          %r = {op}
          %e = arith.ext{sign}i %r : {type} to {result}
          return %e : {result}
        }}"""
        calls.append((function, [x, y & -4 | 2]))
    check(calls)


def test_float_arithmetic():
    both = pairs(FLOATS, FLOATS)
    exact = "addf subf mulf divf remf maximumf minimumf"
    comparing = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
    types = "f16", "bf16", "f32", "f64"
    calls = [lanewise(f"arith.{op}", element, both) for op in exact.split() for element in types]
    calls += [lanewise(f"arith.cmpf {p},", "f32", both, "i1") for p in comparing.split()]
    calls += [lanewise("arith.negf", element, [FLOATS]) for element in types]
    thirds = np.random.default_rng(0).standard_normal((2, 64))
    calls += [lanewise("vector.fma", t, [*thirds, -thirds.prod(0)]) for t in ("f32", "f64")]
    check(calls)
    check([lanewise(f"arith.{op}", "f32", both) for op in ("maxnumf", "minnumf")], zero_signs=False)


def test_casts():
    floats, fitting = [*FLOATS, 65520.0, 1e-7, 1 + 2**-11, 1 + 3 * 2**-8], [0.0, 0.9, 2.5, 100.7]
    casts = [
        *(("truncf", "f32", to, floats) for to in ("f16", "bf16")),
        ("truncf", "f64", "f32", floats),
        ("extf", "bf16", "f64", floats),
        *((op, "i8", to, INTEGERS) for op in ("sitofp", "uitofp") for to in ("f16", "bf16")),
        *((op, "i1", "i32", [0, 1]) for op in ("extsi", "extui")),
        *((op, "i8", "i64", INTEGERS) for op in ("extsi", "extui")),
        ("sitofp", "i1", "f32", [0, 1]),
        ("uitofp", "i64", "f32", INTEGERS),
        *(("trunci", "i32", to, [*INTEGERS, 258]) for to in ("i1", "i8")),
        ("fptosi", "f32", "i8", [*fitting, -0.9, -100.7]),
        ("fptoui", "f32", "i8", [*fitting, 200.5]),
        ("fptoui", "f64", "i64", [*fitting, 1.5 * 2**63]),
        ("bitcast", "f16", "i16", FLOATS),
    ]
    with np.errstate(over="ignore"):
        check([lanewise(f"arith.{op} : {{a}} to {{r}}", a, [x], r) for op, a, r, x in casts])


def test_math_functions():
    unary = """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1
        floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""
    calls = [lanewise(f"math.{op}", "f32", [FLOATS]) for op in unary.split()]
    calls += [lanewise(f"math.{op}", "f32", pairs(FLOATS, FLOATS)) for op in ("powf", "atan2")]
    calls += [lanewise(f"math.{op}", "f32", [FLOATS], "i1") for op in ("isnan", "isfinite")]
    # MLIR 22 computes `expm1(-0.0)` as `exp(-0.0) - 1`.
    check(calls, steps=4, zero_signs=False)


def random_arguments(function, random):
    arrays = []
    for shape, element in map(shape_and_element, signature(function)[1]):
        values = random.integers(-9, 10, shape)
        arrays.append(np.array(values > 0 if element == "i1" else values).astype(DTYPES[element]))
    return arrays


@pytest.mark.parametrize("masked", [False, True])
def test_reductions_of_every_kind(masked):
    kinds = [
        (kind, "i32")
        for kind in ["add", "mul", "minui", "minsi", "maxui", "maxsi", "and", "or", "xor"]
    ]
    kinds += [(kind, "f32") for kind in ["add", "mul", "minnumf", "maxnumf", "minimumf"]]
    # MLIR 22 fills the masked lanes of a maximum with the negative float that is nearest to zero.
    kinds += [] if masked else [("maximumf", "f32")]
    random, calls = np.random.default_rng(1), []
    for kind, t in kinds:
        ops = [
            (f"vector.multi_reduction <{kind}>, %v, %acc [0] : vector<4x3x{t}> to vector<3x{t}>",
             "%mask", "vector<4x3xi1>", f"vector<3x{t}>"),
            (f"vector.reduction <{kind}>, %acc, %s : vector<3x{t}> into {t}",
             "%few", "vector<3xi1>", t),
        ]  # fmt: skip
        many, one = (
            f"vector.mask {mask} {{ {op} }} : {type} -> {result}" if masked else op
            for op, mask, type, result in ops
        )
        function = f"""func.func @{kind}_{t}(%v: vector<4x3x{t}>, %acc: vector<3x{t}>,
            %mask: vector<4x3xi1>, %few: vector<3xi1>) -> (vector<3x{t}>, vector<{t}>) {{
          %s = vector.extract %v[1, 1] : {t} from vector<4x3x{t}>
          %many = {many}
          %one = {one}
          %boxed = vector.broadcast %one : {t} to vector<{t}>
          return %many, %boxed : vector<3x{t}>, vector<{t}>
        }}"""
        calls.append((function, random_arguments(function, random)))
    check(calls, zero_signs=False)


def test_programs():
    text = Path(__file__).with_name("programs.mlir").read_text()
    functions, random = (
        re.findall(r"^func\.func.*?^\}", text, re.S | re.M),
        np.random.default_rng(2),
    )
    assert len(functions) == text.count("func.func")
    check([(f, random_arguments(f, random)) for f in functions], zero_signs=False)
