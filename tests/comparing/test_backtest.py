"""Comparisons of rows in time order."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import signal
from sklearn.model_selection import TimeSeriesSplit

import fusionkit as fk
from fusionkit.comparing.scoring import long_run_variance

ML_POLY = {"ml-poly": fk.create("strategy", "weighted", weighter="ml-poly")}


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


class Updated(LatestKnown):
    def partial_fit(self, X, y):
        self.latest_ = max(self.latest_, y.known.max())


@pytest.mark.parametrize("delay", [1, 7])
def test_a_replay_learns_each_outcome_as_soon_as_it_is_known(delay):
    time = np.random.default_rng(0).permutation(120) // 2
    methods = {"refitted": LatestKnown(), "updated": Updated()}
    result = fk.compare(*forecasts(120), methods, time=time, known=time + delay, leave_out=False)
    np.testing.assert_array_equal(result.predictions["updated"][:, 0], result.labels.issued)
    assert (result.predictions["refitted"][:, 0] < result.labels.issued).mean() > 0.8
    assert result.replayed == ["updated"]


def test_a_long_history_is_replayed_in_a_bounded_number_of_steps():
    result = fk.compare(*forecasts(3000), Updated(), time=np.arange(3000), leave_out=False)
    latest = result.predictions["Updated"][:, 0]
    assert len(set(latest)) == 100
    assert (latest <= result.labels.issued).all()


def test_a_replay_never_parts_a_group():
    time = np.arange(120)
    result = fk.compare(*forecasts(120), Updated(), time=time, groups=time // 4, leave_out=False)
    np.testing.assert_allclose(result.predictions["Updated"][:, 0] + 1, time[20:] // 4 * 4)


def test_the_gap_of_a_splitter_is_kept():
    result = fk.compare(*forecasts(120), Updated(), cv=TimeSeriesSplit(gap=9), leave_out=False)
    assert (result.labels.issued - result.predictions["Updated"][:, 0] > 9).all()


def test_a_view_that_starts_late_is_replayed():
    X, y = forecasts(120, [1, 1, 1])
    X[:50, 2] = np.nan
    result = fk.compare(X, y, ML_POLY, time=np.arange(120), cv=2)
    assert not result.weights["ml-poly"][:10, 2].any()
    assert result.weights["ml-poly"][-10:, 2].all()


def test_the_mean_and_the_median_are_shown_but_not_judged():
    X, y = forecasts(90, [1, 1, 1])
    result = fk.compare(X, y, "max", baseline="median", leave_out=False)
    for name, rule in ("average", np.mean), ("median", np.median):
        assert result.metrics[name]["MAE"] == pytest.approx(np.abs(rule(X, axis=1) - y).mean())
    assert result.best == "max"


def shops(n_shops, n_days):
    shop, day = np.divmod(np.arange(n_shops * n_days), n_days)
    X, y = forecasts(len(day))
    context = pd.DataFrame({"shop": [f"<{n}>" for n in shop], "horizon": 1 + day % 2, "price": y})
    context["date"] = pd.Timestamp("2024") + pd.to_timedelta(day, "D")
    options = {"time": context["date"], "baseline": "view 0"}
    X = fk.Views(X, features={"context": context})
    return fk.compare(X, y, "average", leave_out=False, **options)


def test_a_breakdown_agrees_with_a_group_by():
    result = shops(3, 24)
    errors = pd.Series((result.predictions["average"] - result.labels.truth)[:, 0])
    expected = (errors**2).groupby(result.context["shop"]).mean() ** 0.5
    np.testing.assert_allclose(result.by("shop").to_dataframe()["average"], expected)
    assert result.by("horizon").categories == ["1", "2"]
    assert list(result.context) == ["shop", "horizon"]
    with pytest.raises(ValueError, match="price"):
        result.by("price")


def test_the_report_of_many_series_is_short(tmp_path):
    shops(200, 6).write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "of the 200 values of shop" in page
    assert page.count("&lt;") - page.count("&lt; 0.001") == 30
    assert "weights over time" in page


def test_the_plot_shows_the_weight_passing_to_the_view_that_became_better():
    X, y = forecasts(300, [1, 3])
    X[100:] = X[100:, ::-1].copy()
    result = fk.compare(X, y, ML_POLY, time=np.arange(300), baseline="view 0", leave_out=False)
    shown = fk.plots.WeightsOverTimeDisplay.from_comparison(result, ax=Figure().subplots())
    assert shown.weights["view 0"][0] > 0.5 > shown.weights["view 0"][-1]


@pytest.mark.parametrize("memory", [0, 0.5])
def test_the_long_run_variance_is_that_of_the_process(memory):
    shocks = np.random.default_rng(0).normal(size=(500, 60))
    found = [
        long_run_variance(one, 29)[0] for one in signal.lfilter([1], [1, -memory], shocks)[:, 30:]
    ]
    assert np.mean(found) == pytest.approx(1 / (1 - memory) ** 2, rel=0.25)


@pytest.mark.parametrize(("size", "least", "most"), [(1, 0, 2), (3, 17, 20)])
def test_overlapping_errors_give_few_false_alarms_and_real_gains_are_found(size, least, most):
    time, n_found = np.arange(360), 0
    options = {"time": time, "known": time + 12, "baseline": "view 0", "leave_out": False, "cv": 2}
    for seed in range(20):
        X, y = forecasts(360, [size, 1], seed)
        X = y[:, None] + signal.lfilter(np.ones(12), 1, X - y[:, None], axis=0)
        n_found += fk.compare(X, y, "average", **options).differences["view 1"].is_significant
    assert least <= n_found <= most


@pytest.mark.parametrize(("n_windows", "delay"), [(2, 1), (3, 2)])
def test_a_backtest_with_one_window_to_test_asks_for_more(n_windows, delay):
    time = np.repeat(np.arange(n_windows), 20)
    with pytest.raises(ValueError, match="more windows"):
        fk.compare(*forecasts(len(time)), time=time, known=time + delay)
