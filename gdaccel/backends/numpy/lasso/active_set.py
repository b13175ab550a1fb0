"""The active-set method for well-conditioned fits, along a list of penalties.

It stops at the first penalty whose free columns are ill-conditioned or too many, and leaves it to the caller.
Row i of the Cholesky factor belongs to column `free[i]`. `side` is a free coefficient's sign, or 0 if held.
"""

from typing import NamedTuple

import numpy as np

from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.lasso import cholesky
from gdaccel.backends.numpy.lasso.cholesky import add_multiple, dot
from gdaccel.core.rows import Array, Floats

# Past these, BLAS's block updates are the quicker: for one fit, and along a path, where each step is short.
_MOST_FREE, _MOST_FREE_ON_PATH = 1024, 2048
_FEWEST_FREED = 4
# A column with a smaller squared pivot nearly depends on the free ones, and may only be exchanged for one.
_CLEAR_PIVOT = 1e-7
# Such an exchange must gain this many times the rounding.
_CLEAR_GAIN = 1e3
# Between full gradients, only the columns within this share of l1 of their threshold are watched.
_WATCHED_SHARE = 0.1
# A factor made for a larger l2 still gives descent steps. It is made again once they have cost as much.
_STEPS_PER_ROW = 0.2
# While coefficients are still being freed, such steps need only cut the slopes to this share.
_ROUGH_SHARE = 0.01
_MOST_STALLS = 8
# The rows of `table`, and of `work`.
_CROSS, _LASSO, _RIDGE, _LOWER, _UPPER = range(5)
_GRADIENT, _SIDE, _SLOPE, _SPARE, _COSINES, _SINES, _FITTED = range(7)


class Followed(NamedTuple):
    """For each penalty that was solved; `x` has one more row, where the method stopped, if any was not."""

    x: Floats
    variance: Floats  # of the residuals
    condition: Floats  # how much the solution magnifies the covariances' rounding
    is_clear: Array  # whether no coefficient is within rounding of being freed or held
    gradient: Floats  # of the unpenalised loss, at the last of them


def follow(
    vectors: Floats, is_root: bool, table: Floats, penalties: Floats, limits: Floats, start: Floats
) -> Followed:
    """Solves for each row (l1, l2) of `penalties` in turn.

    Parameters
    ----------
    vectors
        A row for each feature: of the covariance, or of a root, whose rows' products are the covariances.
    table
        Five rows: the covariance with y, the multiplier of l1, that of l2, and the lower and upper bounds.
    limits
        The covariances' rounding, y's deviation, the largest condition number to accept, and the share of l1
        under which a tie needs no closer look.
    """
    n, length = vectors.shape
    most, size = (
        _MOST_FREE if len(penalties) == 1 else _MOST_FREE_ON_PATH,
        n if penalties[:, 1].any() else length + 1,
    )
    x, reports, solved = np.empty((len(penalties), n)), np.empty((3, len(penalties))), 0
    x[0], size = start, min(size, n, most)
    # Rows that are a power of two apart would fall into one cache set.
    L, lists, work = np.empty((size, size + 8)), np.tile(np.arange(n), (4, 1)), np.zeros((7, max(n, length)))
    if np.count_nonzero(start) < most:
        solved = _follow(vectors, is_root, table, penalties, limits, x, reports, L, lists, work)
    variance, condition, is_clear = reports[:, :solved]
    return Followed(x[: solved + 1], variance, condition, is_clear > 0, work[_GRADIENT, :n])


@subroutine
def _append(vectors: Array, is_root: bool, j: int, ridge: float, L: Array, free: Array, size: int) -> float:
    """Makes row `size` of the factor but for its pivot, whose square it returns."""
    free[size], row, own = j, L[size], vectors[j]
    for i in range(size + 1):
        row[i] = dot(own, vectors[free[i]], len(own)) if is_root else own[free[i]]
    cholesky.forward(L, row, size)
    return float(row[size] + ridge - dot(row, row, size))


@subroutine
def _measure(vectors: Array, is_root: bool, table: Array, x: Array, columns: Array, work: Array) -> None:
    """The unpenalised gradient of these columns."""
    gradient, fitted, length = work[_GRADIENT], work[_FITTED] if is_root else x, vectors.shape[1]
    if is_root:
        for i in range(length):
            fitted[i] = 0.0
        for j in range(len(x)):
            if x[j]:
                add_multiple(x[j], vectors[j], fitted, length)
    for j in columns:
        gradient[j] = dot(vectors[j], fitted, length) - table[_CROSS, j]


