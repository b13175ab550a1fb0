"""Dask arrays and frames as a source, with each block of X paired with its own y, weights and labels."""

from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection

from gdaccel.backends import resolve_backend
from gdaccel.core.protocols import Backend, Schema
from gdaccel.core.rows import Array, Integers
from gdaccel.inputs.arrays import Matrix, read_argument
from gdaccel.inputs.labels import read_labels
from gdaccel.inputs.memory import open_memory, schema_of
from gdaccel.inputs.pairing import index_of, indexes_of, is_same_index, require_same_order
from gdaccel.sources.dask.blocks import lower, template, whole_rows
from gdaccel.sources.dask.labelled import CrossedDask, LabelledDask
from gdaccel.sources.dask.order import Doubts, doubts
from gdaccel.sources.dask.source import DaskSource, UnequalIndexesError
from gdaccel.sources.labelled import Labelled
from gdaccel.sources.memory import MemorySource


class _IndexComparison(NamedTuple):
    """Of one block's arguments."""

    different: list[str]  # those whose labels differ from the first's
    hashes: dict[str, int]  # each one's sum over its labels, which no order changes


class _BlockReader(NamedTuple):
    """It runs on the machine that holds the block."""

    backend: str | Backend
    schema: Schema
    doubts: Doubts
    label_codes: dict[str, dict[Any, int]]
    checks_indexes: bool = True

    def open(self, number: int, block: dict[str, Any]) -> MemorySource:
        for name in self.doubts.shuffled:
            if not _indexes_agree(block["X"], block[name], number):
                raise _separate_runs_error(name)
        if self.checks_indexes and _differently_indexed(block):
            raise UnequalIndexesError
        source = open_memory(block["X"], block.get("y"), block.get("sample_weight"), self.backend)
        found, declared = (
            (schema.feature_names or schema.features, schema.targets)
            for schema in (source.schema, self.schema)
        )
        if found != declared:
            raise ValueError(f"a block has the columns {found} in X and y, but Dask declares {declared}")
        return source

    def compare_indexes(self, _: int, block: dict[str, Any]) -> _IndexComparison:
        from dask.dataframe.dispatch import hash_object_dispatch

        hashes = {name: int(hash_object_dispatch(index).values.sum()) for name, index in indexes_of(block)}
        return _IndexComparison(_differently_indexed(block), hashes)

    def by_position(self, comparisons: list[_IndexComparison]) -> "_BlockReader":
        totals = {
            name: sum(each.hashes[name] for each in comparisons) % 2**64 for name in comparisons[0].hashes
        }
        first = next(iter(totals))
        for name in dict.fromkeys(name for each in comparisons for name in each.different):
            if totals[name] == totals[first]:
                raise ValueError(
                    f"{first} and {name} have the same index labels in different orders, so it is unclear "
                    "which rows belong together. To pair them by label, join them into one Dask frame and "
                    f"pass its columns; to pair them by position, pass {name}.values"
                )
            if first == "X" and name in self.doubts.reordered:
                raise _reordered_error(name)
        return self._replace(checks_indexes=False)

    def codes(self, labels: Any, argument: str) -> Integers:
        codes, values = read_labels(labels, argument)
        return np.array([self.label_codes[argument][value] for value in values.tolist()])[codes]


def open_dask(X: Any, y: Any, sample_weight: Any, backend: str | Backend) -> DaskSource:
    """X is a Dask collection; the others may be in memory. With no y, the targets are zeros."""
    return _open({"X": X, "y": y, "sample_weight": sample_weight}, backend, {})


def open_labelled_dask(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, labels: Any, argument: str
) -> LabelledDask:
    """The labels are computed with each pass's rows, since no two runs of a shuffle agree on the order."""
    return _open_labelled(X, y, sample_weight, backend, {argument: labels})[0]


def open_crossed_dask(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, labels: dict[str, Any]
) -> list[Labelled]:
    """By each of two arguments' labels, and then by both."""
    first, second = _open_labelled(X, y, sample_weight, backend, labels)
    return [first, second, CrossedDask(first, second)]


