"""A table that a test writes to, with the snapshots that see it, and what the team is told."""

import random
from datetime import timedelta

from airflow_bqmeta.incidents.endings import end_incidents
from airflow_bqmeta.incidents.evidence import Evidence
from airflow_bqmeta.incidents.openings import open_incidents
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.slices import EARLIEST_SLICE, Partitioning, SliceReading, SliceState
from airflow_bqmeta.model.time import to_seconds
from tests.builders import LONG_AGO, backtest, policy, snapshot, table, utc

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
START = utc("2026-01-05")  # a Monday
SLICED = ["partitioned", "sharded"]
KINDS = ["plain", *SLICED]


def at(day, hour=4):
    return START + day * DAY + hour * HOUR


class Table:
    """Holds rows by day. A plain table shows only their sum. Day 0 is the first that is watched."""

    def __init__(self, kind="plain", past=90, load=10_000, noise=0.02, seed=1, expiry=None):
        self.kind, self.load, self.noise, self.expiry = kind, load, noise, expiry
        self.rng, self.period, self.created = random.Random(seed), Period.DAY, LONG_AGO
        self.slices, self.undated, self.modified, self.snapshots = {}, 0, LONG_AGO, []
        for day in range(-past, 0):
            self.add(day)

    def usual(self):
        return int(self.load * self.rng.gauss(1, self.noise))

    def rows(self, day=None):
        if day is None:
            return self.undated + sum(rows for rows, *_ in self.slices.values())
        return self.slices.get(day, (0,))[0]

    def write(self, when, rows_by_day):
        """A shard with None is dropped."""
        self.modified = when
        for day, rows in rows_by_day.items():
            created = self.slices.pop(day, (0, when, when))[2]
            if rows or (rows == 0 and self.kind == "sharded"):
                self.slices[day] = int(rows), when, created

    def add(self, day, rows=None, hour=4):
        """The load of that morning, which brings the day before."""
        rows = self.usual() if rows is None else rows
        expired = [old for old in self.slices if self.expiry and old < day - self.expiry]
        self.write(at(day, hour), {day - 1: self.rows(day - 1) + rows} | dict.fromkeys(expired))

    def scale(self, when, share):
        self.write(when, {day: int(self.rows(day) * share) for day in self.slices})

    def look(self, day, hour=9):
        if self.kind == "sharded":
            shards = [
                table(
                    f"t_{at(day):%Y%m%d}",
                    modified,
                    rows,
                    created,
                    expires=self.expiry and created + (self.expiry + 1) * DAY,
                )
                for day, (rows, modified, created) in self.slices.items()
            ]
            self.snapshots.append(snapshot(at(day, hour), *shards))
            return
        taken = snapshot(at(day, hour), table("t", self.modified, self.rows(), self.created))
        if self.kind == "partitioned":
            states = {
                self.period.number(at(day, 0)): SliceState(rows, 100 * rows, to_seconds(modified))
                for day, (rows, modified, _) in self.slices.items()
            }
            partitioning = Partitioning(self.period, "day", (self.expiry or 0) * 86_400)
            reading = partitioning, states, to_seconds(self.modified), EARLIEST_SLICE
            taken.snapshots[0].slices["t"] = SliceReading(*reading)
        self.snapshots.append(taken)

    def days(self, first, stop):
        for day in range(first, stop):
            self.add(day)
            self.look(day)
        return self

    def told(self, rules=None, **more):
        return Told(backtest(self.snapshots, rules, **more), rules or policy())

    def stopped_at_gate(self):
        return Told(backtest(self.snapshots, None, None, "d.*", gate=True), policy()).errors


class Told:
    """A backtest's findings, as the monitor would turn them into incidents."""

    def __init__(self, findings, rules):
        self.findings, self.endings, self.opened = findings, [], []
        self.open_errors_at, self.recovered_at = set(), set()
        results = {}
        for finding in findings:
            results.setdefault(finding.at, RunResult(finding.at, keep_all)).add([finding])
        state = AlertState(START, rules)
        for state.now, result in results.items():
            evidence, before = Evidence(result, lambda _: True), {i.key for i in state.incidents}
            list(open_incidents(state, evidence, []))
            self.opened += [day_of(i.opened_at) for i in state.incidents if i.key not in before]
            for event in end_incidents(state, evidence, []):
                self.endings.append((day_of(state.now), event.detail["ending"]))
                if event.detail["ending"] == "recovered" and not state.incidents:
                    self.recovered_at.add(state.now)
            if any(incident.severity == "error" for incident in state.incidents):
                self.open_errors_at.add(state.now)
        self.failed = sorted({day_of(f.at) for f in findings if f.status is Status.FAIL})
        errors = (f for f in findings if f.status is Status.FAIL and f.severity == "error")
        self.errors = sorted({day_of(finding.at) for finding in errors})
        self.recovered = [day for day, ending in self.endings if ending == "recovered"]

    def on(self, day, check="growth"):
        return [f for f in self.findings if day_of(f.at) == day and f.check == check][-1]


def day_of(moment):
    return (moment - START).days
