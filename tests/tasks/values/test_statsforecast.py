"""The tables that statsforecast really writes."""

import numpy as np
import pandas as pd
import pytest

import fusionkit as fk

statsforecast = pytest.importorskip("statsforecast")
models = pytest.importorskip("statsforecast.models")


@pytest.mark.parametrize("freq", ["D", "MS"])
def test_a_backtest_teaches_how_to_fuse_the_future(freq):
    rng, days = np.random.default_rng(0), pd.date_range("2015-01-01", periods=80, freq=freq)
    sales = pd.concat(
        pd.DataFrame({"unique_id": shop, "ds": days, "y": size + rng.normal(size=80).cumsum()})
        for shop, size in (("north", 50), ("south", 500))
    )
    forecaster = statsforecast.StatsForecast([models.Naive(), models.HistoricAverage()], freq)
    backtest = forecaster.cross_validation(df=sales, h=3, n_windows=30, step_size=1, level=[90])
    future = forecaster.forecast(df=sales, h=3, level=[90])

    data = fk.read_dataset(backtest)
    assert data.X.names == ["Naive", "HistoricAverage"]
    assert data.X.features["context"]["horizon"].to_list() == ["1", "2", "3"] * 60
    np.testing.assert_array_equal(data.X.scores[:, 0, 0], backtest["Naive-lo-90"])
    np.testing.assert_array_equal(data.time, backtest.cutoff)

    for model in (fk.RegressionFusion(coverage=0.9), fk.QuantileFusion()):
        fused = model.fit(backtest).predict(future)
        assert list(fused) == ["unique_id", "ds", "fused", "fused-lo-90", "fused-hi-90"]
        pd.testing.assert_frame_equal(fused[["unique_id", "ds"]], future[["unique_id", "ds"]])
        assert (fused["fused-lo-90"] < fused["fused-hi-90"]).all()
        np.testing.assert_allclose(fused.fused, future.Naive, rtol=0.2)
