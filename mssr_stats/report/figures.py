"""Where plots get their figures and their colours."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OFFSCREEN = ContextVar("offscreen", default=False)
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"),
    *("#7b2fbe", "#9acd32", "#8c510a", "#e7007a", "#14145a"),
)
COLOURS = len(_COLOURS)
_MARKERS = "os^Dv<>PXhp*d"


@contextmanager
def offscreen() -> Iterator[None]:
    """Keep the figures made in this block out of pyplot: for pages and files."""
    token = _OFFSCREEN.set(True)
    try:
        yield
    finally:
        _OFFSCREEN.reset(token)


def new_figure(width: float = 6.4, height: float = 4.4) -> "Figure":
    """Return an empty figure of that size in inches, which `plt.show()` shows."""
    if _OFFSCREEN.get():
        from matplotlib.figure import Figure

        return Figure((width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def new_axes(ax: Any = None, **options: Any) -> Any:
    """Return the user's axes, or new ones on a figure of their own."""
    return new_figure().add_subplot(**options) if ax is None else ax


def series_style(position: int) -> dict[str, Any]:
    """Return a colour and a marker that tell series apart, also for the colour-blind."""
    return {
        "color": _COLOURS[position % COLOURS],
        "marker": _MARKERS[position % len(_MARKERS)],
    }


def even_markers(legend: Any) -> None:
    """Give a legend's scatter markers one readable size, whatever their size in the plot."""
    for handle in legend.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set_sizes([30])


def plain(text: object) -> str:
    """Return a user's name as a label that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")
