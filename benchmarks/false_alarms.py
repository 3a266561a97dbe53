"""How often ``compare`` finds a gain in a series where fusion has nothing to gain."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy import signal

import fusionkit as fk
from benchmarks import tables

_N_RUNS = 200
"""A rate of 5% is then measured to within about 3 points."""


def series(seed: int, n_rows: int, memory: float) -> tuple[np.ndarray, np.ndarray]:
    """Three forecasts and the target. The first is the true mean, and the others add noise to it.

    The signal and every error follow their own last value, with the correlation ``memory``.
    """
    shocks = np.random.default_rng(seed).normal(size=(4, 2 * n_rows)) * np.sqrt(1 - memory**2)
    mean, error, *noises = signal.lfilter([1], [1, -memory], shocks)[:, n_rows:]
    return np.column_stack(
        [2 * mean, *(2 * mean + 0.3 * noise for noise in noises)]
    ), 2 * mean + error


def false_alarms(strategy: str, n_rows: int, memory: float, in_order: bool, n_runs: int) -> int:
    time = np.arange(n_rows) if in_order else None
    return sum(
        fk.compare(*series(seed, n_rows, memory), strategy, time=time, leave_out=False).is_gain
        for seed in range(n_runs)
    )


def run(data: Path) -> None:
    """The series are simulated, so ``data`` is not read."""
    tables.header("strategy", "rows", "autocorrelation", "with time= (%)", "without (%)")
    for strategy in ("auto", "stacking"):
        for n_rows, memory in ((300, 0.9), (1000, 0.9), (1000, 0.99)):
            counts = (false_alarms(strategy, n_rows, memory, t, _N_RUNS) for t in (True, False))
            tables.row(strategy, n_rows, str(memory), *(100 * n / _N_RUNS for n in counts))
