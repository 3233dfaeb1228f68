"""Learns the baseline by exponential smoothing, with a level, weekdays and a spread.

Values are scores, which are logarithms, so a residual of 0.1 is about 10%. The spread is the mean
absolute residual. An odd load is outside the margin of a warning, and a run is several in a row.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS, DAYS
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, count_known, median, quantile

# The share of a usual load's residual by which each part of the baseline moves.
LEVEL_GAIN, WEEKDAY_GAIN, SPREAD_GAIN = 0.4, 0.2, 0.12
# A margin is a multiple of the spread plus a multiple of its square root. The root gives a stable
# table relatively more room, since its history shows less of how far it can vary.
WARNING, ERROR = (2.9, 0.17), (10.5, 0.6)
FEW_LOADS = 14  # a few loads may agree by chance, so with this many the spread is doubled
WIDTH = {"low": 1.3, "normal": 1.0, "high": 0.8}  # by sensitivity: multiplies the margins
SETTLING = 7  # this many similar odd loads in a row set a new level; fewer in a noisy table
JUMP = 0.4  # a run that starts with a larger residual is no part of a trend
NOISY = 0.08  # a table with a larger spread is noisy
BOTH_PASS = 14  # for so many loads a second level passes
ONE_OFF = 2  # after so many usual loads, an accepted rise was no new level
# Only a near miss shows that the range was too narrow: few odd loads, within so many margins.
NEAR_MISS, NEAR_MISS_LOADS = 3, 2

FIRST_WEEKS = 3


class Verdict(IntEnum):
    NONE = 0  # there was no load to compare
    USUAL = 1
    ODD = 2
    OTHER_LEVEL = 3  # one of two levels that both pass
    NEW_LEVEL = 4
    STILL_ODD = 5  # too far off to be a new level, but in a noisy table, whose level does move


class Series(NamedTuple):
    """The input of `walk`. A grid is an array of days by tables."""

    scores: Floats  # NaN on a day with nothing to learn from
    chance: Floats  # the minimum spread, for a table whose score is not a row count
    slack: Floats  # widens the margin of a warning, for a load that is hard to compare
    holiday: Flags
    accepted: Flags
    first: Ints  # for each table, the day of its first load
    latest: Ints
    is_count: Flags
    width: Floats
    limits: Floats  # two rows: the largest fall and rise that can become normal by themselves
    has_weekdays: bool = True


class Baseline(NamedTuple):
    """Grids. Each day has what was known before its load."""

    centre: Floats
    spread: Floats
    is_known: Flags  # that weekday has had a load
    trend: Floats  # how far the level has moved, without the jumps reported as errors
    verdict: Ints


class _Run(NamedTuple):
    """Odd loads in a row, all on one side."""

    length: Floats
    residual: Floats  # their mean, in which the later ones weigh more
    first: Floats


class _Other(NamedTuple):
    """A second level that passes too: an accepted one, or the one before a new level."""

    level: Floats
    loads_left: Floats
    is_accepted: Flags


class _Usual(NamedTuple):
    """What was learned from the loads so far, for one weekday."""

    level: Floats
    spread: Floats
    weekday: Floats  # its distance from the level; NaN until it has had a load
    weekday_spread: Floats


class _Load(NamedTuple):
    """One day's loads, as judged."""

    centre: Floats
    spread: Floats
    residual: Floats
    reach: Floats  # the margin of a warning
    is_there: Flags
    is_odd: Flags
    is_usual: Flags  # False on a holiday too


def margin(kind: tuple[float, float], spread: Floats, width: Floats | float) -> Floats:
    return (kind[0] * spread + kind[1] * np.sqrt(spread)) * width


def is_within(move: Floats, limits: Floats) -> Flags:
    within: Flags = (-limits[0] < move) & (move < limits[1])
    return within


