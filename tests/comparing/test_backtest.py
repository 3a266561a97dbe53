"""Comparisons of rows in time order."""

import numpy as np
import pytest

import fusionkit as fk


def forecasts(n_rows, sizes=(1, 1), seed=0):
    random = np.random.default_rng(seed)
    y = random.normal(50, 10, n_rows)
    return y[:, None] + random.normal(size=(n_rows, len(sizes))) * sizes, y


class LatestKnown(fk.Strategy):
    """Predicts when the last of its training outcomes arrived."""

    tasks = ("regression",)
    needs_labels = True

    def learn(self, X, y):
        self.latest_ = y.known.max()

    def fuse(self, X):
        return np.full((len(X), 1), self.latest_)


def test_no_fit_sees_an_outcome_before_it_is_known():
    time = np.arange(120)
    result = fk.compare(*forecasts(120), LatestKnown(), time=time, known=time + 25, leave_out=False)
    assert (result.predictions["LatestKnown"][:, 0] <= result.labels.issued).all()
    assert result.n_untested == 40


def test_outcomes_that_all_come_too_late_are_refused():
    with pytest.raises(ValueError, match="known="):
        fk.compare(*forecasts(60), time=np.arange(60), known=np.full(60, 99))
