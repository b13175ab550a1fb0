"""Residuals and their products for rows that are contiguous in memory, visited in any order."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

from gdaccel.backends.numpy.simd import (
    LANES,
    LINE_BYTES,
    Buffer,
    Value,
    Variable,
    loop,
    totals,
    vectorised,
    when,
)

# How many rows ahead of the current group `index` must reach, for prefetching.
LOOKAHEAD = 128
# With their pairs, this many rows' sums fit in AVX2's sixteen registers.
CHAINED = 4


def across(X: Buffer, visit: Callable[[Value, Callable[[Value], Value]], None]) -> None:
    """Calls visit(column, read) for each vector of a row; read(row) gives it as float64, zero-padded."""
    n = X.shape[1]
    done = Variable(n.like(0))
    for j in loop(n - (LANES - 1), LANES):
        visit(j, lambda row, j=j: X.vector(row, j).cast())  # type: ignore[misc]
        done.value = j + LANES
    rest = done.value
    with when(rest, "<", n):
        visit(rest, lambda row: X.partial_vector(row, rest, count=n - rest).cast())


def _prefetch_ends(X: Buffer, rows: list[Value]) -> None:
    """A scattered row's last vector may end in a further cache line, and waits for it even when masked."""
    for row in rows:
        X.prefetch(row, (X.shape[1] - 1) | (LANES - 1))


def _row_group(size: int, *, consecutive: bool, shifted: bool = False) -> Any:
    """For the `size` rows at index[at:], while they are in the first cache:

        residuals[at:] += (X[rows] − shift) · beta
        sums += (weights[at:] ∘ residuals[at:]) · (X[rows] − shift), unless `sums` is empty

    `shift`, `beta` and `sums` are padded with zeros to whole vectors. `shift` is read only if `shifted`.
    For `consecutive` rows, `index` is just the first row's number.
    """

    def emit(
        X: Buffer, index: Any, at: Value, ahead: Value, shift: Buffer, beta: Buffer,
        residuals: Buffer, weights: Buffer, sums: Buffer,
    ) -> None:  # fmt: skip
        row_at = index.__add__ if consecutive else index.scalar
        rows, coming = ([row_at(at + skip + offset) for offset in range(size)] for skip in (0, ahead))
        dots = [Variable(beta.zeros()) for _ in rows]

        def values(j: Value, read: Callable[[Value], Value]) -> list[Value]:
            return [read(row) - shift.vector(j) if shifted else read(row) for row in rows]

        def prefetch(j: Value, part: int, parts: int) -> None:
            """A share of the coming rows in each loop, so that memory is never idle."""
            own = coming[part * size // parts : (part + 1) * size // parts]
            if consecutive:
                # In the order of their addresses, which the processor's own prefetcher follows.
                for column in range(0, len(own) * LANES, LINE_BYTES // X.itemsize):
                    X.prefetch(own[0], j * len(own) + column)
            else:
                for row in own:
                    X.prefetch(row, j)

        def multiply(parts: int, j: Value, read: Callable[[Value], Value]) -> None:
            prefetch(j, 0, parts)
            for dot, value in zip(dots, values(j, read), strict=True):
                dot.add_product(value, beta.vector(j))

        if consecutive:
            for comparison, parts in (("==", 1), ("!=", 2)):
                with when(sums.shape[0], comparison, 0):
                    across(X, partial(multiply, parts))
        else:
            across(X, partial(multiply, 2))
            _prefetch_ends(X, coming)
        residual = totals([dot.value for dot in dots]) + residuals.vector(at, lanes=size)
        residuals.store(residual, at)
        weighted = residual * weights.vector(at, lanes=size)
        factors = [weighted.pick([offset] * LANES) for offset in range(size)]

        def accumulate(j: Value, read: Callable[[Value], Value]) -> None:
            prefetch(j, 1, 2)
            total = sums.vector(j)
            for factor, value in zip(factors, values(j, read), strict=True):
                total = factor.times_plus(value, total)
            sums.store(total, j)

        with when(sums.shape[0], ">", 0):
            across(X, accumulate)

    return vectorised(emit)


add_consecutive_rows = _row_group(LANES, consecutive=True, shifted=True)
add_rows = _row_group(LANES, consecutive=False)
add_row = _row_group(1, consecutive=False)
add_shifted_rows = _row_group(LANES, consecutive=False, shifted=True)
add_shifted_row = _row_group(1, consecutive=False, shifted=True)


@vectorised
def step_rows(
    X: Buffer, index: Buffer, at: Value, ahead: Value, constant: Value,
    residuals: Buffer, steps: Buffer, keeps: Buffer, theta: Buffer, intercept: Buffer,
) -> None:  # fmt: skip
    """For each of `CHAINED` rows in turn: θ ← keep · θ + step · (x·θ + b + residual) · x, and b likewise.

    A row's effect on the later ones comes from their products, which do not wait for θ.
    """
    rows, coming = ([index.scalar(at + skip + offset) for offset in range(CHAINED)] for skip in (0, ahead))
    pairs = list(combinations(range(CHAINED), 2))
    dots, products = ([Variable(theta.zeros()) for _ in each] for each in (rows, pairs))

    def multiply(j: Value, read: Callable[[Value], Value]) -> None:
        for row in coming[: CHAINED // 2]:
            X.prefetch(row, j)
        values = [read(row) for row in rows]
        for dot, value in zip(dots, values, strict=True):
            dot.add_product(value, theta.vector(j))
        for total, (a, b) in zip(products, pairs, strict=True):
            total.add_product(values[a], values[b])

    def spread_totals(sums: list[Variable]) -> list[Value]:
        added = totals([each.value for each in sums])
        return [added.pick([lane] * LANES) for lane in range(len(sums))]

    across(X, multiply)
    _prefetch_ends(X, coming)
    fitted, coupling = spread_totals(dots), dict(zip(pairs, spread_totals(products), strict=True))
    unit, offset = constant.spread(), intercept.vector(0)
    factors = [unit.like(1.0)]  # of θ, and then of each row
    for a in range(CHAINED):
        residual, step, keep = (each.scalar(at + a).spread() for each in (residuals, steps, keeps))
        factor = (fitted[a] + residual + offset) * step
        offset = unit.times_plus(factor, offset)
        for b in range(a + 1, CHAINED):
            fitted[b] = factor.times_plus(coupling[a, b], keep * fitted[b])
        factors = [*(keep * each for each in factors), factor]
    intercept.store(offset, 0)

    def update(j: Value, read: Callable[[Value], Value]) -> None:
        for row in coming[CHAINED // 2 :]:
            X.prefetch(row, j)
        total = factors[0] * theta.vector(j)
        for factor, row in zip(factors[1:], rows, strict=True):
            total = factor.times_plus(read(row), total)
        theta.store(total, j)

    across(X, update)
