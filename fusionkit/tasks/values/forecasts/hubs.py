"""The files of forecast hubs, in the hubverse's format: model output, and target data."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import Table
from fusionkit.tasks.values.forecasts import LEVEL_DIGITS
from fusionkit.tasks.values.forecasts.base import Format, is_chosen, refuse_gaps

_OUTPUT = ("output_type", "output_type_id", "value")
_ISSUED = ("reference_date", "origin_date", "forecast_date")
_DUE = ("target_end_date", "target_date", "date")
_OUTCOME = ("oracle_value", "observation", "value")
_POINTS = ("mean", "median", "quantile")
"""Where a model's point forecast is looked for, in turn."""
_NOT_OF_SERIES = (*_OUTPUT, *_ISSUED, *_DUE, "horizon", "model_id", "")
_ROUND = re.compile(r"^(.*/)?\d{4}-\d\d-\d\d-")


def hub_files(folder: Path) -> list[Path]:
    """The tables of a hub, with its outcomes; or of a folder within one."""
    if not (folder / "model-output").is_dir():
        return sorted(path for path in folder.rglob("*") if path.suffix in (".csv", ".parquet"))
    truth = hub_files(folder / "target-data")
    for name in ("oracle-output", "time-series"):
        if standard := [path for path in truth if name in str(path.relative_to(folder))]:
            return [*hub_files(folder / "model-output"), *standard]
    return [*hub_files(folder / "model-output"), *truth]


