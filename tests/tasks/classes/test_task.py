"""Tasks, and scores in the order of the classes."""

import numpy as np
import pytest
from scipy import optimize

import fusionkit as fk
from helpers import labels_of, make_scores


@pytest.mark.parametrize("many", [False, True])
def test_the_link_inverts_the_scale_and_the_loss_has_its_gradient(many):
    scores, y = make_scores(20)
    labels = labels_of(scores, scores[:, 0] > 0.3 if many else y)
    task = labels.task
    np.testing.assert_allclose(task.from_additive(task.to_additive(scores)), scores)
    np.testing.assert_allclose(task.from_outcomes(task.to_outcomes(scores)), scores)
    loss, start = fk.objective_of(None, labels), task.to_additive(scores[:, 1]).T
    slopes = optimize.approx_fprime(start.ravel(), lambda z: loss(z.reshape(start.shape))[0])
    np.testing.assert_allclose(loss(start)[1].ravel(), slopes, atol=1e-5)


def test_a_mismatch_names_the_task_and_the_component():
    class OneLabel(fk.Strategy):
        tasks = ("classification",)

        def fuse(self, X):
            return X.scores.mean(axis=1)

    scores, _ = make_scores()
    with pytest.raises(ValueError, match="task is multilabel.*OneLabel serves only classification"):
        fk.ScoreFusion(OneLabel()).fit(scores, scores[:, 0] > 0.3)


def test_a_component_fitted_directly_follows_the_named_columns():
    scores, y = make_scores(signal=3)
    scores[:, 1:] = make_scores(signal=0, seed=1)[0][:, 1:]
    names = np.array(["pear", "apple", "fig"])
    X = fk.Views(scores, classes=names)
    weighter = fk.create("weighter", "best-view").fit(X, names[y])
    np.testing.assert_allclose(weighter.prior(X), scores[:, 0])


@pytest.mark.parametrize("name", ["pool", "greedy", "local-competence", "lp-beta"])
def test_one_score_reaches_components_as_two_real_classes(name):
    scores, y = make_scores(n_classes=2)
    one, two = (fk.create("weighter", name).fit(S, y) for S in (scores[:, :, 1], scores))
    assert one.task_.name == "classification"
    np.testing.assert_allclose(one.prior(scores[:, :, 1]), two.prior(fk.Views(scores)), atol=1e-3)
