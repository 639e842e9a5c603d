"""Random kernels race in the simulator just when a plain vector-clock model says so."""

import random

import numpy as np
import pytest
from support.ptx_kernels import run

from xdsl_mma.simulator import KernelFault

WARPS = 3
THREADS = np.arange(32 * WARPS)


class Model:
    """Compares every access with every earlier one."""

    def __init__(self):
        self.clocks, self.history, self.races = np.eye(len(THREADS), dtype=int), [], False

    def access(self, threads, words, writes):
        for earlier, their_words, times, wrote in self.history:
            unordered = self.clocks[np.ix_(threads, earlier)] < times
            self.races |= (wrote or writes) and (unordered & (words[:, None] == their_words)).any()
        self.history.append((threads, words, self.clocks[threads, threads], writes))

    def meet(self, arriving, waiting):
        self.clocks[waiting] = self.clocks[arriving].max(axis=0)
        self.clocks[arriving, arriving] += 1


def warp(number):
    return THREADS[32 * number :][:32]


def random_kernel(rng):
    """The body of each warp, in which the steps of all warps keep one order, and the verdict."""
    model, bodies, barriers = Model(), [""] * WARPS, iter(range(1, 16))
    for _ in range(rng.randrange(4, 14)):
        step, (a, b) = rng.random(), rng.sample(range(WARPS), 2)
        if step < 0.5:
            writes, flip, lanes = (
                rng.random() < 0.45,
                rng.choice((0, 0, 1, 32)),
                rng.choice((1, 32)),
            )
            mask = 31 if writes else rng.choice((31, 28))
            threads = warp(a)[:lanes]
            model.access(threads, threads & mask ^ flip, writes)
            access = "st.shared.b32 [%r1], %t" if writes else "ld.shared.b32 %r2, [%r1]"
            bodies[a] += f"""and.b32 %r1, %t, {mask}; xor.b32 %r1, %r1, {flip};
                mad.lo.s32 %r1, %r1, 4, %s; setp.le.u32 %p1, %t, {threads[-1]}; @%p1 {access};"""
        elif step < 0.6:
            model.meet(warp(a), warp(a))
            bodies[a] += "bar.warp.sync -1;"
        elif step < 0.7:
            model.meet(THREADS, THREADS)
            bodies = [body + "barrier.sync 0;" for body in bodies]
        else:
            both, waits, number = np.append(warp(a), warp(b)), step < 0.85, next(barriers)
            model.meet(both, both if waits else warp(b))
            bodies[a] += f"bar.{'sync' if waits else 'arrive'} {number}, 64;"
            bodies[b] += f"bar.sync {number}, 64;"
    return bodies, model.races


def races(bodies, order):
    """The simulator runs the warps in the order of their bodies in the text."""
    text = "st.shared.b32 [%w], 0; bar.sync 0; shr.u32 %r0, %t, 5;"
    text += f"roles: .branchtargets {', '.join(f'w{i}' for i in range(WARPS))}; brx.idx %r0, roles;"
    try:
        run(text + "".join(f"w{i}: {bodies[i]} ret;" for i in order), threads=len(THREADS))
    except KernelFault as fault:
        assert fault.kind == "race", fault
        return True
    return False


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_the_verdict_is_the_models_in_any_order(order):
    kernels = [random_kernel(random.Random(seed)) for seed in range(200)]
    assert 50 < sum(verdict for _, verdict in kernels) < 150
    for seed, (bodies, verdict) in enumerate(kernels):
        assert races(bodies, order) == verdict, seed
