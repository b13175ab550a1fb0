"""Cross-validation from each fold's moments. No fit to a training set reads the rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from gdaccel.backends.integers import LARGEST_EXACT
from gdaccel.backends.threads import prepared_ahead
from gdaccel.core.faults import SMALLEST_MAGNITUDE, check_values
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.core.sums import merged
from gdaccel.solvers.moments.factorisation import RowsNeededError
from gdaccel.solvers.moments.measure import measure_gram, measure_moments, measure_variances
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.r_factor import measure_r_factor
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.problem import Problem
from gdaccel.sources.folds import Folds, JoinedPieces

# Relative errors that a score may have: from its fit's slopes, and from the held-out fold's moments.
_SLOPE_GOAL = 1e-6
_LOSS_GOAL = 1e-7
# How many times the size of the rows the folds' Gram matrices may be.
_MOST_GRAM_GROWTH = 10


class Slopes(NamedTuple):
    """The fits for some of a path's penalties. Sizes and errors are in standardised units."""

    beta: Floats  # (penalties, n, k)
    size: Floats  # (penalties, k)
    error: Floats  # a bound on what the Gram matrix's rounding does to β

    @classmethod
    def of(cls, moments: Moments, beta: Floats, condition: Floats | float) -> "Slopes":
        n = moments.features
        size = np.sqrt(moments.variance[:n] @ beta**2)
        return cls(beta, size, moments.rounding * condition * (size + moments.deviation[n:]))


# From a training set's moments to its fits, in the order of the penalties.
Path: TypeAlias = Callable[[Moments], Iterable[Slopes]]


class Validation(NamedTuple):
    moments: Moments  # of all the rows
    folds: Sequence[Moments]  # those with a positive weight
    mean_squares: Floats  # of each fold's residuals under the fits to the others: (folds, penalties, k)

    @property
    def loss(self) -> Floats:
        """Half the weighted mean over all the rows."""
        weights = np.array([fold.weight for fold in self.folds])
        return np.tensordot(weights / (2 * self.moments.weight), self.mean_squares, 1)

    @property
    def r_squared(self) -> Floats:
        return np.array(
            [fold.r_squared(own) for fold, own in zip(self.folds, self.mean_squares, strict=True)]
        )


@dataclass(frozen=True, eq=False)
class SummarisedFolds:
    """Folds whose rows are gone. `source` stands for all of them."""

    source: SummarisedSource
    factors: Sequence[Moments]


class FoldMoments:
    """Reads the rows once; and once more, for R factors, if the Gram matrices prove too inaccurate."""

    def __init__(self, folds: Folds | SummarisedFolds, fit_intercept: bool) -> None:
        self.folds, self.fit_intercept = folds, fit_intercept
        if isinstance(folds, SummarisedFolds):
            folds.source.moments(fit_intercept)  # which refuses a tiny column, and missing means
            self.parts = folds.factors
            return
        n, rows = folds.source.schema.features, folds.source.size or np.inf
        # A short fold is held as its rows; but not of tall data, where each merge would take a QR.
        is_tall = n < rows * (1 - 1 / folds.count) and folds.count * n <= _MOST_GRAM_GROWTH * rows
        # With the tree of their merges.
        height = min(2 * folds.count * n, np.inf if is_tall else rows * folds.count.bit_length())
        require_bytes(int(8 * n * height), f"the covariances of {folds.count:,} folds")
        self.parts = _measure(folds, partial(measure_gram if is_tall else measure_moments, centred=True))
        if len(self.parts) < 2 or _has_tiny_column(self.parts):
            measure_variances(folds.source, fit_intercept)  # which refuses such a column, and zero weights

    def total(self) -> Moments:
        return merged(self.parts) if self.fit_intercept else merged(self.parts).about_zero()

    def validate(self, path: Path, *, threaded: bool = False) -> Validation:
        """`threaded` is for a path that releases the GIL and leaves the other cores idle."""
        try:
            return validate(self.parts, self.fit_intercept, path, threaded)
        except RowsNeededError:
            assert not isinstance(self.folds, SummarisedFolds)
            return validate(_measure(self.folds, measure_r_factor), self.fit_intercept, path, threaded)


def require_two_folds(count: int) -> None:
    if count < 2:
        raise ValueError("cross-validation needs at least 2 folds with a positive weight")


