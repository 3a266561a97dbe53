"""The default: the views and a few experts built on them, under one regularised pool."""

from __future__ import annotations

import itertools
import math
from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins import experts, gaps
from fusionkit_plugins.evidence import to_evidence, to_probabilities, with_evidence
from fusionkit_plugins.experts import Expert, Opinion
from fusionkit_plugins.learners.kernel_ridge import KernelRidge
from fusionkit_plugins.weighters.fixed import shares
from fusionkit_plugins.weighters.pool import most_rows

_MAX_WIDTH = 5_000
_LEAST_ROWS = 50
_FEW_ROWS, _FEW_CELLS = 2_500, 10_000_000
_FEATURE_VOTE_ROWS = 6_000
_JOINT_ROWS = 12_000
_LEAST_SHARE = 0.5
"""An expert stays if it earns this much of an equal share of the weight."""
_ALL_SCORES, _SCORES_OF = "all the log scores", "the log scores of view {}"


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
    score_learner: Any = attrs.Factory(lambda: KernelRidge(exact_rows=2_500, n_landmarks=256))
    feature_learner: Any = "kernel-ridge"
    vote_learner: Any = "neighbors"
    graph: Any = "knn-gaussian"

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        rows, y = y.sample(most_rows(X))
        X = X if len(rows) == len(X) else X[rows]
        self.multilabel_, self.features_ = y.multilabel, X.feature_views
        evidence = to_evidence(X.scores, y.multilabel)
        self.skill_ = experts.screen(evidence, y)
        self.kept_ = np.flatnonzero(self.skill_)
        self.mean_, self.covariance_ = gaps.moments(evidence)
        del evidence
        X, opinions = self._complete(X), []
        if len(y) >= _LEAST_ROWS:
            opinions = self._train_on_features(X, y) + self._train_on_scores(X, y)
        self.weighter_ = self.fit_part("weighter", panel := experts.panel(X, opinions), y)
        share = self.weighter_.full_weights(panel[:1000]).mean(axis=(0, 2))
        is_useful = share[len(self.kept_) :] >= _LEAST_SHARE / len(share)
        if not is_useful.all():
            opinions = list(itertools.compress(opinions, is_useful))
            self.weighter_ = self.fit_part("weighter", experts.panel(X, opinions), y)
        self.experts_ = [expert for expert, _ in opinions]

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self.weighter_.prior(self._consult(X))

    def fit_jointly(self, X: fk.Views, y: fk.Labels | None, unlabeled: fk.Views) -> np.ndarray:
        fused = super().fit_jointly(X, y, unlabeled)
        is_large = len(X) + len(unlabeled) > _JOINT_ROWS or X.scores[0].size > _MAX_WIDTH
        if y is None or self.graph is None or is_large:
            return fused
        views = self.features_ or [_ALL_SCORES]
        both = self._with_score_spaces(self._complete(X.join(unlabeled)), views).only(views)
        affinity = self.fit_part("graph", both).affinity_[len(X) :]
        totals = affinity.sum(axis=1)[:, None] + 1e-300
        nearby = affinity @ np.vstack([y.positive, fused]) / totals
        pull = 0.2 * len(unlabeled) / len(both)
        own, theirs = (to_evidence(p, y.multilabel) for p in (fused, 0.02 + 0.96 * nearby))
        return to_probabilities((1 - pull) * own + pull * theirs, y.multilabel)

    def weights(self, X: fk.Views) -> np.ndarray:
        """Each view's share of the evidence, |weight × log score|, that went into each result.

        An expert on one view counts for that view, and the others for all, in proportion to skill.
        """
        panel, alone = self._consult(X), np.eye(len(X.names))
        evidence = np.abs(to_evidence(panel.scores, self.multilabel_))
        owners: dict[Any, np.ndarray] = {(name,): row for name, row in zip(X.names, alone)}
        owners |= {(_SCORES_OF.format(view),): alone[view] for view in self.kept_}
        credit = [owners.get(tuple(views), shares(self.skill_)) for _, views in self.experts_]
        by_view = np.transpose([*alone[self.kept_], *credit])
        credited = by_view @ (self.weighter_.full_weights(panel) * evidence) + 1e-300
        return shares(np.where(np.isnan(X.scores), 0, credited), axis=1)

    def _train_on_features(self, X: fk.Views, y: fk.Labels) -> list[Opinion]:
        """Each view's voters also show whether the view knows anything."""
        if not self.features_:
            return []
        rows, sample = y.sample(_FEATURE_VOTE_ROWS)
        voters = self._experts("vote_learner", *([name] for name in self.features_))
        votes = experts.train(voters, X if len(rows) == len(X) else X[rows], sample)
        if votes:
            evidence = np.log(np.stack([scores for _, scores in votes], axis=1) + 1e-6)
            votes = list(itertools.compress(votes, experts.screen(evidence, sample)))
            self.features_ = [name for (_, [name]), _ in votes]
        votes = votes if len(rows) == len(X) else []
        together = self._experts("feature_learner", self.features_)
        if len(votes) > 1:
            together += self._experts("vote_learner", self.features_)
        return votes + experts.train(together, X, y)

    def _train_on_scores(self, X: fk.Views, y: fk.Labels) -> list[Opinion]:
        if X.scores[0].size > _MAX_WIDTH:
            return []
        planned, spaces = self._experts("score_learner", [_ALL_SCORES]), [_ALL_SCORES]
        if not self.features_ and len(y) <= _FEW_ROWS and X.scores.size <= _FEW_CELLS:
            spaces += [_SCORES_OF.format(view) for view in self.kept_ if len(self.kept_) > 1]
            planned += self._experts("vote_learner", *([space] for space in spaces))
        return experts.train(planned, self._with_score_spaces(X, spaces), y)

    def _experts(self, part: str, *view_lists: list[str]) -> list[Expert]:
        return [(self.part(part), views) for views in view_lists if getattr(self, part) is not None]

    def _consult(self, X: fk.Views) -> fk.Views:
        X, wanted = self._complete(X), [name for _, views in self.experts_ for name in views]
        return experts.panel(X, experts.ask(self.experts_, self._with_score_spaces(X, wanted)))

    def _complete(self, X: fk.Views) -> fk.Views:
        """The kept views alone, with no gaps."""
        scores = X.scores
        if math.isnan(scores.max()):
            evidence = to_evidence(scores, self.multilabel_)
            expected = gaps.fill(evidence, self.mean_, self.covariance_)
            scores = np.where(
                np.isnan(scores), to_probabilities(expected, self.multilabel_), scores
            )
        if len(self.kept_) == scores.shape[1]:
            return X if scores is X.scores else X.replace(scores=scores)
        return X.replace(scores=scores[:, self.kept_], view_names=[X.names[v] for v in self.kept_])

    def _with_score_spaces(self, X: fk.Views, wanted: list[str]) -> fk.Views:
        """``X`` with its log scores as further feature views, as far as they are wanted."""
        if not (wanted := [name for name in wanted if name not in self.features_]):
            return X
        evidence = to_evidence(X.scores, self.multilabel_)
        spaces = {_ALL_SCORES: evidence}
        if wanted != [_ALL_SCORES]:
            spaces |= {_SCORES_OF.format(v): evidence[:, i] for i, v in enumerate(self.kept_)}
        return with_evidence(X, spaces)
