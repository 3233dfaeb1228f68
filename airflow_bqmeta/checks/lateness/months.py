"""Schedules that repeat by the month, the quarter, the half year or the year.

Each of a table's latest writes is tried as the pattern for its other loads. A pattern gains points
for each load that keeps it, by how unlikely that is by chance, and loses points for each load that
was missed and each write in between. Points are the logarithm of the odds against chance.
"""

from collections.abc import Iterator
from itertools import product
from math import log
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.lateness.waits import WaitBaseline
from airflow_bqmeta.checks.learning.day_kinds import DayKinds, day_of
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, count_true, median
from airflow_bqmeta.checks.learning.writes import Timeline
from airflow_bqmeta.model.calendar import Days
from airflow_bqmeta.model.history import REMEMBERED_STATES
from airflow_bqmeta.model.time import DAY, HOUR, WEEK

MONTH = 2_629_800  # seconds, on average
PERIODS = (1, 3, 6, 12)  # months
TRIED = 4  # of the latest writes
SLACK = 4  # days by which a load's date may move, as around a weekend
DAYS_OFF = (0, 2, SLACK)
# How far a load's time of day may be from the pattern's, and how often a person's is that near.
HOURS_OFF = {1.5 * HOUR: 1 / 3, DAY: 1.0}
LEAST_LOADS, LEAST_POINTS, FAULT_POINTS = 3, log(200), log(5)
LONG_GAP = 10 * DAY  # a month has one, even with two more loads by hand

_MONTH_STARTS = np.arange("1900-01", "2300-01", dtype="M8[M]").astype("M8[D]").astype(np.int64)


class _Pattern(NamedTuple):
    """One for each table."""

    points: Floats
    kept: Flags  # by which writes
    at: Ints  # the write that the others are compared with
    months: Ints
    days_off: Ints
    seconds_off: Floats


def by_month(wall: Timeline, gaps: Floats, kinds: DayKinds) -> tuple[WaitBaseline, Ints]:
    """Also returns the months from one load to the next, or 0."""
    months, wait, late = np.zeros((3, gaps.shape[1]), np.int64)
    is_interval = np.ptp(gaps[-4:], axis=0) < DAY / 2  # such as 30 days; months are not so even
    tables = np.flatnonzero((count_true(gaps > LONG_GAP) >= LEAST_LOADS - 1) & ~is_interval)
    if len(tables):
        times = wall.times[wall.writes.latest(REMEMBERED_STATES)[:, tables]]
        best = _best(_patterns(times))
        if (found := best.points >= LEAST_POINTS).any():
            best, tables = _Pattern._make(field[..., found] for field in best), tables[found]
            months[tables] = best.months
            wait[tables], late[tables] = _next_load(best, times[:, found], kinds)
    return WaitBaseline(months > 0, wait.astype(float), late.astype(float)), months


def _best(patterns: Iterator[_Pattern]) -> _Pattern:
    best = next(patterns)
    for other in patterns:
        is_better = other.points > best.points
        best = _Pattern._make(np.where(is_better, *pair) for pair in zip(other, best, strict=True))
    return best


