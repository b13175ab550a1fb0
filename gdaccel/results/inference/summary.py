"""A fit's standard errors and tests."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gdaccel.core.encoding import Encoding
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.rows import Floats
from gdaccel.results.inference import table
from gdaccel.results.inference.covariance import FactoredCovariance
from gdaccel.results.inference.intervals import t_quantile
from gdaccel.results.inference.sandwich import Sandwich

if TYPE_CHECKING:
    import pandas


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary(Versioned):
    """Arrays are shaped and ordered as θ. What cannot be estimated is NaN, and `notes` says why.

    Attributes
    ----------
    names : of θ's entries
    theta : the fit's own θ
    optimum : the least-squares θ, which `t`, `p` and `conf_int` are about; descent only comes near it
    std_error : zero for an exact fit
    identified : whether the data determines each entry of θ; None where that was not examined
    cov : the kind of covariance
    rows : those with a positive weight; None if the fit did not count them and no data was given
    clusters : how many there are; a pair for two-way clusters; otherwise None
    df_model, df_residual
    centred : whether the model has a constant, as its intercept or among the features
    r_squared, adj_r_squared : about y's mean if `centred`, and otherwise about zero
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
    clusters: int | tuple[int, ...] | None
    df_model: Any
    df_residual: Any
    centred: bool
    r_squared: Any
    adj_r_squared: Any
    residual_std: Any
    f: Any
    notes: tuple[str, ...]
    _target_names: tuple[str, ...] | None = None
    _encoding: Encoding | None = None
    _relative_error: float = 0.0  # of the standard errors and of F
    _factors: FactoredCovariance | None = None
    _sandwich: Sandwich | None = None  # it holds the data, where `_factors` lacks its middles

    @property
    def t(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.optimum / self._tested_error

    @property
    def p(self) -> Floats:
        """Two-sided, from Student's t."""
        return 2 * special.stdtr(self._df_test, -abs(self.t))

    @property
    def f_p(self) -> Any:
        return special.fdtrc(self.df_model, self._df_test, self.f)

    @cached_property
    def covariance(self) -> Floats:
        """Of θ, and of the kind `cov`. An entry with no standard error has a row and a column of NaN.

        For 2-D y it has a last axis of k. It is computed when first read.
        """
        errors = self.std_error.reshape(size := len(self.names), -1)
        if self._factors is not None:
            with np.errstate(all="ignore"):
                matrices = self._factors.matrices(self._sandwich)
        elif np.isnan(errors).all():
            return np.broadcast_to(np.nan, (size, *self.theta.shape))
        else:
            raise ValueError("this summary was pickled without its covariance; call summary again")
        kept = np.sign(errors)  # 1; 0 for an exact fit; or NaN
        matrices *= kept
        matrices *= kept[:, None]
        matrices[np.diag_indices(size)] = errors**2
        return matrices if self.theta.ndim == 2 else matrices[..., 0]

    def conf_int(self, level: float = 0.95) -> Floats:
        """Lower and upper limits, along a last axis of 2."""
        reach = t_quantile(level, self._df_test) * self._tested_error
        return np.stack([self.optimum - reach, self.optimum + reach], axis=-1)

    def to_frame(self, level: float = 0.95) -> "pandas.DataFrame":
        """A row for each entry of θ, indexed by its name; for 2-D y, by its target and then its name."""
        import pandas

        index = pandas.Index(self.names, name="term")
        if self.theta.ndim == 2:
            targets = self._target_names or range(self.theta.shape[1])
            index = pandas.MultiIndex.from_product([targets, index], names=["target", "term"])
        return pandas.DataFrame({name: each.T.ravel() for name, each in self._columns(level).items()}, index)

    def __repr__(self) -> str:
        return table.as_text(self._contents())

    def _repr_html_(self) -> str:
        return table.as_html(self._contents())

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "_sandwich": None}

    @property
    def _df_test(self) -> float:
        return float(self.df_residual if self.clusters is None else np.min(self.clusters) - 1)

    @property
    def _tested_error(self) -> Floats:
        """An exact fit's estimates differ from the truth by rounding, which no test describes."""
        return np.where(self.std_error > 0, self.std_error, np.nan)

    def _columns(self, level: float = 0.95) -> dict[str, Floats]:
        lower, upper = np.moveaxis(self.conf_int(level), -1, 0)
        optimum = {} if np.array_equal(self.theta, self.optimum) else {"optimum": self.optimum}
        tests = {"std_error": self.std_error, "t": self.t, "p": self.p, "lower": lower, "upper": upper}
        return {"estimate": self.theta, **optimum, **tests}

    def _figures(self) -> dict[str, Any]:
        scalars = ("r_squared", "adj_r_squared", "residual_std", "f", "f_p")
        return self._columns() | {name: np.asarray(getattr(self, name)) for name in scalars}

    def _contents(self) -> table.Contents:
        """A figure is as uncertain as the standard errors' own error makes it."""
        factor = 1 + self._relative_error
        figures = self._figures()
        worst = replace(self, std_error=self.std_error * factor, f=self.f / factor)._figures()
        return table.Contents(
            names=self.names,
            target_names=self._target_names,
            encoding=self._encoding,
            figures=figures,
            alternatives=worst,
            identified=self.identified,
            centred=self.centred,
            counts=self._counts(),
            notes=self.notes,
        )

    def _counts(self) -> str | None:
        if self.rows is None:
            return None
        counts = f"{self.rows:,} rows"
        if not np.isnan(self.df_residual):
            kind = self.cov if self.clusters is None else "clustered"
            counts += f", {self.df_residual:,} residual degrees of freedom, {kind} standard errors"
        if self.clusters is not None:
            counts += f" ({' and '.join(f'{each:,}' for each in np.atleast_1d(self.clusters))} clusters)"
        return counts
