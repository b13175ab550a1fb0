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
# Past this share of tall data's columns, copying them out costs as much as multiplying them all.
_MOST_SELECTED = 0.2
# Seconds on two cores: an active-set solve for each of s² and s³ operations, and a gradient pass.
_PER_SQUARE, _PER_CUBE = 5e-8, 2e-11
_PER_PASS, _PER_COLUMN, _PER_ENTRY, _PER_VALUE = 1e-4, 2e-8, 7e-10, 2e-10
_STRONG_RIDGE = 0.03
# What conjugate gradients usually need.
_EASY_PASSES, _HARD_PASSES = 200, 2000
_MOST_PASSES = 100_000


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


def suits_conjugate_steps(source: Source, moments: Moments, penalty: Penalty) -> bool:
    """Sparse columns are seldom very correlated, and a strong ridge penalty outweighs any correlation."""
    variance = moments.variance[: moments.features].mean()
    return source.schema.sparse or bool(penalty.l2.min() > _STRONG_RIDGE * variance)


def passes_worth_trying(source: Source, rows: int, columns: int, penalty: Penalty, is_easy: bool) -> int:
    """How many passes over these columns take as long as factoring them; 0 if too few to expect an answer."""
    free, length = columns if penalty.l2.any() else min(columns, rows), source.schema.row_length
    one_row = _PER_ENTRY * length if length else _PER_VALUE * columns
    factoring = _PER_SQUARE * min(columns, rows) * columns + _PER_CUBE * free**3
    passes = int(factoring / (_PER_PASS + _PER_COLUMN * columns + rows * one_row))
    if passes <= (_EASY_PASSES if is_easy else _HARD_PASSES):
        return 0
    return passes if matrices_bytes(free, columns) <= available_bytes() else _MOST_PASSES
