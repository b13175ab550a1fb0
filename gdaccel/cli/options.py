"""Options that take several values, and options that must not be repeated."""

import glob
import os
from typing import Any

from typer.core import TyperCommand

from gdaccel.sources.tables.files import files_under


class ListOptionsCommand(TyperCommand):
    """Lets a repeatable option take several values at once, up to the next option or file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        repeatable = {name for parameter in self.params if parameter.multiple for name in parameter.opts}
        spread: list[str] = []
        option = None
        for previous, argument in zip(["", *args], args, strict=False):
            if previous in repeatable:
                option = previous
            elif argument.startswith("-") or not option or _names_files(argument):
                option = None
            else:
                spread.append(option)
            spread.append(argument)
        given = self.make_parser(ctx).parse_args(list(spread))[2]
        for parameter in given:
            if (
                not (parameter.multiple or getattr(parameter, "is_flag", False))
                and given.count(parameter) > 1
            ):
                ctx.fail(f"{parameter.opts[0]} takes one value, but was given more than once.")
        return super().parse_args(ctx, spread)


def _names_files(argument: str) -> bool:
    if argument.lower().endswith((".csv", ".parquet")):  # so that a misspelt one is reported as such
        return True
    if os.path.isdir(argument):
        return any(files_under(argument))
    # Markers of missing values, such as *** and ?, would match any file.
    matches = glob.glob(argument, recursive=True) if argument.strip("*?") else []
    return any(map(os.path.isfile, [argument, *matches]))
