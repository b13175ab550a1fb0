"""The passes that serve many small fits at once, and what goes in and out of them.

Each fit has a summary of its rows, in doubled precision: a symmetric matrix over [1, x, y] whose first row
holds Σ w and the means, and whose other entries are the sums of products about the means. Summaries merge
without subtraction, and their 32 digits leave no need to refine a solution against the rows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats, Integers, Rows

Table: TypeAlias = Any  # numbered summaries, on a backend's device and in its own layout

# The relative error to expect in a summary and in each step of its elimination, for runs up to this long.
DOUBLED_ROUNDING = 4e-30
LONGEST_RUN = 256


class Runs(NamedTuple):
    """Run r is the rows at the positions starts[r] + t · step, for t below counts[r].

    Position p is row `span.start + p`, or with an `order`, row `span.start + order[p]`.
    """

    span: slice
    starts: Integers
    counts: Integers
    order: NDArray[np.integer[Any]] | None = None
    step: int = 1


class Elimination(NamedTuple):
    """How to solve. Feature j's rounding has the sum of squares floors[0, j] · Σ w mean² + floors[1, j] · Σ w
    (x − mean)². A feature is skipped if what the earlier ones leave of it is within the rounding of them all.
    """

    floors: Floats  # (2, n + 2), with zeros for the constant and the target
    l2: float
    centred: bool  # if not, every mean counts as zero


class Eliminated(NamedTuple):
    """Summaries after Gauss-Jordan elimination of the features (the sweep operator), rounded to float64.

    The last axis counts the fits. With K the kept columns, which include the constant, and G the Gram matrix
    of [1, x, y], `matrix` holds −G[K, K]⁻¹, the coefficients of each other column's regression on K, and the
    sums of products of those regressions' residuals.
    """

    matrix: Floats  # the upper triangle, row by row
    means: Floats  # (n + 2, fits), with Σ w in the constant's place
    squares: Floats  # (n + 1, fits): of [x, y], about the means
    kept: Floats  # (n, fits): 1, or 0 for a feature that was skipped
    mean_lows: Floats  # (n + 1, fits): what rounding took from the means
    tally: Floats  # (2, fits): the counts of positive and of negative weights

    @classmethod
    def split(cls, values: Floats, features: int) -> "Eliminated":
        sizes = entries(features), features + 2, features + 1, features, features + 1
        return cls(*np.split(values, np.cumsum(sizes)))

    def take(self, fits: Integers) -> "Eliminated":
        return Eliminated(*(part[:, fits] for part in self))


class Triangle(NamedTuple):
    """Entry e of a summary is (rows[e], columns[e]) of its matrix, and (i, j) is entry places[i, j]."""

    rows: Integers
    columns: Integers
    places: Integers


@cache
def triangle(features: int) -> Triangle:
    rows, columns = np.triu_indices(features + 2)
    places = np.empty((features + 2, features + 2), dtype=np.int64)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return Triangle(rows, columns, places)


def entries(features: int) -> int:
    """Of a summary's upper triangle."""
    return (features + 2) * (features + 3) // 2


def summary_size(features: int) -> int:
    """A summary is stored as its entries' high parts, their low parts, and its tally."""
    return 2 * entries(features) + 2


def eliminated_size(features: int) -> int:
    return entries(features) + 4 * features + 6


class BatchedPasses(Protocol):
    """For one number of features and one target. Use them inside their backend's `scope`.

    After its n features, X may have n + 1 more columns: what rounding to float64 took from [x, y].

    A method that changes a table returns it, and the table passed in must not be used again. No slot may be
    written twice in one call, nor be both written and read for another slot.
    """

    features: int
    lanes: int  # how many runs keep the device busy
    batch_bytes: int  # how large a table should be that is made, solved and dropped

    def empty(self, count: int) -> Table:
        """Summaries of no rows."""

    def extend(self, table: Table, slots: Integers, rows: Rows, runs: Runs) -> Table:
        """Adds each run's rows to the summary in its slot."""

    def trace(self, seeds: Table, slots: Integers, rows: Rows, runs: Runs, steps: int) -> Table:
        """A new table, whose slot t · len(slots) + r is run r's seed with the run's first t + 1 rows."""

    def merge(self, table: Table, slots: Integers, other: Table, other_slots: Integers) -> Table:
        """Adds to each slot a summary from `other`, which may be the same table."""

    def eliminate(self, table: Table, slots: Integers, how: Elimination) -> Eliminated: ...

    def each(self, work: Callable[[int], None], count: int) -> None:
        """Calls work(0), ..., work(count − 1), on several threads if that helps."""
