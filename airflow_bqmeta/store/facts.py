"""A table's facts, such as its schema. Of each, only the latest row counts."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import pairwise

from airflow_bqmeta.bigquery.definitions import NAMES_PER_QUERY
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.schemas import (
    RESTATE_SECONDS,
    Change,
    Columns,
    SchemaRecord,
    changes_between,
)
from airflow_bqmeta.store.snapshots import SnapshotsTable

SCHEMA, VIEW, BOOKMARK, PARTITIONING = "schema", "view", "bookmark", "partitioning"
OLDER_STATES = "older_states"
JOB, JOBS_READ = "job", "jobs_read"  # see `jobs.py`
ACCOUNT = "account:"  # and a policy's name, since each policy has its own accepts and calendar

_SCHEMA_KEYS = ", ',', ".join(
    f"""'"{key}":', IFNULL(TO_JSON_STRING(JSON_QUERY(detail, '$.{key}')), 'null')"""
    for key in ("digest", "changes", "unread")
)
# A schema's columns are large, and are read only when they have changed.
DETAIL_SQL = f"IF(fact = '{SCHEMA}', CONCAT('{{', {_SCHEMA_KEYS}, '}}'), TO_JSON_STRING(detail))"


def schema_of(at: int, detail: Json) -> SchemaRecord | None:
    changes = [Change(*change) for change in detail["changes"]]
    return SchemaRecord(at, detail["digest"], changes) if detail["digest"] else None


@contextmanager
def passed_over(unreadable: list[str], what: str) -> Iterator[None]:
    """A row whose `detail` cannot be read must not stop the checks of the other tables."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError):
        unreadable.append(what)


def recorded_columns(
    table: SnapshotsTable, digests: Mapping[TableRef, str], start: datetime, now: datetime
) -> dict[TableRef, Columns]:
    """By digest, not the latest: another run may have recorded the new schema meanwhile."""
    if not digests:
        return {}
    sql = f"""\
SELECT recorded_as, ANY_VALUE(TO_JSON_STRING(detail)) FROM (
  SELECT CONCAT(project_id, '.', dataset_id, '.', JSON_VALUE(detail, '$.digest')) AS recorded_as,
    detail
  FROM {table.rows_sql}
  WHERE snapshot_at >= @start AND snapshot_at <= @now AND fact = '{SCHEMA}'
    AND JSON_VALUE(detail, '$.unread') IS NULL
)
WHERE recorded_as IN UNNEST(@digests)
GROUP BY recorded_as"""
    keys = {ref: str(ref._replace(table=digest)) for ref, digest in digests.items()}
    found, wanted = {}, sorted(set(keys.values()))
    for first in range(0, len(wanted), NAMES_PER_QUERY):
        own = wanted[first : first + NAMES_PER_QUERY]
        rows = table.bigquery.query(sql, table.location, start=start, now=now, digests=own)
        for key, detail in rows:
            if isinstance(columns := json.loads(detail).get("columns"), dict):
                found[key] = {path: kind for path, kind in columns.items() if kind}
    return {ref: found[key] for ref, key in keys.items() if key in found}


def column_changes(
    table: SnapshotsTable, ref: TableRef, since: datetime, now: datetime
) -> list[Change]:
    """Each one, oldest first. The latest schema row forgets those that were undone."""
    sql = f"""\
SELECT UNIX_SECONDS(snapshot_at), TO_JSON_STRING(detail)
FROM {table.rows_sql}
WHERE snapshot_at BETWEEN @start AND @now AND fact = '{SCHEMA}'
  AND project_id = @project AND dataset_id = @dataset AND table_id = @name
ORDER BY snapshot_at"""
    start = since - 2 * timedelta(seconds=RESTATE_SECONDS)  # to find the schema before them
    names: Json = {"project": ref.project, "dataset": ref.dataset, "name": ref.table}
    schemas: list[tuple[int, Columns]] = []
    for at, detail in table.bigquery.query(sql, table.location, start=start, now=now, **names):
        with passed_over([], ""):
            if columns := json.loads(detail).get("columns"):
                schemas.append((int(at), {path: kind for path, kind in columns.items() if kind}))
    pairs = pairwise(schemas)
    return [own for (_, old), (at, new) in pairs for own in changes_between(old, new, at)]
