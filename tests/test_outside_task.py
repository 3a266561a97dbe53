"""A task from outside the package fits, compares, saves and loads, with no edit to the core."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fusionkit as fk
from helpers import onnx_session


class Shares(fk.Task):
    """Fractions, such as click rates, which add up as log odds."""

    name = "shares"
    served_by = ("regression",)

    def metrics(self, y):
        return ["rmse", "mae"]

    def to_additive(self, scores):
        return special.logit(scores)

    def from_additive(self, values):
        return special.expit(values)


class AdditiveMean(fk.Strategy):
    tasks = ("shares",)

    def fuse(self, X):
        return self.task_.from_additive(self.task_.to_additive(X.scores).mean(axis=1))


@pytest.fixture(autouse=True)
def registered(fresh_registry):
    fk.register("task", "shares", Shares)
    fk.register("strategy", "additive-mean", AdditiveMean)


@pytest.fixture
def shares():
    random = np.random.default_rng(0)
    logits = random.normal(size=300)
    return special.expit(logits[:, None] + random.normal(size=(300, 4))), special.expit(logits)


def test_it_is_listed_beside_the_others():
    assert {"classification", "ranking", "regression", "shares"} <= set(fk.available("task"))


def test_its_own_strategy_works_on_its_scale(shares):
    model = fk.Fusion("additive-mean", task="shares").fit(*shares)
    np.testing.assert_allclose(model.predict([[0.5, 0.5, 0.1, 0.9]]), [0.5])
    np.testing.assert_allclose(model.predict([[0.5, 0.5, 0.9, 0.9]]), [0.75])  # Odds of 3.


def test_it_is_served_by_the_components_of_the_task_that_it_names(shares):
    X, y = shares
    np.testing.assert_allclose(
        fk.Fusion("median", task="shares").fit(X, y).predict(X), np.median(X, 1)
    )
    with pytest.raises(ValueError, match="The task is shares, and the strategy Vote serves only"):
        fk.Fusion("vote", task="shares").fit(X, y)


def test_the_default_strategy_serves_it(shares):
    X, y = shares
    X[:, 0] = X[::-1, 0]
    found = fk.Fusion(task="shares").fit(X[:200], y[:200]).predict(X[200:])
    assert np.abs(found - y[200:]).mean() < np.abs(X.mean(axis=1) - y)[200:].mean()


def test_it_is_compared(shares):
    result = fk.compare(*shares, strategies=["additive-mean", "average"], task="shares")
    assert result.is_gain


def test_it_is_saved_and_loaded(shares, tmp_path):
    X, y = shares
    model = fk.Fusion("additive-mean", task="shares").fit(X, y)
    fk.save(model, tmp_path / "model.fusion")
    loaded = fk.load(tmp_path / "model.fusion")
    assert isinstance(loaded.task_, Shares)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_it_has_the_command_line(shares, cli):
    X, y = shares
    table = pd.DataFrame(X, columns=list("abcd")).assign(target=np.where(y.cumsum() < 100, y, None))
    table.rename_axis("id").to_csv("shares.csv")
    cli("fuse shares.csv --task shares --target target --strategy median -o fused.csv")
    fused = pd.read_csv("fused.csv", index_col="id")
    np.testing.assert_allclose(fused.iloc[:, 0], np.median(X[fused.index], axis=1), atol=1e-6)


def test_two_tasks_that_claim_a_target_are_not_chosen_between(shares, monkeypatch):
    monkeypatch.setattr(Shares, "matches", lambda self, y: True)
    with pytest.raises(ValueError, match="may pose regression or shares"):
        fk.compare(*shares)


@pytest.mark.parametrize("name", ["pool", "gate", "auto"])
def test_the_default_weighters_serve_it(shares, name):
    X, y = shares
    X = fk.Views(X, {"context": np.arange(len(y)) % 7})
    chosen = name if name == "auto" else fk.create("strategy", "weighted", weighter=name)
    found = fk.Fusion(chosen, task="shares").fit(X[:200], y[:200]).predict(X[200:])
    errors = special.logit(found) - special.logit(y[200:])
    assert errors.std() < 0.6  # The mean of four views has 0.5, and one view 1.


def test_an_outcome_off_the_additive_scale_is_named(shares):
    scores, y = shares
    y[2] = 0
    with pytest.raises(ValueError, match="y holds 0, which has no finite value"):
        fk.Fusion("auto", task="shares").fit(scores, y)


def test_it_exports_if_written_in_the_array_api(shares, monkeypatch, tmp_path):
    monkeypatch.setattr(Shares, "to_additive", lambda _, s: fk.namespace(s).log(s / (1 - s)))
    monkeypatch.setattr(Shares, "from_additive", lambda _, values: fk.sigmoid(values))
    model = fk.Fusion("auto", task="shares").fit(*shares)
    fk.export(model, path := tmp_path / "model.onnx")
    (found,) = onnx_session(path).run(None, {"scores": shares[0]})
    np.testing.assert_allclose(found, model.predict(shares[0]), atol=1e-6)
