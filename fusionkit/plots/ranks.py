"""The plot of a comparison over many data sets."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Self

import attrs

from fusionkit.comparing.displays import Display, literal
from fusionkit.comparing.many import ManyComparison


@attrs.define(slots=False, eq=False)
class CriticalDifferenceDisplay(Display):
    """The strategies on an axis of mean rank. A bar joins those that no test tells apart.

    ``mean_ranks`` ranks them by ``metric``, and ``significant_pairs`` lists those that differ.
    With a ``baseline``, only it was tested, so each bar joins it to one other strategy.
    """

    mean_ranks: dict[str, float]
    significant_pairs: Sequence[tuple[str, str]]
    metric: str
    baseline: str | None = None

    @classmethod
    def from_comparison(cls, result: ManyComparison, ax: Any = None) -> Self:
        """From the result of :func:`fusionkit.compare_many`."""
        pairs = result.significant_pairs
        return cls(result.mean_ranks, pairs, result.metric, result.baseline).plot(ax)

    @property
    def groups(self) -> list[list[str]]:
        """What each bar joins. Without a baseline, the longest runs with no significant pair."""
        names, apart = self._best_first, set(map(frozenset, self.significant_pairs))
        if self.baseline is not None:
            pairs = (pair for pair in itertools.combinations(names, 2) if self.baseline in pair)
            return [list(pair) for pair in pairs if frozenset(pair) not in apart]
        groups: list[list[str]] = []
        for start in range(len(names)):
            run = names[start:]
            while not apart.isdisjoint(map(frozenset, itertools.combinations(run, 2))):
                run.pop()
            if len(run) > 1 and not (groups and run[-1] in groups[-1]):
                groups.append(run)
        return groups

    @property
    def _best_first(self) -> list[str]:
        return sorted(self.mean_ranks, key=self.mean_ranks.__getitem__)

    def _draw(self, ax: Any) -> None:
        names, groups = self._best_first, self.groups
        n_names, n_left = len(names), (len(names) + 1) // 2
        margin = (n_names - 1) / 20
        for line, group in enumerate(groups, 1):
            ends = [self.mean_ranks[group[0]], self.mean_ranks[group[-1]]]
            ax.plot(ends, [line / 2] * 2, "o-", color="black", linewidth=4, markersize=5, zorder=3)
        first_label = len(groups) / 2 + 1
        for place, name in enumerate(names):
            rank, is_left = self.mean_ranks[name], place < n_left
            # The outermost ranks take the top lines, so that no two lines cross.
            depth = first_label + (place if is_left else n_names - 1 - place)
            edge = 1 - margin if is_left else n_names + margin
            ax.plot([rank, rank, edge], [0, depth, depth], color="C0", linewidth=1)
            label = f" {literal(name)} ({rank:.2f}) "
            ax.text(edge, depth, label, ha="right" if is_left else "left", va="center")
        ax.set(xlim=(1 - margin, n_names + margin), ylim=(first_label + n_left - 0.5, 0))
        ax.set(xticks=range(1, n_names + 1), yticks=[])
        ax.set_xlabel(f"mean rank in {literal(self.metric)} (1 is best)")
        ax.xaxis.set(ticks_position="top", label_position="top")
        ax.spines[["left", "bottom"]].set_visible(False)
        ax.spines["top"].set(visible=True, bounds=(1, n_names))
