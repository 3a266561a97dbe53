import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fusionkit as fk

VOTES = pd.DataFrame(
    {"<a>": ["x", "x", "y", "y"], "b": ["x", None, "y", "x"], "idle": None}, list("pqrs")
)


def test_with_all_labels_it_counts():
    table = fk.ScoreFusion().fit(VOTES).judge_table(VOTES, ["x", "y", "y", "y"])
    assert table.counts.tolist() == [4, 3, 0]
    np.testing.assert_allclose(table.accuracy, [3 / 4, 2 / 3, np.nan])
    np.testing.assert_allclose(table.confusion[0], [[1, 0], [1 / 3, 2 / 3]])
    np.testing.assert_allclose(
        table.interval[0], stats.binomtest(3, 4).proportion_ci(method="wilson")
    )
    assert "agreement" not in str(table)
    assert "&lt;a&gt;" in table._repr_html_()


def test_some_labels_are_matched_by_item():
    model = fk.ScoreFusion().fit(VOTES)
    table = model.judge_table(VOTES, pd.Series({"s": "x", "q": "y"}))
    by_position = model.judge_table(VOTES, [None, "y", np.nan, "x"])
    np.testing.assert_array_equal(table.accuracy, by_position.accuracy)
    assert "2 of 4 items and from agreement" in str(table)
    with pytest.raises(ValueError, match="y holds 'z'"):
        model.judge_table(VOTES, ["x", "z", None, None])


def test_doubt_widens_the_interval_enough_to_cover():
    """Three judges of two classes are the hardest case that agreement can settle."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        accuracy, y = rng.uniform(0.6, 0.9, 3), rng.integers(2, size=(2000, 1))
        votes = np.where(rng.random((2000, 3)) < accuracy, y, 1 - y)
        model = fk.ScoreFusion().fit(votes)
        low, high = model.judge_table(votes).interval.T
        assert np.all(high - low > np.ptp(model.judge_table(votes, y).interval, axis=1))
        covered.append((low < accuracy) & (accuracy < high))
    assert np.mean(covered) >= 0.9
