"""The tables of statsforecast, which mlforecast and neuralforecast share."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.dataset import Dataset
from fusionkit.tables.sheets import Sheet
from fusionkit.tasks.values.forecasts import LEVEL_DIGITS
from fusionkit.tasks.values.forecasts.base import Format, is_chosen, refuse_gaps
from fusionkit.tasks.values.forecasts.strays import REASON, find_strays

KEY = ("unique_id", "ds", "cutoff")
QUANTILE = re.compile(r"(?P<model>.+)-(?:(?P<end>lo|hi)-(?P<percent>\d+(?:\.\d+)?)|median)", re.I)
_INDEX = re.compile(r"|index|level_0|unnamed: 0|\.\.\.1", re.IGNORECASE)
_DAY = 86_400e6
"""In microseconds, the unit of dates."""


class Backtest(Format):
    """``unique_id, ds, cutoff, y`` and each model's columns. The future has no cutoff or y."""

    name = "statsforecast"

    @staticmethod
    def matches(columns: Collection[str]) -> bool:
        return {"unique_id", "ds"} <= set(columns) and not set(columns) <= {*KEY, "y"}

    def levels(self) -> list[float]:
        found = {level for model in self._all_models() for level in model if level is not None}
        return sorted(found | {0.5}) if found else []

    def prefers_quantiles(self) -> bool:
        return all(model.keys() - {None} for model in self._all_models()) and bool(self.levels())

    def _all_models(self) -> list[dict[float | None, str]]:
        return [model for sheet in self.sheets for model in self._models(sheet).values()]

    def read(self, task: str, levels: Sequence[float], like: Any = None) -> Dataset:
        if like is None and (strays := self._strays()):
            warnings.warn(f"{examples(strays)} set aside ({REASON}).", stacklevel=2)
        if (last := getattr(like, "last_known_", None)) is not None:  # partial_fit moves it on.
            self.settled["last"] = last * (1e6 if self.settled["dates"] else 1)
        return super().read(task, levels, like)

    def _strays(self) -> list[str]:
        """The columns that are no forecasts, as the tables at fit showed. Some must be left."""
        if "strays" not in self.settled:
            self.settled["strays"] = []
            for sheet in () if self.options.trust or self.options.score_columns else self.sheets:
                models = self._candidates(sheet)
                points = [model for model, its in models.items() if its.keys() == {None}]
                if len(found := find_strays(sheet.table, points)) < len(models):
                    self.settled["strays"] += found
        return list(self.settled["strays"])

    def _models(self, sheet: Sheet) -> dict[str, dict[float | None, str]]:
        strays = self._strays()
        sheet.set_aside(sheet.found(strays), REASON)
        return {model: its for model, its in self._candidates(sheet).items() if model not in strays}

    def _candidates(self, sheet: Sheet) -> dict[str, dict[float | None, str]]:
        """Each model's columns by level, with None for its point forecast."""
        models: dict[str, dict[float | None, str]] = {}
        reserved = sheet.found([*KEY, "y", *self.options.ignore])
        for column in sheet.table.columns:
            if column in reserved or _INDEX.fullmatch(column):
                continue
            model, level = _meaning(column)
            self.named.add(model)
            if is_chosen(model, self.options) and sheet.table.kind(column) == "number":
                models.setdefault(model, {})[level] = column
        return models

    def forecasts(self, sheet: Sheet, of_quantiles: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        sheet.set_key(sheet.found(KEY))
        rows, parts = self._rows(sheet), []
        for model, columns in self._models(sheet).items():
            sheet.set_aside(columns.values(), "quantiles, which --task quantiles fuses")
            used = {level: c for level, c in columns.items() if level and of_quantiles}
            middles = [columns[level] for level in (None, 0.5) if level in columns]
            if middles and 0.5 not in used:
                used[0.5] = middles[0]
            sheet.assign(used.values(), "forecasts")
            parts += [
                rows.with_columns(view=pl.lit(model), level=level, value=self.numbers(sheet, c))
                for level, c in used.items()
            ]
        if not parts:
            raise ValueError(f"{sheet.source} has no column of forecasts.")
        names = {sheet.table.find(name): name for name in KEY}
        keys = pl.DataFrame({names[c]: its for c, its in sheet.table.columns.items() if c in names})
        return pl.concat([keys] * len(parts)), pl.concat(parts)

    def _rows(self, sheet: Sheet) -> pl.DataFrame:
        series, *times = sheet.key
        cells = {series: sheet.table.text(series)} | {c: self.times(sheet, c) for c in times}
        refuse_gaps(sheet, cells)
        rows = pl.DataFrame(dict(zip(("series", "due", "issued"), cells.values())))
        if "issued" in rows.columns:
            lead = (rows["due"] - rows["issued"]).to_numpy()
            if (lead <= 0).any():
                row = np.argmax(lead <= 0) + 1
                raise ValueError(f"{sheet.source}, data row {row}: ds is not after the cutoff.")
            if self.settled.get("dates"):
                lead = self._without_weekends(rows, lead)
            # One step is the shortest lead. Months differ in length, hence the mean.
            step = self.settled.setdefault("step", float(lead[lead < 1.5 * lead.min()].mean()))
            rows = rows.with_columns(horizon=np.rint(lead / step))
            self.settled.setdefault("longest", rows["horizon"].max())
            self.settled.setdefault("last", rows["due"].max())
        else:  # Each series' forecasts start one step ahead.
            if "longest" in self.settled:
                self._refuse_partial_forecasts(sheet, rows)
            horizon = pl.col("due").rank("dense").over("series")
            issued = pl.col("due").min().over("series") - self.settled.get("step", np.nan)
            rows = rows.with_columns(issued=issued.fill_nan(None), horizon=horizon)
        return rows.select(
            "series", "issued", "due", pl.col("horizon").cast(pl.Int64).cast(pl.String)
        )

    def _refuse_partial_forecasts(self, sheet: Sheet, rows: pl.DataFrame) -> None:
        """Dates tell their horizons if they are a whole forecast, or follow the last outcome."""
        ends = rows.group_by("series", maintain_order=True).agg(
            pl.col("due").max(), n=pl.col("due").n_unique(), issued=pl.lit(self.settled["last"])
        )
        lead = (ends["due"] - ends["issued"]).to_numpy()
        if self.settled.get("business_days"):
            lead = self._without_weekends(ends, lead)
        n, longest = ends["n"].to_numpy(), self.settled["longest"]
        if len(unclear := ends.filter((n < longest) & (np.rint(lead / self.settled["step"]) > n))):
            raise ValueError(
                f"{sheet.source} doesn't tell how far ahead the forecasts of "
                f"{examples(unclear['series'].to_list())} are. Add the column cutoff, or pass all "
                f"{longest:g} steps of each series."
            )

    def _without_weekends(self, rows: pl.DataFrame, lead: np.ndarray) -> np.ndarray:
        """In a table of business days, Monday is one step after Friday."""
        issued, due = ((rows[c].to_numpy() // _DAY).astype("M8[D]") for c in ("issued", "due"))
        day = np.timedelta64(1, "D")
        days = np.busday_count(issued + day, due + day)
        skips = np.is_busday(due).all() and days.min() == 1 and (days * _DAY < lead).any()
        return days * _DAY if self.settled.setdefault("business_days", bool(skips)) else lead

    def outcomes(self, sheet: Sheet, keys: pl.DataFrame) -> pl.DataFrame | None:
        columns = sheet.found([*KEY[:2], "y"])
        if len(columns) < 3:
            if sheet in self.others:
                raise ValueError(f"{sheet.source} needs the columns unique_id, ds and y.")
            return None
        series, due, y = columns
        sheet.set_key(sheet.key or [series, due])
        sheet.assign([y], "target")
        values = sheet.table.numbers(y)
        return pl.DataFrame(
            {"series": sheet.table.text(series), "due": self.times(sheet, due), "y": values}
        )

    @staticmethod
    def table(
        keys: pl.DataFrame, points: np.ndarray | None, quantiles: dict[float, np.ndarray]
    ) -> pl.DataFrame:
        columns = {"fused": quantiles.get(0.5) if points is None else points}
        for level in sorted(quantiles.keys() - {0.5}):
            end = "lo" if level < 0.5 else "hi"
            columns[f"fused-{end}-{abs(200 * level - 100):g}"] = quantiles[level]
        if len(keys):  # Rows of the future that were read beside a backtest have no cutoff.
            keys = keys.select(c.name for c in keys if c.null_count() < len(c))
        return keys.hstack([pl.Series(n, its) for n, its in columns.items() if its is not None])


def _meaning(column: str) -> tuple[str, float | None]:
    """The model, and the level if the column is a quantile: ``ets-lo-90`` is that at 0.05."""
    if not (found := QUANTILE.fullmatch(column)):
        return column, None
    half = float(found["percent"] or 0) / 200
    level = 0.5 - half if (found["end"] or "").lower() == "lo" else 0.5 + half
    return found["model"], round(level, LEVEL_DIGITS)
