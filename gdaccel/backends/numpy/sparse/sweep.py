"""Sequential updates that cost a row's non-zeros.

The penalty and the shift move every coefficient at every update, but in step. So θ is kept as
scale · stored + drift · mean, where mean = shift · basis. An update changes those two numbers, and `stored`
only where the row has entries.
"""

import numpy as np

from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.sparse.gradient import prefetch, row_product
from gdaccel.backends.numpy.sparse.pieces import arrays, target_of, weights_of
from gdaccel.backends.numpy.sweep import row_numbers
from gdaccel.backends.sparse.split import Split
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.updates import Updates

# A scale outside this range is multiplied into the stored values, well before their squares could overflow.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-100, 1e100
# A row's entries are fetched this many rows ahead, and its start, target and weight twice as far.
_AHEAD = 8
_PREFETCHED_ENTRIES = 256

# The columns of the table of features.
_STORED, _BASIS, _MEAN = range(3)


def sweep(split: Split, rows: Rows, updates: Updates, theta: Floats) -> Floats:
    """A target's features must share one decay, and the basis, if any, must be diagonal."""
    whole, index, theta = slice(0, rows.size), row_numbers(updates.order, updates.span), theta.copy()
    w, steps = weights_of(rows, whole), np.empty(min(updates.batch_size, updates.size))
    for target, (own, decay) in enumerate(zip(theta.T, updates.decay.T, strict=True)):
        beta, y = own[1:].copy(), target_of(rows, whole, target)
        run = (
            updates.rates, y, *arrays(split.X, whole), w,
            index, updates.size, int(updates.batch_size), float(updates.constant),
            float(updates.weight_scale), steps, own[0], decay[0], decay[1],
        )  # fmt: skip
        if updates.basis is None:
            own[0], own[1:] = _textbook(*run, beta), beta
            continue
        features = np.column_stack([beta, updates.basis, split.sparse_shift * updates.basis])
        dense, features[split.columns] = features[split.columns, :_MEAN].T.copy(), 0
        own[0] = _standardised(*run, features, split.values, split.dense_shift, *dense)
        own[1:], own[split.columns + 1] = features[:, _STORED], dense[_STORED]
    return theta


@subroutine
def _prefetch(array: Array, first: int, count: int) -> None:
    prefetch(array, first, count)
    prefetch(array, first + count - 1, 1)


@subroutine
def _look_ahead(
    data: Array, indices: Array, starts: Array, y: Array, w: Array, index: Array, at: int
) -> None:
    row = index[np.uint64(at + 2 * _AHEAD)]
    _prefetch(starts, row, 2)
    prefetch(y, row, 1)
    if len(w):
        prefetch(w, row, 1)
    row = index[np.uint64(at + _AHEAD)]
    first = starts[np.uint64(row)]
    count = min(starts[np.uint64(row + 1)] - first, _PREFETCHED_ENTRIES)
    _prefetch(data, first, count)
    _prefetch(indices, first, count)


@subroutine
def _multiply(values: Array, factor: float) -> None:
    for j in range(len(values)):
        values[j] *= factor


@kernel(inputs=2)
def _textbook(
    rates: Array, y: Array, data: Array, indices: Array, starts: Array, w: Array, index: Array, size: int,
    batch: int, constant: float, weight_scale: float, steps: Array, intercept: float, intercept_decay: float,
    decay: float, stored: Array,
) -> float:  # fmt: skip
    """With no shift. Updates β in `stored`, and returns the intercept."""
    scale = 1.0
    for number in range(len(rates)):
        begin, rate = number * batch, rates[number]
        count, total = min(batch, size - begin), 0.0
        share = -rate * weight_scale / count
        for i in range(count):
            _look_ahead(data, indices, starts, y, w, index, begin + i)
            row = np.uint64(index[np.uint64(begin + i)])
            first, stop = np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])
            residual = scale * row_product(data, indices, first, stop, stored, 1) + (
                constant * intercept - y[row]
            )
            steps[i] = residual * (share * w[row] if len(w) else share)
            total += steps[i]
        intercept += constant * total - rate * intercept_decay * intercept
        scale -= rate * decay * scale
        if not _SMALLEST_SCALE < abs(scale) < _LARGEST_SCALE:
            _multiply(stored, scale)
            scale = 1.0
        inverse = 1 / scale
        for i in range(count):
            row, step = np.uint64(index[np.uint64(begin + i)]), steps[i] * inverse
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                stored[np.uint64(indices[at])] += step * data[at]
    _multiply(stored, scale)
    return intercept


@subroutine
def _settle(features: Array, scale: float, drift: float) -> tuple[float, float]:
    """Makes the stored values θ itself. Returns mean · θ and mean · mean."""
    mean_fit = mean_square = 0.0
    for j in range(len(features)):
        mean = features[j, _MEAN]
        features[j, _STORED] = scale * features[j, _STORED] + drift * mean
        mean_fit += mean * features[j, _STORED]
        mean_square += mean * mean
    return mean_fit, mean_square


@kernel(inputs=2)
def _standardised(
    rates: Array, y: Array, data: Array, indices: Array, starts: Array, w: Array, index: Array, size: int,
    batch: int, constant: float, weight_scale: float, steps: Array, intercept: float, intercept_decay: float,
    decay: float, features: Array, values: Array, shift: Array, dense_beta: Array, dense_basis: Array,
) -> float:  # fmt: skip
    """Updates the coefficients in `features` and `dense_beta`, and returns the intercept."""
    scale, drift, d = 1.0, 0.0, np.uint64(len(shift))
    mean_fit, mean_square = _settle(features, scale, drift)
    for number in range(len(rates)):
        begin, rate = number * batch, rates[number]
        count, total, overlap = min(batch, size - begin), 0.0, 0.0
        share, keep = -rate * weight_scale / count, 1 - rate * decay
        for i in range(count):
            _look_ahead(data, indices, starts, y, w, index, begin + i)
            if d:
                _prefetch(values[index[begin + i + _AHEAD]], 0, len(shift))
            row, with_stored, with_mean = np.uint64(index[np.uint64(begin + i)]), 0.0, 0.0
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                column = np.uint64(indices[at])
                with_stored += data[at] * features[column, _BASIS] * features[column, _STORED]
                with_mean += data[at] * features[column, _BASIS] * features[column, _MEAN]
            fitted = scale * with_stored + drift * with_mean - mean_fit
            for j in range(d):
                fitted += (values[row, j] - shift[j]) * dense_basis[j] * dense_beta[j]
            steps[i] = (fitted + (constant * intercept - y[row])) * (share * w[row] if len(w) else share)
            total += steps[i]
            overlap += steps[i] * with_mean
        intercept += constant * total - rate * intercept_decay * intercept
        scale, drift, mean_fit = keep * scale, keep * drift - total, keep * mean_fit - total * mean_square
        if not _SMALLEST_SCALE < abs(scale) < _LARGEST_SCALE:
            mean_fit, scale, drift = _settle(features, scale, drift)[0], 1.0, 0.0
        mean_fit, inverse = mean_fit + overlap, 1 / scale
        _multiply(dense_beta, keep)
        for i in range(count):
            row, step = np.uint64(index[np.uint64(begin + i)]), steps[i] * inverse
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                column = np.uint64(indices[at])
                features[column, _STORED] += step * data[at] * features[column, _BASIS]
            for j in range(d):
                dense_beta[j] += steps[i] * (values[row, j] - shift[j]) * dense_basis[j]
    _settle(features, scale, drift)
    return intercept