class Hub(Format):
    """A row for each quantile. The model is named by ``model_id``, or else by its file."""

    name = "hubverse"
    may_lack_views = True

    @staticmethod
    def matches(columns: Collection[str]) -> bool:
        return set(_OUTPUT) <= set(columns)

    def levels(self) -> list[float]:
        return pl.concat(map(_levels, self.sheets)).drop_nulls().unique().sort().to_list()

    def prefers_quantiles(self) -> bool:
        return self.levels() not in ([], [0.5])

    def forecasts(self, sheet: Sheet, of_quantiles: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        table, series = sheet.table, self._series_columns()
        issued, due = _one_of(sheet, _ISSUED), _one_of(sheet, _DUE)
        sheet.set_key(sheet.found([issued, due, "horizon", *series]))
        sheet.assign(sheet.found([*_OUTPUT, "model_id"]), "forecasts")
        times = self.times(sheet, issued)
        refuse_gaps(sheet, {issued: times})
        model = _ROUND.sub("", sheet.name)
        cells = pl.DataFrame(
            {
                "series": _series(table, series),
                "issued": times,
                "due": self.times(sheet, due),
                "horizon": _text(table, "horizon").str.replace(r"\.0+$", ""),
                "view": _text(table, "model_id").fill_null(model),
                "level": _levels(sheet),
                "kind": _kinds(table),
            }
        )
        lead = (pl.col("due") - pl.col("issued")).cast(pl.String)
        cells = cells.with_columns(pl.col("horizon").fill_null(lead))
        kind = pl.col("kind")
        turn = kind.replace_strict(_POINTS, range(len(_POINTS)), default=None)
        turn = pl.when((kind != "quantile") | (pl.col("level") == 0.5)).then(turn)
        is_point = turn == turn.min().over("view", "series", "issued", "due")
        self.named.update(cells["view"].unique())
        chosen = [view for view in cells["view"].unique() if is_chosen(view, self.options)]
        needs = {
            "as asked": pl.col("view").is_in(chosen),
            "not quantiles" if of_quantiles else "not the point forecast": (
                kind == "quantile" if of_quantiles else is_point
            ),
            "no target date": pl.col("due").is_not_null(),
        }
        is_kept = pl.repeat(True, len(cells), eager=True)
        for reason, need in needs.items():
            is_met = cells.select(need.fill_null(False)).to_series()
            lost = cells["kind"].filter(is_kept & ~is_met)
            for name, n_rows in lost.value_counts(sort=True).rows():
                self.set_aside(sheet, n_rows, f"of {name!r} set aside ({reason})")
            is_kept &= is_met
        value = _some_numbers(sheet, "value", is_kept)
        value = value.set(value.is_in(list(map(float, self.options.missing_numbers))), np.nan)
        cells = cells.drop("kind").with_columns(pl.col("level").fill_null(0.5), value=value)
        names = {issued: self.settled.setdefault("issued", issued.lower())}
        keys = {names.get(c, c.lower()): its for c, its in table.columns.items() if c in sheet.key}
        return pl.DataFrame(keys).filter(is_kept), cells.filter(is_kept)

    def _series_columns(self) -> list[str]:
        """The task ids that are no times, such as the location and the target."""
        if "series" not in self.settled:
            shared = set.intersection(*({c.lower() for c in s.table.columns} for s in self.sheets))
            left_out = {*_NOT_OF_SERIES, *map(str.lower, self.options.ignore)}
            self.settled["series"] = sorted(shared - left_out)
        return list(self.settled["series"])

    def outcomes(self, sheet: Sheet, keys: pl.DataFrame) -> pl.DataFrame | None:
        if sheet not in self.others:
            return None
        table, series = sheet.table, self._series_columns()
        due, outcome = _one_of(sheet, _DUE), _one_of(sheet, _OUTCOME)
        shared = [name for name in series if table.find(name)]
        ours = Table("", keys.to_dict())
        for name in set(series) - set(shared):
            if len(values := ours.text(name).unique(maintain_order=True)) > 1:
                raise ValueError(
                    f"{sheet.source} has no column {name!r}, so it doesn't say which of "
                    f"{examples(values)} it is for. Add the column, or give the oracle output."
                )
        sheet.set_key(sheet.found([due, *shared]))
        sheet.assign([outcome], "target")
        # For the other output types, the oracle's value is a probability.
        is_amount = ~_kinds(table).is_in(["pmf", "cdf"]).fill_null(False)
        truth = pl.DataFrame(
            {
                "shared": _series(table, shared),
                "due": self.times(sheet, due),
                "y": _some_numbers(sheet, outcome, is_amount),
            }
        )
        for version in sheet.found(["as_of"]):
            sheet.assign([version], "version, of which the last counts")
            truth = truth.with_columns(as_of=self.times(sheet, version))
            last = pl.col("as_of").max().over("shared", "due")
            truth = truth.filter(pl.col("as_of").eq_missing(last))
        names = pl.DataFrame({"shared": _series(ours, shared), "series": _series(ours, series)})
        found = truth.join(names.unique(), "shared").select("series", "due", "y")
        if found.is_empty():
            raise ValueError(
                f"{sheet.source} has outcomes for {examples(truth['shared'].unique().sort())}, "
                f"and the forecasts are for {examples(names['shared'].unique().sort())}."
            )
        return found

    @staticmethod
    def table(
        keys: pl.DataFrame, points: np.ndarray | None, quantiles: dict[float, np.ndarray]
    ) -> pl.DataFrame:
        outputs = ({} if points is None else {None: points}) | quantiles
        kinds = ["mean" if level is None else "quantile" for level in outputs]
        return keys[np.repeat(np.arange(len(keys)), len(outputs))].hstack(
            [
                pl.Series("output_type", kinds * len(keys), pl.String),
                pl.Series("output_type_id", list(outputs) * len(keys), pl.Float64),
                pl.Series("value", np.column_stack(list(outputs.values())).ravel()),
            ]
        )


def _one_of(sheet: Sheet, names: tuple[str, ...]) -> str:
    if not (found := sheet.found(names)):
        raise ValueError(f"{sheet.source} needs one of the columns {examples(names)}.")
    return found[0]


def _text(table: Table, name: str) -> pl.Series:
    """Null where the table lacks the column."""
    if (column := table.find(name)) is None:
        return pl.repeat(None, len(table), dtype=pl.String, eager=True)
    return table.text(column)


def _kinds(table: Table) -> pl.Series:
    return _text(table, "output_type").str.to_lowercase()


def _series(table: Table, columns: list[str]) -> pl.Series:
    if not columns:
        return pl.repeat("all", len(table), eager=True)
    parts = [_text(table, name).fill_null("NA") for name in columns]
    return pl.select(pl.concat_str(parts, separator=", ")).to_series()


def _some_numbers(sheet: Sheet, name: str, rows: pl.Series) -> pl.Series:
    """NaN outside ``rows``, where other output types may put words or dates."""
    table = sheet.table
    cells = table.columns[table.find(name) or name].set(~rows.fill_null(False), None)
    return pl.Series(Table(table.source, {name: cells}, {}, {}, table.may_use_commas).numbers(name))


def _levels(sheet: Sheet) -> pl.Series:
    is_quantile = _kinds(sheet.table) == "quantile"
    levels = _some_numbers(sheet, "output_type_id", is_quantile).fill_nan(None)
    if len(bad := (is_quantile & ~levels.is_between(0, 1).fill_null(False)).arg_true()):
        raise ValueError(
            f"{sheet.source}, data row {bad[0] + 1}: a quantile's output_type_id must be its "
            "level, between 0 and 1."
        )
    return levels.round(LEVEL_DIGITS)
