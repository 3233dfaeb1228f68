"""The `events` table: incidents, mutes and accepted levels."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.bigquery.errors import QUEUED, BigQueryError
from airflow_bqmeta.incidents.events import MEMORY, Event, EventKind
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.time import from_micros
from airflow_bqmeta.store.earlier_events import translated
from airflow_bqmeta.store.table import Layout, RowBatch, StoredTable

EVENTS = Layout(
    "events",
    "bqmeta's incidents, mutes and accepted levels. A subject's latest event is its state.",
    {
        "event_at": "TIMESTAMP!",
        "event_id": "STRING!",
        "kind": "STRING!",
        "policy": "STRING!",
        "subject_id": "STRING!",
        "target": "STRING!",
        "check_name": "STRING",
        "expires_at": "TIMESTAMP",
        "actor": "STRING",
        "detail": "JSON",
    },
    partitioning=("event_at", "MONTH"),
    clustering=("policy", "subject_id"),
)
# An expired event is still read while the next one could be stamped before it.
_STAMP_MARGIN = timedelta(days=1)
_READ = ("event_at", "kind", "subject_id", "target", "check_name", "expires_at", "actor", "detail")
_AS_TEXT = {"TIMESTAMP": "UNIX_MICROS({})", "JSON": "TO_JSON_STRING({})", "STRING": "{}"}
_COLUMNS = ", ".join(_AS_TEXT[EVENTS.columns[name].rstrip("!")].format(name) for name in _READ)


def latest_events(
    table: StoredTable, policy: str, now: datetime, until: datetime
) -> Iterator[Event]:
    """The latest event of each subject that still matters, of those stored by `until`."""
    sql = f"""\
SELECT {_COLUMNS}
FROM (
  SELECT {", ".join(_READ)},
    ROW_NUMBER() OVER (PARTITION BY subject_id ORDER BY event_at DESC, event_id) AS place
  FROM {sql_name(table.ref)}
  WHERE event_at BETWEEN @since AND @until AND policy = @policy
)
WHERE place = 1 AND (expires_at IS NULL OR GREATEST(expires_at, event_at) > @expired)"""
    since, expired = now - MEMORY, now - _STAMP_MARGIN
    try:
        return iter([*_events(table, sql, policy, since=since, until=until, expired=expired)])
    except BigQueryError as error:
        if error.is_missing:  # a reader may only assume that the table is there
            return iter(())
        if error.reason != QUEUED:
            raise
    latest: dict[str, Event] = {}
    for event in _listed_events(table, policy):
        if until >= event.at >= latest.get(event.subject_id, event._replace(at=since)).at:
            latest[event.subject_id] = event
    return (e for e in latest.values() if not e.expires_at or max(e.expires_at, e.at) > expired)


def _listed_events(table: StoredTable, policy: str) -> Iterator[Event]:
    """Replaces a query that is queued. Without the alert state, a run would repeat its alerts."""
    for cells in table.bigquery.rows(table.ref):
        row = dict(zip(table.column_names, cells, strict=False))
        if row["policy"] == policy:
            yield translated(_event(*(row[name] for name in _READ)), policy)


def endings_since(
    table: StoredTable, policy: str, since: datetime, until: datetime
) -> Iterator[Event]:
    sql = f"""\
SELECT {_COLUMNS}
FROM {sql_name(table.ref)}
WHERE event_at BETWEEN @since AND @until AND policy = @policy AND kind = '{EventKind.RESOLVED}'
ORDER BY event_at, event_id"""
    return _events(table, sql, policy, since=since, until=until)


def keep_incidents_view(table: StoredTable) -> None:
    """As in the record, an incident that passed to another check is still one."""
    sql = f"""\
SELECT policy, target AS table_name, check_name,
  IFNULL(JSON_VALUE(detail, '$.group'), event_id) AS group_id,
  IF(JSON_VALUE(detail, '$.severity') = 'error' OR JSON_VALUE(detail, '$.gravity') = '3',
    'error', 'warn') AS severity,
  JSON_VALUE(detail, '$.message') AS message, opened_at, resolved_at,
  JSON_VALUE(detail, '$.ending') AS ending,
  TIMESTAMP_DIFF(IFNULL(resolved_at, CURRENT_TIMESTAMP()), opened_at, SECOND) AS duration_seconds,
  JSON_VALUE(detail, '$.muted[0]') AS muted_by, JSON_VALUE(detail, '$.muted[1]') AS mute_reason,
  JSON_VALUE(detail, '$.accepted[0]') AS accepted_by,
  JSON_VALUE(detail, '$.accepted[1]') AS accept_reason
FROM (
  SELECT *, ROW_NUMBER() OVER (
    PARTITION BY policy, target, began_under, opened_at
    ORDER BY event_at DESC, check_name != began_under DESC
  ) AS place
  FROM (
    SELECT *, IFNULL(JSON_VALUE(detail, '$.first_check'), check_name) AS began_under,
      SAFE_CAST(JSON_VALUE(detail, '$.opened_at') AS TIMESTAMP) AS opened_at,
      SAFE_CAST(JSON_VALUE(detail, '$.resolved_at') AS TIMESTAMP) AS resolved_at
    FROM {sql_name(table.ref)}
    WHERE check_name IS NOT NULL
  )
)
WHERE place = 1 AND opened_at IS NOT NULL"""
    table.keep_view("incidents", "One row for each incident.", sql)


def _events(table: StoredTable, sql: str, policy: str, **times: Any) -> Iterator[Event]:
    if not table.exists():
        return iter(())
    rows = table.bigquery.query(sql, table.location, policy=policy, **times)
    return (translated(_event(*row), policy) for row in rows)


def _event(*cells: Any) -> Event:
    at, kind, subject_id, target, check, expires, actor, text = cells
    detail = json.loads(text or "null")
    rest = expires and from_micros(expires), actor, detail if isinstance(detail, dict) else None
    return Event(from_micros(at), kind, subject_id, target, check, *rest)


def event_rows(events: Iterable[Event], policy: str) -> RowBatch:
    return RowBatch(_row(event, policy) for event in events)


def _row(event: Event, policy: str) -> Json:
    row = {
        "event_at": event.at.isoformat(),
        "kind": event.kind,
        "policy": policy,
        "subject_id": event.subject_id,
        "target": event.target,
        "check_name": event.check,
        "expires_at": event.expires_at and event.expires_at.isoformat(),
        "actor": event.actor,
        "detail": event.detail,
    }
    event_id = hashlib.sha256(json.dumps(row).encode()).hexdigest()[:24]
    return {"event_id": event_id, **{key: value for key, value in row.items() if value is not None}}
