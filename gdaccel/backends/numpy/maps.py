"""Many short epochs with no compiled code and no loop over their batches.

An update is an affine map: it adds D · [θ, 1] to θ. Every epoch's maps are built and composed side by
side. Only D is kept, since I + D would round a small step away.
"""

import numpy as np

from gdaccel.backends.blockwise import row_shares
from gdaccel.core.rows import Floats, Rows
from gdaccel.core.updates import Epochs


def sweep_by_maps(rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
    updates, (count, batches), (d, k) = epochs.first, epochs.rates.shape, theta.shape
    m, batch, rates = rows.size, updates.batch_size, epochs.rates[..., None, None]
    # A row of zeros fills the last batch.
    Z, orders = np.zeros((m + 1, d + 1)), np.full((count, batches, batch), m)
    Z[:m, 0], Z[:m, 1:d] = updates.constant, rows.X[:]
    orders.reshape(count, -1)[:, :m] = epochs.orders
    factors = -rates * row_shares(updates, updates.span)[::batch, None, None]
    if rows.w is not None:
        factors = factors * np.append(rows.w, 0.0).astype(np.float64)[orders, None]
    thetas = np.empty((count, d, k))
    for target, y in enumerate(rows.Y[:].T):
        Z[:m, d] = y
        Z[:m, d] *= -1
        batched = Z.take(orders, axis=0)
        maps = (
            np.einsum("ebsi,ebsj->ebij", batched * factors, batched)
            if batch == 1
            else (batched * factors).mT @ batched
        )
        maps[..., d, :] = 0
        if updates.decay.any():
            maps -= rates * np.diag(np.append(updates.decay[:, target], 0))
        state = np.append(theta[:, target], 1)
        thetas[..., target] = np.array([state := state + each.dot(state) for each in _composed(maps)])[:, :d]
    return thetas


def _composed(maps: Floats) -> Floats:
    """From (epochs, batches, ...) to one map for each epoch, by joining neighbours."""
    while maps.shape[1] > 1:
        earlier, later = maps[:, :-1:2], maps[:, 1::2]
        joined = later @ earlier
        joined += later
        maps = maps[:, ::2]
        maps[:, : joined.shape[1]] += joined
    return maps[:, 0]