def _patterns(times: Ints) -> Iterator[_Pattern]:
    """`times` has a row for each write, oldest first, and is padded with the first."""
    is_new_day = np.diff(times // DAY, axis=0, prepend=-1) > 0
    # A table may have begun in another way. But the more of its past a pattern leaves out, the
    # more chances it had to appear by luck.
    left_out = 2 * np.log(np.maximum(np.cumsum(is_new_day, axis=0) - is_new_day, 1))
    for months, at in product(PERIODS, times[::-1][:TRIED]):
        turn = _turns(times, at, months)
        days_away = np.abs(times // DAY - _same_date(at, turn * months) // DAY)
        is_near, clock_away = days_away <= SLACK, _clocks_apart(times, at)
        came, extra = _from_here(_last_of_turn(is_near, turn)), _from_here(is_new_day & ~is_near)
        missed = np.where(is_near, turn, 0).max(axis=0) - turn + 1 - came
        for days_off, (seconds_off, share) in product(DAYS_OFF, HOURS_OFF.items()):
            keeps = (days_away <= days_off) & (clock_away <= seconds_off)
            loads = _from_here(_last_of_turn(keeps, turn))
            chance = (2 * days_off + 1) * DAY / (months * MONTH) * share
            # The latest write may be one by hand, before a load that is still to come.
            is_open = is_near[-1] & ~(keeps & (turn == turn[-1])).any(axis=0)
            faults = extra + missed + 2 * (came - loads) - is_open
            points = -log(chance) * (loads - 1) - FAULT_POINTS * faults - left_out
            points[~keeps | (loads < LEAST_LOADS) | (2 * (extra + missed) > loads + 1)] = 0
            kept = keeps & (np.arange(len(times))[:, None] >= points.argmax(axis=0))
            pattern = (np.full(len(at), value) for value in (months, days_off, seconds_off))
            yield _Pattern._make((points.max(axis=0), kept, at, *pattern))


def _next_load(pattern: _Pattern, times: Ints, kinds: DayKinds) -> tuple[Floats, Floats]:
    """The wait from the last write, and how much later it may well come."""
    at, months, last = pattern.at, pattern.months, times[-1]
    on_pattern = _same_date(at, _turns(times, at, months) * months)
    errors = np.where(pattern.kept, times - on_pattern, np.nan)
    earliest, usual, latest = np.nanmin(errors, 0), median(errors), np.nanmax(errors, 0)
    rests = ~(pattern.kept & ~kinds.is_business_day(day_of(times))).any(axis=0)

    def may_move(time: Ints) -> Flags:
        moves: Flags = (pattern.days_off > 0) | (rests & ~kinds.is_business_day(day_of(time)))
        return moves

    # A write by hand before a load's date does not stand in for that load.
    turn = _turns(last, at, months)
    nearest = _same_date(at, turn * months)
    has_come = last // DAY >= (nearest + earliest) // DAY
    is_usual_hour = _clocks_apart(last, at) <= pattern.seconds_off
    has_come |= is_usual_hour & (nearest - last <= np.where(may_move(nearest), WEEK, 3 * HOUR))
    coming = _same_date(at, (turn + has_come) * months)
    usual = np.where(pattern.days_off > 0, np.rint(usual / DAY) * DAY, usual)
    expected = coming + usual.astype(np.int64)
    expected = np.where(rests, kinds.postpone(expected, Days("business")), expected)
    return expected - last, np.where(
        may_move(coming), np.maximum(latest - usual, SLACK * DAY), latest - earliest
    )


def _turns(times: Ints, at: Ints, months: Ints | int) -> Ints:
    """How many periods after `at` each time is, to the nearest."""
    turns: Ints = np.rint((times - at) / (months * MONTH)).astype(np.int64)
    return turns


def _same_date(at: Ints, months: Ints) -> Ints:
    """So many months later. The last day of a month stays the last."""
    day, month = at // DAY, _MONTH_STARTS.searchsorted(at // DAY, "right") - 1
    into = np.where(day + 1 == _MONTH_STARTS[month + 1], 30, day - _MONTH_STARTS[month])
    later = np.minimum(_MONTH_STARTS[month + months] + into, _MONTH_STARTS[month + months + 1] - 1)
    times: Ints = later * DAY + at % DAY
    return times


def _clocks_apart(times: Ints, at: Ints) -> Ints:
    return np.abs((times - at + DAY // 2) % DAY - DAY // 2)


def _last_of_turn(flags: Flags, turn: Ints) -> Flags:
    """Of the flagged writes, one for each period: a rerun belongs to its load."""
    never = np.iinfo(np.int64).max
    later = np.minimum.accumulate(np.where(flags, turn, never)[::-1], axis=0)[::-1]
    return flags & (np.vstack((later[1:], np.full_like(later[:1], never))) > turn)


def _from_here(flags: Flags) -> Ints:
    """How many are set, from each write to the last."""
    return flags[::-1].astype(np.int64).cumsum(axis=0)[::-1]
