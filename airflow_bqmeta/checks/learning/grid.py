"""Writes, gathered into one load for each table and day, by when the table is usually written."""

import numpy as np

from airflow_bqmeta.checks.learning.day_kinds import day_of
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, last_true, median
from airflow_bqmeta.checks.learning.writes import Timeline, Writes
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.time import DAY, HOUR

DAYS = 105  # whole weeks. Day 0 stands for all that is older; the last day is tomorrow
TODAY = DAYS - 2
DAY_NUMBERS = np.arange(DAYS)[:, None]
SAME_DAY_GAP = 16 * HOUR  # loads that are often closer than this come many times a day
LATE = 2 * HOUR  # a write that is later than this is missing from its day

UNSEEN = 6 * HOUR  # with no snapshot for so long before it, the end of a day is not known
MIDNIGHTS = DAY_NUMBERS * DAY


class Timing:
    """Times called `at` are local seconds since the start of the table's day 0.

    A daily table's day is centred on its usual load, so one that comes at 23:50 or at 00:10 is
    still one load a day. For a table that is written many times a day, the latest day ends at
    `until`, and the others at that time of day. A slice's day starts at midnight.
    """

    def __init__(self, writes: Writes, calendar: Calendar) -> None:
        wall_now, now = calendar.wall_seconds(writes.now), writes.now[writes.table]
        midnight = (wall_now // DAY - TODAY) * DAY  # of day 0
        at = calendar.wall_seconds(np.clip(writes.modified, now - DAYS * DAY, now))
        at -= midnight[writes.table]
        self.frequent, self.sometimes_twice = _writes_a_day(writes, at)
        self.continuous = _is_continuous(writes) & (self.frequent | ~writes.sharded)

        written = np.minimum(writes.modified[writes.last], writes.now)
        self.waited: Ints = np.clip(writes.now - LATE - written, 0, DAY // 2)
        self.until: Ints = written + self.waited
        ends = (at[writes.last] + self.waited + 1 + DAY // 2) % DAY - DAY // 2
        day_start = np.where(writes.sharded, 0, ends)
        day_start = np.where(self.frequent, day_start, _usual_clock(writes, at) - DAY // 2)
        at -= day_start[writes.table]
        self.now_at: Ints = wall_now - midnight - day_start
        self.held_at: Ints = writes.held_until + (self.now_at - writes.now)[writes.table]
        self.first_date = day_of(midnight)  # of day 0; for a family, the date of that day's shard
        if writes.sharded.any():
            at, lag = _on_shard_days(writes, at, self.first_date, self.frequent)
            self.first_date -= np.clip(lag, -DAYS, DAYS)
        timeline = Timeline(writes, np.clip(at, 0, DAYS * DAY - 1))
        self.at, self.state_at = timeline.times, timeline.state_at


def _writes_a_day(writes: Writes, at: Ints) -> tuple[Flags, Flags]:
    """Whether its rows change many times on most days; and if not, twice on some."""
    changes = np.flatnonzero(writes.changed)
    soon = np.zeros_like(writes.changed)
    same_table = np.diff(writes.table[changes]) == 0
    soon[changes[1:]] = same_table & (np.diff(at[changes]) < SAME_DAY_GAP)
    repeats = writes.count(soon)
    # Shards that were never watched while they filled still show how long that took.
    filled_slowly = writes.count(writes.modified - writes.created > 3 * HOUR)
    slow_shards = writes.sharded & (2 * filled_slowly > writes.last - writes.first + 1)
    frequent = slow_shards | ((repeats >= 3) & (repeats > 0.35 * writes.count(writes.changed)))
    return frequent, (repeats >= 2) & ~frequent & ~writes.sharded


def _is_continuous(writes: Writes) -> Flags:
    """Nearly every snapshot found rows just written: what it finds depends on when it looks."""
    fresh = writes.changed & (writes.seen - writes.modified <= HOUR) & ~writes.inferred
    snapshots = writes.snapshots_since(writes.seen[writes.first])
    return writes.count(fresh) >= np.maximum(0.8 * (snapshots - 1), 1)


def _usual_clock(writes: Writes, at: Ints) -> Ints:
    """The mean time of day, on the circle, of the writes that changed the rows."""
    angle = (at % DAY).astype(np.float32) * np.float32(2 * np.pi / DAY)
    weight = np.where(writes.changed, np.float32(1.01), np.float32(0.01))
    x, y = (np.add.reduceat(f(angle) * weight, writes.first) for f in (np.cos, np.sin))
    clock: Ints = np.rint(np.arctan2(y, x) / (2 * np.pi) * 24).astype(np.int64) % 24 * HOUR
    return clock


def _on_shard_days(writes: Writes, at: Ints, first: Ints, frequent: Flags) -> tuple[Ints, Ints]:
    """A shard counts on the day it was due, so two that arrive together are two loads.

    Also gives each family's usual number of days from a shard's date to its load.
    """
    own_day, recent = writes.shard - first[writes.table], writes.latest(15)
    begun = at[recent] - np.where(frequent, writes.modified[recent] - writes.created[recent], 0)
    lag = median((begun // DAY - own_day[recent]).astype(float)).astype(np.int64)
    lag = np.where(writes.sharded, np.minimum(lag, DAYS - 1 - own_day[writes.last]), 0)
    start = (own_day + lag[writes.table]) * DAY
    return np.where(writes.shard > 0, np.clip(at, start, start + DAY - 1), at), lag


class DayGrid:
    """Grids of days by tables. `start` and `end` are the states before and after a day's load."""

    def __init__(self, writes: Writes, timing: Timing) -> None:
        self.writes, self.timing = writes, timing
        per_day = np.bincount(writes.table * DAYS + timing.at // DAY, None, len(writes.now) * DAYS)
        self.end: Ints = np.ascontiguousarray(np.cumsum(per_day).reshape(-1, DAYS).T) - 1
        self.start: Ints = np.concatenate((writes.first[None] - 1, self.end[:-1]))
        self.written: Flags = (self.end > self.start) & (DAY_NUMBERS > 0)
        self.clock: Floats = np.where(self.written, (timing.at % DAY)[self.end], np.nan)
        seen_at_noon = timing.held_at[self.end] >= MIDNIGHTS + DAY // 2
        quiet = seen_at_noon & (self.end >= writes.first) & (DAY_NUMBERS > 0)
        self.watched: Flags = self.written | quiet  # a write, or the lack of one, could be seen
        self.written[self._early_edits()] = False
        self.latest = last_true(self.written)
        self.last_inferred: Ints = (
            np.maximum.reduceat(timing.at * writes.inferred, writes.first) // DAY
        )

        so_far = np.flatnonzero((timing.frequent & writes.sharded) | timing.sometimes_twice)
        first = self.start[:, so_far] + 1
        ends = self._ends_at_same_time(so_far).clip(first, np.maximum(first, self.end[:, so_far]))
        self.end[:, so_far] = np.minimum(ends, self.end[:, so_far])
        self.clock[:, so_far] = self._clocks_near_latest(so_far)

        whole = np.flatnonzero(timing.frequent & ~writes.sharded)
        self.end[:, whole] = ends = self._ends_at_same_time(whole)
        self.start[1:, whole], comparable = ends[:-1], np.ones_like(self.written)
        self.written[1:, whole] = ends[1:] > ends[:-1]
        is_sure = (MIDNIGHTS + DAY - timing.held_at[ends] <= UNSEEN) | timing.continuous[whole]
        is_sure |= self.latest[whole] == DAY_NUMBERS
        comparable[1:, whole] = is_sure[1:] & is_sure[:-1]

        rows = writes.rows.astype(float)
        self.rows: Floats = rows[np.maximum(self.end, writes.first)]
        comparable &= self.start >= writes.first
        self.before: Floats = np.where(comparable, rows[self.start], np.nan)
        self._leave_out_faults()

    def _leave_out_faults(self) -> None:
        """Damage and its repair are no loads, so nothing is learned from them."""
        w = self.writes
        tables = np.flatnonzero(w.count(w.faulty))
        start, end = np.maximum(self.start[:, tables], 0), self.end[:, tables]

        def on_each_day(values: Ints | Flags) -> Ints:
            total: Ints = np.cumsum(values)
            return total[end] - total[start]

        if len(tables):
            moved = on_each_day(np.diff(w.rows, prepend=0) * w.faulty)
            is_all = (on_each_day(w.faulty) > 0) & (on_each_day(w.changed & ~w.faulty) == 0)
            self.before[:, tables] += np.where(is_all, np.nan, moved)

    def _early_edits(self) -> tuple[Ints, Ints]:
        """The days and tables of label edits at night, which must not count as empty loads."""
        w, day = self.writes, last_true(self.written)
        start, end = self.start[day, w.tables], self.end[day, w.tables]
        unchanged = (start >= w.first) & (w.rows[end] == w.rows[start])
        tables = np.flatnonzero(unchanged & ~w.sharded & ~self.timing.frequent)
        starts, ends = self.start[:, tables], self.end[:, tables]
        loaded = (starts >= w.first[tables]) & (w.rows[ends] != w.rows[starts])
        usual = median(np.where(loaded, self.clock[:, tables], np.nan))
        early = tables[self.clock[day[tables], tables] < usual - LATE]
        return day[early], early

    def _ends_at_same_time(self, tables: Ints) -> Ints:
        """Each day's write that matches the latest one, or a later one that is overdue by now."""
        at, last = self.timing.at, self.writes.last[tables]
        cut = MIDNIGHTS + at[last] % DAY
        earlier = self.timing.state_at(tables, cut)
        later = np.minimum(earlier + 1, last)
        is_nearer = at[later] - cut < np.minimum(np.abs(cut - at[earlier]), LATE)
        overdue = self.timing.state_at(tables, cut + self.timing.waited[tables])
        return np.maximum(np.where(is_nearer, later, earlier), overdue)

    def _clocks_near_latest(self, tables: Ints) -> Floats:
        """A shard that was only seen when full says nothing about one that is still filling."""
        at, timing = self.timing.at, self.timing
        distance = at[self.end[:, tables]] - MIDNIGHTS - at[self.writes.last[tables]] % DAY
        far = (distance > UNSEEN / 2 + timing.waited[tables]) | (distance < -UNSEEN / 2)
        return np.where(far & self.writes.sharded[tables], np.nan, self.clock[:, tables])


def count_by_weekday(grid: Flags) -> Ints:
    """How often the flag is set on the days 0, 7, 14..., on the days 1, 8, 15..., and so on."""
    counts: Ints = grid.reshape(DAYS // 7, 7, -1).sum(axis=0, dtype=np.int16)
    return counts


def every_week(week: Flags) -> Flags:
    return np.tile(week, (DAYS // 7, 1))
