"""Brings what earlier releases stored up to today's format. No other file knows an old one.

Version 1 pickles have no version field, and name private classes by the modules that they had then.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

VERSION = 2  # of saved models and of pickles
TAG = "_class"

_PRIVATE_IN_VERSION_1 = {
    "gdaccel.core.fit": ["Statistics"],
    "gdaccel.estimators.base": ["_Unsolved"],
    "gdaccel.estimators.recollection": ["Recollection"],
    "gdaccel.results.sketch": ["Sketch"],
    "gdaccel.solvers.descent": ["Start"],
    "gdaccel.solvers.factor": ["Factor"],
    "gdaccel.solvers.survey": ["Covariance", "Spread"],
}
_PUBLIC_IN_VERSION_1 = {
    "gdaccel.results.summary": ["Summary"],
    "gdaccel.solvers.batch": ["BatchGD"],
    "gdaccel.solvers.normal": ["NormalEquation"],
    "gdaccel.solvers.schedules": ["InverseScaling", "InverseTime"],
    "gdaccel.solvers.stochastic": ["SGD", "MiniBatchGD"],
}
_SCAN_PACKAGE = "gdaccel.sources.files"
_SCAN_MODULES = ("choosing", "delimited", "frame", "parquet", "scan", "spelling", "table", "tally", "text")


def upgraded_model(document: dict[str, Any], version: int) -> dict[str, Any]:
    """The fields of a saved model."""
    if version > 1:
        return document
    if isinstance(statistics := document.get("statistics"), dict) and isinstance(
        statistics.get("mean"), list
    ):
        added = _added_statistics([0] * len(statistics["mean"]), document.get("fit_intercept"))
        document = {**document, "statistics": {**statistics, **added}}
    l1 = [0] * len(l2) if isinstance(l2 := document.get("l2"), list) else 0
    return {**document, "intercept_low": None, "l1": l1, "bounds": None, "float32_target": False}


def upgraded_pickle(state: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    """The state of an instance of these classes, without its version."""
    state = dict(state)
    version = state.pop("_version", 1)
    if version > VERSION:
        raise ValueError(
            f"this {classes[0]} was pickled in format version {version}, which is newer than this gdaccel "
            f"reads ({VERSION}); upgrade gdaccel"
        )
    if version > 1:
        return state
    if "Solution" in classes:
        state["l1"], state["bounds"] = 0 * state["l2"], None
        state["_float32_target"] = False
        for name, tag in (("_statistics", "Statistics"), ("_sketch", "LossSurface")):
            state[name] = state[name] and {TAG: tag, **vars(state[name])}
        if statistics := state["_statistics"]:
            statistics |= _added_statistics(np.zeros_like(statistics["mean"]), state["fit_intercept"])
    elif "Summary" in classes:
        state["centred"] = state["names"][0] == "intercept"
    elif "Accumulator" in classes:
        factor = state["_factor"] and _factor_moments(state["_schema"], *state["_factor"])
        state["_factor"] = factor
    elif "LinearModel" in classes:
        _upgrade_estimator(state)
    return state


def register_old_modules(package: str) -> None:
    """Lets `pickle` find version 1's classes. `gdaccel` and `gdaccel.estimators` each call it."""
    exported = import_module(package)
    for old, is_public in ((_PRIVATE_IN_VERSION_1, False), (_PUBLIC_IN_VERSION_1, True)):
        for path, names in old.items():
            if path.startswith("gdaccel.estimators") == (package == "gdaccel.estimators"):
                module = sys.modules.setdefault(path, ModuleType(path))
                for name in names:
                    setattr(module, name, getattr(exported, name) if is_public else _stand_in(name))
    for path in (_SCAN_PACKAGE, *(f"{_SCAN_PACKAGE}.{name}" for name in _SCAN_MODULES)):
        sys.modules.setdefault(path, _ScanModule(path))


class _ScanModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__path__":
            return []
        if not name[0].isupper():
            raise AttributeError(name)
        return _StoredScan if name == "Scan" else _StoredTuple


