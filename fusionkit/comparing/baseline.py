"""Choose what fusion must beat."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from fusionkit.comparing.coverage import SharedRows, best_view_of_each_row, compare_on_shared_rows
from fusionkit.comparing.scoring import Predictions
from fusionkit.comparing.study import Study


@attrs.frozen
class Baseline:
    """The method that the others are tested against."""

    name: str
    in_words: str
    n_tests: int
    """How many comparisons the tests must allow for."""
    shared: SharedRows | None


def named_baseline(study: Study, name: str) -> Baseline:
    """The strategy or view that the user asked for."""
    n_tests, shared = len(study.methods) - 1, None
    if name in study.strategies:
        return Baseline(name, f"combining them with {name}", n_tests, shared)
    if not (has_it := study.present[:, study.views.index(name)]).all():
        shared = _on_shared_rows(study, [study.predictions[name]], n_tests, has_it)
    return Baseline(name, f"using {name} alone", n_tests, shared)


def best_single_view(study: Study) -> Baseline:
    """The most that one view can do: as it is, recalibrated, or given to the best strategy."""
    trials, views, best = study.trials, study.views, study.best
    if trials.profile.recalibrated is None:
        name = study.best_of(views)
        return Baseline(name, _only(study, name), _n_tests(study, name), None)
    recalibrated = {f"{view} recalibrated": number for number, view in enumerate(views)}
    calibrator = trials.profile.recalibrated()
    study.run({n: trials.on_views(calibrator, [v]) for n, v in recalibrated.items()}, "Calibrating")
    numbers = {view: number for number, view in enumerate(views)} | recalibrated
    # What a strategy gains on one view alone is no gain from fusion. With gaps, any view may be
    # the best that some row has.
    has_gaps = not study.present.all()
    leaders = range(len(views)) if has_gaps else [numbers[study.best_of(numbers)]]
    alone = {f"{best} on {views[number]} alone": number for number in leaders}
    study.run(
        {n: trials.on_views(study.strategies[best], [v]) for n, v in alone.items()}, "One view"
    )
    numbers |= alone
    name = study.best_of(numbers)
    n_tests, shared = _n_tests(study, name), None
    if has_gaps:
        rivals = [_row_by_row(study, list(names)) for names in (views, recalibrated, alone)]
        shared = _on_shared_rows(study, rivals, n_tests)
    return Baseline(name, _only(study, views[numbers[name]]), n_tests, shared)


def _only(study: Study, view: str) -> str:
    return f"using only the best {study.trials.profile.view_noun}, {view}"


def _n_tests(study: Study, winner: str) -> int:
    """Having been picked as the winner, the baseline has in effect met all its rivals."""
    return len(study.strategies) + math.comb(len({*study.views, winner}), 2)


def _row_by_row(study: Study, names: list[str]) -> Predictions:
    by_view, scale = [study.predictions[name] for name in names], study.trials.profile.common_scale
    return best_view_of_each_row(by_view, study.present, study.scorer, scale)


def _on_shared_rows(
    study: Study, rivals: Sequence[Predictions], n_tests: int, among: np.ndarray | bool = True
) -> SharedRows:
    fused, rows = study.predictions[study.best], (study.present.sum(axis=1) > 1) & among
    return compare_on_shared_rows(fused, rivals, rows, study.scorer, n_tests, study.alpha)
