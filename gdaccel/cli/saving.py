"""The files that commands write: checks of their names, and saving a figure."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from gdaccel.core.settings import require_choice
from gdaccel.results.storage.writing import require_writable, whole_file

_FIGURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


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
