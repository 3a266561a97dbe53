"""What the displays have in common."""

from __future__ import annotations

import abc
from typing import Any, Self

from fusionkit.errors import missing_extra
from fusionkit.runtime.text_table import printable

try:
    from matplotlib.figure import Figure as Figure
except ImportError:
    raise missing_extra("Plotting", "plot") from None


class Display(abc.ABC):
    """Holds what it shows. After :meth:`plot`, ``ax_`` and ``figure_`` are matplotlib's."""

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(ax)
        return self

    @abc.abstractmethod
    def _draw(self, ax: Any) -> None: ...


def literal(name: Any) -> str:
    """A name that matplotlib won't take for mathematics, hide from a legend, or let overflow."""
    text = str(name) if len(str(name)) <= 32 else f"{str(name)[:15]}…{str(name)[-16:]}"
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")
