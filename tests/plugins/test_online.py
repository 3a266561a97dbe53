"""The online weighter, alone and as the part of ``auto`` that follows time."""

import ndonnx as ndx
import numpy as np
import pandas as pd
import pytest

import fusionkit as fk
from fusionkit_plugins.weighters.online.aggregation import DiscountedRidge, Regrets


def stream(n_periods=80, deviations=(1, 3, 3), seed=0):
    """Three series at three horizons: the views, the context, the outcomes and their times."""
    rng = np.random.default_rng(seed)
    time, series, horizon = np.indices((n_periods, 3, 3)).reshape(3, -1)
    y = rng.normal(50, 5, len(time))
    scores = y[:, None] + rng.normal(0, deviations, (len(y), len(deviations)))
    context = pd.DataFrame({"series": np.array(list("abc"))[series], "horizon": horizon + 1})
    return scores, context, y, time, time + horizon + 1


def views(scores, context):
    return fk.Views(scores, features={"context": context})


def rmse(found, y):
    return np.sqrt(np.mean((found - y) ** 2))


def as_issued(X, y, time, known):
    X = X.replace(scores=X.scores[:, :, None])
    labels = fk.Regression().read(X, y).at_times(time, known)
    return fk.create("weighter", "online").fit_held_out(X, labels)[:, 0]


def test_weights_follow_the_regrets_worked_by_hand():
    everyone = [np.ones(2, int)]
    regrets = Regrets(fk.DiscountedSums.zeros(1, 4, 1.0), np.array([2.0]), shared=0.0)
    regrets = regrets.plus(everyone, np.array([[1.0, 0], [3, -2]]))
    regrets = regrets.plus(everyone, np.array([[1.0, 1], [0, 0]]))
    first, second = (4 / 2 + 1) / np.sqrt(16 / 2 + 1), (-2 / 2 + 1) / np.sqrt(4 / 2 + 1)
    share = 1 / (1 + np.exp(2 * (second - first)))
    found = regrets(everyone, np.array([[1.0, 1], [0, 1]]))
    np.testing.assert_allclose(found, [[share, 1 - share], [0, 1]])


def test_discounted_ridge_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    inputs, target = rng.normal(size=(20, 3)), rng.normal(size=20)
    ridge = DiscountedRidge.zeros((5.0,), 3)
    for row in range(20):
        ridge = ridge.plus(inputs[[row]], target[[row]], np.ones(1))
    roots = np.sqrt(0.5 ** (np.arange(20)[::-1] / 5))
    design = np.vstack([inputs * roots[:, None], 2 * np.eye(3)])
    expected = np.linalg.lstsq(design, np.append(target * roots, np.zeros(3)))[0]
    np.testing.assert_allclose(ridge.coefficients[0], expected)


def test_updates_end_where_a_fit_does_across_saving(tmp_path):
    scores, context, y, time, known = stream(30)
    X = views(scores, context)
    whole = fk.RegressionFusion(coverage=0.9).fit(X, y, time=time, known=known)
    model = fk.RegressionFusion(coverage=0.9)
    for rows in [known <= 25, *(known == now for now in range(26, known.max() + 1))]:
        fk.save(
            model.partial_fit(X[rows], y[rows], time=time[rows], known=known[rows]), tmp_path / "m"
        )
        model = fk.load(tmp_path / "m")
    np.testing.assert_allclose(model.predict(X), whole.predict(X), rtol=1e-6)
    np.testing.assert_allclose(model.predict_interval(X), whole.predict_interval(X), rtol=1e-6)


def test_held_out_forecasts_are_those_that_were_issued():
    scores, context, y, time, known = stream(30)
    X, seen = views(scores, context), known <= 20
    model = fk.RegressionFusion().fit(X[seen], y[seen], time=time[seen], known=known[seen])
    issued = as_issued(X, y, time, known)[time == 20]
    np.testing.assert_allclose(issued, model.predict(X[time == 20]), rtol=1e-6)


@pytest.mark.parametrize("longest", [3, 40])
def test_no_outcome_is_used_before_it_is_known(longest):
    scores, context, y, time, known = stream()
    X, known = views(scores, context), np.where(known - time == 3, time + longest, known)
    before, after = (as_issued(X, y + 9 * k * (known > 60), time, known) for k in (0, 1))
    np.testing.assert_allclose(before[time <= 60], after[time <= 60], rtol=1e-6)
    assert not np.allclose(before[time > 61], after[time > 61])


