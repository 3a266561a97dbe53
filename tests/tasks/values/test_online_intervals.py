"""Intervals that follow drift, series and horizon."""

import numpy as np
import pandas as pd
import pytest

import fusionkit as fk


def holds(model, X, y):
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


def test_each_series_and_horizon_is_covered_at_its_own_scale():
    rng = np.random.default_rng(0)
    time, series, horizon = np.indices((400, 2, 2)).reshape(3, -1)
    scale = 100.0**series * (1 + 3 * horizon)
    scores, y = scale[:, None] * rng.normal(size=(1600, 3)), scale * rng.normal(0, 2, 1600)
    X = fk.Views(scores, features={"context": pd.DataFrame({"series": series, "horizon": horizon})})
    old = time < 150
    model = fk.RegressionFusion(coverage=0.9)
    model.fit(X[old], y[old], time=time[old], known=(time + 1 + horizon)[old])
    for one in np.unique(scale):
        rows = ~old & (scale == one)
        assert 0.8 < holds(model, X[rows], y[rows]).mean() < 0.98


@pytest.mark.parametrize("is_timed", [False, True])
def test_intervals_widen_after_errors_have_tripled(is_timed):
    rng, time = np.random.default_rng(0), np.arange(1500) // 5
    scores, y = rng.normal(size=(1500, 3)), rng.normal(0, np.where(time < 100, 2, 6))
    model = fk.RegressionFusion(coverage=0.9)
    model.fit(scores[:500], y[:500], time=time[:500] if is_timed else None)
    assert holds(model, scores[1000:], y[1000:]).mean() < 0.6
    model.partial_fit(scores[500:1000], y[500:1000], time=time[500:1000])
    assert 0.85 < holds(model, scores[1000:], y[1000:]).mean() < 0.96


def test_too_few_rows_for_the_coverage_are_refused():
    scores = np.random.default_rng(0).normal(size=(5, 2))
    with pytest.raises(ValueError, match="needs at least 9"):
        fk.RegressionFusion(coverage=0.9).fit(scores, scores[:, 0], time=np.arange(5))


def test_peaks_and_troughs_are_each_covered():
    rng, week = np.random.default_rng(0), np.repeat(np.arange(160), 10)
    demand = 10 + 3000 * np.exp(-(((week % 40 - 15) / 4) ** 2))
    y = demand * rng.lognormal(0, 0.2, 1600)
    scores = demand[:, None] * rng.lognormal(0, 0.1, (1600, 3))
    model, held = fk.RegressionFusion(coverage=0.9), np.zeros(1600, bool)
    model.fit(scores[:600], y[:600], time=week[:600])
    for rows in np.arange(600, 1600).reshape(-1, 10):
        held[rows] = holds(model, scores[rows], y[rows])
        model.partial_fit(scores[rows], y[rows], time=week[rows])
    for rows in (demand < 20, demand > 500):
        assert 0.83 < held[rows & (week >= 60)].mean() < 0.96
