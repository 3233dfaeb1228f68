"""Made-up warehouses with a known future, for forecast.py.

Each has a few tables that grow steadily, and one habit that misleads a straight line. The truth is
the mean of the 30 days around the horizon, since storage is billed by a month's mean.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.cost.forecast import DAYS_AHEAD
from airflow_bqmeta.cost.storage import GIB, StorageTotals
from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.history import DatasetHistory, advance
from airflow_bqmeta.model.snapshots import TableState, fold
from airflow_bqmeta.policy.document import read_policy

PAST, DAYS = 300, 700  # today is day PAST of DAYS
HISTORIES = (15, 30, 60, 100)
DAY_ZERO = datetime(2025, 1, 1, 3, tzinfo=UTC)
ALL = np.arange(DAYS)
Tables = dict[str, np.ndarray]  # GiB on each day, and 0 while the table is not there


class Trial(NamedTuple):
    factor: float  # of the size or the price, whichever is further off
    in_range: bool
    width: float  # from the range's low end to its high end, as a share of the truth


class Maker:
    def __init__(self, seed: int, history: int) -> None:
        self.random, self.history = np.random.default_rng([seed, history]), history

    def loads(self, pace: float) -> np.ndarray:
        """Quieter at weekends, noisy, and with a level that wanders."""
        level = np.exp(self.random.normal(0, 0.01, DAYS).cumsum())
        week = np.where(ALL % 7 < 5, 1.1, 0.75)
        return pace * level / level[PAST] * week * self.random.lognormal(0, 0.15, DAYS)

    def seen_day(self) -> int:
        return PAST - int(self.random.integers(1, self.history - 3))

    def between(self, low: float, high: float) -> float:
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def next_sweep(self) -> np.ndarray:
        """For each day, the first day after it on which the monthly sweep runs."""
        return ALL + 30 - (ALL + self.random.integers(30)) % 30


def backfill(make: Maker) -> Tables:
    loads, day = make.loads(1), make.seen_day()
    loads[day : day + make.random.integers(1, 4)] += make.between(300, 5000)
    return {"raw.orders": loads.cumsum()}


def dropped_grower(make: Maker) -> Tables:
    return {"raw.logs": make.loads(make.between(20, 200)).cumsum() * (make.seen_day() > ALL)}


def purged_once(make: Maker) -> Tables:
    sizes, day = make.loads(3).cumsum(), make.seen_day()
    return {"raw.logs": sizes - 0.7 * sizes[day] * (day <= ALL)}


def swept_tables(make: Maker) -> Tables:
    sweep, loads = make.next_sweep(), make.loads(make.between(3, 40))
    return {f"work.run_{d}x": loads[d] * (d <= ALL) * (sweep[d] > ALL) for d in ALL}


def swept_table(make: Maker) -> Tables:
    total = make.loads(make.between(3, 40)).cumsum()
    return {"work.buffer": 1 + total - total[np.maximum(make.next_sweep() - 30, 0)]}


def short_lived_tables(make: Maker) -> Tables:
    ends = ALL + make.random.integers(1, 5, DAYS)
    return {f"work.job_{d}x": make.between(5, 80) * (d <= ALL) * (ends[d] > ALL) for d in ALL}


def kept_tables(make: Maker) -> Tables:
    loads = make.loads(make.between(1, 10))
    return {f"exports.batch_{d}x": loads[d] * (d <= ALL) for d in ALL[PAST - 120 :]}


def new_dataset(make: Maker) -> Tables:
    is_there = make.seen_day() <= ALL
    return {"new.archive": (make.between(1000, 9000) + make.loads(1).cumsum()) * is_there}


def young_family(make: Maker) -> Tables:
    loads, first = make.loads(make.between(2, 20)), PAST - make.random.integers(3, 60)
    return {f"web.events_{_at(d):%Y%m%d}": loads[d] * (d <= ALL) for d in ALL[first:]}


def weekly_loads(make: Maker) -> Tables:
    is_loaded = make.random.integers(7) == ALL % 7
    return {"raw.weekly": (make.loads(make.between(10, 100)) * is_loaded).cumsum()}


def monthly_loads(make: Maker) -> Tables:
    is_loaded = make.next_sweep() - ALL == 30
    return {"raw.monthly": (make.loads(make.between(30, 300)) * is_loaded).cumsum()}


def sped_up(make: Maker) -> Tables:
    is_faster = PAST - make.random.integers(5, 60) < ALL
    return {"raw.logs": (make.loads(1) * np.where(is_faster, make.between(3, 30), 1)).cumsum()}


def slowed_down(make: Maker) -> Tables:
    is_slower = PAST - make.random.integers(5, 60) < ALL
    return {"raw.logs": (make.loads(1) * np.where(is_slower, 1, make.between(3, 30))).cumsum()}


def began_to_fill(make: Maker) -> Tables:
    is_loaded = PAST - make.random.integers(5, 60) < ALL
    return {"raw.logs": 1e-6 + (make.loads(make.between(3, 30)) * is_loaded).cumsum()}


def stopped(make: Maker) -> Tables:
    is_loaded = PAST - make.random.integers(5, 60) >= ALL
    return {"raw.logs": (make.loads(make.between(3, 30)) * is_loaded).cumsum()}


def monthly_tables(make: Maker) -> Tables:
    """Today is 1 to 10 days after a month's turn."""
    months = np.array([f"{_at(d):%Y%m}" for d in ALL + 4 + make.random.integers(10)])
    loads, is_there = make.loads(make.between(3, 30)), PAST - make.random.integers(20, 200) < ALL
    return {f"raw.sales_{m}": (loads * is_there * (months == m)).cumsum() for m in set(months)}


