"""Score, feature and label files, joined into the input of an estimator."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.layout import Layout
from fusionkit.data.views import MATRICES, Views
from fusionkit.errors import examples, unknown
from fusionkit.files.labels import refuse_case_twins, typed
from fusionkit.files.names import match_views, view_names
from fusionkit.files.scores import Scores, scores_in, stack
from fusionkit.files.sheets import Sheet, Sheets

Source = str | os.PathLike[str]
Sources = Sequence[Source] | Mapping[str, Source]


@attrs.frozen(eq=False)
class Dataset:
    """The rows of some files, joined."""

    X: Views
    ids: pl.Series
    """Each row's id as text, or its number if no file has ids; named as the column was."""
    y: np.ndarray
    """The labels of the rows ``X[is_labeled]``."""
    is_labeled: np.ndarray
    groups: np.ndarray | None
    """The groups of those same rows."""
    origin: dict[str, Any]
    """The columns that were read. Kept on a model as ``origin_``, they guide later reading."""


def read_dataset(
    scores: Sources = (),
    *,
    labels: Source | None = None,
    target: str | None = None,
    features: Sources = (),
    distances: Sources = (),
    kernels: Sources = (),
    groups: Source | None = None,
    id_column: str | None = None,
    allow_missing: bool = False,
) -> Dataset:
    """Read files to learn from. Rows are joined by id, and classes by column name.

    Parameters
    ----------
    scores, features, distances, kernels
        Lists of files, or dicts from view name to file. One score file may hold every view.
    labels, target
        The file with the labels, and the name of their column. Either may do alone.
    groups
        The name of a column in any of the files, or a file of its own.
    id_column
        The name of the ids' column, if it is not an obvious one.
    allow_missing
        Whether an id that some file lacks is a missing view there, and not an error.
    """
    if labels is None and target is None:
        raise ValueError("No labels: give a file of labels, or the name of a target column.")
    group_file = groups if groups is not None and os.path.isfile(groups) else None
    group_column = None if groups is None or group_file else str(groups)
    files = Sheets(id_column, [target, group_column], allow_missing)
    given = _open(files, scores, features, distances, kernels)
    holders = [files.open(labels)] if labels else [s for s in files if s.table.find(target)]
    if not holders:
        raise ValueError(unknown("target column", target, files.column_names))
    text = files.labels(holders, target, has_scores=bool(scores))
    source, present = holders[0].table.source, text.drop_nulls()
    classes = sorted(typed(present.unique().to_list()))
    if len(classes) < 2:
        raise ValueError(f"{source} needs labels of two or more classes; found {classes}.")
    views = _score_views(files, given["scores"], classes, is_wide=len(given["scores"]) == 1)
    if not any(view.classes for view in views.values()):
        refuse_case_twins(classes, source)
    array, order = stack(views, classes) if views else (None, None)
    order = order and typed(order)
    is_numbered = isinstance((order or classes)[0], int)
    y = present.cast(pl.Int64).to_numpy() if is_numbered else present.to_numpy().astype(str)
    for noun in MATRICES:  # A file takes the name of the score view that it goes with.
        pairs = match_views(list(views), given[noun])
        if views and len(pairs) == len(views) == len(given[noun]):
            given[noun] = {view: given[noun][pairs[view]] for view in views}
    X, origin = _assemble(files, given, views, array, order, {})
    is_labeled = text.is_not_null().to_numpy()
    found = None if groups is None else files.groups(group_file, group_column, is_labeled)
    return Dataset(X, files.ids, y, is_labeled, found, origin)


