"""Making and captioning a figure."""

import textwrap
from collections.abc import Iterable
from functools import partial
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

# For any text that holds a user's label: two dollar signs would otherwise start a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
INK = "#222222"
_CAPTION_LETTERS_AN_INCH = 15


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot manages, so that `plt.show()` finds it."""
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06)
    figure = pyplot.figure(figsize=(width, height), layout=layout)
    figure._repr_mimebundle_ = partial(_leave_notebook_queue, figure)  # type: ignore[attr-defined]
    return figure


def _leave_notebook_queue(figure: Figure, **_: Any) -> dict[str, Any]:
    """A notebook shows a cell's value and then every open figure, so close it once it is shown.

    IPython calls this just before it renders the figure in its usual way.
    """
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
    return {}


def finish(figure: Figure, notes: Iterable[str]) -> Figure:
    """Write the notes that are not empty under the plot."""
    caption = " ".join(filter(None, notes))
    if caption:
        width = int(figure.get_figwidth() * _CAPTION_LETTERS_AN_INCH)
        lines = textwrap.fill(caption, width)
        figure.supxlabel(lines, x=0.01, ha="left", fontsize=8, color="#555555", **LITERAL)
    for text in figure.findobj(Text):
        text.set_usetex(False)  # LaTeX rejects plain Greek letters
    return figure


def say_instead(axes: Axes, message: str) -> None:
    """Fill a panel that has nothing to show with the reason."""
    axes.set_axis_off()
    axes.text(0.5, 0.5, textwrap.fill(message, 45), ha="center", transform=axes.transAxes)


def plain_number(value: float, _position: float | None = None) -> str:
    """For the ticks of logarithmic axes, where 1,000 reads more easily than a power."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
