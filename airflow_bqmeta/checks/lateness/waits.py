"""Schedules that repeat by the day or the week.

Take the time of the last write, go back to that time on each earlier day, and see how long the
table then waited for its next write. The same weekday's waits say when the next one is expected.
How much the waits vary says whether there is a schedule at all, and how much grace it needs.

A table's "cycle" is its usual gap between loads: an hour, a day, a week. Medians take the higher
of two middle values: the mean of a weekday's wait and a weekend's is a wait that never happens.
"""

from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.day_kinds import DayKinds, day_of
from airflow_bqmeta.checks.learning.stats import (
    Flags,
    Floats,
    Ints,
    count_known,
    count_true,
    median,
    quantile,
    ranked,
)
from airflow_bqmeta.checks.learning.writes import Timeline
from airflow_bqmeta.model.time import DAY, HOUR, WEEK

WEEKS = 8  # how far back from the last write to look

# Spans, each as a share of the cycle and a floor in seconds.
SAME_LOAD = (1 / 3, 1.5 * HOUR)  # a write this soon after another is not the next load
ON_TIME = (0.2, 2 * HOUR)
MISSED = (0.75, 2 * HOUR)  # a write this late is the load after, and one was missed
EXACT = (0.02, HOUR / 4)
UNSEEN = (1.25, 2 * HOUR)  # so long between snapshots that a load may have gone unseen
PAUSE = (3.5, 8 * DAY)  # a silence that says nothing of the schedule on either side of it

MOST = 0.6  # the share of waits that must be on time
LEAST_ON_TIME = 5
LEAST_PUNCTUAL = ((0.02, 2), (0.06, 3))  # for slow tables: within this share of a cycle, so many
OUTAGES, OUTAGE_SHARE = 3, 0.08  # more missed loads than both of these are a habit
EXACT_OUTAGE_SHARE = 0.2  # for a table that is otherwise exact
OFTEN = 0.9  # the quantile of its lateness that a table is allowed
LATELY = 5  # lateness that two of this many latest days showed is allowed too
EVEN = 0.25  # gaps within this share of the median gap are even
BUSY = 1.5 * HOUR  # a table with a shorter cycle can be late even if it is irregular

GAPS = 48  # how many of the latest gaps between writes to look at
CYCLE_SHARE = 0.15
STEADY = 0.05  # of the interval
STEADY_GAPS, STEADY_SHARE, LEAST_STEADY = 12, 0.75, 4  # of the latest gaps, so many must be steady


class WaitBaseline(NamedTuple):
    found: Flags
    wait: Floats  # from the last write to the next
    lateness: Floats  # how much longer it has often taken


class _Waits(NamedTuple):
    """A row per earlier day, oldest first; the first is the last write's weekday."""

    seen: Floats
    sure: Floats  # without those that a holiday or a gap in the snapshots may have lengthened
    distinct: Flags  # the first to end in its write: a long silence counts once
    pauses: Ints  # a table that has paused twice is seasonal, so no weekly schedule fits it


def by_earlier_days(
    wall: Timeline, gaps: Floats, cycle: Floats, kinds: DayKinds
) -> tuple[WaitBaseline, Ints]:
    """Learns each table's wait. Also returns how many loads it has missed."""
    is_frequent = cycle < 1.5 * DAY
    waits = _waits(wall, cycle, kinds)
    wait, errors = _wait_and_errors(waits, cycle, is_frequent)
    # Among several loads a day, one that came early can pass for the one before.
    wait = np.where(cycle < DAY / 2, np.maximum(wait, cycle), wait)
    missed = errors > _span(MISSED, cycle)
    misses, count = count_true(missed), count_known(errors)
    is_exact = count_true(np.abs(errors) <= _span(EXACT, cycle)) >= MOST * (count - misses)
    outage_share = np.where(is_exact, EXACT_OUTAGE_SHARE, OUTAGE_SHARE)
    is_habit = (misses > np.maximum(outage_share * count, OUTAGES)) | (2 * misses > count)
    errors[missed & ~is_habit] = np.nan  # outages are not learned from
    count, distance = count_known(errors), np.abs(errors)

    def most_within(span: Floats, least: int) -> Flags:
        return count_true(distance <= span) >= np.maximum(least, MOST * count)

    found = most_within(_span(ON_TIME, cycle), LEAST_ON_TIME)
    is_even = _is_even(gaps)
    # Among uneven gaps, a few that are about a week long are chance.
    is_slow = ~is_frequent & (is_even | (cycle < 0.75 * WEEK))
    for share, least in LEAST_PUNCTUAL:
        found |= is_slow & most_within(share * cycle, least)
    is_erratic = ~(is_even | is_exact)
    found &= (~is_erratic | (cycle < BUSY)) & ~np.isnan(wait) & (waits.pauses < 2)
    found &= cycle < 1.5 * WEEK
    beyond_the_worst = np.fmax(2 * np.fmax.reduce(errors), DAY)
    late = np.where(is_erratic | is_habit, beyond_the_worst, usual_lateness(errors))
    # A load that has moved to a later hour shows in the latest days, before any median follows.
    lately = waits.sure[-LATELY:] - wait
    moved = _second_highest(np.where(lately > _span(MISSED, cycle), np.nan, lately))
    late = np.where(is_frequent, np.fmax(late, moved), late)
    return WaitBaseline(found, wait, late), misses


