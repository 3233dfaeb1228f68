"""CPU time to judge a large warehouse, and proof that a backtest grows linearly.

python benchmarks/judging.py [--tables 100000] [--days 90] [--beside OTHER_CHECKOUT]
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import process_time

import numpy as np

from airflow_bqmeta.checks.dataset_targets import targets_of
from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.replay import replay
from airflow_bqmeta.model import states as columns
from airflow_bqmeta.model.batches import BATCH_TARGETS
from airflow_bqmeta.model.findings import RunResult
from airflow_bqmeta.model.history import DatasetHistory, TableHistory, last_snapshot
from airflow_bqmeta.model.snapshots import SnapshotSet, TableState, fold
from airflow_bqmeta.model.states import States
from airflow_bqmeta.model.time import from_seconds, to_seconds
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.plan import Plan

NOW = datetime(2026, 6, 10, 9, tzinfo=UTC)
DAY, HOUR = 86400, 3600
PER_DATASET = 50
WEEK = np.array([1, 1, 1, 1, 1, 0.4, 0.3])
POLICY = read_policy({"projects": ["p"], "timezone": "Asia/Tokyo", "holidays": "JP"})


def history(number: int, reads: States, rng: np.random.Generator) -> States:
    """A daily load, bad one time in a hundred. Of ten tables, one rolls and two are replaced."""
    days = len(reads)
    loads = (
        rng.integers(50, 50_000) * WEEK[np.arange(days + 30) % 7] * rng.normal(1, 0.08, days + 30)
    )
    totals = np.cumsum(loads * rng.choice([1, 0.2], days + 30, p=[0.99, 0.01]))
    kinds = {0: totals[30:] - totals[:-30], 1: np.diff(totals)[29:], 2: np.diff(totals)[29:]}
    states = np.zeros((days, columns.COLUMNS), np.int64)
    states[:, columns.SEEN] = reads
    states[:, columns.MODIFIED] = reads - (2 + number % 6) * HOUR + rng.integers(0, 1800, days)
    states[:, columns.CREATED] = reads[0] - 400 * DAY
    states[:, columns.ROWS] = kinds.get(number % 10, totals[30:])
    states[:, columns.SIZE] = 100 * states[:, columns.ROWS]
    return states


def datasets(tables: int, days: int, rng: np.random.Generator) -> Iterator[DatasetHistory]:
    for first in range(0, tables, PER_DATASET):
        reads = to_seconds(NOW) - DAY * np.arange(days)[::-1]
        members = {
            f"t{n}": TableHistory(history(n, reads, rng), present_since=int(reads[0]))
            for n in range(first, min(first + PER_DATASET, tables))
        }
        yield DatasetHistory("p", f"d{rng.integers(10**12)}", members, reads)


def time_one_run(tables: int, days: int) -> None:
    rng, plan = np.random.default_rng(1), Plan(POLICY)
    spent: dict[str, float] = defaultdict(float)
    statuses: Counter[str] = Counter()
    for first in range(0, tables, BATCH_TARGETS):
        size = min(BATCH_TARGETS, tables - first)
        batch = [(last_snapshot(past), past) for past in datasets(size, days, rng)]
        started = process_time()
        targets = [s for read, past in batch for s in targets_of(read, past, NOW, plan).targets]
        findings = evaluate(targets, plan.scope).findings.values()
        spent["all checks"] += process_time() - started
        statuses.update(f.status.value for own in findings for f in own)
        for name in ("growth", "freshness"):
            alone, started = Plan(POLICY, [name]), process_time()
            targets = [s for pair in batch for s in targets_of(*pair, NOW, alone).targets]
            evaluate(targets, alone.scope)
            spent[f"  {name} alone"] += process_time() - started
    print(f"Judging {tables:,} tables with {days} days each: {dict(statuses)}")
    for name, seconds in spent.items():
        print(f"  {name:20}{seconds:6.1f} CPU s")


def time_backtests(tables: int = 20) -> None:
    print(f"A backtest of {tables} tables:")
    for days in (400, 800, 1600):
        (past,) = datasets(tables, days, np.random.default_rng(1))
        snapshots = [
            SnapshotSet(
                NOW - timedelta(days=days - 1 - day), [fold("p", "d", states_on(past, day))]
            )
            for day in range(days)
        ]
        started = process_time()
        replay(snapshots, Plan(POLICY), RunResult(NOW))
        seconds = process_time() - started
        print(
            f"  {days} days{seconds:8.1f} CPU s, {1e6 * seconds / days / tables:.0f} µs a table-day"
        )


def time_beside(other: Path, tables: int, days: int, rounds: int = 5) -> None:
    """Takes turns with another checkout's own benchmark, since a machine's speed varies."""
    program = f"import judging; judging.time_one_run({tables // rounds}, {days})"
    spent = dict.fromkeys((Path(__file__).resolve().parent.parent, other.resolve()), 0.0)
    for folder in [*spent] * rounds:
        paths = {"PYTHONPATH": f"{folder}:{folder / 'benchmarks'}", "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-c", program]
        printed = subprocess.check_output(command, cwd=folder, env=os.environ | paths, text=True)
        spent[folder] += float(printed.split("all checks")[1].split()[0])
    own, others = spent.values()
    print(f"{tables:,} tables: {own:.1f} CPU s here, and {others:.1f} there ({own / others:.0%})")


def states_on(past: DatasetHistory, day: int) -> Iterator[TableState]:
    for name, table in past.tables.items():
        _, modified, created, rows, size, *_ = table.states[day].tolist()
        yield TableState(name, from_seconds(created), from_seconds(modified), rows, size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--beside", type=Path)
    arguments = parser.parse_args()
    if arguments.beside:
        time_beside(arguments.beside, arguments.tables, arguments.days)
    else:
        time_one_run(arguments.tables, arguments.days)
        time_backtests()
