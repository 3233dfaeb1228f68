"""Each table's schedule, and when its next write is overdue.

Only what came before the last write counts, so a current silence is never learned as normal.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.lateness.last_write import edits
from airflow_bqmeta.checks.lateness.months import MONTH, by_month
from airflow_bqmeta.checks.lateness.skipping import longest_by_chance
from airflow_bqmeta.checks.lateness.waits import (
    OUTAGES,
    WEEKS,
    by_earlier_days,
    by_interval,
    cycle_of,
    recent_gaps,
)
from airflow_bqmeta.checks.learning.day_kinds import DayKinds, day_of
from airflow_bqmeta.checks.learning.stats import (
    Flags,
    Floats,
    Ints,
    count_known,
    count_true,
    median,
)
from airflow_bqmeta.checks.learning.writes import Timeline, Writes
from airflow_bqmeta.checks.targets import Batch, Target
from airflow_bqmeta.model.calendar import Calendar, Days
from airflow_bqmeta.model.states import MODIFIED, States
from airflow_bqmeta.model.time import DAY, HOUR, WEEK

# By sensitivity: the least grace, and how many times its usual lateness a table gets on top.
GRACE = {"high": (1 * HOUR, 1.0), "normal": (2 * HOUR, 1.5), "low": (4 * HOUR, 3.0)}
CYCLE_GRACE = 0.02  # of the cycle, where that is more than the least grace
IDLE_GRACE = 4 * WEEK  # for a table that is written only when there are rows
FEW_ROWS = 20

# How long after a business day its load may come. Half a day suits one around midnight.
LAGS = np.array([0, DAY // 2, DAY, -DAY])
FOLLOWS = 0.8  # the share of days that must agree; a daily load agrees on five in seven


class ScheduleKind(StrEnum):
    HOURLY = "hourly"
    INTRADAY = "several times a day"
    DAILY = "daily"
    BUSINESS = "business days"
    WEEKDAYS = "set weekdays"
    WEEKLY = "weekly"
    INTERVAL = "interval"
    MONTHLY = "monthly"
    QUARTERLY = "quarterly"
    HALF_YEARLY = "half-yearly"
    YEARLY = "yearly"
    NONE = "none"


ALL_DAY = (ScheduleKind.HOURLY, ScheduleKind.INTRADAY)


class Schedule(NamedTuple):
    """Times are epoch seconds. With ScheduleKind.NONE, `expected` and `due` mean nothing."""

    kind: ScheduleKind
    written: int  # the last write that counts
    expected: int  # when the next one usually comes
    due: int  # when it is overdue
    cycle: int
    watched_since: int
    accepted: int  # 0 if never
    may_idle: bool  # it is written only when there are rows, so it may well miss `due`
    lag: int  # from a business day to its load
    by_chance: int  # the longest silence that chance explains, if it is written all day

    def put_off(self, days: int | None) -> "Schedule":
        """To the day on which a load was sure. With None, for as long as it may wait for rows."""
        if days is None:
            return self._replace(due=self.due + IDLE_GRACE) if self.may_idle else self
        return self._replace(expected=self.expected + days * DAY, due=self.due + days * DAY)

    @property
    def is_punctual(self) -> bool:
        """It has one load a day or fewer, at about one time of day."""
        return self.kind not in (*ALL_DAY, ScheduleKind.NONE) and self.due - self.expected < DAY


def schedules(batch: Batch) -> dict[Target, Schedule]:
    """Of the tables whose lateness is judged by their past."""
    judged = (t for t in batch.targets if t.is_asked and t.shows_data and t.demands.late_check)
    targets = [
        t for t in judged if t.has_history and (t.demands.learns_schedule or t.demands.learns_loads)
    ]
    return dict(zip(targets, learn(targets), strict=True))


def learn(targets: Sequence[Target]) -> list[Schedule]:
    """A backtest asks about one state at many moments; it is worked out once."""
    keys = [(id(t.loads), t.ref, accepted_while_late(t, t.loads)) for t in targets]
    distinct = dict(zip(keys, targets, strict=True))
    if not distinct:
        return []
    accepted = np.array([key[2] for key in distinct])
    schedules = _learn(list(distinct.values()), accepted, targets[0].calendar)
    by_key = dict(zip(distinct, schedules, strict=True))
    return [by_key[key] for key in keys]


def accepted_while_late(target: Target, loads: States) -> int:
    """When it was last accepted while late, or 0. Accepting a punctual load keeps the schedule."""
    for time in sorted(target.accepted, reverse=True):
        written = np.unique(loads[loads[:, MODIFIED] <= time, MODIFIED])
        if len(written) < 2 or time - written[-1] > np.median(np.diff(written)):
            return time
    return 0


def _learn(targets: list[Target], accepted: Ints, calendar: Calendar) -> list[Schedule]:
    every = Writes.of(targets)
    writes, kinds = _since(_real_writes(every), accepted), DayKinds(calendar)
    wall = Timeline(writes, calendar.wall_seconds(writes.modified))  # its days are all DAY long
    last, written = wall.times[writes.last], writes.modified[writes.last]
    offset = last - written
    gaps = recent_gaps(wall)
    # With a snapshot a day, a short gap between the writes that were seen is no faster cycle.
    seen_every = np.minimum(cycle_of(recent_gaps(Timeline(writes, writes.seen))), DAY)
    cycle, lag = np.maximum(cycle_of(gaps), seen_every), business_lag(wall, kinds)
    lagged = Timeline(writes, wall.times - lag[writes.table])  # each load on its business day
    (monthly, months), steady = by_month(wall, gaps, kinds), by_interval(gaps)
    weekly, misses = by_earlier_days(lagged, gaps, cycle, kinds)
    methods = (monthly, steady, weekly)
    found = [method.found for method in methods]
    wait = np.select(found, [method.wait for method in methods])
    late = np.select(found, [method.lateness for method in methods])
    cycle = np.select(found[:2], [months * MONTH, steady.wait], cycle)

    resting, has_day_off = days_off(lagged, kinds)
    resting &= ~(monthly.found | steady.found)
    expected = last + wait.astype(np.int64)
    put_off = resting & kinds.is_weekday_holiday(day_of(expected - lag))
    expected = np.where(put_off, kinds.postpone(expected - lag, Days("business")) + lag, expected)
    rule_days = [target.settings.freshness.days for target in targets]
    expected = onto_rule_days(expected, rule_days, kinds)
    least, multiple = np.array([GRACE[target.settings.sensitivity] for target in targets]).T
    grace = np.maximum(least, CYCLE_GRACE * cycle) + np.where(monthly.found, late, multiple * late)
    by_chance, skips_runs = longest_by_chance(lagged, gaps, kinds)
    by_chance[cycle >= 0.75 * DAY] = 0  # several writes in a row are one load
    may_idle = skips_idle_days(writes, gaps, cycle, misses) & (cycle < 0.75 * WEEK) & ~steady.found
    due = np.maximum(expected + grace.astype(np.int64), last + by_chance * (skips_runs | may_idle))
    due = onto_rule_days(due, rule_days, kinds)

    columns = (
        written,
        _instants(expected, offset, calendar),
        _instants(due, offset, calendar),
        cycle.astype(np.int64),
        np.maximum(every.seen[every.first], accepted),
        accepted,
        may_idle & (by_chance == 0),
        lag,
        by_chance,
    )
    named = _kinds(found, months, cycle, resting, has_day_off)
    return list(map(Schedule, named, *(c.tolist() for c in columns)))


def _real_writes(every: Writes) -> Writes:
    """The states with a new modified time, except edits."""
    is_edit = edits(every)
    # A clock can step back, and a restored table can bring an old time with it.
    plausible = np.clip(every.modified, 0, every.seen)
    every.modified[:] = Timeline(every, plausible).times
    is_write = every.differs(every.modified) & ~is_edit
    is_write[every.first] = True
    return every.only(is_write)


def _since(writes: Writes, times: Ints) -> Writes:
    """Of the writes up to each table's time, only the last is kept."""
    kept = np.roll(writes.modified, -1) > times[writes.table]
    kept[writes.last] = True
    return writes.only(kept)


