"""How many messages a team gets in a month in which none of its 300 tables has a fault.

python benchmarks/alert_month.py daily_counts.csv [--month 6] [--every 1] [--bot] [--show]

The CSV has the columns source, series, date and count. Each series that covers the month and the
six weeks before it fills tables in five ways, moved by whole weeks onto one year. The policy is
the default one, so it knows no holiday, and the series keep their own storms and strikes.
"""

from __future__ import annotations

import argparse
import csv
import random
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from itertools import cycle, islice

from alert_faults import POLICY, MemoryLog, tell

from airflow_bqmeta._sandbox.slack import SlackStandIn, render
from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.replay import moments
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.snapshots import SnapshotSet, TableState, fold
from airflow_bqmeta.policy.plan import Plan

DAY = timedelta(days=1)
TABLES, DAYS, WARM_UP, KEPT_DAYS = 300, 30, 42, 30
PATTERNS = ("append", "rebuild", "rolling", "replace", "sharded")


def read_windows(path, first):
    """Each series' counts from `first` on, in the year in which it has all of them."""
    series = defaultdict(dict)
    with open(path, encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            series[row["source"], row["series"]][date.fromisoformat(row["date"])] = int(
                row["count"]
            )
    for name, counts in series.items():
        for year in range(min(counts).year, max(counts).year + 1):
            start = first - 7 * DAY * round((first - first.replace(year=year)).days / 7)
            days = [start + n * DAY for n in range(WARM_UP + DAYS)]
            if all(day in counts for day in days):
                yield name, [counts[day] for day in days]
                break


def loads(name, pattern, counts, first, rng):
    """The table's state after each day's load, which comes early on the next day."""
    hour, total = rng.randint(1, 7), sum(counts[:28]) * rng.choice([1, 4, 12])
    kept, made = [counts[n % 28] for n in range(-KEPT_DAYS, 0)], None
    for number, count in enumerate(counts):
        day = first + number * DAY
        at = datetime.combine(day + DAY, time(hour), UTC) + timedelta(minutes=rng.randint(0, 40))
        total, kept, made = total + count, [*kept[1:], count], made or at - 400 * DAY
        rows = {"append": total, "rebuild": total, "rolling": sum(kept)}.get(pattern, count)
        table = f"{name}_{day:%Y%m%d}" if pattern == "sharded" else name
        created = made if pattern in ("append", "rolling") else at
        yield TableState(table, created, at, rows, rows * 100, confirmed=True)


def snapshots(tables, start, every):
    """One a day before `start`, and one every few hours from then on."""
    warm_up = [start - n * DAY + timedelta(hours=12) for n in range(WARM_UP, 0, -1)]
    for at in [*warm_up, *(start + timedelta(hours=h) for h in range(0, DAYS * 24, every))]:
        datasets = defaultdict(list)
        for dataset, pattern, states in tables:
            done = [state for state in states if state.modified <= at]
            datasets[dataset] += done[-7:] if pattern == "sharded" else done[-1:]
        yield SnapshotSet(at, [fold("p", name, states) for name, states in datasets.items()])


def reports(tables, start, every):
    plan, lacks = Plan(POLICY), {}
    month = (
        (at, taken) for at, taken in moments(snapshots(tables, start, every), plan) if at >= start
    )
    while batch := list(islice(month, 8)):
        targets = [target for _, taken in batch for step in taken for target in step.targets]
        found = {at: RunResult(at, keep_all) for at, _ in batch}
        for target, findings in evaluate(targets, plan.scope, earlier=lacks).findings.items():
            found[target.now].add(findings)
        yield from found.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--month", type=int, default=6)
    parser.add_argument("--every", type=int, default=1, help="hours between runs")
    parser.add_argument("--bot", action="store_true", help="post with a bot token")
    parser.add_argument("--show", action="store_true", help="print each message")
    arguments = parser.parse_args()
    start = datetime(2026, arguments.month, 1, tzinfo=UTC)
    first, rng = start.date() - (WARM_UP + 1) * DAY, random.Random(1)
    windows = list(read_windows(arguments.csv, first))
    kinds = cycle((pattern, window) for pattern in PATTERNS for window in windows)
    tables = [
        (source, pattern, list(loads(f"{pattern}_t{number}", pattern, counts, first, rng)))
        for number, (pattern, ((source, _), counts)) in enumerate(islice(kinds, TABLES))
    ]
    log, kinds_sent, held_back = MemoryLog(), Counter(), 0
    with SlackStandIn() as slack:
        as_bot = "", slack.token, "#data", slack.api_url
        destination = Slack.connect(*as_bot) if arguments.bot else Slack.connect(slack.webhook_url)
        for report in reports(tables, start, arguments.every):
            before = len(slack.messages)
            state = tell(log, [destination], report).state
            errors = (f for f in report.problems if f.severity == "error")
            held_back += sum(not _is_told(state, finding) for finding in errors)
            for message in slack.messages[before:]:
                kinds_sent[kind_of(message)] += 1
                if arguments.show:
                    print(f"--- {report.at:%a %d %H:%M}, {kind_of(message)}\n{render(message)}")
    outside = kinds_sent.total() - kinds_sent["daily"] - kinds_sent["in a thread"]
    print(f"{TABLES} tables from {len(windows)} series, a run every {arguments.every}h")
    print(f"{outside} messages in the channel outside the daily one: {dict(kinds_sent)}")
    print(f"{held_back} times, an error was not told by the run that found it")


def _is_told(state, finding):
    incident = state.remembered[finding.ref, finding.check]
    return incident.told and not incident.owed


def kind_of(message):
    title = message.text.partition(". ")[0]
    if message.thread_ts:
        return "in a thread"
    if "daily summary" in title:
        return "daily"
    return "errors" if "🚨" in render(message) else "warnings" if "warning" in title else "endings"


if __name__ == "__main__":
    main()
