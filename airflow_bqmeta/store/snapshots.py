"""The `snapshots` table and its views."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo

from airflow_bqmeta.bigquery.catalog import SHARD_DAY_SQL
from airflow_bqmeta.bigquery.client import BigQuery, sql_name
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.history import history_start
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import from_millis, from_seconds, to_seconds
from airflow_bqmeta.store.table import FORMAT_LABEL, Layout, RowBatch, StoredTable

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
)

# A dataset's own row says who took the snapshot. One of format 1 counts for every policy.
IS_OWN_SQL = "IFNULL(JSON_VALUE(detail, '$.policy'), @policy) = @policy"
JUDGED_SQL = "IFNULL(JSON_VALUE(detail, '$.judged'), 'all')"
PAUSE_LABEL = "bqmeta_pause"
PAUSE_BRIDGED = timedelta(days=15)  # as long as damage is reported


class SnapshotsTable(StoredTable):
    def __init__(self, bigquery: BigQuery, dataset: TableRef, zone: tzinfo) -> None:
        super().__init__(bigquery, dataset, SNAPSHOTS)
        self._zone = zone
        self.outlived_by_view = False  # `daily` is older, so an earlier `snapshots` was lost

    def window_start(self, now: datetime, calendar: Calendar) -> datetime:
        """After a pause that was longer than the window, it reaches back over that pause."""
        pause = re.fullmatch(r"(\d{1,10})-(\d{1,10})", self.label(PAUSE_LABEL) or "")
        if pause and timedelta() <= now - from_seconds(int(pause[2])) < PAUSE_BRIDGED:
            return history_start(from_seconds(int(pause[1])), calendar)
        return history_start(now, calendar)

    def note_pause(self, last: datetime, now: datetime) -> None:
        """It is stored as a label, which every reader gets at no cost."""
        self.set_label(PAUSE_LABEL, f"{to_seconds(last)}-{to_seconds(now)}")

    def record(self, batch: RowBatch, location: Callable[[], str]) -> None:
        self.write(batch, location)
        if batch.rows:
            self._keep_daily_view()
        if "partition" in batch.kinds and not self.bigquery.find(
            self.ref._replace(table="partitions")
        ):
            view = {"query": partitions_sql(self.ref), "useLegacySql": False}
            description = "One row for each change to a partition or a shard."
            self.create_beside("partitions", {"description": description, "view": view})

    def _keep_daily_view(self) -> None:
        ref = self.ref._replace(table="daily")
        view = {"query": daily_sql(self.ref, self._zone), "useLegacySql": False}
        found = self.bigquery.find(ref)
        if found and self.created and FORMAT_LABEL in found.get("labels", {}):
            self.outlived_by_view = from_millis(found["creationTime"]) < self.created
        if found is None:
            description = "One row per table and local day, from that day's last snapshot."
            self.create_beside(ref.table, {"description": description, "view": view})
        elif FORMAT_LABEL in found.get("labels", {}) and found["view"]["query"] != view["query"]:
            self.patch(ref, {"view": view})  # the time zone changed


def partitions_sql(snapshots: TableRef) -> str:
    return f"""\
SELECT snapshot_at, project_id, dataset_id, table_id, JSON_VALUE(detail, '$.id') AS partition_id,
  last_modified_time, row_count, size_bytes
FROM {sql_name(snapshots)}
WHERE kind = 'partition'"""


def daily_sql(snapshots: TableRef, zone: tzinfo) -> str:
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
    FROM {sql_name(snapshots)}
    WHERE kind IN ('table', 'family', 'gone') AND {SHARD_DAY_SQL} IS NULL
  )
)
WHERE place = 1 AND kind != 'gone'"""
