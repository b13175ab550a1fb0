"""The `gdaccel` command."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

from gdaccel import __version__
from gdaccel.cli.bench import bench
from gdaccel.cli.demo import demo
from gdaccel.cli.fit import fit
from gdaccel.cli.info import info
from gdaccel.cli.options import ListOptionsCommand
from gdaccel.cli.output import note
from gdaccel.cli.predict import predict
from gdaccel.core.errors import BackendUnavailableError, DivergenceError

# What a user's mistake raises, as opposed to a fault of this program.
_MISTAKES = (
    ValueError,
    TypeError,
    OSError,
    MemoryError,
    ImportError,
    BackendUnavailableError,
    DivergenceError,
)

app = typer.Typer(
    help="Fast, accurate linear least squares on NumPy, CuPy and JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (fit, predict, demo, bench, info):
    app.command(cls=ListOptionsCommand)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gdaccel {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # JAX would otherwise reserve most of a GPU at first use, and starve CuPy.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A result is worth more than the one character that an ASCII terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            # These are between libraries, and not the user's concern.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            app(prog_name="gdaccel")
    except _MISTAKES as error:
        note(f"error: {error}")
        sys.exit(1)
