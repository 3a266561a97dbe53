"""A pool whose weights vary with the sample, which is what Liu et al. set out to learn."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.cues import ScoreCues, SkillCues, Space, skill_cues
from fusionkit_plugins.pooling.landmarks import Landmarks
from fusionkit_plugins.pooling.linear import Fit, Linear, Prior, fit_linear, gates
from fusionkit_plugins.pooling.places import N_CUES, Place
from fusionkit_plugins.pooling.rules import rules_for
from fusionkit_plugins.weighters.pool import Pool

_LEAST_ROWS = 30
"""Fewer labelled rows can't show that a view's skill varies."""
_TRIAL_ROWS = 400
"""Scores alone seldom show it, so a small sample is asked first."""
_CUE_PENALTY = 0.25
"""On the squared coefficients of standardised cues: a prior deviation of about 1.4."""
_CUE_LIMIT = 4.0
"""In standard deviations. A sample unlike any labelled one is not extrapolated further."""
_GAIN_A_CUE, _LEAST_SHARE = 1.5, 0.003
"""Cues must save this much loss each, three times what chance does, and this share of it."""
_DOUBTFUL, _SECOND_LOOK = 0.25, 1.5
"""The score test can understate a gain severalfold, so from this share of the bar a fit decides.

As a second look at the same rows, it has to clear a higher bar.
"""
_FEW_ROWS = 70
"""Around this many rows, chance saves more than the test's theory says."""
_SCORES_ALONE = 2.0
"""They must save this many times as much if all come from the scores, which the pool also sees."""


