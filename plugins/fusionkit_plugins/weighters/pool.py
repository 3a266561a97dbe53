"""An opinion pool that shrinks towards a sound rule, not towards zero."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.linear import Linear
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.pooling.taming import Tamer
from fusionkit_plugins.upgrades.auto import pool_from_1
from fusionkit_plugins.weighters.listwise import Listwise

_MOST_ROWS, _MOST_CELLS = 100_000, 100_000_000
"""More labelled rows no longer move the few coefficients, and more scores take gigabytes."""
_positive = attrs.validators.gt(0.0)


def most_rows(X: fk.Views) -> int:
    """How many labelled rows are worth fitting on."""
    return min(_MOST_ROWS, _MOST_CELLS // X.scores[0].size)


@fk.component
class Pool(fk.FixedWeighter):
    """``softmax(Σ exponent·log(view) + exponent·log(mixture) + bias + probabilities @ mixing)``.

    The mixture is a weighted mean of the views, which one confidently wrong view can't veto; for
    the same reason, each view's logarithm is clipped to within reach of the views' median. A first
    stage fits the mixture's weights by EM, and two exponents: one for the mixture, and one that the
    views share by those weights. The second stage frees each view's exponent around that centre.
    The mixing term lets one class's probability speak for another.

    Predicted numbers are averaged instead: the weights sum to 1, the views' median takes the
    mixture's place, and a bias and a slope are corrected where the labels show one. In a search,
    the weighter ``listwise`` stands in, on the scores alone.

    Parameters
    ----------
    loss
        A :class:`Loss` to train the exponents with. It sees the fused logits, and counts once for
        each row against the penalties; a temperature and biases then calibrate the result. None
        is the task's own loss.
    exponent_penalty
        On the squared distance of the exponents from their centre. In the second stage it is
        multiplied by the number of views.
    bias_penalty, mixing_penalty
        On the squares of those terms. They grow with the classes and the views.
    decay
        The views' exponents start from a total of ``0.6 · views ** (1 - decay)``: 0 leans towards
        the product of the views, and 1 towards their geometric mean.
    """

    tasks = ("classification", "multilabel", "regression")
    needs_scores = True
    needs_probabilities = True

    loss: Any = None
    exponent_penalty: float = attrs.field(default=8.0, validator=_positive)
    bias_penalty: float = attrs.field(default=0.5, validator=_positive)
    mixing_penalty: float = attrs.field(default=2.0, validator=_positive)
    decay: float = 0.8

    tamer_: Tamer | None
    mixture_: Annotated[np.ndarray, "views"]
    linear_: Linear
    """Over the views, and then the mixture."""

    records: ClassVar[tuple[type[fk.Record], ...]] = (Linear, Tamer)
    state_version = 2
    upgrade_from_1 = staticmethod(pool_from_1)

    def for_task(self, task: fk.Task) -> Any:
        if task.defaults.get("weighter") == "listwise":
            return Listwise(loss=self.loss, rank_share=0.0)
        return self

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self._learn(X, y)

    def prior(self, X: fk.Views) -> np.ndarray:
        scores = self.arranged(X).scores
        return self.task_.from_additive(self._logits(scores, self._values(scores), None))

    @fk.single_threaded_blas()
    def _learn(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        """Fit, and return the logits of the rows that it learned from."""
        rows, y = y.sample(most_rows(X))
        scores = X.scores if len(rows) == len(X) else X.scores[rows]
        values = y.task.to_additive(scores)
        self.tamer_ = pooling_rule(y.task).fit_tamer(values, y)
        return self._fit_pool(scores, self._tamed(values), None, y)

    def _values(self, scores: np.ndarray) -> np.ndarray:
        return self._tamed(self.task_.to_additive(scores))

    def _tamed(self, values: np.ndarray) -> np.ndarray:
        return values if self.tamer_ is None else self.tamer_(values)

    def _logits(self, scores: np.ndarray, values: np.ndarray, gates: Any) -> np.ndarray:
        return self.linear_(self._members(scores, values, gates), scores)

    def _members(self, scores: np.ndarray, values: np.ndarray, gates: Any) -> np.ndarray:
        return pooling_rule(self.task_).members(self.task_, self.mixture_, scores, values, gates)

    def _fit_pool(
        self, scores: np.ndarray, values: np.ndarray, gates: Any, y: fk.Labels
    ) -> np.ndarray:
        rules = pooling_rule(y.task)
        self.mixture_ = rules.mixture_weights(scores, values, y)
        members = self._members(scores, values, gates)
        self.linear_ = rules.fit(self, scores, members, y)
        self.weights_ = fk.shares(self._say())
        return self.linear_(members, scores)

    def _say(self) -> np.ndarray:
        """Each view's exponent, with its part of the mixture's."""
        exponents = self.linear_.exponents
        return exponents[:-1] + exponents[-1] * self.mixture_
