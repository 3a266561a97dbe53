"""What the default normalizer decided about one view, which prediction applies or refuses."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk

ROUNDING = 1e-6
"""How far single precision may carry a probability, or a sum of them, past its bound."""
_WILD_SHARE = 0.005
"""The share of the rows at either end, and at least one, that may hold a wild value."""
_REACH = 2.0
"""No value counts as further from the usual range than this many of its widths."""


@attrs.frozen(slots=False)
class Range(fk.Record):
    """Where nearly all of a view's values lie."""

    saved_as = "range"

    low: float
    high: float

    @classmethod
    def fit(cls, values: np.ndarray) -> Range:
        n_wild = min(max(1, int(_WILD_SHARE * len(values))), (len(values) - 1) // 3)
        low, high = np.sort(values.min(axis=1))[n_wild], np.sort(values.max(axis=1))[~n_wild]
        return cls(float(low), float(high)) if low < high else cls(values.min(), values.max())

    def compress(self, values: np.ndarray) -> np.ndarray:
        """The same values within the range. Beyond it they keep their order, but are bounded."""
        inside = np.minimum(np.maximum(values, self.low), self.high)
        beyond, reach = values - inside, _REACH * ((self.high - self.low) or 1.0)
        return inside + reach * (beyond / (reach + np.abs(beyond)))


@attrs.frozen(slots=False, kw_only=True)
class Scale(fk.Record):
    """A monotone map from one view's (rows, columns) scores to probabilities."""

    saved_as = "scale"

    is_probability: bool = False
    """Whether the scores must stay in [0, 1], give or take ``slack``."""
    slack: float = ROUNDING
    least_positive: float | None = None
    """For likelihoods, whose logarithms are taken: the value that stands in for zero."""
    is_relative: bool = False
    """Whether only the differences within a row matter, as under a softmax."""
    usual: Range | None = None
    link: fk.Link | None = None
    """None for probabilities that are kept as they are."""
    refuses_distributions: bool = False
    """Whether a row of probabilities would show that the view has changed its scale."""
    missing_up_to: float | None = None
    """Only in models from release 0.1: scores up to this one are missing."""

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.missing_up_to is not None:
            scores = np.where(scores <= self.missing_up_to, np.nan, scores)
        self._check(scores)
        if self.link is None:
            return scores.clip(0, 1)
        values = self.straighten(scores)
        return self.link(values if self.usual is None else self.usual.compress(values))

    def describe(self) -> str:
        kind = "raw scores" if self.least_positive is None else "likelihoods"
        is_reversed = self.link is not None and self.link.slope < 0
        return ("probabilities" if self.is_probability else kind) + ", reversed" * is_reversed

    def straighten(self, scores: np.ndarray) -> np.ndarray:
        """The values that the link is linear in."""
        if self.least_positive is not None:
            scores = np.log(np.where(scores <= 0, self.least_positive / 2, scores))
        return scores - scores.max(axis=1, keepdims=True) if self.is_relative else scores

    def _check(self, scores: np.ndarray) -> None:
        if self.is_probability:
            self._refuse(scores, np.abs(scores - 0.5) > 0.5 + self.slack, "probabilities in [0, 1]")
        if self.least_positive is not None:
            self._refuse(scores, scores < 0, "likelihoods")
        if self.refuses_distributions and are_distributions(scores).any():
            raise ValueError(
                "was fitted on raw scores, and now gives probabilities. Keep to one scale."
            )

    @staticmethod
    def _refuse(scores: np.ndarray, is_impossible: np.ndarray, fitted: str) -> None:
        if np.count_nonzero(is_impossible):
            raise ValueError(
                f"was fitted on {fitted}, and now gives {scores[is_impossible][0]:g}. Keep to one "
                "scale. If that value means 'no score', name it in missing_values."
            )


def are_distributions(scores: np.ndarray) -> np.ndarray:
    """Which rows are fractions that sum to 1."""
    is_fraction = ((scores >= 0) & (scores < 1)).all(axis=1)
    return is_fraction & (np.abs(scores.sum(axis=1) - 1) <= ROUNDING)
