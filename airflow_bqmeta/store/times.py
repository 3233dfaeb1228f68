"""Asks the history when its snapshots were taken."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.incidents.events import CLOCK_SKEW
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.time import from_micros, from_seconds
from airflow_bqmeta.store.migration import IS_OWN_SQL, JUDGED_SQL
from airflow_bqmeta.store.snapshots import SnapshotsTable

ByProject = dict[str, datetime]


def recorded_reads(
    table: SnapshotsTable, first: datetime, last: datetime
) -> set[tuple[datetime, TableRef]]:
    """Which datasets were read, and when, between these times."""
    if not table.exists():
        return set()
    sql = f"""\
SELECT DISTINCT UNIX_MICROS(snapshot_at) AS micros, project_id, dataset_id
FROM {sql_name(table.ref)}
WHERE snapshot_at >= @first AND snapshot_at <= @last AND table_id IS NULL"""
    rows = table.bigquery.query(sql, table.location, first=first, last=last)
    return {(from_micros(micros), TableRef(project, dataset)) for micros, project, dataset in rows}


def recorded_spans(
    table: SnapshotsTable, projects: Sequence[str]
) -> dict[TableRef, dict[str, tuple[datetime, datetime]]]:
    """By dataset, the times of each table's or family's first and last rows."""
    spans: dict[TableRef, dict[str, tuple[datetime, datetime]]] = defaultdict(dict)
    if not table.exists():
        return spans
    sql = f"""\
SELECT project_id, dataset_id, table_id,
  UNIX_MICROS(MIN(snapshot_at)), UNIX_MICROS(MAX(snapshot_at))
FROM {table.rows_sql}
WHERE project_id IN UNNEST(@projects) AND kind = 'table'
GROUP BY project_id, dataset_id, table_id"""
    rows = table.bigquery.query(sql, table.location, projects=list(projects))
    for project, dataset, name, *micros in rows:
        own, name = spans[TableRef(project, dataset)], family_name(name)
        times = [*map(from_micros, micros), *own.get(name, ())]
        own[name] = min(times), max(times)
    return spans


def undated_tables(table: SnapshotsTable, projects: Sequence[str]) -> list[str]:
    """Those with a row that lacks one of its times, which only an edit by hand can cause."""
    if not table.exists():
        return []
    sql = f"""\
SELECT DISTINCT CONCAT(project_id, '.', dataset_id, '.', IFNULL(table_id, '*')) AS name
FROM {table.rows_sql}
WHERE project_id IN UNNEST(@projects) AND kind = 'table'
  AND (creation_time IS NULL OR last_modified_time IS NULL)
ORDER BY name"""
    rows = table.bigquery.query(sql, table.location, projects=list(projects))
    return [name for (name,) in rows]


def latest_snapshot_times(
    table: SnapshotsTable, policy: str, projects: Sequence[str], since: datetime, now: datetime
) -> tuple[ByProject, ByProject]:
    """Of one policy: those that a run took, and all of them."""
    runs, snapshots = ByProject(), ByProject()
    sql = f"""\
SELECT project_id, UNIX_SECONDS(MAX(IF({JUDGED_SQL} != 'none', snapshot_at, NULL))),
  UNIX_SECONDS(MAX(snapshot_at))
FROM {sql_name(table.ref)}
WHERE snapshot_at BETWEEN @since AND @until AND project_id IN UNNEST(@projects)
  AND table_id IS NULL AND {IS_OWN_SQL}
GROUP BY project_id"""
    if table.exists():
        until = now + CLOCK_SKEW
        for project, run, snapshot in table.bigquery.query(
            sql, table.location, policy=policy, projects=list(projects), since=since, until=until
        ):
            snapshots[project] = from_seconds(int(snapshot))
            runs |= {project: from_seconds(int(run))} if run else {}
    return runs, snapshots


def last_snapshot_before(
    table: SnapshotsTable, projects: Sequence[str], before: datetime
) -> datetime | None:
    sql = f"""\
SELECT UNIX_SECONDS(MAX(snapshot_at))
FROM {sql_name(table.ref)}
WHERE snapshot_at < @before AND project_id IN UNNEST(@projects)"""
    [[seconds]] = table.bigquery.query(sql, table.location, before=before, projects=list(projects))
    return from_seconds(int(seconds)) if seconds else None
