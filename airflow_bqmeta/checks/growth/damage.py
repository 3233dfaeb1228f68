"""Damage to slices: one that lost rows, doubled, or is missing between others."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.day_kinds import DayKinds
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import Slices
from airflow_bqmeta.model.states import MODIFIED, ROWS, SEEN, SLICE, States
from airflow_bqmeta.model.time import DAY, EPOCH_DAY, HOUR

STANDS_SECONDS = 14 * DAY
TOLD_SECONDS = 21 * DAY  # for this long, a finding says that damage was not repaired
LEAST_FALL = 0.1  # of its rows
LEAST_RISE = 0.9
MOST_DOUBLED = 2.4  # with late rows
SAME_COUNT = 0.03
FEWEST_ROWS = 10  # a smaller change is never damage
REPAIRED = 0.8  # the share of the damage that a write must undo
FILLING = 14 * HOUR  # after its period ends in UTC, a slice may still be filling in some zone
HABIT_SHARE, HABIT_DAYS = 0.2, 3  # a habit needs this share of the days, and this many days
ALIKE = np.array([-4, -3, -2, -1, 1, 2, 3, 4])  # the cycles around a slice that show its usual size
CYCLES_BACK = np.arange(1, 9)[:, None]
ODD = 1.4  # a slice that differs from its usual size by this factor may be a bad load


class Damage(NamedTuple):
    number: int | None  # of the slice; None for a table that has none
    good: int  # the rows that it held, or for a missing slice would usually hold
    rows: int
    at: int  # when it changed
    seen: int  # the first snapshot that showed it
    was_there: bool = True
    is_sure: bool = True
    is_latest: bool = False  # no later write has changed the rows of the table


def damage_to(slices: Slices, calendar: Calendar) -> list[Damage]:
    """All that has not been repaired, of any age, in the order of the slices."""
    if damage_to not in slices.memo:
        found = [*_rewritten(slices), *_missing(slices, calendar)] if len(slices.states) else []
        slices.memo[damage_to] = sorted(found)
    damage: list[Damage] = slices.memo[damage_to]
    return damage


def usual_rows(slices: Slices, number: int) -> float:
    """The median rows of nearby slices of the same weekday or hour, or 0 if they have none."""
    alike = slices.rows_of(number + ALIKE * slices.partitioning.period.cycle)
    return float(np.median(alike[alike > 0])) if alike.any() else 0.0


def _rewritten(slices: Slices) -> Iterator[Damage]:
    states = slices.states[np.argsort(slices.states[:, SLICE], kind="stable")]
    before = np.where(
        np.diff(states[:, SLICE], prepend=-1 - states[0, SLICE]) == 0,
        np.roll(states[:, ROWS], 1),
        0,
    )
    change = np.where(before > 0, states[:, ROWS] / np.maximum(before, 1) - 1, 0)
    large = np.abs(states[:, ROWS] - before) >= FEWEST_ROWS
    if not (large & ((change < -LEAST_FALL) | (change >= LEAST_RISE))).any():
        return
    change[_was_meant_to_go(slices, states, change)] = 0
    suspect = large & _beyond_habit(slices, states, change)
    for number in np.unique(states[suspect, SLICE]).tolist():
        own = np.flatnonzero(states[:, SLICE] == number)
        if damage := _follow(states[own], suspect[own], usual_rows(slices, number)):
            yield damage


def _follow(states: States, suspect: Flags, usual: float) -> Damage | None:
    """Follows one slice's writes. One that restores its earlier or usual size is a repair."""
    damage, counts = None, states[:, ROWS].tolist()
    for place, (state, rows) in enumerate(zip(states.tolist(), counts, strict=True)):
        if damage:
            damage = None if _repairs(rows, damage, usual) else damage._replace(rows=rows)
        elif suspect[place] and not _mends(counts[:place], rows, usual):
            damage = Damage(state[SLICE], counts[place - 1], rows, state[MODIFIED], state[SEEN])
    return damage


def _repairs(rows: int, damage: Damage, usual: float) -> bool:
    """A repair may leave somewhat more rows than before, since late rows may have come."""
    left = (rows - damage.good) / (damage.rows - damage.good)
    is_near = any(size and 1 / ODD < rows / size < ODD for size in (damage.good, usual))
    return is_near and (left <= 1 - REPAIRED or damage.good <= rows < damage.rows)


def _mends(earlier: list[int], rows: int, usual: float) -> bool:
    """Whether the count before was the wrong one, as after a load that was short or ran twice."""
    held = earlier[-1]
    if not (rows and usual) or (rows == 2 * held and earlier[-2:-1] != [rows]):
        return False
    if len(earlier) > 1 and abs(rows - earlier[-2]) <= SAME_COUNT * rows:
        return True
    was_off, is_off = abs(math.log(held / usual)), abs(math.log(rows / usual))
    if rows > held:
        is_repeated = rows < MOST_DOUBLED * held or rows % held == 0
        return not is_repeated or rows < (1 + LEAST_RISE) * usual or held * ODD < usual
    if len(earlier) > 1 or not 0.48 < rows / held < 0.65:
        return is_off < was_off and was_off > math.log(ODD)
    # Half of a first count, with some late rows, is what is left of a load that ran twice.
    return held == 2 * rows or is_off < was_off + math.log(ODD) / 2


