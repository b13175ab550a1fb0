"""Gives new rows the features that a model was fitted with."""

from typing import Any

import numpy as np

from gdaccel.core.encoding import Encoding, Term
from gdaccel.results.partitioned import is_dask
from gdaccel.sources.tables.scan import Scan


def encoded(X: Any, names: tuple[str, ...] | None, encoding: Encoding | None) -> Any:
    """A scan or a frame with the model's indicators; anything else, unchanged."""
    if isinstance(X, Scan):
        return X if names is None else X.encoded_as(model_encoding(names, encoding))
    if isinstance(X, np.ndarray) or encoding is None:
        return X
    if is_dask(X) and not any(term.levels for term in encoding):
        return X
    from gdaccel.sources.tables.indicators import with_indicators

    return with_indicators(X, encoding)


def model_encoding(names: tuple[str, ...], encoding: Encoding | None) -> Encoding:
    """A model that was fitted to a frame has only columns of numbers."""
    return encoding or tuple(map(Term, names))
