"""Backtests the storage forecast: python benchmarks/forecast.py [COUNTS.csv]

First come made-up warehouses of the shapes in forecast_shapes.py, which are forecast as a whole.

The file has the columns source, series, date and count. Each series is taken as the daily loads of
a table that is appended to, so that its running sum is the table's size. The forecast sees up to
100 days, from a start every 14 days. The range's margin was chosen on every other source.
"""

from __future__ import annotations

import csv
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from forecast_shapes import SHAPES, Trial, trials_of
from scale_process import print_table

from airflow_bqmeta.cost.forecast import DAYS_AHEAD, HORIZON_MONTHS, Forecast, Series, outlook
from airflow_bqmeta.model.history import HISTORY_DAYS

FIRST_START, START_EVERY = 28, 14


def read_sizes(path: Path) -> dict[tuple[str, str], np.ndarray]:
    counts = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            counts[row["source"], row["series"]].append((row["date"], float(row["count"])))
    return {name: np.cumsum([n for _, n in sorted(days)]) for name, days in counts.items()}


def trials(sizes: np.ndarray, horizon: int) -> list[tuple[float, ...]]:
    """Errors as shares of the true growth: ours, a fitted line's; then coverage and width."""
    found, ahead = [], int(DAYS_AHEAD[horizon])
    for today in range(FIRST_START, len(sizes) - ahead, START_EVERY):
        seen, truth = sizes[max(today - HISTORY_DAYS, 0) : today + 1], sizes[today + ahead]
        forecast = Forecast()
        forecast.add(Series(seen, age=today + 1, active=seen[-1]))
        low, likely, high = outlook(seen[-1], seen[-1] + forecast.growth)[horizon]
        if (growth := truth - seen[-1]) > 0:
            line = seen[-1] + np.polyfit(range(len(seen)), seen, 1)[0] * ahead
            errors = (abs(guess - truth) / growth for guess in (likely, line))
            found.append((*errors, low <= truth <= high, (high - low) / growth))
    return found


def summed_up(name: str, found: list[Trial]) -> tuple[object, ...]:
    factors, in_range, widths = np.transpose(found)
    off = (f"{factor:.2f}" for factor in np.quantile(factors, (0.5, 0.9)))
    return name, len(found), f"{in_range.mean():.0%}", f"{np.median(widths):.0%}", *off


def score_shapes(seeds: range) -> None:
    found = {name: [t for seed in seeds for t in trials_of(name, seed)] for name in SHAPES}
    found["All"] = [trial for own in found.values() for trial in own]
    heading = ("Shape", "Forecasts", "In range", "Median width", "Median factor", "Worst tenth")
    print_table(heading, [summed_up(*item) for item in found.items()])


def score_series(path: Path) -> None:
    series = read_sizes(path)
    sources = sorted({source for source, _ in series})
    rows = []
    for label, group in (("Tuned on", sources[::2]), ("Others", sources[1::2])):
        for horizon, months in enumerate(HORIZON_MONTHS):
            own = (sizes for (source, _), sizes in series.items() if source in group)
            found = np.array([t for sizes in own for t in trials(sizes, horizon)])
            if len(found):
                ours, line, _, width = np.median(found, axis=0)
                shares = (ours, line, found[:, 2].mean(), width)
                rows.append((label, months, len(found), *(f"{share:.0%}" for share in shares)))
    errors = ("Median error", "A least-squares line's")
    print_table(("Sources", "Months", "Forecasts", *errors, "In range", "Median width"), rows)


if __name__ == "__main__":
    first_seed = int(os.environ.get("SEED", "1"))
    score_shapes(range(first_seed, first_seed + 10))
    for file in sys.argv[1:]:
        score_series(Path(file))
