"""Detection in a shard family's first 14 days, with and without the shards that were already there.

    python benchmarks/day_one.py COUNTS.csv

The file has the columns source, country, series, date and count. Each series becomes a family with
a shard a day, first seen on its 91st day, its 121st, and so on. One load in ten is then spoiled.
"""

from __future__ import annotations

import argparse
import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from airflow_bqmeta.checks.replay import replay
from airflow_bqmeta.model.findings import RunResult
from airflow_bqmeta.model.shards import MOST_SHARDS_BY_API, RECENT_SHARDS
from airflow_bqmeta.model.snapshots import SnapshotSet, TableState, fold
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.policy import Policy

DAY = timedelta(days=1)
WATCHED_DAYS = 14
FAULTS = {"empty": (0.0, 0.0), "partial": (0.1, 0.5), "duplicate": (2.0, 2.0)}

Series = dict[date, int]


def read_sources(path: Path) -> dict[tuple[str, str], dict[str, Series]]:
    sources: dict[tuple[str, str], dict[str, Series]] = defaultdict(lambda: defaultdict(dict))
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            series = sources[row["source"], row["country"]][row["series"]]
            series[date.fromisoformat(row["date"])] = int(row["count"])
    return sources


def morning_after(day: date, hour: int) -> datetime:
    return datetime.combine(day + DAY, time(hour), UTC)


def snapshots(families: dict[str, Series], days: list[date], older: int) -> Iterator[SnapshotSet]:
    for age, day in enumerate(days):
        listed = [
            day - n * DAY for n in range(min(RECENT_SHARDS, older + age + 1) if age else older + 1)
        ]
        shards = [
            TableState(f"{name}_{d:%Y%m%d}", morning_after(d, 5), morning_after(d, 5), series[d])
            for name, series in families.items()
            for d in listed
        ]
        yield SnapshotSet(morning_after(day, 9), [fold("p", "d", shards)])


def trial(
    group: dict[str, Series], first: date, policy: Policy, rng: random.Random
) -> Iterator[tuple[int, str, bool]]:
    """Each family-day: the number of older shards, what was planted, and whether it failed."""
    days = [first + n * DAY for n in range(WATCHED_DAYS)]
    whole = (s for s in group.values() if first - MOST_SHARDS_BY_API * DAY in s and days[-1] in s)
    families = {f"t{n}": dict(series) for n, series in enumerate(whole)}
    planted = {(name, day): "none" for name in families for day in days}
    for name, day in planted:
        if families[name][day] >= 10 and rng.random() < 0.1:
            planted[name, day] = fault = rng.choice(list(FAULTS))
            families[name][day] = int(families[name][day] * rng.uniform(*FAULTS[fault]))
    for older in (0, MOST_SHARDS_BY_API - 1):
        history, report = snapshots(families, days, older), RunResult(morning_after(first, 9))
        replay(history, Plan(policy, ["growth"]), report)
        failed = {(f.ref.table[:-2], f.at.date() - DAY) for f in report.problems}
        yield from ((older, fault, key in failed) for key, fault in planted.items())


def main(path: Path) -> None:
    rng = random.Random(1)
    days: Counter[tuple[int, str]] = Counter()
    failures: Counter[tuple[int, str]] = Counter()
    for (_, country), group in sorted(read_sources(path).items()):
        policy = read_policy({"projects": ["p"], "holidays": country or None})
        for start in sorted({min(series) for series in group.values()}):
            members = {name: series for name, series in group.items() if min(series) == start}
            for age in range(
                MOST_SHARDS_BY_API, max(map(len, members.values())) - WATCHED_DAYS, 30
            ):
                for older, fault, failed in trial(members, start + age * DAY, policy, rng):
                    keys = [(older, fault), *([(older, "all")] if fault in FAULTS else [])]
                    days.update(keys)
                    failures.update(keys if failed else [])
    print(f"{days[0, 'none']:,} clean days and {days[0, 'all']:,} faults")
    for older in sorted({older for older, _ in days}):
        caught = (f"{k} {failures[older, k] / days[older, k]:.0%}" for k in ("all", *FAULTS))
        false = 1000 * failures[older, "none"] / days[older, "none"]
        print(f"{older:2} older shards: {false:.1f} false per 1,000; caught: {', '.join(caught)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path)
    main(parser.parse_args().counts)
