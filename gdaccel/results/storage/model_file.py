"""The saved form of a `Solution`: one JSON object. Reading it checks every field, and runs no code."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gdaccel.core.encoding import Encoding, Term, feature_names
from gdaccel.core.history import History
from gdaccel.core.migrations import VERSION, upgraded_model
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.plots.loss_surface import LossSurface
from gdaccel.results.storage.record import DamagedError, Record
from gdaccel.results.storage.writing import PathLike, whole_file

FORMAT = "gdaccel-model"
_PEEKED_BYTES = 1 << 12


def write_model(fit: Any, path: PathLike) -> None:
    document = {"format": FORMAT, "version": VERSION, **_plain(fit)}
    lines = (f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
    with whole_file(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_model(path: PathLike) -> dict[str, Any]:
    """The fields of a `Solution`."""
    with Path(path).expanduser().open("rb") as file:
        # Spares reading a large data file that was named by mistake.
        if b"{" not in (start := file.read(_PEEKED_BYTES)):
            raise ValueError(f"{path} is not a gdaccel model: it {'is not JSON' if start else 'is empty'}")
        content = start + file.read()
    try:
        document = json.loads(content, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged or is not a gdaccel model: its JSON is invalid ({error})"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'{path} is not a gdaccel model: it lacks "format": "{FORMAT}"')
    try:
        if (version := Record(document).count("version", least=1)) > VERSION:
            raise ValueError(
                f"{path} has format version {version}, which is newer than this gdaccel reads ({VERSION}); "
                "upgrade gdaccel"
            )
        return _solution_fields(Record(upgraded_model(document, version)))
    except DamagedError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those are written as text."""
    if is_dataclass(value):
        return {each.name.lstrip("_"): _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        finite = np.isfinite(array)
        return (array if finite.all() else np.where(finite, array.astype(object), array.astype(str))).tolist()
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) != value:
            raise ValueError(f"{key!r} appears twice")
    return result


def _solution_fields(record: Record) -> dict[str, Any]:
    fit_intercept = record.flag("fit_intercept")
    theta = record.floats("theta", None)
    if theta.ndim not in (1, 2) or len(theta) <= fit_intercept or not theta.size:
        raise record.error("theta", "a number or a row of numbers for each coefficient")
    n, targets = len(theta) - fit_intercept, theta.shape[1:]
    names = record.texts("feature_names", n) if record.has("feature_names") else None
    loss, l2 = record.floats("loss", targets, finite=False), record.floats("l2", targets, least=0)
    l1 = record.floats("l1", targets, least=0)
    return {
        "theta": theta,
        "loss": loss if targets else float(loss),
        "converged": record.flag("converged") if record.has("converged") else None,
        "rank": record.count("rank", most=n) if record.has("rank") else None,
        "history": _history(record.part("history"), theta.shape),
        "backend": record.text("backend"),
        "feature_names": names,
        "fit_intercept": fit_intercept,
        "l2": l2 if targets else float(l2),
        "l1": l1 if targets else float(l1),
        "bounds": _bounds(record, n) if record.has("bounds") else None,
        "_target_names": record.texts("target_names", loss.size) if record.has("target_names") else None,
        "_statistics": _statistics(record.part("statistics"), n, loss.size)
        if record.has("statistics")
        else None,
        "_sketch": _sketch(record.part("sketch")) if record.has("sketch") else None,
        "_encoding": _encoding(record, names) if record.has("encoding") else None,
        "_intercept_low": record.floats("intercept_low", (loss.size,))
        if record.has("intercept_low")
        else None,
        "_float32_target": record.flag("float32_target"),
    }


def _bounds(record: Record, n: int) -> tuple[Any, Any]:
    items, wrong = (
        record.items("bounds"),
        record.error("bounds", f"a lower and an upper limit on {n} features"),
    )
    limits = [items.floats(key, None, finite=False) if items.has(key) else None for key in items.keys]
    if len(limits) != 2 or any(limit is not None and limit.shape not in ((), (n,)) for limit in limits):
        raise wrong
    lower, upper = (limit if limit is None or limit.ndim else float(limit) for limit in limits)
    if not np.all((-np.inf if lower is None else lower) <= (np.inf if upper is None else upper)):
        raise wrong
    return lower, upper


def _history(record: Record, shape: tuple[int, ...]) -> History:
    epochs = record.floats("epochs", (None,), least=0)
    if not len(epochs) or epochs[-1] % 1 or epochs.max() > 2**53:
        raise record.error("epochs", "a list that ends with a whole number")
    counted = epochs if (epochs % 1).any() else epochs.astype(np.int64)
    loss = record.floats("loss", (len(epochs), *shape[1:]), finite=False)
    return History(counted, loss, record.floats("theta", (len(epochs), *shape), finite=False))


def _statistics(record: Record, n: int, k: int) -> Statistics:
    return Statistics(
        rows=record.count("rows", least=1),
        weight=float(record.floats("weight", (), least=0)),
        weighted=record.flag("weighted"),
        mean=record.floats("mean", (n,)),
        mean_low=record.floats("mean_low", (n,)),
        true_mean=record.floats("true_mean", (n + k,)) if record.has("true_mean") else None,
        has_constant=record.flag("has_constant"),
        noise=record.floats("noise", (n,), least=0),
        target_variance=record.floats("target_variance", (k,), least=0),
        inverse_root=record.floats("inverse_root", (n, None)) if record.has("inverse_root") else None,
        rounding=float(record.floats("rounding", (), finite=False)),
    )


def _sketch(record: Record) -> LossSurface:
    return LossSurface(record.floats("mean", (2,)), record.floats("covariance", (2, 2)))


def _encoding(record: Record, names: tuple[str, ...] | None) -> Encoding:
    encoding = tuple(
        Term(term.text("column"), term.texts("levels") if term.has("levels") else None, term.flag("numbered"))
        for term in record.parts("encoding")
    )
    if feature_names(encoding) != names:
        raise record.error("encoding", "a description of the columns in feature_names")
    return encoding
