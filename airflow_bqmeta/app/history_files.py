"""Moves whole histories: import and export."""

import logging
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TextIO

from airflow_bqmeta.app.recorded import BULK_TIMEOUT, bulk_table, every_snapshot
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import emulator_host
from airflow_bqmeta.files.csv_history import CsvOptions, read_csv, read_table
from airflow_bqmeta.files.export import write_csv
from airflow_bqmeta.files.overlap import Overlap
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Snapshot, SnapshotSet
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.model.wording import listed
from airflow_bqmeta.store.rows import imported_rows
from airflow_bqmeta.store.table import RowBatch
from airflow_bqmeta.store.times import recorded_reads, recorded_spans, undated_tables

log = logging.getLogger(__name__)

LOAD_BYTES = 64 * 2**20
LOAD_SPAN = timedelta(days=3000)  # one load job may touch 4,000 partitions


class Imported(NamedTuple):
    rows: int
    snapshots: int
    new_snapshots: int
    left_out: str  # what overlapped the history, in words


def import_history(
    session: Session, source: str, options: CsvOptions, *, skips_overlap: bool = False
) -> Imported:
    """Check the whole source, then add the snapshots that the history lacks."""
    path, policy = Path(source), session.policy
    if path.exists() or path.suffix.lower() in ("", ".csv", ".tsv", ".txt") or "/" in source:
        foreign = read_csv(path, policy, options)
    else:
        ref = TableRef.parse(source, policy.projects[0])
        foreign = read_table(session.bigquery.renewed(BULK_TIMEOUT), ref, policy)
    if session.clock_is_set or not emulator_host():  # an emulator's data may have any date
        foreign.refuse_after(session.now + timedelta(days=1))
    table = bulk_table(session)
    known = recorded_reads(table, foreign.first - 2 * ONE_DAY, foreign.last + 2 * ONE_DAY)
    spans = recorded_spans(table, foreign.projects)
    overlap = Overlap(foreign.snapshots, known, spans, policy.calendar)
    if overlap.clashes and not skips_overlap:
        raise InputError(
            f"Nothing was imported, because {source} overlaps the history: {overlap.in_words()}. "
            "To import only the other days, add --skip-overlap. A dataset's tables must all come "
            "from one file, so join files that have one table each."
        )
    known.update(overlap.clashes)
    batch, batch_start, added = RowBatch(), foreign.first, 0
    days: dict[TableRef, date] = {}  # of each dataset's last snapshot, if this import stored it
    for at, pairs in _with_those_before(foreign.snapshots()):
        session.progress("Importing", 1, foreign.snapshot_count)
        if batch.size >= LOAD_BYTES or at - batch_start >= LOAD_SPAN:
            table.record(batch, session.history_location)
            batch, batch_start = RowBatch(), at
        day, size = policy.calendar.day_of(at), batch.size
        for before, snapshot in pairs:
            # As a run does, it stores a day's first snapshot whole. So it does the last of all,
            # which tells the next run to read every schema.
            is_full = days.pop(snapshot.ref, None) != day or at == foreign.last
            if (at, snapshot.ref) not in known:
                batch.add(imported_rows(before, snapshot, at, full=is_full))
                days |= {} if snapshot.error or snapshot.gone else {snapshot.ref: day}
        added += batch.size > size
    table.record(batch, session.history_location)
    if unused := ", ".join(sorted(set(foreign.projects) - set(policy.projects))):
        log.warning("No run uses the rows of %s until the policy's `projects` has it.", unused)
    return Imported(foreign.rows, foreign.snapshot_count, added, overlap.in_words())


def export_history(session: Session, out: TextIO, *, with_partitions: bool) -> None:
    write_csv(
        every_snapshot(session), session.policy.calendar, out, with_partitions=with_partitions
    )
    if undated := undated_tables(bulk_table(session), session.policy.projects):
        log.warning(
            "Some stored rows of %s have no modified time or no creation time. The export gives "
            "them the snapshot's time or the modified time instead.",
            listed(undated, most=5),
        )


def _with_those_before(
    snapshot_sets: Iterable[SnapshotSet],
) -> Iterator[tuple[datetime, list[tuple[Snapshot, Snapshot]]]]:
    """Each dataset's snapshot, after the last one that could read it."""
    last: dict[TableRef, Snapshot] = {}
    for taken in snapshot_sets:
        pairs = []
        for listed_alone in taken.with_gone(list(last)):
            before = last.pop(listed_alone.ref, None) or Snapshot(*listed_alone.ref[:2])
            snapshot = gathered(listed_alone, [*before.tables, *before.families])
            pairs.append((before, snapshot))
            if not snapshot.gone:
                last[snapshot.ref] = before if snapshot.error else snapshot
        yield taken.at, pairs
