"""The default: the views and a few experts built on them, under one regularised pool."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins import gaps
from fusionkit_plugins.evidence import score_space, skill, to_evidence, to_probabilities
from fusionkit_plugins.learners.kernel_ridge import KernelRidge
from fusionkit_plugins.weighters.fixed import shares

_MAX_ROWS, _MAX_CELLS, _MAX_WIDTH = 100_000, 100_000_000, 5_000
_LEAST_ROWS = 50
_FEW_ROWS, _FEW_CELLS = 2_500, 10_000_000
_FEATURE_VOTE_ROWS = 6_000
_JOINT_ROWS = 12_000
_LEAST_SKILL = 2.5
_LEAST_SHARE = 0.5
"""An expert stays if it earns this much of an equal share of the weight."""
_ALL = "all"

Expert = tuple[fk.Learner, str, list[Any]]
"""A learner; whether it reads ``"scores"`` or ``"features"``; and which of those views."""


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
        rows, y = y.sample(min(_MAX_ROWS, _MAX_CELLS // X.scores[0].size))
        X = X if len(rows) == len(X) else X[rows]
        self.multilabel_ = y.multilabel
        evidence = to_evidence(X.scores, y.multilabel)
        self.skill_ = skill(evidence, y)
        self.kept_ = np.flatnonzero(_is_skilled(self.skill_))
        self.mean_, self.covariance_ = gaps.moments(evidence)
        del evidence
        scores = self._complete(X)
        is_few = len(y) <= _FEW_ROWS and scores.size <= _FEW_CELLS
        self.features_, fitted = X.feature_views, []
        if len(y) >= _LEAST_ROWS:
            fitted = self._feature_experts(X, y) + self._score_experts(X, scores, y, is_few)
        self.weighter_ = self.fit_part("weighter", panel := _panel(X, scores, fitted), y)
        share = self.weighter_.full_weights(panel[:1000]).mean(axis=(0, 2))
        is_useful = share[len(self.kept_) :] >= _LEAST_SHARE / len(share)
        if not is_useful.all():
            fitted = [pair for pair, useful in zip(fitted, is_useful) if useful]
            self.weighter_ = self.fit_part("weighter", _panel(X, scores, fitted), y)
        self.experts_ = [expert for expert, _ in fitted]

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self.weighter_.prior(self._consult(X))

    def fit_jointly(self, X: fk.Views, y: fk.Labels | None, unlabeled: fk.Views) -> np.ndarray:
        fused = super().fit_jointly(X, y, unlabeled)
        is_large = len(X) + len(unlabeled) > _JOINT_ROWS or X.scores[0].size > _MAX_WIDTH
        if y is None or self.graph is None or is_large:
            return fused
        both = X.join(unlabeled)
        places = both.only(self.features_) if self.features_ else self._space(both, None, [_ALL])
        affinity = self.fit_part("graph", places).affinity_[len(X) :]
        nearby = (
            affinity @ np.vstack([y.positive, fused]) / (affinity.sum(axis=1) + 1e-300)[:, None]
        )
        pull = 0.2 * len(unlabeled) / len(both)
        own, theirs = (to_evidence(p, y.multilabel) for p in (fused, 0.02 + 0.96 * nearby))
        return to_probabilities((1 - pull) * own + pull * theirs, y.multilabel)

    def weights(self, X: fk.Views) -> np.ndarray:
        """Each view's share of the evidence, |weight × log score|, that went into each result.

        An expert on one view counts for that view, and the others for all, in proportion to skill.
        """
        panel = self._consult(X)
        force = self.weighter_.full_weights(panel) * abs(
            to_evidence(panel.scores, self.multilabel_)
        )
        by_skill = np.zeros(len(X.names))
        by_skill[self.kept_] = shares(np.maximum(self.skill_[self.kept_], 0))
        alone = np.eye(len(X.names))
        credit = list(alone[self.kept_])
        for _, source, views in self.experts_:
            known = X.names if source == "features" else list(range(len(X.names)))
            is_single = len(views) == 1 and views[0] in known
            credit.append(alone[known.index(views[0])] if is_single else by_skill)
        credited = np.transpose(credit) @ force + 1e-300
        return shares(np.where(np.isnan(X.scores), 0, credited), axis=1)

    def _feature_experts(self, X: fk.Views, y: fk.Labels) -> list[tuple[Expert, np.ndarray]]:
        """Each view's voters also show whether the view knows anything."""
        if not self.features_:
            return []
        fitted = []
        if self.vote_learner is not None:
            rows, sample = y.sample(_FEATURE_VOTE_ROWS)
            some = X if len(rows) == len(X) else X[rows]
            each = [("vote_learner", [name]) for name in self.features_]
            votes = self._fit_experts("features", each, some, sample)
            is_kept = _is_skilled(skill(np.log(np.stack([v for _, v in votes], 1) + 1e-6), sample))
            self.features_ = [name for name, kept in zip(self.features_, is_kept) if kept]
            if some is X:
                fitted = [pair for pair, kept in zip(votes, is_kept) if kept]
        together = ["feature_learner"] + ["vote_learner"] * (len(fitted) > 1)
        return fitted + self._fit_experts("features", [(p, self.features_) for p in together], X, y)

    def _score_experts(
        self, X: fk.Views, scores: np.ndarray, y: fk.Labels, is_few: bool
    ) -> list[tuple[Expert, np.ndarray]]:
        if scores[0].size > _MAX_WIDTH:
            return []
        plan: list[tuple[str, list[Any]]] = [("score_learner", [_ALL])]
        if is_few and not self.features_:
            spaces = [*self.kept_.tolist(), _ALL] if len(self.kept_) > 1 else [_ALL]
            plan += [("vote_learner", [space]) for space in spaces]
        return self._fit_experts("scores", plan, self._space(X, scores, [v for _, [v] in plan]), y)

    def _fit_experts(
        self, source: str, plan: list[tuple[str, list[Any]]], X: fk.Views, y: fk.Labels
    ) -> list[tuple[Expert, np.ndarray]]:
        """Each planned expert, with its held-out scores."""
        plan = [(part, views) for part, views in plan if getattr(self, part) is not None]
        results = list(fk.map_jobs(_fit, [(self.part(p), X.only(views), y) for p, views in plan]))
        return [((learner, source, v), held) for (_, v), (learner, held) in zip(plan, results)]

    def _complete(self, X: fk.Views) -> np.ndarray:
        """The kept views' scores, with no gaps."""
        scores = X.scores
        if math.isnan(scores.max()):
            expected = gaps.fill(
                to_evidence(scores, self.multilabel_), self.mean_, self.covariance_
            )
            scores = np.where(
                np.isnan(scores), to_probabilities(expected, self.multilabel_), scores
            )
        return scores if len(self.kept_) == scores.shape[1] else scores[:, self.kept_]

    def _space(self, X: fk.Views, scores: np.ndarray | None, spaces: list[Any]) -> fk.Views:
        """The rows placed by their scores: those of all the kept views, or of one by its number."""
        evidence = to_evidence(self._complete(X) if scores is None else scores, self.multilabel_)
        place = {view: number for number, view in enumerate(self.kept_.tolist())}
        return score_space(X, {s: evidence if s == _ALL else evidence[:, place[s]] for s in spaces})

    def _consult(self, X: fk.Views) -> fk.Views:
        scores, sources = self._complete(X), {"features": X}
        if spaces := [views[0] for _, source, views in self.experts_ if source == "scores"]:
            sources["scores"] = self._space(X, scores, spaces)
        said = [(e, e[0].predict(sources[e[1]].only(e[2]))) for e in self.experts_]
        return _panel(X, scores, said)


def _fit(learner: fk.Learner, X: fk.Views, y: fk.Labels) -> tuple[fk.Learner, np.ndarray]:
    return learner, learner.fit_held_out(X, y)


def _panel(X: fk.Views, scores: np.ndarray, said: list[tuple[Expert, np.ndarray]]) -> fk.Views:
    """The views, followed by the experts as further views."""
    if said:
        scores = np.concatenate([scores, *(opinion[:, None] for _, opinion in said)], axis=1)
    return X.replace(scores=scores, view_names=None)


def _is_skilled(statistics: np.ndarray) -> np.ndarray:
    """With few rows no view may be significant, so one must also be well behind the best to go."""
    return statistics >= min(_LEAST_SKILL, statistics.max() / 2, statistics.max())
