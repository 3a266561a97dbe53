"""Match names that people spell differently: labels, class columns, files and views."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fusionkit.errors import examples, unknown
from fusionkit.tables.formats import split_key

NO_VALUE = {"NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "<NA>", "?"}
"""How programs write an empty cell. Any of them may also be the name of a class."""
_WORDS_FOR_A_SCORE = {"p", "prob", "proba", "probability", "class"}


def _folded(name: Any) -> str:
    return unicodedata.normalize("NFC", str(name)).casefold()


def loose(name: Any) -> str:
    """Without letter case, or a whole number's decimal zeros."""
    return re.sub(r"^([+-]?\d+)[.,]0*$", r"\1", _folded(name)).removeprefix("+")


def words(name: Any) -> set[str]:
    return set(re.findall(r"[^\W_]+", _folded(name)))


def class_groups(
    columns: Sequence[str], classes: Sequence[Any]
) -> dict[tuple[str, str], dict[Any, str]]:
    """Each prefix and suffix that make a column name of every class, with those columns.

    ``a_cat, a_dog, b_cat, b_dog`` gives two groups, under ``("a_", "")`` and ``("b_", "")``.
    """
    differ_in_case = len({loose(label) for label in classes}) < len(classes)
    spell: Any = str if differ_in_case else _spelling
    by_spelling = {spell(column): column for column in columns}
    first, groups = spell(classes[0]), {}
    for spelling in by_spelling:
        for found in re.finditer(f"(?={re.escape(first)})", spelling):
            before, after = spelling[: found.start()], spelling[found.start() + len(first) :]
            wanted = {label: before + spell(label) + after for label in classes}
            splits_a_number = re.search(r"\d\|\d", f"{before}|{first}|{after}")
            if by_spelling.keys() >= set(wanted.values()) and not splits_a_number:
                groups[before, after] = {label: by_spelling[name] for label, name in wanted.items()}
    return groups


def group_name(affixes: tuple[str, str]) -> str:
    """The view's name for one of :func:`class_groups`: ``a`` for ``a_cat, a_dog``."""
    return "".join(affixes).strip("_ .-:/()[]") or "scores"


def _spelling(name: Any) -> str:
    return re.sub(r"(?<=\d)\.0$", "", _folded(name)).replace(" ", "_")


def class_within(column: str, affixes: tuple[str, str]) -> str | None:
    """What a column's name holds between a group's prefix and suffix."""
    before, after = affixes
    spelling = _spelling(column)
    if spelling.startswith(before.casefold()) and spelling.endswith(after.casefold()):
        return column[len(before) : len(spelling) - len(after)] or None
    return None


def class_named_by(column: str, classes: Sequence[Any]) -> Any:
    """The one class that a lone column such as ``p_cat`` or ``prob_0`` is named after, or None."""
    named = [label for label in classes if words(loose(label)) <= words(column)]
    if isinstance(classes[0], int):  # model_0 is a run's number, and words drop a minus sign.
        is_plain = words(column) - {str(abs(label)) for label in classes} <= _WORDS_FOR_A_SCORE
        number = re.search(r"-?\d+", column)
        named = [label for label in classes if is_plain and number and int(number[0]) == label]
    most = max((len(words(label)) for label in named), default=0)
    named = [label for label in named if len(words(label)) == most]
    return named[0] if len(named) == 1 else None


def view_names(sources: Sequence[str], dropping: str = "") -> list[str]:
    """A name for each file: its stem after ``dropping`` a suffix; with its folder if need be."""
    paths, keys = zip(*((Path(path), key) for path, key in map(split_key, sources)))
    stems = [key or Path(path.name.removesuffix(dropping)).stem for path, key in zip(paths, keys)]
    in_folders = [f"{path.resolve().parent.name}/{stem}" for path, stem in zip(paths, stems)]
    for names in (stems, in_folders, list(sources)):
        if len(set(names)) == len(names):
            return names
    raise ValueError(f"A file is given twice among {examples(sources)}.")


def match_views(views: Sequence[Any], names: Iterable[str]) -> dict[Any, str]:
    """The name for each view: the one that has the words which set the view apart.

    ``a_new`` goes with ``a``, and ``test_xgb`` with ``oof_xgb``. The order never counts.
    """
    common = set.intersection(*map(words, views)) if views else set()
    matches: dict[Any, list[str]] = {view: [] for view in views}
    for name in names:
        fitting = [view for view in views if words(view) - common <= words(name)]
        most = max((len(words(view)) for view in fitting), default=0)
        exact = [view for view in views if str(view) == name]
        if len(best := exact or [view for view in fitting if len(words(view)) == most]) == 1:
            matches[best[0]].append(name)
    return {view: found[0] for view, found in matches.items() if len(found) == 1}


def plain(label: Any) -> str:
    """One spelling for each whole number."""
    return re.sub(r"^\+?(-?\d+)([.,]0*)?$", r"\1", str(label))


def typed(labels: Iterable[Any]) -> list[Any]:
    """Integers if that loses nothing, so that they sort as numbers; or else the text."""
    texts = [plain(label) for label in labels]
    is_integers = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", text) for text in texts)
    return [int(text) if is_integers else text for text in texts]


def class_called(name: Any, classes: Sequence[Any]) -> Any:
    """The class that a user means by ``name``."""
    (code,), _ = encode(pl.Series([str(name)]), classes)
    if code < 0:
        raise ValueError(unknown("class", name, map(str, classes)))
    return classes[code]


def encode_predicted(cells: pl.Series, classes: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """``encode`` for the classes in a score file, where Weka numbers them, as ``2:dog``."""
    codes, unmatched = encode(cells, classes)
    return encode(cells.str.replace(r"^\d+:", ""), classes) if unmatched else (codes, [])


def encode(cells: pl.Series, classes: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the classes or -1, and the cells that are no class and not empty."""
    places = {spell(c): place for spell in (loose, plain) for place, c in enumerate(classes)}
    distinct = cells.drop_nulls().unique().sort().to_list()
    codes = {cell: places.get(plain(cell), places.get(loose(cell), -1)) for cell in distinct}
    unmatched = [cell for cell, code in codes.items() if code < 0 and cell not in NO_VALUE]
    if not codes:
        return np.full(len(cells), -1), []
    return cells.replace_strict(codes, default=-1, return_dtype=pl.Int64).to_numpy(), unmatched
