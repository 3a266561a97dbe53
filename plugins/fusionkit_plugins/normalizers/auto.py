"""The default normalizer, which decides for each view."""

from __future__ import annotations

import warnings

import numpy as np

import fusionkit as fk
from fusionkit_plugins.evidence import skill

_ROUNDING = 1e-3
_FITTING_ROWS = 20_000


class Automatic(fk.Normalizer):
    """Keeps probabilities as they are, and calibrates any other view by log loss.

    A view is kept if it lies in [0, 1] and the labels don't show it to be reversed. Any other gets
    a temperature (Platt's sigmoid, for one score a row or multi-label targets), whose sign also
    handles distances. Without labels it is standardised, and higher is taken to be better.

    A view that was never negative and later gives -1 or less is signalling failure, as matchers
    do, and counts as missing there.
    """

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.names_ = X.names
        least = np.fmin.reduce(np.fmin.reduce(X.scores, axis=0), axis=1)
        greatest = np.fmax.reduce(np.fmax.reduce(X.scores, axis=0), axis=1)
        is_kept = ~((least < -_ROUNDING) | (greatest > 1 + _ROUNDING))
        if y is None:
            rows = fk.sample_rows(X.scores, _FITTING_ROWS)
        else:
            rows, y = y.sample(_FITTING_ROWS)
            is_kept &= skill(X.scores[rows], y) > -3
        self.links_ = {
            int(view): fk.Link.fit(X.scores[rows, view], y) for view in np.flatnonzero(~is_kept)
        }
        some = X.scores[rows]
        is_outside = (some < 0) | (some > 1)
        self.is_mostly_outside_ = (
            is_outside.sum(axis=(0, 2)) > np.isfinite(some).sum(axis=(0, 2)) / 2
        )
        for view in np.flatnonzero(np.isnan(least)):
            message = f"View {X.names[view]!r} is missing (NaN) in every row, so it can't be used."
            warnings.warn(message, stacklevel=2)
        # With a handful of rows, margins may all be positive by chance.
        self.is_never_negative_ = ~(least < -_ROUNDING) & (is_kept | (len(X) >= 100))

    def transform(self, scores: np.ndarray) -> np.ndarray:
        if not self.links_ and scores.min() >= 0 and scores.max() <= 1:
            return scores
        scores = np.where((scores <= -1) & self.is_never_negative_[:, None], np.nan, scores)
        for view, link in self.links_.items():
            if self.is_mostly_outside_[view] and _look_like_probabilities(scores[:, view]):
                raise self._rescaled(view, "mostly outside [0, 1], and now has probabilities")
            scores[:, view] = link(scores[:, view])
        if (is_far := (scores > 2).any(axis=(0, 2))).any():
            view = int(is_far.argmax())
            raise self._rescaled(view, f"in [0, 1], and now reaches {np.nanmax(scores[:, view]):g}")
        return scores.clip(0, 1, out=scores)

    def _rescaled(self, view: int, change: str) -> ValueError:
        return ValueError(
            f"View {self.names_[view]!r} was fitted on scores {change}. Keep to one scale."
        )


def _look_like_probabilities(scores: np.ndarray) -> bool:
    """Many rows that fill [0, 1] and never leave it."""
    return len(scores) >= 50 and 0 <= scores.min() < 0.3 and 0.7 < scores.max() <= 1
