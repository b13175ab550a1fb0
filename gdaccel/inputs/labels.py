"""Numbers the labels that put rows into clusters, folds or groups."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.threads import prepared_ahead
from gdaccel.core.rows import Integers, spans
from gdaccel.inputs.arrays import to_host
from gdaccel.sources.codes import BLOCK_ROWS, Codes, MappedCodes, SortedCodes, ascending_bounds

# Fewer labels than this do not repay loading Arrow.
_FEWEST_FOR_ARROW = 1 << 16
_HASHED_ROWS = 1 << 20
_LARGEST_KEY = 1 << 62


def read_labels(groups: Any, argument: str) -> tuple[Integers, NDArray[Any]]:
    """Each row's code, and the labels that the codes index. Those are sorted, if they can be compared."""
    codes, labels = number_labels(groups, argument)
    return codes[:], labels


def number_labels(groups: Any, argument: str) -> tuple[Codes, NDArray[Any]]:
    """As `read_labels`, with codes that are worked out a slice at a time."""
    if (hashed := _by_own_library(groups)) is not None:
        return _in_sorted_order(*hashed, argument)
    if type(groups).__module__.partition(".")[0] in ("cupy", "torch", "jax", "jaxlib"):
        groups = to_host(groups)
    # NumPy would turn a list's NaN into the text "nan".
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1 or not len(labels):
        raise ValueError(f"{argument} must have one label for each row, shape (m,), not {labels.shape}")
    if np.ma.is_masked(groups):
        raise _missing_error(argument, int(groups.mask.argmax()))
    kind = labels.dtype.kind
    if kind in "biufmMUS" and labels[0] == labels[0] and (bounds := ascending_bounds(labels)) is not None:
        return SortedCodes(bounds), labels[bounds[:-1]]
    if kind in "iu" and (numbered := _by_counting(labels)) is not None:
        return numbered
    return _in_sorted_order(*(_by_dictionary if kind in "OUST" else _by_value)(labels), argument)


def _by_own_library(groups: Any) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """For a long series of texts, which NumPy would hold as Python objects."""
    if isinstance(groups, np.ndarray | list | tuple) or not hasattr(groups, "__len__"):
        return None
    if len(groups) < _FEWEST_FOR_ARROW:
        return None
    import narwhals.stable.v2 as nw

    series = nw.from_native(groups, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    if series.implementation.is_pandas():
        keys, distinct = groups.factorize(use_na_sentinel=False)
        return keys, np.asarray(distinct)
    return _by_arrow(lambda span: series[span].to_arrow(), len(series))


def _by_counting(labels: NDArray[Any]) -> tuple[Codes, NDArray[Any]] | None:
    """For integers that lie close together."""
    least, most = int(labels.min()), int(labels.max())
    if most - least >= len(labels) or max(most, -least) > _LARGEST_KEY:
        return None
    offsets, used = MappedCodes(labels, least, None), np.zeros(most - least + 1, dtype=bool)
    for span in spans(0, len(labels), BLOCK_ROWS):
        used[offsets[span]] = True
    codes = offsets if used.all() else MappedCodes(labels, least, used.cumsum() - 1)
    return codes, (least + np.flatnonzero(used)).astype(labels.dtype)


def _by_value(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if len(labels) < _FEWEST_FOR_ARROW or labels.itemsize > 8:
        return np.unique(labels, return_inverse=True)[::-1]
    keys, distinct = _by_arrow(labels.view(f"i{labels.itemsize}").__getitem__, len(labels))
    return keys, distinct.view(labels.dtype)


def _by_arrow(read: Callable[[slice], Any], size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Hashes blocks of the labels on several threads, and then the blocks' distinct values."""
    import pyarrow as pa

    def encode(values: Any) -> Any:
        values = pa.chunked_array([values]).combine_chunks()
        if not pa.types.is_dictionary(values.type):
            return values.dictionary_encode(null_encoding="encode")
        used = encode(values.indices)
        return pa.DictionaryArray.from_arrays(used.indices, values.dictionary.take(used.dictionary))

    blocks = list(spans(0, size, _HASHED_ROWS))
    parts = list(prepared_ahead(lambda span: encode(read(span)), blocks))
    whole, keys = encode(pa.concat_arrays([part.dictionary for part in parts])), np.empty(size, np.int32)
    lookups = np.split(
        whole.indices.to_numpy(), np.cumsum([len(part.dictionary) for part in parts[:-1]], dtype=int)
    )
    for span, part, lookup in zip(blocks, parts, lookups, strict=True):
        keys[span] = lookup[part.indices.to_numpy()]
    return keys, whole.dictionary.to_numpy(zero_copy_only=False)


def _by_dictionary(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    numbers: dict[Any, int] = defaultdict(count().__next__)
    keys = np.empty(len(labels), dtype=np.min_scalar_type(len(labels)))
    for span in spans(0, len(labels), BLOCK_ROWS):
        keys[span] = np.fromiter(map(numbers.__getitem__, labels[span].tolist()), keys.dtype)
    return keys, np.fromiter(numbers, dtype=object)


def _in_sorted_order(keys: NDArray[Any], distinct: NDArray[Any], argument: str) -> tuple[Codes, NDArray[Any]]:
    """`keys` index `distinct`."""
    is_object = distinct.dtype == object
    missing = np.array([_is_missing(label) for label in distinct]) if is_object else distinct != distinct
    if missing.any():
        raise _missing_error(argument, int(missing[keys].argmax()))
    ranks = None
    with suppress(TypeError):
        distinct, ranks = np.unique(distinct, return_inverse=True)
    return MappedCodes(keys, 0, ranks), distinct


def _missing_error(argument: str, row: int) -> ValueError:
    return ValueError(f"{argument} has a missing value in row {row} (counting from 0)")


def _is_missing(label: Any) -> bool:
    # pandas' NA compares as neither true nor false.
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same
