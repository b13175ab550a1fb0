"""Figures of fits."""

from itertools import cycle
from typing import Any

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.results.plots.figures import COLOURS, Axes, Figure, new_figure
from gdaccel.results.plots.loss_surface import LossSurface
from gdaccel.results.plots.run import Run
from gdaccel.solvers.penalty import Penalty

_GREY = "#8a8f98"
_MOST_MARKERS = 60
_MOST_COEFFICIENTS = 25
# As multiples of the loss at the start: a diverging run would otherwise shrink the others to a dot.
_HIGHEST_PATH, _HIGHEST_LOSS = 4.0, 1e3
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def plot_runs(runs: list[Run], points: tuple[Floats, Floats] | None = None) -> Figure:
    """Fits of one problem. The fitted line is that of the one with the least loss."""
    runs = [run._replace(colour=colour) for run, colour in zip(runs, cycle(COLOURS))]
    best = min(runs, key=lambda run: run.loss[-1])
    is_direct = all(len(run.epochs) == 1 for run in runs)
    figure, axes = new_figure(3 if best.surface is not None else 1 + is_direct)
    if best.surface is not None:
        _draw_line(axes[0], best, best.surface, points)
        axes[0].set_xlabel(best.feature_names[0] if best.feature_names else "x", **_AS_TEXT)
        _draw_paths(axes[1], runs, best, best.surface)
    elif is_direct:
        _draw_coefficients(axes[0], runs)
    _draw_losses(axes[-1], runs)
    return figure


def _draw_line(axes: Axes, run: Run, surface: LossSurface, points: tuple[Floats, Floats] | None) -> None:
    intercept, slope = run.path[-1]
    if points is None:
        x = surface.mean[0] + 2 * np.sqrt(surface.covariance[0, 0]) * np.array([-1, 1])
        spread = 2 * np.sqrt(2 * max(float(surface.loss(intercept, slope, Penalty.none(1))), 0))
        line = intercept + slope * x
        axes.fill_between(
            x, line - spread, line + spread, color=_GREY, alpha=0.2, lw=0, label="±2 × rms residual"
        )
    else:
        x = np.array([points[0].min(), points[0].max()])
        axes.scatter(*points, s=12, color=_GREY, alpha=min(0.8, 200 / len(points[0]) + 0.15), lw=0)
    equation = f"y = {intercept:.4g} {'−' if slope < 0 else '+'} {abs(slope):.4g} x"
    axes.plot(x, intercept + slope * x, color=run.colour, lw=2, label=equation)
    axes.legend(frameon=False)
    axes.set(title="Fitted line", ylabel="y")


def _draw_paths(axes: Axes, runs: list[Run], best: Run, surface: LossSurface) -> None:
    penalty = best.penalty
    # Up to the step that leaves the picture for good.
    paths = [run.path[: np.flatnonzero(run.loss <= _HIGHEST_PATH * run.loss[0])[-1] + 2] for run in runs]
    optimum = surface.optimum(penalty)[None]
    shown = np.concatenate([optimum, *(run.path[run.loss <= _HIGHEST_PATH * run.loss[0]] for run in runs)])
    low, high = shown.min(axis=0), shown.max(axis=0)
    moved = high - low > 1e-9 * abs(high)
    margin = 0.3 * np.where(moved, high - low, np.where(high != 0, abs(high), 1))
    intercepts, slopes = np.linspace(low - margin, high + margin, 200).T
    if best.fit_intercept:
        # Even steps of √(J − min J) are evenly spaced ellipses.
        losses = surface.loss(intercepts, slopes[:, None], penalty)
        heights = np.sqrt(losses - losses.min())
        levels = heights.max() * np.linspace(0.1, 1, 14) ** 2
        axes.contour(intercepts, slopes, heights, levels=levels, colors=_GREY, linewidths=0.6)
        axes.set(title="Path over the contours of J", xlabel="intercept", ylabel="slope")
    else:
        axes.plot(slopes, surface.loss(0 * slopes, slopes, penalty), color=_GREY, lw=1)
        optimum, *paths = (
            np.column_stack([path[:, 1], surface.loss(path[:, 0], path[:, 1], penalty)])
            for path in (optimum, *paths)
        )
        axes.set(title="Path along J", xlabel="slope", ylabel="J")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.plot(*optimum.T, "+", color="black", ms=10, zorder=4)
    for run, path in zip(runs, paths, strict=True):
        if len(path) == 1:
            axes.plot(*path.T, "*", color=run.colour, ms=15, mec="white", zorder=3)
        else:
            ends = np.flatnonzero(run.epochs[: len(path)] % 1 == 0)
            marked = [*ends[:_MOST_MARKERS], len(path) - 1]
            axes.plot(*path.T, ".-", ms=3.5, markevery=marked, **_line_style(run, runs))


