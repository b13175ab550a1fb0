"""Adds runs of rows to their summaries, with one run in each lane of a vector.

A panel of rows is summarised by itself and then merged, which takes a third of the operations of adding
its rows one by one. The panel is indexed by plane, column of [w, x, y], step and lane.
"""

from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.simd import LANES, Buffer, Value, Variable, joined, loop, select, vectorised, when
from gdaccel.backends.numpy.summaries import (
    Pairs,
    Vector,
    add_summaries,
    choose,
    load,
    merge_into,
    prefetch,
    store,
)
from gdaccel.core.doubled import two_sum
from gdaccel.core.rows import Array

PANEL_STEPS = 32
_FEWEST_PANEL_STEPS = 4
# Planes. The rows arrive in the first, where they become w·z, with z = [1, x − shift, y − shift].
_WEIGHTED, _UNWEIGHTED, _GIVEN_LOWS, PLANES = 0, 2, 4, 5
_PAIRS_ABREAST = 2


@vectorised
def _pack(
    X: Buffer, columns: Buffer, Y: Buffer, w: Buffer, numbers: Buffer, active: Buffer, panel: Buffer,
    t: Value, coming: Value,
) -> None:  # fmt: skip
    """Each lane's row at step t, or zeros. It also asks for the cache lines that start at row `coming`."""
    rows, is_active = [numbers.scalar(t, lane) for lane in range(LANES)], active.vector(t, 0) > 0.0
    n = panel.shape[1] - 2

    def read(A: Buffer) -> Value:
        return select(is_active, joined([A.scalar(row) for row in rows]).cast(), 0.0)

    panel.store(active.vector(t, 0), 0, 0, t, 0)
    with when(w.shape[0], ">", 0):
        panel.store(read(w), 0, 0, t, 0)
        w.prefetch(coming)
    for j in loop(n):
        panel.store(read(X.displaced(columns.scalar(0, j))), 0, j + 1, t, 0)
        X.displaced(columns.scalar(1, j)).prefetch(coming)
    panel.store(read(Y), 0, n + 1, t, 0)
    Y.prefetch(coming)
    for j in loop(columns.shape[1] - n):
        panel.store(read(X.displaced(columns.scalar(0, n + j))), _GIVEN_LOWS, j + 1, t, 0)


@vectorised
def _prefetch_row(X: Buffer, columns: Buffer, Y: Buffer, row: Value) -> None:
    for j in loop(columns.shape[1]):
        X.displaced(columns.scalar(0, j)).prefetch(row)
    Y.prefetch(row)


def _count(state: Buffer, weight: Value) -> None:
    state.add(select(weight > 0.0, weight.like(1.0), 0.0), state.shape[0] - 2, 0)
    state.add(select(-weight > 0.0, weight.like(1.0), 0.0), state.shape[0] - 1, 0)


@vectorised
def _add_row(state: Buffer, pairs: Buffer, work: Buffer, panel: Buffer, t: Value) -> None:
    def entry(j: Value | int) -> Vector:
        return Vector(panel.vector(0, j, t, 0), panel.vector(_GIVEN_LOWS, j, t, 0))

    merge_into(state, pairs, work, entry, is_row=True)
    _count(state, entry(0).high)


@vectorised
def _shift(panel: Buffer, steps: Value, heaviest: Buffer, plain: Value, work: Buffer, state: Buffer) -> None:
    """Puts z in the plane `plain`, and w·z in the first. `work` gets the shifts, then the columns' norms.

    The shift is a row of the panel, so a constant column becomes exactly zero.
    """
    width, zero = panel.shape[1], panel.zeros()
    total = Variable(zero)
    for t in loop(steps):
        weight = panel.vector(0, 0, t, 0)
        panel.store(zero.like(1.0), _UNWEIGHTED, 0, t, 0)
        total.value += weight
        _count(state, weight)
    work.store(total.value.root(), width, 0)
    for before in loop(width - 1):
        j, squares = before + 1, Variable(zero)
        shift = joined([panel.scalar(0, j, heaviest.scalar(lane), lane) for lane in range(LANES)])
        for t in loop(steps):
            weight, (high, low) = panel.vector(0, 0, t, 0), two_sum(panel.vector(0, j, t, 0), -shift)
            weighted = weight * high
            lost = weight.times_plus(low, weight.times_plus(high, -weighted, exact=True))
            for plane, value in (
                (plain, high),
                (plain + 1, low),
                (_WEIGHTED, weighted),
                (_WEIGHTED + 1, lost),
            ):
                panel.store(value, plane, j, t, 0)
            squares.add_product(weighted, high)
        work.store(shift, j, 0)
        work.store(squares.value.root(), width + j, 0)


