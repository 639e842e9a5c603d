"""What the verifiers of the `ptx` dialect, and its printer, refuse."""

import io
import re

import pytest

from xdsl_mma import CompileError, context, parse
from xdsl_mma.backend._ptx import PTXTarget

ARGUMENTS = "%p: i1, %w: i32, %l: i64, %v: vector<4xf32>, %m: memref<64x64xf16>"
WGMMA = '%d = ptx.wgmma.mma_async "sync.aligned.m64n{}k8.f32.tf32.tf32" %v, %l, %l, %p'
WGMMA += " : (vector<4xf32>, i64, i64, i1) -> vector<4x{}>"
MAP = "%t = ptx.tensor_map %m box {} swizzle {} : memref<64x64xf16>"
OPS = {
    "takes the modifiers": '%r = ptx.add "rn.s33" %w, %w : (i32, i32) -> i32',
    "takes 2 operands, not 1": '%r = ptx.add "s32" %w : (i32) -> i32',
    "takes 1 results, not 0": 'ptx.add "s32" %w, %w : (i32, i32) -> ()',
    "takes 1 immediates, not 0": "ptx.cp.async.wait_group : () -> ()",
    "must fit 64 bits": f"ptx.cp.async.wait_group [{1 << 63}] : () -> ()",
    "i64 must be 32 bits wide": '%r = ptx.add "s32" %w, %l : (i32, i64) -> i32',
    "have 1 or 2 elements": '%r = ptx.neg "f32" %v : (vector<4xf32>) -> vector<2xf32>',
    "must be an address": '%r = ptx.ld "global.b32" %p [0] : (i1) -> i32',
    "one register for each position": "%r = ptx.registers %w [0, 0] : (i32) -> i32",
    "positions must be in 0..3": "%r = ptx.registers %v [4] : (vector<4xf32>) -> f32",
    "ptx.yield of the result types": "%r = ptx.if %p -> i32 { ptx.yield } else { ptx.yield }",
    "must agree": "ptx.loop %w : (i32) -> () { ptx.until %p }",
    "whole warps, not 48": 'ptx.bar "sync.counted" %w [48] : (i32) -> ()',
    "in 24..256, not 100": 'ptx.setmaxnreg "inc.sync.aligned.u32" [100] : () -> ()',
    "no accumulator of m64n16k8": WGMMA.format(16, "f32"),
    "the accumulator's type": WGMMA.format(8, "i32"),
    "the accumulators' types": "ptx.wgmma.wait_group 0 %v : (vector<4xf32>) -> ()",
    "must have the rank": MAP.format([64], 0),
    "must be in 1..256": MAP.format([512, 64], 0),
    "64 or 128 bytes, not 16": MAP.format([8, 8], 16),
    "within the swizzle: 128": MAP.format([8, 64], 64),
}


def entry(body="", name="k", target="sm_80"):
    return f'ptx.entry @"{name}" for "{target}" shared_bytes 0 {{ {body or "^bb0:"} }}\n'


REFUSED = {
    **{message: f"func.func @f({ARGUMENTS}) {{ {op} return }}" for message, op in OPS.items()},
    "no identifier of PTX": entry(name="a.b"),
    "no architecture": entry(target="gfx90a"),
    "must be a !ptx.param": entry("^bb0(%x: i32):"),
    "cannot print func.func": "func.func @f() { return }",
    "cannot be for both": entry() + entry(name="l", target="sm_75"),
    "a parameter cannot be i4": entry("^bb0(%x: !ptx.param<i4>):"),
    "gpu.barrier is no PTX": entry("gpu.barrier"),
    "no immediate of PTX": entry("%v = arith.constant dense<1> : vector<2xi32>"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(CompileError, match=rf"^<string>:\d+:\d+: error: .*{re.escape(message)}"):
        PTXTarget().emit(context(), parse(REFUSED[message]), io.StringIO())
