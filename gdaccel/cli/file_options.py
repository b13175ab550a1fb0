"""The options and checks that the commands on files share."""

import re
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from gdaccel.core.settings import require_choice
from gdaccel.results.storage.writing import require_writable, whole_file

_FIGURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")

Files: TypeAlias = Annotated[
    list[str],
    typer.Argument(help="Parquet or CSV files, folders of them, or patterns such as 'trips/*.parquet'."),
]
Decimal: TypeAlias = Annotated[
    str | None, typer.Option(help="'.' or ',', for CSV files whose numbers do not show their decimal mark.")
]
Separator: TypeAlias = Annotated[
    str | None, typer.Option(help="Of CSV files, if it is unusual. ' ' stands for any run of spaces.")
]
NoHeader: TypeAlias = Annotated[
    bool, typer.Option("--no-header", help="CSV files have no header; the columns are column1, column2, …")
]
TextEncoding: TypeAlias = Annotated[str, typer.Option(help="Of CSV files, such as cp1252 or utf-16.")]
Missing: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(help="The texts that mark a missing value, in place of NA and its like; '' for none."),
]


def read_options(
    decimal: str | None, separator: str | None, no_header: bool, encoding: str, missing: list[str] | None
) -> dict[str, Any]:
    """As `scan` takes them."""
    # A comma separates markers, except in a number such as -99,0.
    markers = [each for text in missing or () for each in re.split(r"(?<!\d),|,(?!\d)", text)]
    return {
        "decimal": decimal,
        "separator": "\t" if separator == "\\t" else separator,
        "header": not no_header,
        "encoding": encoding,
        "missing": markers or None,
    }


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Before any work is done, so that none is lost."""
    named = [path.expanduser() for path in outputs if path is not None]
    for path in named:
        if path.exists() and any(path.samefile(each) for each in inputs):
            raise ValueError(f"{path} is an input, and would be overwritten; choose another name")
        require_writable(path)
    if len({path.resolve() for path in named}) < len(named):
        raise ValueError(f"{named[0]} is named for two outputs")


def check_figure_path(path: Path) -> None:
    import_module("gdaccel.results.plots.figures")  # fails before the work if Matplotlib is missing
    require_choice("the ending of --plot", _figure_format(path), _FIGURE_FORMATS)
    require_writable(path.expanduser())


def save_figure(figure: Any, path: Path) -> None:
    with whole_file(path) as file:
        figure.savefig(file, format=_figure_format(path))


def _figure_format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"
