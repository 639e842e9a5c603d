"""`convert-vector-to-gpu` keeps the meaning of random programs, and converts most of them."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.matrix_programs import SHARED, MatrixProgram

import xdsl_mma
from xdsl_mma._diagnostics import collect_remarks
from xdsl_mma.hardware._gpus import describe
from xdsl_mma.transforms import ConvertVectorToGpuPass
from xdsl_mma.transforms.gpu._fragments import convert_to_fragments

TYPES = [("f16", "f16"), ("f16", "f32"), ("f32", "f32"), ("f64", "f64"), ("i8", "i32")]
SHAPES = [(16, 16, 16), (16, 8, 16), (16, 16, 32), (32, 8, 16)]


def count(module, *names: str) -> int:
    return sum(op.name in names for op in module.walk())


def converts(program: MatrixProgram, convert) -> bool:
    """Whether no contraction is left. Each that is left must have a remark."""
    module = xdsl_mma.parse(program.text())
    before, after = program.inputs(), program.inputs()
    xdsl_mma.interpret(module, *before)
    with collect_remarks() as remarks:
        convert(module)
    module.verify()
    xdsl_mma.interpret(module, *after)
    for got, expected in zip(after, before, strict=True):
        np.testing.assert_array_equal(got, expected)
    assert len(remarks) == count(module, "vector.contract")
    return not remarks and count(module, "gpu.subgroup_mma_compute", "nvgpu.mma.sync") > 0


@pytest.mark.parametrize(("use_nvgpu", "examples"), [(False, 80), (True, 30)])
def test_random_programs(use_nvgpu: bool, examples: int):
    conversion, converted = ConvertVectorToGpuPass(use_nvgpu, allow_tf32=True), []

    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, 2**32), st.sampled_from(TYPES), st.sampled_from(SHAPES))
    def check(seed: int, types: tuple[str, str], shape: tuple[int, int, int]):
        program = MatrixProgram(Random(seed), types, shape, space=SHARED)
        converted.append(converts(program, lambda m: conversion.apply(xdsl_mma.context(), m)))

    check()
    assert np.mean(converted) > 0.4


@pytest.mark.parametrize(
    ("target", "types", "shape", "fits"),
    [
        ("lavapipe", ("f16", "f32"), (8, 8, 8), True),
        ("lavapipe", ("f16", "f32"), (16, 16, 16), False),
        ("sm_80", ("f32", "f32"), (16, 16, 8), True),
        ("sm_75", ("f32", "f32"), (16, 16, 8), False),
    ],
)
def test_only_the_atoms_of_a_target(target: str, types, shape, fits: bool):
    atoms = [atom for atom in describe(target).atoms if atom.operands == "fragments"]
    for seed in range(3):
        program = MatrixProgram(Random(seed), types, shape, risk=0)
        assert converts(program, lambda module: convert_to_fragments(module, atoms)) == fits
