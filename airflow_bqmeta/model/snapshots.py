"""Snapshots: what one reading of a dataset saw, and each table's state in it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.model.jobs import Job, Spans
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.past import Bookmark
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.schemas import Columns, SchemaRecord
from airflow_bqmeta.model.shards import (
    RECENT_SHARDS,
    family_name,
    readings,
)
from airflow_bqmeta.model.slices import (
    EARLIEST_SLICE,
    Partitioning,
    SliceReading,
    SliceState,
    are_stray,
    is_trace,
)
from airflow_bqmeta.model.states import COLUMNS, CREATED, MODIFIED, ROWS, SLICE
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.model.views import Definition, ViewRecord

TABLE, VIEW = "TABLE", "VIEW"
FAR_AHEAD = timedelta(days=90)
MOST_STRAYS = 30
LEGACY_TYPES = {"1": TABLE, "2": VIEW, "3": "EXTERNAL"}  # the codes of `__TABLES__`


class TableState(NamedTuple):
    table_id: str
    created: datetime
    modified: datetime
    rows: int
    size: int = 0
    type: str = TABLE  # or VIEW, EXTERNAL, ...: their counts and times say nothing of their data
    expires: datetime | None = None
    streaming_rows: int | None = None
    streaming_oldest: datetime | None = None
    confirmed: bool = False  # read with tables.get, so a streaming buffer would have shown
    location: str | None = None  # which tables.get also tells
    error: str | None = None  # why tables.get failed
    columns: Columns | None = None  # where it was read with tables.get
    data_written: datetime | None = None  # by PARTITIONS, where an edit does not count
    is_data_time_read: bool = False
    partitioning: Partitioning | None = None  # by time; only a listing and tables.get show it
    definition: Definition | None = None  # a view's, where it was read with tables.get
    is_copy: bool = False  # a table snapshot, or a clone, which only tables.get shows

    @property
    def written(self) -> datetime:
        """The latest write that we know of, counting rows still in the streaming buffer."""
        return max(self.modified, self.streaming_oldest) if self.streaming_oldest else self.modified

    @property
    def total_rows(self) -> int:
        return self.rows + (self.streaming_rows or 0)


@dataclass(slots=True)
class Family:
    """All the shards of one stem."""

    shard_count: int
    rows: int
    size: int
    shards: dict[int, TableState]  # by number: the newest ones, and those that a rule asks for
    depth: int = RECENT_SHARDS  # how many of the newest were read
    period: Period = Period.DAY

    @property
    def newest_number(self) -> int:
        """Neither a placeholder that is dated far ahead, such as `20991231`, nor stray rows."""
        numbers, period, shards = sorted(self.shards, reverse=True), self.period, self.shards
        real = (n for n in numbers if n <= period.number(shards[n].modified + FAR_AHEAD))
        newest = next(real, numbers[0])
        numbers = [n for n in numbers[:MOST_STRAYS] if n <= newest] or [newest]
        if not is_trace(shards[newest].total_rows, max(shards[n].rows for n in numbers)):
            return newest
        states = np.zeros((len(numbers), COLUMNS), np.int64)
        states[:, SLICE], states[:, ROWS] = numbers, [shards[n].total_rows for n in numbers]
        states[:, MODIFIED] = [to_seconds(shards[n].written) for n in numbers]
        states[:, CREATED] = [to_seconds(shards[n].created) for n in numbers]
        return numbers[int(are_stray(period, states).argmin())]

    @property
    def newest(self) -> TableState:
        return self.shards[self.newest_number]

    @property
    def whole(self) -> TableState:
        """Its newest shard's times, with the totals of all."""
        return self.newest._replace(rows=self.rows, size=self.size, streaming_rows=None)

    def reading(self) -> SliceReading:
        """Its shards as slices. Of a large family, only the newest are known to be all there."""
        states = {
            number: SliceState(s.total_rows, s.size, to_seconds(s.written), to_seconds(s.created))
            for number, s in self.shards.items()
        }
        is_whole = len(states) >= self.shard_count
        first = EARLIEST_SLICE if is_whole else sorted(states)[-self.depth :][0]
        newest = self.newest_number
        return SliceReading(
            Partitioning(self.period), states, states[newest].modified, first, newest
        )

    def add_up(self) -> None:
        """Set the totals from the shards at hand. Those not read count as their average."""
        scale = self.shard_count, len(self.shards)
        self.rows = sum(shard.rows for shard in self.shards.values()) * scale[0] // scale[1]
        self.size = sum(shard.size for shard in self.shards.values()) * scale[0] // scale[1]


