"""A history that a team kept by itself: checked whole, then given out a snapshot at a time."""

import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

from airflow_bqmeta.files.cells import from_text_cell, parse_count, parse_flag, parse_time
from airflow_bqmeta.files.partitions import FilePartitions, added_up, parse_partition_id
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import DATASET_ID, PROJECT_ID
from airflow_bqmeta.model.snapshots import (
    LEGACY_TYPES,
    TABLE,
    VIEW,
    Snapshot,
    SnapshotSet,
    TableState,
    fold,
)
from airflow_bqmeta.model.time import EPOCH, ONE_DAY, from_micros, to_micros
from airflow_bqmeta.policy.policy import Policy

WHEN_COLUMNS = ("snapshot_at", "insert_date")
REQUIRED_COLUMNS = ("dataset_id", "table_id", "creation_time", "last_modified_time", "row_count")
_OPTIONAL_COLUMNS = (
    "size_bytes",
    "table_type",
    "expiration_time",
    "shard_count",
    "partition_id",
    "type",
    "deleted",
)
COLUMNS = (*WHEN_COLUMNS, "project_id", *REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS)
UNREADABLE = "UNREADABLE"  # the table_type of a row that stands for a dataset that was not read
OTHER_SHARDS = "OTHER_SHARDS"  # and of one that sums up a family's shards that are not listed

_DELETED = "DELETED"  # it shows only that its dataset was read
_TYPES = (TABLE, VIEW, "MATERIALIZED_VIEW", "EXTERNAL", "MODEL", UNREADABLE, OTHER_SHARDS)
_KINDS_OF_TABLE = ("BASE_TABLE", "CLONE", "SNAPSHOT")  # as INFORMATION_SCHEMA calls them
_FAMILY_ID = re.compile(r"[^`\\.*\x00-\x1f]{0,1024}\*")
_TABLE_ID = re.compile(r"[^`\\.*\x00-\x1f]{1,1024}")

_ORDER = "moment, project, dataset, name, part, modified"
_REMEMBERED = 20_000  # parsed rows

T = TypeVar("T")
SourceRow = tuple[int, list[str]]  # its number in the source, and its cells; the first names them


