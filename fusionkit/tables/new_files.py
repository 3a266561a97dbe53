"""Find a blueprint's views in later files, whose names and columns may differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs

from fusionkit.data.layout import Layout
from fusionkit.data.views import MATRICES
from fusionkit.errors import examples
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.inputs import Inputs, Sources, named
from fusionkit.tables.names import match_views
from fusionkit.tables.options import Options
from fusionkit.tables.panels import locate_judges, widen
from fusionkit.tables.roles import FindViews, decide_views
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Target


def open_new(
    blueprint: Blueprint,
    layout: Layout,
    spare: list[Any],
    sources: Sequence[Sources],
    options: Options,
) -> tuple[Inputs, list[str]]:
    """New scores, features, distances and kernels, joined; and the files that aren't needed."""
    scores, *others = sources
    if bool(named(scores)) != bool(layout.score_shape):
        raise ValueError(f"The model was fitted {'without' if scores else 'on'} score files.")
    matrices, unread = _needed_matrices(layout, spare, others)
    # Sorted, so that the rows come out in one order whatever that of the files.
    inputs = Inputs.open(options, dict(sorted(named(scores).items())), *matrices)
    if blueprint.is_panel or options.long:
        options = widen(inputs.scores, options, [])
    n_files = len({view.file for view in blueprint.scores.values()})
    _settle_rows(inputs, layout, is_lone=len(inputs.scores) == 1 and not (spare and n_files > 1))
    inputs.join(options, blueprint.key, [*blueprint.used, *blueprint.reserved, *blueprint.unused])
    return inputs, unread


def _needed_matrices(
    layout: Layout, spare: list[Any], sources: Sequence[Sources]
) -> tuple[list[dict[str, str]], list[str]]:
    """The files of the model's features, distances and kernels, by view; and the other files."""
    needed, unread = [], []
    for noun, files in zip(MATRICES, sources):
        given, wanted = named(files), [v for v, its in layout.matrices.items() if its == noun]
        pairs = _match(wanted, spare, list(given), noun, {})
        needed.append({view: given[name] for view, name in pairs.items()})
        unread += [path for name, path in given.items() if name not in pairs.values()]
    return needed, unread


def _settle_rows(inputs: Inputs, layout: Layout, is_lone: bool) -> None:
    """A 1 x n MATLAB array is one row wherever the model takes n values for a row."""
    widths = {inputs.features[name]: width for name, width in layout.widths.items()}
    if shape := layout.score_shape:
        width = math.prod(shape if is_lone else shape[1:])
        widths |= dict.fromkeys(inputs.scores.values(), width)
    for sheet, width in widths.items():
        if sheet.table.may_be_one_row and len(sheet.table) == width > 1:
            sheet.table = sheet.table.as_one_row()


def locate(
    blueprint: Blueprint, inputs: Inputs, find_views: FindViews, options: Options, spare: list[Any]
) -> Blueprint:
    """The blueprint, with each view pointed at its new file, and without the ``spare`` views."""
    views, sheets = blueprint.scores, inputs.scores
    needed = [view for view in views if view not in spare]
    if blueprint.is_panel and (judges := locate_judges({v: views[v] for v in needed}, sheets)):
        return attrs.evolve(blueprint, scores=judges)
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
    target = Target.absent(blueprint.classes, len(inputs.ids))
    is_lone = len(sheets) == 1 < len(views)
    shown = decide_views(sheets, find_views, target, options, is_lone)
    by_column = {v: n for v in views for n in shown if {*shown[n].columns} == {*views[v].columns}}
    pairs = _match(needed, [v for v in views if v in spare], list(shown), "scores", by_column)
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
    return attrs.evolve(shown, is_probability=fitted.is_probability)


def _match(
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
