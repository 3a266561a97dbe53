"""The shift to a metric's quantile."""

import numpy as np
import pytest

import fusionkit as fk


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize("change", [5, 0.2])
def test_updates_keep_the_quantile_when_the_errors_change_size(change, has_time, tmp_path):
    rng, time = np.random.default_rng(0), np.arange(3000) // 20
    usual = rng.normal(100, 10, 3000)
    y = usual + rng.normal(size=3000) * np.where(time < 40, 1, change)
    X = usual[:, None] + rng.normal(0, 0.1, (3000, 3))
    model = fk.RegressionFusion(metric=fk.create("metric", "pinball", quantile=0.9))
    model.fit(X[:800], y[:800], time=time[:800] if has_time else None)
    fk.save(model, tmp_path / "model.fusion")
    model, is_met = fk.load(tmp_path / "model.fusion"), []
    for rows in np.split(np.arange(800, 3000), 110):
        is_met.append(y[rows] <= model.predict(X[rows]))
        model.partial_fit(X[rows], y[rows], time=time[rows] if has_time else None)
    assert np.mean(is_met[60:]) == pytest.approx(0.9, abs=0.05)


def test_exact_forecasts_are_not_shifted():
    y = np.random.default_rng(0).uniform(0.001, 0.002, 100)
    X, metric = np.column_stack([y, y]), fk.create("metric", "pinball", quantile=0.9)
    assert fk.RegressionFusion("average", metric=metric).fit(X, y).predict(X) == pytest.approx(y)
