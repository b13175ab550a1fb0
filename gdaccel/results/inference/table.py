"""Lays a summary out for a terminal or a notebook."""

import html
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.cells import cell_len

if TYPE_CHECKING:
    from gdaccel.results.inference.summary import Summary

_NOTE_WIDTH = 100
_SMALLEST_P = 1e-300


class _Table(NamedTuple):
    """One target's part. The first row holds the headings; a short row's last cell is a remark."""

    rows: list[list[str]]
    footer: list[str]


def as_text(summary: "Summary") -> str:
    parts = []
    for rows, footer in _tables(summary):
        count = len(rows[0])
        numbers = [row if len(row) == count else row[:-1] for row in rows]
        widths = [max(cell_len(row[j]) for row in numbers if j < len(row)) for j in range(count)]
        lines = [
            "  ".join([row[0] + " " * (widths[0] - cell_len(row[0])), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        parts.append("\n".join([*lines, "", *footer]).rstrip())
    return "\n\n".join([*parts, *(textwrap.fill(note, _NOTE_WIDTH) for note in summary.notes)])


def as_html(summary: "Summary") -> str:
    # These two classes stop Jupyter from reading the dollar signs in column names as TeX.
    parts = ['<div class="tex2jax_ignore mathjax_ignore">']
    for (headings, *rows), footer in _tables(summary):
        parts += ["<table><thead><tr>", *(f"<th>{html.escape(cell)}</th>" for cell in headings)]
        parts.append("</tr></thead><tbody>")
        for name, *cells, last in rows:
            parts += [
                f"<tr><th>{html.escape(name)}</th>",
                *(f"<td>{html.escape(cell)}</td>" for cell in cells),
            ]
            parts.append(f'<td colspan="{len(headings) - len(cells) - 1}">{html.escape(last)}</td></tr>')
        parts += ["</tbody></table><p>", "<br>".join(map(html.escape, footer)), "</p>"]
    return "".join([*parts, *(f"<p>{html.escape(note)}</p>" for note in summary.notes), "</div>"])


def _tables(summary: "Summary") -> Iterator[_Table]:
    columns = {"estimate": (summary.theta, ".7g")}
    if not np.array_equal(summary.theta, summary.optimum):
        columns["optimum"] = summary.optimum, ".7g"
    estimates = len(columns)
    if not np.isnan(summary.std_error).all():
        limits = summary.conf_int()
        columns |= {
            "std. error": (summary.std_error, ".4g"),
            "t": (summary.t, ".4g"),
            "p": (summary.p, "p"),
            "2.5%": (limits[..., 0], ".6g"),
            "97.5%": (limits[..., 1], ".6g"),
        }
    targets: list[tuple[int, ...]] = list(np.ndindex(summary.theta.shape[1:]))
    for target in targets:
        rows = [[f"target {target[0]}" if target else "", *columns]]
        for position, name in enumerate(summary.names):
            at = (position, *target)
            cells = [_format(values[at], style) for values, style in columns.values()]
            if len(columns) > estimates and np.isnan(summary.std_error[at]):
                known = summary.identified is None or summary.identified[position]
                cells[estimates:] = ["rests on one row" if known else "not identified"]
            rows.append([name if name.isprintable() else repr(name), *cells])
        yield _Table(rows, list(_footer(summary, target)))


def _footer(summary: "Summary", target: tuple[int, ...]) -> Iterator[str]:
    def phrase(*terms: tuple[str, Any, str]) -> str:
        known = [(label, np.asarray(value)[target], style) for label, value, style in terms]
        return ", ".join(f"{label} {_format(x, style)}" for label, x, style in known if not np.isnan(x))

    if summary.rows is None:
        return
    counts = f"{summary.rows:,} rows"
    if not np.isnan(summary.std_error).all():
        kind = summary.cov if summary.clusters is None else "clustered"
        counts += f", {summary.df_residual:,} residual degrees of freedom, {kind} standard errors"
    yield counts if summary.clusters is None else f"{counts} ({summary.clusters:,} clusters)"
    fit = phrase(
        ("R²", summary.r_squared, ".4f"),
        ("adjusted R²", summary.adj_r_squared, ".4f"),
        ("residual std", summary.residual_std, ".4g"),
    )
    yield from filter(None, [fit, phrase(("F", summary.f, ".4g"), ("p", summary.f_p, "p"))])


def _format(value: float, style: str) -> str:
    if style == "p":
        return f"<{_SMALLEST_P:g}" if value < _SMALLEST_P else f"{value:.3g}"
    return format(value, style)
