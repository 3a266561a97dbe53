"""Rows, columns, views and classes stay matched, in any order and from any table."""

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fusionkit as fk
from helpers import make_features, make_scores

SCORES, Y = make_scores(150)
FRUIT = np.array(["pear", "apple", "fig"])
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


def test_an_index_with_two_readings_is_refused():
    frame = pd.DataFrame(SCORES[:, :, 0], columns=list("abc"))
    labels = pd.Series(Y == 0).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="by position.*by index"):
        fk.ScoreFusion().fit(frame, labels)
    with pytest.raises(ValueError, match="by position.*by index"):
        fk.Views({"a": frame["a"], "b": frame["b"][::-1]})
    wanted = fk.ScoreFusion().fit(frame, Y == 0).predict_proba(frame)
    by_name = fk.ScoreFusion().fit(frame.rename_axis("id"), labels.rename_axis("id"))
    by_position = fk.ScoreFusion().fit(frame, pd.Series(Y == 0, index=np.arange(150) * 3))
    for model in (by_name, by_position):
        np.testing.assert_allclose(model.predict_proba(frame), wanted)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_is_matched_by_column_name(library):
    columns = dict(zip("uvwxyz", make_features(Y)["a"].T))
    backwards = dict(reversed(columns.items()))
    for views in (None, {"left": ["u", "v"], "right": list("wxyz")}):
        model = fk.FusionClassifier(views=views).fit(library(columns), Y)
        reference = fk.FusionClassifier(views=views).fit(pd.DataFrame(columns), Y)
        wanted = reference.predict_proba(pd.DataFrame(columns))
        np.testing.assert_allclose(model.predict_proba(library(backwards)), wanted, atol=1e-9)
    frames = {v: library(dict(zip(FRUIT, SCORES[:, i].T))) for i, v in enumerate("abc")}
    model = fk.ScoreFusion("average").fit(frames, FRUIT[Y])
    frames["b"] = library(dict(zip(FRUIT[::-1], SCORES[:, 1, ::-1].T)))
    np.testing.assert_allclose(model.predict_proba(frames), SCORES.mean(axis=1)[:, [1, 2, 0]])


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("n_levels", [6, 60])
def test_categories_and_truth_values_are_features(library, n_levels, tmp_path):
    random = np.random.default_rng(0)
    level, flag = random.integers(n_levels, size=900), random.random(900) < 0.5
    columns = {"town": [f"t{n}" for n in level], "flag": flag, "noise": random.random(900)}
    X, y = fk.Views(features={"form": library(columns)}), (level % 3 == 0) & flag
    fk.save(fk.FusionClassifier().fit(X[:700], y[:700]), tmp_path / "model")
    model = fk.load(tmp_path / "model")
    assert model.score(X[700:], y[700:]) > 0.93
    strangers = library({"town": ["new", None], "flag": [True, False], "noise": [0.5, 0.5]})
    assert np.isfinite(model.predict_proba({"form": strangers})).all()


def test_free_text_needs_a_learner_that_reads_it():
    with pytest.raises(ValueError, match="'notes' has a column of text"):
        fk.FusionClassifier().fit({"notes": [f"note {row}" for row in range(150)]}, Y)


@pytest.mark.parametrize("spell", [str, int])
def test_class_weights_keyed_by_digits(spell):
    labels = np.array([spell(label) for label in Y])
    wanted = fk.ScoreFusion().fit(SCORES, Y, np.where(Y == 1, 9, 1)).predict_proba(SCORES)
    found = fk.ScoreFusion(class_weight={"1": 9}).fit(SCORES, labels).predict_proba(SCORES)
    np.testing.assert_allclose(found, wanted)
    with pytest.raises(ValueError, match="class_weight has '7'"):
        fk.ScoreFusion(class_weight={"7": 9}).fit(SCORES, labels)


@pytest.mark.parametrize("name", ["auto", "sslf", "weighted", "stacking", "product", "median"])
@pytest.mark.parametrize("seed", range(2))
def test_no_order_and_no_batch_changes_the_answer(name, seed):
    random = np.random.default_rng(seed)
    scores, y = make_scores(160, signal=1.0, seed=seed)
    scores[:, 0] = 30 * np.log(scores[:, 0])
    scores[::9, 1] = np.nan
    features = make_features(y, "ab", signal=1.0, seed=seed)
    X = fk.Views(scores, features, view_names=list("abc"))
    wanted = fk.ScoreFusion(name).fit(X[:120], y[:120]).predict_proba(X[120:])
    rows, views, classes = (random.permutation(n) for n in (120, 3, 3))
    X = fk.Views(
        scores[:, views][:, :, classes],
        {view: features[view][:, ::-1] for view in "ba"},
        view_names=np.array(list("abc"))[views],
    )
    model = fk.ScoreFusion(name).fit(X[rows], np.argsort(classes)[y[rows]])
    found = np.vstack([model.predict_proba(X[120:121]), model.predict_proba(X[121:])])
    np.testing.assert_allclose(found, wanted[:, classes], atol=2e-3)


