"""`gdaccel fit`"""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gdaccel as gd
from gdaccel.api.solve import SOLVERS
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.cli.output import note
from gdaccel.cli.paths import Decimal, Files, check_figure_path, check_outputs, save_figure
from gdaccel.core.encoding import feature_names
from gdaccel.core.protocols import Backend
from gdaccel.core.settings import require_choice
from gdaccel.sources.tables.paths import find_files
from gdaccel.sources.tables.scan import Scan, open_tables

if TYPE_CHECKING:
    from gdaccel.results.summary import Summary

_LIST = "Repeat the option, or separate names with commas or spaces."
# Up to these sizes, compiled kernels save less time than one process takes to load them.
_SMALL_BYTES, _SMALL_VALUES = 1 << 25, 1 << 22


def fit(
    files: Files,
    target: Annotated[str, typer.Option(help="The column to predict.")],
    features: Annotated[
        list[str] | None, typer.Option(help=f"By default, all the other columns. {_LIST}")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help=f"Columns to leave out. {_LIST}")] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(help=f"Features of numbers that become indicators. {_LIST}")
    ] = None,
    weights: Annotated[str | None, typer.Option(help="The column of sample weights.")] = None,
    solver: Annotated[str, typer.Option(help=", ".join(SOLVERS))] = "normal",
    backend: Annotated[str, typer.Option(help="numpy, cupy or jax")] = "numpy",
    l2: Annotated[float, typer.Option(help="The ridge penalty.")] = 0.0,
    cov: Annotated[
        str | None, typer.Option(help="Standard errors: classical (the default), HC0 to HC3, or cluster.")
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(
            help="The column of cluster labels; implies --cov cluster. "
            "It is a feature only if --features or --categorical names it."
        ),
    ] = None,
    decimal: Decimal = None,
    output: Annotated[Path | None, typer.Option(help="Save the model here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a figure of the fit here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a linear model to files, and print its summary."""
    cov = _covariance(cov, groups)
    paths = find_files(files)
    check_outputs([output, plot], paths)
    if plot is not None:
        from gdaccel.results.plots import plot_fits

        check_figure_path(plot)
    listed, excluded, declared = (
        _split(each or [], paths[0], target) for each in (features, exclude, categorical)
    )
    options: dict[str, Any] = {
        "features": listed or None,
        "categorical": declared,
        "weights": weights,
        "decimal": decimal,
    }
    data = gd.scan(paths, target, exclude=excluded, **options)
    set_aside = groups is not None and not listed and _is_feature_by_default(data, groups, declared)
    if groups is not None and set_aside:
        data = gd.scan(paths, target, exclude=[*excluded, groups], **options)
    runner = _runner(backend, solver, paths, data)
    model = gd.solve(data, solver=solver, backend=runner, l2=l2)
    if solver == "normal" and cov == "classical":
        summary = model.summary()
    else:
        summary = model.summary(data, cov=cov, groups=groups, backend=runner)
    if output is not None:
        model.save(output)
    if plot is not None:
        save_figure(plot_fits({solver: model}), plot)
    print(json.dumps(_report(model, summary, data), indent=2, allow_nan=False) if as_json else summary)
    if set_aside:
        note(
            f"{groups!r} labels the clusters, and is not a feature. Name it in --features to use it as both."
        )
    if dropped := data.rows_dropped:
        note(f"Dropped {dropped:,} of {data.rows + dropped:,} rows for missing values.")
    for path in filter(None, [output, plot]):
        note(f"Saved {path}")


def _covariance(cov: str | None, groups: str | None) -> str:
    from gdaccel.results.inference import COVARIANCES

    cov = cov or ("classical" if groups is None else "cluster")
    cov = {name.lower(): name for name in COVARIANCES}.get(cov.lower(), cov)
    require_choice("--cov", cov, COVARIANCES)
    if (cov == "cluster") != (groups is not None):
        raise ValueError("--cov cluster and --groups go together")
    return cov


def _is_feature_by_default(data: Scan, name: str, declared: list[str]) -> bool:
    table = data.tables[0]
    column = table.names[table.position(name)]
    return column in data.features and table.position(name) not in map(table.position, declared)


def _runner(backend: str, solver: str, paths: list[Path], data: Scan) -> str | Backend:
    if (
        backend == "numpy"
        and solver in ("normal", "batch")
        and sum(path.stat().st_size for path in paths) <= _SMALL_BYTES
        and data.rows * len(feature_names(data.encoding)) <= _SMALL_VALUES
    ):
        return NumpyBackend(compiled=False)
    return backend


def _split(values: list[str], path: Path, target: str) -> list[str]:
    """At commas, except where the whole is a column's name."""
    if not any("," in value for value in values):
        return list(values)
    (table,) = open_tables(path, [target], None)
    return [
        name
        for value in values
        for name in (value.split(",") if table.lookup(value) is None else [value])
        if name.strip()
    ]


def _report(model: gd.Solution, summary: "Summary", data: Scan) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        return float(value) if math.isfinite(value) else None

    def figures(values: Any) -> Any:
        return number(values) if values.ndim == 0 else list(map(number, values))

    def by_name(values: Any) -> dict[str, Any]:
        return dict(zip(model.feature_names or (), map(figures, values[1:]), strict=True))

    tests = {"std_error": summary.std_error, "t": summary.t, "p": summary.p, "conf_int": summary.conf_int()}
    return {
        "target": data.target,
        "intercept": model.intercept,
        "coef": by_name(model.theta),
        "rows": data.rows,
        "rows_dropped": data.rows_dropped,
        "cov": summary.cov,
        "clusters": summary.clusters,
        **{f"intercept_{name}": figures(values[0]) for name, values in tests.items()},
        **{name: by_name(values) for name, values in tests.items()},
        **{
            name: number(getattr(summary, name))
            for name in ("r_squared", "adj_r_squared", "residual_std", "f", "f_p")
        },
        "df_residual": int(summary.df_residual) if math.isfinite(summary.df_residual) else None,
        "loss": number(model.loss),
        "rank": model.rank,
        "converged": model.converged,
        "epochs": model.epochs,
        "backend": model.backend,
        "notes": summary.notes,
    }
