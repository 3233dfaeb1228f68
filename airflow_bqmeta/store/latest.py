"""When each project last had a snapshot."""

from collections.abc import Sequence
from datetime import datetime

from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.incidents.events import CLOCK_SKEW
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.store.migration import IS_OWN_SQL, JUDGED_SQL
from airflow_bqmeta.store.snapshots import SnapshotsTable

ByProject = dict[str, datetime]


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
