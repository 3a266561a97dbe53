"""Copies of a row are held out together. Rows that are equal by chance are not."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import KFold

import fusionkit as fk
from helpers import labels_of, make_scores

RANDOM = np.random.default_rng(0)
ROWS = np.tile(np.arange(30), 4)


@pytest.mark.parametrize(
    ("distinct", "n_units"),
    [
        (RANDOM.normal(size=(30, 1)), 30),
        (RANDOM.integers(256, size=(30, 20)), 30),
        (sparse.csr_array(RANDOM.random((30, 200)) < 0.1), 30),
        (np.arange(30)[:, None], 120),
        (np.eye(30), 120),
        (np.column_stack([np.arange(30) % 5 / 7, np.arange(30) // 5 / 3]), 120),
    ],
    ids=["measured", "pixels", "words", "levels", "one-hot", "scaled levels"],
)
def test_what_counts_as_a_copy(distinct, n_units):
    X = fk.Views(features={"view": distinct[ROWS]})
    assert len(set(labels_of(X, ROWS % 2).units)) == n_units


def test_equal_rows_with_different_labels_are_no_copies():
    X = fk.Views(features={"view": RANDOM.normal(size=(30, 3))[ROWS]})
    assert len(set(labels_of(X, np.arange(120) // 60).units)) == 120


def test_a_copy_joins_the_groups_that_hold_it():
    X = fk.Views(features={"view": RANDOM.normal(size=(11, 3))[[*range(11), 0]]})
    units = labels_of(X, [0, 1] * 5 + [1, 0], groups=np.arange(12) // 2).units
    assert len(set(units)) == 5
    assert units[0] == units[10]


@pytest.mark.parametrize("cv", [4, KFold(4)])
def test_copies_show_no_skill_under_any_splitter(cv):
    rows = np.r_[np.arange(80), RANDOM.integers(80, size=80)]
    X, y = fk.Views(features={"noise": RANDOM.normal(size=(80, 9))[rows]}), rows % 2
    result = fk.compare(X, y, ["average"], cv=cv, leave_out=False)
    assert result.metrics["average"]["accuracy"] < 0.68


@pytest.mark.parametrize("learner", ["neighbors", "kernel-ridge"])
def test_a_table_of_categories_can_be_learned(learner):
    cells = RANDOM.integers(3, size=(700, 3))
    y = RANDOM.integers(2, size=(3, 3, 3))[tuple(cells.T)]
    model = fk.FusionClassifier(learner=learner).fit(cells[:500], y[:500])
    assert model.score(cells[500:], y[500:]) > 0.95


def test_auto_learns_from_a_category_beside_useless_scores():
    level = RANDOM.integers(6, size=300)
    X = fk.Views(make_scores(300, n_classes=2, signal=0)[0], {"site": level})
    assert fk.ScoreFusion().fit(X[:150], level[:150] % 2).score(X[150:], level[150:] % 2) > 0.95