def walk(series: Series, returns: Flags | None = None) -> Baseline:
    """`returns` marks the loads that are back at the level which the table drifted from."""
    days = first_days(series.first, series.latest)
    start = opening(series.scores, series.holiday, days, has_weekdays=series.has_weekdays)
    (level, weekdays, spread), opened = start, days.max(axis=0)
    spreads, doubts, zero = np.tile(spread, (7, 1)), _doubts(series, opened), np.zeros_like(level)
    run, other, trend = _Run(zero, zero, zero), _Other(zero, zero, zero > 0), zero
    found = Baseline(*(np.zeros(series.scores.shape, kind) for kind in "ff?fb"))
    for day in range(series.first.min(), DAYS):
        usual = _Usual(level, spread, weekdays[day % 7], spreads[day % 7])
        load = _judged(series, day, usual, doubts[day])
        found.centre[day], found.spread[day] = load.centre, load.spread
        found.is_known[day] = ~np.isnan(usual.weekday)

        is_accepted = load.is_odd & series.accepted[day]
        is_back = load.is_odd & (False if returns is None else returns[day])
        is_other = is_back | _is_other(load, level, other)
        load = load._replace(is_usual=load.is_usual & ~is_other)
        counts = load.is_odd & ~(is_other | is_accepted | series.holiday[day])
        longer = _extended(run, load.residual, counts, load.is_usual | is_other | is_accepted)
        settles = counts & _settles(run, longer, load, series.limits)
        found.verdict[day] = _verdict(load, longer, is_other, settles | is_accepted)

        other = _next_other(other, level, load, is_accepted, settles, is_other)
        jump = load.residual * is_other + longer.residual * settles
        is_trend = is_back | (settles & (np.abs(longer.first) < JUMP))
        is_near = counts & (longer.length == 1) & _is_near_miss(longer, load)
        learned = _learned(usual, load, day > opened, is_near, _is_near_miss(run, load), settles)
        found.trend[day] = trend = trend + (learned.level - level) + jump * is_trend
        level, spread = learned.level + jump, learned.spread
        weekdays[day % 7], spreads[day % 7] = learned.weekday, learned.weekday_spread
        run = longer._replace(length=longer.length * ~settles)
    return found


def _doubts(series: Series, opened: Ints) -> Floats:
    """What each day's spread is multiplied by, for the number of loads that it rests on."""
    loads = np.cumsum(~np.isnan(series.scores), axis=0, dtype=np.float32)
    doubts: Floats = 1 + FEW_LOADS / loads.clip(loads[opened, np.arange(len(opened))].clip(1))
    return doubts


def _judged(series: Series, day: int, usual: _Usual, doubt: Floats) -> _Load:
    is_known, score = ~np.isnan(usual.weekday), series.scores[day]
    centre = np.where(is_known, usual.level + usual.weekday, usual.level)
    is_there = ~np.isnan(score)
    chance = np.where(series.is_count, np.exp(-np.abs(centre) / 2), series.chance[day])
    spread = np.maximum((usual.spread + usual.weekday_spread) / 2 * doubt, chance)
    residual = np.where(is_there, score - centre, np.float32(0))
    reach = margin(WARNING, spread, series.width) + series.slack[day]
    is_odd = is_known & (np.abs(residual) > reach)
    is_usual = is_there & ~is_odd & ~series.holiday[day]
    return _Load(centre, spread, residual, reach, is_there, is_odd, is_usual)


def _is_near_miss(run: _Run, load: _Load) -> Flags:
    is_short = (run.length > 0) & (run.length <= NEAR_MISS_LOADS)
    is_near: Flags = is_short & (np.abs(run.residual) < NEAR_MISS * load.reach)
    return is_near


def _learned(
    usual: _Usual, load: _Load, is_new: Flags, is_near: Flags, was_near: Flags, settles: Flags
) -> _Usual:
    """Of odd loads, only a near miss moves a weekday, and widens the spread once it is over.

    So a fault cannot widen its own range. In the first weeks (not `is_new`), only the level moves.
    """
    is_first = np.isnan(usual.weekday)
    residual = np.minimum(np.maximum(load.residual, -load.reach), load.reach) * ~is_first
    gain = np.float32(WEEKDAY_GAIN) * ((load.is_usual | is_near) & is_new)
    size = np.maximum(np.abs(residual), load.reach * was_near)
    return _Usual(
        usual.level + LEVEL_GAIN * residual * load.is_usual,
        usual.spread + SPREAD_GAIN * (size - usual.spread) * ((load.is_usual | settles) & is_new),
        np.where(is_first & load.is_usual, load.residual, usual.weekday + gain * residual),
        usual.weekday_spread + gain * (np.abs(residual) - usual.weekday_spread),
    )


def _is_other(load: _Load, level: Floats, other: _Other) -> Flags:
    distance = np.abs(level + load.residual - other.level)
    is_nearer: Flags = distance < np.minimum(load.reach, np.abs(load.residual) / 2)
    return (other.loads_left > 0) & (is_nearer | (load.is_odd & (distance < load.reach)))