def _kinds(
    found: list[Flags], months: Ints, cycle: Floats, resting: Flags, has_day_off: Flags
) -> list[ScheduleKind]:
    _, steady, weekly = found
    first_that_holds = {
        ScheduleKind.MONTHLY: months == 1,
        ScheduleKind.QUARTERLY: months == 3,
        ScheduleKind.HALF_YEARLY: months == 6,
        ScheduleKind.YEARLY: months == 12,
        ScheduleKind.INTERVAL: steady,
        ScheduleKind.NONE: ~weekly,
        ScheduleKind.HOURLY: cycle < 1.5 * HOUR,
        ScheduleKind.INTRADAY: cycle < 0.75 * DAY,
        ScheduleKind.WEEKLY: cycle > 0.75 * WEEK,
        ScheduleKind.WEEKDAYS: (cycle > 1.5 * DAY) | (has_day_off & ~resting),
        ScheduleKind.BUSINESS: resting,
        ScheduleKind.DAILY: ~resting,
    }
    kinds = list(first_that_holds)
    return [kinds[n] for n in np.argmax(list(first_that_holds.values()), axis=0).tolist()]


def _instants(wall: Ints, offset: Ints, calendar: Calendar) -> Ints:
    """Local times as epoch seconds; `offset` is the zone's at some time not long before."""
    guess = wall - offset
    return guess - (calendar.wall_seconds(guess) - wall)


