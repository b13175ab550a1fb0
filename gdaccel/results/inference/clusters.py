"""Sums each cluster's scores, for clustered standard errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gdaccel.backends import portable
from gdaccel.backends.integers import on_host, shifted_values
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Integers, Rows, spans
from gdaccel.core.sums import Scatter
from gdaccel.sources.labelled import Labelled

_BLOCK_VALUES = 1 << 18


class Clustered(NamedTuple):
    scatter: Scatter
    clusters: int  # those with a positive weight


@dataclass
class _Totals:
    """Σ w r z of each cluster. They are kept on the host, where the labels are."""

    scores: Floats  # (k, clusters, n + 1)
    present: NDArray[np.bool_]
    tally: Floats
    squares: Floats

    def add(self, block: Rows, codes: Integers, shift: Floats, theta: Floats) -> None:
        X, Y = np.split(shifted_values(block, np.append(shift, theta[0])), [len(shift)], axis=1)
        residual = X @ theta[1:] - Y
        weighted = residual if block.w is None else residual * block.w[:, None]
        self.tally += portable.tally(np, block)
        self.squares += (weighted * residual).sum(axis=0)
        self.present[codes if block.w is None else codes[block.w > 0]] = True
        order = np.argsort(codes)
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1))
        members = codes[order[starts[:-1]]]
        for total, values in zip(self.scores, weighted[order].T.astype(np.float64, order="C"), strict=True):
            total[members, 0] += np.add.reduceat(values, starts[:-1])
            total[members, 1:] += csr_array((values, order, starts), (len(members), block.size)) @ X


def cluster_scatter(groups: Labelled, shift: Floats, theta: Floats, basis: Floats) -> Clustered:
    """One ordered pass."""
    count, k = len(groups.labels), theta.shape[1]
    require_bytes(8 * count * theta.size, f"the sums of {count:,} clusters")

    def step(backend: Backend, rows: Rows, codes: Integers, totals: _Totals) -> _Totals:
        for span in spans(0, rows.size, max(1, _BLOCK_VALUES // rows.width)):
            totals.add(on_host(backend, rows.take(span)), codes[span], shift, theta)
        return totals

    empty = _Totals(np.zeros((k, count, len(theta))), np.zeros(count, dtype=bool), np.zeros(3), np.zeros(k))
    totals = groups.fold(step, empty)
    outer = np.zeros((k, basis.shape[1], basis.shape[1]))
    for span in spans(0, count, max(len(theta), _BLOCK_VALUES // theta.size)):
        scores = totals.scores[:, span] @ basis
        outer += scores.mT @ scores
    return Clustered(Scatter(totals.tally, totals.squares, outer, 0), int(totals.present.sum()))
