"""Writes our history as a CSV file."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any, TextIO

from airflow_bqmeta.files.cells import as_text_cell
from airflow_bqmeta.files.foreign_history import COLUMNS, OTHER_SHARDS, UNREADABLE
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Family, Snapshot, SnapshotSet, TableState
from airflow_bqmeta.model.time import from_seconds

# A state, or None for a dataset that was not read; a partition's id; a count of other shards.
_Row = tuple[Any, str | None, int | None]

_COLUMNS = [column for column in COLUMNS if column not in ("type", "deleted")]
_REMEMBERED = 20_000  # tables' states, most of which the next snapshot repeats


def write_csv(
    snapshot_sets: Iterable[SnapshotSet],
    calendar: Calendar,
    out: TextIO,
    *,
    with_partitions: bool = False,
) -> None:
    """Each snapshot is written whole, so a dataset that it did not read is marked as such."""
    columns = [column for column in _COLUMNS if with_partitions or column != "partition_id"]
    own_columns = columns[columns.index("table_id") :]

    @lru_cache(_REMEMBERED)
    def own_text(row: _Row) -> str:
        return _line(map(_cells(row, calendar).get, own_columns))

    out.write(_line(columns))
    present: set[TableRef] = set()
    for at, snapshots, *_ in snapshot_sets:
        when = calendar.local(at).isoformat(), calendar.day_of(at)
        refs = {snapshot.ref for snapshot in snapshots}
        skipped = {ref for ref in present - refs if ref.project in {r.project for r in refs}}
        present = (present | refs) - {snapshot.ref for snapshot in snapshots if snapshot.gone}
        unread = [Snapshot(*ref[:2], error="not read") for ref in sorted(skipped)]
        for snapshot in [*snapshots, *unread]:
            place = _line([*when, snapshot.project, snapshot.dataset]).replace("\n", ",")
            out.write("".join(place + own_text(row) for row in _rows(snapshot, with_partitions)))


def _line(cells: Iterable[object]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
    return text.getvalue()


def _rows(snapshot: Snapshot, with_partitions: bool) -> Iterator[_Row]:
    if snapshot.error:
        yield None, None, None
    for state in sorted(snapshot.states(), key=attrgetter("table_id")):
        yield state, None, None
        reading = snapshot.slices.get(state.table_id) if with_partitions else None
        if reading and reading.partitioning:
            for number, (rows, size, modified, _) in reading.states.items():
                figures = from_seconds(modified), rows, size
                own = TableState(state.table_id, state.created, *figures, state.type, state.expires)
                yield own, reading.partitioning.period.id(number), None
    for name, family in sorted(snapshot.families.items()):
        if others := max(family.shard_count - len(family.shards), 0):
            yield _other_shards(name, family), None, others


def _other_shards(name: str, family: Family) -> TableState:
    """Of a family's older shards, the history keeps only the totals."""
    newest, listed = family.newest, family.shards.values()
    rows = max(family.rows - sum(shard.total_rows for shard in listed), 0)
    size = max(family.size - sum(shard.size for shard in listed), 0)
    return TableState(name, newest.created, newest.modified, rows, size, OTHER_SHARDS)


def _cells(row: _Row, calendar: Calendar) -> dict[str, object]:
    def local(at: datetime) -> str:
        return calendar.local(at).isoformat()

    state, partition_id, shard_count = row
    if state is None:
        return {"table_type": UNREADABLE}
    return {
        "table_id": as_text_cell(state.table_id),
        "creation_time": local(state.created),
        "last_modified_time": local(state.written),
        "row_count": state.total_rows,
        "size_bytes": state.size,
        "table_type": as_text_cell(state.type),
        "expiration_time": state.expires and local(state.expires),
        "shard_count": shard_count,
        "partition_id": partition_id,
    }
