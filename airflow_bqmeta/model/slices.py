"""Slices: the rows of one period, which are a partition or one shard of a family."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.states import (
    COLUMNS,
    CREATED,
    MODIFIED,
    NO_STATES,
    ROWS,
    SEEN,
    SIZE,
    SLICE,
    States,
)
from airflow_bqmeta.model.time import DAY

INGESTION_TIME = "_PARTITIONTIME"
EARLIEST_SLICE = -(10**9)
TRACE = 0.05  # of a usual slice's rows
AHEAD = 2 * DAY  # a partition that begins so long after its write is never the newest
ALIKE = np.array([-4, -3, -2, -1, 1, 2, 3, 4])  # the cycles around a slice that show its usual size
REWRITE = 30 * DAY  # a slice that is rewritten unchanged is recorded this seldom, for its price
_FIGURES = [ROWS, SIZE, MODIFIED, CREATED]  # of a SliceState


class Partitioning(NamedTuple):
    """A family and a history file tell only the period."""

    period: Period
    column: str | None = None
    expiry: int | None = None  # in seconds; 0 for never
    is_utc: bool | None = None  # True by a TIMESTAMP or by ingestion time

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "period": self.period.name}

    @classmethod
    def from_json(cls, item: dict[str, Any]) -> Partitioning | None:
        others = (item.get(name) for name in cls._fields[1:])
        return cls(Period[item["period"]], *others) if item.get("period") else None


class SliceState(NamedTuple):
    rows: int  # 0 for one that is empty or gone
    size: int
    modified: int
    created: int = 0  # of a shard that is there, even if it is empty

    @property
    def is_there(self) -> bool:
        return bool(self.rows or self.created)


def is_there(states: States) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = (states[:, ROWS] > 0) | (states[:, CREATED] > 0)
    return found


def is_trace(rows: int, usual: float) -> bool:
    return rows < TRACE * usual


def are_stray(period: Period, states: States) -> NDArray[np.bool_]:
    """Marks a trace of rows that came before its slice's time, as from a phone's wrong clock."""
    rows = states[:, ROWS]
    traces: NDArray[np.bool_] = rows < TRACE * np.sort(rows)[3 * len(rows) // 4 :][:1].sum()
    if not traces.any():
        return traces
    starts = period.starts(states[:, SLICE])
    lags, lengths = states[:, MODIFIED] - starts, period.starts(states[:, SLICE] + 1) - starts
    usual = lags[~traces & (lags >= -AHEAD)].min(initial=lags[~traces].max())
    begun = np.median((states[:, CREATED] - starts)[~traces])  # a shard may fill all day
    traces &= lags < (min(usual, begun) if begun >= 0 else usual) - lengths // 8
    traces &= (lags < 0) | (lengths <= DAY)  # a month's first day is a trace of the month
    return traces


class SliceReading(NamedTuple):
    """What one snapshot saw of a table's slices."""

    partitioning: Partitioning | None  # None when it is no longer partitioned
    states: dict[int, SliceState]  # by number
    table_modified: int  # when it was read; 0 if it could not be
    whole_from: int | None = None  # from this number on, a slice that `states` lacks is gone
    newest: int | None = None  # where that is not the one with the highest number


