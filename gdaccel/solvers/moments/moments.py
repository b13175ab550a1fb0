"""`Moments`: the one summary of a set of rows. They merge with no subtraction, so nothing cancels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from gdaccel.core.doubled import two_sum
from gdaccel.core.memory import require_bytes
from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Floats, Integers
from gdaccel.core.sums import FLOAT64_ROUNDING
from gdaccel.solvers.moments.dense import eigh, product

EPS = float(np.finfo(np.float64).eps)
# The matrix, its factors and their copies.
_MATRICES_HELD = 8
_PANEL_COLUMNS = 32


@tagged
@dataclass(frozen=True, eq=False, kw_only=True)
class Moments:
    """The weighted means and second moments of the columns [x, y]: least squares' sufficient statistics.

    The covariances are held in one of two forms, or not at all:

    - `products`, their Gram matrix (n, n + k). It is quicker to measure, but squares the condition number.
    - `root`, an R factor (r, n + k): rows that give any β the same mean squared residual as the centred
      data does. It loses no more than a QR would. For wide data it is the centred rows themselves.
    """

    rows: int  # those with a positive weight
    weight: float  # Σ w
    centred: bool  # if not, the moments are about zero, for a fit with no intercept
    mean: Floats  # (n + k,)
    mean_low: Floats  # what rounding took from `mean`
    variance: Floats
    precision: Floats  # each feature's storage epsilon: (n,)
    rounding: float = FLOAT64_ROUNDING  # the relative error to expect in the covariances
    is_rough: bool = False  # whether they were made of float32 products
    products: Floats | None = None
    root: Floats | None = None
    dropped_mean: Floats | None = None  # the means that moments about zero leave out, where they are known

    @property
    def features(self) -> int:
        return len(self.precision)

    @property
    def is_wide(self) -> bool:
        """Whether the rows stand in for an n × n matrix."""
        return self.root is not None and self.rows <= self.features

    @cached_property
    def deviation(self) -> Floats:
        return np.sqrt(self.variance)

    @cached_property
    def magnitude(self) -> Floats:
        """Each column's root mean square."""
        return np.hypot(self.mean, self.deviation)

    @cached_property
    def noise(self) -> Floats:
        """The root mean square of each column's rounding, with a margin."""
        precision = np.full(len(self.mean), EPS)
        precision[: self.features] = self.precision
        return rounding_noise(precision, self.magnitude, self.deviation, self.features)

    @cached_property
    def varied(self) -> NDArray[np.bool_]:
        """Which features vary by more than their rounding; the others count as constant."""
        return (self.deviation > self.noise)[: self.features]

    @property
    def varied_columns(self) -> Integers:
        return self.varied.nonzero()[0]

    @cached_property
    def covariance(self) -> Floats:
        """Of the features: (n, n)."""
        if self.products is not None:
            return self.products[:, : self.features]
        require_matrices(self.features, self.features)
        return self.feature_root.T @ self.feature_root

    def covariance_of(self, columns: Integers) -> Floats:
        """Not a copy if these are all the features."""
        return self.covariance if len(columns) == self.features else self.covariance[np.ix_(columns, columns)]

    @cached_property
    def cross(self) -> Floats:
        """Of the features with the targets: (n, k)."""
        if self.products is not None:
            return self.products[:, self.features :]
        return self.feature_root.T @ self.target_root

    @property
    def feature_root(self) -> Floats:
        assert self.root is not None
        return self.root[:, : self.features]

    @cached_property
    def varied_root(self) -> Floats:
        """`feature_root` without the constant columns."""
        return self.feature_root if self.varied.all() else self.feature_root[:, self.varied]

    @cached_property
    def row_products(self) -> Floats:
        """Of `varied_root`'s rows. For wide data they stand in for the covariance."""
        return self.varied_root @ self.varied_root.T

    @cached_property
    def row_spectrum(self) -> tuple[Floats, Floats]:
        """The ascending eigenvalues of `row_products`, and their vectors."""
        return eigh(self.row_products)

    @property
    def target_root(self) -> Floats:
        assert self.root is not None
        return self.root[:, self.features :]

    def gradient(self, beta: Floats) -> Floats:
        """Of half the residuals' variance, for slopes β (..., n, k)."""
        if self.root is None:
            return product(self.covariance, beta) - self.cross
        return product(self.feature_root.T, self._root_residuals(beta))

    def residual_variance(self, beta: Floats) -> Floats:
        """Of x·β − y. From `products` it cancels when the fit is close."""
        if self.root is None:
            return self.variance[self.features :] + (beta * (self.gradient(beta) - self.cross)).sum(axis=-2)
        return np.asarray((self._root_residuals(beta) ** 2).sum(axis=-2))

    def r_squared(self, mean_square: Floats) -> Floats:
        """From each target's mean squared residual. It is 1 or 0 for a constant y, and NaN for one row."""
        n = self.features
        # Past 2⁵³, y may be integers that vary by less than a float's rounding.
        is_float = (abs(self.mean[n:]) <= 2**53) | (self.variance[n:] == 0)
        variance, rounding = self.variance[n:], (4 * self.noise[n:] * is_float) ** 2
        share = np.where(variance > rounding, 1 - mean_square / variance, mean_square <= rounding)
        return share if self.rows > 1 else np.full_like(share, np.nan)

    def through_the_mean(self, beta: Floats) -> Floats:
        """θ for these slopes, with the best intercept, taken at x = `mean`."""
        n = self.features
        intercept = self.mean[n:] + (self.mean_low[n:] - np.einsum("j,...jk->...k", self.mean_low[:n], beta))
        return np.concatenate([intercept[..., None, :], beta], axis=-2)

    def mean_above(self, other: "Moments") -> Floats:
        return (self.mean - other.mean) + (self.mean_low - other.mean_low)

    def merge(self, other: "Moments") -> "Moments":
        """Of both sets of rows. The result is an R factor if both are."""
        if self.centred != other.centred:
            return self.about_zero().merge(other.about_zero())
        # Moving the heavier mean keeps the step, and so its rounding, within the spread.
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.rows:
            return heavy
        weight = heavy.weight + light.weight
        shares, gap = (heavy.weight / weight, light.weight / weight), light.mean_above(heavy)
        mean, low = two_sum(heavy.mean, heavy.mean_low + shares[1] * gap)
        joint = replace(
            heavy,
            rows=heavy.rows + light.rows,
            weight=weight,
            mean=mean,
            mean_low=low,
            precision=np.maximum(heavy.precision, light.precision),
            rounding=max(heavy.rounding, light.rounding),
            is_rough=heavy.is_rough or light.is_rough,
            dropped_mean=None
            if heavy.dropped_mean is None or light.dropped_mean is None
            else shares[0] * heavy.dropped_mean + shares[1] * light.dropped_mean,
        )
        return joint._summing([(shares[0], heavy), (shares[1], light)], (shares[0] * shares[1]) ** 0.5 * gap)

    def about_zero(self) -> "Moments":
        """For a fit without an intercept: the mean counts as one more row."""
        if not self.centred:
            return self
        zeros = np.zeros_like(self.mean)
        moved = replace(self, centred=False, mean=zeros, mean_low=zeros, dropped_mean=self.mean)
        return moved._summing([(1.0, self)], self.mean)

    def with_root(self, root: Floats) -> "Moments":
        """With these second moments instead. `root` may be overwritten."""
        root = triangular_factor(root, self.features)
        return replace(self, variance=np.einsum("ij,ij->j", root, root), products=None, root=root)

    def without_single_rows(self) -> "Moments":
        """Wide data's rows are mixed along their principal axes, so that none can be read back."""
        if self.root is None or not self.is_wide:
            return self
        return replace(self, root=self.row_spectrum[1].T @ self.root)

    def variances_of(self, columns: Integers, targets: int | Integers = 0) -> "Moments":
        """Of some features and targets."""
        own = np.append(columns, self.features + targets)
        return replace(
            self,
            mean=self.mean[own],
            mean_low=self.mean_low[own],
            variance=self.variance[own],
            precision=self.precision[columns],
            dropped_mean=None,
        )

    def reordered(self, columns: Integers) -> "Moments":
        """An R factor with its columns [x, y] in this order."""
        assert self.root is not None
        names = ["mean", "mean_low", "variance", *["dropped_mean"] * (self.dropped_mean is not None)]
        vectors = {name: getattr(self, name)[columns] for name in names}
        precision = self.precision[columns[: self.features]]
        return replace(self, **vectors, precision=precision, root=self.root[:, columns])

    def _summing(self, parts: list[tuple[float, "Moments"]], row: Floats) -> "Moments":
        """With the weighted sum of these parts' second moments, and of one more row's products."""
        roots = [share**0.5 * part.root for share, part in parts if part.root is not None]
        if len(roots) == len(parts):
            return self.with_root(np.concatenate([*roots, row[None]]))
        n, variance, products = self.features, row**2, np.outer(row[: self.features], row)
        for share, part in parts:
            variance += share * part.variance
            products[:, :n] += share * part.covariance
            products[:, n:] += share * part.cross
        return replace(self, variance=variance, products=products, root=None)

    def _root_residuals(self, beta: Floats) -> Floats:
        return product(self.feature_root, beta) - self.target_root