def _verdict(load: _Load, run: _Run, is_other: Flags, is_new_level: Flags) -> Ints:
    verdict = load.is_there.astype(np.int64) + load.is_odd
    verdict[load.is_odd & (run.length > SETTLING) & (load.spread > 2 * NOISY)] = Verdict.STILL_ODD
    verdict[is_other], verdict[is_new_level] = Verdict.OTHER_LEVEL, Verdict.NEW_LEVEL
    return verdict


def _extended(run: _Run, residual: Floats, counts: Flags, ends: Flags) -> _Run:
    goes_on = (run.length > 0) & ~ends & (residual * run.residual >= 0)
    length = run.length * goes_on + counts
    mean = run.residual + counts * (residual - run.residual) / np.minimum(np.maximum(length, 1), 4)
    return _Run(length, mean, np.where(goes_on, run.first, residual))


def _settles(before: _Run, run: _Run, load: _Load, limits: Floats) -> Flags:
    """Whether a run becomes the new level. Longer runs and noisy tables may be further off."""
    pace = load.spread / NOISY * np.minimum(load.spread / NOISY, 1)
    may_have_wandered = np.abs(load.residual) < load.reach * (1 + (run.length - 1) * pace)
    agrees = (run.length >= SETTLING) & (np.abs(load.residual - before.residual) < load.reach)
    settles: Flags = (may_have_wandered | agrees) & is_within(run.residual, limits)
    return settles


def _next_other(
    other: _Other, level: Floats, load: _Load, is_accepted: Flags, settles: Flags, is_taken: Flags
) -> _Other:
    is_new = is_accepted | settles | (is_taken & other.is_accepted)
    left = (other.loads_left - load.is_usual) * ~is_taken
    if not is_new.any():
        return other._replace(loads_left=left)
    loads = np.where(is_accepted & (load.residual > 0), ONE_OFF, np.float32(BOTH_PASS))
    return _Other(
        np.where(is_new, level + load.residual * is_accepted, other.level),
        np.where(is_new, loads, left),
        np.where(is_new, is_accepted, other.is_accepted),
    )


def first_days(first: Ints, latest: Ints) -> Ints:
    """A row for each day of the first weeks. Day 0, which has no load, stands for later ones."""
    days = first + DAY_NUMBERS[: 7 * FIRST_WEEKS]
    return np.where(days < latest, days, 0)


def opening(
    scores: Floats, holiday: Flags, days: Ints, *, has_weekdays: bool
) -> tuple[Floats, Floats, Floats]:
    """The first level, each weekday's distance from it, and the spread."""
    tables = np.arange(days.shape[1])
    weeks = scores[days, tables].reshape(FIRST_WEEKS, 7, -1)
    ordinary = np.where(holiday[days, tables].reshape(weeks.shape), np.nan, weeks)
    weeks = np.where(np.isnan(ordinary).all(axis=0), weeks, ordinary)
    shape, levels = np.zeros_like(weeks[0]), median(weeks.swapaxes(0, 1))
    for _ in range(2 * has_weekdays):  # twice, since weeks have holes
        levels = median((weeks - shape).swapaxes(0, 1))
        shape = median(weeks - levels[:, None])
    spread = _first_spread(weeks.reshape(days.shape))
    # A weekday's distance from the level may be chance if it is within the spread, so reduce it.
    shape *= shape**2 / (shape**2 + spread**2 / 2 + np.float32(1e-9))
    by_weekday = shape[(np.arange(7)[:, None] - days[0]) % 7, tables]
    return np.nan_to_num(median(levels)), by_weekday, spread


def _first_spread(scores: Floats) -> Floats:
    """From the median load, unless the weekdays differ far more than the weeks do."""
    weekly = np.abs(scores[7:] - scores[:-7])
    plain, by_week = _mean_residual(np.abs(scores - median(scores))), _mean_residual(weekly)
    has_rhythm = (count_known(weekly) >= 3) & (plain > 2 * by_week)
    return np.where(has_rhythm, by_week, np.maximum(plain, 0.7 * by_week))


def _mean_residual(residuals: Floats) -> Floats:
    """The mean residual. Very large residuals are capped, so that one fault adds little."""
    limited = np.minimum(residuals, 2 * quantile(residuals, 0.75))
    mean: Floats = np.nansum(limited, axis=0) / np.maximum(
        count_known(residuals), 1, dtype=np.float32
    )
    return mean
