"""What a column means and how rows are joined: the right reading, or a refusal with its flag."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import fusionkit as fk

N = 120
RNG = np.random.default_rng(3)
Y = RNG.integers(2, size=N)
MARGINS = 2 * (2 * Y[:, None] - 1) + 2 * RNG.normal(size=(N, 2))
P = expit(MARGINS)
PETS, IDS = np.array(["cat", "dog"]), [f"r{row}" for row in range(N)]
SHUFFLE = RNG.permutation(N)
SAID, SURE = PETS[(P > 0.5).astype(int)], np.maximum(P, 1 - P)


@pytest.fixture(autouse=True)
def _labels(cli):
    save("labels.csv", {"id": IDS, "label": PETS[Y]})


def save(name, columns, rows=slice(None)):
    pd.DataFrame(columns).iloc[rows].to_csv(name, index=False)


def save_views(columns_of, rows=slice(None), suffix=""):
    for view, name in enumerate("ab"):
        save(f"{name}{suffix}.csv", columns_of(view), rows)


def read(**options):
    return fk.read_dataset(["a.csv", "b.csv"], **{"labels": "labels.csv"} | options)


def dog_scores(data):
    return data.X.scores if data.X.scores.ndim == 2 else data.X.scores[:, :, 1]


def pair(view, cat, dog):
    return {cat: 1 - P[:, view], dog: P[:, view]}


def test_a_margin_is_mirrored_as_at_fit_whatever_the_batch():
    def columns(view):
        return {"id": IDS} | (pair(1, "cat", "dog") if view else {"cat_score": -MARGINS[:, 0]})

    save_views(columns)
    row = np.flatnonzero((MARGINS[:, 0] > -1) & (MARGINS[:, 0] < 0))[0]
    save_views(columns, [row], "_new")
    data = read()
    alone = fk.read_new_rows(data, ["a_new.csv", "b_new.csv"])
    np.testing.assert_array_equal(alone.X.scores[0], data.X.scores[row])
    np.testing.assert_allclose(data.X.scores[:, 0, 1], MARGINS[:, 0])


def test_a_renamed_column_must_say_its_class():
    save_views(lambda v: {"id": IDS, "p_cat": 1 - P[:, v]})
    save_views(lambda v: {"id": IDS, "output": 1 - P[:, v]}, suffix="_new")
    data, new = read(), ["a_new.csv", "b_new.csv"]
    assert data.X.classes == ["dog", "cat"]
    with pytest.raises(ValueError, match="--positive"):
        fk.read_new_rows(data, new)
    np.testing.assert_array_equal(
        fk.read_new_rows(data, new, positive="cat").X.scores, data.X.scores
    )


NUMBERS, TRUTH = np.arange(1, N + 1), PETS[Y]
TOOLS = {
    "h2o": lambda v: {"predict": SAID[:, v], **pair(v, "cat", "dog"), "y": TRUTH},
    "autogluon": lambda v: {**pair(v, "cat", "dog"), "y": TRUTH},
    "mlr3": lambda v: (
        {"row_ids": NUMBERS, "y": TRUTH, "response": SAID[:, v]} | pair(v, "prob.cat", "prob.dog")
    ),
    "caret": lambda v: (
        {"pred": SAID[:, v], "y": TRUTH, **pair(v, "cat", "dog")}
        | {"rowIndex": NUMBERS, "mtry": 2, "Resample": "Fold1"}
    ),
    "tidymodels": lambda v: (
        {"id": "Fold1", **pair(v, ".pred_cat", ".pred_dog")}
        | {".row": NUMBERS, ".pred_class": SAID[:, v], "y": TRUTH}
    ),
    "pycaret": lambda v: (
        {"y": TRUTH, "prediction_label": SAID[:, v]} | {"prediction_score": SURE[:, v]}
    ),
    "weka": lambda v: (
        {"inst#": NUMBERS, "y": TRUTH, "prediction": SURE[:, v]}
        | {"predicted": np.where(SAID[:, v] == "cat", "1:cat", "2:dog")}
    ),
}
NEEDED = {
    "tidymodels": ("--id", {"id_column": ".row"}),
    "pycaret": ("--confidence", {"confidence": ["prediction_label", "prediction_score"]}),
    "weka": ("--confidence", {"confidence": ["predicted", "prediction"]}),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_other_tools_files(tool):
    save_views(TOOLS[tool])
    flag, options = NEEDED.get(tool, (None, {}))
    if flag:
        with pytest.raises(ValueError, match=flag):
            read(labels=None, target="y")
    data = read(labels=None, target="y", **options)
    np.testing.assert_allclose(dog_scores(data), P, atol=1e-12)
    again = fk.read_new_rows(data, ["b.csv", "a.csv"])
    np.testing.assert_array_equal(again.X.scores, data.X.scores)


@pytest.mark.parametrize("key", ["id", "rowIndex"])
def test_repeats_of_a_cross_validation_are_averaged(key):
    save_views(
        lambda v: {key: np.tile(SHUFFLE, 2), "y": np.tile(Y, 2), "p": np.r_[P[:, v], P[:, v] / 2]}
    )
    with pytest.raises(ValueError, match="--repeats"):
        read(labels=None, target="y")
    data = read(labels=None, target="y", id_column=key, repeats=True)
    np.testing.assert_allclose(data.X.scores, 0.75 * P)


def test_votes_are_one_number_for_each_view():
    save_views(lambda v: {"id": IDS, "label": SAID[:, v]})
    X = read().X
    np.testing.assert_array_equal(np.array(X.words)[X.scores.astype(int)], SAID)


def test_numbered_columns_may_be_runs():
    save("all.csv", {"y": Y, "net_0": P[:, 0], "net_1": P[:, 1]})
    with pytest.raises(ValueError, match="--classes.*--positive"):
        fk.read_dataset("all.csv", target="y")
    np.testing.assert_allclose(fk.read_dataset("all.csv", target="y", positive=1).X.scores, P)


def test_one_file_mixes_views_of_one_and_two_columns():
    save("all.csv", {"y": Y, **pair(0, "a_0", "a_1"), "b": P[:, 1]})
    np.testing.assert_allclose(dog_scores(fk.read_dataset("all.csv", target="y")), P)


def test_a_column_beside_whole_number_scores_may_be_a_class():
    save_views(lambda v: {"id": IDS, "cat": SHUFFLE, "dog": SHUFFLE[::-1], "emu": NUMBERS % 7})
    with pytest.raises(ValueError, match="'emu'.*--classes"):
        read()
    assert read(classes=["cat", "dog", "emu"]).X.scores.shape == (N, 2, 3)


def test_na_is_a_class_where_it_has_a_column():
    save("labels.csv", {"id": IDS, "label": np.array(["EU", "NA"])[Y]})
    save_views(lambda v: {"id": IDS, **pair(v, "EU", "NA")})
    assert list(read().y) == list(np.array(["EU", "NA"])[Y])


def test_labels_without_a_header_keep_their_first_row():
    Path("labels.csv").write_text(Path("labels.csv").read_text().partition("\n")[2])
    save_views(lambda v: {"id": IDS, "p": P[:, v]})
    assert list(read().y) == list(TRUTH)


def test_a_fractional_target_means_regression():
    save("all.csv", {"size": P[:, 0], "price": P[:, 1]})
    data = fk.read_dataset(features="all.csv", target="price")
    assert data.origin.task == "regression"
    np.testing.assert_allclose(data.y, P[:, 1])


def test_keys_of_several_columns_and_in_any_place():
    keys = {"site": NUMBERS // 10, "visit": NUMBERS % 10}
    for key, options in [(keys, {"id_column": list(keys)}), ({"path": IDS}, {})]:
        save("a.csv", {"p": P[:, 0], **key, "y": Y})
        save("b.csv", {"p": P[:, 1], **key}, SHUFFLE)
        np.testing.assert_allclose(read(labels=None, target="y", **options).X.scores, P)
        if options:
            with pytest.raises(ValueError, match="--id.*--by-position"):
                read(labels=None, target="y")


def test_features_are_kept_whatever_their_names_and_types():
    columns = {"y": SHUFFLE % 7, "key": SHUFFLE % 5, "flag": P[:, 0] > 0.5, "pet": SAID[:, 1]}
    pd.DataFrame({"id": IDS} | columns).to_parquet("f.parquet")
    data = fk.read_dataset(features="f.parquet", labels="labels.csv")
    assert (data.origin.features, data.origin.categorical) == ({"f": list(columns)}, {"f": ["pet"]})


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (lambda v: {"p": Y / 2 + 0.1}, "function of the label"),
        (lambda v: {"p": P[:, v], "label": TRUTH[SHUFFLE]}, "differs from the labels"),
        (lambda v: {"p": P[SHUFFLE, v]}, "better than chance"),
    ],
)
def test_the_command_stops_where_the_labels_disagree(cli, columns, cause):
    save_views(lambda v: {"id": IDS} | columns(v))
    line = "fuse a.csv b.csv --labels labels.csv -s average"
    assert cause in cli(line, status=1)
    cli(line, "--trust")


@pytest.mark.parametrize("values", [P, 100 * MARGINS])
def test_apply_refuses_another_scale(cli, values):
    save_views(lambda v: {"id": IDS, "s": MARGINS[:, v]})
    cli("fuse a.csv b.csv --labels labels.csv -s average --save m.fusion")
    save_views(lambda v: {"id": IDS, "s": values[:, v]})
    assert "scale has changed" in cli("apply m.fusion a.csv b.csv", status=1)


def test_a_rule_runs_without_labels(cli):
    save_views(lambda v: {"id": IDS, **pair(v, "p_cat", "p_dog")})
    fused = pd.read_csv(io.StringIO(cli("fuse a.csv b.csv -s average")))
    np.testing.assert_allclose(fused["p_dog"], P.mean(axis=1), atol=1e-6)


def test_the_account_names_every_column():
    save_views(lambda v: {"id": IDS, "p": P[:, v], "fold": NUMBERS % 5})
    assert read().account[0] == (
        "a.csv: 120 rows; key: 'id'; scores for class 'dog': 'p'; set aside (not needed): 'fold'"
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_order_and_no_route_changes_the_answer(cli, seed):
    rng, classes = np.random.default_rng(seed), np.array(["ash", "elm", "oak"])
    y = rng.integers(3, size=N)
    scores = softmax(2 * np.eye(3)[y][:, None] + rng.normal(size=(N, 3, 3)), axis=2)
    wanted = fk.ScoreFusion("product").fit(scores[:80], classes[y[:80]]).predict_proba(scores[80:])
    save("labels.csv", {"id": IDS, "label": classes[y]}, rng.permutation(80))
    for view, name in enumerate("abc"):
        table = pd.DataFrame(scores[:, view], columns=classes).assign(id=IDS)
        table.iloc[rng.permutation(N), rng.permutation(4)].to_csv(f"{name}.csv", index=False)
    files = [" ".join(rng.permutation(["a.csv", "b.csv", "c.csv"])) for _ in range(2)]
    fuse = f"fuse {files[0]} --labels labels.csv -s product --save m.fusion"
    for line in (fuse, f"{fuse} --test {files[1]}", f"apply m.fusion {files[1]}"):
        found = pd.read_csv(io.StringIO(cli(line)), index_col="id").loc[IDS[80:]]
        np.testing.assert_allclose(found.iloc[:, 1:], wanted, atol=1e-6)


def test_one_new_row_makes_no_key_of_its_predicted_label():
    save_views(TOOLS["h2o"])
    data, row = read(labels=None, target="y"), np.flatnonzero(SAID[:, 0] != SAID[:, 1])[0]
    save_views(TOOLS["h2o"], [row])
    alone = fk.read_new_rows(data, ["a.csv", "b.csv"])
    np.testing.assert_array_equal(alone.X.scores, data.X.scores[[row]])


def test_a_header_may_be_spelled_like_a_class():
    save("labels.csv", {"id": IDS, "y": np.array(["n", "y"])[Y]})
    save_views(lambda v: {"id": IDS, "p": P[:, v]})
    assert list(read().y == "y") == list(Y == 1)


@pytest.mark.parametrize("scores", [P, MARGINS], ids=["probabilities", "margins"])
def test_a_library_model_mirrors_a_column_as_it_was_fitted(scores):
    model = fk.ScoreFusion("average").fit(fk.Views(scores, view_names=["a", "b"]), TRUTH)
    dog = 0.25 if scores is P else -0.75
    save_views(lambda v: {"id": ["new"], "cat_score": [0.75]})
    assert fk.read_new_rows(model, ["a.csv", "b.csv"]).X.scores.tolist() == [[dog, dog]]


def test_a_lone_column_is_completed_only_if_the_model_shows_how():
    X = fk.Views(np.stack([1 - P, P], axis=2), view_names=["a", "b"])
    save_views(lambda v: {"id": ["new"], "dog": [0.75]})
    new = fk.read_new_rows(fk.ScoreFusion("average").fit(X, TRUTH), ["a.csv", "b.csv"])
    assert new.X.scores.tolist() == [[[0.25, 0.75]] * 2]
    ranked = fk.ScoreFusion("average", normalizer="rank").fit(X, TRUTH)
    with pytest.raises(ValueError, match="Give both columns"):
        fk.read_new_rows(ranked, ["a.csv", "b.csv"])


@pytest.mark.parametrize("n_moved", [N // 4, N])
def test_labels_under_another_name_are_checked_against_the_join(n_moved):
    save_views(lambda v: {"obs": TRUTH, "pred": SAID[:, v]} | pair(v, "cat", "dog"))
    save("labels.csv", {"label": TRUTH})
    assert list(read().y) == list(TRUTH)
    save("labels.csv", {"label": np.r_[np.roll(TRUTH[:n_moved], 1), TRUTH[n_moved:]]})
    with pytest.raises(ValueError, match="'obs' differs from the labels") as stop:
        read()
    assert "'pred'" not in str(stop.value)


def test_the_command_stops_on_a_view_scored_on_its_training_rows(cli):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    honest = expit(2 * y[:, None] - 1 + 1.5 * rng.normal(size=(600, 2)))
    honest[:300, 0] = np.abs(y[:300] - rng.uniform(0, 0.02, 300))
    save_views(lambda v: {"id": range(600), "p": honest[:, v]})
    save("labels.csv", {"id": range(300), "label": y[:300]})
    line = "fuse a.csv b.csv --labels labels.csv -s average -o out.csv"
    assert "'a' looks scored on its own training rows" in cli(line, status=1)
    assert not Path("out.csv").exists()
    cli(line, "--trust")
    assert len(pd.read_csv("out.csv")) == 300


@pytest.mark.parametrize("positive", PETS)
def test_compare_reports_ap_for_the_positive_class(cli, positive):
    save_views(lambda v: {"id": IDS} | pair(v, "cat", "dog"))
    printed = cli("compare a.csv b.csv --labels labels.csv -s average --positive", positive)
    assert f"class {positive}" in printed


def test_a_flag_settles_a_first_row(cli):
    Path("a.csv").write_text("1,0\n0.25,0.75\n0.5,0.5\n")
    Path("b.csv").write_text("0.9,0.1\n0.25,0.75\n0.5,0.5\n")
    line = "fuse a.csv b.csv -s average"
    assert "--no-header a.csv" in cli(line, status=1)
    assert len(cli(f"{line} --no-header a.csv").splitlines()) == 4
    assert "a.csv has 2 rows" in cli(f"{line} --header a.csv", status=1)