def _fold_sources(folds: Folds) -> list[list[Source]]:
    """Each fold's pieces, kept for many passes. Those with no weight are left out."""

    def keep(fold: int, piece: Source, kept: dict[int, list[Source]]) -> dict[int, list[Source]]:
        kept.setdefault(fold, []).append(piece)
        return kept

    nothing: dict[int, list[Source]] = {}
    pieces = folds.visit(keep, nothing)
    weighty = ([piece for piece in pieces[fold] if not _is_weightless(piece)] for fold in sorted(pieces))
    return [own for own in weighty if own]


def split_sources(folds: Folds) -> Iterator[tuple[Source, Source]]:
    """Each training set, and the fold that it leaves out."""
    pieces = _fold_sources(folds)
    require_two_folds(len(pieces))
    for held_out in pieces:
        others = [piece for fold in pieces if fold is not held_out for piece in fold]
        yield JoinedPieces(others).resident(random_access=False), JoinedPieces(held_out)


def held_out_squares(held_out: Source, training: Moments, beta: Floats) -> tuple[Floats, float]:
    """One pass: the mean squared residuals under slopes (penalties, n, k), and the rows' weight."""
    n, thetas = training.features, training.through_the_mean(beta)
    is_plain = abs(training.mean[n:]).max() <= LARGEST_EXACT
    run = Problem.unpenalised(held_out).evaluate_run(thetas, training.mean[:n], loss_only=is_plain)
    if is_plain:
        return 2 * run.loss, run.weight
    # What rounding took from the intercepts may exceed y's spread. It moves every residual alike.
    low = (training.mean[n:] - thetas[:, 0]) + (training.mean_low[n:] - training.mean_low[:n] @ beta)
    return run.mean_square_raised_by(low), run.weight


def validate(folds: Sequence[Moments], fit_intercept: bool, path: Path, threaded: bool) -> Validation:
    """Raises RowsNeededError only if some fold is not an R factor."""
    require_two_folds(len(folds))

    def posed(moments: Moments) -> Moments:
        return moments if fit_intercept else moments.about_zero()

    def score(split: tuple[Moments, Moments]) -> tuple[Moments, Floats]:
        held_out, training = split[0], posed(split[1])
        return split[1], np.concatenate([_mean_squares(held_out, training, fits) for fits in path(training)])

    scores, splits = [], zip(folds, _all_but_one(folds), strict=True)
    for others, own in prepared_ahead(score, splits) if threaded else map(score, splits):  # noqa: B007
        scores.append(own)
    return Validation(posed(others.merge(folds[-1])), folds, np.array(scores))


def _mean_squares(held_out: Moments, training: Moments, fits: Slopes) -> Floats:
    n, gap = held_out.features, held_out.mean_above(training)
    squares = (gap[:n] @ fits.beta - gap[n:]) ** 2 + held_out.residual_variance(fits.beta)
    cancelled = held_out.rounding * (held_out.variance[:n] @ fits.beta**2 + held_out.variance[n:])
    if (held_out.root is None and not (cancelled <= _LOSS_GOAL * squares).all()) or (
        training.root is None and not (fits.error <= _SLOPE_GOAL * np.sqrt(squares)).all()
    ):
        raise RowsNeededError
    return np.asarray(squares)


def _all_but_one(parts: Sequence[Moments]) -> Iterator[Moments]:
    """For each of two or more parts, the others merged. A tree of pairs takes three merges for each."""
    if len(parts) == 2:
        yield from reversed(parts)
        return
    pairs = [parts[span] for span in spans(0, len(parts), 2)]
    for pair, beyond in zip(pairs, _all_but_one(list(map(merged, pairs))), strict=True):
        yield from map(beyond.merge, reversed(pair)) if len(pair) == 2 else [beyond]


def _measure(folds: Folds, measure: Callable[[Source], Moments]) -> list[Moments]:
    def add(fold: int, piece: Source, parts: dict[int, Moments]) -> dict[int, Moments]:
        if _is_weightless(piece):
            check_values(piece)
        else:
            parts[fold] = parts[fold].merge(measure(piece)) if fold in parts else measure(piece)
        return parts

    nothing: dict[int, Moments] = {}
    try:
        parts = folds.visit(add, nothing)
    except ValueError:
        check_values(folds.source)  # which counts rows from the first, not from a fold's
        raise
    return [parts[fold] for fold in sorted(parts)]


def _is_weightless(piece: Source) -> bool:
    return piece.schema.weighted and not piece.fold(_has_weight, False)


def _has_weight(backend: Backend, rows: Rows, found: bool) -> bool:
    return found or bool(backend.to_host(rows.w).any())


def _has_tiny_column(parts: Sequence[Moments]) -> bool:
    largest = np.max([part.magnitude for part in parts], axis=0)
    return bool(((largest > 0) & (largest < SMALLEST_MAGNITUDE)).any())
