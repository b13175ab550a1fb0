"""Writes a run's tables into docs/performance.md, and its charts: `python -m bench.report RUN.json...`."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from gdaccel.results.plots.figures import COLOURS, new_figure

DOCS = Path(__file__).parent.parent / "docs"
SHAPE = ["dtype", "order", "rows", "features"]
# Shown for scale, and not counted as peers: they do less than a fit, or lose digits.
YARDSTICKS = "gdaccel|PyArrow|NumPy Gram"
FORMULA = "the formula"
# The label on the page, the pattern of the benchmarks' `work`, and the peers in words.
JOBS = [
    ("normal equation", "normal equation", f"{FORMULA}, scikit-learn, intelex"),
    ("normal equation on flight delays", "normal equation, flights", f"{FORMULA}, intelex"),
    ("a fit of 150 × 2", "a fit of .*", "`LinearRegression`"),
    ("one gradient", "one gradient", "two products, in NumPy or JAX"),
    ('`"batch"`, to its tolerance', "default batch to.*", FORMULA),
    ('`"minibatch"`, to its tolerance', "default minibatch to.*", FORMULA),
    ('`"sgd"`, to its tolerance', "default sgd to.*", FORMULA),
    ('`"sgd"` on flight delays', "default SGD, flights", "a scaler and `SGDRegressor`"),
    ("five shuffled epochs at a stated rate", "five shuffled epochs", "`SGDRegressor`, a jitted scan"),
    ("1,000 textbook batch steps", "1,000 batch steps.*", "a NumPy loop"),
    ("ridge, 100 targets", "ridge, 100 targets.*", "`Ridge`"),
    ("ridge path, 100 targets", "ridge path, 100 targets", "three `Ridge` fits"),
    ("ridge on dependent columns", "ridge on dependent.*", "`Ridge`"),
    ("lasso, tall", "lasso, tall", "scikit-learn, celer, skglm"),
    ("lasso, wide or sparse", "lasso, wide", "scikit-learn, celer, skglm"),
    ("non-negative fit", "non-negative", "scikit-learn"),
    ("cross-validated lasso path", "lasso path", "`LassoCV`"),
    ("sparse ridge", "sparse ridge", "`Ridge`"),
    ("sparse SGD", "sparse SGD", "`SGDRegressor`"),
    ("groups, sorted", ".* groups, sorted", "polars-ds"),
    ("groups, shuffled", ".* groups, shuffled.*", "polars-ds"),
    ("rolling windows", "windows of .*", "polars-ds"),
    ("fit and standard errors", "summary, .*", "statsmodels"),
    ("estimators' `fit`", "(Linear|Ridge|Lasso|Elastic|SGDR)[A-Za-z]*", "scikit-learn's"),
    ("prediction", "predict", "`X @ β + b`, scikit-learn"),
    ("estimators' `predict`", "Ridge.predict", "scikit-learn's"),
    ("fit from Parquet", "file, parquet", "pandas and scikit-learn"),
    ("fit from CSV", "file, csv.*", "pandas and scikit-learn"),
    ("`Accumulator`", "Accumulator, .*", "an updated QR"),
    ("Dask", "Dask on .*", "Dask's `lstsq`"),
    ("JAX backend, normal equation", "JAX backend: normal equation", f"{FORMULA}, jitted"),
    ("`autodiff.solve`", "autodiff, .*", "`jnp.linalg.lstsq`"),
]


def load(paths):
    """A case in a later run replaces the same case in an earlier one."""
    runs = [json.loads(Path(path).read_text()) for path in paths]
    latest = {each["fullname"]: each for run in runs for each in run["benchmarks"]}
    rows = [
        {"ms": 1000 * each["stats"]["median"], "batch_size": 0, "variant": "", **each["extra_info"]}
        for each in latest.values()
        if "work" in each["extra_info"]
    ]
    return pd.DataFrame(rows), runs[0]["machine_info"]


def compared(cases, pattern):
    """gdaccel's cases, each with the fastest peer at its shape. scikit-learn counts at any batch size."""
    rows = []
    for _, same in cases[cases.work.str.fullmatch(pattern)].groupby(["work", "variant", *SHAPE], sort=False):
        peers = same[~same.contender.str.match(YARDSTICKS)]
        for _, case in same[same.contender == "gdaccel"].iterrows():
            rivals = peers[(peers.batch_size == case.batch_size) | (peers.contender == "scikit-learn")]
            if len(rivals):
                rows.append({**case, "ratio": rivals.ms.min() / case.ms})
    return pd.DataFrame(rows)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(headings, rows, labels=1):
    rule = ["---"] * labels + ["--:"] * (len(headings) - labels)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [headings, rule, *rows])


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:.1f}×" if ratio >= 0.995 else f"{ratio:.2f}×"