@subroutine
def _gain(table: Array, j: int, x: float, gradient: float, l1: float, l2: float) -> tuple[float, float]:
    """How fast J falls as a held coefficient moves the better way, and the side that it is then on."""
    slope, threshold = gradient + l2 * table[_RIDGE, j] * x, l1 * table[_LASSO, j]
    rising = (threshold if x < 0 else -threshold) - slope if x < table[_UPPER, j] else -np.inf
    falling = (threshold if x > 0 else -threshold) + slope if x > table[_LOWER, j] else -np.inf
    return max(rising, falling), 1.0 if x > 0 or (x == 0 and rising > falling) else -1.0


@subroutine
def _end(table: Array, j: int, side: float, rises: bool, l1: float) -> float:
    """Of the interval in which the penalty is smooth."""
    bound = table[_UPPER, j] if rises else table[_LOWER, j]
    return 0.0 if l1 > 0 and rises == (side < 0) and bound * side < 0 else float(bound)


@subroutine
def _descend(
    table: Array,
    x: Array,
    l1: float,
    excess: float,
    goal: float,
    L: Array,
    free: Array,
    size: int,
    work: Array,
) -> tuple[int, int]:
    """Newton steps until the free slopes are under `goal`, holding each coefficient that reaches an end.

    The factor's l2 is too large by `excess`. Returns how many are still free, and the number of steps.
    """
    side, slope, step, steps = work[_SIDE], work[_SLOPE], work[_SPARE], 0
    while size:
        for i in range(size):
            step[i] = -slope[free[i]]
        cholesky.solve(L, step, size)
        fall, surplus, steepest, steps, was_free = 0.0, 0.0, 0.0, steps + 1, size
        for i in range(size):
            fall -= slope[free[i]] * step[i]
            surplus += excess * table[_RIDGE, free[i]] * step[i] * step[i]
        length = fall / (fall - surplus) if 0 < 2 * surplus < fall else 1.0  # the best along this line
        for i in range(size):
            room = abs(_end(table, free[i], side[free[i]], step[i] > 0, l1) - x[free[i]])
            if room < length * abs(step[i]):
                length = room / abs(step[i])
        for i in range(size - 1, -1, -1):
            j = free[i]
            end = _end(table, j, side[j], step[i] > 0, l1)
            if abs(end - x[j]) / abs(step[i]) <= length:
                cholesky.remove(L, size, i, work[_COSINES], work[_SINES])
                x[j], side[j], size = end, 0.0, size - 1
                for later in range(i, size):
                    free[later] = free[later + 1]
            else:
                x[j] = min(max(x[j] + length * step[i], table[_LOWER, j]), table[_UPPER, j])
                slope[j] = (1 - length) * slope[j] - excess * table[_RIDGE, j] * length * step[i]
                steepest = max(steepest, abs(slope[j]))
        if not steepest > goal or (size == was_free and steps > len(x) + 100):
            break
    return size, steps


@subroutine
def _factor(
    vectors: Array, is_root: bool, table: Array, x: Array, l2: float, L: Array, free: Array, side: Array
) -> int:
    """Frees each coefficient that is at no end, and returns how many. Any that cannot be moves to zero."""
    size = np.int64(0)
    for j in range(len(x)):
        side[j] = 0.0
        if x[j] and table[_LOWER, j] < x[j] < table[_UPPER, j]:
            pivot = (
                _append(vectors, is_root, j, l2 * table[_RIDGE, j], L, free, size) if size < len(L) else 0.0
            )
            if pivot > _CLEAR_PIVOT:
                L[size, size], side[j], size = np.sqrt(pivot), 1.0 if x[j] > 0 else -1.0, size + 1
            else:
                x[j] = min(max(0.0, table[_LOWER, j]), table[_UPPER, j])
    return int(size)


@subroutine
def _watch(table: Array, x: Array, l1: float, l2: float, watched: Array, work: Array) -> int:
    """From a full gradient, sets the slopes, and lists the columns that are free or nearly so."""
    gradient, side, count = work[_GRADIENT], work[_SIDE], 0
    for j in range(len(x)):
        work[_SLOPE, j] = gradient[j] + l2 * table[_RIDGE, j] * x[j] + l1 * table[_LASSO, j] * side[j]
        if side[j] or _gain(table, j, x[j], gradient[j], l1, l2)[0] > -_WATCHED_SHARE * l1 * table[_LASSO, j]:
            watched[count], count = j, count + 1
    return count


