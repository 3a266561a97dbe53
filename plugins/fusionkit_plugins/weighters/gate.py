"""A pool whose weights vary with the sample, which is what Liu et al. set out to learn."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.cues import ScoreCues, SkillCues, Space, skill_cues
from fusionkit_plugins.pooling.gating import CUE_PENALTY, Gating, Source, Trial
from fusionkit_plugins.pooling.linear import Prior
from fusionkit_plugins.pooling.places import Place
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.weighters.pool import Pool

_LEAST_ROWS = 30
"""Fewer labelled rows can't show that a view's skill varies."""
_FIRST_ROWS = 400
"""Scores alone seldom show it, so a small sample is asked first."""


@fk.component
class Gate(Pool):
    """The pool, with each view's exponent multiplied by ``2·sigmoid(coefficients · cues)``.

    A graph carries each view's held-out skill from the labelled rows to the samples near them:
    near in the view's own features, in any context, or without either, in the scores. Further cues
    are how remote the sample is, and how strong a view's scores are and how well they agree with
    the others. All views share the few coefficients. Cues that don't clearly help are dropped, and
    with none left this is the plain pool, as it nearly is for a sample of a new category. The other
    parameters are the pool's.

    Parameters
    ----------
    graph
        Joins a sample to the labelled rows. None leaves only the cues from the scores.
    max_rows
        The graph is built on at most this many labelled rows. With more, searching it takes most
        of the time, so it is kept only if it tells more than the distances to a few rows do.
    """

    graph: Any = "knn-gaussian"
    max_rows: int = attrs.field(default=3_000, validator=attrs.validators.ge(2))

    gating_: Gating | None

    records = (*Pool.records, Gating, ScoreCues, SkillCues, Space, Place)
    state_version = 2

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        self.check_input(X, y)
        self.check_task(y.task)
        y = y.task.prepare(X, y)
        self.task_ = y.task
        logits = self._learn(X, y)
        return y.task.from_additive(logits) if len(logits) == len(X) else fk.map_rows(self.prior, X)

    def prior(self, X: fk.Views) -> np.ndarray:
        X = self.arranged(X)
        values = self._values(X.scores)
        if self.gating_ is None:
            return self.task_.from_additive(self._logits(X.scores, values, None))
        factors, lost = self._gates(X, values)
        logits = self._logits(X.scores, values, factors)
        if lost is not None:
            plain = self.gating_.plain(self._members(X.scores, values, None), X.scores)
            logits = logits + lost * (plain - logits)
        return self.task_.from_additive(logits)

    def weights(self, X: fk.Views) -> np.ndarray:
        X = self.arranged(X)
        if self.gating_ is None:
            return np.tile(self.weights_, (len(X), 1))
        return fk.shares(self.weights_ * self._gates(X, self._values(X.scores))[0], axis=1)

    def _gates(self, X: fk.Views, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        assert self.gating_ is not None
        return self.gating_(X, pooling_rule(self.task_).evidence(values))

    def describe(self) -> dict[str, str]:
        if self.gating_ is None:
            return {"Weights": "the same for every sample"}
        names = [name for source in self.gating_.sources for name in source.names]
        return {"Weights": f"vary with {', '.join(dict.fromkeys(names))}"}

    @fk.single_threaded_blas()
    def _learn(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        plain, self.gating_ = super()._learn(X, y), None
        if (factors := self._learn_gating(X, y)) is None:
            return plain
        return self._fit_pool(X.scores, self._values(X.scores), factors, y)

    def _learn_gating(self, X: fk.Views, y: fk.Labels) -> np.ndarray | None:
        """The rows' held-out gates, or None if the plain pool will do."""
        if len(X.names) < 2 or len(y) < _LEAST_ROWS or not y.units.any():
            return None
        if not X.feature_views and not pooling_rule(y.task).LEARNS_FROM_SCORES:
            return None
        if not X.feature_views and len(y) > _FIRST_ROWS:
            rows, sample = y.sample(_FIRST_ROWS)
            if not self._try(X[rows], sample)[1]:
                return None
        rows, sample = y.sample(self.max_rows)
        trial, sources = self._try(X if len(rows) == len(X) else X[rows], sample)
        if len(sources) > 1 and len(rows) < len(X):
            sources = trial.quickest(sources)
        loss = None if self.loss is None else self.part("loss")
        if not sources or (found := trial.fit(sources, self.linear_, loss)) is None:
            return None
        self.gating_, of_sample = found
        factors = np.empty(X.scores.shape[:2])
        factors[rows] = of_sample
        if len(rest := np.setdiff1d(np.arange(len(X)), rows)):
            factors[rest] = fk.map_rows(
                lambda Z: self._gates(Z, self._values(Z.scores))[0], X[rest]
            )
        return factors

    def _try(self, X: fk.Views, y: fk.Labels) -> tuple[Trial, list[Source]]:
        """A trial on these rows, and the sources that pass it. The scores' cues join any other."""
        values, rules = self._values(X.scores), pooling_rule(y.task)
        prior = Prior(
            centre=self._say(),
            exponent_penalty=self.exponent_penalty * len(X.names),
            bias_penalty=rules.bias_penalty_for(y, self.bias_penalty),
            cue_penalty=CUE_PENALTY,
            sums_to_one=rules.SUMS_TO_ONE,
        )
        trial = Trial(
            y=y,
            values=values,
            evidence=rules.evidence(values),
            logits=self._logits(X.scores, values, None),
            prior=prior,
            has_features=bool(X.feature_views),
        )
        found = () if self.graph is None else skill_cues(lambda: self.part("graph"), X, y)
        sources: list[Source] = [pair for pair in found if trial.is_telling(pair[1])]
        of_scores = ScoreCues.fit(trial.evidence)
        cues = of_scores.cues(X, trial.evidence)
        return trial, [*sources, (of_scores, cues)] if sources or trial.is_telling(cues) else []