def usual_lateness(errors: Floats) -> Floats:
    """How late the table often is, or has been lately. `errors` runs from old to new."""
    often = quantile(errors, OFTEN, higher=True)
    late: Floats = np.fmax(np.fmax(often, _second_highest(errors[-LATELY:])), 0)
    return late


def _second_highest(values: Floats) -> Floats:
    return ranked(np.sort(values, axis=0), count_known(values) - 2)


def _span(span: tuple[float, float], cycle: Floats) -> Floats:
    return np.maximum(span[0] * cycle, span[1])


def _is_even(gaps: Floats) -> Flags:
    usual = median(gaps, higher=True)
    return 2 * count_true(np.abs(gaps - usual) <= EVEN * usual) > count_known(gaps)


def _wait_and_errors(waits: _Waits, cycle: Floats, is_frequent: Flags) -> tuple[Floats, Floats]:
    """The wait to expect now, and by how much each earlier day's was longer than expected."""
    weeks = waits.sure.reshape(WEEKS, 7, -1)
    any_day = _sure_median(waits.sure, waits.seen)
    by_weekday = _sure_median(weeks, waits.seen.reshape(weeks.shape))
    tolerance = _span(ON_TIME, cycle)

    errors = weeks - by_weekday
    # The wait that is itself its weekday's median proves nothing.
    np.put_along_axis(errors, (errors == 0).argmax(axis=0)[None], np.nan, axis=0)
    plain = waits.sure - any_day
    like_any_day = (np.abs(plain) <= tolerance) & is_frequent
    errors = np.where(like_any_day, plain, errors.reshape(plain.shape))
    errors[~waits.distinct] = np.nan

    today = by_weekday[0]
    return np.where(is_frequent & (today <= any_day + tolerance), any_day, today), errors


def _waits(wall: Timeline, cycle: Floats, kinds: DayKinds) -> _Waits:
    writes, pause = wall.writes, _span(PAUSE, cycle)
    then = wall.times[writes.last] - np.arange(7 * WEEKS, 0, -1)[:, None] * DAY
    following = wall.state_at(writes.tables, then + _span(SAME_LOAD, cycle).astype(np.int64)) + 1
    valid = (following > writes.first) & (following <= writes.last)
    distinct = np.diff(following, axis=0, prepend=-1) > 0
    following = np.minimum(following, writes.last)
    came, modified = wall.times[following], writes.modified[following]
    # Earlier writes may hide in the time when no snapshot looked.
    unseen = modified - writes.snapshot_before(writes.tables, modified)
    unseen[writes.inferred[following]] = 0
    doubtful = unseen > _span(UNSEEN, cycle)
    doubtful |= kinds.has_weekday_holiday(day_of(then), day_of(came) - 1)
    paused = valid & (came - wall.times[following - 1] > pause)
    seen = np.where(valid & ~paused, came - then, np.nan)
    pauses = count_true(paused & distinct & (following > writes.first + 1) & (unseen < pause / 2))
    return _Waits(seen, np.where(doubtful, np.nan, seen), distinct, pauses)


def _sure_median(sure: Floats, waits: Floats) -> Floats:
    """Uses the doubtful waits if there are no others, since none is shorter than the true one."""
    middle = median(sure, higher=True)
    lacking = np.isnan(middle)
    middle[lacking] = median(waits[:, lacking], higher=True)
    return middle


def recent_gaps(wall: Timeline) -> Floats:
    gaps = np.diff(wall.times[wall.writes.latest(GAPS + 1)], axis=0)
    return np.where(gaps > 0, gaps, np.nan)


def cycle_of(gaps: Floats) -> Floats:
    """The gap from one load to the next, or 0 with no gap.

    Shorter gaps fill only CYCLE_SHARE of the time, so neither a burst of writes nor a weekend
    sets it. The longest gap is left out, since it may be years.
    """
    ordered = np.nan_to_num(np.sort(gaps, axis=0))
    elapsed = np.cumsum(ordered, axis=0)
    total = ranked(elapsed, count_known(gaps) - 2)
    return ranked(ordered, count_true(elapsed < CYCLE_SHARE * total))


def by_interval(gaps: Floats) -> WaitBaseline:
    """Finds a steady gap that is neither a day nor a week, such as two days or two weeks."""
    gaps = gaps[-STEADY_GAPS:]
    usual = median(gaps, higher=True)
    errors = gaps - usual
    steady = count_true(np.abs(errors) <= STEADY * usual)
    found = steady >= np.maximum(LEAST_STEADY, STEADY_SHARE * count_known(gaps))
    found &= (usual > 1.2 * DAY) & (np.abs(usual - WEEK) > DAY / 2)
    is_outage = errors > MISSED[0] * usual
    return WaitBaseline(found, usual, usual_lateness(np.where(is_outage, np.nan, errors)))
