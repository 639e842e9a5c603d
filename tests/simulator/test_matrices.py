"""Matrix instructions and TMA, with layouts that are written out here element by element."""

import ml_dtypes
import numpy as np
import pytest
from support.ptx_kernels import CLUSTER_SYNC, LOAD, STORE, kernel, launch, registers, run

from xdsl_mma.simulator import KernelFault, TensorMap

DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32,
    "f64": np.float64, "s8": np.int8, "u8": np.uint8, "s32": np.int32, "s4": np.int8,
    "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
}  # fmt: skip


def matrix(type, *shape, seed=0):
    low = 0 if type == "u8" else -3
    return np.random.default_rng([seed, *shape]).integers(low, 4, shape).astype(DTYPES[type])


def product(a, b, c=0):
    return a.astype(np.float64) @ b.astype(np.float64) + np.asarray(c).astype(np.float64)


@pytest.mark.parametrize(
    "m, k, type, total",
    [
        (16, 8, "f16", "f32"), (16, 16, "f16", "f16"), (16, 16, "bf16", "f32"),
        (16, 4, "tf32", "f32"), (16, 8, "tf32", "f32"), (8, 4, "f64", "f64"),
        (16, 16, "f64", "f64"), (8, 16, "s8", "s32"), (16, 32, "u8", "s32"),
        (16, 32, "e5m2", "f32"), (8, 32, "s4", "s32"), (16, 64, "s4", "s32"),
    ],
)  # fmt: skip
def test_mma_sync(m, k, type, total):
    a, b, c = matrix(type, m, k), matrix(type, k, 8, seed=1), matrix(total, m, 8, seed=2)
    e, size = 8 if type == "s4" else max(4 // a.itemsize, 1), max(a.itemsize, 4)
    lanes, bands = [divmod(lane, 4) for lane in range(32)], range(0, m, 8)
    steps = range(0, k, 4 * e)
    held = [
        np.array([[a[g + i, at + e * t :][:e] for at in steps for i in bands] for g, t in lanes]),
        np.array([[b[at + e * t :, g][:e] for at in steps] for g, t in lanes]),
        np.array([[c[g + i, 2 * t :][:2] for i in bands] for g, t in lanes]),
    ]
    if type == "s4":
        held[:2] = [x[..., ::2] & 15 | x[..., 1::2] << 4 for x in held[:2]]
    words = [x.reshape(32, -1).view(f"u{size}") for x in held]
    source, prefix = np.hstack(words), "%d" if size == 8 else "%r"
    counts = [x.shape[1] for x in words]
    lists = [registers(sum(counts[:i]), counts[i], prefix) for i in (2, 0, 1, 2)]
    body = f"mad.wide.u32 %in, %t, {source[0].nbytes}, %in;"
    for i in range(sum(counts)):
        body += f"ld.global.b{8 * size} {prefix}{i}, [%in+{size * i}];"
    body += f"mma.sync.aligned.m{m}n8k{k}.row.col.{total}.{type}.{type}.{total} {', '.join(lists)};"
    body += f"mad.wide.u32 %out, %t, {size * counts[2]}, %out;"
    for i in range(counts[2]):
        body += f"st.global.b{8 * size} [%out+{size * i}], {prefix}{sum(counts[:2]) + i};"
    out, counters = launch(kernel(body), source=source)
    got = out.view(c.dtype)[: c.size].reshape(8, 4, -1, 2).transpose(2, 0, 1, 3).reshape(m, 8)
    np.testing.assert_array_equal(got, product(a, b, c))
    assert counters.tensor_core_macs == m * 8 * k


@pytest.mark.parametrize("layouts", ["row row row col", "col col col row"])
@pytest.mark.parametrize(
    "m, n, k, type, total, counts",
    [
        (16, 16, 16, "f16", "f16", (8, 8, 4)), (8, 32, 16, "f16", "f32", (8, 8, 8)),
        (32, 8, 16, "bf16", "f32", (8, 2, 8)), (8, 32, 16, "s8", "s32", (1, 4, 8)),
        (16, 16, 8, "tf32", "f32", (4, 4, 8)), (8, 8, 4, "f64", "f64", (1, 1, 2)),
    ],
)  # fmt: skip
def test_wmma(m, n, k, type, total, counts, layouts):
    operands = matrix(type, m, k), matrix(type, k, n, seed=1), matrix(total, m, n, seed=2)
    layouts, shape, body = layouts.split(), f"m{m}n{n}k{k}", ""
    lists = [registers(8 * i, x, "%d" if type == "f64" else "%r") for i, x in enumerate(counts)]
    source = np.zeros((3, 16384), np.uint8)
    for i, (operand, layout) in enumerate(zip(operands, layouts)):
        lines = operand if layout == "row" else operand.T
        source[i].view(lines.dtype).reshape(-1, 64)[: len(lines), : lines.shape[1]] = lines
        body += f"""wmma.load.{"abc"[i]}.sync.aligned.{layout}.{shape}.{total if i == 2 else type}
            {lists[i]}, [%in+{16384 * i}], 64;"""
    types = f"{total}.{total}" if type == "f16" else f"{total}.{type}.{type}.{total}"
    body += f"""wmma.mma.sync.aligned.{layouts[0]}.{layouts[1]}.{shape}.{types}
            {lists[2]}, {", ".join(lists)};
        wmma.store.d.sync.aligned.{layouts[3]}.{shape}.global.{total} [%out], {lists[2]};"""
    got = run(body, source=source).view(DTYPES[total])[: m * n]
    order = "C" if layouts[3] == "row" else "F"
    np.testing.assert_array_equal(got.reshape(m, n, order=order), product(*operands))


@pytest.mark.parametrize("opcode", ["ldmatrix", "stmatrix"])
@pytest.mark.parametrize("count, turn", [(1, ""), (2, ".trans"), (4, ""), (4, ".trans")])
def test_8x8_matrices(opcode, count, turn):
    """The rows lie in shared memory in reverse order."""
    tiles = np.arange(64 * count, dtype=np.uint16).reshape(count, 8, 8)
    rows = tiles.reshape(-1, 8)[::-1].copy().view(np.uint32).ravel()
    held = (tiles.transpose(0, 2, 1) if turn else tiles).ravel().view(np.uint32)
    access = f"{opcode}.sync.aligned.m8n8.x{count}{turn}.shared.b16"

    def each(line):
        return "".join(line.format(i=i, at=128 * i) for i in range(count))

    body = "mad.wide.u32 %d1, %t, 4, %in; mad.lo.s32 %r9, %t, -16, %s;"
    body += each("ld.b32 %r{i}, [%d1+{at}];")
    row = f"[%r9+{128 * count - 16}]"
    if opcode == "ldmatrix":
        body += each("st.shared.b32 [%w+{at}], %r{i};")
        body += f"bar.warp.sync -1; {access} {registers(0, count)}, {row};"
    else:
        body += f"{access} {row}, {registers(0, count)}; bar.warp.sync -1;"
        body += each("ld.shared.b32 %r{i}, [%w+{at}];")
    source, wanted = (rows, held) if opcode == "ldmatrix" else (held, rows)
    got = run(body + each("st.b32 [%mine+{at}], %r{i};"), source=source)
    np.testing.assert_array_equal(got[: len(wanted)], wanted)


def swizzled(address, width):
    line, piece = address // 128, address // 16 % 8
    return address + 16 * ((piece ^ line % max(width // 16, 1)) - piece)


@pytest.mark.parametrize("width", [0, 32, 64, 128])
@pytest.mark.parametrize("along_k", [True, False])
def test_wgmma_reads_every_layout(width, along_k):
    """A and B are one matrix, and the product is negated."""
    a, image = matrix("f16", 64, 16), np.zeros(4096, np.float16)
    unit = width or 16
    if along_k:
        leading, stride = 1024, 8 * unit
    else:
        leading, stride = (16 * unit, 8 * unit) if width else (128, 256)
    for (i, k), value in np.ndenumerate(a):
        if along_k:
            offset = i * unit + 2 * k // unit * leading + 2 * k % unit
        else:
            offset = 2 * i // unit * 16 * unit + k * unit + 2 * i % unit
        image[swizzled(offset, width) // 2] = value
    fields = leading // 16 << 16 | stride // 16 << 32 | (0, 128, 64, 32).index(width) << 62
    turn = int(not along_k)
    body = f"""@%first mbarrier.init.shared.b64 [%s+8192], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], 8192;
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
            [%s], [%in], 8192, [%s+8192];
        WAIT(%s+8192, 0)
        shr.u32 %r40, %s, 4; cvt.u64.u32 %d1, %r40; or.b64 %d1, %d1, {fields:#x};
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {registers(0, 32)},
            %d1, %d1, 0, 1, -1, {turn}, {turn};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    body += "".join(f"st.global.b32 [%mine+{512 * j}], %r{j};" for j in range(32))
    got, wanted = run(body, threads=128, source=image).view(np.float32), -product(a, a.T)
    j, warp, g, t = np.indices((32, 4, 8, 4)).reshape(4, -1)
    rows, columns = 16 * warp + g + 8 * (j // 2 % 2), 8 * (j // 4) + 2 * t + j % 2
    np.testing.assert_array_equal(got, wanted[rows, columns])


READ_BACK = "".join(
    f"ld.shared.b32 %r1, [%w+{at}]; st.global.b32 [%mine+{at}], %r1;" for at in (0, 512)
)


@pytest.mark.parametrize(
    "shape, box, corner, width",
    [
        ((300,), (256,), (100,), 0),
        ((20, 40), (8, 32), (15, 16), 128),
        ((20, 40), (16, 16), (-3, -4), 64),
        ((3, 20, 12), (2, 16, 8), (2, 8, 8), 32),
        ((3, 3, 3, 8), (4, 4, 4, 4), (0, -1, 1, 4), 0),
        ((2, 3, 2, 5, 8), (2, 2, 2, 4, 8), (1, 0, 0, 3, 0), 0),
    ],
)
def test_tma_moves_boxes_of_a_strided_view(shape, box, corner, width):
    whole = np.arange(1, 1 + np.prod([n + 4 for n in shape]), dtype=np.uint32)
    inner = tuple(slice(n) for n in shape)
    view = (whole := whole.reshape([n + 4 for n in shape]))[inner]
    wanted, touched = np.zeros(256, np.uint32), np.zeros_like(whole, bool)
    for number, index in enumerate(np.ndindex(box)):
        at = tuple(np.add(index, corner))
        if all(0 <= i < n for i, n in zip(at, shape)):
            wanted[swizzled(4 * number, width) // 4], touched[at] = view[at], True
    load, store = (opcode.replace("2d", f"{len(box)}d") for opcode in (LOAD, STORE))
    place = f"[%map, {{{', '.join(map(str, corner[::-1]))}}}]"
    body = f"""@%first mbarrier.init.shared.b64 [%s+8192], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], 1024;
        @%first {load} [%s], {place}, [%s+8192]; WAIT(%s+8192, 0) {READ_BACK}"""
    out, counters = launch(kernel(body), 128, map=TensorMap(view, box, width))
    np.testing.assert_array_equal(out[:256], wanted)
    assert counters.global_bytes == 1024 + 4 * touched.sum()
    if min(corner) >= 0:
        body = f"""mad.wide.u32 %d1, %t, 4, %in; ld.global.b32 %r1, [%d1]; st.shared.b32 [%w], %r1;
            fence.proxy.async; bar.sync 0; @%first {store} {place}, [%s];
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
        copy = np.zeros_like(whole)
        run(body, threads=256, source=wanted, map=TensorMap(copy[inner], box, width))
        np.testing.assert_array_equal(copy, whole * touched)


def test_a_tma_store_cannot_stop_within_16_bytes():
    body = f"""st.shared.b32 [%w], %t; fence.proxy.async; bar.sync 0;
        @%first {STORE} [%map, {{0, 0}}], [%s];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    whole = np.zeros((4, 8), np.uint32)
    run(body, map=TensorMap(whole[:, :4], (4, 8)))
    with pytest.raises(KernelFault, match=r"out-of-bounds.*whole pieces of 16 bytes"):
        run(body, map=TensorMap(whole[:, :6], (4, 8)))


RING = f"""mov.u32 %r5, %cluster_ctarank; mov.u32 %r4, %ctaid.x;
    @%first mbarrier.init.shared.b64 [%s+8192], 1; @%first mbarrier.init.shared.b64 [%s+8200], 2;
    fence.mbarrier_init.release.cluster; {CLUSTER_SYNC}
    mov.b32 %r0, 0; mov.b32 %r10, 0; mov.b16 %h1, 3;
    mad.lo.s32 %r6, %r5, 256, %s; add.s32 %r7, %s, 8200;
lap:
    and.b32 %r2, %r0, 1; mad.lo.s32 %r3, %r0, 2, %r5;
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], 512;
    @%first {LOAD}.multicast::cluster [%r6], [%map, {{0, %r3}}], [%s+8192], %h1;
    WAIT(%s+8192, %r2)
    ld.shared.b32 %r1, [%w]; add.s32 %r10, %r10, %r1;
    bar.sync 0;
    setp.lt.u32 %p1, %t, 2; and.b32 %r8, %t, 1; mapa.shared::cluster.u32 %r8, %r7, RANK;
    @%p1 mbarrier.arrive.shared::cluster.b64 _, [%r8];
    WAIT(%r7, %r2)
    add.s32 %r0, %r0, 1; setp.lt.u32 %p2, %r0, 3; @%p2 bra lap;
    mad.wide.u32 %d1, %r4, 512, %mine; st.global.b32 [%d1], %r10;"""


def test_multicast_needs_the_release_of_every_receiver():
    rows = np.arange(6 * 64, dtype=np.uint32).reshape(6, 64)
    options = {"threads": 128, "blocks": 4, "cluster": (2, 1, 1), "map": TensorMap(rows, (1, 64))}
    got = run(RING.replace("RANK", "%r8"), **options)[:512].reshape(4, 128)
    np.testing.assert_array_equal(got, [rows.reshape(3, 128).sum(axis=0)] * 4)
    with pytest.raises(KernelFault, match=r"^race .* of the block with rank"):
        run(RING.replace("RANK", "%r5"), **options)