def rounding_noise(precision: Floats, magnitude: Floats, deviation: Floats, features: int) -> Floats:
    """A column's storage rounding, plus that of this library's own arithmetic."""
    return 2 * precision * magnitude + 8 * EPS * features**0.5 * deviation


def triangular_factor(rows: Floats, features: int) -> Floats:
    """At most n + 1 rows [x, y] that give any β the same residual sum of squares. `rows` is overwritten."""
    n = features
    if len(rows) <= n + 1:
        return rows
    rows = np.asfortranarray(rows)
    reflectors, blocks, _ = lapack.dgeqrt(min(_PANEL_COLUMNS, n), rows[:, :n], overwrite_a=True)
    targets = lapack.dgemqrt(reflectors, blocks, rows[:, n:], trans="T", overwrite_c=True)[0]
    root = np.zeros((n + 1, rows.shape[1]))
    root[:n, :n], root[:n, n:] = np.triu(reflectors[:n]), targets[:n]
    root[n, n:] = np.linalg.norm(targets[n:], axis=0)
    return root


def matrices_bytes(height: int, width: int) -> int:
    """What factoring a matrix of this shape takes."""
    return 8 * _MATRICES_HELD * height * width


def require_matrices(height: int, width: int) -> None:
    remedy = '; solver="batch" fits this problem without that matrix'
    require_bytes(matrices_bytes(height, width), f"factoring a {height:,} × {width:,} matrix", remedy)
