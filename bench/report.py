"""Writes a run's tables into docs/performance.md, and its charts: `python -m bench.report RUN.json`."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from gdaccel.results.figures import COLOURS, new_figure

DOCS = Path(__file__).parent.parent / "docs"
SHAPE = ["dtype", "order", "rows", "features", "batch_size"]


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
    batch = f", batch {case.batch_size}" if case.batch_size else ""
    return f"{case.rows:,} × {case.features} {case['dtype']} {case.order}{batch}"


def comparison_table(cases, work, *, limits=False):
    headings = ["shape", "fastest peer", "its ms", "gdaccel ms", "ratio"]
    headings += ["GB/s", "of limit", "extra MB"] * limits
    rows = [
        [shape_of(case), case.peer, number(case.peer_ms), number(case.ms), f"{number(case.ratio)}×"]
        + [number(case.gb_per_second), f"{case.share_of_limit:.0%}", f"{case.peak_extra_bytes / 1e6:.0f}"]
        * limits
        for _, case in compared(cases, work).iterrows()
    ]
    return markdown(headings, rows, labels=2)


def summary_table(cases):
    rows = []
    for work in cases.work.unique():
        if (cases[cases.work == work].contender == "gdaccel").any():
            ratios = compared(cases, work).ratio
            figures = [np.exp(np.log(ratios).mean()), ratios.min(), ratios.max()]
            rows.append([work, len(ratios), *(f"{number(figure)}×" for figure in figures)])
    return markdown(["work", "shapes", "geometric mean", "worst", "best"], rows)


def descent_table(cases):
    own = cases[cases.work.str.startswith("1,000 batch steps")]
    names = ["gdaccel", "gdaccel per pass", "NumPy", "JAX"]
    rows = [
        [shape_of(group.iloc[0]), *(number(group.set_index("contender").ms[name]) for name in names)]
        for _, group in own.groupby(SHAPE, sort=False)
    ]
    return markdown(
        ["shape; ms", "gdaccel, precomputed", "gdaccel, per pass", "NumPy loop", "jitted JAX loop"], rows
    )


def backends_table(cases):
    own = cases[cases.work.str.startswith("backends: ")]
    rows = [
        [case.work.removeprefix("backends: "), case["dtype"], case.contender.split(",")[0], number(case.ms)]
        + [number(value) for value in (case.rows_per_second / 1e6, case.gb_per_second)]
        + [number(1000 * case.first_call_seconds), f"{1000 * case.transfer_seconds:.0f}"]
        for _, case in own.iterrows()
    ]
    headings = ["job", "dtype", "backend", "ms", "M rows/s", "GB/s", "first call ms", "transfer ms"]
    return markdown(headings, rows, labels=3)


def machine_text(machine):
    own = machine["gdaccel"]
    versions = ", ".join(f"{name} {version}" for name, version in own["versions"].items())
    return (
        f"{own['threads']} cores of an {machine['cpu']['brand_raw']}, which read memory at "
        f"{own['read_bytes_per_second'] / 1e9:.0f} GB/s and multiplied matrices at "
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
        "machine": machine_text(machine),
        "summary": summary_table(cases),
        "normal": comparison_table(cases, "normal equation", limits=True),
        "gradient": comparison_table(cases, "one gradient", limits=True),
        "descent": descent_table(cases),
        "epochs": comparison_table(cases, "five shuffled epochs"),
        "predict": comparison_table(cases, "predict"),
        "forms": markdown(
            [f"{shape_of(forms.iloc[0])}", "ms", "extra MB"],
            [
                [case.contender, number(case.ms), f"{case.peak_extra_bytes / 1e6:.0f}"]
                for _, case in forms.iterrows()
            ],
        ),
        "jax": comparison_table(cases, "JAX backend: normal equation"),
        "backends": backends_table(cases),
    }
    fill_page(sections)
    draw(cases)


if __name__ == "__main__":
    main(sys.argv[1])
