"""`gdaccel fit --by`: a fit for each group, written as a table with a row for each."""

import json
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import gdaccel as gd
from gdaccel.cli.output import note
from gdaccel.results.storage.writing import whole_file
from gdaccel.sources.tables.scan import Scan

if TYPE_CHECKING:
    import pyarrow

_ALLOWED_OPTIONS = {
    "files", "target", "features", "exclude", "categorical", "weights", "decimal", "separator", "no_header",
    "encoding", "missing", "by", "backend", "l2", "output", "as_json",
}  # fmt: skip
_IMPLIED = (("solver", "normal"), ("solver", "auto"), ("cov", "classical"))
_SUFFIXES = ("", ".csv", ".parquet", ".json")
# A spreadsheet would run such a text as a formula. A signed number is none.
_FORMULA = re.compile(r"(?![+-][\d.]+$)[=+\-@\t\r]")


def check_by_options(context: Any, output: Path | None) -> None:
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name).name != "DEFAULT"
        is_harmless = (option.name, context.params[option.name]) in _IMPLIED
        if is_given and not is_harmless and option.name not in _ALLOWED_OPTIONS:
            raise ValueError(
                f"{option.opts[0]} does not go with --by, whose fits are exact, with classical errors"
            )
    if len(context.params["l2"] or ()) > 1:
        raise ValueError("with --by, --l2 takes one value")
    if output is not None and output.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"with --by, --output is a table: name it *.csv, *.parquet or *.json, not *{output.suffix}"
        )


def write_fits(data: Scan, by: str, backend: str, l2: float, output: Path | None, as_json: bool) -> None:
    import pyarrow as pa

    fits, name = gd.solve_groups(data, groups=by, backend=backend, l2=l2), data.find_column(by) or by
    labels = fits.labels.astype(str) if fits.labels.dtype == object else fits.labels
    columns = {name: labels, **fits._columns(taken=(name,))}
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
    suffix = "" if output is None else output.suffix.lower()
    writers = {".parquet": _write_parquet, ".json": _write_json}
    write = writers.get(suffix, _write_json if as_json else _write_csv)
    with nullcontext(sys.stdout.buffer) if output is None else whole_file(output) as file:
        write(table, file)
        file.flush()


def _write_csv(table: "pyarrow.Table", file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.csv

    labels = table.column(0).to_pylist()
    texts = [*table.column_names, *(labels if isinstance(labels[0], str) else ())]
    marked = [f"'{text}" if _FORMULA.match(text) else text for text in texts]
    if marked != texts:
        note("A ' now precedes texts that spreadsheets run as formulas. Parquet and JSON keep them whole.")
        table = table.set_column(0, "", pa.array(marked[table.num_columns :] or labels))
    pyarrow.csv.write_csv(table.rename_columns(marked[: table.num_columns]), file)


def _write_parquet(table: "pyarrow.Table", file: BinaryIO) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, file)


def _write_json(table: "pyarrow.Table", file: BinaryIO) -> None:
    file.write(json.dumps({"fits": table.to_pylist()}, indent=2, allow_nan=False).encode() + b"\n")