@vectorised
def _multiply(panel: Buffer, steps: Value, plain: Value, pairs: Buffer, work: Buffer, sums: Buffer) -> None:
    """Σ w z zᵀ. Each sum starts from a bias larger than it can ever move, so its steps are exact."""
    width, count = panel.shape[1], pairs.shape[1]

    def of_entries(first: Value) -> None:
        entries = [pairs.scalar(2, first + offset) for offset in range(_PAIRS_ABREAST)]
        columns = [(pairs.scalar(0, entry), pairs.scalar(1, entry)) for entry in entries]
        biases = [work.vector(width + i, 0) * work.vector(width + j, 0) * 3.25 for i, j in columns]
        running = [(Variable(bias), Variable(panel.zeros())) for bias in biases]
        for t in loop(steps):
            for (i, j), (high, low) in zip(columns, running, strict=True):
                a, b, before = panel.vector(_WEIGHTED, i, t, 0), panel.vector(plain, j, t, 0), high.value
                high.value = a.times_plus(b, before, exact=True)
                lost = a.times_plus(b, before - high.value, exact=True)
                lost = panel.vector(_WEIGHTED + 1, i, t, 0).times_plus(b, lost)
                low.value += a.times_plus(panel.vector(plain + 1, j, t, 0), lost)
        for entry, bias, (high, low) in zip(entries, biases, running, strict=True):
            Pairs(sums, count)[entry] = Vector(high.value - bias, low.value)

    for first in loop(count - _PAIRS_ABREAST, _PAIRS_ABREAST):
        of_entries(first)
    of_entries(count - _PAIRS_ABREAST)


@vectorised
def _centre(sums: Buffer, pairs: Buffer, width: Value, work: Buffer) -> None:
    """From the sums about the shifts to a summary."""
    count, zero = pairs.shape[1], sums.zeros()
    A, offsets = Pairs(sums, count), Pairs(work, width * 2)
    for j in loop(width):
        A[j] = Vector(*two_sum(A[j].high, A[j].low))
    inverse = Vector(select(A[0].high > 0.0, A[0].high, 1.0), A[0].low).reciprocal()
    for j in loop(width):
        offsets[width + j] = A[j] * inverse
    for before in loop(count - width):
        entry = width + before
        A[entry] = A[entry] - A[pairs.scalar(0, entry)] * offsets[width + pairs.scalar(1, entry)]
    for before in loop(width - 1):
        A[before + 1] = Vector(work.vector(before + 1, 0), zero) + offsets[width + before + 1]


@subroutine
def _find_heaviest(panel: Array, steps: int, heaviest: Array) -> None:
    for lane in range(LANES):
        best = 0
        for t in range(1, steps):
            best = t if panel[0, 0, t, lane] > panel[0, 0, best, lane] else best
        heaviest[lane] = best


@kernel(inputs=3)
def extend(
    X: Array, Y: Array, w: Array, columns: Array, order: Array, step: int, starts: Array, counts: Array,
    slots: Array, sequence: Array, table: Array, trace: Array, pairs: Array,
    state: Array, sums: Array, work: Array, panel: Array, active: Array, numbers: Array,
) -> None:  # fmt: skip
    """Takes the runs in `sequence`. With a `trace` that is not empty, writes every step there instead.

    X is the first column, and columns[0] has each one's distance from it in bytes, so a frame's separate
    columns are read in place. columns[1] has the distances of the cache lines that hold a few rows.
    """
    runs, chosen, heaviest, coming = numbers[-1], numbers[-2], numbers[-3], numbers[-4]
    width, plain = panel.shape[1], _UNWEIGHTED if len(w) else _WEIGHTED
    by_panels = not len(trace) and columns.shape[1] == width - 2
    for first in range(0, len(sequence), LANES):
        choose(sequence, first, runs)
        choose(sequence, first + LANES, coming)
        longest = len(trace) // len(slots)
        for lane in range(LANES):
            chosen[lane] = slots[coming[lane]]
        prefetch(table, chosen)
        for lane in range(LANES):
            chosen[lane] = slots[runs[lane]]
            longest = max(longest, counts[runs[lane]])
        load(table, chosen, state)
        panels = -(-longest // PANEL_STEPS)
        for number in range(panels):
            done = number * longest // panels
            steps = (number + 1) * longest // panels - done
            for lane in range(LANES):
                start, left = starts[runs[lane]] + done * step, counts[runs[lane]] - done
                for t in range(steps):
                    position = start + t * step if t < left else 0
                    numbers[t, lane] = order[position] if len(order) else position
                    active[t, lane] = t < left
            for t in range(steps):
                # The lanes take turns to fetch ahead, for their next panel or their next run.
                lane = t & (LANES - 1)
                later = starts[coming[lane]] if number == panels - 1 else numbers[0, lane] + steps * step
                _pack(
                    X,
                    columns,
                    Y,
                    w,
                    numbers,
                    active,
                    panel,
                    t,
                    0 if len(order) else later + (t - lane) * step,
                )
            if len(order):
                for lane in range(LANES):
                    run, skipped = (coming[lane], 0) if number == panels - 1 else (runs[lane], done + steps)
                    for t in range(skipped, min(counts[run], skipped + PANEL_STEPS)):
                        _prefetch_row(X, columns, Y, order[starts[run] + t * step])
            if by_panels and steps >= _FEWEST_PANEL_STEPS:
                if len(w):
                    _find_heaviest(panel, steps, heaviest)
                _shift(panel, steps, heaviest, plain, work, state)
                _multiply(panel, steps, plain, pairs, work, sums)
                _centre(sums, pairs, width, work)
                add_summaries(state, pairs, work, sums)
                continue
            for t in range(steps):
                _add_row(state, pairs, work, panel, t)
                if len(trace):
                    store(state, trace, runs, (done + t) * len(slots))
        if not len(trace):
            store(state, table, chosen, 0)
