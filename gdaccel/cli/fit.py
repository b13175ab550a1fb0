"""`gdaccel fit`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import gdaccel as gd
from gdaccel.api.solve import SOLVERS
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.cli.file_options import (
    Decimal,
    Files,
    Missing,
    NoHeader,
    Separator,
    TextEncoding,
    read_options,
)
from gdaccel.cli.fit_by import check_by_options, write_fits
from gdaccel.cli.fit_report import json_report
from gdaccel.cli.output import note
from gdaccel.cli.penalties import Penalties
from gdaccel.cli.saving import check_figure_path, check_outputs, save_figure
from gdaccel.core.encoding import feature_names
from gdaccel.core.protocols import Backend
from gdaccel.core.settings import require_choice
from gdaccel.inputs.matching import without_labels
from gdaccel.results.inference.summarise import COVARIANCES
from gdaccel.sources.tables.files import find_files
from gdaccel.sources.tables.scan import Scan

_LIST = "Repeat the option, or separate names with commas or spaces."
_SEVERAL = "Of several, cross-validation chooses one for each target."
# Up to these sizes, compiled kernels save less time than one process takes to load them.
_SMALL_BYTES, _SMALL_VALUES = 1 << 25, 1 << 22


def fit(
    context: typer.Context,
    files: Files,
    target: Annotated[list[str], typer.Option(help="The column to predict, or several.")],
    features: Annotated[
        list[str] | None, typer.Option(help=f"By default, all the other columns. {_LIST}")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help=f"Columns to leave out. {_LIST}")] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(help=f"Features of numbers that become indicators. {_LIST}")
    ] = None,
    weights: Annotated[str | None, typer.Option(help="The column of sample weights.")] = None,
    solver: Annotated[str, typer.Option(help=", ".join(SOLVERS))] = "auto",
    backend: Annotated[str, typer.Option(help="numpy, cupy or jax")] = "numpy",
    l2: Annotated[list[float] | None, typer.Option(help=f"The ridge penalty. {_SEVERAL}")] = None,
    l1: Annotated[list[float] | None, typer.Option(help=f"The lasso penalty. {_SEVERAL}")] = None,
    cv: Annotated[
        str | None,
        typer.Option(help="The number of contiguous folds (5 by default), or the column that labels them."),
    ] = None,
    positive: Annotated[bool, typer.Option("--positive", help="Allow no negative coefficient.")] = False,
    cov: Annotated[
        str | None, typer.Option(help="Standard errors: classical (the default), HC0 to HC3, or cluster.")
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            help="The column of cluster labels, or two to cluster two ways; implies --cov cluster. "
            "It is a feature only if --features or --categorical names it."
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(help="Fit each group with this column's label apart, and write a row for each."),
    ] = None,
    decimal: Decimal = None,
    separator: Separator = None,
    no_header: NoHeader = False,
    encoding: TextEncoding = "utf-8",
    missing: Missing = None,
    output: Annotated[Path | None, typer.Option(help="Save the model here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a figure of the fit here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a linear model to files, and print its summary."""
    penalties = Penalties(l2 or [0.0], l1 or [0.0], positive, cv)
    if by is not None:
        check_by_options(context, output)
    penalties.check(solver)
    cov = _covariance(cov, groups)
    paths = find_files(files)
    check_outputs([output, plot], paths)
    if plot is not None:
        check_figure_path(plot)
    reading = read_options(decimal, separator, no_header, encoding, missing)
    targets = _split(target, paths, [], reading)
    listed, excluded, declared, labels = (
        _split(each or [], paths, targets, reading) for each in (features, exclude, categorical, groups)
    )
    if len(labels) > 2:
        raise ValueError(f"--groups takes one column or two, not {len(labels)}")
    outcome = targets[0] if len(targets) == 1 else targets
    options = {"features": listed or None, "categorical": declared, "weights": weights, **reading}
    data = without_labels(gd.scan(paths, outcome, exclude=excluded, **options), penalties.folds)
    if by is not None:
        data = without_labels(data, by)
        write_fits(data, by, backend, penalties.l2s[0], output, as_json)
        return _note_losses_and_files(data, output)
    all_features = data.features
    for name in labels:
        if data.find_column(name) is None:
            data.group_codes(name)  # fails before the fit, with the nearest name
        data = without_labels(data, name)
    runner = _runner(backend, solver, paths, data)
    model = penalties.fit(data, solver, runner)
    if cov == "classical" and model._statistics is not None and not model._statistics.is_rough:
        summary = model.summary()
    else:
        summary = model.summary(data, cov=cov, groups=tuple(labels) or None, backend=runner)
    if output is not None:
        model.save(output)
    if plot is not None:
        save_figure(gd.plot({"fit" if solver == "auto" else solver: model}), plot)
    print(json.dumps(json_report(model, summary, data), indent=2, allow_nan=False) if as_json else summary)
    for name in (name for name in all_features if name not in data.features):
        note(f"{name!r} labels the clusters, and is not a feature. Name it in --features to use it as both.")
    _note_losses_and_files(data, output, plot)


def _note_losses_and_files(data: Scan, *paths: Path | None) -> None:
    if dropped := data.rows_dropped:
        lacking = ", ".join(f"{name} ({count:,})" for name, count in data.dropped_by.items())
        note(f"Dropped {dropped:,} of {data.rows + dropped:,} rows for missing values in {lacking}.")
    for path in filter(None, paths):
        note(f"Saved {path}")


def _covariance(cov: str | None, groups: list[str] | None) -> str:
    cov = cov or ("cluster" if groups else "classical")
    cov = {name.lower(): name for name in COVARIANCES}.get(cov.lower(), cov)
    require_choice("--cov", cov, COVARIANCES)
    if (cov == "cluster") != bool(groups):
        raise ValueError("--cov cluster and --groups go together")
    return cov


def _runner(backend: str, solver: str, paths: list[Path], data: Scan) -> str | Backend:
    if (
        backend == "numpy"
        and solver in ("auto", "normal", "batch")
        and sum(path.stat().st_size for path in paths) <= _SMALL_BYTES
        and data.rows * len(feature_names(data.encoding)) <= _SMALL_VALUES
    ):
        return NumpyBackend(compiled=False)
    return backend


def _split(values: list[str], paths: list[Path], known: list[str], reading: dict[str, Any]) -> list[str]:
    """At commas, except where the whole is a column's name. The `known` columns help to find the header."""
    if not any("," in value for value in values):
        return list(values)
    data = gd.scan(paths[0], features=known, **reading)
    return [
        name
        for value in values
        for name in (value.split(",") if data.find_column(value) is None else [value])
        if name.strip()
    ]
