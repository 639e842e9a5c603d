"""Divergence, the instructions among lanes, the state spaces, and the counters."""

import numpy as np
import pytest
from support.ptx_kernels import LOAD, kernel, launch, run

from xdsl_mma import simulator

RESULT = "st.global.b32 [%mine], %r1;"
LANES = np.arange(32)


def test_lanes_that_part_in_a_loop_meet_again_at_a_barrier():
    """The loop lies after the barrier in the text, so the barrier has to wait for late lanes."""
    body = """mov.b32 %r1, 0; mov.b32 %r2, %t; bra test;
        done: st.shared.b32 [%w], %r1; bar.sync 0;
        xor.b32 %r3, %w, 252; ld.shared.b32 %r1, [%r3]; st.global.b32 [%mine], %r1; ret;
        test: setp.eq.u32 %p1, %r2, 0; @%p1 bra done;
        add.s32 %r1, %r1, %r2; sub.s32 %r2, %r2, 1; bra test;"""
    assert run(body, threads=64)[:64].tolist() == [n * (n + 1) // 2 for n in range(63, -1, -1)]


def test_a_barrier_does_not_wait_for_warps_that_left_before_it_nor_for_missing_lanes():
    body = f"""setp.lt.u32 %p1, %t, 32; @%p1 ret; st.shared.b32 [%w], %t; bar.sync 0;
        ld.shared.b32 %r1, [%s+276]; {RESULT}"""
    assert run(body, threads=70)[:71].tolist() == [0] * 32 + [69] * 38 + [0]


def test_a_spinning_warp_lets_the_others_run():
    body = f"""@%first st.shared.b32 [%s], 0; bar.sync 0; setp.ge.u32 %p1, %t, 32; @%p1 bra set;
        @!%first ret;
        spin: atom.shared.or.b32 %r1, [%s], 0; setp.eq.u32 %p2, %r1, 0; @%p2 bra spin;
        {RESULT} ret;
        set: red.shared.max.u32 [%s], %t;"""
    assert run(body, threads=64)[0] == 63


def test_a_wait_may_fail_and_leave_its_thread_to_end_the_phase():
    body = f"""mbarrier.init.shared.b64 [%s], 1; mbarrier.try_wait.parity.shared.b64 %p1, [%s], 0;
        mbarrier.arrive.shared.b64 %d1, [%s]; mbarrier.test_wait.shared.b64 %p2, [%s], %d1;
        selp.b32 %r1, 1, 0, %p1; @%p2 add.s32 %r1, %r1, 2; {RESULT}"""
    assert run(body, threads=1)[0] == 2


def test_many_mbarriers_in_one_block_after_another():
    body = f"""mad.lo.s32 %r9, %t, 8, %s; mbarrier.init.shared.b64 [%r9+512], 1; bar.sync 0;
        setp.eq.u32 %p1, %t, 31; @!%p1 ret; st.shared.b32 [%s], 0;
        mbarrier.arrive.expect_tx.shared.b64 _, [%r9+512], 512;
        {LOAD} [%s], [%map, {{0, 1}}], [%r9+512]; WAIT(%r9+512, 0)
        ld.shared.b32 %r1, [%s]; {RESULT}"""
    assert run(body, blocks=2)[31] == 16


@pytest.mark.parametrize(
    "instruction, wanted",
    [
        ("shfl.sync.up.b32 %r1, %t, 3, 0, -1", np.where(LANES < 3, LANES, LANES - 3)),
        ("shfl.sync.down.b32 %r1, %t, 3, 0x181f, -1", np.where(LANES % 8 > 4, LANES, LANES + 3)),
        ("shfl.sync.bfly.b32 %r1|%p2, %t, 5, 31, -1", LANES ^ 5),
        ("shfl.sync.idx.b32 %r1, %t, 18, 0x101f, -1", LANES // 16 * 16 + 2),
        ("vote.sync.ballot.b32 %r1, !%first, -1", 0xFFFFFFFE),
        ("vote.sync.any.pred %p1, %first, -1; selp.b32 %r1, 1, 0, %p1", 1),
        ("redux.sync.add.u32 %r1, %t, -1", 496),
        ("@!%first elect.sync %r1|%p1, 0xfffffffe", LANES > 0),
        ("@!%first activemask.b32 %r1", (LANES > 0) * 0xFFFFFFFE),
        ("mov.u32 %r1, %lanemask_lt", 2**LANES - 1),
        ("lop3.b32 %r1, %t, 12, 1, 0x6a", LANES & 12 ^ 1),
        ("shf.l.wrap.b32 %r1, 0x80000000, %t, 33", 2 * LANES + 1),
        ("dp4a.s32.u32 %r1, 0xff02, 0x0301, %t", (LANES - 1) % 2**32),
        ("setp.lt.and.u32 %p1|%p2, %t, 4, !%first; selp.b32 %r1, 1, 0, %p2", LANES >= 4),
        ("mov.b64 %d1, {%t, 7}; mov.b64 {_, %r1}, %d1", 7),
        ("atom.global.add.u32 %r1, [%in], 2", 2 * LANES),
    ],
)
def test_one_instruction(instruction, wanted):
    got = run(f"mov.b32 %r1, 0; {instruction}; {RESULT}")[:32]
    np.testing.assert_array_equal(got, wanted)


def test_generic_addresses_reach_every_space():
    body = f""".local .align 4 .b8 stack[4]; st.local.b32 [stack], 1; st.shared.b32 [%w], 2;
        cvta.local.u64 %d1, stack; cvt.u64.u32 %d2, %w; cvta.shared.u64 %d2, %d2;
        selp.b64 %d1, %d1, %d2, %first; setp.gt.u32 %p1, %t, 1; selp.b64 %d1, %in, %d1, %p1;
        ld.s8 %r1, [%d1]; {RESULT}"""
    assert run(body, source=np.int8([-3])).view(np.int32)[:4].tolist() == [1, 2, -3, -3]


def test_cp_async_fills_with_zeros():
    body = f"""min.u32 %r2, %t, 4; cp.async.ca.shared.global [%w], [%in], 4, %r2;
        cp.async.wait_all; ld.shared.b32 %r1, [%w]; {RESULT}"""
    got = run(body, source=np.uint32([0x04030201]))[:6]
    assert got.tolist() == [0, 1, 0x201, 0x30201, 0x4030201, 0x4030201]


def test_an_array_beyond_2_to_the_31_costs_only_the_pages_that_are_touched():
    resource = pytest.importorskip("resource")
    huge, before = np.zeros(2**31 + 64, np.uint8), resource.getrusage(resource.RUSAGE_SELF)
    run("cvt.u64.u32 %d1, %t; add.s64 %d1, %d1, %out; st.global.b8 [%d1+2147483648], %t;", out=huge)
    assert huge[2**31 :][:32].tolist() == LANES.tolist()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before.ru_minflt < 20_000


@pytest.mark.parametrize(
    "type, value, stride, wavefronts, conflicts",
    [
        ("b32", "0", 4, 1, 0), ("b32", "0", 8, 2, 1), ("b32", "0", 128, 32, 31),
        ("b32", "0", 132, 1, 0), ("b16", "0", 2, 1, 0), ("v2.b32", "{0, 0}", 8, 2, 0),
        ("v4.b32", "{0, 0, 0, 0}", 16, 4, 0), ("v4.b32", "{0, 0, 0, 0}", 64, 16, 12),
    ],
)  # fmt: skip
def test_bank_conflicts(type, value, stride, wavefronts, conflicts):
    body = f"mad.lo.s32 %r1, %t, {stride}, %s; st.shared.{type} [%r1], {value};"
    _, counters = launch(kernel(body), threads=64, blocks=3)
    assert (counters.shared_wavefronts, counters.bank_conflicts) == (6 * wavefronts, 6 * conflicts)


@pytest.mark.parametrize("pitch, conflicts", [(16, 0), (64, 12), (128, 28), (144, 0)])
def test_bank_conflicts_of_8x8_matrices(pitch, conflicts):
    body = f"""mad.lo.s32 %r1, %t, {pitch}, %s;
        stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r1], {{%t, %t, %t, %t}};"""
    assert launch(kernel(body))[1].bank_conflicts == conflicts


@pytest.mark.parametrize(
    "stride, offset, asked, sectors",
    [(4, 0, 128, 4), (4, 4, 128, 5), (64, 0, 128, 32), (0, 0, 4, 1)],
)
def test_global_traffic(stride, offset, asked, sectors):
    body = f"mad.wide.u32 %d1, %t, {stride}, %in; ld.global.b32 %r1, [%d1+{offset}];"
    _, counters = launch(kernel(body), threads=64)
    assert (counters.global_bytes, counters.global_sectors) == (2 * asked, 2 * sectors)
    assert counters.wasted_global_bytes == 2 * (32 * sectors - asked)


def test_instructions_count_once_for_each_warp():
    body = "setp.lt.u32 %p1, %t, 40; @!%p1 ret; popc.b32 %r1, %t; popc.b32 %r1, %r1;"
    _, counters = launch(kernel(body), threads=128, blocks=5)
    assert counters.instructions["popc"] == 2 * 2 * 5
    assert (counters + counters + simulator.Counters()).instructions["popc"] == 40
