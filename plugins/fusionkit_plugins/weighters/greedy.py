"""Caruana et al., "Ensemble Selection from Libraries of Models" (2004)."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk


@fk.component
class Greedy(fk.FixedWeighter):
    """Adds, again and again, the view that most lowers the mean's squared error; keeps the best.

    Parameters
    ----------
    n_rounds
        The number of picks. A view may be picked many times.
    """

    needs_scores = True
    needs_probabilities = True

    n_rounds: int = attrs.field(default=50, validator=attrs.validators.ge(1))

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        errors = (X.scores - y.positive[:, None]) * np.sqrt(y.weight)[:, None, None]
        gram = np.tensordot(errors, errors, axes=([0, 2], [0, 2]))
        picks, history = np.zeros(len(gram)), []
        for _ in range(self.n_rounds):
            picks[np.argmin(2 * gram @ picks + gram.diagonal())] += 1
            history.append(fk.shares(picks))
        self.weights_ = min(history, key=lambda weights: weights @ gram @ weights)