def _line_style(run: Run, runs: list[Run]) -> dict[str, Any]:
    """A run with more updates to an epoch is thinner and lies beneath, so that its zigzag hides no other."""
    own, *densities = ((len(each.epochs) - 1) / max(each.epochs[-1], 1) for each in (run, *runs))
    beneath = sum(density < own for density in densities) / len(runs) if own > 1 else 0.0
    layer = (2.9 if run.loss[-1] <= run.loss[0] else 1.9) - beneath * 0.8
    return {"color": run.colour, "lw": 1.5 if own <= 1 else 1.1 if own <= 16 else 0.7, "zorder": layer}


def _draw_coefficients(axes: Axes, runs: list[Run]) -> None:
    sizes = abs(np.array([run.path[-1, 1:] for run in runs])).max(axis=0)
    names = runs[0].feature_names or [f"x{j}" for j in range(len(sizes))]
    shown = np.sort(np.argsort(-sizes)[:_MOST_COEFFICIENTS])
    axes.axvline(0, color=_GREY, lw=0.8)
    for number, run in enumerate(runs):
        beta = run.path[-1, 1:]
        reach = np.full(len(beta), np.nan) if run.intervals is None else run.intervals[:, 1] - beta
        places = np.arange(len(shown)) + 0.6 * ((number + 0.5) / len(runs) - 0.5)
        axes.errorbar(beta[shown], places, xerr=abs(reach[shown]), fmt="o", ms=4, color=run.colour)
        if not np.isnan(reach).all():
            axes.set_xlabel("with classical 95% intervals")
    axes.set_yticks(range(len(shown)), [names[j] for j in shown], fontsize=8, **_AS_TEXT)
    axes.invert_yaxis()
    axes.set_title("Coefficients" if len(shown) == len(sizes) else f"The {len(shown)} largest coefficients")


def _draw_losses(axes: Axes, runs: list[Run]) -> None:
    lines = [
        axes.axhline(run.loss[0], color=run.colour, ls="--", lw=1.2)
        if len(run.loss) == 1
        else axes.plot(run.epochs, run.loss, **_line_style(run, runs))[0]
        for run in runs
    ]
    axes.set(title="Loss", xlabel="epoch", ylabel="J")
    if (longest := max(run.epochs[-1] for run in runs)) > 30:
        first = min(run.epochs[1] for run in runs if len(run.epochs) > 1)
        axes.set_xscale("symlog", linthresh=10.0 ** min(0, np.floor(np.log10(first) + 1e-9)), linscale=0.3)
        axes.set_xlim(left=0)
    elif longest:
        axes.locator_params(axis="x", integer=True)
    else:
        axes.set(xticks=[], xlabel="solved with no epochs")
    everything, ceiling = (
        np.concatenate([run.loss for run in runs]),
        _HIGHEST_LOSS * max(run.loss[0] for run in runs),
    )
    if everything.max() > 10 * everything.min() > 0:
        axes.set_yscale("log")
        if len(runs) > 1 and everything.max() > ceiling:
            axes.set_ylim(everything.min() / 2, ceiling)
    if len(runs) > 1:
        for text, run in zip(axes.legend(lines, ["-"] * len(runs), frameon=False).texts, runs, strict=True):
            text.set(text=run.label, **_AS_TEXT)