def test_state_does_not_grow_with_the_history(tmp_path):
    sizes = []
    for n_periods in (30, 150):
        scores, context, y, time, known = stream(n_periods)
        fk.save(
            fk.RegressionFusion().fit(views(scores, context), y, time=time, known=known),
            tmp_path / "m",
        )
        sizes.append((tmp_path / "m").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def test_each_series_trusts_its_own_view_even_if_it_is_new():
    scores, context, y, time, _ = stream(120, (1, 6, 6))
    is_new = (context["series"] == "c").to_numpy()
    scores[is_new] = scores[is_new, ::-1]
    X, model = views(scores, context), fk.RegressionFusion()
    for rows in ((time < 20) & ~is_new, (time >= 20) & (time < 100)):
        model.partial_fit(X[rows], y[rows], time=time[rows])
    test = is_new & (time >= 100)
    assert rmse(model.predict(X[test]), y[test]) < 0.7 * rmse(scores[test].mean(axis=1), y[test])


def test_a_view_may_start_late_pause_and_go_wild():
    scores, context, y, time, known = stream(deviations=(0.5, 4))
    scores[(time < 20) | ((time > 40) & (time < 50)), 0] = np.nan
    scores[time % 7 == 6, 1] += 2e30 * ~np.isnan(scores[time % 7 == 6, 0])
    issued = as_issued(views(scores, context), y, time, known)
    assert rmse(issued[time > 60], y[time > 60]) < 1


def test_intermittent_sales_get_their_mean_and_nothing_negative():
    rng = np.random.default_rng(0)
    y, scores = rng.poisson(0.2, 600), rng.uniform(0, 0.2, (600, 3))
    model = fk.RegressionFusion(coverage=0.9).fit(scores, y, time=np.arange(600) // 10)
    assert model.predict(scores).mean() == pytest.approx(0.2, abs=0.06)
    assert model.predict_interval(np.vstack([scores, np.zeros(3)])).min() >= 0


@pytest.mark.parametrize("is_timed", [False, True])
def test_classes_follow_a_change_of_the_best_view(is_timed):
    rng = np.random.default_rng(0)
    y, time = rng.integers(0, 2, 900), np.arange(900) // 10
    scores = fk.sigmoid(np.c_[4 * y - 2, np.zeros(900)] + rng.normal(size=(900, 2)))
    scores[300:] = scores[300:, ::-1]
    model = fk.ScoreFusion().fit(scores[:300], y[:300], time=time[:300] if is_timed else None)
    assert model.score(scores[800:], y[800:]) < 0.7
    model.partial_fit(scores[300:800], y[300:800], time=time[300:800])
    assert model.score(scores[800:], y[800:]) > 0.9


def test_one_update_barely_moves_a_model_fitted_without_times():
    scores, _, y, *_ = stream()
    model = fk.RegressionFusion().fit(scores[:600], y[:600])
    before = model.predict(scores[601:])
    assert (
        0 < rmse(model.partial_fit(scores[600:601], y[600:601]).predict(scores[601:]), before) < 0.1
    )


def test_numeric_context_still_counts_with_times():
    scores, _, y, time, _ = stream()
    heat = np.random.default_rng(1).uniform(-1, 1, len(y))
    X, y = views(scores, heat[:, None]), y + 8 * heat
    model = fk.RegressionFusion().fit(X[:600], y[:600], time=time[:600])
    assert rmse(model.predict(X[600:]), y[600:]) < 2


def test_prediction_uses_only_the_array_api():
    scores, _, y, time, _ = stream(20)
    scores[::5, 0] = np.nan
    model = fk.RegressionFusion(coverage=0.9).fit(scores, y, time=time)
    X = fk.Views(scores).replace(scores=ndx.asarray(scores[:, :, None]))
    fused = model.strategy_.fuse(X)
    np.testing.assert_allclose(fused.unwrap_numpy()[:, 0], model.predict(scores), rtol=1e-6)
    intervals = model.stages_[-1](X, fused).unwrap_numpy()[:, 0]
    np.testing.assert_allclose(intervals, model.predict_interval(scores), rtol=1e-6)