SHAPES: dict[str, Callable[[Maker], Tables]] = {
    "Steady growth alone": lambda make: {},
    "A backfill": backfill,
    "A fast grower that was dropped": dropped_grower,
    "One purge": purged_once,
    "Tables that are swept monthly": swept_tables,
    "A table that is emptied monthly": swept_table,
    "Short-lived tables": short_lived_tables,
    "A new table each day, kept": kept_tables,
    "A new dataset": new_dataset,
    "A young family": young_family,
    "Weekly loads": weekly_loads,
    "Monthly loads": monthly_loads,
    "Growth that sped up": sped_up,
    "Growth that slowed down": slowed_down,
    "An empty table that began to fill": began_to_fill,
    "Growth that stopped": stopped,
    "Monthly tables, after a month's turn": monthly_tables,
}


def trials_of(shape: str, seed: int, histories: tuple[int, ...] = HISTORIES) -> Iterator[Trial]:
    for history in histories:
        make = Maker(seed, history)
        tables = {f"app.t{n}": make.loads(make.between(0.3, 2)).cumsum() for n in range(3)}
        tables |= SHAPES[shape](make)
        forecasts = estimate(tables, history)["forecast"]
        for forecast, ahead in zip(forecasts, DAYS_AHEAD, strict=True):
            size, usd = _truth(tables, PAST + round(ahead))
            sizes, prices = forecast["bytes"], forecast["usd_a_month"]
            ratios = max(sizes["likely"], 1) / size, max(prices["likely"], 0.01) / usd
            factor = max(*ratios, *(1 / ratio for ratio in ratios))
            low, high = sizes["low"], sizes["high"]
            yield Trial(factor, low <= size <= high, (high - low) / size)


def estimate(tables: Tables, history: int) -> dict:
    """What `bqmeta cost` says after that many daily snapshots."""
    policy, histories = read_policy({"projects": ["p"]}), {}
    made = {name: int(np.argmax(sizes > 0)) for name, sizes in tables.items()}
    written = {name: _last_writes(sizes) for name, sizes in tables.items()}
    for day in range(PAST - history + 1, PAST + 1):
        datasets: dict[str, list[TableState]] = {dataset: [] for dataset in histories}
        for name, sizes in tables.items():
            if size := int(sizes[day] * GIB):
                dataset, table = name.split(".")
                state = TableState(
                    table, _at(made[name]), _at(written[name][day]), size // 99, size
                )
                datasets.setdefault(dataset, []).append(state)
        for dataset, states in datasets.items():
            before = histories.get(dataset) or DatasetHistory("p", dataset)
            snapshot = gathered(fold("p", dataset, states), before.tables)
            histories[dataset] = advance(before, snapshot, _at(day + 0.3))
    totals = StorageTotals(_at(PAST + 0.3), policy.calendar, policy.prices)
    for own in histories.values():
        totals.add(own)
    return totals.estimate()


def _truth(tables: Tables, day: int) -> tuple[float, float]:
    month, size, usd = slice(day - 15, day + 15), 0.0, 0.0
    for sizes in tables.values():
        price = np.where(ALL - _last_writes(sizes) >= 90, 0.01, 0.02)
        size, usd = size + sizes[month].mean(), usd + (sizes * price)[month].mean()
    return size * GIB, usd


def _last_writes(sizes: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(np.where(np.diff(sizes, prepend=0) != 0, ALL, 0))


def _at(day: float) -> datetime:
    return DAY_ZERO + timedelta(days=float(day))