def _was_meant_to_go(slices: Slices, states: States, change: Floats) -> Flags:
    """Deleting the oldest slices is normal if they expired, or if they are purged regularly.

    It also counts as normal when the expiry is unknown, as in a history file.
    """
    partitioning, deleted = slices.partitioning, change == -1
    kept = slices.latest[slices.latest[:, ROWS] > 0, SLICE]
    oldest: Flags = deleted & (states[:, SLICE] < kept[0]) if len(kept) else deleted & False
    if partitioning.expiry is None or len(np.unique(states[oldest, SEEN] // DAY)) >= 2:
        return oldest
    expires = partitioning.period.starts(states[:, SLICE]) + partitioning.expiry
    return deleted & (expires <= states[:, SEEN]) & (partitioning.expiry > 0)


def _beyond_habit(slices: Slices, states: States, change: Floats) -> Flags:
    """Marks unusually large changes. Slices that are still filling are compared separately."""
    days, day = np.unique(states[:, SEEN] // DAY, return_inverse=True)
    rank = max(HABIT_DAYS, int(HABIT_SHARE * len(days)))
    ends = slices.partitioning.period.starts(states[:, SLICE] + 1)
    length = ends - slices.partitioning.period.starts(states[:, SLICE])
    is_young = states[:, MODIFIED] < ends + np.minimum(FILLING, 2 * length)

    def usual(moves: Floats, among: Flags) -> float:
        most = np.zeros(max(len(days), rank))
        np.maximum.at(most, day[among], moves[among])
        return float(np.sort(most)[-rank])

    suspect = np.zeros(len(states), bool)
    for among in (is_young, ~is_young):
        falls = -change > max(LEAST_FALL, 2 * usual(-change, among))
        rises = change >= max(LEAST_RISE, 2 * usual(change, among))
        suspect |= among & (falls | rises)
    # A slice that gains rows again and again within its own period has not doubled.
    is_filling = (change > 0) & (states[:, MODIFIED] < ends)
    numbers, gains = np.unique(states[is_filling, SLICE], return_counts=True)
    suspect &= ~(is_filling & np.isin(states[:, SLICE], numbers[gains > 2]))
    # It is too soon to know its habits, so count only the changes that cannot be a habit.
    if len(days) <= HABIT_DAYS:
        partial = np.count_nonzero((change < 0) & (change > -1))
        suspect &= (
            (change == -1)
            | ((np.abs(change - 1) < 0.02) & ~is_filling)
            | (~is_young & (change < 0) & (partial < 3))
        )
    return suspect


def _missing(slices: Slices, calendar: Calendar) -> Iterator[Damage]:
    """Slices that never came, where those of the same weekday, or hour, always have rows."""
    period, latest = slices.partitioning.period, slices.latest
    latest = latest[period.starts(latest[:, SLICE]) <= latest[:, MODIFIED] + 2 * DAY]
    known, cycle = latest[:, SLICE], period.cycle
    oldest = latest[latest[:, ROWS] > 0, SLICE].min(initial=known.max(initial=0))
    gaps = np.flatnonzero(np.diff(known) > 1)
    for place in gaps[latest[gaps + 1, MODIFIED] > slices.table_modified - TOLD_SECONDS].tolist():
        numbers = np.arange(known[place] + 1, known[place + 1])[-100 * cycle :]
        earlier = numbers[0] + (numbers - numbers[0]) % cycle - cycle * CYCLES_BACK
        alike, since = slices.rows_of(earlier), earlier >= oldest
        there = np.count_nonzero(alike, axis=0)
        is_due = (there >= 3) & (np.count_nonzero(since, axis=0) - there <= there // 6)
        is_due &= np.where(alike > 0, alike, np.inf).min(axis=0) >= 2 * FEWEST_ROWS
        is_due &= ~_may_be_off(numbers, period, calendar)
        if _skips_by_habit(known[: place + 1], cycle):
            continue
        following = slices.states[slices.states[:, SLICE] == known[place + 1]][0].tolist()
        for number, before in zip(numbers[is_due].tolist(), alike.T[is_due], strict=True):
            usual = int(usual_rows(slices, number) or np.median(before[before > 0]))
            yield Damage(number, usual, 0, following[MODIFIED], following[SEEN], was_there=False)


def _skips_by_habit(known: Ints, cycle: int) -> bool:
    """Whether the table often lacks a slice that it had one cycle before."""
    recent = known[known > known[-1] - 12 * cycle]
    skipped = np.setdiff1d(recent + cycle, recent)
    runs = np.count_nonzero(np.diff(skipped[skipped < known[-1]], prepend=-1 - known[-1]) > 1)
    return bool(runs > 3)


def _may_be_off(numbers: Ints, period: Period, calendar: Calendar) -> Flags:
    days = period.starts(numbers) // DAY + EPOCH_DAY
    return DayKinds(calendar).is_holiday(days) & (period.cycle > 1)