def read_new_rows(
    like: Any,
    scores: Sources = (),
    *,
    features: Sources = (),
    distances: Sources = (),
    kernels: Sources = (),
    id_column: str | None = None,
    allow_missing: bool = False,
) -> Dataset:
    """Read rows with the views of ``like``, a fitted model or a dataset. Files match by name."""
    if isinstance(like, Dataset):
        layout, names, origin = Layout.of(like.X, None), like.X.names, like.origin
        classes = list(like.X.classes or np.unique(like.y))
    else:
        layout, names, origin = like.layout_, like.view_names_, like.origin_ or {}
        classes = layout.classes or list(like.classes_)
    if bool(scores) != bool(layout.score_shape):
        raise ValueError(f"The model was fitted {'without' if scores else 'on'} score files.")
    matrices = {}
    for noun, sources in zip(MATRICES, (features, distances, kernels)):
        named, wanted = _named(sources), [v for v, its in layout.matrices.items() if its == noun]
        matrices[noun] = {v: named[n] for v, n in _match(wanted, list(named), noun, {}).items()}
    files = Sheets(id_column, list(origin.get("reserved", [])), allow_missing)
    # Sorted, so that the rows come out in one order whatever that of the files.
    given = _open(files, dict(sorted(_named(scores).items())), **matrices)
    views, array = {}, None
    if layout.score_shape:
        found = _score_views(files, given["scores"], classes, len(given["scores"]) < len(names))
        fitted = origin.get("scores", {}).items()
        by_column = {v: n for v, columns in fitted for n in found if found[n].columns == columns}
        views = {v: found[n] for v, n in _match(names, list(found), "scores", by_column).items()}
        array = _as_fitted(views, classes, layout.score_shape)
    X, origin = _assemble(
        files, given, views, array, None, layout.columns | origin.get("features", {})
    )
    return Dataset(X, files.ids, np.empty(0), np.zeros(len(X), bool), None, origin)


def _named(sources: Sources) -> dict[str, str]:
    if isinstance(sources, Mapping):
        return {name: os.fspath(source) for name, source in sources.items()}
    paths = [
        os.fspath(s) for s in ([sources] if isinstance(sources, str | os.PathLike) else sources)
    ]
    return dict(zip(view_names(paths), paths)) if paths else {}


def _open(
    files: Sheets, scores: Sources, features: Sources, distances: Sources, kernels: Sources
) -> dict[str, dict[str, Sheet]]:
    sources = {"scores": scores, "features": features, "distances": distances, "kernels": kernels}
    given = {
        noun: {name: files.open(path) for name, path in _named(its).items()}
        for noun, its in sources.items()
    }
    leading = next((sheets for sheets in given.values() if sheets), None)
    if leading is None:
        raise ValueError("No input: give score files, or files of features, distances or kernels.")
    files.join(list(leading.values()))
    return given


def _score_views(
    files: Sheets, sheets: dict[str, Sheet], classes: list[Any], is_wide: bool
) -> dict[Any, Scores]:
    views, is_wide = {}, is_wide and len(sheets) == 1
    for file_name, sheet in sheets.items():
        found = scores_in(sheet.table, files.data_columns(sheet, classes), classes, is_wide)
        for name, view in found.items():
            full = file_name if len(found) == 1 else name if is_wide else f"{file_name}/{name}"
            views[full] = attrs.evolve(view, values=files.take(sheet, view.values))
    return views


def _match(
    views: list[Any], found: list[str], noun: str, fallback: dict[Any, str]
) -> dict[Any, str]:
    """What was found for each view, in the views' order."""
    by_name = match_views(views, found)
    for matches in (by_name, fallback):
        if len(set(matches.values())) == len(views) == len(found):
            return {view: matches[view] for view in views}
    lacking = [view for view in views if view not in by_name]
    spare = [name for name in found if name not in by_name.values()]
    raise ValueError(
        f"The {noun} don't match the model's views by name: missing {examples(lacking)}; "
        f"unexpected {examples(spare)}. To name a file, give it as VIEW=FILE."
    )


def _as_fitted(views: dict[Any, Scores], classes: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    array, order = stack(views, classes)
    if order is not None and order != classes:
        raise ValueError(f"The model has no class {examples(order[len(classes) :])}.")
    if array.ndim == 2 and len(shape) == 2:
        return np.stack([view.by_class() for view in views.values()], axis=1)
    return array[:, :, 1] if array.shape[2:] == (2,) and len(shape) == 1 else array


def _assemble(
    files: Sheets,
    given: dict[str, dict[str, Sheet]],
    views: dict[Any, Scores],
    scores: np.ndarray | None,
    classes: list[Any] | None,
    fitted_columns: Mapping[str, Any],
) -> tuple[Views, dict[str, Any]]:
    read = {n: files.features(s, fitted_columns.get(n)) for n, s in given["features"].items()}
    distances, kernels = (
        {name: files.square(sheet, noun) for name, sheet in given[f"{noun}s"].items()}
        for noun in ("distance", "kernel")
    )
    features = {name: matrix for name, (matrix, _) in read.items()}
    origin = {
        "scores": {name: view.columns for name, view in views.items() if view.columns},
        "features": {name: columns for name, (_, columns) in read.items()},
        "reserved": files.reserved,
    }
    return Views(scores, features, distances, kernels, list(views) or None, classes), origin