@lru_cache(maxsize=4096)
def column_name(heading: str) -> str:
    """`Row Count`, `rowCount` and `ROW_COUNT` are one column."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading)).casefold()
    return next((name for name in COLUMNS if name.replace("_", "") == letters), heading)


def missing_columns(columns: Sequence[str]) -> list[str]:
    when = [] if set(WHEN_COLUMNS) & set(columns) else [" or ".join(WHEN_COLUMNS)]
    return when + [name for name in REQUIRED_COLUMNS if name not in columns]


class _Cells(dict[str, str]):
    def read(self, column: str, parse: Callable[[str], Any], default: Any = None) -> Any:
        text = self.get(column, "")
        try:
            if not text and default is None:
                raise InputError("The cell is empty. Fill it in, or delete the row.")
            return parse(text) if text else default
        except InputError as error:
            raise InputError(f"{column}: {error}") from None


class ForeignHistory:
    """Raises InputError at the first bad record. Records wait in a temporary database, which
    sorts them at any size."""

    def __init__(
        self,
        records: Iterator[SourceRow],
        source: str,
        policy: Policy,
        date_order: Callable[[], str | None] = lambda: None,
        thousands: str | None = None,
    ) -> None:
        """`source` stands before a record's number, as in "history.csv, line"."""
        self._source = source
        self._calendar, self._project = policy.calendar, policy.projects[0]
        self._count = lambda text: parse_count(text, thousands)
        self._time = lru_cache(4096)(
            lambda text: parse_time(text, policy.calendar.zone, date_order)
        )
        self._db = sqlite3.connect("")
        self._db.execute(
            "CREATE TABLE cells (place, day, moment, project, dataset, name, created, modified, "
            "row_count, size, type, expires, part, shards)"
        )
        self._db.executemany(f"INSERT INTO cells VALUES ({'?,' * 13}?)", self._parsed(records))
        self._date_the_days()
        self._db.execute(f"CREATE INDEX in_order ON cells ({_ORDER})")
        self._refuse_contradictions()
        self._refuse_mixed_periods()
        self._refuse_totals_without_shards()
        self.rows, self.snapshot_count, first, last = self._db.execute(
            "SELECT COUNT(*), COUNT(DISTINCT moment), MIN(moment), MAX(moment) FROM cells"
        ).fetchone()
        self.first, self.last = from_micros(first or 0), from_micros(last or 0)
        self.projects = [name for (name,) in self._db.execute("SELECT DISTINCT project FROM cells")]

    def snapshots(self) -> Iterator[SnapshotSet]:
        # Where a day was recorded twice, the later state comes last, and wins.
        rows = self._db.execute(
            "SELECT moment, project, dataset, name, created, modified, row_count, size, type, "
            f"expires, part, shards FROM cells ORDER BY {_ORDER}"
        )
        partitions = FilePartitions()
        for moment, own in groupby(rows, itemgetter(0)):
            datasets = groupby(own, itemgetter(1, 2))
            yield SnapshotSet(
                from_micros(moment), [_read(p, d, rows, partitions) for (p, d), rows in datasets]
            )

    def refuse_after(self, latest: datetime) -> None:
        """A mistyped date would stay in the history for ever."""
        found = "SELECT place, moment FROM cells WHERE moment > ? LIMIT 1"
        for place, moment in self._db.execute(found, (to_micros(latest),)):
            day = self._calendar.day_of(from_micros(moment))
            raise InputError(
                f"{self._source} {place}: a snapshot of {day} is in the future. Correct its date."
            )

    def _parsed(self, records: Iterator[SourceRow]) -> Iterator[tuple[Any, ...]]:
        """Most rows repeat an earlier one but for their time, so each part is parsed once."""
        _, columns = next(records)

        def part(names: Sequence[str], parse: Callable[[_Cells], T]) -> Callable[[list[str]], T]:
            own = [name for name in names if name in columns]
            texts = itemgetter(*map(columns.index, [*own, own[0]]))  # so it gives a tuple
            known = lru_cache(_REMEMBERED)(lambda row: parse(_Cells(zip(own, row, strict=False))))
            return lambda row: known(texts(row))

        when, what = part(WHEN_COLUMNS, self._when), part(COLUMNS[len(WHEN_COLUMNS) :], self._what)
        for place, row in records:
            try:
                yield place, *when(row), *what(row)
            except InputError as error:
                raise InputError(f"{self._source} {place}, {error}") from None

    def _when(self, cells: _Cells) -> tuple[int | None, int]:
        by_day = not cells.get("snapshot_at") and "insert_date" in cells
        when = cells.read("insert_date" if by_day else "snapshot_at", self._time)
        return self._calendar.day_of(when).toordinal() if by_day else None, to_micros(when)

    def _what(self, cells: _Cells) -> tuple[Any, ...]:
        cell = cells.read
        project = cell("project_id", _named(PROJECT_ID), self._project)
        key = project, cell("dataset_id", _named(DATASET_ID))
        kind = cell("table_type" if cells.get("table_type") else "type", _parse_type, TABLE)
        if kind == UNREADABLE:
            return *key, "", 0, 0, 0, 0, kind, 0, "", 0
        if cell("deleted", parse_flag, False):  # TABLE_STORAGE lists a dropped table for days
            return *key, "", 0, 0, 0, 0, _DELETED, 0, "", 0
        return (
            *key,
            cell("table_id", _named(_FAMILY_ID if kind == OTHER_SHARDS else _TABLE_ID)),
            to_micros(cell("creation_time", self._time)),
            to_micros(cell("last_modified_time", self._time)),
            cell("row_count", self._count, None if kind == TABLE else 0),
            cell("size_bytes", self._count, 0),
            kind,
            to_micros(cell("expiration_time", self._time, EPOCH)),
            cell("partition_id", parse_partition_id, ""),
            cell("shard_count", self._count, None if kind == OTHER_SHARDS else 0),
        )

    def _date_the_days(self) -> None:
        """A snapshot that has only a date was taken at its latest write, or else at its end."""
        self._db.execute("CREATE INDEX by_day ON cells (day) WHERE day IS NOT NULL")
        days = "SELECT day, MAX(modified) FROM cells WHERE day IS NOT NULL GROUP BY day"
        for number, latest in self._db.execute(days).fetchall():
            day = date.fromordinal(number)
            start, end = (to_micros(self._calendar.at(d)) for d in (day, day + ONE_DAY))
            moment = latest if latest >= start else end - 1_000_000
            self._db.execute("UPDATE cells SET moment = ? WHERE day = ?", (moment, number))

    def _refuse_contradictions(self) -> None:
        clash = self._db.execute(
            "SELECT dataset, name, MIN(place), MAX(place) FROM cells "
            f"GROUP BY {_ORDER} HAVING MIN(row_count) != MAX(row_count) LIMIT 1"
        ).fetchone()
        if clash:
            places = " and ".join(f"{self._source} {place}" for place in clash[2:])
            raise InputError(
                f"{places}: {clash[0]}.{clash[1]} has two row counts in one snapshot. "
                "Delete the wrong row."
            )

    def _refuse_mixed_periods(self) -> None:
        mixed = self._db.execute(
            "SELECT MAX(place), dataset, name FROM cells WHERE part GLOB '[0-9]*' "
            "GROUP BY moment, project, dataset, name HAVING MIN(LENGTH(part)) != MAX(LENGTH(part))"
        ).fetchone()
        if mixed:
            raise InputError(
                f"{self._source} {mixed[0]}, partition_id: {mixed[1]}.{mixed[2]} has ids of "
                "several periods. Write them all alike, such as 20260817."
            )

    def _refuse_totals_without_shards(self) -> None:
        """A family's state is that of its newest shard, so totals alone cannot be stored."""
        alone = self._db.execute(
            "SELECT place, dataset, name FROM cells WHERE type = :totals OR name GLOB '*[0-9]' "
            "GROUP BY moment, project, dataset, "
            "SUBSTR(name, 1, LENGTH(name) - CASE type WHEN :totals THEN 1 ELSE 8 END) "
            "HAVING MIN(type = :totals)",
            {"totals": OTHER_SHARDS},
        ).fetchone()
        if alone:
            raise InputError(
                f"{self._source} {alone[0]}: this row sums up the other shards of "
                f"{alone[1]}.{alone[2]}, but its snapshot lists no shard. Add the newest shard's "
                "row, or delete this one."
            )


