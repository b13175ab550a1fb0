"""Blank figures and charts of times. They are made without pyplot, so no global state changes."""

from collections.abc import Mapping

import numpy as np

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("plots need Matplotlib. To install it: pip install matplotlib") from error

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")


class NotebookFigure(Figure):
    """Shows itself in a notebook even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        from io import BytesIO

        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        """Opens a window, through pyplot."""
        from matplotlib import pyplot

        canvas = pyplot.figure(figsize=tuple(self.get_size_inches()), dpi=self.dpi).canvas
        canvas.figure = self
        self.set_canvas(canvas)
        pyplot.show()


def new_figure(panels: int) -> tuple[Figure, list[Axes]]:
    figure = NotebookFigure(figsize=(0.8 + 4.2 * panels, 4), dpi=110, layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_bars(panels: Mapping[str, Mapping[str, Mapping[str, float]]], unit: str) -> Figure:
    """panels[title][series][label] as horizontal bars on a logarithmic scale."""
    figure, all_axes = new_figure(len(panels))
    figure.set_figwidth(figure.get_figwidth() + 3)
    for axes, (title, series) in zip(all_axes, panels.items(), strict=True):
        height = 0.8 / len(series)
        for position, (name, values) in enumerate(series.items()):
            places = np.arange(len(values)) - 0.4 + (position + 0.5) * height
            colour = COLOURS[position % len(COLOURS)]
            bars = axes.barh(places, list(values.values()), height, color=colour, label=name, log=True)
            axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
        axes.set_yticks(range(len(values)), list(values) if axes is all_axes[0] else [""] * len(values))
        axes.invert_yaxis()
        axes.set(title=title, xlabel=unit)
    figure.legend(
        *all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure
