"""Results go to standard output, and notes to standard error. Text is never read as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def note(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 1) -> None:
    """The first `labels` columns are text, and the rest are numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="left" if position < labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
