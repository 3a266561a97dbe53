import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import fusionkit as fk
from helpers import make_views

X, Y = make_views(60)
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fusion"


def rewrite(path, change=lambda text: text, **more):
    arrays = dict(np.load(path))
    arrays["manifest"] = np.frombuffer(change(arrays["manifest"].tobytes().decode()).encode(), "u1")
    with path.open("wb") as file:
        np.savez(file, **arrays | more)


def test_estimators_come_back_identical(path):
    table = pd.DataFrame(X.features["a"], columns=list("uvwxyz"))
    square = fk.Views(X.scores, distances={"a": cdist(table, table)})
    learners = {"a": RandomForestClassifier(5), "b": CalibratedClassifierCV(SVC()), "c": "svm"}
    for model, rows in [
        (fk.ScoreFusion(class_weight={"x": 2}), X),
        (fk.ScoreFusion("sslf", normalizer="platt"), square),
        (fk.FusionClassifier(views={"left": table.columns[:3], "right": slice("x", "z")}), table),
        (fk.FusionClassifier(learner=learners, cv=KFold(3)), X.only(X.names)),
    ]:
        fk.save(model.fit(rows, np.array(["x", "y", "z"], object)[Y]), path)
        for method in ("predict", "predict_proba", "fusion_weights"):
            np.testing.assert_array_equal(
                *(getattr(m, method)(rows) for m in (model, fk.load(path)))
            )


@pytest.mark.parametrize("name", ["scores", "features"])
def test_format_1_still_opens(name):
    given = json.loads((FIXTURES / "format-1.json").read_text())
    features = {view: np.array(rows) for view, rows in given["features"].items()}
    rows = fk.Views(np.array(given["scores"]) if name == "scores" else None, features)
    found = fk.load(FIXTURES / f"format-1-{name}.fusion").predict_proba(rows)
    np.testing.assert_allclose(found, given["probabilities"][name], atol=1e-9)


def test_an_unsafe_learner_is_refused_and_the_earlier_file_stays(path):
    learner = make_pipeline(FunctionTransformer(os.fspath), LogisticRegression())
    path.write_text("earlier")
    with pytest.raises(fk.ModelFileError, match="model.learner can't be saved safely.*fspath"):
        fk.save(fk.FusionClassifier(learner=learner), path)
    assert path.read_text() == "earlier"
    fk.save(fk.FusionClassifier(learner=learner), path, trusted=[f"{os.name}.fspath"])
    with pytest.raises(fk.ModelFileError, match="fspath.*not listed in trusted="):
        fk.load(path)


def test_a_file_cannot_bring_code(path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (path.with_name("ran"),)

    for change, arrays in [
        (str, {"0": np.array([Payload()])}),
        (lambda t: t.replace("score-fusion", "os.system"), {}),
    ]:
        fk.save(fk.ScoreFusion().fit(X, Y), path)
        rewrite(path, change, **arrays)
        with pytest.raises(fk.ModelFileError, match="damaged"):
            fk.load(path)
    assert not path.with_name("ran").exists()


def test_newer_and_damaged_files(path):
    fk.save(fk.ScoreFusion().fit(X, Y), path)
    whole = path.read_bytes()
    rewrite(path, lambda text: text.replace('"format": 1', '"format": 99'))
    with pytest.raises(fk.ModelFileError, match="format 99.*Upgrade"):
        fk.load(path)
    middle = len(whole) // 2
    for damaged in (
        b"",
        b"id,score",
        whole[:middle],
        whole[:middle] + bytes(200) + whole[middle + 200 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(fk.ModelFileError, match="damaged, or not a fusionkit model"):
            fk.load(path)