@subroutine
def _is_clear(
    table: Array, x: Array, l1: float, l2: float, tolerance: float, tied: float, work: Array
) -> bool:
    is_clear = True
    for j in range(len(x)):
        if work[_SIDE, j]:
            is_clear &= min(abs(x[j]), x[j] - table[_LOWER, j], table[_UPPER, j] - x[j]) > tolerance
        elif tolerance > tied * l1 * table[_LASSO, j]:
            is_clear &= _gain(table, j, x[j], work[_GRADIENT, j], l1, l2)[0] < -tolerance
    return is_clear


@kernel(inputs=0)
def _follow(
    vectors: Array, is_root: bool, table: Array, penalties: Array, limits: Array,
    solutions: Array, reports: Array, L: Array, lists: Array, work: Array,
) -> int:  # fmt: skip
    free, watched, held, every = lists[0], lists[1], lists[2], lists[3]
    gradient, side, slope, gains = work[_GRADIENT], work[_SIDE], work[_SLOPE], work[_SPARE]
    rounding, deviation, most_condition, tied = limits[0], limits[1], limits[2], limits[3]
    n, size, count, steps = len(vectors), np.int64(0), np.int64(0), np.int64(0)
    factored_l2, tolerance, is_complete = -1.0, 0.0, False  # complete: the whole gradient is up to date
    for index in range(len(penalties)):
        x, l1, l2 = solutions[index], penalties[index, 0], penalties[index, 1]
        for j in range(n * (index > 0)):
            x[j] = solutions[index - 1, j]
        if l2 != factored_l2 and not (l2 < factored_l2 < 2 * l2 and steps < _STEPS_PER_ROW * size):
            size = _factor(vectors, is_root, table, x, l2, L, free, side)
            factored_l2, steps, is_complete = l2, np.int64(0), False
        room, stalls, is_settled = _FEWEST_FREED, 0, True
        for _ in range(20 * n + 100):
            if is_settled and not is_complete:
                _measure(vectors, is_root, table, x, every, work)
                is_complete = True
            if is_complete:
                count = _watch(table, x, l1, l2, watched, work)
            tolerance, steepest, largest = rounding * (deviation + np.sqrt(dot(x, x, n))), 0.0, 0.0
            for i in range(count):
                j = watched[i]
                gains[i] = 0.0 if side[j] else _gain(table, j, x[j], gradient[j], l1, l2)[0]
                steepest, largest = max(steepest, abs(slope[j]) if side[j] else 0.0), max(largest, gains[i])
            is_settled = steepest <= tolerance and largest <= tolerance
            if is_settled and is_complete:
                break
            if is_settled:
                continue

            # Free those that gain most, once the free ones have nearly stopped moving.
            before = size
            for _ in range(room if largest > max(tolerance, 4 * steepest) else 0):
                best = 0
                for i in range(count):
                    best = i if gains[i] > gains[best] else best
                j, gain, gains[best] = watched[best], gains[best], 0.0
                if gain <= max(tolerance, steepest) or size == len(L):
                    break
                pivot = _append(vectors, is_root, j, factored_l2 * table[_RIDGE, j], L, free, size)
                is_dependent = not pivot > _CLEAR_PIVOT
                if is_dependent and (size > before or steepest > tolerance):
                    continue
                if is_dependent and gain < _CLEAR_GAIN * tolerance:
                    return index
                # A tiny pivot gives a long step that keeps the fit as it is, until another column is held.
                L[size, size], size = np.sqrt(max(pivot, rounding)), size + 1
                side[j] = _gain(table, j, x[j], gradient[j], l1, l2)[1]
                slope[j] = gradient[j] + l2 * table[_RIDGE, j] * x[j] + l1 * table[_LASSO, j] * side[j]
                if is_dependent:
                    break

            goal = max(_ROUGH_SHARE * max(steepest, largest) * (largest > tolerance), tolerance / 16)
            left, taken = _descend(table, x, l1, factored_l2 - l2, goal, L, free, size, work)
            stalls = stalls + 1 if left == size == before else 0
            if stalls > _MOST_STALLS:
                return index
            size, room, steps = left, max(_FEWEST_FREED, 2 * (left - before), room // 2), steps + taken

            # The free coefficients' slopes are known from the steps.
            listed, is_complete = np.int64(0), False
            for i in range(count):
                held[listed], listed = watched[i], listed + (side[watched[i]] == 0)
            _measure(vectors, is_root, table, x, held[:listed], work)
        else:
            return index
        reports[0, index] = max(deviation * deviation + dot(x, gradient, n) - dot(x, table[_CROSS], n), 0.0)
        reports[1, index] = cholesky.condition(L, size, work[_SPARE]) * (factored_l2 / l2 if l2 else 1.0)
        reports[2, index] = _is_clear(table, x, l1, l2, tolerance, tied, work)
        if not reports[1, index] <= most_condition:
            return index
    return len(penalties)
