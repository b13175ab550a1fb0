"""Applies to each new row the θ of its own group."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.batched.blocks import dense_on_host, high_and_low
from gdaccel.backends.integers import LongColumns
from gdaccel.core import doubled
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array, Floats, Integers, is_on_host, spans
from gdaccel.inputs.arrays import read_argument, to_host
from gdaccel.inputs.labels import number_labels, read_labels
from gdaccel.inputs.mapping import map_rows, map_scan
from gdaccel.inputs.opening import kind_of
from gdaccel.inputs.pairing import require_same_order
from gdaccel.sources.codes import Codes
from gdaccel.sources.memory import require_same_rows
from gdaccel.sources.tables.scan import Scan

_BLOCK_VALUES = 1 << 18


class GroupPredictor(NamedTuple):
    labels: NDArray[Any]
    intercept: Floats
    coef: Floats
    intercept_low: Floats | None  # what rounding took from intercepts that cancel huge features

    def predict(self, X: Any, groups: Any) -> Any:
        kind = kind_of(X)
        if kind == "dask":
            raise TypeError(
                "Fits.predict takes X in memory or a scan; call it on each block of a Dask collection"
            )
        if kind == "scan":
            if groups is None:
                raise TypeError("groups is required with a scan; name the column of labels")
            return self._of_scan(X, groups)
        if isinstance(groups, str):
            raise TypeError(f"groups={groups!r} names a column, which only a scan has; pass each row's label")
        X = np.asarray(X) if kind == "shards" else X
        if groups is None:
            return self._of_stack(X) if np.ndim(X) == 3 else map_rows(self._one_row_each, X, ())
        require_same_order({"X": X, "groups": groups})
        codes, labels = number_labels(groups, "groups")
        return map_rows(partial(self._on_block, codes, self._fits_of(labels)), X, ())

    def _of_scan(self, X: Scan, groups: Any) -> Floats:
        """A row that lacks a feature is NaN. Only the other rows have a code in a named column."""
        if isinstance(groups, str):
            codes, names = replace(X, target=None, weights=None, _encoding=X.encoding).group_codes(groups)
            fits = self._fits_of(np.asarray(names))
        else:
            codes, labels = read_labels(groups, "groups")
            masks = [
                np.ones(part.shape[0], bool) if mask is None else mask for part, mask in X.feature_blocks()
            ]
            require_same_rows(sum(map(len, masks)), "groups", len(codes))
            codes, fits = codes[np.concatenate(masks)], self._fits_of(labels)
        done = 0

        def on_block(backend: Backend, block: Array) -> Array:
            nonlocal done
            first, done = done, done + block.shape[0]
            return self._on_block(codes[first:done], fits, backend, block)

        return np.concatenate(list(map_scan(on_block, X)))

    def _of_stack(self, X: Any) -> Floats:
        stack = to_host(read_argument(X, "X").values)
        if stack.shape[::2] != self.coef.shape:
            raise ValueError(
                f"X has shape {stack.shape}, but the fits need ({len(self.coef)}, m, {self.coef.shape[1]})"
            )
        return np.asarray(np.einsum("gmn,gn->gm", stack, self.coef) + self.intercept[:, None])

    def _one_row_each(self, backend: Backend, X: Array) -> Array:
        if X.shape[0] != len(self.labels):
            raise ValueError(
                f"X has {X.shape[0]:,} rows for {len(self.labels):,} fits; pass each row's label in groups"
            )
        every = np.arange(len(self.labels))
        return self._on_block(every, every, backend, X)

    def _on_block(self, codes: Codes, fits: Integers, backend: Backend, X: Array) -> Array:
        (m, n), wanted = X.shape, self.coef.shape[1]
        require_same_rows(m, "groups", len(codes))
        if n != wanted:
            raise ValueError(f"X has {n} columns, but the models were fitted to {wanted}")
        result = np.empty(m)
        with backend.scope(), np.errstate(all="ignore"):
            for span in spans(0, m, max(1, _BLOCK_VALUES // n)):
                result[span] = self._of_rows(dense_on_host(backend, X[span]), fits[codes[span]])
        return (
            result if is_on_host(X) else backend.to_device(result.astype(np.result_type(X.dtype, np.float32)))
        )

    def _of_rows(self, X: Array, fits: Integers) -> Floats:
        coef, intercept = self.coef[fits], self.intercept[fits]
        if self.intercept_low is None and not isinstance(X, LongColumns):
            return np.asarray(np.einsum("ij,ij->i", np.asarray(X, np.float64), coef) + intercept)
        X, X_low = high_and_low(X)
        high, low = doubled.dot(np, X.T.copy(), coef.T.copy())
        low += 0.0 if self.intercept_low is None else self.intercept_low[fits]
        return np.asarray((high + intercept) + (low + (X_low * coef).sum(axis=1)))

    def _fits_of(self, labels: NDArray[Any]) -> Integers:
        own = self.labels
        if own.dtype.kind == labels.dtype.kind != "O":
            fits = np.searchsorted(own, labels).clip(0, len(own) - 1)
            fits[own[fits] != labels] = -1
        else:
            places = {label: place for place, label in enumerate(own.tolist())}
            fits = np.array([places.get(label, -1) for label in labels.tolist()])
        if (fits < 0).any():
            raise ValueError(
                f"groups has the label {labels[fits < 0].tolist()[0]!r}, for which there is no fit"
            )
        return fits
