"""Dask rows with their clusters, folds or groups, whose labels travel with each block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.protocols import State
from gdaccel.core.rows import Integers
from gdaccel.sources.dask.source import BlockReader, DaskSource
from gdaccel.sources.labelled import LabelledStep


@dataclass(frozen=True, eq=False)
class LabelledDask:
    """The labels are one of the source's arguments."""

    source: DaskSource
    labels: NDArray[Any]
    argument: str

    def fold(self, step: LabelledStep[State], state: State) -> State:
        return self.source.chain(partial(_labelled_step, step, self.argument), state)


class CrossedDask:
    """Labelled by the pairs of labels that occur, which takes one read to find."""

    def __init__(self, first: LabelledDask, second: LabelledDask) -> None:
        self.source = first.source
        self._pairs = partial(_pair_codes, first.argument, second.argument, len(second.labels))
        self.labels = self.source.chain(partial(_add_pairs, self._pairs), np.zeros(0, dtype=np.int64))

    def fold(self, step: LabelledStep[State], state: State) -> State:
        return self.source.chain(partial(_crossed_step, step, self._pairs, self.labels), state)


def _labelled_step(
    step: LabelledStep[State], argument: str, state: State, reader: BlockReader, number: int, block: Any
) -> State:
    source = reader.open(number, block)
    return step(source.backend, source.rows, reader.codes(block[argument], argument), state)


def _pair_codes(first: str, second: str, count: int, reader: BlockReader, block: Any) -> Integers:
    return reader.codes(block[first], first) * count + reader.codes(block[second], second)


def _add_pairs(
    pairs: Callable[..., Integers], seen: Integers, reader: BlockReader, _: int, block: Any
) -> Integers:
    return np.union1d(seen, pairs(reader, block))


def _crossed_step(
    step: LabelledStep[State],
    pairs: Callable[..., Integers],
    labels: Integers,
    state: State,
    reader: BlockReader,
    number: int,
    block: Any,
) -> State:
    source = reader.open(number, block)
    return step(source.backend, source.rows, labels.searchsorted(pairs(reader, block)), state)
