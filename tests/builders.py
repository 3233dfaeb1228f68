"""Builds histories for tests of the core, with no I/O."""

from collections import defaultdict
from datetime import UTC, datetime

from airflow_bqmeta.checks.replay import moments, replay
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.snapshots import SnapshotSet, TableState, fold
from airflow_bqmeta.policy.demands import GateArguments
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan

LONG_AGO = datetime(2025, 1, 1, tzinfo=UTC)


def utc(text):
    at = datetime.fromisoformat(text)
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def policy(*rules, **keys):
    return read_policy({"projects": ["p"], "rules": list(rules), **keys})


def switching_off(check, rules=None):
    document = (rules or policy()).document
    return read_policy({**document, "rules": [*document["rules"], {"tables": "*", check: "off"}]})


def table(name, modified, rows=1000, created=LONG_AGO, **more):
    """`name` is `table` (in dataset `d`) or `dataset.table`."""
    return TableState(name, created, modified, rows, more.pop("size", rows * 100), **more)


def snapshot(at, *tables):
    datasets = defaultdict(list, d=[])
    for state in tables:
        dataset, _, name = state.table_id.rpartition(".")
        datasets[dataset or "d"].append(state._replace(table_id=name))
    return SnapshotSet(at, [fold("p", name, states) for name, states in datasets.items()])


def plan(rules=None, only=None, *tables, accepted=None, **gate):
    """With any argument of a gate, or with `gate=True`, it is a gate's."""
    arguments = GateArguments(**{k: v for k, v in gate.items() if k != "gate"}) if gate else None
    return Plan(rules or policy(), only, [*map(Pattern, tables)], arguments, accepted)


def backtest(snapshots, rules=None, only=None, *tables, **more):
    """Every finding at every snapshot."""
    result = RunResult(snapshots[-1].at, keep_all)
    replay(snapshots, plan(rules, only, *tables, **more), result)
    return result.findings


def last_targets(snapshots, asked):
    *_, (_, datasets) = moments(snapshots, asked)
    return [target for dataset in datasets for target in dataset.targets]


def latest(snapshots, *asked, **more):
    """The findings at the last snapshot."""
    found = backtest(snapshots, *asked, **more)
    return [f for f in found if f.at.timestamp() == snapshots[-1].at.timestamp()]
