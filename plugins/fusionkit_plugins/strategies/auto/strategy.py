"""The default: the views under a gate, with whichever experts help."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.learners.kernel_ridge import KernelRidge
from fusionkit_plugins.learners.neighbors import Neighbors
from fusionkit_plugins.pooling.gaps import GapFiller, MeanFiller
from fusionkit_plugins.pooling.linear import Linear
from fusionkit_plugins.pooling.predictor import Blend, Expert, Inputs, Predictor
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.strategies.auto import experts
from fusionkit_plugins.strategies.auto.screening import screen
from fusionkit_plugins.strategies.auto.trials import Trials
from fusionkit_plugins.strategies.weighted import Weighted
from fusionkit_plugins.upgrades.auto import auto_from_1
from fusionkit_plugins.weighters.listwise import Listwise
from fusionkit_plugins.weighters.pool import Pool, most_rows

_DEFAULT_GRAPH = "knn-gaussian"
_LEAST_ROWS = 50
"""Experts that learn from fewer rows add only noise."""
_SCORE_TRIAL_ROWS, _FEATURE_TRIAL_ROWS = 400, 2_000
"""A trial takes at least this many rows. Features have more to learn."""
_SCORE_EXPERT_ROWS = 2_500
"""Experts on the scores learn from at most this many rows, which keeps prediction quick."""
_MANY_ROWS = 5_000
"""From here, a quick expert on landmarks goes first, since it can learn from far more rows."""
_LANDMARK_EXPERT_ROWS = 15_000
"""More rows hardly improve it."""
_N_LANDMARKS, _LANDMARKS_A_CLASS = 256, 2
"""With fewer landmarks for each class, that expert can't stand in for the others."""
_BLEND_ROWS = 5_000
"""Enough for the blend's coefficients."""


def _small_kernel_ridge() -> fk.Learner:
    return KernelRidge(exact_rows=_SCORE_EXPERT_ROWS, n_landmarks=_N_LANDMARKS, regions=False)


@fk.component
class Automatic(fk.Strategy):
    """Weights the views for each sample, and adds experts where they help.

    1. Views that know no more than chance are left out, and gaps are filled from the others.
    2. The weighter fuses the views.
    3. Experts are tried: a learner on all the scores, another on all the features, and votes of
       the nearest labelled rows, in each view and in all together. In regression they read only
       features and context, and learn what the weighter gets wrong.
    4. Those whose held-out scores improve on the weighter's result are blended with it.

    A search needs none of these steps, and is left to the weighter ``listwise``.

    Parameters
    ----------
    weighter
        Fuses the views.
    score_learner, feature_learner
        The experts on all the scores, and on all the features. None leaves one out. The first
        is by default ``kernel-ridge`` with ``exact_rows=2500``, ``n_landmarks=256`` and
        ``regions=False``.
    vote_learner
        The experts on each view's features or else its scores, and on all together. Or None.
    binary_learner
        For two classes, it stands in for the default ``score_learner`` and the votes by scores.
    graph, loss
        Shorter ways to set those parts of a weighter that has them, as the gate does.
    """

    tasks = ("classification", "multilabel", "regression", "ranking")
    needs_labels = True
    needs_probabilities = True
    gives_probabilities = True
    handles_missing = True

    weighter: Any = "gate"
    score_learner: Any = attrs.Factory(_small_kernel_ridge)
    feature_learner: Any = "kernel-ridge"
    vote_learner: Any = "neighbors"
    binary_learner: Any = "forest"
    graph: Any = _DEFAULT_GRAPH
    loss: Any = None

    predictor_: Predictor

    records = (Predictor, Inputs, GapFiller, MeanFiller, Expert, Blend, Linear)
    state_version = 2
    upgrade_from_1 = staticmethod(auto_from_1)

    def for_task(self, task: fk.Task) -> Any:
        if task.defaults.get("weighter") != "listwise":
            return self
        weighter = self._weighter()
        return Weighted(
            weighter=Listwise(loss=weighter.loss) if isinstance(weighter, Pool) else weighter
        )

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        rows, y = y.sample(most_rows(X))
        X = X if len(rows) == len(X) else X[rows]
        inputs, strength = screen(X, y)
        X, weighter = inputs(X), self._weighter()
        base = weighter.fit_held_out(X, y)
        self.predictor_ = Predictor(inputs, weighter)
        if len(y) < _LEAST_ROWS or not y.units.any():  # Experts are judged on held-out units.
            return
        trials = Trials(X, y, base)
        on_features = experts.on_features(self._learner, X)
        if trials.are_promising(on_features, _FEATURE_TRIAL_ROWS):
            trials = trials.train(on_features)
        if pooling_rule(y.task).LEARNS_FROM_SCORES:
            trials = self._with_score_experts(trials, strength)
        self.predictor_ = Predictor(inputs, weighter, *trials.sample(_BLEND_ROWS).blend())

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self.predictor_.predict(X)

    def weights(self, X: fk.Views) -> np.ndarray:
        """The weighter's weights. A view that is missing or was left out gets none."""
        return self.predictor_.weights(X)

    def left_out(self) -> dict[int, str]:
        inputs = self.predictor_.inputs
        views = set(range(len(inputs.filler.mean))) - set(inputs.kept.tolist())
        return dict.fromkeys(views, "no better than chance")

    def describe(self, view_names: list[Any]) -> dict[str, str]:
        predictor = self.predictor_
        kept = [view_names[view] for view in predictor.inputs.kept]
        experts = "; ".join(expert.describe(kept) for expert in predictor.experts) or "none"
        return (predictor.weighter.describe() if predictor.weighter else {}) | {"Experts": experts}

    def _with_score_experts(self, trials: Trials, strength: np.ndarray) -> Trials:
        X, y = trials.X, trials.y
        is_default = _is_like(self.score_learner, _small_kernel_ridge())
        is_binary = not y.task.is_multilabel and y.n_classes == 2
        if is_binary and is_default and self.binary_learner is not None:
            forest = experts.on_all_scores(self.part("binary_learner"), X)
            return trials.sample(_BLEND_ROWS).train([forest])
        if not (planned := experts.on_scores(self._learner, X, strength)):
            return trials
        if len(y) >= _MANY_ROWS and is_default:
            by_landmarks = experts.on_all_scores(self.part("score_learner"), X)
            trials = trials.sample(_LANDMARK_EXPERT_ROWS).train([by_landmarks])
            # Votes show cheaply whether there is finer structure than the landmarks can hold.
            votes = experts.on_all_scores(Neighbors(), X)
            is_covered = _LANDMARKS_A_CLASS * y.n_classes <= _N_LANDMARKS
            if is_covered and not trials.would_gain_from(votes):
                return trials
        elif not trials.are_promising(planned, _SCORE_TRIAL_ROWS):
            return trials
        n_rows = _BLEND_ROWS if trials.trained else _SCORE_EXPERT_ROWS
        return trials.sample(n_rows).train(planned, _SCORE_EXPERT_ROWS)

    def _weighter(self) -> fk.Weighter:
        weighter = self.part("weighter")
        if self.graph != _DEFAULT_GRAPH and "graph" in weighter.get_params(deep=False):
            weighter.set_params(graph=self.graph)
        return weighter if self.loss is None else weighter.set_params(loss=self.loss)

    def _learner(self, part: str) -> fk.Learner | None:
        return None if getattr(self, part) is None else self.part(part)


def _is_like(given: Any, learner: fk.Learner) -> bool:
    return type(given) is type(learner) and vars(given) == vars(learner)
