"""What a public `cv=` argument, or a list of Accumulators, means."""

from typing import Any

from gdaccel.api.accumulator import Accumulator
from gdaccel.core.protocols import Backend
from gdaccel.core.settings import require_count
from gdaccel.core.sums import merged
from gdaccel.inputs.chunks import joint_schema
from gdaccel.inputs.matching import without_labels
from gdaccel.inputs.opening import kind_of, open_labelled, open_source
from gdaccel.solvers.direct.cross_validation import SummarisedFolds
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.sources.folds import ContiguousFolds, Folds, LabelledFolds, count_rows


def is_summarised(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Accumulator)


def open_folds(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, cv: Any
) -> Folds | SummarisedFolds:
    has_labels = kind_of(X) == "scan" if isinstance(cv, str) else hasattr(cv, "__len__")
    if is_summarised(X):
        if y is not None or sample_weight is not None or has_labels:
            raise TypeError(
                "Accumulators hold their own targets and weights, and each is a fold, so they take no y, "
                "sample_weight or labels; give the penalties by keyword"
            )
        return _summarised([X] if isinstance(X, Accumulator) else X)
    if has_labels:
        return LabelledFolds(open_labelled(without_labels(X, cv), y, sample_weight, backend, cv, "cv"))
    require_count("cv", cv, 2)
    source = open_source(X, y, sample_weight, backend)
    if int(cv) > (rows := count_rows(source)):
        raise ValueError(f"cv={cv} asks for more folds than there are rows (n_samples={rows})")
    return ContiguousFolds(source, rows, int(cv))


def _summarised(accumulators: Any) -> SummarisedFolds:
    """Columns are matched by name, as in `Accumulator.merge`."""
    schema, factors = None, []
    for accumulator in accumulators:
        if not isinstance(accumulator, Accumulator):
            raise TypeError(f"each fold must be an Accumulator, not {type(accumulator).__name__}")
        rows = accumulator._source()
        schema, order = joint_schema(schema, rows.schema)
        factors.append(rows.factor if order is None else rows.factor.reordered(order))
    assert schema is not None
    return SummarisedFolds(SummarisedSource(schema, merged(factors), rows.backend_name), factors)
