"""A Cholesky factor L Lᵀ that gains and loses rows, for kernels. Only its first `size` rows are in use."""

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine
from gdaccel.core.rows import Array

_POWER_STEPS = 2


@fast_subroutine
def dot(a: Array, b: Array, size: int) -> float:
    total = 0.0
    for i in range(np.uint64(size)):
        total += a[i] * b[i]
    return total


@fast_subroutine
def add_multiple(factor: float, a: Array, total: Array, size: int) -> None:
    for i in range(np.uint64(size)):
        total[i] += factor * a[i]


@fast_subroutine
def forward(L: Array, v: Array, size: int) -> None:
    """v ← L⁻¹ v. Four rows at a time share their loads of v, and wait for their sums together."""
    for i in range(0, size - 3, 4):
        a, b, c, d = L[i], L[i + 1], L[i + 2], L[i + 3]
        p = q = r = s = 0.0
        for j in range(np.uint64(i)):
            p, q, r, s = p + a[j] * v[j], q + b[j] * v[j], r + c[j] * v[j], s + d[j] * v[j]
        v[i] = p = (v[i] - p) / a[i]
        v[i + 1] = q = (v[i + 1] - q - b[i] * p) / b[i + 1]
        v[i + 2] = r = (v[i + 2] - r - c[i] * p - c[i + 1] * q) / c[i + 2]
        v[i + 3] = (v[i + 3] - s - d[i] * p - d[i + 1] * q - d[i + 2] * r) / d[i + 3]
    for i in range(size - size % 4, size):
        v[i] = (v[i] - dot(L[i], v, i)) / L[i, i]


@fast_subroutine
def solve(L: Array, v: Array, size: int) -> None:
    """v ← (L Lᵀ)⁻¹ v."""
    forward(L, v, size)
    for i in range(size - 4, -1, -4):
        a, b, c, d = L[i], L[i + 1], L[i + 2], L[i + 3]
        v[i + 3] = s = v[i + 3] / d[i + 3]
        v[i + 2] = r = (v[i + 2] - d[i + 2] * s) / c[i + 2]
        v[i + 1] = q = (v[i + 1] - d[i + 1] * s - c[i + 1] * r) / b[i + 1]
        v[i] = p = (v[i] - d[i] * s - c[i] * r - b[i] * q) / a[i]
        for j in range(np.uint64(i)):
            v[j] -= a[j] * p + b[j] * q + c[j] * r + d[j] * s
    for i in range(size % 4 - 1, -1, -1):
        v[i] /= L[i, i]
        add_multiple(-v[i], L[i], v, i)


@fast_subroutine
def remove(L: Array, size: int, gone: int, cosines: Array, sines: Array) -> None:
    """Later rows move up, and Givens rotations make them triangular again."""
    for i in range(gone, size - 1):
        row, below = L[i], L[i + 1]
        for j in range(np.uint64(gone)):
            row[j] = below[j]
        carried, later = below[gone], below[1:]
        for j in range(np.uint64(gone), np.uint64(i)):
            row[j] = cosines[j] * carried + sines[j] * later[j]
            carried = cosines[j] * later[j] - sines[j] * carried
        row[i] = np.sqrt(carried * carried + later[i] * later[i])
        cosines[i], sines[i] = carried / row[i], later[i] / row[i]


@fast_subroutine
def condition(L: Array, size: int, v: Array) -> float:
    """√size times the norm of (L Lᵀ)⁻¹, by power iteration."""
    for i in range(size):
        v[i] = (i * 0.618034 + 0.3) % 1.0 - 0.5
    before = 1.0
    for _ in range(_POWER_STEPS * (size > 0)):
        before = dot(v, v, size)
        solve(L, v, size)
    return float(np.sqrt(size * dot(v, v, size) / before))
