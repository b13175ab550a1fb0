"""Which method is the quickest for a problem's shape. Only the ratios of these costs matter."""

import numpy as np

from gdaccel.core.memory import available_bytes
from gdaccel.core.protocols import Source
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.moments.moments import Moments, matrices_bytes
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.penalty import Penalty
from gdaccel.sources.memory import MemorySource

# Up to these widths, the Gram matrix of all the columns takes less time than a working set's passes.
_MOST_GRAM_FEATURES = 400
_MOST_TALL_FEATURES = 800
_MOST_SPARSE_FEATURES = 1024
# Where the fit may keep most columns, or each read is slow, it is worth making while its algebra is quick.
_MOST_FACTORED_FEATURES = 4096
# A path makes hundreds of fits, so larger moments repay it: a Gram matrix, or wide data's rows made dense.
MOST_PATH_FEATURES, _MOST_WIDE_PATH_VALUES, _MOST_SPARSE_PATH_VALUES = 2048, 1 << 23, 1 << 21
# Past this share of tall data's columns, copying them out costs as much as multiplying them all.
_MOST_SELECTED = 0.2
# A smaller job does not repay loading Numba.
_COMPILED_VALUES = 1 << 13
# Coordinate descent's copy: of dense data, and of sparse data that is not in memory.
_FEWEST_COPIED, _MOST_WHOLLY_COPIED, _MOST_GATHERED_ENTRIES = 1 << 22, 1 << 24, 1 << 25
# Seconds on two cores: an active-set solve for each of s² and s³ operations, and a gradient pass.
_PER_SQUARE, _PER_CUBE = 2.5e-8, 1e-11
_PER_PASS, _PER_COLUMN, _PER_ENTRY, _PER_VALUE = 1e-4, 2e-8, 7e-10, 2e-10
_STRONG_RIDGE = 0.03
# What conjugate gradients usually need.
_EASY_PASSES, _HARD_PASSES = 80, 2000
_MOST_PASSES = 100_000


def path_suits_moments(source: Source) -> bool:
    """Whether a path should come from the moments of all the columns, which for wide data are its rows."""
    n, is_sparse = source.schema.features, source.schema.sparse
    if is_wide(source):
        is_small = (source.size or 0) * n <= (
            _MOST_SPARSE_PATH_VALUES if is_sparse else _MOST_WIDE_PATH_VALUES
        )
    else:
        is_small = n <= MOST_PATH_FEATURES
    return is_small or not working_set_limit(source, expects_few=False)


def working_set_limit(source: Source, *, expects_few: bool) -> float:
    """Up to how many columns a working set beats the moments of all of them. It may be 0, or infinite."""
    n, in_memory = source.schema.features, isinstance(source, MemorySource)
    if isinstance(source, SummarisedSource) or n <= _MOST_GRAM_FEATURES:
        return 0
    if is_wide(source) or n > _MOST_FACTORED_FEATURES:
        return np.inf
    if source.schema.sparse:
        return np.inf if in_memory and (expects_few or n > _MOST_SPARSE_FEATURES) else 0
    return _MOST_SELECTED * n if in_memory and expects_few and n > _MOST_TALL_FEATURES else 0


def repays_compiling(moments: Moments, fits: int = 1) -> bool:
    return fits * moments.rows * moments.cross.size > _COMPILED_VALUES


def descended_columns(source: Source, rows: int, support: int, penalty: Penalty) -> int:
    """How many columns to copy for coordinate descent; 0 if it does not suit the problem."""
    n, length = source.schema.features, source.schema.row_length
    if length is not None:
        in_memory = isinstance(source, MemorySource)
        return n if in_memory or rows * length <= _MOST_GATHERED_ENTRIES else 0
    # Without l1, it spreads the fit over far more columns than there are rows.
    if not (is_wide(source) and penalty.l1.all()):
        return 0
    return n if rows * n <= _MOST_WHOLLY_COPIED else max(_FEWEST_COPIED // rows, n // 8, 3 * support)


def passes_worth_trying(source: Source, moments: Moments, columns: int, penalty: Penalty) -> int:
    """How many passes over these columns take as long as factoring them; 0 if too few to expect an answer."""
    rows, variance = moments.rows, moments.variance[: moments.features].mean()
    # Sparse columns are seldom very correlated, and a strong ridge penalty outweighs any correlation.
    is_easy = source.schema.sparse or penalty.l2.min() > _STRONG_RIDGE * variance
    free, length = columns if penalty.l2.any() else min(columns, rows), source.schema.row_length
    one_row = _PER_ENTRY * length if length else _PER_VALUE * columns
    factoring = _PER_SQUARE * min(columns, rows) * columns + _PER_CUBE * free**3
    passes = int(factoring / (_PER_PASS + _PER_COLUMN * columns + rows * one_row))
    if passes <= (_EASY_PASSES if is_easy else _HARD_PASSES):
        return 0
    return passes if matrices_bytes(free, columns) <= available_bytes() else _MOST_PASSES
