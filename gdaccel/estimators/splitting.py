"""From scikit-learn's `cv` and routed metadata to gdaccel's folds."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from gdaccel.core.rows import Integers
from gdaccel.estimators.inputs import Data, on_host


class Splitting(NamedTuple):
    splitter: Any
    splits: list[tuple[Integers, Integers]]  # empty for a count of folds
    folds: Any  # the paths' `cv`; None if the splits do not divide the rows

    def listed(self, rows: int) -> list[tuple[Integers, Integers]]:
        return self.splits or list(check_cv(self.splitter).split(range(rows)))


class Metadata(NamedTuple):
    split: dict[str, Any]
    score: dict[str, Any]


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def router_for(estimator: Any, scorer: Any = None) -> MetadataRouter:
    router = MetadataRouter(owner=type(estimator).__name__).add_self_request(estimator)
    splitter = estimator.cv if hasattr(estimator.cv, "get_n_splits") else None
    router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    return router.add(scorer=scorer, method_mapping=MethodMapping().add(caller="fit", callee="score"))


def routed(estimator: Any, weights: Any, params: dict[str, Any]) -> Metadata:
    """What `fit` must pass to the splitter and to the scorer."""
    weighted = {} if weights is None else {"sample_weight": weights}
    if is_routing():
        routes = process_routing(estimator, "fit", **weighted, **params)
        return Metadata(routes.splitter.split, routes.scorer.score)
    if params:
        raise ValueError(
            f"{type(estimator).__name__}.fit takes {min(params)!r} only after "
            "sklearn.set_config(enable_metadata_routing=True); or pass a list of splits as cv"
        )
    return Metadata({}, weighted)


def splitting_of(cv: Any, data: Data, metadata: Metadata) -> Splitting:
    if isinstance(cv, Integral):
        return Splitting(cv, [], cv)
    splitter, rows = check_cv(cv), np.arange(data.rows)
    # Through `rows`, masks become indices and an index out of range is refused.
    splits = [
        (rows[np.asarray(train)], rows[np.asarray(test)])
        for train, test in splitter.split(data.X, on_host(data.y, "y"), **metadata.split)
    ]
    if not splits:
        raise ValueError("cv gave no splits; a generator can be used only once, so pass a list")
    return Splitting(splitter, splits, _as_folds(splits, data.rows))


def _as_folds(splits: list[tuple[Integers, Integers]], rows: int) -> Integers | None:
    """Each row's fold, if every row is tested once, by a fit to all the rows outside its fold."""
    folds = np.full(rows, -1)
    for number, (train, test) in enumerate(splits):
        uses = np.zeros(rows, dtype=bool)
        uses[train] = uses[test] = True
        if len(train) + len(test) != rows or not uses.all() or (folds[test] >= 0).any():
            return None
        folds[test] = number
    return folds if folds.min() >= 0 else None