def _parse_type(text: str) -> str:
    """Only a table's rows are judged, so a mistyped type would hide its faults."""
    name = unicodedata.normalize("NFKC", text).upper().replace(" ", "_")
    if code := re.fullmatch(r"([1-9])([.,]0+)?", name):
        return LEGACY_TYPES.get(code[1], "MODEL")
    if name in _KINDS_OF_TABLE:
        return TABLE
    if name not in _TYPES:
        raise InputError(f"{text[:60]!r} is not a type of table. Write TABLE, VIEW or EXTERNAL.")
    return name


def _named(pattern: re.Pattern[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not pattern.fullmatch(name := from_text_cell(text)):
            raise InputError(f"{text[:60]!r} is not a name that BigQuery allows. Give the bare id.")
        return name

    return parse


@lru_cache(maxsize=_REMEMBERED)
def _state(
    name: str, created: int, modified: int, rows: int, size: int, kind: str, expires: int
) -> TableState:
    ends = from_micros(expires) if expires else None
    return TableState(name, from_micros(created), from_micros(modified), rows, size, kind, ends)


def _read(
    project: str, dataset: str, rows: Iterable[Sequence[Any]], partitions: FilePartitions
) -> Snapshot:
    tables: dict[str, TableState] = {}
    parts: dict[str, dict[str, TableState]] = defaultdict(dict)
    other_shards: dict[str, tuple[int, int, int]] = {}
    for row in rows:
        state, part, shards = _state(*row[3:10]), row[10], row[11]
        if state.type == UNREADABLE:
            return Snapshot(project, dataset, error="was not read in this snapshot")
        if state.type == OTHER_SHARDS:
            other_shards[state.table_id] = shards, state.rows, state.size
        elif state.type != _DELETED:
            (parts[state.table_id] if part else tables)[part or state.table_id] = state
    sums = {name: added_up(list(own.values())) for name, own in parts.items() if name not in tables}
    snapshot = fold(project, dataset, (tables | sums).values())
    for name in other_shards.keys() & snapshot.families.keys():
        family, (shards, row_count, size) = snapshot.families[name], other_shards[name]
        family.depth = len(family.shards)
        family.shard_count += shards
        family.rows, family.size = family.rows + row_count, family.size + size
    partitions.add_to(snapshot, parts)
    return snapshot
