"""Layouts that spread a whole tile over a block's threads. A layout may overhang its tile."""

from xdsl_mma.hardware._atoms import Atom
from xdsl_mma.hardware._layouts import Axis, Digit, Layout
from xdsl_mma.hardware._rounding import power_of_two_above


def blocked_layout(
    shape: tuple[int, ...], dim: int, run: int, lanes: int, warps: int = 1
) -> Layout:
    """Each thread holds `run` neighbours along `dim`, and the next thread the next ones."""
    order = [dim, *(d for d in reversed(range(len(shape))) if d != dim)]
    covered = [1] * len(shape)
    digits: list[Digit] = []

    def add(axis: Axis, size: int, d: int) -> None:
        digits.append(Digit(axis, size, tuple(covered[d] * (i == d) for i in range(len(shape)))))
        covered[d] *= size

    def left(d: int) -> int:
        return -(-shape[d] // covered[d])

    add("reg", run, dim)
    axes: tuple[tuple[Axis, int], ...] = (("lane", lanes), ("warp", warps))
    for axis, count in axes:
        for d in order:
            # Lanes overhang a row that they cannot divide, rather than scatter over many rows.
            even = left(d) & -left(d)
            is_scattered = axis == "lane" and d == dim and even < 4
            size = min(count & -count, power_of_two_above(left(d)) if is_scattered else even)
            add(axis, size, d)
            count //= size
        add(axis, count, max(order, key=left))
    for d in order:
        add("reg", left(d), d)
    return Layout(tuple(digit for i, digit in enumerate(digits) if digit.size > 1 or i == 0))


def fragment_layout(atom: Atom, lanes: int) -> Layout:
    """How a warp holds an opaque accumulator once it has passed it through shared memory.

    Each lane has the next stretch of the fragment in row-major order.
    """
    m, n, _ = atom.shape
    if (rows := m // lanes) > 1:
        own = Digit("reg", n, (0, 1)), Digit("reg", rows, (1, 0))
        return Layout((*own, Digit("lane", lanes, (rows, 0))))
    return blocked_layout((m, n), 1, min(n, max(1, m * n // lanes)), lanes)


def accumulator_layout(
    atom: Atom, shape: tuple[int, ...], warps: tuple[int, int], lanes: int
) -> Layout:
    """Each of a grid of `warps` has a rectangle of `shape`, as fragments in row-major order."""
    rows, columns = shape[0] // warps[0], shape[1] // warps[1]
    m, n = atom.shape[0], columns if atom.operands == "shared" else atom.shape[1]
    fragment = atom.accumulator(n) or fragment_layout(atom, lanes)
    repeats = (
        Digit("reg", columns // n, (0, n)),
        Digit("reg", rows // m, (m, 0)),
        Digit("warp", warps[1], (0, columns)),
        Digit("warp", warps[0], (rows, 0)),
    )
    return Layout(fragment.digits + repeats)
