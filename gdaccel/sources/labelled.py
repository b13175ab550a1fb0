"""Rows that each have a label: a cluster, a fold or a group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from gdaccel.core.protocols import Backend, Source, State
from gdaccel.core.rows import Integers, Rows
from gdaccel.sources.codes import Codes
from gdaccel.sources.memory import require_same_rows

# Takes a block of rows, and their codes on the host.
LabelledStep: TypeAlias = Callable[[Backend, Rows, Integers, State], State]


class Labelled(Protocol):
    @property
    def source(self) -> Source: ...

    @property
    def labels(self) -> NDArray[Any]:
        """The distinct labels, which the rows' codes index."""

    def fold(self, step: LabelledStep[State], state: State) -> State:
        """One read: threads `state` through the blocks."""


@dataclass(frozen=True, eq=False)
class LabelledInOrder:
    """For a source that gives its rows in the same order on every read."""

    source: Source
    codes: Codes
    labels: NDArray[Any]
    argument: str  # that the labels were passed as

    def __post_init__(self) -> None:
        require_same_rows(self.source.size or len(self.codes), self.argument, len(self.codes))

    def fold(self, step: LabelledStep[State], state: State) -> State:
        all_codes = self.codes

        def on_block(backend: Backend, rows: Rows, carried: tuple[int, State]) -> tuple[int, State]:
            first, state = carried
            codes = all_codes[first : first + rows.size]
            return first + rows.size, step(backend, rows, codes, state) if len(codes) == rows.size else state

        rows, state = self.source.fold(on_block, (0, state))
        require_same_rows(rows, self.argument, len(all_codes))
        return state
