"""Online aggregation of forecasts, whose outcomes arrive late and whose views come and go."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.weighters.online.aggregation import (
    Aggregation,
    DiscountedRidge,
    Forecast,
    Regrets,
)
from fusionkit_plugins.weighters.online.quantiles import Refinement, Width

_SIZE_HALF_LIFE = 20.0
"""In periods. Some sixty errors give their size within a tenth."""
_BIAS_HALF_LIVES = (0.5, 30.0)
"""The last error or two, since errors often last; and a steady bias."""
_positive = attrs.validators.gt(0.0)


@fk.component
class Online(fk.Weighter):
    """Exponential weights by each view's recent regret, overall and in each category of context.

    The views are clipped around their median, which joins them as one more view. For numbers,
    each category's recent bias, and ridge regressions on those and the views, learn what the
    mixture leaves, and a second set of weights decides among them.

    A period is the rows whose outcomes became known together.
    Fitting replays the periods, so ``partial_fit`` carries on where it ends.

    See Cesa-Bianchi and Lugosi, *Prediction, Learning, and Games* (2006), sections 2.5 and 2.11.

    Parameters
    ----------
    rate, category_rate
        How far a log weight moves for each standard error of regret: overall, and in a category.
    half_life
        Of the regrets, in periods.
    clip
        How far a view may lie from the median, in robust deviations of the row's views. To that
        deviation is added a quarter of the range of the columns.
    slack
        The deviation also grows by this many times what the median's recent error exceeds half that
        range by. A consensus that errs by more than it claims then holds the views less tightly.
    corrections
        The half-life of each ridge regression. With none, biases aren't corrected either.
    loss
        None is the task's ``online_loss``, or else its usual one.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "multilabel", "regression")
    needs_labels = True
    needs_scores = True
    needs_probabilities = True
    handles_missing = True

    rate: float = attrs.field(default=1.0, validator=_positive)
    category_rate: float = attrs.field(default=0.5, validator=attrs.validators.ge(0.0))
    half_life: float = attrs.field(default=50.0, validator=_positive)
    clip: float = attrs.field(default=3.0, validator=_positive)
    corrections: tuple[float, ...] = attrs.field(
        default=(10.0, 100.0, 2_000.0), validator=attrs.validators.deep_iterable(_positive)
    )
    slack: float = attrs.field(default=0.5, validator=attrs.validators.ge(0.0))
    loss: Any = None

    strata_: fk.Strata
    history_: fk.History
    is_nonnegative_: bool

    records = (Aggregation, DiscountedRidge, Refinement, Regrets, Width)
    state_version = 1

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.start(X, y, fk.Strata.of(X, y))
        self.partial_fit(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        """With times, the forecasts as they were issued."""
        if y.issued is None:
            return super().fit_held_out(X, y)
        self.check_input(X, y)
        self.check_task(y.task)
        self.start(X := self.arranged(X), y.task.prepare(X, y), fk.Strata.of(X, y))
        return self.partial_fit(X, y)

    def start(self, X: fk.Views, y: fk.Labels, strata: fk.Strata, head_start: int = 0) -> None:
        """Be ready for rows like these, having learned nothing.

        A base is another model's result, to be weighed too. It has already learned from
        ``head_start`` rows.
        """
        self.task_, self.strata_, self.is_nonnegative_ = y.task, strata, True
        n_layers, n_members = len(self.strata_), X.scores.shape[1] + 1
        rates = np.append(np.full(n_layers - 1, self.category_rate), self.rate)
        half_lives = () if y.truth.dtype == bool else tuple(self.corrections)
        biases = [
            layer
            for half_life in (_BIAS_HALF_LIVES if half_lives else ())
            for layer in fk.DiscountedSums.zeros(n_layers, 2, half_life)
        ]

        def regrets(n_members: int) -> Regrets:
            return Regrets(fk.DiscountedSums.zeros(n_layers, 2 * n_members, self.half_life), rates)

        with np.errstate(divide="ignore", invalid="ignore"):  # A task's link may not reach zero.
            origin = y.task.to_additive(np.zeros((1, y.truth.shape[1])))[0]
        unknown = fk.RecentSize.unknown(n_layers, _SIZE_HALF_LIFE)
        blank = Aggregation(
            clip=self.clip,
            slack=self.slack,
            size=unknown,
            origin=np.nan_to_num(origin, posinf=0.0, neginf=0.0),
            usual=[unknown, unknown],
            of_views=regrets(n_members),
            ridge=DiscountedRidge.zeros(half_lives, n_members + len(biases) + 1),
            biases=biases,
            of_candidates=regrets(2 + len(half_lives) + len(biases[-n_layers:])),
            refinement=self._refinement(X, y),
            head_start=float(head_start),
        )
        self.history_ = fk.History.starting(blank)

    @fk.single_threaded_blas()
    def partial_fit(self, X: fk.Views, y: fk.Labels, base: np.ndarray | None = None) -> np.ndarray:
        """Learn from rows whose outcomes have come in, and return their forecasts as issued."""
        X, y = self.arranged(X), attrs.evolve(y, task=self.task_)
        strata, history = self.strata_.including(X), self.history_.awaiting(y)
        groups, (values, base) = strata.read(X), self._additive(X, base)
        loss = self.task_.defaults.get("online_loss") if self.loss is None else self.part("loss")
        fused, is_nonnegative = np.empty(y.truth.shape), self.is_nonnegative_
        for period in fk.periods(y):
            rows, parts = [], []
            for state, some in history.in_force(y[period]):
                rows.append(at := period[some])
                parts.append(state(values[at], [one[at] for one in groups], base[at]))
            at, issued = np.concatenate(rows), Forecast(*map(np.concatenate, zip(*parts)))
            fused[at], outcomes = self._result(issued, X.scores[at], is_nonnegative), y[at]
            its_groups, n_before = [one[at] for one in groups], history.rows_before(outcomes)
            state = history.states[-1].plus(issued, its_groups, outcomes, loss, n_before)
            history = history.then(state, outcomes)
            is_nonnegative &= bool(outcomes.truth.min() >= 0)
        self.strata_, self.history_, self.is_nonnegative_ = strata, history, is_nonnegative
        return fused

    def prior(self, X: fk.Views, base: fk.Array | None = None) -> fk.Array:
        X = self.arranged(X)
        return self._result(self.forecast(X, base), X.scores, self.is_nonnegative_)

    def forecast(self, X: fk.Views, base: fk.Array | None = None) -> Forecast:
        values, base = self._additive(X, base)
        return self.history_.states[-1](values, self.strata_.read(X), base)

    def weights(self, X: fk.Views) -> np.ndarray:
        """Those of the mixture. The views that a row has share the median's equally."""
        X = self.arranged(X)
        weights, has = self.forecast(X).weights, ~np.isnan(X.scores).all(axis=2)
        return weights[:, :-1] + weights[:, -1:] * fk.shares(has.astype(float), axis=1)

    def base_share(self, X: fk.Views, base: np.ndarray) -> np.ndarray:
        """How much of each row's result is the base's."""
        return self.forecast(X, base).shares[:, -1]

    def describe(self) -> dict[str, str]:
        layers = ", overall and in each category" if self.strata_.columns else ""
        return {"Weights": f"follow the views' recent errors{layers}"}

    def _refinement(self, X: fk.Views, y: fk.Labels) -> Refinement | None:
        return None

    def _additive(self, X: fk.Views, base: fk.Array | None) -> tuple[fk.Array, fk.Array]:
        values = self.task_.to_additive(X.scores)
        return values, values[:, 0, :] * np.nan if base is None else self.task_.to_additive(base)

    def _result(self, forecast: Forecast, scores: fk.Array, is_nonnegative: bool) -> fk.Array:
        """Never negative, unless an outcome has been or one of the row's views is."""
        xp = fk.namespace(scores)
        fused = self.task_.from_additive(xp.reshape(forecast.fused, (-1, scores.shape[2])))
        if not is_nonnegative:
            return fused
        return xp.where(xp.any(scores < 0, axis=1), fused, xp.maximum(fused, 0.0))
