"""What the history knows of each table, and how a new snapshot extends it.

The live checks and the backtest both come through `advance`, so a finding is the same before and
after its state is recorded.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from airflow_bqmeta.model.accounts import Account
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.past import Bookmark
from airflow_bqmeta.model.schemas import SchemaRecord
from airflow_bqmeta.model.shards import period_of, shard_name
from airflow_bqmeta.model.slices import Slices, is_there, slices_from, with_reading
from airflow_bqmeta.model.snapshots import TABLE, DatasetFacts, Family, Snapshot, TableState
from airflow_bqmeta.model.states import (
    CREATED,
    INFERRED,
    MODIFIED,
    NO_STATES,
    ROWS,
    SEEN,
    SIZE,
    SLICE,
    States,
)
from airflow_bqmeta.model.time import from_seconds, to_seconds
from airflow_bqmeta.model.views import ViewRecord

HISTORY_DAYS = 100  # holds three month ends besides the current one
REMEMBERED_STATES = 24  # a table keeps so many, however old, to show a schedule that is slow

NO_TIMES: NDArray[np.int64] = np.empty(0, np.int64)

LEAST_AGE, MOST_AGE = timedelta(hours=3), timedelta(hours=26)
RECENT_READS = 25


@dataclass(slots=True)
class TableHistory:
    states: States  # of a family, its totals with its newest shard's times
    type: str = TABLE
    present_since: int = 0  # when it was first seen, or seen again after being gone
    gone_at: int | None = None
    expires: int | None = None
    shard_count: int = 0  # 0 if it is no family
    schema: SchemaRecord | None = None
    slices: Slices | None = None
    view: ViewRecord | None = None
    schema_is_unread: bool = False  # a run had to leave it for the next one

    @property
    def rows(self) -> int:
        return int(self.states[-1, ROWS])


@dataclass(slots=True)
class DatasetHistory:
    project: str
    dataset: str
    tables: dict[str, TableHistory] = field(default_factory=dict)
    snapshot_times: NDArray[np.int64] = field(default_factory=lambda: NO_TIMES)  # with no error
    last_full: int = 0
    gone: bool = False
    error: str | None = None  # why the latest attempt to read it failed
    last_run: int = 0  # when the policy that asks last judged it; others may have recorded it since
    last_attempt: int = 0  # likewise, whether or not it could be read
    unreadable_rows: list[str] = field(default_factory=list)  # in words
    facts: DatasetFacts = field(default_factory=DatasetFacts)
    bookmarks: dict[str, Bookmark] = field(default_factory=dict)  # by table
    accounts: dict[str, Account] = field(default_factory=dict)  # likewise, of the policy that asks
    # The short-lived tables that a backtest has set aside, since they are gone.
    passed: dict[str, TableHistory] = field(default_factory=dict)

    @property
    def ref(self) -> TableRef:
        return TableRef(self.project, self.dataset)


def history_start(now: datetime, calendar: Calendar) -> datetime:
    return calendar.at(calendar.day_of(now) - timedelta(days=HISTORY_DAYS))


def state_row(state: TableState, seen: int, day: int = 0) -> list[int]:
    written, created = to_seconds(state.written), to_seconds(state.created)
    return [seen, written, created, state.total_rows, state.size, day, 0]


def advance(history: DatasetHistory, snapshot: Snapshot, now: datetime) -> DatasetHistory:
    """The history with this snapshot joined to it. An unchanged table keeps its `states`."""
    if snapshot.error:
        return replace(history, error=snapshot.error)
    seen = to_seconds(now)
    tables = {}
    for name, live in snapshot.live():
        before = history.tables.get(name) or TableHistory(NO_STATES, gone_at=seen)
        if earlier := snapshot.earlier.get(name):
            before = replace(before, states=np.concatenate((_inferred(earlier), before.states)))
        family = snapshot.families.get(name)
        unlisted = not (snapshot.listed or live.confirmed) and before.gone_at is None
        expires = to_seconds(live.expires) if live.expires else before.expires if unlisted else None
        reading = family.reading() if family else snapshot.slices.get(name)
        tables[name] = TableHistory(
            with_row(before.states, state_row(family.whole if family else live, seen)),
            live.type,
            before.present_since if before.gone_at is None else seen,
            None,
            expires,
            family.shard_count if family else 0,
            snapshot.schemas.get(name, before.schema),
            with_reading(before.slices, reading, seen),
            snapshot.views.get(name, before.view),
            before.schema_is_unread,
        )
    for name, before in history.tables.items():
        if name not in tables:
            tables[name] = before if before.gone_at else replace(before, gone_at=seen)
    times = (
        history.snapshot_times
        if seen in history.snapshot_times[-1:]
        else np.append(history.snapshot_times, seen)
    )
    facts = snapshot.facts or history.facts
    return replace(
        history, tables=tables, snapshot_times=times, gone=snapshot.gone, error=None, facts=facts
    )


def _inferred(earlier: list[TableState]) -> States:
    states = np.array([state_row(state, to_seconds(state.modified)) for state in earlier])
    states[:, INFERRED] = 1
    return states


def with_row(states: States, row: list[int]) -> States:
    if len(states) and _is_known(row, states[-1].tolist()):
        return states
    return np.concatenate((states, (row,)))


def _is_known(row: list[int], last: list[int]) -> bool:
    # A state read with its streaming buffer is ahead of the same state read without.
    if row[MODIFIED] < last[MODIFIED]:
        return all(row[column] == last[column] for column in (CREATED, SIZE, SLICE))
    return row[MODIFIED:INFERRED] == last[MODIFIED:INFERRED]


def forget_before(history: DatasetHistory, start: datetime) -> DatasetHistory:
    """What a read of the stored history from `start` on would give."""
    times = history.snapshot_times[history.snapshot_times >= to_seconds(start)]
    if len(times) == len(history.snapshot_times):
        return history
    if not len(times):
        return DatasetHistory(history.project, history.dataset)
    tables = {}
    for name, table in history.tables.items():
        if table.gone_at is None or table.gone_at > times[0]:
            slices = table.slices and slices_from(table.slices, times[0])
            states = _from(table.states, times[0])
            tables[name] = replace(table, states=states, slices=slices)
    return replace(history, tables=tables, snapshot_times=times)


def _from(states: States, first_time: int) -> States:
    kept = states[max(np.count_nonzero(states[:, SEEN] <= first_time) - 1, 0) :].copy()
    kept[0, SEEN] = max(kept[0, SEEN], first_time)
    return with_remembered(kept, states)


def with_remembered(states: States, remembered: States) -> States:
    """A table with few states in the window begins with older ones, as if they were inferred."""
    if (room := REMEMBERED_STATES - len(states)) <= 0:
        return states
    older = remembered[remembered[:, MODIFIED] < states[0, MODIFIED]][-room:]
    older[:, SEEN], older[:, INFERRED] = older[:, MODIFIED], 1
    return np.concatenate((older, states))


def last_snapshot(history: DatasetHistory) -> Snapshot:
    """The dataset as its latest snapshot saw it, for judging with no live metadata."""
    snapshot = Snapshot(history.project, history.dataset, error=history.error, gone=history.gone)
    for name, table in history.tables.items():
        if table.gone_at is not None:
            continue
        if table.shard_count:
            snapshot.families[name] = _last_family(name, table)
        else:
            snapshot.tables[name] = table_state(name, table.states[-1].tolist(), table)
    return snapshot


def _last_family(name: str, table: TableHistory) -> Family:
    assert table.slices
    latest = table.slices.latest[is_there(table.slices.latest)][-table.shard_count :]
    latest[:, CREATED] = np.where(latest[:, CREATED], latest[:, CREATED], latest[:, MODIFIED])
    shards = {r[SLICE]: table_state(shard_name(name, r[SLICE]), r, table) for r in latest.tolist()}
    rows, size = table.states[-1, [ROWS, SIZE]].tolist()
    return Family(table.shard_count, rows, size, shards, period=period_of(name))


def keep_denied(snapshot: Snapshot, history: DatasetHistory) -> None:
    """A table that may not be read keeps its last state, or it would be recorded as gone."""
    last = gathered(last_snapshot(history))
    for name in snapshot.denied_names:
        snapshot.families.pop(name, None)
        if name in last.families:
            snapshot.families[name] = last.families[name]
        elif name in last.tables:
            snapshot.tables[name] = last.tables[name]


def table_state(table_id: str, row: list[int], table: TableHistory) -> TableState:
    created, modified = from_seconds(row[CREATED]), from_seconds(row[MODIFIED])
    expires = from_seconds(table.expires) if table.expires else None
    return TableState(table_id, created, modified, row[ROWS], row[SIZE], table.type, expires)


def allowed_age(times: NDArray[np.int64]) -> timedelta:
    """How old a history may be and still describe the present: three of its usual gaps."""
    gaps = np.diff(times[-RECENT_READS:])
    usual = timedelta(seconds=float(np.median(gaps))) if len(gaps) else MOST_AGE
    return min(max(3 * usual, LEAST_AGE), MOST_AGE)