@dataclass(eq=False)
class Slices:
    """A table's slices over time. `states` has a row for each change, with its number in SLICE."""

    partitioning: Partitioning
    states: States = field(default_factory=lambda: NO_STATES)
    table_modified: int = 0
    total: int = 0  # their rows when last read. Where the states hold less, some were forgotten
    memo: dict[object, Any] = field(default_factory=dict)  # what the checks have worked out

    @cached_property
    def latest(self) -> States:
        """Each slice as it is now, in order. One that is gone has no rows."""
        backwards = self.states[::-1]
        latest: States = backwards[np.unique(backwards[:, SLICE], return_index=True)[1]]
        return latest

    @cached_property
    def loaded(self) -> States:
        """The states that loads left: not those of slices that are gone, or have stray rows."""
        there = self.states[is_there(self.states)]
        loaded: States = there[~are_stray(self.partitioning.period, there)]
        return loaded

    @cached_property
    def held(self) -> States:
        """The slices that hold more than a trace of rows now, in order."""
        rows = self.latest[:, ROWS]
        usual = np.median(rows[rows > 0]) if rows.any() else 1
        held: States = self.latest[(rows > 0) & (rows >= TRACE * usual)]
        return held

    def as_of(self, seen: int) -> Slices:
        count = int(self.states[:, SEEN].searchsorted(seen, "right"))
        if count == len(self.states):
            return self
        if self.memo.get(Slices.as_of, (None,))[0] != count:
            self.memo[Slices.as_of] = count, Slices(self.partitioning, self.states[:count])
        earlier: Slices = self.memo[Slices.as_of][1]
        return earlier

    def usual_rows(self, number: int, least: int = 1) -> float:
        """The median rows of nearby slices of its weekday or hour; 0 with fewer than `least`."""
        alike = self.rows_of(number + ALIKE * self.partitioning.period.cycle)
        return float(np.median(alike[alike > 0])) if np.count_nonzero(alike) >= least else 0.0

    def rows_of(self, numbers: States) -> States:
        """What each slice holds now, which is 0 if it never was."""
        known = self.latest[:, SLICE]
        places = np.minimum(known.searchsorted(numbers), len(known) - 1)
        return (
            np.where(known[places] == numbers, self.latest[places, ROWS], 0)
            if len(known)
            else numbers * 0
        )

    def changes(self, reading: SliceReading) -> dict[int, SliceState]:
        """What the reading adds. A write with the same rows is seldom news, but of the newest."""
        states, gone_from = dict(reading.states), reading.whole_from
        first = min([*states, -EARLIEST_SLICE if gone_from is None else gone_from])
        known = by_number(self.latest[self.latest[:, SLICE] >= first])
        if gone_from is not None:
            for number in (n for n in known if n >= gone_from and n not in reading.states):
                states[number] = SliceState(
                    0, 0, max(reading.table_modified, known[number].modified)
                )
        newest = [reading.newest] if reading.newest else _newest(self.partitioning.period, states)
        return {
            number: state
            for number, state in sorted(states.items())
            if state != (before := known.get(number))
            and _is_change(before, state, is_newest=number in newest)
        }


def by_number(states: States) -> dict[int, SliceState]:
    return {number: SliceState(*own) for number, *own in states[:, [SLICE, *_FIGURES]].tolist()}


def _newest(period: Period, states: dict[int, SliceState]) -> list[int]:
    """The last that is not dated ahead, and the last of those that has more than a trace."""
    columns = [(number, own.rows, own.modified) for number, own in states.items() if own.rows]
    numbers, rows, written = np.array(sorted(columns), np.int64).reshape(-1, 3).T
    is_due = period.starts(numbers) <= written + AHEAD
    is_full = rows >= TRACE * np.sort(rows)[len(rows) // 2 :][:1].sum()
    return [*numbers[is_due][-1:].tolist(), *numbers[is_due & is_full][-1:].tolist()]


def _is_change(before: SliceState | None, state: SliceState, *, is_newest: bool) -> bool:
    if not (before and before.is_there and state.is_there):
        return state.is_there or bool(before and before.is_there)
    # A shard that was read with its streaming buffer is ahead of the same one read without.
    is_same_shard = 0 < state.created == before.created and state.size == before.size
    is_behind = is_same_shard and state.modified < before.modified
    is_rewritten = state.modified - before.modified > REWRITE
    return not is_behind and (is_newest or is_rewritten or state[:2] != before[:2])


def with_reading(slices: Slices | None, reading: SliceReading | None, seen: int) -> Slices | None:
    """Where the reading adds nothing, the slices stay the same object, and keep their memo."""
    if reading is None:
        return slices
    if reading.partitioning is None:
        return None
    if slices is None or slices.partitioning.period is not reading.partitioning.period:
        slices = Slices(reading.partitioning)
    changes, modified = slices.changes(reading), reading.table_modified or slices.table_modified
    if not changes and (slices.partitioning, slices.table_modified) == (
        reading.partitioning,
        modified,
    ):
        return slices
    added = np.zeros((len(changes), COLUMNS), np.int64)
    added[:, SEEN], added[:, SLICE] = seen, list(changes)
    added[:, _FIGURES] = np.reshape(list(changes.values()), (-1, len(_FIGURES)))
    after = Slices(reading.partitioning, np.concatenate((slices.states, added)), modified)
    after.total = int(after.latest[:, ROWS].sum()) if reading.table_modified else slices.total
    return after


def slices_from(slices: Slices, first_time: int) -> Slices:
    """What a snapshot at `first_time` would have found, and the changes since."""
    is_old = slices.states[:, SEEN] <= first_time
    found = Slices(slices.partitioning, slices.states[is_old]).latest
    found = found[is_there(found)]
    found[:, SEEN] = first_time
    return replace(slices, states=np.concatenate((found, slices.states[~is_old])), memo={})