@attrs.frozen(eq=False, slots=False)
class Gating(fk.Record):
    """From a sample's cues to a factor between 0 and 2 on each view's exponent."""

    saved_as = "gating"

    sources: list[ScoreCues | SkillCues]
    mean: Annotated[np.ndarray, "views", "cues"]
    deviation: Annotated[np.ndarray, "cues"]
    coefficients: Annotated[np.ndarray, "cues"]
    plain: Linear
    """The pool without gates. The gated one counts on them to mute a view, and is bolder."""

    def __call__(self, X: fk.Views, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The (rows, views) factors. If any cue is unknown, also the (rows, 1) share that is."""
        cues = np.concatenate([source.cues(X, evidence) for source in self.sources], axis=2)
        cues = _standard(cues, self.mean, self.deviation)
        if not fk.has_gaps(cues):
            return gates(cues, self.coefficients), None
        lost = np.isnan(cues) @ fk.shares(np.square(self.coefficients), axis=0)
        return gates(np.nan_to_num(cues), self.coefficients), lost.mean(axis=1, keepdims=True)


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
        The graph is built on at most this many labelled rows.
    """

    graph: Any = "knn-gaussian"
    max_rows: int = attrs.field(default=3_000, validator=attrs.validators.ge(2))

    gating_: Gating | None

    records = (*Pool.records, Gating, ScoreCues, SkillCues, Space, Place, Landmarks)
    state_version = 2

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
        return self.gating_(X, rules_for(self.task_).evidence(values))

    def describe(self) -> dict[str, str]:
        if self.gating_ is None:
            return {"Weights": "the same for every sample"}
        names = [name for source in self.gating_.sources for name in source.names]
        return {"Weights": f"vary with {', '.join(dict.fromkeys(names))}"}

    @fk.single_threaded_blas()
    def _learn(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        plain, self.gating_ = super()._learn(X, y), None
        factors = self._learn_gating(X, y)
        return (
            plain
            if factors is None
            else self._fit_pool(X.scores, self._values(X.scores), factors, y)
        )

    def _learn_gating(self, X: fk.Views, y: fk.Labels) -> np.ndarray | None:
        """The rows' held-out gates, or None if the plain pool will do."""
        if len(X.names) < 2 or len(y) < _LEAST_ROWS or not y.units.any():
            return None
        # Rows with like forecasts share their errors, so cues from those alone prove false.
        if not X.feature_views and y.task.averages_views:
            return None
        if not X.feature_views and len(y) > _TRIAL_ROWS:
            rows, sample = y.sample(_TRIAL_ROWS)
            if not self._telling_sources(X[rows], sample):
                return None
        rows, sample = y.sample(self.max_rows)
        some = X if len(rows) == len(X) else X[rows]
        if not (sources := self._telling_sources(some, sample)):
            return None
        if (found := self._fit_gating(sources, self._values(some.scores), sample)) is None:
            return None
        self.gating_, of_sample = found
        factors = np.empty(X.scores.shape[:2])
        factors[rows] = of_sample
        if len(rest := np.setdiff1d(np.arange(len(X)), rows)):
            factors[rest] = fk.map_rows(
                lambda Z: self._gates(Z, self._values(Z.scores))[0], X[rest]
            )
        return factors

    def _telling_sources(self, X: fk.Views, y: fk.Labels) -> list[tuple[Any, np.ndarray]]:
        """The sources whose cues would lower the plain pool's loss, with their held-out cues.

        Rao's score test mostly tells without a fit. The scores' cues cost nothing, and join any.
        """
        values = self._values(X.scores)
        loss, slope = y.task.loss(y)(self._logits(X.scores, values, None).T)
        evidence = rules_for(y.task).evidence(values)
        by_gate = np.einsum("ivc,ci->iv", evidence, slope) * self._say()

        def is_telling(cues: np.ndarray) -> bool:
            cues = _standard(cues, *_moments(cues))
            by_row = np.einsum("iv,ivq->iq", by_gate, cues)
            gradient, n_cues = by_row.sum(axis=0), cues.shape[2]
            information = by_row.T @ by_row + _CUE_PENALTY * np.eye(n_cues)
            gain = gradient @ np.linalg.solve(information, gradient) / 2
            bar = _GAIN_A_CUE * n_cues * (1 + (_FEW_ROWS / len(y)) ** 2) + _LEAST_SHARE * loss
            bar = bar if X.feature_views else _SCORES_ALONE * bar
            if not _DOUBTFUL * bar < gain < bar:
                return bool(gain > bar)
            plain, gated = self._fits(values, cues, y)
            return plain.cost - gated.cost > _SECOND_LOOK * bar

        found = () if self.graph is None else skill_cues(lambda: self.part("graph"), X, y)
        sources: list[tuple[Any, np.ndarray]] = [pair for pair in found if is_telling(pair[1])]
        of_scores = ScoreCues.fit(evidence)
        cues = of_scores.cues(X, evidence)
        return [*sources, (of_scores, cues)] if sources or is_telling(cues) else []

    def _fit_gating(
        self, sources: list[tuple[Any, np.ndarray]], values: np.ndarray, y: fk.Labels
    ) -> tuple[Gating, np.ndarray] | None:
        """The gating and the rows' gates, unless the fit fails to bear the test out."""
        cues = np.concatenate([its_cues for _, its_cues in sources], axis=2)
        mean, deviation = _moments(cues)
        cues = _standard(cues, mean, deviation)
        plain, gated = self._fits(values, cues, y)
        if plain.cost - gated.cost < _GAIN_A_CUE * N_CUES:
            return None
        if self.loss is not None:
            gated = fit_linear(values, y, self._prior(y), loss=self.part("loss"), cues=cues)
        found = gated.cue_coefficients
        gating = Gating([one for one, _ in sources], mean, deviation, found, self.linear_)
        return gating, gates(cues, found)

    def _fits(self, values: np.ndarray, cues: np.ndarray, y: fk.Labels) -> list[Fit]:
        """The views' exponents fitted without the standardised cues, and with them."""
        return [fit_linear(values, y, self._prior(y), cues=some) for some in (None, cues)]

    def _prior(self, y: fk.Labels) -> Prior:
        return Prior(
            centre=self._say(),
            exponent_penalty=self.exponent_penalty * len(self.mixture_),
            bias_penalty=rules_for(y.task).bias_penalty_for(y, self.bias_penalty),
            cue_penalty=_CUE_PENALTY,
        )


def _moments(cues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = cues.mean(axis=0)
    return mean, np.std(cues - mean, axis=(0, 1)) + np.sqrt(np.finfo(float).eps)


def _standard(cues: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum((cues - mean) / deviation, -_CUE_LIMIT), _CUE_LIMIT)
