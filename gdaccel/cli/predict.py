"""`gdaccel predict`"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
import typer

import gdaccel as gd
from gdaccel.cli.file_options import (
    Decimal,
    Files,
    Missing,
    NoHeader,
    Separator,
    TextEncoding,
    read_options,
)
from gdaccel.cli.output import note
from gdaccel.cli.saving import check_outputs
from gdaccel.core.rows import Floats
from gdaccel.inputs.mapping import map_scan
from gdaccel.inputs.matching import model_encoding
from gdaccel.results.storage.writing import whole_file
from gdaccel.sources.tables.files import find_files

_OTHER_FORMATS = (".gz", ".zst", ".bz2", ".xz", ".zip", ".xls", ".xlsx", ".json")


def predict(
    model: Annotated[Path, typer.Argument(help="A model saved by fit --output or Solution.save.")],
    files: Files,
    output: Annotated[
        Path | None,
        typer.Option(help="Write here, not to standard output: CSV, or Parquet if named *.parquet."),
    ] = None,
    decimal: Decimal = None,
    separator: Separator = None,
    no_header: NoHeader = False,
    encoding: TextEncoding = "utf-8",
    missing: Missing = None,
) -> None:
    """Print one prediction for each row of the files, in order; empty where a feature is missing."""
    fit, paths = gd.load(model), find_files(files)
    check_outputs([output], [model.expanduser(), *paths])
    suffix = "" if output is None else output.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"predictions are written as plain CSV or as Parquet, not as {suffix}")
    if fit.feature_names is None:
        raise ValueError(f"{model} was fitted to an array, so it has no column names to find in a file")
    terms, theta = model_encoding(fit.feature_names, fit._encoding), fit._full_theta
    reading = read_options(decimal, separator, no_header, encoding, missing)
    data = gd.scan(paths, features=[term.column for term in terms], **reading).encoded_as(terms)
    names = ["prediction"] if fit.theta.ndim == 1 else [f"prediction_{j}" for j in range(theta.shape[1])]
    rows = empty = 0

    def counted() -> Iterator[Floats]:
        nonlocal rows, empty
        for block in map_scan(fit._predictor._replace(flat_target=False).on_block, data):
            rows, empty = rows + len(block), empty + int(np.isnan(block[:, 0]).sum())
            yield block

    blocks = counted()
    # Most mistakes show in the first block, and then nothing is printed.
    first = list(islice(blocks, 1))
    with nullcontext(sys.stdout.buffer) if output is None else whole_file(output) as file:
        (_write_parquet if suffix == ".parquet" else _write_csv)(file, names, chain(first, blocks))
        file.flush()
    if empty:
        note(f"{empty:,} of {rows:,} rows have a missing feature, and so no prediction.")
    if output is not None:
        note(f"Saved {rows:,} rows to {output}")


def _write_csv(file: BinaryIO, names: list[str], blocks: Iterator[Floats]) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    # Readers of CSV skip a blank line, which would shift every later prediction.
    empty = '""' if len(names) == 1 else ""
    file.write(f"{','.join(names)}\n".encode())
    for block in blocks:
        cells = [pa.array(column, from_pandas=True).cast(pa.string()).fill_null(empty) for column in block.T]
        lines = pa.ListArray.from_arrays([0, len(block)], pc.binary_join_element_wise(*cells, ","))
        file.writelines([pc.binary_join(lines, "\n")[0].as_buffer(), b"\n"])


def _write_parquet(file: BinaryIO, names: list[str], blocks: Iterator[Floats]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(
        file, pa.schema((name, pa.float64()) for name in names), use_dictionary=False
    ) as writer:
        for block in blocks:
            writer.write_table(pa.table([pa.array(column, from_pandas=True) for column in block.T], names))
