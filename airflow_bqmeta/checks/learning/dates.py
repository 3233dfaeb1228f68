"""Which loads a holiday may have affected, and on which weekdays a table can be relied on."""

from datetime import date
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.day_kinds import DayKinds
from airflow_bqmeta.checks.learning.fill import Loads
from airflow_bqmeta.checks.learning.grid import (
    DAY_NUMBERS,
    DAYS,
    DayGrid,
    count_by_weekday,
    every_week,
)
from airflow_bqmeta.checks.learning.stats import Flags, Ints, count_true, last_true
from airflow_bqmeta.model.calendar import WEEKDAYS, Calendar

LONGEST_LAG = 2  # days from the events to the load that brings them
SEASON_GAP = 7  # many people take time off between holidays this close together
CLEAR_WEEKEND = 0.15  # a smaller step from the week's level tells nothing of the lag

OFF_SHARE = 0.15  # a weekday that is missed twice, and this often, is not relied on
REST_SHARE = 0.7  # one that is missed this often is a day of rest
MISS_SHARE = 0.04  # a table that fails more often on its other days is not relied on at all
FORGIVEN = 1  # outages that say nothing of its habits


class Dates:
    """Dates are those of the loads, or for shards their own. `first` is the date of day 0.

    `holiday` marks the loads that may bring a holiday's data. Their `holiday_weight` is 1, and
    that of the day before and the two days after is a half. `may_be_off` adds to the holidays such
    seasons as the one from Christmas to the New Year.
    """

    def __init__(self, days: DayGrid, loads: Loads, calendar: Calendar) -> None:
        self.first = first = days.timing.first_date
        self.kinds = DayKinds(calendar)
        dates = np.arange(first.min() - SEASON_GAP, first.max() + DAYS + SEASON_GAP + 1)
        holidays = self.kinds.is_holiday(dates)
        grids = np.zeros((3, *days.written.shape), bool)
        if holidays.any():
            marks = np.array([holidays, *_near_and_in_season(holidays)])
            own = marks.take(first - dates[0] + DAY_NUMBERS, axis=1)
            for lag, possible in enumerate(_possible_lags(days, loads, calendar)):
                grids[:, lag:] |= own[:, : DAYS - lag] & possible
        self.holiday, near, in_season = grids
        half = np.where(days.timing.frequent, np.float32(1), np.float32(0.5))  # 24 hours span two
        self.holiday_weight = np.maximum((near | in_season) * half, self.holiday)
        self.may_be_off: Flags = self.holiday | in_season


@lru_cache(maxsize=512)
def day_names(ordinal: int) -> tuple[str, str, str]:
    """Such as "Tue 3 Feb", "Tuesday" and "2026-02-03"."""
    day = date.fromordinal(ordinal)
    return f"{day:%a} {day.day} {day:%b}", WEEKDAYS[day.weekday()], day.isoformat()


def _near_and_in_season(holidays: Flags) -> tuple[Flags, Flags]:
    near, in_season = np.zeros_like(holidays), np.zeros_like(holidays)
    places = np.flatnonzero(holidays).tolist()
    for place in places:
        near[max(place - 1, 0) : place + 3] = True
    for first, second in pairwise(places):
        if 1 < second - first <= SEASON_GAP:
            in_season[max(first - 1, 0) : second + 3] = True
    return near, in_season


def _possible_lags(days: DayGrid, loads: Loads, calendar: Calendar) -> Flags:
    """Whether the loads may lag their data by 0, 1 or 2 days, judged by the weekend's loads."""
    seen = days.watched & (loads.first <= DAY_NUMBERS) & (days.latest > DAY_NUMBERS)
    rows = np.fmax(loads.value, 0).astype(np.float32)
    sizes = np.log(rows + 1 + 0.05 * rows.mean(axis=0)) * seen
    week = sizes.reshape(DAYS // 7, 7, -1).sum(axis=0) / np.maximum(count_by_weekday(seen), 1)
    week -= week.mean(axis=0)
    lags, first = np.arange(LONGEST_LAG + 1)[:, None], days.timing.first_date
    weekend = [week[(day + lags - first + 1) % 7, days.writes.tables] for day in calendar.weekend]
    contrast = np.abs(np.sum(weekend, axis=0))
    clearest = contrast.max(axis=0)
    possible = (contrast >= 0.8 * clearest) | (clearest < CLEAR_WEEKEND) | loads.rolling
    found: Flags = np.where(days.writes.sharded, lags == 0, possible)
    return found


class WeekdayBaseline(NamedTuple):
    usual: Flags  # a grid: the weekdays that are not days of rest
    mostly: Flags  # per table: it happens on most of those days
    due: Flags  # a grid: it would be a fault if it did not happen
    flawless: Flags  # per table: no days off, and at most FORGIVEN outages


def learn_weekdays(days: DayGrid, dates: Dates, first: Ints, happened: Flags) -> WeekdayBaseline:
    """The misses since it last happened are left out, so a long outage never becomes a habit."""
    holidays = dates.may_be_off
    in_range = (first <= DAY_NUMBERS) & (last_true(happened) >= DAY_NUMBERS)
    counted = days.watched & in_range
    takes_holidays = count_true(counted & ~happened & holidays) >= 2
    missed = counted & ~happened & ~holidays
    chances, misses = count_by_weekday(counted & (happened | missed)), count_by_weekday(missed)
    usual = misses < REST_SHARE * chances
    usual_chances, usual_misses = (np.sum(n, axis=0, where=usual) for n in (chances, misses))

    missed &= every_week(usual)
    outages = count_true(missed[1:] & ~missed[:-1]) - FORGIVEN
    reliable = outages <= MISS_SHARE * usual_chances
    off = ~usual | ((misses >= 2) & (misses >= OFF_SHARE * chances))
    rests = takes_holidays | off.any(axis=0)
    due = every_week(~off & reliable) & ~(holidays & rests)
    mostly = usual_misses <= 0.25 * usual_chances
    return WeekdayBaseline(every_week(usual), mostly, due, (outages <= 0) & ~rests)