IDS = pd.RangeIndex(1, 151)
WIDE = pd.DataFrame(SCORES[:, :, 0], index=IDS, columns=list("abc"))
MIXED = {"a": WIDE["a"].sample(frac=1, random_state=0), "b": WIDE["b"], "c": WIDE["c"]}
LABELS = pd.Series(Y == 0, index=IDS)
AMOUNTS = WIDE.sum(axis=1)
NUMBERS = np.arange(1, 151)


@pytest.mark.parametrize("plain", [np.asarray, list, pd.Series, pl.Series])
@pytest.mark.parametrize(
    "call",
    [
        lambda plain: fk.ScoreFusion().fit(MIXED, plain(Y == 0)),
        lambda plain: fk.ScoreFusion().fit(fk.Views(MIXED)[:90], plain(Y[:90] == 0)),
        lambda plain: fk.ScoreFusion().fit(MIXED, LABELS, plain(NUMBERS)),
        lambda plain: fk.ScoreFusion().fit(MIXED, LABELS, groups=plain(NUMBERS // 5)),
        lambda plain: fk.RegressionFusion().fit(MIXED, AMOUNTS, time=plain(NUMBERS)),
        lambda plain: fk.RegressionFusion().fit(MIXED, plain(AMOUNTS.to_numpy())),
        lambda plain: fk.RegressionFusion().fit(WIDE, AMOUNTS).partial_fit(MIXED, plain(NUMBERS)),
        lambda plain: fk.QuantileFusion(levels=[0.5]).fit(MIXED, plain(NUMBERS)),
        lambda plain: fk.ScoreFusion("average").fit(WIDE).score(MIXED, plain(Y == 0)),
        lambda plain: fk.FusionClassifier().fit(MIXED, plain(Y)),
        lambda plain: fk.compare(MIXED, plain(Y == 0)),
        lambda plain: fk.Views(MIXED, {"context": plain(NUMBERS)}),
        lambda plain: fk.Views({"first": plain(NUMBERS)} | MIXED),
        lambda plain: fk.ScoreFusion().fit(
            fk.Views({"a": WIDE["a"][50:], "b": WIDE["b"]}, join="outer"), plain(Y == 0)
        ),
    ],
)
def test_frames_in_different_orders_need_an_index_on_all_else(call, plain):
    with pytest.raises(ValueError, match="no index.*different orders"):
        call(plain)


def test_frames_in_different_orders_are_matched_to_indexed_labels():
    time = pd.Series(NUMBERS, IDS)
    for model, y in [(fk.ScoreFusion("average"), LABELS), (fk.RegressionFusion(), AMOUNTS)]:
        wanted = model.fit(WIDE, y, time).score(WIDE, y, time)
        assert model.fit(MIXED, y, time).score(MIXED, y, time) == pytest.approx(wanted, abs=1e-4)
        assert fk.compare(MIXED, y, ["average"], cv=2).scores["average"].shape[0] == 150
    assert model.partial_fit(MIXED, AMOUNTS, time=time).last_known_ >= 150


@pytest.mark.parametrize(
    "call",
    [
        lambda lazy: fk.RegressionFusion().fit(WIDE, AMOUNTS).predict(lazy),
        lambda lazy: fk.RegressionFusion().fit(lazy, AMOUNTS),
        lambda lazy: fk.FusionRegressor().fit(lazy, AMOUNTS),
        lambda lazy: fk.FusionClassifier(views={"left": ["a"]}).fit(lazy, Y),
        lambda lazy: fk.RegressionFusion().fit(SCORES, lazy),
        lambda lazy: fk.ScoreFusion().fit(WIDE, LABELS, groups=lazy),
        lambda lazy: fk.Views({"a": lazy}),
        lambda lazy: fk.Views(SCORES, {"context": lazy}),
    ],
)
def test_a_lazy_table_is_not_taken_for_a_bare_array(call):
    frame = dask.dataframe.from_pandas(WIDE, npartitions=2)
    for lazy in (frame, frame["a"], pl.from_pandas(WIDE).lazy()):
        with pytest.raises(ValueError, match="lazy table.*compute.*collect"):
            call(lazy)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (fk.ScoreFusion("average"), Y == 0),
        (fk.RegressionFusion("average"), NUMBERS),
        (fk.QuantileFusion("average", levels=[0.5]), NUMBERS),
        (fk.FusionRegressor("average"), NUMBERS),
        (fk.FusionClassifier("average", views={"left": ["c"], "right": ["a"]}), Y),
    ],
)
def test_the_columns_of_a_table_are_recorded(library, model, y, tmp_path):
    fk.save(model.fit(library(WIDE.to_dict("list")), y), tmp_path / "model")
    loaded = fk.load(tmp_path / "model")
    assert (loaded.feature_names_in_.tolist(), loaded.n_features_in_) == (list("abc"), 3)
    if getattr(model, "views", None) is None:
        assert len(model.predict(WIDE.to_numpy())) == 150
        assert not hasattr(model.fit(pd.DataFrame(WIDE.to_numpy()), y), "feature_names_in_")
