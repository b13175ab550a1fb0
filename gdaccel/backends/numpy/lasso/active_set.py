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
    most = min(
        n if penalties[:, 1].any() else length + 1,
        n,
        _MOST_FREE if len(penalties) == 1 else _MOST_FREE_ON_PATH,
    )
    x, reports = np.empty((len(penalties), n)), np.empty((3, len(penalties)))
    x[0] = start
    L, lists, work = np.empty((most, most + 8)), np.zeros((3, n), np.int64), np.zeros((7, max(n, length)))
    solved = _follow(vectors, is_root, table, penalties, limits, x, reports, L, lists, work)
    variance, condition, is_clear = reports[:, :solved]
    return Followed(x[: solved + 1], variance, condition, is_clear > 0, work[0, :n])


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
    gradient, fitted, length = work[0], work[6] if is_root else x, vectors.shape[1]
    if is_root:
        for i in range(length):
            fitted[i] = 0.0
        for j in range(len(x)):
            if x[j]:
                add_multiple(x[j], vectors[j], fitted, length)
    for j in columns:
        gradient[j] = dot(vectors[j], fitted, length) - table[0, j]


@subroutine
def _gain(table: Array, j: int, x: float, gradient: float, l1: float, l2: float) -> tuple[float, float]:
    """How fast J falls as a held coefficient moves the better way, and the side that it is then on."""
    slope, threshold = gradient + l2 * table[2, j] * x, l1 * table[1, j]
    rising = (threshold if x < 0 else -threshold) - slope if x < table[4, j] else -np.inf
    falling = (threshold if x > 0 else -threshold) + slope if x > table[3, j] else -np.inf
    return max(rising, falling), 1.0 if x > 0 or (x == 0 and rising > falling) else -1.0


@subroutine
def _end(table: Array, j: int, side: float, rises: bool, l1: float) -> float:
    """Of the interval in which the penalty is smooth."""
    bound = table[4, j] if rises else table[3, j]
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
    side, slope, step, steps = work[1], work[2], work[3], 0
    while size:
        for i in range(size):
            step[i] = -slope[free[i]]
        cholesky.solve(L, step, size)
        fall, surplus, steepest, steps, was_free = 0.0, 0.0, 0.0, steps + 1, size
        for i in range(size):
            fall -= slope[free[i]] * step[i]
            surplus += excess * table[2, free[i]] * step[i] * step[i]
        length = fall / (fall - surplus) if 0 < 2 * surplus < fall else 1.0  # the best along this line
        for i in range(size):
            room = abs(_end(table, free[i], side[free[i]], step[i] > 0, l1) - x[free[i]])
            if room < length * abs(step[i]):
                length = room / abs(step[i])
        for i in range(size - 1, -1, -1):
            j = free[i]
            end = _end(table, j, side[j], step[i] > 0, l1)
            if abs(end - x[j]) / abs(step[i]) <= length:
                cholesky.remove(L, size, i, work[4], work[5])
                x[j], side[j], size = end, 0.0, size - 1
                for later in range(i, size):
                    free[later] = free[later + 1]
            else:
                x[j] = min(max(x[j] + length * step[i], table[3, j]), table[4, j])
                slope[j] = (1 - length) * slope[j] - excess * table[2, j] * length * step[i]
                steepest = max(steepest, abs(slope[j]))
        if not steepest > goal or (size == was_free and steps > len(x) + 100):
            break
    return size, steps


