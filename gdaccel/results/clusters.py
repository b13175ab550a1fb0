"""Sums each cluster's scores, for clustered standard errors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gdaccel.backends import portable
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Integers, Rows, spans
from gdaccel.core.sums import Scatter
from gdaccel.results.labels import label_codes
from gdaccel.sources.memory import require_same_rows
from gdaccel.sources.tables.scan import Scan

_BLOCK_VALUES = 1 << 18


class Clustered(NamedTuple):
    scatter: Scatter
    clusters: int  # those with a positive weight


def cluster_codes(groups: Any, X: Any) -> Integers:
    if not isinstance(groups, str):
        return label_codes(groups, "groups")
    if not isinstance(X, Scan):
        raise TypeError(f"groups={groups!r} names a column, which only a scan has; pass each row's label")
    return X.group_codes(groups)[0]


@dataclass
class _Totals:
    """Σ w r z of each cluster. They are kept on the host, where the labels are."""

    scores: Floats  # (k, clusters, n + 1)
    present: NDArray[np.bool_]
    tally: Floats
    squares: Floats
    rows: int = 0

    def add(self, block: Rows, codes: Integers, shift: Floats, theta: Floats) -> None:
        X = block.X - shift
        residual = portable.residuals(X, block.Y, theta)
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


def cluster_scatter(
    source: Source, codes: Integers, shift: Floats, theta: Floats, basis: Floats
) -> Clustered:
    """One ordered pass."""
    count, k = int(codes.max()) + 1, theta.shape[1]
    require_bytes(8 * count * theta.size, f"the sums of {count:,} clusters")

    def step(backend: Backend, rows: Rows, totals: _Totals) -> _Totals:
        own = codes[totals.rows : totals.rows + rows.size]
        totals.rows += rows.size
        if len(own) == rows.size:
            for span in spans(0, rows.size, max(1, _BLOCK_VALUES // rows.width)):
                totals.add(rows.take(span).map(backend.to_host), own[span], shift, theta)
        return totals

    empty = _Totals(np.zeros((k, count, len(theta))), np.zeros(count, dtype=bool), np.zeros(3), np.zeros(k))
    totals = source.fold(step, empty)
    require_same_rows(totals.rows, "groups", len(codes))
    outer = np.zeros((k, basis.shape[1], basis.shape[1]))
    for span in spans(0, count, max(len(theta), _BLOCK_VALUES // theta.size)):
        scores = totals.scores[:, span] @ basis
        outer += scores.mT @ scores
    return Clustered(Scatter(totals.tally, totals.squares, outer, 0), int(totals.present.sum()))
