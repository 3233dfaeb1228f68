"""Writes our history as a CSV file."""

import csv
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TextIO

from airflow_bqmeta.files.cells import as_text_cell
from airflow_bqmeta.files.foreign_history import COLUMNS, OTHER_SHARDS, UNREADABLE
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Family, Snapshot, SnapshotSet, TableState
from airflow_bqmeta.model.time import from_seconds

Cells = dict[str, Any]


def write_csv(
    snapshot_sets: Iterable[SnapshotSet],
    calendar: Calendar,
    out: TextIO,
    *,
    with_partitions: bool = False,
) -> None:
    """Each snapshot is written whole, so a dataset that it did not read is marked as such."""
    left_out = {"type", "deleted"} if with_partitions else {"type", "deleted", "partition_id"}
    columns = [column for column in COLUMNS if column not in left_out]
    writer = csv.DictWriter(out, columns, lineterminator="\n")
    writer.writeheader()
    present: set[TableRef] = set()
    for at, snapshots, *_ in snapshot_sets:
        when = {"snapshot_at": calendar.local(at).isoformat(), "insert_date": calendar.day_of(at)}
        refs = {snapshot.ref for snapshot in snapshots}
        skipped = {ref for ref in present - refs if ref.project in {r.project for r in refs}}
        present = (present | refs) - {snapshot.ref for snapshot in snapshots if snapshot.gone}
        unread = [Snapshot(*ref[:2], error="not read") for ref in sorted(skipped)]
        for snapshot in [*snapshots, *unread]:
            place = when | {"project_id": snapshot.project, "dataset_id": snapshot.dataset}
            writer.writerows(place | own for own in _rows(snapshot, calendar, with_partitions))


def _rows(snapshot: Snapshot, calendar: Calendar, with_partitions: bool) -> Iterator[Cells]:
    if snapshot.error:
        yield {"table_type": UNREADABLE}
    for state in sorted(snapshot.states(), key=lambda state: state.table_id):
        yield (own := _table_row(state, calendar))
        reading = snapshot.slices.get(state.table_id) if with_partitions else None
        if reading and reading.partitioning:
            for number, (rows, size, modified, _) in reading.states.items():
                yield own | {
                    "last_modified_time": calendar.local(from_seconds(modified)).isoformat(),
                    "row_count": rows,
                    "size_bytes": size,
                    "partition_id": reading.partitioning.period.id(number),
                }
    for name, family in sorted(snapshot.families.items()):
        if others := max(family.shard_count - len(family.shards), 0):
            yield _table_row(_other_shards(name, family), calendar) | {"shard_count": others}


def _other_shards(name: str, family: Family) -> TableState:
    """Of a family's older shards, the history keeps only the totals."""
    newest, listed = family.newest, family.shards.values()
    rows = max(family.rows - sum(shard.total_rows for shard in listed), 0)
    size = max(family.size - sum(shard.size for shard in listed), 0)
    return TableState(name, newest.created, newest.modified, rows, size, OTHER_SHARDS)


def _table_row(state: TableState, calendar: Calendar) -> Cells:
    def local(at: datetime) -> str:
        return calendar.local(at).isoformat()

    return {
        "table_id": as_text_cell(state.table_id),
        "creation_time": local(state.created),
        "last_modified_time": local(state.written),
        "row_count": state.total_rows,
        "size_bytes": state.size,
        "table_type": as_text_cell(state.type),
        "expiration_time": state.expires and local(state.expires),
    }
