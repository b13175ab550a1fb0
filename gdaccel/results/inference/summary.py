"""A fit's standard errors and tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gdaccel.core.pickling import Versioned, public
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_number
from gdaccel.results.inference import table


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary(Versioned):
    """Arrays are shaped and ordered as θ. What cannot be estimated is NaN, and `notes` says why.

    Attributes
    ----------
    names : of θ's entries
    theta : the fit's own θ
    optimum : the least-squares θ, which `t`, `p` and `conf_int` are about; descent only comes near it
    std_error
    identified : whether the data determines each entry of θ; None where that was not examined
    cov : the kind of covariance
    rows : those with a positive weight; None if the fit did not count them and no data was given
    clusters : how many there are, or None
    df_model, df_residual
    r_squared, adj_r_squared : taken about zero for a fit without an intercept
    residual_std : for a row of average weight
    f : the test that all slopes are zero; a Wald test for robust and clustered errors
    notes : sentences for the reader
    """

    names: tuple[str, ...]
    theta: Floats
    optimum: Floats
    std_error: Floats
    identified: NDArray[np.bool_] | None
    cov: str
    rows: int | None
    clusters: int | None
    df_model: Any
    df_residual: Any
    r_squared: Any
    adj_r_squared: Any
    residual_std: Any
    f: Any
    notes: tuple[str, ...]

    @property
    def t(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.optimum / self.std_error

    @property
    def p(self) -> Floats:
        """Two-sided, from Student's t."""
        return 2 * special.stdtr(self._df_test, -abs(self.t))

    @property
    def f_p(self) -> Any:
        return special.fdtrc(self.df_model, self._df_test, self.f)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Lower and upper limits, along a last axis of 2."""
        require_number("level", level)
        if level >= 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
        reach = -special.stdtrit(self._df_test, (1 - level) / 2) * self.std_error
        return np.stack([self.optimum - reach, self.optimum + reach], axis=-1)

    def __repr__(self) -> str:
        return table.as_text(self)

    def _repr_html_(self) -> str:
        return table.as_html(self)

    @property
    def _df_test(self) -> float:
        return float(self.df_residual if self.clusters is None else self.clusters - 1)
