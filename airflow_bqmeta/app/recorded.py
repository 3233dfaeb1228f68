"""Earlier snapshots, from our history or from a CSV file, and the backtest that replays them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.checks.dataset_targets import DatasetTargets, targets_of
from airflow_bqmeta.checks.replay import last_moment, replay
from airflow_bqmeta.files.csv_history import CsvOptions, read_csv
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.history import DatasetHistory, last_snapshot
from airflow_bqmeta.model.job_log import JobLog, lineage_of
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.snapshots import SnapshotSet
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.store.jobs import StoredJobs
from airflow_bqmeta.store.recent import read_recent
from airflow_bqmeta.store.snapshots import SnapshotsTable
from airflow_bqmeta.store.stream import read_snapshots

BULK_TIMEOUT = timedelta(hours=12)  # a policy's `timeout` is meant for a monitoring run


class CsvFile(NamedTuple):
    path: Path
    options: CsvOptions


class Latest(NamedTuple):
    ends: datetime  # no snapshot is later
    datasets: Iterable[DatasetTargets]


def bulk_table(session: Session) -> SnapshotsTable:
    bigquery, policy = session.bigquery.renewed(BULK_TIMEOUT), session.policy
    return SnapshotsTable(bigquery, policy.history, policy.timezone)


def every_snapshot(session: Session, file: CsvFile | None = None) -> Iterator[SnapshotSet]:
    """Oldest first, and up to the clock where that was set. A file needs no BigQuery."""
    if file:
        session.progress("Checking the file", 0, 1)
        foreign = read_csv(file.path, session.policy, file.options)
        session.progress("Checking the file", 1, 1)
        snapshot_sets, total = foreign.snapshots(), foreign.snapshot_count
    elif (table := bulk_table(session)).exists():
        snapshot_sets, total = read_snapshots(table, session.policy.projects)
    else:
        raise InputError(
            f"There is no history in {table.ref} yet. Run `bqmeta snapshot` or "
            "`bqmeta history import` first."
        )
    return _with_progress(session, snapshot_sets, total)


def latest_snapshots(
    session: Session, plan: Plan, file: CsvFile | None, held: Sequence[DatasetTargets] = ()
) -> Latest:
    """Each dataset as its last snapshot left it. `held` is what a snapshot has just recorded."""
    if held:
        own = sorted(held, key=lambda dataset: dataset.history.ref)
        return Latest(
            session.now, (_as_last_seen(d.history, session.now, plan, d.jobs) for d in own)
        )
    if not file:
        return Latest(session.now, _stored(session, plan))
    ends, datasets = last_moment(every_snapshot(session, file), plan)
    return Latest(ends or session.now, datasets)


def _with_progress(
    session: Session, snapshot_sets: Iterable[SnapshotSet], total: int
) -> Iterator[SnapshotSet]:
    for taken in snapshot_sets:
        if session.clock_is_set and taken.at > session.now:
            return
        yield taken
        session.progress("Reading snapshots", 1, total)


def _stored(session: Session, plan: Plan) -> Iterator[DatasetTargets]:
    policy, now, table = session.policy, session.now, session.snapshots_table
    try:
        if not table.exists():
            return
        start = table.window_start(now, policy.calendar)
        stored, jobs = None if policy.lineage is False else StoredJobs(), None
        read = read_recent(table, start, now, policy.projects, policy=policy.name, jobs=stored)
        for history in read:
            if stored and not jobs:
                tables = stored.tables(now)
                jobs = JobLog(tables, stored.latest_spans(), lineage_of(tables))
            if policy.skips_dataset(history.project, history.dataset):
                continue
            yield _as_last_seen(history, now, plan, jobs)
            session.progress("Reading tables", len(history.tables), None)
    except BigQueryError as error:
        why = error.explain("bigquery.tables.getData")
        raise ServiceError(f"{table.ref} could not be read: {why}") from None


def _as_last_seen(
    history: DatasetHistory, now: datetime, plan: Plan, jobs: JobLog | None
) -> DatasetTargets:
    history, times = (
        replace(history, tables=dict(sorted(history.tables.items()))),
        history.snapshot_times,
    )
    at = from_seconds(int(times[-1])) if len(times) and not history.gone else now
    return targets_of(last_snapshot(history), history, at, plan, jobs=jobs)


def run_backtest(
    session: Session,
    file: CsvFile | None,
    checks: Collection[str] | None,
    keep: Callable[[Finding], bool],
    note: Callable[[SnapshotSet], None] = lambda taken: None,
) -> RunResult:
    """In our own history, a level counts as accepted from when that was done."""
    snapshot_sets, result = every_snapshot(session, file), RunResult(session.now, keep)

    def noted() -> Iterator[SnapshotSet]:
        for taken in snapshot_sets:
            note(taken)
            yield taken

    accepted = {} if file else EventLog(session).read().accepted
    replay(noted(), Plan(session.policy, checks, accepted=accepted), result)
    return result