class DatasetFacts(NamedTuple):
    """What the day's first snapshot records of the dataset itself."""

    location: str | None = None
    is_linked: bool = False  # its publisher pays for its storage
    time_travel_hours: int | None = None
    asked_at: int = 0  # when those hours were read, in epoch seconds
    copies: Sequence[str] = ()  # its tables that are billed only for what differs from another


@dataclass(slots=True)
class Snapshot:
    project: str
    dataset: str
    location: str | None = None
    tables: dict[str, TableState] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)  # by name, such as `events_*`
    error: str | None = None  # why it could not be read; nothing else is then known
    gone: bool = False
    listed: bool = False  # whether the expiration times were read
    earlier: dict[str, list[TableState]] = field(default_factory=dict)  # inferred, for new tables
    bookmarks: dict[str, Bookmark | None] = field(default_factory=dict)  # None ends one
    schemas: dict[str, SchemaRecord] = field(default_factory=dict)  # recorded with this read
    slices: dict[str, SliceReading] = field(default_factory=dict)  # of partitioned tables
    views: dict[str, ViewRecord] = field(default_factory=dict)  # likewise
    is_linked: bool = False
    is_external: bool = False  # its tables are in Spanner, AWS Glue or another catalog
    facts: DatasetFacts | None = None
    denied: dict[str, str] = field(default_factory=dict)  # tables and shards, each with the reason

    @property
    def ref(self) -> TableRef:
        return TableRef(self.project, self.dataset)

    def live(self) -> Iterator[tuple[str, TableState]]:
        """Each monitored name with its state, which for a family is its newest shard's."""
        yield from self.tables.items()
        for name, family in self.families.items():
            yield name, family.newest

    @property
    def table_count(self) -> int:
        """A family counts as one."""
        return len(self.tables) + len(self.families)

    @property
    def denied_names(self) -> set[str]:
        """Of the denied tables, and of the families that they may belong to."""
        return {*self.denied, *map(family_name, self.denied)}

    def states(self) -> list[TableState]:
        shards = (shard for family in self.families.values() for shard in family.shards.values())
        return [*self.tables.values(), *shards]

    def shard_in(self, table_id: str) -> tuple[str, int] | None:
        """Its family and number, if it is a shard here."""
        for family, number in readings(table_id):
            if number is not None and (family.endswith("*") or family in self.families):
                return family, number
        return None

    def name_of(self, table_id: str) -> str:
        """The name that findings use: a shard's is its family's."""
        return shard[0] if (shard := self.shard_in(table_id)) else table_id

    def state_of(self, table_id: str) -> TableState | None:
        """Of a table, a shard, or a family's newest shard."""
        name, number = self.shard_in(table_id) or (table_id, None)
        if family := self.families.get(name):
            return family.newest if number is None else family.shards.get(number)
        return self.tables.get(table_id)

    def update(self, state: TableState) -> None:
        """Take a later reading of one table or shard."""
        shard = self.shard_in(state.table_id)
        if shard is None:
            self.tables[state.table_id] = state
        elif shard[0] in self.families:
            self.families[shard[0]].shards[shard[1]] = state
        else:
            self.families[shard[0]] = Family(1, state.rows, state.size, {shard[1]: state})

    def remove(self, table_id: str) -> None:
        self.tables.pop(table_id, None)
        name, number = self.shard_in(table_id) or ("", 0)
        if family := self.families.get(name):
            family.shards.pop(number, None)
            if not family.shards:
                del self.families[name]


def fold(project: str, dataset: str, states: Iterable[TableState]) -> Snapshot:
    """Sort a dataset's tables into plain ones and the families of `YYYYMMDD`."""
    snapshot = Snapshot(project, dataset)
    for state in states:
        snapshot.update(state)
    for family in snapshot.families.values():
        family.shard_count = len(family.shards)
        family.add_up()
    return snapshot


class SnapshotSet(NamedTuple):
    """The snapshots that one run took."""

    at: datetime
    snapshots: Sequence[Snapshot]
    whole: bool = True  # a dataset that it lacks, of a project that it has, was gone
    jobs: Sequence[Job] = ()  # those that the run was the first to read
    spans: Spans | None = None  # how far it read them

    def with_gone(self, known: Iterable[TableRef]) -> list[Snapshot]:
        """Its snapshots, and a "gone" for each known dataset of its projects that it lacks."""
        refs = {snapshot.ref for snapshot in self.snapshots}
        projects = {ref.project for ref in refs}
        gone = (ref for ref in known if ref not in refs and ref.project in projects)
        return [*self.snapshots, *(Snapshot(*ref[:2], gone=True) for ref in gone)]
