"""Metrics, sets, fewer views, many labels and sample submissions on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fusionkit as fk

RANDOM = np.random.default_rng(0)
IDS = pd.Index([f"r{row}" for row in range(300)], name="id")
TRUTH = (RANDOM.random((300, 3)) < 0.3).astype(int)
NOISE = np.array([1.0, 1.2, 9.0])[:, None]
SCORES = 1 / (1 + np.exp(1 - 2 * TRUTH[:, None] + NOISE * RANDOM.normal(size=(300, 3, 3))))
TAGS = ["sea", "dog", "sun"]
FUSE = "fuse a.csv b.csv c.csv --labels y.csv -s stacking --no-summary"
MANY = "--labels tags.csv --target sea --target dog --target sun -s stacking"


@pytest.fixture(autouse=True)
def _files(cli):
    for view, name in enumerate("abc"):
        pd.DataFrame({"score": SCORES[:, view, 0]}, IDS).to_csv(f"{name}.csv")
        pd.DataFrame(SCORES[:, view], IDS, TAGS).to_csv(f"{name}_tags.csv")
    pd.DataFrame({"y": TRUTH[:, 0]}, IDS)[:200].to_csv("y.csv")
    pd.DataFrame(TRUTH, IDS, TAGS)[:200].to_csv("tags.csv")


def read(name="out.csv"):
    return pd.read_csv(name, index_col="id", keep_default_na=False)


def sample(rows=IDS[:249:-1], **columns):
    pd.DataFrame(columns, rows).to_csv("sample.csv")


def test_a_metric_sets_and_weights_give_the_librarys_result(cli):
    requests = "--metric specificity --set metric.sensitivity=0.9 --coverage 0.9 --class-weight 1=2"
    cli(f"{FUSE} {requests} -o out.csv --save model")
    metric = fk.create("metric", "specificity", sensitivity=0.9)
    model = fk.ScoreFusion("stacking", metric=metric, coverage=0.9, class_weight={1: 2})
    model.fit(SCORES[:200, :, 0], TRUTH[:200, 0])
    out, new = read(), SCORES[200:, :, 0]
    np.testing.assert_allclose(out["p_1"], model.predict_proba(new)[:, 1], atol=1e-6)
    assert list(out["predicted"]) == list(model.predict(new)) != list(out["p_1"] > 0.5)
    assert list(out["set"]) == ["|".join(np.array(["0", "1"])[s]) for s in model.predict_set(new)]
    assert cli("show model").strip() == str(fk.load("model").summary()).strip()


@pytest.mark.parametrize("weights", ["1", "1=x", "2=1", "1=2 1=3", "balanced 1=2", "1=-1"])
def test_bad_class_weights(cli, weights):
    assert "class" in cli(f"{FUSE} --class-weight {weights}", status=1)


def test_apply_needs_only_the_used_files_or_columns(cli):
    assert "needs 'a', 'b'" in cli(f"{FUSE} --max-views 2 -o out.csv --save model")
    assert cli("apply model b.csv a.csv") == cli("apply model a.csv b.csv c.csv")
    assert "missing 'b'" in cli("apply model a.csv c.csv", status=1)
    assert "unexpected 'd'" in cli("apply model a.csv b.csv d=c.csv", status=1)
    wide = pd.DataFrame(SCORES[..., 0], IDS, ["svm", "net", "knn"])
    wide.to_csv("all.csv")
    wide[["net", "svm"]].to_csv("some.csv")
    cli("fuse all.csv --labels y.csv -s stacking --no-summary --max-views 2 --save wide")
    assert cli("apply wide some.csv") == cli("apply wide all.csv") == cli("apply model a.csv b.csv")


def test_apply_needs_only_the_used_features(cli):
    files = "--features a_tags.csv b_tags.csv c_tags.csv"
    cli(f"fuse --labels y.csv -s stacking --no-summary --max-views 1 --save model {files}")
    (used,) = fk.load("model").used_views_
    assert cli(f"apply model --features {used}.csv") == cli(f"apply model {files}")


def test_many_labels(cli):
    files = "a_tags.csv b_tags.csv c_tags.csv"
    cli(f"fuse {files} {MANY} --folds 2 -o out.csv --save model")
    model = fk.ScoreFusion("stacking").fit(SCORES[:200][..., [1, 0, 2]], TRUTH[:200, [1, 0, 2]])
    expected = model.predict_proba(SCORES[200:][..., [1, 0, 2]])
    np.testing.assert_allclose(read()[["p_dog", "p_sea", "p_sun"]], expected, atol=1e-6)
    assert list(read()["predicted"]) == ["|".join(np.sort(TAGS)[row > 0.5]) for row in expected]
    sample(sun=0.5, sea=0.5, dog=0.5)
    cli(f"apply model {files} --like sample.csv -o like.csv")
    np.testing.assert_allclose(read("like.csv")["sea"], read()["p_sea"][:49:-1])
    assert "p_sea" in cli(f"fuse {MANY} --no-summary --features {files}")
    assert "added" not in cli(f"compare {files} {MANY} --folds 2 --no-contributions")


def test_unclear_labels_are_refused(cli):
    two = "--labels tags.csv --target dog --target sea"
    assert "a score for each of the labels" in cli(f"fuse a.csv b.csv {two}", status=1)
    assert "twice" in cli(f"fuse a_tags.csv {two} --target dog", status=1)
    for cell, message in [(2, "must hold 0 and 1"), ("", "are empty in 'sea'")]:
        tags = read("tags.csv").astype(object)
        tags.loc["r0", "sea"] = cell
        tags.to_csv("tags.csv")
        assert message in cli(f"fuse a_tags.csv b_tags.csv {MANY}", status=1)


@pytest.mark.parametrize(
    ("columns", "flags", "sources"),
    [
        ({"y": 0.5}, "", ["p_1"]),
        ({"y": 0}, "--fill y predicted", ["predicted"]),
        ({"y": 0}, "--fill y p_1", ["p_1"]),
        ({"class_1": 0, "class_0": 1}, "", ["p_1", "p_0"]),
    ],
)
def test_like(cli, columns, flags, sources):
    sample(**columns)
    cli(f"{FUSE} -o out.csv")
    cli(f"{FUSE} --like sample.csv {flags} -o like.csv")
    expected = read().loc[IDS[:249:-1], sources].set_axis(list(columns), axis=1)
    pd.testing.assert_frame_equal(read("like.csv"), expected)


def test_like_with_words_for_classes(cli):
    read("y.csv").replace({0: "ham", 1: "spam"}).to_csv("y.csv")
    sample(kind="ham", part="public")
    cli(f"{FUSE} --like sample.csv --fill part keep -o like.csv")
    assert set(read("like.csv")["kind"]) == {"ham", "spam"}
    assert set(read("like.csv")["part"]) == {"public"}
    sample(kind=0.5)
    assert "--fill kind p_spam" in cli(f"{FUSE} --like sample.csv", status=1)


def test_like_refuses(cli):
    sample(y=0)
    assert "--fill y predicted" in cli(f"{FUSE} --like sample.csv", status=1)
    assert "also an input" in cli(f"{FUSE} --like sample.csv -o sample.csv", status=1)
    sample(IDS[199:], y=0.5)
    assert "'r199'" in cli(f"{FUSE} --like sample.csv", status=1)
    pd.DataFrame({"y": [0.5] * 100}).to_csv("sample.csv", index=False)
    assert "--by-position" in cli(f"{FUSE} --like sample.csv", status=1)
    assert len(cli(f"{FUSE} --like sample.csv --by-position").splitlines()) == 101


@pytest.mark.parametrize("step", ["fusionkit.tables.formats._as_text", "numpy.savez"])
def test_a_failed_write_leaves_both_files(cli, monkeypatch, step):
    def fail(*args, **more):
        raise OSError("No space left")

    for name in ("model", "out.csv"):
        Path(name).write_text("earlier")
    monkeypatch.setattr(step, fail)
    cli(f"{FUSE} -o out.csv --save model", status=1)
    assert Path("model").read_text() == Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".draft*"))
