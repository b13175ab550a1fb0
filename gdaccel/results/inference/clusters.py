"""The middle of a clustered covariance, from the sum of each cluster's scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gdaccel.backends import get_backend
from gdaccel.backends.clusters import compacted
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Integers, Rows, spans
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import ClusterSums, Scatter
from gdaccel.results.inference.residuals import Residuals
from gdaccel.sources.labelled import Labelled

_BLOCK_VALUES = 1 << 18
# From this many clusters for each direction, sparse scores are multiplied before they are whitened.
_FEWEST_MULTIPLIED = 4


@dataclass
class _Totals:
    """They are kept on the host, where the labels are."""

    present: NDArray[np.bool_]  # which clusters have a positive weight
    sums: ClusterSums | None = None

    def add(self, backend: Backend, rows: Rows, shift: Floats, theta: Floats, codes: Integers) -> None:
        count = len(self.present)
        self.present[codes if rows.w is None else codes[backend.to_host(rows.w) > 0]] = True
        if self.sums is None or isinstance(rows.X, SparseMatrix):
            part = backend.cluster_sums(rows, shift, theta, codes, count)
            self.sums = part if self.sums is None else self.sums.merge(part)
        else:
            members, codes, count = compacted(codes, count)
            self.sums.add_at(members, backend.cluster_sums(rows, shift, theta, codes, count))


def cluster_scatter(clusters: Labelled, residuals: Residuals, basis: Floats) -> tuple[Scatter, int]:
    """One ordered pass. Also gives the number of clusters with a positive weight."""
    count = len(clusters.labels)
    if not clusters.source.schema.sparse:
        require_bytes(8 * count * residuals.theta.size, f"the sums of {count:,} clusters")

    def step(backend: Backend, rows: Rows, codes: Integers, totals: _Totals) -> _Totals:
        with backend.scope():
            totals.add(backend, *residuals.arguments(rows), codes)
        return totals

    totals = clusters.fold(step, _Totals(np.zeros(count, dtype=bool)))
    assert totals.sums is not None
    outer = np.array([_outer(scores, basis) for scores in totals.sums.scores])
    return Scatter(totals.sums.tally, totals.sums.squares, outer, 0), int(totals.present.sum())


def _outer(scores: Any, basis: Floats) -> Floats:
    """Σ uᵀu, where u = score · basis."""
    (count, width), d = scores.shape, basis.shape[1]
    if sparse.issparse(scores) and count > _FEWEST_MULTIPLIED * d:
        # With a residual of 1 in every row, the scatter pass gives just that sum.
        rows, zeros = Rows(SparseMatrix.from_scipy(scores), np.ones((count, 1))), np.zeros((width + 1, 1))
        backend = get_backend("numpy").for_block(rows.X)
        return backend.scatter(rows, zeros[1:, 0], zeros, np.pad(basis, ((1, 0), (0, 0))), 0).outer[0]
    outer = np.zeros((d, d))
    for span in spans(0, count, max(width, _BLOCK_VALUES // width)):
        whitened = scores[span] @ basis
        outer += whitened.T @ whitened
    return outer
