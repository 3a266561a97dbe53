"""Decide whether score files hold nothing but votes, who the judges are, and what the classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from fusionkit.data.frames import is_free_text
from fusionkit.errors import examples
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.columns import candidates
from fusionkit.tables.names import NO_VALUE, class_named_by, loose, plain, typed
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import MISSING

ENOUGH_LABELS = 200
"""On fewer labelled items, an honest judge may be perfect, or seem no better than chance."""
_ABSTENTIONS = {"-1", "abstain", *MISSING}

Words = dict[tuple[Sheet, str], set[str]]
"""What each column holds, in loose spelling."""


def find_judges(sheets: list[Sheet], known: Sequence[Any], options: Options) -> list[Any]:
    """Set the sheets' ``judges`` if all views are votes; return the classes, ``known`` or voted."""
    columns = {sheet: _columns(sheet, options) for sheet in sheets}
    if options.confidence or not all(_may_be_votes(*its, known) for its in columns.items()):
        return list(known)
    cells = {(s, c): s.table.distinct(c) for s, its in columns.items() for c in its}
    listed = {loose(label) for label in known}
    gaps = {*map(loose, options.missing_values)} - listed
    words = {
        column: {loose(cell) for cell in its if cell not in NO_VALUE or cell in known} - gaps
        for column, its in cells.items()
    }
    if any(_are_scores(its, listed, options) for its in words.values()):
        return list(known)
    words = {place: its for place, its in words.items() if _is_judge(*place, its, listed, options)}
    if not (voted := set[str]().union(*words.values())) or {s for s, _ in words} != set(sheets):
        return list(known)
    _refuse_unclear(words, listed, options)
    for sheet in sheets:
        sheet.judges = [column for own, column in words if own is sheet]
    spellings = {loose(cell): plain(cell) for cell in sorted(set().union(*cells.values()))}
    return sorted(typed([*known, *(spellings[word] for word in voted - listed)]))


def _columns(sheet: Sheet, options: Options) -> list[str]:
    table = sheet.table
    return sheet.found(options.score_columns) or [
        column
        for column in candidates(sheet)
        if column in sheet.judges
        or table.is_numeric(column)
        or not is_free_text(table.text(column).to_numpy())
    ]


def _may_be_votes(sheet: Sheet, columns: list[str], classes: Sequence[Any]) -> bool:
    """Fractions are scores. So are indicators and counts, with a column for each class."""
    table = sheet.table
    if table.arrays or not columns or not all(map(table.is_discrete, columns)):
        return False
    numeric = [] if sheet.judges else list(filter(table.is_numeric, columns))
    are_words = bool(classes) and isinstance(classes[0], str)
    if are_words and any(class_named_by(column, classes) for column in numeric):
        return False
    if len(numeric) < 2:
        return True
    cells = np.array([table.codes(column) for column in numeric])
    return not (np.ptp(cells.sum(axis=0)) == 0 and np.ptp(cells, axis=1).any())


def _is_whole(words: set[str]) -> bool:
    return bool(words) and all(word.removeprefix("-").isdecimal() for word in words)


def _are_scores(words: set[str], listed: set[str], options: Options) -> bool:
    """Whole numbers are scores only if they are many, or if the user says what they score."""
    if not _is_whole(words) or words <= listed:
        return False
    is_said = options.positive is not None and not words - listed <= _ABSTENTIONS
    return is_said or (len(words) > MANY_VALUES and len(words & listed) <= len(words) / 2)


def _is_judge(
    sheet: Sheet, column: str, words: set[str], listed: set[str], options: Options
) -> bool:
    if not listed or words & listed or _is_whole(words) or not words:
        return True
    is_rule = len(words) == 1 and sheet.table.text(column).has_nulls()  # It names one class.
    return is_rule or column in (*sheet.judges, *sheet.found(options.score_columns))


def _refuse_unclear(words: Words, listed: set[str], options: Options) -> None:
    """A vote that no label names is a class only if nothing else explains it."""
    counts = Counter(word for its in words.values() for word in its - listed)
    are_numbers = _is_whole(set(counts))
    for (sheet, column), its in words.items():
        where, new = f"{sheet.source}, column {column!r}", sorted(its - listed)
        strays = [w for w in new if not _is_whole({w}) and sheet.table.kind(column) == "number"]
        for word in (*_ABSTENTIONS.intersection(new), *strays):
            raise ValueError(
                f"{where}: {word} may be a class, or mean no vote. Give --missing-values {word}, "
                "or list it among the --classes."
            )
        if new and are_numbers and listed and (len(listed) == 2 or not _is_whole(listed)):
            raise ValueError(
                f"{where}: {examples(new)} is no class. If these are votes, list all the "
                "--classes, or give --missing-values. If they are scores, name their class with "
                "--positive. If the column is the key, give --id; or else --ignore it."
            )
        if lone := [word for word in new if options.classes or counts[word] == 1]:
            raise ValueError(
                f"{where}: {examples(lone)} is "
                f"{'not among the --classes' if options.classes else 'in no other column'}. "
                "Correct it, list it among the --classes, or give it to --missing-values. "
                "If the column is no judge, --ignore it."
            )
    if not listed:
        _refuse_two_questions({place: its for place, its in words.items() if len(its) > 1})


def _refuse_two_questions(words: Words) -> None:
    """Judges share their words, at least through each other."""
    every = sorted(set[str]().union(*words.values()))
    uses = np.array([[word in its for word in every] for its in words.values()], float, ndmin=2)
    n_groups, groups = connected_components(uses.T @ uses)
    if n_groups > 1:
        (sheet, _), *_ = words
        one, other = (np.array(every)[groups == group] for group in (0, 1))
        raise ValueError(
            f"{sheet.source}: some columns hold {examples(one)}, and others {examples(other)}. "
            "Name the judges with --scores, or list the --classes."
        )
