"""Scores and labels as people have them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import fusionkit as fk
from helpers import held_out_accuracy, make_scores


@pytest.mark.parametrize("name", ["auto", "average", "sslf"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_mixed_scales(name, n_classes):
    scores, y = make_scores(600, 4, n_classes, signal=1.0)
    scores = scores[:, :, 1] if n_classes == 2 else scores
    mixed = scores.copy()
    mixed[:, 1] = 4000 * special.logit(scores[:, 1])
    mixed[:, 2] = 50 - np.log(scores[:, 2])
    mixed[:, 3] = 1 - scores[:, 3]
    clean, found = (held_out_accuracy(fk.ScoreFusion(name), S, y) for S in (scores, mixed))
    assert found > clean - 0.03


@pytest.mark.parametrize("labels", [["no", "yes"], [-1, 1], [0, 3], [False, True]])
def test_any_label_type(labels):
    scores, y = make_scores(n_classes=2)
    wanted = np.array(labels)[fk.ScoreFusion().fit(scores, y).predict(scores)]
    found = fk.ScoreFusion().fit(scores, np.array(labels)[y]).predict(scores)
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", ["auto", "sslf", "stacking"])
def test_a_class_without_labelled_rows_keeps_its_column(name):
    scores, y = make_scores(n_classes=4)
    model = fk.ScoreFusion(name).fit(scores[y != 1], y[y != 1])
    assert list(model.classes_) == [0, 1, 2, 3]
    assert model.predict_proba(scores).shape == (200, 4)
    assert model.score(scores[y != 1], y[y != 1]) > 0.8


@pytest.mark.parametrize("name", ["auto", "average", "sslf", "median"])
@pytest.mark.parametrize("in_training", [True, False])
def test_the_other_views_decide_where_one_is_missing(name, in_training):
    scores, y = make_scores(800)
    gappy = scores.copy()
    gappy[1::2, 0] = np.nan
    gappy[::6, 0] = np.nan if in_training else gappy[::6, 0]
    without = held_out_accuracy(fk.ScoreFusion(name), scores[:, 1:], y)
    assert held_out_accuracy(fk.ScoreFusion(name), gappy, y) > without - 0.03


def test_a_row_with_no_view_is_named():
    scores, y = make_scores(3000)
    model = fk.ScoreFusion().fit(scores[:99], y[:99])
    scores[2345] = np.nan
    with pytest.raises(ValueError, match="missing .* row 2345"):
        model.predict(scores)


def test_data_frames_are_matched_by_name():
    scores, y = make_scores()
    names, index = np.array(["pear", "apple", "fig"]), [f"row {i}" for i in range(200)]
    frames = {view: pd.DataFrame(scores[:, v], index, names) for v, view in enumerate("abc")}
    labels = pd.Series(names[y], index).sample(frac=1, random_state=0)
    model = fk.ScoreFusion().fit(frames, labels)
    assert model.score(frames, labels) == np.mean(model.predict(frames) == names[y]) > 0.85
    shuffled = {"c": frames["c"].iloc[:, ::-1], "a": frames["a"].iloc[::-1], "b": frames["b"]}
    np.testing.assert_allclose(model.predict_proba(shuffled), model.predict_proba(frames))
    with pytest.raises(ValueError, match="missing 'b'; unexpected 'z'"):
        model.predict({"a": frames["a"], "z": frames["b"], "c": frames["c"]})
    wide = pd.DataFrame(scores[:, :, 0], columns=list("abc"))
    model.fit(wide, y == 0)
    np.testing.assert_allclose(model.predict_proba(wide[list("cab")]), model.predict_proba(wide))


@pytest.mark.parametrize("name", ["auto", "sslf"])
def test_multiple_labels_with_one_empty(name):
    random = np.random.default_rng(0)
    Y = random.random((400, 4)) < [0.5, 0.3, 0.1, 0]
    scores = special.expit(2 * Y[:, None] - 1 + random.normal(size=(400, 3, 4)))
    model = fk.ScoreFusion(name).fit(scores[:200], Y[:200])
    proba = model.predict_proba(scores[200:])
    assert average_precision_score(Y[200:, :3], proba[:, :3]) > 0.93
    np.testing.assert_array_equal(model.predict(scores[200:]), proba > 0.5)
    assert proba[:, 3].mean() < 0.1


def test_weights():
    scores, y = make_scores(400, signal=0.7)

    def fitted(rows=slice(None), sample_weight=None, **params):
        return (
            fk.ScoreFusion(**params).fit(scores[rows], y[rows], sample_weight).predict_proba(scores)
        )

    by_class = fitted(class_weight={0: 8, 1: 1, 2: 1})
    assert by_class[:, 0].mean() > fitted()[:, 0].mean() + 0.1
    np.testing.assert_allclose(fitted(sample_weight=np.where(y == 0, 8, 1)), by_class)
    np.testing.assert_allclose(fitted(sample_weight=np.arange(400) < 150), fitted(slice(150)))
    np.testing.assert_allclose(fitted(sample_weight=np.full(400, 1 / 400)), fitted(), atol=1e-4)


def test_single_precision_and_ten_rows():
    scores, y = make_scores()
    single, double = (fk.ScoreFusion().fit(S[:10], y[:10]) for S in (np.float32(scores), scores))
    np.testing.assert_allclose(
        single.predict_proba(scores), double.predict_proba(scores), atol=1e-3
    )
    assert double.score(scores, y) > fk.ScoreFusion("average").fit(scores).score(scores, y) - 0.05


def test_normalizers_against_their_definitions():
    scores, y = make_scores(500, 1)
    margins, truth = 30 * np.log(scores), np.eye(3)[y].ravel()
    flat = margins.ravel()
    wanted = {
        "z-score": stats.zscore(flat),
        "min-max": (flat - flat.min()) / np.ptp(flat),
        "rank": (stats.rankdata(flat) - 0.5) / flat.size,
        "isotonic": IsotonicRegression().fit_transform(flat, truth),
        "platt": LogisticRegression(C=1e6)
        .fit(flat[:, None], truth)
        .predict_proba(flat[:, None])[:, 1],
        "temperature": special.softmax(margins / 20, axis=2).ravel(),  # The true one, by design.
    }
    for name, values in wanted.items():
        found = fk.create("normalizer", name).fit(margins, y).transform(margins).ravel()
        tolerance = {"platt": 0.01, "temperature": 0.05}.get(name, 1e-9)
        np.testing.assert_allclose(found, values, atol=tolerance, err_msg=name)
        model = fk.ScoreFusion("average", normalizer=name).fit(margins[:, :, 1], y == 1)
        assert average_precision_score(y == 1, model.predict_proba(margins[:, :, 1])[:, 1]) > 0.7


def test_groups_must_not_be_the_classes():
    scores, y = make_scores()
    with pytest.raises(ValueError, match="within a single group"):
        fk.ScoreFusion().fit(scores, y, groups=y)
