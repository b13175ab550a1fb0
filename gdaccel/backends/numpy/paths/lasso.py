"""The easy stretches of a lasso path, on a Gram matrix: one coefficient is freed or held at a time.

It stops at the first penalty that meets dependent or ill-conditioned columns, and leaves it to the caller.
The free coefficients' Hessian is L Lᵀ, and row i of L belongs to column `free[i]`.
"""

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, kernel, subroutine
from gdaccel.core.rows import Array, Floats

_POWER_STEPS = 3


def follow_path(
    covariance: Floats, columns: Floats, settings: Floats, limits: Floats, x: Floats, conditions: Floats
) -> int:
    """Solves for each (l1, l2) of `settings` in turn, starting from x[0]. Returns how many it solved.

    Parameters
    ----------
    columns
        Five rows: the covariance with y, the multiplier of l1, that of l2, and the lower and upper bounds.
    limits
        The covariances' rounding, the targets' deviation, and the largest condition number to accept.
    x, conditions
        Receive each solution, and how much it magnifies that rounding.
    """
    n = len(covariance)
    work, free = np.zeros((5, n)), np.zeros(n, dtype=np.int64)
    return int(_follow(covariance, columns, settings, limits, x, conditions, np.empty((n, n)), free, work))


@fast_subroutine
def _dot(a: Array, b: Array, size: int) -> float:
    total = 0.0
    for i in range(np.uint64(size)):
        total += a[i] * b[i]
    return total


@fast_subroutine
def _add(factor: float, a: Array, total: Array, size: int) -> None:
    for i in range(np.uint64(size)):
        total[i] += factor * a[i]


@subroutine
def _forward(L: Array, vector: Array, size: int) -> None:
    for i in range(size):
        vector[i] = (vector[i] - _dot(L[i], vector, i)) / L[i, i]


@subroutine
def _solve(L: Array, vector: Array, size: int) -> None:
    _forward(L, vector, size)
    for i in range(size - 1, -1, -1):
        vector[i] /= L[i, i]
        _add(-vector[i], L[i], vector, i)


@subroutine
def _append(L: Array, free: Array, size: int, products: Array, diagonal: float, least: float) -> bool:
    """Makes row `size`, unless its pivot is under `least`."""
    row = L[size]
    for i in range(size):
        row[i] = products[free[i]]
    _forward(L, row, size)
    left = diagonal - _dot(row, row, size)
    row[size] = np.sqrt(abs(left))
    return bool(left > least)


@subroutine
def _remove(L: Array, free: Array, size: int, gone: int, cosines: Array, sines: Array) -> None:
    """Later rows move up, and Givens rotations make them triangular again."""
    for i in range(gone, size - 1):
        free[i], row, below = free[i + 1], L[i], L[i + 1]
        for j in range(gone):
            row[j] = below[j]
        carried = below[gone]
        for j in range(gone, i):
            row[j] = cosines[j] * carried + sines[j] * below[j + 1]
            carried = cosines[j] * below[j + 1] - sines[j] * carried
        row[i] = np.sqrt(carried**2 + below[i + 1] ** 2)
        cosines[i], sines[i] = carried / row[i], below[i + 1] / row[i]


@subroutine
def _condition(L: Array, size: int, vector: Array) -> float:
    """√size times the inverse's norm, by power iteration."""
    length = 0.0
    for i in range(size):
        vector[i] = (i * 0.618034 + 0.3) % 1.0 - 0.5
    for _ in range(_POWER_STEPS * (size > 0)):
        length = np.sqrt(_dot(vector, vector, size))
        _add(1 / length - 1, vector, vector, size)
        _solve(L, vector, size)
    return float(np.sqrt(size * _dot(vector, vector, size)))


@kernel(inputs=0)
def _follow(
    covariance: Array, columns: Array, settings: Array, limits: Array, solutions: Array, conditions: Array,
    L: Array, free: Array, work: Array,
) -> int:  # fmt: skip
    cross, lasso, ridge, lower, upper = columns[0], columns[1], columns[2], columns[3], columns[4]
    # `side` is a free coefficient's sign, and 0 for a held one.
    gradient, side, step, cosines, sines = work[0], work[1], work[2], work[3], work[4]
    n, rounding, size = len(covariance), limits[0], 0
    for index in range(len(settings)):
        x, l1, l2 = solutions[index], settings[index, 0], settings[index, 1]
        for j in range(n * (index > 0)):
            x[j] = solutions[index - 1, j]
        if index == 0 or l2 != settings[index - 1, 1]:
            size = 0
            for j in range(n):
                side[j] = np.sign(x[j]) * (lower[j] < x[j] < upper[j])
                if side[j]:
                    if not _append(L, free, size, covariance[j], covariance[j, j] + l2 * ridge[j], rounding):
                        return index
                    free[size], size = j, size + 1
        is_stationary, rounds = False, 0
        while True:
            if (rounds := rounds + 1) > 20 * n + 20:
                return index
            for j in range(n):
                gradient[j] = l2 * ridge[j] * x[j] - cross[j]
            for j in range(n):
                if x[j]:
                    _add(x[j], covariance[j], gradient, n)
            if is_stationary:
                best, largest, sign = -1, rounding * (limits[1] + np.sqrt(_dot(x, x, n))), 0.0
                for j in range(n):
                    if not side[j]:
                        rising = (l1 if x[j] < 0 else -l1) * lasso[j] - gradient[j]
                        falling = (l1 if x[j] > 0 else -l1) * lasso[j] + gradient[j]
                        if rising > largest and x[j] < upper[j]:
                            best, largest, sign = j, rising, 1.0
                        if falling > largest and x[j] > lower[j]:
                            best, largest, sign = j, falling, -1.0
                if best < 0:
                    break
                if not _append(
                    L, free, size, covariance[best], covariance[best, best] + l2 * ridge[best], rounding
                ):
                    return index
                side[best] = np.sign(x[best]) if x[best] else sign
                free[size], size = best, size + 1
            for i in range(size):
                step[i] = -gradient[free[i]] - l1 * lasso[free[i]] * side[free[i]]
            _solve(L, step, size)
            length, blocker, stop = 1.0, -1, 0.0
            for i in range(size):
                j = free[i]
                end = upper[j] if step[i] > 0 else lower[j]
                if l1 and step[i] * side[j] < 0 and end * side[j] < 0:
                    end = 0.0
                if abs(end - x[j]) < length * abs(step[i]):
                    length, blocker, stop = abs((end - x[j]) / step[i]), i, end
            for i in range(size):
                j = free[i]
                x[j] = min(max(x[j] + length * step[i], lower[j]), upper[j])
            is_stationary = blocker < 0
            if not is_stationary:
                x[free[blocker]], side[free[blocker]] = stop, 0.0
                _remove(L, free, size, blocker, cosines, sines)
                size -= 1
        conditions[index] = _condition(L, size, step)
        if not conditions[index] <= limits[2]:
            return index
    return len(settings)
