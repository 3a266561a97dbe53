"""The rank association against Wilcoxon's test, and against shuffled labels."""

import numpy as np
import pytest
from scipy import stats

import fusionkit as fk


def test_one_column_is_the_rank_sum_test():
    random = np.random.default_rng(0)
    truth = random.random((80, 1)) < 0.3
    scores = np.exp(3 * random.normal(size=truth.shape) + truth)
    z = stats.ranksums(scores[truth], scores[~truth]).statistic
    # Wilcoxon's variance divides by one row less.
    assert fk.rank_association(scores, truth) == pytest.approx(z * np.sqrt(80 / 79))
    assert fk.rank_association(-scores, truth) == pytest.approx(-z * np.sqrt(80 / 79))


def test_it_is_standard_under_shuffled_labels_with_mirrored_columns_and_gaps():
    random = np.random.default_rng(0)
    yes = random.random(60)
    scores, truth = np.column_stack([1 - yes, yes]), np.eye(2)[random.integers(2, size=60)]
    scores[:10], scores[10:15, 0] = np.nan, np.nan
    found = [fk.rank_association(scores, random.permutation(truth)) for _ in range(400)]
    assert np.mean(found) == pytest.approx(0, abs=0.15)
    assert np.std(found) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_scores_that_say_nothing_give_zero(value):
    assert fk.rank_association(np.full((6, 2), value), np.eye(2)[[0, 1] * 3]) == 0
