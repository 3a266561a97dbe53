"""The default: the views and a few experts built on them, under one regularised pool."""

from __future__ import annotations

import itertools
from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.spaces import features_or_scores
from fusionkit_plugins.strategies.auto import experts
from fusionkit_plugins.strategies.auto.gaps import GapFiller
from fusionkit_plugins.strategies.auto.predictor import (
    Expert,
    Inputs,
    Predictor,
    credit_of,
    with_experts,
)
from fusionkit_plugins.strategies.auto.screening import screen
from fusionkit_plugins.strategies.auto.upgrades import from_version_1
from fusionkit_plugins.weighters.pool import most_rows

_LEAST_ROWS = 50
_JOINT_ROWS = 12_000
_LEAST_SHARE = 0.5
"""An expert stays if it earns this much of an equal share of the weight."""


@fk.component
class Automatic(fk.Strategy):
    """Pools the views with experts that know where a sample stands among the labelled ones.

    1. Views that know no more than chance are left out, and gaps are filled from the others.
    2. Experts are fitted: a learner on all the scores, another on all the features, and votes of
       the nearest labelled rows, in each view and in all together.
    3. The weighter combines the views with the experts' held-out scores. Experts that earn little
       weight are dropped.
    4. Rows given as unlabelled are drawn a little towards their neighbours on a graph.

    Parameters
    ----------
    weighter
        Combines the views and the experts.
    score_learner, feature_learner
        The experts on all the scores, and on all the features. None leaves one out.
    vote_learner
        The expert on each feature view, or without features on each view's scores. Or None.
    graph
        Joins the unlabelled rows to each other and to the labelled ones. Or None.
    """

    needs_labels = True
    needs_probabilities = True
    gives_probabilities = True
    handles_missing = True

    weighter: Any = "pool"
    score_learner: Any = attrs.Factory(
        lambda: fk.create("learner", "kernel-ridge", exact_rows=2_500, n_landmarks=256)
    )
    feature_learner: Any = "kernel-ridge"
    vote_learner: Any = "neighbors"
    graph: Any = "knn-gaussian"

    predictor_: Predictor

    records = (Predictor, Inputs, GapFiller, Expert)
    state_version = 2
    upgrade_from_1 = staticmethod(from_version_1)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        rows, y = y.sample(most_rows(X))
        X, names = X if len(rows) == len(X) else X[rows], X.names
        values = y.task.to_additive(X.scores)
        skill = screen(values, y)
        inputs = Inputs(y.task, np.flatnonzero(skill), GapFiller.fit(values))
        X, trained = inputs(X), []
        if len(y) >= _LEAST_ROWS:
            trained = experts.on_features(self, X, y)[0] + experts.on_scores(self, X, y)
        members = with_experts(X, [scores for _, scores in trained])
        weighter = self.fit_part("weighter", members, y)
        share = weighter.full_weights(members[:1000]).mean(axis=(0, 2))
        is_useful = share[len(inputs.kept) :] >= _LEAST_SHARE / len(share)
        if not is_useful.all():
            trained = list(itertools.compress(trained, is_useful))
            weighter = self.fit_part("weighter", with_experts(X, [s for _, s in trained]), y)
        kept = [expert for expert, _ in trained]
        self.predictor_ = Predictor(
            inputs, kept, weighter, credit_of(kept, names, inputs.kept, skill)
        )

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self.predictor_.predict(X)

    def weights(self, X: fk.Views) -> np.ndarray:
        """Each view's share of the evidence, |weight × log score|, that went into each result."""
        return self.predictor_.weights(X)

    def fit_jointly(self, X: fk.Views, y: fk.Labels | None, unlabeled: fk.Views) -> np.ndarray:
        fused, task = super().fit_jointly(X, y, unlabeled), self.task_
        is_large = len(X) + len(unlabeled) > _JOINT_ROWS or X.scores[0].size > experts.MAX_WIDTH
        if y is None or self.graph is None or is_large:
            return fused
        both = features_or_scores(self.predictor_.inputs(X.join(unlabeled)), task)
        affinity = self.fit_part("graph", both).affinity_[len(X) :]
        totals = affinity.sum(axis=1)[:, None] + 1e-300
        nearby = affinity @ np.vstack([y.positive, fused]) / totals
        pull = 0.2 * len(unlabeled) / len(both)
        own, theirs = task.to_additive(fused), task.to_additive(0.02 + 0.96 * nearby)
        return task.from_additive((1 - pull) * own + pull * theirs)
