"""Quantile forecasts in long tables, and point forecasts in any table."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from fusionkit.tables.dataset import Dataset
from fusionkit.tables.files import Given, predicted
from fusionkit.tables.inputs import Inputs
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders
from fusionkit.tasks.quantiles.task import read_levels
from fusionkit.tasks.values.files import FORMATS, ValueFiles, asks_for_quantiles, find_format
from fusionkit.tasks.values.forecasts.base import Format


class QuantileFiles(ValueFiles):
    """``--levels`` picks among a table's quantiles, or says which to make from its points."""

    task = noun = "quantiles"
    options = ValueFiles.options - {"coverage", "class_weight", "like", "fill"} | {"levels"}

    def task_of_files(self, given: Given) -> str | None:
        return self.task if "levels" in given else None

    def task_of_target(
        self, holders: dict[str, Holders], sheets: list[Sheet], options: Options
    ) -> str | None:
        return None

    def task_of_long(self, inputs: Inputs, options: Options, given: Given) -> str | None:
        found = find_format(inputs, options, given)
        return self.task if found and asks_for_quantiles(found, given) else None

    def levels(self, found: Format, given: Given) -> list[float]:
        if not (held := found.levels()) or "levels" not in given:
            return held
        levels: list[float] = read_levels(given["levels"]).tolist()
        return levels

    def settings(self, data: Dataset, given: Given) -> dict[str, Any]:
        if not (levels := data.origin.long.get("levels") or given.get("levels")):
            raise ValueError("The files hold no quantiles. Name some, as in --levels 0.1 0.5 0.9.")
        return super().settings(data, given) | {"levels": levels}

    def may_be_misread(self, data: Dataset) -> bool:
        return False

    def predict(self, model: Any, rows: Dataset, given: Given) -> pl.DataFrame:
        answers = predicted(model, rows, given)
        if rows.keys is None or not rows.origin.long:
            return rows.beside_keys(self.output_columns(model, answers))
        quantiles = dict(zip(model.levels_.tolist(), answers.T))
        return FORMATS[rows.origin.long["format"]].table(rows.keys, None, quantiles)

    def output_columns(
        self, model: Any, answers: np.ndarray, intervals: np.ndarray | None = None
    ) -> list[pl.Series]:
        return [pl.Series(f"q_{level:g}", its) for level, its in zip(model.levels_, answers.T)]
