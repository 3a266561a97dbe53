"""Choose what fusion must beat, and tell a gain from combining views from one of filling gaps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from fusionkit.comparing.cross_validation import Method
from fusionkit.comparing.scoring import Difference, Predictions
from fusionkit.comparing.study import Study


@attrs.frozen
class SharedRows:
    """The best strategy against one view at a time, on the rows that have two or more views."""

    n_rows: int
    difference: Difference | None
    """None if these rows are too few to measure it."""
    in_words: str
    """How many they are, such as "40 rows" or "40 queries"."""


@attrs.frozen
class UsualRule:
    """The best of the other strategies against the rule that users of the field already run."""

    name: str
    rival: str
    difference: Difference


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
    if name not in study.views:
        return Baseline(name, f"combining them with {name}", n_tests, shared)
    view = study.views.index(name)
    if not (has_it := study.answered[:, view]).all():
        shared = _on_shared_rows(study, [study.predictions[name]], n_tests, has_it)
    return Baseline(name, f"using {name} alone{_changes(study, view)}", n_tests, shared)


def best_single_view(study: Study) -> Baseline:
    """The most that one view can do: as it is, recalibrated, or given to the best strategy."""
    validation, views, best = study.validation, study.views, study.best
    if validation.of_task.recalibration is None:
        name = study.best_of(views)
        n_tests, shared = _n_tests(study, name), None
        if not study.answered.all():
            shared = _on_shared_rows(study, [_best_view_of_each_row(study, views)], n_tests)
        return Baseline(name, _only(study, views.index(name)), n_tests, shared)
    recalibrated = {f"{view} recalibrated": number for number, view in enumerate(views)}
    calibrator = validation.of_task.recalibration()
    study.run(
        {n: validation.on_views(calibrator, [v]) for n, v in recalibrated.items()}, "Calibrating"
    )
    numbers = {view: number for number, view in enumerate(views)} | recalibrated
    # What a strategy gains on one view alone is no gain from fusion. With gaps, any view may be
    # the best that some row has.
    has_gaps = not study.present.all()
    leaders = range(len(views)) if has_gaps else [numbers[study.best_of(numbers)]]
    alone = {f"{best} on {views[number]} alone": number for number in leaders}
    study.run(
        {n: validation.on_views(study.strategies[best], [v]) for n, v in alone.items()}, "One view"
    )
    numbers |= alone
    name = study.best_of(numbers)
    n_tests, shared = _n_tests(study, name), None
    if has_gaps:
        rivals = [
            _best_view_of_each_row(study, list(names)) for names in (views, recalibrated, alone)
        ]
        shared = _on_shared_rows(study, rivals, n_tests)
    tuning = "recalibrated" if name in recalibrated else f"tuned by {best}" if name in alone else ""
    return Baseline(name, _only(study, numbers[name], tuning), n_tests, shared)


def against_usual_rule(study: Study) -> UsualRule | None:
    """A test of its own, which changes neither the baseline nor the other tests."""
    rule = study.validation.of_task.usual_rule
    if rule is None or not (rivals := [name for name in study.strategies if name != rule]):
        return None
    name = f"{rule} (rule)" if rule in study.views else rule
    if name not in study.strategies:
        study.run({name: Method(rule)}, "Comparing")
    rival = study.best_of(rivals)
    ours, theirs = study.replicates[rival], study.replicates[name]
    return UsualRule(name, rival, study.scorer.difference(ours, theirs, len(rivals), study.alpha))


def _only(study: Study, view: int, tuning: str = "") -> str:
    noun = study.validation.of_task.view_noun
    return f"using only the best {noun}, {study.views[view]}{_changes(study, view, tuning)}"


def _changes(study: Study, view: int, tuning: str = "") -> str:
    """All that sets the quoted figure apart from that of the view as it was given."""
    changes = [tuning] if tuning else []
    if missing := 1 - study.present[:, view].mean():
        changes.append(f"with a constant guess for its missing {100 * missing:.3g}% of rows")
    return f" ({', '.join(changes)})" if changes else ""


def _n_tests(study: Study, winner: str) -> int:
    """Having been picked as the winner, the baseline has in effect met all its rivals."""
    n_rules = len(study.strategies) + len(study.references)
    return n_rules + math.comb(len({*study.views, winner}), 2)


def _best_view_of_each_row(study: Study, names: list[str]) -> Predictions:
    """Each row's outputs from the best view that it has. A view is judged on the rows it has."""
    scorer, by_view, present = study.scorer, [study.predictions[n] for n in names], study.answered
    merits = [scorer.merit(scorer.within(r).replicates(one)) for one, r in zip(by_view, present.T)]
    worst, *others = np.argsort(merits)
    outputs = {name: values.copy() for name, values in by_view[worst].outputs.items()}
    for view in others:
        for name, values in by_view[view].outputs.items():
            outputs[name][present[:, view]] = values[present[:, view]]
    # Two views' ranking scores need not be comparable.
    return Predictions(outputs | {"scores": Predictions(outputs).calibrated})


def _on_shared_rows(
    study: Study, rivals: Sequence[Predictions], n_tests: int, among: np.ndarray | bool = True
) -> SharedRows:
    """Test the best strategy against the best of its rivals, on the rows with several views."""
    rows = (study.answered.sum(axis=1) > 1) & among
    scorer = study.scorer.within(rows)
    fused = scorer.replicates(study.predictions[study.best])
    change = scorer.difference(fused, scorer.best(rivals), n_tests, study.alpha)
    n_rows = len(np.unique(scorer.rows[rows]))
    in_words = study.validation.of_task.count_rows(n_rows, scorer.labels[rows])
    return SharedRows(n_rows, None if np.isnan(change.low) else change, in_words)
