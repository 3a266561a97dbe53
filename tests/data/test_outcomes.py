"""One outcome in several rows, against values that are equal by chance."""

import numpy as np
import pytest

import fusionkit as fk

SERIES, CUTOFF, STEP = (a.ravel() for a in np.mgrid[:8, :60, 1:5])
WALKS = 100 + np.random.default_rng(0).normal(size=(8, 65)).cumsum(axis=1)


def read(y, **options):
    X = fk.Views(np.random.default_rng(1).normal(size=(len(y), 2)))
    return fk.create("task", "regression").read(X, y, **options)


def test_an_outcome_of_several_horizons_is_known_after_its_last_row():
    y = read(WALKS[SERIES, CUTOFF + STEP], time=CUTOFF)
    np.testing.assert_array_equal(np.ceil(y.known), np.minimum(CUTOFF + STEP, 60))


def test_known_is_taken_at_its_word():
    y = read(WALKS[SERIES, CUTOFF + STEP], time=CUTOFF, known=CUTOFF + 1)
    np.testing.assert_array_equal(y.known, CUTOFF + 1)


@pytest.mark.parametrize("options", [{}, {"time": CUTOFF}])
def test_no_fold_trains_on_an_outcome_that_it_tests(options):
    y = read(WALKS[SERIES, CUTOFF + STEP], **options)
    for train, test in [*y.folds(), *y.splits()]:
        assert not np.isin(y.truth[test], y.truth[train]).any()


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.poisson(300, n),
        lambda random, n: np.log(random.integers(1, 200, n)),
        lambda random, n: random.normal(50, 10, n).round(1),
        lambda random, n: random.gamma(2, 2, n) * (random.random(n) < 0.3),
        lambda random, n: random.normal(size=n + 1).cumsum()[np.cumsum(random.random(n) < 0.1)],
    ],
    ids=["counts", "logarithms", "rounded", "intermittent", "sticky"],
)
def test_values_that_repeat_by_chance_or_persist_are_left_alone(draw):
    for seed in range(10):
        values = draw(np.random.default_rng(seed), 1000)
        assert read(values).copies is None
        np.testing.assert_allclose(read(values, time=np.arange(1, 1001)).known, np.arange(1, 1001))


def test_the_date_forecast_for_is_not_taken_for_the_time_of_issue():
    outcomes, due = WALKS[SERIES, CUTOFF + STEP], CUTOFF + STEP
    with pytest.raises(ValueError, match="known="):
        read(outcomes, time=due)
    np.testing.assert_allclose(read(outcomes, time=due, known=due).known, due)


@pytest.mark.parametrize(("time", "known"), [(CUTOFF + STEP, CUTOFF), (CUTOFF, STEP)])
def test_no_outcome_is_known_before_its_forecast(time, known):
    with pytest.raises(ValueError, match="known is before time"):
        read(WALKS[SERIES, CUTOFF + STEP], time=time, known=known)
