"""The options that say which files to read, and how."""

import re
from typing import Annotated, Any, TypeAlias

import typer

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
