import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fusionkit as fk
from fusionkit.tasks.classes.judges import tabulate_judges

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


def test_the_interval_follows_the_curvature_of_the_likelihood():
    """The judge's accuracy is the one unknown, and other evidence is right four times in five."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=20_000)
    votes, other = (np.where(rng.random(len(y)) < a, y, 1 - y) for a in (0.7, 0.8))
    prior = np.where(votes == other, 0.8, 0.2)
    right = 0.7 * prior / (likelihood := 0.7 * prior + 0.3 * (1 - prior))
    probabilities = np.where(votes[:, None] == [0, 1], right[:, None], 1 - right[:, None])
    table = tabulate_judges([votes[:, None]], probabilities, np.full(len(y), -1), ["a"], [0, 1])
    information = np.sum(((2 * prior - 1) / likelihood) ** 2)
    assert np.ptp(table.interval) == pytest.approx(2 * 1.96 / np.sqrt(information), rel=0.02)
