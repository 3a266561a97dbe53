"""The second step of reading: follow a blueprint through some files, or refuse."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.decide import decide_views
from fusionkit.tables.inputs import Inputs
from fusionkit.tables.matrices import categorical, read_features, read_pairs
from fusionkit.tables.names import match_views
from fusionkit.tables.options import Options
from fusionkit.tables.per_task import READERS
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Target
from fusionkit.tasks.classes import checks
from fusionkit.tasks.classes.scores import off_the_marks, read_view
from fusionkit.tasks.values.checks import wild_views


def follow(
    blueprint: Blueprint, inputs: Inputs, options: Options, is_probability: dict[Any, bool | None]
) -> tuple[Views, list[str]]:
    """The estimator's input, and the views whose scale is not the blueprint's.

    ``is_probability`` has what is known of the views for which the blueprint has no scale.
    """
    values = {}
    doubts: list[str] = []
    for name, view in blueprint.scores.items():
        sheet = inputs.scores[view.file]
        values[name] = read_view(sheet, view, blueprint.classes, options.missing_values)
        doubts += checks.changed_scale(name, values[name], view.scale) if view.scale else ()
    scores = READERS[blueprint.task].stack(blueprint, values, is_probability) if values else None
    if values and options.missing_values:
        scores = off_the_marks(scores, options.missing_values)
    features = {}
    for name, sheet in inputs.features.items():
        columns = blueprint.features.get(name)
        words = blueprint.categorical.get(name)
        if words is None:
            words = categorical(sheet, columns)
        features[name] = read_features(sheet, columns, words)
    # Unnamed columns may outnumber the labels seen; the estimator then numbers them.
    fits = scores is not None and scores.shape[2:] in ((), (len(blueprint.classes),))
    has_columns = len(blueprint.classes) > 1 and (fits or not blueprint.is_exclusive)
    X = Views(
        scores,
        features,
        {name: read_pairs(sheet, "distance") for name, sheet in inputs.distances.items()},
        {name: read_pairs(sheet, "kernel") for name, sheet in inputs.kernels.items()},
        list(values) or None,
        blueprint.classes if has_columns else None,
    )
    return X, [*doubts, *wild_views(X, blueprint.usual)]


def locate(blueprint: Blueprint, inputs: Inputs, options: Options, spare: list[Any]) -> Blueprint:
    """The blueprint, with each view pointed at its new file, and without the ``spare`` views."""
    views, sheets = blueprint.scores, inputs.scores
    needed = [view for view in views if view not in spare]
    holders = {v: [n for n, s in sheets.items() if _holds(s, view)] for v, view in views.items()}
    files = list(dict.fromkeys(view.file for view in views.values()))
    by_name = match_views(files, sheets)
    places = {v: by_name.get(view.file) for v, view in views.items()}
    if not all(places[v] in holders[v] for v in needed):
        are_told_apart = len({tuple(view.columns) for view in views.values()}) == len(views)
        places = {v: h[0] if are_told_apart and len(h) == 1 else None for v, h in holders.items()}
    is_overruled = options.score_columns or options.confidence or options.positive is not None
    are_placed = all(places[v] is not None for v in needed) and set(sheets) <= set(places.values())
    if are_placed and not is_overruled:
        found = {v: attrs.evolve(views[v], file=str(places[v])) for v in needed}
        return attrs.evolve(blueprint, scores=found)
    # The columns have other names, or the model never saw a file: they must speak for themselves.
    target = Target(blueprint.classes, np.full(len(inputs.ids), -1))
    is_lone = len(sheets) == 1 < len(views)
    shown = decide_views(sheets, READERS[blueprint.task], target, options, is_lone)
    by_column = {v: n for v in views for n in shown if {*shown[n].columns} == {*views[v].columns}}
    pairs = match(needed, [v for v in views if v in spare], list(shown), "scores", by_column)
    found = {v: _as_fitted(v, views[v], shown[n]) for v, n in pairs.items()}
    return attrs.evolve(blueprint, scores=found)


def _holds(sheet: Sheet, view: ScoreColumns) -> bool:
    """Whether the sheet has the view's columns by name. A place in a file is not a name."""
    if view.form in ("unsettled", "array"):
        return False
    is_same_width = sheet.table.has_header or {*sheet.free} <= {*view.columns}
    return is_same_width and len(sheet.found(view.columns)) == len(view.columns)


def _as_fitted(name: Any, fitted: ScoreColumns, shown: ScoreColumns) -> ScoreColumns:
    forms = {fitted.form, shown.form}
    is_other_kind = len(forms) > 1 and "unsettled" not in forms and forms & {"votes", "confidence"}
    lost_its_class = shown.form == "single" and fitted.classes and not shown.classes
    if is_other_kind or lost_its_class:
        raise ValueError(
            f"View {name!r} was fitted on {examples(fitted.columns)}, and now has "
            f"{examples(shown.columns)}. Rename the columns, or say which class a single column "
            "is for with --positive."
        )
    return attrs.evolve(shown, scale=fitted.scale)


def match(
    views: list[Any], spare: list[Any], found: list[str], noun: str, fallback: dict[Any, str]
) -> dict[Any, str]:
    """What was found for each view, in the views' order. The ``spare`` ones may be there too."""
    by_name = match_views([*views, *spare], found)
    for matches in (by_name, fallback):
        if matches.keys() >= set(views) and sorted(matches.values()) == sorted(found):
            return {view: matches[view] for view in views}
    lacking = [view for view in views if view not in by_name]
    unexpected = [name for name in found if name not in by_name.values()]
    raise ValueError(
        f"The {noun} don't match the model's views by name: missing {examples(lacking)}; "
        f"unexpected {examples(unexpected)}. To name a file, give it as VIEW=FILE."
    )
