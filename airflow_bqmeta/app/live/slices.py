"""Reads the partitions of the tables that changed, within a budget of time."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.app.live.tables import Depth
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import TimeShare
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.partitions import PartitionList, read_partitions
from airflow_bqmeta.bigquery.tables import get_table
from airflow_bqmeta.checks.dataset_targets import named_shards
from airflow_bqmeta.model.findings import PARTITIONS, Finding, could_not_check
from airflow_bqmeta.model.history import DatasetHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.slices import (
    EARLIEST_SLICE,
    Partitioning,
    SliceReading,
    Slices,
    SliceState,
    with_reading,
)
from airflow_bqmeta.model.snapshots import TABLE, Snapshot, TableState
from airflow_bqmeta.model.states import ROWS
from airflow_bqmeta.model.time import DAY, HOUR, to_seconds
from airflow_bqmeta.model.wording import count, listed
from airflow_bqmeta.policy.plan import Plan

log = logging.getLogger(__name__)

TABLES_PER_QUERY = 50  # 1,000 have been seen to take minutes
QUERY_THREADS = 4
SHARE_OF_TIMEOUT = 0.4
MOST_LISTED = 200


class _Due(NamedTuple):
    snapshot: Snapshot
    live: TableState
    partitioning: Partitioning
    known: Slices | None

    @property
    def ref(self) -> TableRef:
        return self.snapshot.ref._replace(table=self.live.table_id)


class SliceReader:
    def __init__(self, session: Session, plan: Plan, depth: Depth) -> None:
        self._session, self._plan, self._depth = session, plan, depth
        self._unread: dict[TableRef, str] = {}  # why
        self._share = TimeShare(session.policy.timeout * SHARE_OF_TIMEOUT)
        self._bigquery = session.bigquery  # while it reads, within its share

    def add_readings(self, pairs: Sequence[tuple[Snapshot, DatasetHistory]]) -> None:
        if due := [one for snapshot, history in pairs for one in self._due(snapshot, history)]:
            with self._share.of(self._session.bigquery) as self._bigquery:
                self._read_due(self._bigquery.map(self._with_zone, due))

    def _read_due(self, due: list[_Due]) -> None:
        if self._depth < Depth.CHECK:
            self._bigquery.map(self._glance, due)
            return
        # Those that have waited longest come first, so each run goes on where the last one stopped.
        # Those of one dataset stay together, since each dataset in a query is billed.
        due.sort(key=lambda one: (one.known.table_modified // DAY if one.known else 0, one.ref))
        # A delete may move no partition's time. So where the sum is off, all of them are read.
        self._read(self._read(due, whole=False), whole=True)

    def findings(self, now: datetime) -> Iterator[Finding]:
        """One warning for each project. Its tables' totals were still judged."""
        for project in sorted({ref.project for ref in self._unread}):
            refs = sorted(ref for ref in self._unread if ref.project == project)
            names = listed([f"{ref.dataset}.{ref.table}" for ref in refs])
            message = (
                f"only the totals of {count(len(refs), 'partitioned table')} were checked "
                f"({names}), as their partitions could "
                f"not be read: {self._unread[refs[0]]}; the next run continues with them"
            )
            finding = could_not_check(TableRef(project), PARTITIONS, now, message, "warn")
            finding.observed = {"tables": [str(ref) for ref in refs[:MOST_LISTED]]}
            yield finding

    def _due(self, snapshot: Snapshot, history: DatasetHistory) -> Iterator[_Due]:
        # No history keeps the partitions of a shard, so only a gate on one of them reads them.
        is_one_slice = self._plan.gate and self._plan.gate.partition
        shards = named_shards(snapshot, self._plan) if is_one_slice else {}
        for name, live in (snapshot.tables | shards).items():
            table = None if name in shards else history.tables.get(name)
            known = table.slices if table else None
            is_told = snapshot.listed or live.confirmed
            partitioning = live.partitioning if is_told else known and known.partitioning
            if not (partitioning or known):
                continue
            ref = snapshot.ref._replace(table=name)
            if self._plan.scope.skips_as_working(ref, snapshot.tables) or not self._is_wanted(ref):
                continue
            if not partitioning or live.type != TABLE:
                snapshot.slices[name] = SliceReading(None, {}, 0)
            else:
                if (
                    known
                    and known.partitioning.column == partitioning.column
                    and partitioning.is_utc is None
                ):
                    partitioning = partitioning._replace(is_utc=known.partitioning.is_utc)
                # Until it has been read, the history learns only that it is partitioned.
                snapshot.slices[name] = SliceReading(partitioning, {}, 0)
                if not _is_current(known, live, partitioning):
                    yield _Due(snapshot, live, partitioning, known)

    def _is_wanted(self, ref: TableRef) -> bool:
        demands = self._plan.demands(ref, self._session.now)
        is_needed = demands.needs_slices or self._depth is Depth.RECORD
        is_allowed = demands.settings.by_partition or demands.slice
        return bool(is_needed and is_allowed and self._plan.scope.covers(ref))

    def _with_zone(self, due: _Due) -> _Due:
        """`today` and `yesterday` depend on the column's type, which no listing tells."""
        demands = self._plan.demands(due.ref, self._session.now)
        asks_by_day = demands.slice or demands.settings.freshness.due_slice is not None
        if due.partitioning.is_utc is None and asks_by_day:
            state = get_table(self._bigquery, due.ref)
            if isinstance(state, TableState) and state.partitioning:
                return due._replace(partitioning=state.partitioning)
        return due

    def _glance(self, due: _Due) -> None:
        """While a sensor's one partition is empty, a free request is enough to see so."""
        wanted, partitioning = (
            self._plan.demands(due.ref, self._session.now).slice,
            due.partitioning,
        )
        if not wanted:
            return
        zone, is_utc = self._plan.policy.timezone, partitioning.is_utc
        number, *others = wanted.numbers(partitioning.period, zone, due.ref, is_utc=is_utc)
        decorated = due.ref._replace(table=f"{due.ref.table}${partitioning.period.id(number)}")
        state = None if others else get_table(self._bigquery, decorated)
        if isinstance(state, TableState):
            states = {number: SliceState(state.rows, state.size, to_seconds(state.modified))}
            modified = to_seconds(due.live.modified)
            due.snapshot.slices[due.ref.table] = SliceReading(partitioning, states, modified)

    def _read(self, due: Sequence[_Due], *, whole: bool) -> list[_Due]:
        """Gives the tables whose changed partitions do not add up with the known ones."""
        by_location: dict[str | None, list[_Due]] = defaultdict(list)
        for one in due:
            by_location[one.snapshot.location].append(one)
        batches = [
            own[start : start + TABLES_PER_QUERY]
            for own in by_location.values()
            for start in range(0, len(own), TABLES_PER_QUERY)
        ]

        def query(batch: list[_Due]) -> list[_Due]:
            asked = {d.ref: (d.partitioning.period, 0 if whole else _since(d)) for d in batch}
            try:
                found = read_partitions(self._bigquery, asked, batch[0].snapshot.location)
            except BigQueryError as error:
                self._unread |= dict.fromkeys(asked, error.explain("bigquery.tables.get"))
                return []
            return [d for d in batch if not _take(d, found[d.ref], is_whole=not asked[d.ref][1])]

        return (
            [one for left in self._bigquery.map(query, batches, QUERY_THREADS) for one in left]
            if batches
            else []
        )


def _is_current(known: Slices | None, live: TableState, partitioning: Partitioning) -> bool:
    if known is None or known.partitioning.period is not partitioning.period:
        return False
    is_whole = known.total == known.latest[:, ROWS].sum()  # or old ones have left the history
    return bool(is_whole and known.table_modified >= to_seconds(live.modified))


def _since(due: _Due) -> int:
    is_known = due.known and due.known.partitioning.period is due.partitioning.period
    return max(due.known.table_modified - HOUR, 0) if due.known and is_known else 0


def _take(due: _Due, found: PartitionList, *, is_whole: bool) -> bool:
    modified, first = to_seconds(due.live.modified), EARLIEST_SLICE if is_whole else None
    reading = SliceReading(due.partitioning, found.states, modified, first)
    after = with_reading(due.known, reading, 0)
    assert after
    if not is_whole and after.latest[:, ROWS].sum() != found.rows:
        return False
    due.snapshot.slices[due.ref.table] = reading
    return True