def _open_labelled(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, arguments: dict[str, Any]
) -> list[LabelledDask]:
    given, distinct, tables = {"X": X, "y": y, "sample_weight": sample_weight}, {}, {}
    for name, labels in arguments.items():
        is_lazy = is_dask_collection(labels)
        codes, distinct[name] = read_labels(labels.compute() if is_lazy else labels, name)
        is_paired = is_lazy or index_of(labels) is not None
        values = distinct[name].tolist() if is_paired else range(len(distinct[name]))
        given[name], tables[name] = (
            labels if is_paired else codes,
            {value: code for code, value in enumerate(values)},
        )
    source = _open(given, backend, tables)
    return [LabelledDask(source, values, name) for name, values in distinct.items()]


def computed(data: Any, argument: str, X: Any) -> Any:
    """For pairing with an X in memory."""
    result, doubted = data.compute(), doubts(*lower({"X": data}), [argument])
    index, own = index_of(result), index_of(X)
    if index is not None and own is not None:
        require_same_order({"X": X, argument: result})
        if doubted.reordered and not (_named_alike(own, index) and is_same_index(own, index)):
            raise _reordered_error(argument)
    if doubted.shuffled and (index is None or own is None or not (index.is_unique and index.equals(own))):
        raise ValueError(
            f"X is in memory, but {argument} comes from a Dask shuffle, whose order of rows "
            "differs from run to run; compute the whole frame once, and take the columns from the result"
        )
    return result


def _open(
    given: dict[str, Any], backend: str | Backend, label_codes: dict[str, dict[Any, int]]
) -> DaskSource:
    lazy = {name: whole_rows(data) for name, data in given.items() if is_dask_collection(data)}
    in_memory = {name: data for name, data in given.items() if data is not None and name not in lazy}
    examples = {
        name: read_argument(template(lazy[name]) if name in lazy else given[name], name)
        for name in ("X", "y", "sample_weight")
        if given[name] is not None
    }
    schema = schema_of(examples["X"], examples.get("y", Matrix(np.empty(0))), examples.get("sample_weight"))
    for name in in_memory.keys() & examples.keys():
        if index_of(in_memory[name]) is None:
            in_memory[name] = examples[name].values
    graph, arguments = lower(lazy)
    doubted = doubts(graph, arguments, list(in_memory))
    indexes = dict(indexes_of(in_memory | {name: template(data) for name, data in lazy.items()}))
    for name in doubted.shuffled + doubted.reordered:
        if "X" in indexes and name in indexes:
            if not _named_alike(indexes["X"], indexes[name]):
                raise _reordered_error(name)
        elif name in doubted.shuffled:
            raise _separate_runs_error(name)
    reader = _BlockReader(backend, schema, doubted, label_codes)
    chosen: Array = resolve_backend(backend, examples["X"].values)
    return DaskSource(chosen, schema, reader, graph, arguments, in_memory)


def _differently_indexed(block: dict[str, Any]) -> list[str]:
    indexed = indexes_of(block)
    return [name for name, index in indexed[1:] if not is_same_index(indexed[0][1], index)]


def _indexes_agree(features: Any, other: Any, number: int) -> bool:
    """A merge numbers each block's rows afresh, so such an index proves nothing, unless it is one object."""
    own, others = index_of(features), index_of(other)
    if own is None or others is None:
        return False
    if own.is_(others):
        return True
    if not (own.is_unique and own.equals(others)):
        return False
    return number == 0 or not np.array_equal(own, np.arange(len(own)))


def _named_alike(first: Any, second: Any) -> bool:
    """After `set_index`, a column's values may match the old row numbers by chance."""
    return set(first.names) == set(second.names)


def _reordered_error(name: str) -> ValueError:
    return ValueError(
        f"X and {name} have different indexes, and one of them seems to come from a Dask shuffle, merge or "
        "set_index, which moves the rows; pass them as columns of one Dask frame or, if their rows are in "
        f"the same order, pass {name}.values"
    )


def _separate_runs_error(name: str) -> ValueError:
    return ValueError(
        f"X and {name} come from separate runs of a Dask shuffle, which may order their rows differently; "
        "pass them as columns of one Dask frame, or persist that frame first and take the columns from it, "
        "without persisting or computing them again"
    )
