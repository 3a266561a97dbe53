"""The base of the metrics that are computed from a confusion matrix's diagonal and margins."""

from __future__ import annotations

import abc
from typing import NamedTuple

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.replicated import FromReplicates

_MOVES = np.arange(-200, 201) / 20
"""Offsets in steps of 5% of the odds, and wide enough for a class of one row in 20,000."""
_TRUST_IN_LABELS = 0.5
"""Labels alone are noisy, and probabilities alone may be miscalibrated."""


class Counts(NamedTuple):
    """(..., outcomes) weights of the rows: rightly decided so, decided so, and truly so."""

    hits: np.ndarray
    decided: np.ndarray
    actual: np.ndarray


def soft_targets(y: fk.Labels, probabilities: np.ndarray) -> np.ndarray:
    """(rows, questions, outcomes), weighted: part label, and part predicted probability."""
    blend = _TRUST_IN_LABELS * y.positive + (1 - _TRUST_IN_LABELS) * probabilities
    return y.task.to_outcomes(blend) * y.weight[:, None, None]


class OfConfusion(FromReplicates):
    """The mean of :meth:`measure` over the questions for which it is defined."""

    reads = "decisions"

    @abc.abstractmethod
    def measure(self, counts: Counts, y: fk.Labels) -> np.ndarray:
        """The value for each of the counts' leading entries."""

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        actual, decided = (y.task.to_outcomes(a.astype(bool)) for a in (y.positive, predictions))

        def count(marked: np.ndarray) -> np.ndarray:
            columns = marked.reshape(len(y), -1).T
            sums = np.column_stack([np.bincount(blocks, y.weight * c, n_blocks) for c in columns])
            return fk.leaving_out(sums.reshape(n_blocks, *marked.shape[1:]))

        counts = Counts(count(actual & decided), count(decided), count(actual))
        return fk.defined_mean(self.measure(counts, y), axis=1)

    def decide(self, y: fk.Labels, probabilities: np.ndarray) -> fk.Decision | None:
        targets = soft_targets(y, probabilities)
        logs = np.log(y.task.to_outcomes(probabilities).clip(np.finfo(np.float32).tiny))

        def merits(offsets: np.ndarray, q: int, outcome: int, tried: np.ndarray) -> np.ndarray:
            counts = _counts_along(logs[:, q], offsets[q], outcome, tried, targets[:, q], y.weight)
            return self.sign * self.measure(counts, y)

        return fk.search_offsets(y, merits, [_MOVES])


def _counts_along(
    logs: np.ndarray,
    offsets: np.ndarray,
    outcome: int,
    tried: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray,
) -> Counts:
    """The counts at every offset tried for one outcome, in one pass over the rows.

    As the offset rises, each row changes once: from its best other outcome to this one.
    """
    rows, n_outcomes = np.arange(len(logs)), len(offsets)
    others = logs + np.where(np.arange(n_outcomes) == outcome, -np.inf, offsets)
    rival = others.argmax(axis=1)
    change = np.searchsorted(tried, others[rows, rival] - logs[:, outcome], side="right")

    def total(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        cells = np.bincount(change * n_outcomes + rival, before, (len(tried) + 1) * n_outcomes)
        lost = cells.reshape(-1, n_outcomes).cumsum(axis=0)
        sums = lost[-1] - lost[:-1]
        sums[:, outcome] = np.bincount(change, after, len(tried) + 1).cumsum()[:-1]
        return sums

    hits = total(targets[rows, rival], targets[:, outcome])
    return Counts(hits, total(weight, weight), np.broadcast_to(targets.sum(axis=0), hits.shape))
