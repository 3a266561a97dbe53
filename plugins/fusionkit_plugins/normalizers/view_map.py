"""What the default normalizer decided about one view, which prediction applies or refuses."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.upgrades.normalizers import view_map_from_1

ROUNDING = 1e-6
"""How far single precision may carry a probability, or a sum of them, past its bound."""
_OUTLIER_SHARE = 0.005
"""The share of the rows at either end, and at least one, that may hold an outlier."""


@attrs.frozen(slots=False)
class SoftClip(fk.Record):
    """Keeps values in [low, high]. One that lies d beyond is moved to r·d / (r + d) beyond.

    So outliers keep their order, but stay within the radius r = ``margin`` · (high - low).
    """

    saved_as = "range"

    low: float
    high: float
    margin: float = 2.0

    @classmethod
    def fit(cls, values: np.ndarray) -> SoftClip:
        n_out = min(max(1, int(_OUTLIER_SHARE * len(values))), (len(values) - 1) // 3)
        low, high = np.sort(values.min(axis=1))[n_out], np.sort(values.max(axis=1))[~n_out]
        return cls(float(low), float(high)) if low < high else cls(values.min(), values.max())

    def __call__(self, values: fk.Array) -> fk.Array:
        xp = fk.namespace(values)
        inside = xp.clip(values, self.low, self.high)
        beyond, radius = values - inside, self.margin * ((self.high - self.low) or 1.0)
        return inside + radius * (beyond / (radius + xp.abs(beyond)))


@attrs.frozen(slots=False, kw_only=True)
class ViewMap(fk.Record):
    """A monotone map from one view's (rows, columns) scores to probabilities."""

    saved_as = "scale"
    state_version = 2
    upgrade_from_1 = staticmethod(view_map_from_1)

    is_probability: bool = False
    """Whether the scores must stay in [0, 1], give or take ``slack``."""
    slack: float = ROUNDING
    least_positive: float | None = None
    """For likelihoods, whose logarithms are taken: the value that stands in for zero."""
    is_relative: bool = False
    """Whether only the differences within a row matter, as under a softmax."""
    clip: SoftClip | None = None
    link: fk.Link | None = None
    """None for probabilities that are kept as they are."""
    refuses_distributions: bool = False
    """Whether a row of probabilities would show that the view has changed its scale."""

    def __call__(self, scores: fk.Array) -> fk.Array:
        self._check(scores)
        if self.link is None:
            return fk.namespace(scores).clip(scores, 0.0, 1.0)
        values = self.linearised(scores)
        return self.link(values if self.clip is None else self.clip(values))

    def describe(self) -> str:
        kind = "raw scores" if self.least_positive is None else "likelihoods"
        is_reversed = self.link is not None and self.link.slope < 0
        return ("probabilities" if self.is_probability else kind) + ", reversed" * is_reversed

    def linearised(self, scores: fk.Array) -> fk.Array:
        """The values that the link is linear in."""
        xp = fk.namespace(scores)
        if self.least_positive is not None:
            scores = xp.log(xp.where(scores <= 0, self.least_positive / 2, scores))
        return scores - xp.max(scores, axis=1, keepdims=True) if self.is_relative else scores

    def are_distributions(self, scores: fk.Array) -> fk.Array:
        """Which rows are fractions that sum to 1."""
        xp = fk.namespace(scores)
        is_fraction = xp.all((scores >= 0) & (scores < 1), axis=1)
        return is_fraction & (xp.abs(xp.sum(scores, axis=1) - 1) <= self.slack)

    def _check(self, scores: fk.Array) -> None:
        if self.is_probability:
            _refuse(scores, abs(scores - 0.5) > 0.5 + self.slack, "probabilities in [0, 1]")
        if self.least_positive is not None:
            _refuse(scores, scores < 0, "likelihoods")
        if self.refuses_distributions and fk.is_found(self.are_distributions(scores)):
            raise ValueError(
                "was fitted on raw scores, and now gives probabilities. Keep to one scale."
            )


def _refuse(scores: fk.Array, is_impossible: fk.Array, fitted: str) -> None:
    if fk.is_found(is_impossible):
        raise ValueError(
            f"was fitted on {fitted}, and now gives {scores[is_impossible][0]:g}. Keep to one "
            "scale. If that value means 'no score', name it in missing_values."
        )
