"""The result of many fits at once."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.encoding import Encoding
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.rows import Floats, Integers
from gdaccel.inputs.matching import matched_features
from gdaccel.results.group_prediction import GroupPredictor

if TYPE_CHECKING:
    import pandas


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fits(Versioned):
    """A fitted model for each group or window. The first axis of every array counts the fits.

    It holds only host data, so it pickles and loads on a machine with no GPU.

    Attributes
    ----------
    labels : the groups, sorted; row numbers for a stack or for windows
    theta : [intercept, coef], or just `coef` without an intercept
    std_error : classical, shaped as `theta`; NaN where `Solution.summary` would give none
    r_squared, loss : R², and J at `theta`
    rank : of the centred features
    rows : how many have a positive weight
    """

    labels: NDArray[Any]
    theta: Floats
    std_error: Floats
    r_squared: Floats
    loss: Floats
    rank: Integers
    rows: Integers
    backend: str
    feature_names: tuple[str, ...] | None
    fit_intercept: bool
    l2: float
    _encoding: Encoding | None = field(default=None)
    _intercept_low: Floats | None = field(default=None)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<gdaccel Fits: {len(self):,} fits of {self.coef.shape[1]} features>"

    @property
    def coef(self) -> Floats:
        return self.theta[:, 1:] if self.fit_intercept else self.theta

    @property
    def intercept(self) -> Floats:
        return self.theta[:, 0] if self.fit_intercept else np.zeros(len(self))

    def predict(self, X: Any, groups: Any = None) -> Any:
        """Each row's prediction by the fit with its label, in X's own library and on its device.

        For a scan, `groups` may name a column. Without `groups`, X has a row, or a matrix, for each fit.
        """
        predictor = GroupPredictor(self.labels, self.intercept, self.coef, self._intercept_low)
        return predictor.predict(matched_features(X, self.feature_names, self._encoding, None), groups)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each fit, indexed by its label: θ, its standard errors, R², the loss, rank and rows."""
        import pandas

        return pandas.DataFrame(self._columns(), index=self.labels)

    def _columns(self, taken: tuple[str, ...] = ()) -> dict[str, NDArray[Any]]:
        """A feature keeps its name. Another column that would share one gets underscores after its own."""
        features = self.feature_names or tuple(f"x{j}" for j in range(self.coef.shape[1]))
        terms = ("intercept", *features) if self.fit_intercept else features
        names = [*terms, *(f"{term}_std_error" for term in terms), "r_squared", "loss", "rank", "rows"]
        values = [*self.theta.T, *self.std_error.T, self.r_squared, self.loss, self.rank, self.rows]
        columns: dict[str, NDArray[Any]] = {}
        for position, (name, column) in enumerate(zip(names, values, strict=True)):
            is_feature = len(terms) - len(features) <= position < len(terms)
            while name in columns or name in taken or (name in features and not is_feature):
                name += "_"
            columns[name] = column
        return columns
