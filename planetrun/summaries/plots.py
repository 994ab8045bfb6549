"""Plots as PNG bytes. They use no pyplot, so any thread may draw them."""

import functools
import io
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_REUSING = threading.Lock()


class Line(NamedTuple):
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    low: Sequence[float] | np.ndarray | None = None
    high: Sequence[float] | np.ndarray | None = None


def chart(lines: Mapping[str, Line], x_label: str, y_label: str, title: str = "") -> bytes:
    """Draws labelled lines, with a band around those that have one."""
    figure = Figure(figsize=(5.6, 3.5), dpi=130, layout="constrained")
    axes = _axes(figure)
    handles = []
    for number, line in enumerate(lines.values()):
        colour, dashes = (
            _COLOURS[number % len(_COLOURS)],
            ("-", "--", ":")[number // len(_COLOURS) % 3],
        )
        marker = "o" if len(line.x) <= 15 else ""
        handles += axes.plot(line.x, line.y, dashes, color=colour, marker=marker, markersize=3)
        if line.low is not None and line.high is not None:
            axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.18, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, parse_math=False, loc="left")
    if len(lines) > 1 or any(lines):
        # Names are the user's text, which must not be read as TeX or hidden for an underscore.
        legend = figure.legend(
            handles,
            [" " + name for name in lines],
            loc="outside lower left",
            frameon=False,
            ncols=1 if max(map(len, lines)) > 28 else 2,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return _png(figure)


def reward_plot(true: Sequence[np.ndarray], predicted: Sequence[np.ndarray]) -> bytes:
    """Draws true and predicted rewards. Sequences of any lengths stand one after another."""
    with _REUSING:
        figure = _reward_figure()
        axes = figure.axes[0]
        for line, parts in zip(axes.lines, (true, predicted), strict=True):
            joined = np.concatenate([np.append(part, np.nan) for part in parts])
            line.set_data(np.arange(len(joined)), joined)
            line.set_marker("." if min(map(len, parts)) == 1 else "")
        axes.relim()
        axes.autoscale_view()
        return _png(figure)


@functools.cache  # Training draws one at every report, so it is built only once.
def _reward_figure() -> Figure:
    figure = Figure(figsize=(6.4, 2.6), dpi=100)
    figure.subplots_adjust(0.11, 0.18, 0.98, 0.88)
    axes = _axes(figure)
    for number, label in enumerate(("true", "predicted")):
        axes.plot([], color=_COLOURS[number], linewidth=1.2)
        figure.text(0.11 + 0.07 * number, 0.92, label, color=_COLOURS[number])
    axes.locator_params(nbins=4)
    # Placed by hand, which saves measuring every tick label again.
    axes.xaxis.set_label_coords(0.5, -0.16)
    axes.yaxis.set_label_coords(-0.1, 0.5)
    axes.set(xlabel="decision", ylabel="reward")
    axes.set_title("", y=1)
    return figure


def _axes(figure: Figure) -> Axes:
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    return axes


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
