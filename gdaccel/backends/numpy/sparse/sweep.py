"""Sequential updates that cost a row's non-zeros.

The penalty and the shift move every coefficient at every update, but in step: columns with the same decay
form a group, and θ = scale · stored + drift · mean, with one `scale` and one `drift` for each group.
`mean` is shift · basis. An update changes those two numbers, and `stored` only where the row has entries.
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

# The columns of the table of features, and the rows of the table of groups.
_STORED, _BASIS, _MEAN, _GROUP = range(4)
_DECAY, _SCALE, _INVERSE_SCALE, _DRIFT, _MEAN_SQUARE, _MEAN_FIT = range(6)


def sweep(split: Split, rows: Rows, updates: Updates, theta: Floats) -> Floats:
    whole, index, theta = slice(0, rows.size), row_numbers(updates.order, updates.span), theta.copy()
    w, steps = weights_of(rows, whole), np.empty(min(updates.batch_size, updates.size))
    for target, (own, decay) in enumerate(zip(theta.T, updates.decay.T, strict=True)):
        run = (
            updates.rates, *arrays(split.X, whole), target_of(rows, whole, target), w, index, updates.size,
            int(updates.batch_size), float(updates.constant), float(updates.weight_scale), steps,
            own[0], decay[0],
        )  # fmt: skip
        if updates.basis is None and (decay[1:] == decay[1]).all():
            beta = own[1:].copy()
            own[0] = _textbook(*run, beta, decay[1])
        else:
            features, groups, dense = _tables(split, own[1:], decay[1:], updates.basis)
            own[0] = _standardised(*run, features, groups, split.values, split.dense_shift, dense)
            beta = features[:, _STORED]
            beta[split.columns] = dense[0]
        own[1:] = beta
    return theta


def _tables(split: Split, beta: Floats, decay: Floats, basis: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Of the features, of the groups, and of the dense columns: their coefficients, basis and decay."""
    basis = np.ones(len(beta)) if basis is None else basis
    features, decays = np.empty((len(beta), 4)), np.unique(decay)
    members, mean = np.searchsorted(decays, decay), split.sparse_shift * basis
    features[:, _STORED], features[:, _BASIS], features[:, _MEAN], features[:, _GROUP] = (
        beta,
        basis,
        mean,
        members,
    )
    features[split.columns, :_GROUP] = 0
    groups = np.zeros((6, len(decays)))
    groups[_DECAY], groups[_SCALE], groups[_MEAN_SQUARE] = decays, 1, np.bincount(members, mean * mean)
    return features, groups, np.array([each[split.columns] for each in (beta, basis, decay)])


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


@kernel(inputs=1)
def _textbook(
    rates: Array, data: Array, indices: Array, starts: Array, y: Array, w: Array, index: Array, size: int,
    batch: int, constant: float, weight_scale: float, steps: Array, intercept: float, intercept_decay: float,
    stored: Array, decay: float,
) -> float:  # fmt: skip
    """With no shift and one group. Updates β in `stored`, and returns the intercept."""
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
def _settle(features: Array, groups: Array) -> None:
    """Makes the stored values θ itself, and measures each group's mean · θ afresh."""
    for group in range(groups.shape[1]):
        groups[_MEAN_FIT, group] = 0.0
    for j in range(len(features)):
        member, mean = np.int64(features[j, _GROUP]), features[j, _MEAN]
        features[j, _STORED] = groups[_SCALE, member] * features[j, _STORED] + groups[_DRIFT, member] * mean
        groups[_MEAN_FIT, member] += mean * features[j, _STORED]
    for group in range(groups.shape[1]):
        groups[_SCALE, group] = groups[_INVERSE_SCALE, group] = 1.0
        groups[_DRIFT, group] = 0.0


@subroutine
def _move_groups(groups: Array, rate: float, total: float) -> bool:
    """θ ← (1 − rate · decay) θ − total · mean. Returns whether every scale is still in range."""
    in_range = True
    for group in range(np.uint64(groups.shape[1])):
        keep = 1 - rate * groups[_DECAY, group]
        scale = keep * groups[_SCALE, group]
        groups[_SCALE, group], groups[_INVERSE_SCALE, group] = scale, 1 / scale
        groups[_DRIFT, group] = keep * groups[_DRIFT, group] - total
        groups[_MEAN_FIT, group] = keep * groups[_MEAN_FIT, group] - total * groups[_MEAN_SQUARE, group]
        in_range &= (abs(scale) > _SMALLEST_SCALE) & (abs(scale) < _LARGEST_SCALE)
    return in_range


@kernel(inputs=1)
def _standardised(
    rates: Array, data: Array, indices: Array, starts: Array, y: Array, w: Array, index: Array, size: int,
    batch: int, constant: float, weight_scale: float, steps: Array, intercept: float, intercept_decay: float,
    features: Array, groups: Array, values: Array, shift: Array, dense: Array,
) -> float:  # fmt: skip
    """Updates the coefficients in `features` and `dense`, and returns the intercept."""
    dense_beta, dense_basis, dense_decay, d = dense[0], dense[1], dense[2], np.uint64(len(shift))
    _settle(features, groups)
    for number in range(len(rates)):
        begin, rate = number * batch, rates[number]
        count, total, mean_fit = min(batch, size - begin), 0.0, 0.0
        share = -rate * weight_scale / count
        for group in range(np.uint64(groups.shape[1])):
            mean_fit += groups[_MEAN_FIT, group]
        for i in range(count):
            _look_ahead(data, indices, starts, y, w, index, begin + i)
            if d:
                _prefetch(values[index[begin + i + _AHEAD]], 0, len(shift))
            row, fitted = np.uint64(index[np.uint64(begin + i)]), -mean_fit
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                own = features[np.uint64(indices[at])]
                member = np.uint64(np.int64(own[_GROUP]))
                beta = groups[_SCALE, member] * own[_STORED] + groups[_DRIFT, member] * own[_MEAN]
                fitted += data[at] * own[_BASIS] * beta
            for j in range(d):
                fitted += (values[row, j] - shift[j]) * dense_basis[j] * dense_beta[j]
            steps[i] = (fitted + (constant * intercept - y[row])) * (share * w[row] if len(w) else share)
            total += steps[i]
        intercept += constant * total - rate * intercept_decay * intercept
        for j in range(d):
            dense_beta[j] -= rate * dense_decay[j] * dense_beta[j]
        if not _move_groups(groups, rate, total):
            _settle(features, groups)
        for i in range(count):
            row, step = np.uint64(index[np.uint64(begin + i)]), steps[i]
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                own = features[np.uint64(indices[at])]
                member, change = np.uint64(np.int64(own[_GROUP])), step * data[at] * own[_BASIS]
                own[_STORED] += change * groups[_INVERSE_SCALE, member]
                groups[_MEAN_FIT, member] += change * own[_MEAN]
            for j in range(d):
                dense_beta[j] += step * (values[row, j] - shift[j]) * dense_basis[j]
    _settle(features, groups)
    return intercept