@kernel(inputs=0)
def _follow(
    vectors: Array, is_root: bool, table: Array, penalties: Array, limits: Array,
    solutions: Array, reports: Array, L: Array, lists: Array, work: Array,
) -> int:  # fmt: skip
    free, watched, held = lists[0], lists[1], lists[2]
    gradient, side, slope, gains = work[0], work[1], work[2], work[3]
    n, rounding, tolerance = len(vectors), limits[0], 0.0
    size = count = steps = np.int64(0)
    factored, is_complete = -1.0, False
    for index in range(len(penalties)):
        x, l1, l2 = solutions[index], penalties[index, 0], penalties[index, 1]
        for j in range(n * (index > 0)):
            x[j] = solutions[index - 1, j]
        if l2 != factored and not (l2 < factored < 2 * l2 and steps < _STEPS_PER_ROW * size):
            factored, size, steps = l2, np.int64(0), np.int64(0)
            for j in range(n):
                side[j] = 0.0
                if x[j] and table[3, j] < x[j] < table[4, j]:
                    if size == len(L):
                        return index
                    pivot = _append(vectors, is_root, j, l2 * table[2, j], L, free, size)
                    if pivot > _CLEAR_PIVOT:
                        L[size, size], side[j], size = np.sqrt(pivot), 1.0 if x[j] > 0 else -1.0, size + 1
                    else:
                        x[j], is_complete = min(max(0.0, table[3, j]), table[4, j]), False
        room, stalls, is_settled = _FEWEST_FREED, 0, not is_complete
        for _ in range(20 * n + 100):
            if is_settled and not is_complete:
                for j in range(n):
                    watched[j] = j
                _measure(vectors, is_root, table, x, watched[:n], work)
                is_complete = True
            if is_complete:
                count = np.int64(0)
                for j in range(n):
                    slope[j] = gradient[j] + l2 * table[2, j] * x[j] + l1 * table[1, j] * side[j]
                    gain = _gain(table, j, x[j], gradient[j], l1, l2)[0]
                    if side[j] or gain > -_WATCHED_SHARE * l1 * table[1, j]:
                        watched[count], count = j, count + 1
            tolerance, steepest, largest = rounding * (limits[1] + np.sqrt(dot(x, x, n))), 0.0, 0.0
            for i in range(count):
                j = watched[i]
                gains[i] = 0.0 if side[j] else _gain(table, j, x[j], gradient[j], l1, l2)[0]
                steepest, largest = max(steepest, abs(slope[j]) if side[j] else 0.0), max(largest, gains[i])
            is_settled = steepest <= tolerance and largest <= tolerance
            if is_settled:
                if is_complete:
                    break
                continue
            before = size
            for _ in range(room if largest > max(tolerance, 4 * steepest) else 0):
                best = 0
                for i in range(count):
                    best = i if gains[i] > gains[best] else best
                j, gain, gains[best] = watched[best], gains[best], 0.0
                if gain <= max(tolerance, steepest) or size == len(L):
                    break
                pivot = _append(vectors, is_root, j, factored * table[2, j], L, free, size)
                is_dependent = not pivot > _CLEAR_PIVOT
                if is_dependent:
                    if size > before or steepest > tolerance:
                        continue
                    if gain < _CLEAR_GAIN * tolerance:
                        return index
                # A tiny pivot gives a long step that keeps the fit as it is, until another column is held.
                L[size, size], size = np.sqrt(max(pivot, rounding)), size + 1
                side[j] = _gain(table, j, x[j], gradient[j], l1, l2)[1]
                slope[j] = gradient[j] + l2 * table[2, j] * x[j] + l1 * table[1, j] * side[j]
                if is_dependent:
                    break
            freed, total = size - before, size
            goal = _ROUGH_SHARE * max(steepest, largest) if largest > tolerance else 0.0
            size, taken = _descend(
                table, x, l1, factored - l2, max(goal, tolerance / 16), L, free, size, work
            )
            stalls = stalls + 1 if size == total and not freed else 0
            if stalls > _MOST_STALLS:
                return index
            room, steps = max(_FEWEST_FREED, 2 * (size - before), room // 2), steps + taken
            # The free coefficients' slopes are known from the steps.
            listed = np.int64(0)
            for i in range(count):
                held[listed], listed = watched[i], listed + (side[watched[i]] == 0)
            _measure(vectors, is_root, table, x, held[:listed], work)
            is_complete = False
        else:
            return index
        variance, is_clear = limits[1] * limits[1], True
        for j in range(n):
            variance += x[j] * (gradient[j] - table[0, j])
            if side[j]:
                is_clear &= min(abs(x[j]), x[j] - table[3, j], table[4, j] - x[j]) > tolerance
            elif tolerance > limits[3] * l1 * table[1, j]:
                is_clear &= _gain(table, j, x[j], gradient[j], l1, l2)[0] < -tolerance
        reports[0, index], reports[2, index] = max(variance, 0.0), is_clear
        reports[1, index] = cholesky.condition(L, size, work[3]) * (factored / l2 if l2 else 1.0)
        if not reports[1, index] <= limits[2]:
            return index
    return len(penalties)
