"""Writes a run's tables into docs/performance.md, and its charts: `python -m bench.report RUN.json`."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from gdaccel.results.plots.figures import COLOURS, new_figure

DOCS = Path(__file__).parent.parent / "docs"
SHAPE = ["dtype", "order", "rows", "features", "batch_size"]
SUMMARISED = "normal|one gradient|1,000|five|default|predict|100 ×|JAX"


def load(path):
    run = json.loads(Path(path).read_text())
    rows = [
        {"ms": 1000 * each["stats"]["median"], "batch_size": 0, **each["extra_info"]}
        for each in run["benchmarks"]
        if "work" in each["extra_info"]
    ]
    return pd.DataFrame(rows), run["machine_info"]


def compared(cases, work):
    """gdaccel's cases, each with the fastest peer at its shape. scikit-learn counts at any batch size."""
    own = cases[cases.work == work]
    peers = own[~own.contender.str.startswith("gdaccel")]
    rows = []
    for _, case in own[own.contender == "gdaccel"].iterrows():
        same = peers[(peers[SHAPE[:4]] == case[SHAPE[:4]]).all(axis=1)]
        same = same[(same.batch_size == case.batch_size) | (same.contender == "scikit-learn")]
        best = same.loc[same.ms.idxmin()]
        rows.append({**case, "peer": best.contender, "peer_ms": best.ms, "ratio": best.ms / case.ms})
    return pd.DataFrame(rows)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(headings, rows, labels=1):
    rule = ["---"] * labels + ["--:"] * (len(headings) - labels)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [headings, rule, *rows])


def shape_of(case):
    return f"{case.rows:,} × {case.features} {case['dtype']}" + " F" * (case.order == "F")


def grid_table(cases, work, *, limits=False):
    """A row for each width, and a column for each dtype and order."""
    cells = {}
    for _, case in compared(cases, work).iterrows():
        share = f", {case.share_of_limit:.0%}" * limits
        cells.setdefault(f"{case['dtype']} {case.order}", {})[case.features] = (
            f"{number(case.ratio)}× ({number(case.ms)}{share})"
        )
    table = pd.DataFrame(cells).sort_index().fillna("")
    return markdown(["features", *table.columns], table.itertuples())


def epochs_table(cases):
    table = compared(cases, "five shuffled epochs")
    rows = [
        [
            shape_of(group.iloc[0]),
            *(f"{number(case.ratio)}× ({number(case.ms)})" for _, case in group.iterrows()),
        ]
        for _, group in table.groupby(SHAPE[:4], sort=False)
    ]
    return markdown(["shape", *(f"batch {size}" for size in table.batch_size.unique())], rows)


def contenders_table(cases, pattern):
    """Every contender's time, for the work whose name starts with this pattern."""
    rows = []
    for (work, *_), group in cases[cases.work.str.match(pattern)].groupby(["work", *SHAPE], sort=False):
        times = dict(zip(group.contender, map(number, group.ms), strict=True))
        own = times.pop("gdaccel")
        rows.append(
            [work, shape_of(group.iloc[0]), "; ".join(f"{name} {ms}" for name, ms in times.items()), own]
        )
    return markdown(["work", "shape", "others, ms", "gdaccel, ms"], rows, labels=3)


def summary_table(cases):
    rows = []
    for work in cases.work[cases.work.str.match(SUMMARISED)].unique():
        ratios = compared(cases, work).ratio
        figures = [np.exp(np.log(ratios).mean()), ratios.min(), ratios.max()]
        rows.append([work, len(ratios), *(f"{number(figure)}×" for figure in figures)])
    return markdown(["work", "shapes", "geometric mean", "worst", "best"], rows)


def backends_table(cases):
    own = cases[cases.work.str.startswith("backends: ")]
    cells = {}
    for _, case in own.iterrows():
        column = cells.setdefault(f"{case.contender.split(',')[0]}, {case['dtype']}", {})
        column[case.work.removeprefix("backends: ")] = (
            f"{number(case.ms)} ({number(1000 * case.first_call_seconds)})"
        )
        column["moving the data there"] = f"{1000 * case.transfer_seconds:.0f}"
    table = pd.DataFrame(cells)
    return markdown(["job", *table.columns], table.itertuples())


def machine_text(machine, bandwidths):
    own = machine["gdaccel"]
    versions = ", ".join(f"{name} {version}" for name, version in own["versions"].items())
    return (
        f"{own['threads']} cores of an {machine['cpu']['brand_raw']}, which read memory at "
        f"{bandwidths.min() / 1e9:.0f} to {bandwidths.max() / 1e9:.0f} GB/s during the run,\n"
        "and multiplied matrices at "
        f"{own['flops']['float64'] / 1e9:.0f} GFLOP/s in float64 and "
        f"{own['flops']['float32'] / 1e9:.0f} in float32.\n"
        f"Python {machine['python_version']}, {versions}; OpenBLAS ran its {', '.join(own['blas'])} kernels."
    )


def draw(cases):
    figure, (*ratios, scaling) = new_figure(3)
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
    ratios[0].legend(frameon=False, fontsize=9, loc="lower center", ncols=2)
    for (name, group), colour in zip(
        cases[cases.work == "scaling"].groupby("contender"), COLOURS[2:], strict=False
    ):
        scaling.loglog(group.rows, group.ms, "o-", color=colour, ms=4, label=name.split(",")[0])
    scaling.set(title="Normal equation, 8 float32 features", xlabel="rows", ylabel="milliseconds")
    scaling.legend(frameon=False, fontsize=9)
    figure.savefig(DOCS / "images" / "speed.png")


def fill_page(sections):
    """Replaces what lies between <!-- name --> and <!-- end -->."""
    page = DOCS / "performance.md"
    pattern = re.compile(rf"<!-- ({'|'.join(sections)}) -->\n.*?<!-- end -->", re.DOTALL)
    filled = pattern.sub(
        lambda m: f"<!-- {m[1]} -->\n{sections[m[1]]}\n<!-- end -->", page.read_text("utf-8")
    )
    page.write_text(filled, "utf-8")


def main(path):
    cases, machine = load(path)
    forms = cases[cases.work == "forms"]
    sections = {
        "machine": machine_text(machine, cases.bandwidth),
        "summary": summary_table(cases),
        "normal": grid_table(cases, "normal equation", limits=True),
        "gradient": grid_table(cases, "one gradient", limits=True),
        "descent": contenders_table(cases, "1,000"),
        "epochs": epochs_table(cases),
        "predict": grid_table(cases, "predict"),
        "forms": markdown(
            [f"{shape_of(forms.iloc[0])}", "ms", "extra MB"],
            [
                [case.contender, number(case.ms), f"{case.peak_extra_bytes / 1e6:.0f}"]
                for _, case in forms.iterrows()
            ],
        ),
        "jax": grid_table(cases, "JAX backend: normal equation"),
        "large": contenders_table(cases, "file|Accumulator|Dask"),
        "inference": contenders_table(cases, "summary|ridge path"),
        "estimators": contenders_table(cases, "Linear|Ridge|SGDR|Lasso|Elastic"),
        "autodiff": contenders_table(cases, "autodiff"),
        "backends": backends_table(cases),
    }
    fill_page(sections)
    draw(cases)


if __name__ == "__main__":
    main(sys.argv[1])
