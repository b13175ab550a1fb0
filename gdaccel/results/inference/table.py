"""Lays a summary out for a terminal or a notebook."""

import html
import math
import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len

from gdaccel.core.encoding import Encoding
from gdaccel.core.rows import Floats

_NOTE_WIDTH = 100
_SMALLEST_P = 1e-300
_MOST_LEVELS, _SHOWN_LEVELS = 60, 5
_ELEMENT = re.compile(r"\[\d+\]$")
_ABRIDGED = "To list every level, use summary.to_frame(), or --json on the command line."
# Each figure's heading, and its most significant digits.
_ESTIMATES = {"estimate": ("estimate", 7), "optimum": ("optimum", 7)}
_TESTS = {
    "std_error": ("std. error", 4),
    "t": ("t", 4),
    "p": ("p", 3),
    "lower": ("2.5%", 6),
    "upper": ("97.5%", 6),
}


class Contents(NamedTuple):
    names: tuple[str, ...]
    target_names: tuple[str, ...] | None
    encoding: Encoding | None
    figures: dict[str, Floats]  # by the names of a summary's frame and attributes
    alternatives: dict[str, Floats]  # the same, off by their largest error
    identified: NDArray[np.bool_] | None
    centred: bool
    counts: str | None
    notes: tuple[str, ...]


class _Table(NamedTuple):
    """One target's part. The first row holds the headings; a short row's last cell is a remark."""

    rows: list[list[str]]
    footer: list[str]


def as_text(contents: Contents) -> str:
    parts = []
    for rows, footer in _tables(contents):
        count = len(rows[0])
        numbers = [row if len(row) == count else row[:-1] for row in rows]
        widths = [max(cell_len(row[j]) for row in numbers if j < len(row)) for j in range(count)]
        lines = [
            "  ".join([row[0] + " " * (widths[0] - cell_len(row[0])), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        parts.append("\n".join([*lines, "", *footer]).rstrip())
    return "\n\n".join([*parts, *(textwrap.fill(note, _NOTE_WIDTH) for note in _notes(contents))])


def as_html(contents: Contents) -> str:
    # These two classes stop Jupyter from reading the dollar signs in column names as TeX.
    parts = ['<div class="tex2jax_ignore mathjax_ignore">']
    for (headings, *rows), footer in _tables(contents):
        parts += ["<table><thead><tr>", *(f"<th>{html.escape(cell)}</th>" for cell in headings)]
        parts.append("</tr></thead><tbody>")
        for name, *cells, last in rows:
            parts += [
                f"<tr><th>{html.escape(name)}</th>",
                *(f"<td>{html.escape(cell)}</td>" for cell in cells),
            ]
            parts.append(f'<td colspan="{len(headings) - len(cells) - 1}">{html.escape(last)}</td></tr>')
        parts += ["</tbody></table><p>", "<br>".join(map(html.escape, footer)), "</p>"]
    return "".join([*parts, *(f"<p>{html.escape(note)}</p>" for note in _notes(contents)), "</div>"])


def _notes(contents: Contents) -> list[str]:
    return [*contents.notes, *[_ABRIDGED] * any(left for _, left in _listed_rows(contents))]


def _listed_rows(contents: Contents) -> Iterator[tuple[int, str]]:
    """Each row's position in θ. A remark stands for the rest of a long category or list."""
    terms = [
        (column, sum(len(term.features) for term in own))
        for column, own in groupby(contents.encoding or (), lambda term: _ELEMENT.sub("[]", term.column))
    ]
    first = len(contents.names) - sum(width for _, width in terms)
    yield from ((position, "") for position in range(first))
    for column, width in terms:
        shown = width if width <= _MOST_LEVELS else _SHOWN_LEVELS
        yield from ((position, "") for position in range(first, first + shown))
        if shown < width:
            noun = "elements" if column.endswith("[]") else "levels"
            yield first + shown, f"{width - shown:,} more {noun} of {_printable(column.removesuffix('[]'))}"
        first += width


def _tables(contents: Contents) -> Iterator[_Table]:
    figures = contents.figures
    estimates = {key: style for key, style in _ESTIMATES.items() if key in figures}
    columns = estimates | (_TESTS if contents.identified is not None else {})
    targets: list[tuple[int, ...]] = list(np.ndindex(figures["estimate"].shape[1:]))
    for target in targets:
        title = f"target {target[0]}" if target else ""
        title = _printable(contents.target_names[target[0]]) if target and contents.target_names else title
        rows = [[title, *(heading for heading, _ in columns.values())]]
        for position, left_out in _listed_rows(contents):
            at = (position, *target)
            cells = [_cell(contents, key, at, digits) for key, (_, digits) in columns.items()]
            if contents.identified is not None and not (error := figures["std_error"][at]) > 0:
                remark = "exact fit" if error == 0 else "no error (see below)"
                cells[len(estimates) :] = [remark if contents.identified[position] else "not identified"]
            rows.append(["...", left_out] if left_out else [_printable(contents.names[position]), *cells])
        yield _Table(rows, [] if contents.counts is None else [contents.counts, *_footer(contents, target)])


def _footer(contents: Contents, target: tuple[int, ...]) -> Iterator[str]:
    figures, kind = contents.figures, "" if contents.centred else "uncentred "
    shares = {"r_squared": f"{kind}R²", "adj_r_squared": f"adjusted {kind}R²"}
    fit = [f"{label} {figures[key][target]:.4f}" for key, label in shares.items()]
    fit.append(f"residual std {_cell(contents, 'residual_std', target, 4)}")
    test = [f"F {_cell(contents, 'f', target, 4)}", f"p {_cell(contents, 'f_p', target, 3)}"]
    lines = (", ".join(term for term in line if not term.endswith("nan")) for line in (fit, test))
    return filter(None, lines)


def _cell(contents: Contents, key: str, at: tuple[int, ...], digits: int) -> str:
    """With no more digits than the figure's error allows."""
    value, other = float(contents.figures[key][at]), float(contents.alternatives[key][at])
    if value and 0 < (error := abs(other - value)) < math.inf:
        digits = min(digits, math.floor(math.log10(abs(value))) - math.floor(math.log10(2 * error)))
    if key in ("p", "f_p") and (digits < 1 or value < _SMALLEST_P):
        return f"<{10.0 ** math.ceil(math.log10(max(value, other, _SMALLEST_P))):g}"
    return f"{value:.{max(digits, 1)}g}"


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
