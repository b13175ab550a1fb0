"""The penalties of `gdaccel fit`: one of each kind, or several for cross-validation to choose from."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

import gdaccel as gd
from gdaccel.cli.output import note
from gdaccel.core.protocols import Backend
from gdaccel.sources.tables.scan import Scan


class Penalties(NamedTuple):
    l2s: list[float]
    l1s: list[float]
    positive: bool
    cv: str | None

    @property
    def folds(self) -> int | str:
        """A count, or a column's name."""
        return 5 if self.cv is None else int(self.cv) if self.cv.isdecimal() else self.cv

    def check(self, solver: str) -> None:
        if len(self.l2s) == len(self.l1s) == 1:
            if self.cv is not None:
                raise ValueError("--cv chooses among several values of --l2 or --l1, such as --l2 0.01 0.1 1")
        elif solver not in ("auto", "normal"):
            raise ValueError(f"cross-validation fits exactly, so it does not go with --solver {solver}")
        elif len(self.l2s) > 1 and (any(self.l1s) or self.positive):
            raise ValueError("beside --l1 or --positive, --l2 takes one value")

    def fit(self, data: Scan, solver: str, backend: str | Backend) -> gd.Solution:
        l2, bounds = self.l2s[0], (0, None) if self.positive else None
        if len(self.l2s) > 1:
            model = gd.ridge_path(data, l2s=self.l2s, cv=self.folds, backend=backend).best
            _note_choice("--l2", model.l2)
        elif len(self.l1s) > 1:
            path = gd.lasso_path(data, l1s=self.l1s, l2=l2, bounds=bounds, cv=self.folds, backend=backend)
            assert path.best is not None
            model = path.best
            _note_choice("--l1", model.l1)
        else:
            model = gd.solve(data, solver=solver, backend=backend, l2=l2, l1=self.l1s[0], bounds=bounds)
        return model


def _note_choice(option: str, chosen: Any) -> None:
    counts = Counter(np.ravel(chosen).tolist())
    choices = (f"{value:g}" + f" for {counts[value]}" * (len(counts) > 1) for value in sorted(counts))
    note(f"Cross-validation chose {option} {', '.join(choices)}{' of the targets' * (len(counts) > 1)}.")