def summary_table(cases):
    rows = []
    for label, pattern, peers in JOBS:
        if len(table := compared(cases, pattern)):
            worst, mean = table.loc[table.ratio.idxmin()], np.exp(np.log(table.ratio).mean())
            shape = f"{worst.rows:,} × {worst.features:,}" + " float32" * (worst["dtype"] == "float32")
            rows.append(
                [label, peers, times(mean), times(table.ratio.max()), f"{times(worst.ratio)} at {shape}"]
            )
    return markdown(["job", "against the fastest of", "mean", "best", "worst"], rows, labels=2)


def width_table(cases):
    """The normal equation on row-major data."""
    table = compared(cases, "normal equation").query("order == 'C'").sort_values("features")
    rows = []
    for dtype, own in table.groupby("dtype"):
        rows += [[f"{dtype}, ms", *map(number, own.ms)], [f"{dtype}, speed-up", *map(times, own.ratio)]]
    return markdown(["features", *own.features], rows)


def machine_text(machine):
    own = machine["gdaccel"]
    versions = ", ".join(f"{name} {version}" for name, version in own["versions"].items())
    return (
        f"{own['threads']} cores of an {machine['cpu']['brand_raw']}, which read memory at "
        f"{own['bandwidth'] / 1e9:.0f} GB/s\n"
        "and multiplied matrices at "
        f"{own['flops']['float64'] / 1e9:.0f} GFLOP/s in float64 and "
        f"{own['flops']['float32'] / 1e9:.0f} in float32.\n"
        f"Python {machine['python_version']}, {versions}; OpenBLAS ran its {', '.join(own['blas'])} kernels."
    )


def draw(cases):
    figure, ratios = new_figure(2)
    for axes, work in zip(ratios, ["normal equation", "one gradient"], strict=True):
        table = compared(cases, work)
        for (dtype, order), group in table.groupby(["dtype", "order"]):
            colour, style = COLOURS[dtype == "float32"], "o-" if order == "C" else "s--"
            axes.plot(group.features, group.ratio, style, color=colour, ms=4, label=f"{dtype}, {order} order")
        axes.axhline(1, color="grey", lw=0.8)
        axes.set(
            title=work.capitalize(), xlabel="features", ylabel="speed-up over the fastest peer", xscale="log"
        )
        axes.set_ylim(0, 1.1 * table.ratio.max())
        axes.set_xticks(widths := sorted(table.features.unique()), map(str, widths))
        axes.minorticks_off()
    ratios[0].legend(frameon=False, fontsize=9, loc="upper right")
    figure.savefig(DOCS / "images" / "speed.png")


def fill_page(sections):
    """Replaces what lies between <!-- name --> and <!-- end -->."""
    page = DOCS / "performance.md"
    pattern = re.compile(rf"<!-- ({'|'.join(sections)}) -->\n.*?<!-- end -->", re.DOTALL)
    filled = pattern.sub(
        lambda m: f"<!-- {m[1]} -->\n{sections[m[1]]}\n<!-- end -->", page.read_text("utf-8")
    )
    page.write_text(filled, "utf-8")


def main(paths):
    cases, machine = load(paths)
    fill_page(
        {"machine": machine_text(machine), "summary": summary_table(cases), "widths": width_table(cases)}
    )
    draw(cases)


if __name__ == "__main__":
    main(sys.argv[1:])
