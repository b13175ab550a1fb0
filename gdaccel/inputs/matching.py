"""Gives new rows the columns that a model was fitted with."""

from dataclasses import replace
from typing import Any

import numpy as np

from gdaccel.core.encoding import Encoding, Term
from gdaccel.inputs.opening import kind_of


def matched_features(
    X: Any, names: tuple[str, ...] | None, encoding: Encoding | None, targets: tuple[str, ...] | None
) -> Any:
    """A scan or a frame with the model's features, indicators included; anything else, unchanged."""
    if names is None or isinstance(X, np.ndarray):
        return X
    kind = kind_of(X)
    if kind == "scan":
        return X.encoded_as(model_encoding(names, encoding), targets)
    if encoding is not None and (kind != "dask" or any(term.levels for term in encoding)):
        from gdaccel.inputs.indicators import sparsely_encoded, with_indicators

        if (encoded := sparsely_encoded(X, encoding)) is not None:
            return encoded
        X = with_indicators(X, encoding)
    return matched_by_name(X, names, "X")


def matched_by_name(data: Any, names: tuple[str, ...] | None, argument: str) -> Any:
    """A frame's columns in this order; anything else, unchanged."""
    if names is None or data is None or isinstance(data, np.ndarray):
        return data
    from gdaccel.inputs.frames import select_columns

    if kind_of(data) != "dask":
        return select_columns(data, names, argument)
    example = data._meta
    return (
        data[list(select_columns(example, names, argument).columns)] if hasattr(example, "columns") else data
    )


def without_labels(X: Any, column: Any) -> Any:
    """A scan that no longer takes this column of labels as a feature by default; anything else, unchanged."""
    if (
        not isinstance(column, str)
        or kind_of(X) != "scan"
        or X._listed is not None
        or X._encoding is not None
    ):
        return X
    own = X.find_column(column)
    if own not in X.features or own in map(X.find_column, X._categorical):
        return X
    return replace(X, _excluded=[*X._excluded, column])


def model_encoding(names: tuple[str, ...], encoding: Encoding | None) -> Encoding:
    """A model that was fitted to a frame has only columns of numbers."""
    return encoding or tuple(map(Term, names))
