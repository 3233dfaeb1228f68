"""The `snapshots` table and its views."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.history import history_start
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import from_seconds, to_seconds
from airflow_bqmeta.store.migration import ADDED_COLUMNS, migrate, rows_sql
from airflow_bqmeta.store.table import Layout, RowBatch, StoredTable

SNAPSHOTS = Layout(
    "snapshots",
    "Table metadata as bqmeta read it. The view `daily` is the easy way in.",
    {
        "snapshot_at": "TIMESTAMP!",
        "snapshot_id": "STRING!",
        "kind": "STRING!",
        "project_id": "STRING!",
        "dataset_id": "STRING!",
        "table_id": "STRING",
        "slice_id": "STRING",
        "fact": "STRING",
        "table_type": "STRING",
        "creation_time": "TIMESTAMP",
        "last_modified_time": "TIMESTAMP",
        "expiration_time": "TIMESTAMP",
        "row_count": "INTEGER",
        "size_bytes": "INTEGER",
        "streaming_rows": "INTEGER",
        "streaming_oldest_time": "TIMESTAMP",
        "shard_count": "INTEGER",
        "detail": "JSON",
    },
    partitioning=("snapshot_at", "DAY"),
    clustering=("project_id", "dataset_id", "table_id"),
    added=ADDED_COLUMNS,
)

# Both count the streaming buffer.
WRITTEN_SQL = """COALESCE(GREATEST(last_modified_time, streaming_oldest_time),
    last_modified_time, snapshot_at)"""
ROWS_SQL = "IFNULL(row_count, 0) + IFNULL(streaming_rows, 0)"
PAUSE_LABEL = "bqmeta_pause"
PAUSE_BRIDGED = timedelta(days=15)  # as long as damage is reported


class SnapshotsTable(StoredTable):
    def __init__(self, bigquery: BigQuery, dataset: TableRef, zone: tzinfo) -> None:
        super().__init__(bigquery, dataset, SNAPSHOTS)
        self._zone = zone
        self.outlived_by_view = False  # `daily` is older, so an earlier `snapshots` was lost

    @property
    def rows_sql(self) -> str:
        """What a query selects from. It is known once `exists` has been asked."""
        return rows_sql(self)

    def window_start(self, now: datetime, calendar: Calendar) -> datetime:
        """After a pause that was longer than the window, it reaches back over that pause."""
        pause = re.fullmatch(r"(\d{1,10})-(\d{1,10})", self.label(PAUSE_LABEL) or "")
        if pause and timedelta() <= now - from_seconds(int(pause[2])) < PAUSE_BRIDGED:
            return history_start(from_seconds(int(pause[1])), calendar)
        return history_start(now, calendar)

    def note_pause(self, last: datetime, now: datetime) -> None:
        """It is stored as a label, which every reader gets at no cost."""
        self.update({"labels": {PAUSE_LABEL: f"{to_seconds(last)}-{to_seconds(now)}"}})

    def record(self, batch: RowBatch, location: Callable[[], str]) -> None:
        if batch.rows and self.exists():
            migrate(self)
        self.write(batch, location, lambda: self._keep_views(has_slices="slice" in batch.kinds))

    def _keep_views(self, *, has_slices: bool) -> None:
        description = "One row per table and local day, from that day's last snapshot."
        made = self.keep_view("daily", description, daily_sql(self.rows_sql, self._zone))
        self.outlived_by_view = bool(made and self.created and made < self.created)
        if has_slices:
            description = "One row for each change to a partition or a shard."
            self.keep_view("partitions", description, partitions_sql(self.rows_sql))


def partitions_sql(rows: str) -> str:
    """A slice is recorded again before it would leave the window, which is no change."""
    return f"""\
SELECT MIN(snapshot_at) AS snapshot_at, project_id, dataset_id, table_id, slice_id AS partition_id,
  written AS last_modified_time, held AS row_count, size_bytes
FROM (
  SELECT *, TIMESTAMP_SECONDS(UNIX_SECONDS({WRITTEN_SQL})) AS written, {ROWS_SQL} AS held
  FROM {rows}
  WHERE kind = 'slice'
)
GROUP BY project_id, dataset_id, table_id, slice_id, written, held, size_bytes"""


def daily_sql(rows: str, zone: tzinfo) -> str:
    """A family is one row, with the totals of its shards."""
    return f"""\
SELECT insert_date, project_id, dataset_id, table_id,
  DATETIME(creation_time, '{zone}') AS creation_time,
  DATETIME(last_modified_time, '{zone}') AS last_modified_time,
  row_count, size_bytes
FROM (
  SELECT *, ROW_NUMBER() OVER (
    PARTITION BY insert_date, project_id, dataset_id, table_id ORDER BY snapshot_at DESC
  ) AS place
  FROM (
    SELECT DATE(snapshot_at, '{zone}') AS insert_date, snapshot_at, kind, project_id,
      dataset_id, table_id, creation_time, last_modified_time, row_count, size_bytes
    FROM {rows}
    WHERE kind IN ('table', 'gone')
  )
)
WHERE place = 1 AND kind != 'gone'"""