class _StoredScan:
    """Becomes a new scan of the same files or frame, with the same choice of columns."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        first = state["tables"][0]
        if series := getattr(first, "_series", None):
            data = series[0].to_frame().with_columns(*series[1:]).to_native()
        else:
            data = [table.path for table in state["tables"]]
        scan = import_module("gdaccel").scan(
            data, state["target"], features=state["_listed"], exclude=state["_excluded"],
            categorical=state["_categorical"], weights=state["weights"],
            decimal=getattr(first, "_decimal", None),
        )  # fmt: skip
        self.__class__, self.__dict__ = type(scan), vars(scan)


class _StoredAttributes:
    """Stands in for a private dataclass."""


class _StoredTuple(tuple[Any, ...]):
    """Stands in for a private named tuple."""

    def __new__(cls, *values: Any) -> "_StoredTuple":
        return super().__new__(cls, values)


def _stand_in(name: str) -> type:
    return _StoredTuple if name in ("_Unsolved", "Factor", "Recollection", "Start") else _StoredAttributes


def _added_statistics(zeros: Any, fit_intercept: Any) -> dict[str, Any]:
    return {"mean_low": zeros, "true_mean": None, "has_constant": fit_intercept}


def _upgrade_estimator(state: dict[str, Any]) -> None:
    if "_end" in state:
        start, seed = state["_end"]
        state["_end"] = seed, *start[1:3]
    if "_unsolved" in state:
        _, alpha, fit_intercept, flat = state["_unsolved"]
        state["_unsolved"] = {"l2": alpha}, fit_intercept, flat
    if isinstance(state.get("_rows"), _StoredTuple):
        schema, covariance, targets = state["_rows"]
        solution = state["solution_"]
        rows = import_module("gdaccel").Accumulator()
        factor = _recollected_moments(schema, covariance, targets, solution.fit_intercept)
        known = {
            "_backend": state["backend"],
            "_ran_on": solution.backend,
            "_schema": schema,
            "_factor": factor,
        }
        rows.__setstate__({"_version": VERSION, **known})
        state["_rows"] = rows


def _factor_moments(
    schema: Any, _: int, rows: int, weight: float, mean: Any, mean_low: Any, root: Any, centred: bool = True
) -> dict[str, Any]:
    """That root was of the sums of squares, not of their means."""
    root = root / weight**0.5
    counts = {"rows": rows, "weight": weight, "centred": centred, "precision": schema.precision}
    return {
        TAG: "Moments",
        **counts,
        "mean": mean,
        "mean_low": mean_low,
        "variance": (root**2).sum(axis=0),
        "root": root,
    }


def _recollected_moments(schema: Any, covariance: Any, targets: Any, centred: bool) -> dict[str, Any]:
    """A fitted estimator kept a Gram matrix, or a root of it with or without the targets' part."""
    spread, root, n = covariance.spread, covariance.root, schema.features
    if targets is None:
        deviation = np.sqrt(spread.variance[:n])
        scale = np.where(deviation > spread.noise[:n], deviation, np.inf)
        cross = covariance.cross / scale[:, None]
        if root is not None:
            explained = np.linalg.lstsq((root / scale).T, cross)[0]
        else:
            correlation = covariance.matrix / scale / scale[:, None]
            triangle, pivots, rank, _ = lapack.dpstrf(correlation, tol=8 * covariance.rounding)
            root = np.empty((rank, n))
            root[:, pivots - 1] = np.triu(triangle[:rank]) * deviation[pivots - 1]
            explained = solve_triangular(triangle[:rank, :rank], cross[pivots[:rank] - 1], trans="T")
        left = np.maximum(spread.variance[n:] - (explained**2).sum(axis=0), 0)
        targets = np.concatenate([explained, [np.sqrt(left)]])
    root = np.column_stack([np.concatenate([root, np.zeros((1, n))]), targets]) * spread.weight**0.5
    return _factor_moments(schema, n, spread.rows, spread.weight, spread.mean, spread.mean_low, root, centred)
