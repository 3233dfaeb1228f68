"""False alarms on healthy tables that are written at random, and stops in the busy ones.

python benchmarks/irregular.py [--seed 1] [--days 42]

Snapshots are hourly and every check has its defaults. Each kind of table has a dataset of its own.
"""

import argparse
import math
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate, chain
from statistics import median

from airflow_bqmeta.checks.replay import replay
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.snapshots import SnapshotSet, TableState, fold
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.plan import Plan

START = datetime(2026, 3, 2, tzinfo=UTC)  # a Monday
RATES = (0.2, 0.5, 1, 2, 4, 8, 24)  # writes a day
COPIES = 3
BUSY, STOPPED_DAYS = 4, 7  # tables with so many writes a day then stop, for so many days

Hours = list[float]


def evenly(rate: float, days: int, rng: random.Random) -> Hours:
    gaps = (rng.expovariate(rate / 24) for _ in range(int(2 * rate * days) + 30))
    return [hour for hour in accumulate(gaps) if hour < 24 * days]


def office_hours(rate: float, days: int, rng: random.Random) -> Hours:
    hours = evenly(rate * 168 / 45, days, rng)
    return [hour for hour in hours if 9 <= hour % 24 < 18 and hour // 24 % 7 < 5]


def bursts(rate: float, days: int, rng: random.Random) -> Hours:
    starts = evenly(rate / 3, days, rng)
    return sorted(start + rng.expovariate(1) for start in starts for _ in range(rng.randint(1, 5)))


def busy_and_idle_days(rate: float, days: int, rng: random.Random) -> Hours:
    shares = [min(rng.lognormvariate(-0.3, 0.8) / 5, 1) for _ in range(days)]
    return [hour for hour in evenly(5 * rate, days, rng) if rng.random() < shares[int(hour // 24)]]


def synced(every: int, rate: float, days: int, rng: random.Random) -> Hours:
    """A connector runs every so many hours, and writes a table only if its source changed."""
    runs = sorted({math.ceil(hour / every) * every for hour in evenly(rate, days, rng)})
    return [run + 2.2 + rng.random() / 10 for run in runs]


def few_rows(rng: random.Random) -> int:
    return rng.randint(1, 20)


def any_rows(rng: random.Random) -> int:
    return math.ceil(rng.lognormvariate(4, 1.5))


KINDS: dict[str, tuple[Callable[[float, int, random.Random], Hours], Callable[..., int]]] = {
    "evenly": (evenly, few_rows),
    "evenly, any size": (evenly, any_rows),
    "office hours": (office_hours, few_rows),
    "bursts": (bursts, any_rows),
    "busy and idle days": (busy_and_idle_days, few_rows),
    "sync every 6 hours": (partial(synced, 6), few_rows),
    "daily sync": (partial(synced, 24), any_rows),
}


def snapshots(kind: str, days: int, seed: int) -> Iterator[SnapshotSet]:
    rng, (timing, size), tables = random.Random(f"{kind} {seed}"), KINDS[kind], {}
    for number, rate in enumerate(RATES * COPIES):
        hours = [-1.0, *(hour for hour in timing(rate, days, rng) if hour < 24 * days)]
        rows = list(accumulate((size(rng) for _ in hours), initial=50_000))
        tables[f"t{number % len(RATES)}_{'abcdefgh'[number // len(RATES)]}"] = hours, rows
    for hour in range(24 * (days + STOPPED_DAYS)):
        states = []
        for name, (hours, rows) in tables.items():
            last = bisect_right(hours, hour) - 1
            written = START + timedelta(seconds=int(3600 * hours[last]))
            created = START - timedelta(days=400)
            states.append(TableState(name, created, written, rows[last], 90 * rows[last]))
        yield SnapshotSet(START + timedelta(hours=hour), [fold("p", "d", states)])


def failures(days: int, seed: int, kind: str) -> list[Finding]:
    result = RunResult(START)
    replay(snapshots(kind, days, seed), Plan(read_policy({"projects": ["p"]})), result)
    return [finding for finding in result.findings if finding.status is Status.FAIL]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=42)
    parser.add_argument("--show", action="store_true", help="print each false alarm")
    arguments = parser.parse_args()
    days, total = arguments.days, Counter[str]()
    with ProcessPoolExecutor(2) as pool:
        found = dict(
            zip(KINDS, pool.map(partial(failures, days, arguments.seed), KINDS), strict=True)
        )
    stop, table_days = START + timedelta(days=days), len(RATES) * COPIES * days
    print(f"{'Per 1,000 table-days':22}{'errors':>8}{'warnings':>10}  stops caught, median delay")
    for kind, findings in found.items():
        false: dict[str, dict[object, Finding]] = defaultdict(dict)
        delays: dict[str, float] = {}
        for finding in findings:
            name = finding.ref.table
            if finding.at < stop:
                false[finding.severity].setdefault((name, finding.at.date()), finding)
            elif finding.severity == "error" and RATES[int(name[1])] >= BUSY:
                delays.setdefault(name, (finding.at - stop) / timedelta(hours=1))
        total.update({severity: len(own) for severity, own in false.items()})
        errors, warnings = (1000 * len(false[key]) / table_days for key in ("error", "warn"))
        stops = COPIES * sum(rate >= BUSY for rate in RATES)
        delay = median(delays.values()) if delays else math.nan
        print(f"{kind:22}{errors:8.1f}{warnings:10.1f}  {len(delays)} of {stops}, {delay:.0f} h")
        for finding in chain(*(own.values() for own in false.values())) if arguments.show else ():
            print(f"    {finding.ref.table} day {(finding.at - START).days}: {finding.message}")
    errors, warnings = (1000 * total[key] / table_days / len(KINDS) for key in ("error", "warn"))
    print(f"{'All':22}{errors:8.1f}{warnings:10.1f}")


if __name__ == "__main__":
    main()
