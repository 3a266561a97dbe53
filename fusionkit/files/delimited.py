"""CSV and TSV as people save them. This finds the table in the file, and polars reads it."""

from __future__ import annotations

import collections
import importlib.util
import io
import itertools
import re
from pathlib import Path
from types import ModuleType

import polars as pl

from fusionkit.errors import examples
from fusionkit.files.table import Table

_SEPARATORS = "\t;|,"  # On a tie the comma loses, since it may be the decimal mark.
_SAMPLE_LINES = 100
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*([eE][+-]?\d+)?")
_LONGEST_CELL = 2**30  # In effect no limit, and it fits a C long on every platform.


def _own_csv_parser() -> ModuleType:
    """A second instance of the module behind ``csv``, whose limit on a cell's length is its own."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(_LONGEST_CELL)
    return parser


_csv = _own_csv_parser()


def read_delimited(path: str) -> Table:
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start + 1}). Save it as CSV UTF-8."
        ) from None
    data = text.encode()
    lines = (line.decode() for line in io.BytesIO(data))
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda candidate: _agreement(sample, candidate))
    header, n_lines = _find_header(path, sample, separator)
    body = data[len("".join(sample[:n_lines]).encode()) :].strip(b"\n")
    if not body:
        raise ValueError(f"{path} has a header, but no rows.")
    # Counting is quick; only blank lines, quoted separators or a fault make the count differ.
    if body.count(separator.encode()) != (len(header) - 1) * (body.count(b"\n") + 1):
        _refuse_ragged_rows(path, body, separator, len(header), n_lines)
    # polars takes the width from the first line, so that one is made whole.
    names = [f"c{number}" for number in range(len(header))]
    source = separator.join(names).encode() + b"\n" + body
    frame = pl.read_csv(source, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    frame = frame.filter(pl.any_horizontal(pl.all().str.contains(r"\S")))
    if frame.is_empty():
        raise ValueError(f"{path} has a header, but no rows.")
    columns = [
        (name, cells)
        for name, cells in zip(header, frame.iter_columns())
        if name or cells.str.contains(r"\S").any()
    ]
    if repeated := [
        n for n, count in collections.Counter(n for n, _ in columns).items() if count > 1
    ]:
        raise ValueError(f"{path}, line {n_lines}: the header repeats {examples(repeated)}.")
    return Table(path, dict(columns), may_use_commas=separator == ";")


def _agreement(sample: list[str], separator: str) -> int:
    """How many lines the separator cuts into the same number of cells."""
    widths = [len(row) for row in _csv.reader(sample, delimiter=separator) if len(row) > 1]
    count = max(collections.Counter(widths).values(), default=0)
    # A separator in a few lines is just text, in a table of one column.
    return count if 2 * count >= sum(bool(line.strip()) for line in sample) - 6 else 0


def _find_header(path: str, sample: list[str], separator: str) -> tuple[list[str], int]:
    """The first row that is as full as the table's rows, and the number of its last line."""
    reader = _csv.reader(sample, delimiter=separator, skipinitialspace=True)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    rows = [(cells, line) for cells, line in rows if any(cells)]
    if not rows:
        raise ValueError(f"{path} is empty.")
    usual_width = collections.Counter(len(cells) for cells, _ in rows[::-1]).most_common(1)[0][0]
    in_use = {place for cells, _ in rows for place, cell in enumerate(cells[:usual_width]) if cell}
    for cells, line in rows:
        # Only the first column may go unnamed, as an index does.
        lacking = {place for place in in_use if place >= len(cells) or not cells[place]}
        if lacking <= {min(in_use)} and not any(cells[usual_width:]):
            is_numbers = all(_NUMBER.fullmatch(cell) for cell in cells if cell)
            if any(map(_FRACTION.fullmatch, cells)) or (
                is_numbers and line > rows[0][1] and not lacking
            ):
                break
            return (cells + [""] * usual_width)[:usual_width], line
    raise ValueError(
        f"{path} has no header that names every column; line {line} is data: {examples(cells)}."
    )


def _refuse_ragged_rows(path: str, body: bytes, separator: str, width: int, n_before: int) -> None:
    reader = _csv.reader(io.StringIO(body.decode()), delimiter=separator)
    for cells in reader:
        if len(cells) != width and "".join(cells if len(cells) < width else cells[width:]).strip():
            raise ValueError(
                f"{path}, line {n_before + reader.line_num}: {len(cells)} cells, "
                f"where the header has {width}."
            )
