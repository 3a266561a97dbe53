"""What each view adds, and how few views are enough.

Both take many refits. With many views a quick strategy is a proxy for the best one, which is then
refitted only where the two could disagree.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.comparing.cross_validation import Method
from fusionkit.comparing.scoring import Difference, Interval, least_gain
from fusionkit.comparing.study import Study
from fusionkit.registry.names import resolve

_FEW_VIEWS = 5
"""Up to here, the best strategy itself is refitted every time."""
_SIZES = (1, 2, 3, 4, 5, 8, 12, 20)
"""The numbers of views to try. The score flattens as they grow, so the steps widen."""
_SHARE_MARGIN, _RELATIVE_MARGIN = 0.01, 0.03
"""A loss that few would notice: one point of a share, or this part of any other metric."""


@attrs.frozen
class Size:
    """A strategy's held-out result with its ``n_views`` most useful views."""

    n_views: int
    strategy: str
    score: Interval
    change: Difference
    """The score less that of the same strategy with all the views."""
    is_enough: bool
    """Whether the whole interval of ``change`` rules out a loss as large as the margin."""


@attrs.frozen
class Shortlist:
    """The score against the number of views, and the fewest views that are enough."""

    views: list[str]
    """Those to keep. If some can go, the most useful comes first."""
    margin: float
    strategy: str
    """The strategy that was tried at every size."""
    sizes: list[Size]
    """Its results; and if it was a proxy for the best strategy, that one's checks after them."""


@attrs.frozen
class Usefulness:
    contributions: dict[str, Difference] = attrs.Factory(dict)
    measured_with: dict[str, str] = attrs.Factory(dict)
    shortlist: Shortlist | None = None


@attrs.frozen(eq=False)
class _Reference:
    """A strategy, and its replicates with all the views."""

    name: str
    strategy: Any
    replicates: np.ndarray


def measure_views(study: Study, margin: float | None) -> Usefulness:
    if len(study.views) < 2:
        return Usefulness()
    best = _Reference(study.best, study.strategies[study.best], study.replicates[study.best])
    proxy = _proxy(study, best)
    contributions = _contributions(study, proxy, range(len(study.views)))
    measured_with = dict.fromkeys(contributions, proxy.name)
    if proxy is not best:
        refitted = _contributions(study, best, _overlooked(study, best, proxy, contributions))
        contributions |= refitted
        measured_with |= dict.fromkeys(refitted, best.name)
    if margin is None:
        is_share = study.scorer.metric.is_share
        margin = _SHARE_MARGIN if is_share else _RELATIVE_MARGIN * abs(float(best.replicates[0]))
    return Usefulness(contributions, measured_with, _shortlist(study, best, proxy, margin))


def _proxy(study: Study, best: _Reference) -> _Reference:
    """A rule that learns nothing needs none, and one that ranks a batch can't be checked."""
    if len(study.views) <= _FEW_VIEWS or not best.strategy.uses_labels or best.strategy.batch_only:
        return best
    name = study.validation.of_task.proxy
    if name is None or repr(resolve("strategy", name)) == repr(best.strategy):
        return best
    (replicates,) = study.measure([Method(name)], "All views")
    return _Reference(f"the default {name}" if name == best.name else name, name, replicates)


def _contributions(study: Study, full: _Reference, views: Sequence[int]) -> dict[str, Difference]:
    numbers = range(len(study.views))
    methods = [
        study.validation.on_views(full.strategy, [n for n in numbers if n != v]) for v in views
    ]
    return {
        study.views[view]: study.scorer.difference(
            full.replicates, without, len(numbers), study.alpha
        )
        for view, without in zip(views, study.measure(methods, "Leaving out"))
    }


def _overlooked(
    study: Study, best: _Reference, proxy: _Reference, contributions: dict[str, Difference]
) -> list[int]:
    """The views that add nothing to the proxy, but that the best strategy may need.

    Masking a view from the fitted models overstates its worth, so it clears a view without a refit.
    It can't clear one that has features, which are not masked.
    """
    validation, metric = study.validation, study.scorer.metric

    def beats(replicates: np.ndarray, n_tests: int) -> bool:
        change = study.scorer.difference(best.replicates, replicates, n_tests, study.alpha)
        return least_gain(change, metric) > 0

    def is_missed(view: int) -> bool:
        if validation.X.names[view] in validation.X.feature_views:
            return True
        masked = validation.masking(view, study.predictions[best.name].models)
        return beats(study.scorer.replicates(masked), len(study.views))

    if not beats(proxy.replicates, 1):
        return []
    idle = [n for n, view in enumerate(study.views) if least_gain(contributions[view], metric) <= 0]
    return list(filter(is_missed, idle))


def _shortlist(study: Study, best: _Reference, proxy: _Reference, margin: float) -> Shortlist:
    n_views, metric = len(study.views), study.scorer.metric
    counts = [count for count in _SIZES if count < n_views]
    orders = study.validation.rank_views(counts[-1])

    def size(full: _Reference, count: int, replicates: np.ndarray) -> Size:
        change = study.scorer.difference(replicates, full.replicates, 1, study.alpha)
        is_enough = count == n_views or least_gain(change, metric) > -margin
        score = study.scorer.interval(replicates, metric, study.alpha)
        return Size(count, full.name, score, change, is_enough)

    def tried(full: _Reference, counts: list[int]) -> list[Size]:
        methods = [Method(full.strategy, [order[:count] for order in orders]) for count in counts]
        found = study.measure(methods, "Fewer views")
        return [size(full, count, replicates) for count, replicates in zip(counts, found)]

    sizes = tried(proxy, counts)
    # Going down and stopping at the first failure needs no correction for the number of sizes.
    enough = [one.n_views for n, one in enumerate(sizes) if all(s.is_enough for s in sizes[n:])]
    sizes.append(size(proxy, n_views, proxy.replicates))
    if proxy is not best:
        # Each check costs as much as the best strategy did, so only the two ends get one.
        candidates, enough = sorted({*enough[:1], *enough[-1:]}), []
        for count in candidates:
            sizes += tried(best, [count])
            if sizes[-1].is_enough:
                enough = [count]
                break
        sizes.append(size(best, n_views, best.replicates))
    kept = study.validation.rank_views_overall(enough[0]) if enough else range(n_views)
    return Shortlist([study.views[view] for view in kept], margin, proxy.name, sizes)
