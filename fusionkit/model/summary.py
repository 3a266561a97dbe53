"""What a fitted model learned, as a small table."""

from __future__ import annotations

import html

import attrs

from fusionkit.runtime.state import Record
from fusionkit.runtime.text_table import TextTable, printable


@attrs.frozen(slots=False, kw_only=True)
class ViewSummary(Record):
    """One view. None stands for what was not measured."""

    saved_as = "view-summary"

    name: str
    scale: str = ""
    coverage: float | None = None
    """The share of the training rows that have the view."""
    alone: float | None = None
    """Its score by itself, on those rows."""
    weight: float | None = None
    """Its mean fusion weight."""
    left_out: str = ""
    """Why it does not count, if it does not."""


@attrs.frozen(slots=False, repr=False)
class Summary(Record):
    """The result of ``model.summary()``. Print it, or let a notebook show it."""

    saved_as = "summary"

    views: list[ViewSummary]
    measure: str = "score"
    """What each view's ``alone`` is measured in."""
    notes: dict[str, str] = attrs.Factory(dict)

    def table(self) -> TextTable:
        rows = [["view", "scale", "present", f"{self.measure} alone", "weight", "left out"]]
        for view in self.views:
            figures = zip((view.coverage, view.alone, view.weight), (".0%", ".4g", ".2f"))
            cells = ["" if value is None else format(value, form) for value, form in figures]
            rows.append([view.name, view.scale, *cells, view.left_out])
        is_filled = [any(column[1:]) for column in zip(*rows)]
        return TextTable([[cell for cell, filled in zip(row, is_filled) if filled] for row in rows])

    def __repr__(self) -> str:
        notes = (printable(f"{topic}: {text}") for topic, text in self.notes.items())
        return "\n".join([self.table().text(), "", *notes])

    def _repr_html_(self) -> str:
        notes = (html.escape(f"{topic}: {text}") for topic, text in self.notes.items())
        return f"{self.table().html()}<p>{'<br>'.join(notes)}</p>"


def size_in_words(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.0f} kB"
