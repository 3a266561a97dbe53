"""The held-out score against the number of views."""

from __future__ import annotations

from typing import Any, Self

import attrs
import numpy as np

from fusionkit.plots.display import Display, literal
from fusionkit.plots.protocols import ComparisonLike


@attrs.define(slots=False, eq=False)
class ViewCountDisplay(Display):
    """The score with the most useful views, with its interval. A line marks how many to keep.

    That number is ``n_kept``, and ``metric`` names the score.
    """

    scores: dict[str, np.ndarray]
    """For each strategy, rows of the number of views, the score, and its interval's two ends."""
    n_kept: int
    metric: str

    @classmethod
    def from_comparison(cls, result: ComparisonLike, ax: Any = None) -> Self:
        if result.shortlist is None:
            raise ValueError("This plot needs a comparison of several views, with leave_out=True.")
        scale, unit = (100, " (%)") if result.definitions[result.metric].is_share else (1, "")
        rows: dict[str, list[list[float]]] = {}
        for size in result.shortlist.sizes:
            score = [scale * value for value in attrs.astuple(size.score)]
            rows.setdefault(size.strategy, []).append([size.n_views, *score])
        scores = {name: np.array(values) for name, values in rows.items()}
        return cls(scores, len(result.shortlist.views), result.metric + unit).plot(ax)

    def _draw(self, ax: Any) -> None:
        for name, rows in self.scores.items():
            counts, score, low, high = rows.T
            ax.errorbar(counts, score, [score - low, high - score], fmt="o-", label=literal(name))
        ax.axvline(self.n_kept, color="grey", linestyle=":", label=f"Keep {self.n_kept}")
        ticks = sorted({int(count) for rows in self.scores.values() for count in rows[:, 0]})
        ax.set(xscale="log", xlabel="Number of views", ylabel=literal(self.metric))
        ax.set_xticks(ticks, map(str, ticks))
        ax.minorticks_off()
        ax.legend(frameon=False, loc="best")