def business_lag(wall: Timeline, kinds: DayKinds) -> Ints:
    """The lag with which a table's writes best match the business days, or 0 if none does."""
    shares = []
    for lag in LAGS.tolist():
        days, written, known = _recent_days(wall.writes, wall.times - lag)
        agree = known & (written == kinds.is_business_day(days))
        shares.append(count_true(agree) / np.maximum(count_true(known), 6))
    return np.where(np.max(shares, axis=0) >= FOLLOWS, LAGS[np.argmax(shares, axis=0)], 0)


def days_off(wall: Timeline, kinds: DayKinds) -> tuple[Flags, Flags]:
    """Whether a table rests on holidays, or else on weekends; and always on some weekday."""
    days, written, known = _recent_days(wall.writes, wall.times)
    off = known & ~kinds.is_business_day(days)
    holidays = off & kinds.is_weekday_holiday(days)
    on_weekends = 4 * count_true(written & off) > count_true(off)
    on_holidays = 2 * count_true(written & holidays) > count_true(holidays)
    has_day_off = count_true(written.reshape(WEEKS, 7, -1).max(axis=0)) < 7
    return ~np.where(holidays.any(axis=0), on_holidays, on_weekends), has_day_off


def _recent_days(writes: Writes, wall: Ints) -> tuple[Ints, Flags, Flags]:
    """The days up to each table's last write, whether each had one, and whether that is known."""
    write_days = day_of(wall)
    days_back = write_days[writes.last][writes.table] - write_days
    written = np.zeros((7 * WEEKS + 1, len(writes.tables)), bool)  # the last row is for older days
    written[np.minimum(days_back, 7 * WEEKS), writes.table] = True
    days = write_days[writes.last] - np.arange(7 * WEEKS)[:, None]
    # The first state may be from long before the first snapshot.
    first = day_of(wall[writes.first] + (writes.seen - writes.modified)[writes.first])
    return days, written[:-1], days >= first


def skips_idle_days(writes: Writes, gaps: Floats, cycle: Floats, misses: Ints) -> Flags:
    """Some loaders write nothing on a day with no rows, and such a silence is no fault.

    Their tables gain rows with every write but a faulty one, and have skipped days before: often,
    or with loads so small that an empty one is likely.
    """
    positions, is_family = writes.latest(len(gaps) + 1), writes.sharded
    has_skipped = count_true(gaps > 1.5 * np.minimum(cycle, DAY)) > 0
    rows, created = writes.rows[positions], writes.created[positions]
    loads = np.where(is_family, rows[1:], np.diff(rows, axis=0))
    loads = np.where(np.diff(positions, axis=0) > 0, loads, np.nan)
    is_added_to = is_family | (created[-1] == created[-2])
    is_added_to &= count_true(loads <= 0) <= np.minimum(OUTAGES, count_known(loads) / 4)
    least = np.fmin.reduce(np.where(loads > 0, loads, np.nan))
    is_small = (least < FEW_ROWS) & ((least < median(loads, higher=True)) | (misses > 0))
    skips: Flags = is_added_to & has_skipped & (is_small | (misses >= OUTAGES))
    return skips


def onto_rule_days(times: Ints, rules: Sequence[Days], kinds: DayKinds) -> Ints:
    """Each time, moved on to a day that its table's `days` counts."""
    for rule in {rule for rule in rules if rule.kind != "all"}:
        times = np.where([own == rule for own in rules], kinds.postpone(times, rule), times)
    return times
