"""Search for the offsets on log probabilities under which decisions score best."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.errors import examples
from fusionkit.optimize.decision import Decision

Merits = Callable[[np.ndarray, int, int, np.ndarray], np.ndarray]
"""From (questions, outcomes) offsets, a question, an outcome, and ascending candidates for that
one offset, to the merit of each candidate. Higher is better."""

_MAX_SWEEPS = 5
"""Later sweeps move almost no row."""
_ROUNDING = 1e-12
"""Merits this close are equal, and the smallest move wins."""


def search_offsets(y: Labels, merits: Merits, moves: Sequence[np.ndarray]) -> Decision:
    """Coordinate ascent from zero, with each ascending array of ``moves`` in turn.

    It finds the offsets on the classes of ``y`` that ``merits`` rates highest.
    """
    offsets = np.zeros(y.task.to_outcomes(y.positive[0]).shape)
    first = int(offsets.shape[1] == 2)  # Of two offsets, only the difference matters.
    for steps in moves:
        for _ in range(_MAX_SWEEPS):
            before = offsets.copy()
            for question, outcome in np.ndindex(offsets.shape):
                if outcome >= first:
                    found = merits(offsets, question, outcome, offsets[question, outcome] + steps)
                    found = np.where(np.isnan(found), -np.inf, found)
                    best = steps[found >= found.max() - _ROUNDING]
                    offsets[question, outcome] += best[np.abs(best).argmin()]
            if np.array_equal(offsets, before):
                break
    return with_offsets(y, offsets)


def with_offsets(y: Labels, offsets: np.ndarray) -> Decision:
    """The decision that adds (questions, outcomes) offsets to the log probabilities."""
    factors = np.exp(offsets)
    if offsets.shape[1] == 2:
        yes = 1 if y.positive_column is None else y.positive_column
        names = y.classes if y.multilabel else y.classes[[yes]]
        thresholds = (factors[:, 1 - yes] / factors.sum(axis=1)).tolist()
        shown = examples(float(f"{threshold:.3g}") for threshold in thresholds)
        rule = f"{examples(names)} above a probability of {shown}"
    else:
        shown = examples(float(f"{factor:.3g}") for factor in factors[0])
        rule = f"the likeliest class, after multiplying the probabilities by {shown}"
    return Decision(factors[:, :, None] * np.eye(offsets.shape[1]), rule)
