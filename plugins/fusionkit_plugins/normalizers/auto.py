"""The default normalizer, which decides for each view."""

from __future__ import annotations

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
        # With a handful of rows, margins may all be positive by chance.
        self.is_never_negative_ = ~(least < -_ROUNDING) & (is_kept | (len(X) >= 100))

    def transform(self, scores: np.ndarray) -> np.ndarray:
        if not self.links_ and scores.min() >= 0 and scores.max() <= 1:
            return scores
        scores = np.where((scores <= -1) & self.is_never_negative_[:, None], np.nan, scores)
        for view, link in self.links_.items():
            scores[:, view] = link(scores[:, view])
        if (is_far := (scores > 2).any(axis=(0, 2))).any():
            view = int(is_far.argmax())
            raise ValueError(
                f"View {self.names_[view]!r} was fitted on scores in [0, 1], and now reaches "
                f"{np.nanmax(scores[:, view]):g}. Give its scores on the same scale."
            )
        return scores.clip(0, 1, out=scores)
