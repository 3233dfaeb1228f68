"""Judges each load by two ranges: outside the inner is a warning, and the outer an error."""

from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.account.books import SMALL_OF_TABLE
from airflow_bqmeta.checks.growth.baseline import (
    ERROR,
    FIRST_WEEKS,
    WARNING,
    Baseline,
    Series,
    Verdict,
    margin,
)
from airflow_bqmeta.checks.growth.candidates import (
    Expected,
    Past,
    earlier_debts,
    habits,
    leaving_the_window,
    nearest,
    with_what_is_owed,
)
from airflow_bqmeta.checks.growth.drift import walk_with_drift
from airflow_bqmeta.checks.growth.series import Scale, load_series
from airflow_bqmeta.checks.learning.dates import learn_weekdays
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, Fill
from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, median

HOLIDAY_MARGIN = 0.6
TENFOLD_RISE = 10  # a smaller one has harmless causes, such as a promotion
CALM, NEAR_DOUBLE = 0.03, 0.06  # a spread, and a share of two loads
LOST_LOAD = 0.7  # a rolling table that lacks this much of one load has lost it
BEYOND_WARNING = 1.25  # unless its size often moves by nearly as much


class Ranges(NamedTuple):
    """Each has a value for every pair of a day and a table that was asked about."""

    typical: Floats
    low: Floats
    high: Floats
    warn_low: Floats
    warn_high: Floats


def ranges_of(
    history: LoadHistory, series: Series, scale: Scale, baseline: Baseline, days: Ints, tables: Ints
) -> Ranges:
    cells = days, tables
    centre, spread, width = baseline.centre[cells], baseline.spread[cells], series.width[tables]
    warning = margin(WARNING, spread, width) + series.slack[cells]
    error = margin(ERROR, spread, width)
    lost = np.maximum(LOST_LOAD * width, BEYOND_WARNING * warning)
    fall = np.where(scale.is_rolling[tables], np.minimum(error, lost), error)
    fall = np.maximum(fall, warning)
    down, up = _allowances(history, baseline, days, tables)
    moves = np.array([0 * centre, -fall - down, error + up, -warning - down, warning + up])
    typical, low, high, warn_low, warn_high = scale.rows(centre + moves, days, tables)
    load = np.where(scale.is_rolling[tables], scale.unit[cells], typical)
    high = np.maximum(np.maximum(high, warn_high), TENFOLD_RISE * load)
    return Ranges(
        np.rint(typical), np.floor(low), np.ceil(high), np.floor(warn_low), np.ceil(warn_high)
    )


def is_double(rows: Floats | int, typical: Floats | int, spread: Floats) -> Flags:
    """In a table whose loads hardly vary, only a load that ran twice is just twice the usual."""
    return (spread < CALM) & (np.abs(rows - 2 * typical) <= NEAR_DOUBLE * 2 * typical)


def _allowances(
    history: LoadHistory, baseline: Baseline, days: Ints, tables: Ints
) -> tuple[Floats, Floats]:
    """How much lower and higher a load may be, on a day that need not be like its weekday."""
    week_days = np.maximum(days - np.arange(7)[:, None], history.loads.first[tables])
    is_known = baseline.is_known[week_days, tables]
    week = np.where(is_known, baseline.centre[week_days, tables], np.nan)
    centre, lowest = baseline.centre[days, tables], np.fmin.reduce(week)

    # A fault of the first weeks may have set a weekday apart from the others.
    is_young = days < history.loads.first[tables] + 7 * FIRST_WEEKS
    apart = np.nan_to_num(centre - median(week)) * is_young
    # A holiday may be as quiet as the quietest weekday, and a little more.
    weight = history.dates.holiday_weight[days, tables]
    more = np.nan_to_num(np.minimum(np.fmax.reduce(week) - lowest, HOLIDAY_MARGIN))
    to_quietest = np.nan_to_num(centre - lowest)
    down = np.maximum(apart, 0) + weight * (to_quietest + more)
    may_be_off = ~is_known[0] | ((weight == 1) & ~is_known.all(axis=0))
    down[may_be_off & ~history.loads.rolling[tables]] = np.inf
    return down, np.maximum(-apart, 0) + weight * more / 2


class Verdicts(NamedTuple):
    """Each has a value for every pair of a day and a table that was asked about."""

    value: Floats
    ranges: Ranges
    is_unusual: Flags  # outside the inner range, and that of every other candidate
    is_wrong: Flags  # outside the outer one too
    expected: Ints


class LoadJudge:
    """A batch's baseline. It judges any day's load by what was known before it."""

    def __init__(self, history: LoadHistory) -> None:
        self.history, loads = history, history.loads
        self.series, self.scale = load_series(history)
        self.baseline, self.drift = walk_with_drift(history, self.series, self.scale)
        # Losing a few rows, as in a MERGE, counts as adding none.
        few_lost = (loads.value < 0) & (loads.value > -FEWEST_ROWS) & ~loads.rolling
        self.value: Floats = np.where(few_lost, 0, loads.value)

    def verdicts(self, days: Ints, tables: Ints) -> Verdicts:
        value = self.value[days, tables]
        found = ranges_of(self.history, self.series, self.scale, self.baseline, days, tables)
        found = self._with_empty_loads(found, value, days, tables)
        falls, rises = np.isfinite(self.series.limits[:, tables])  # as `direction` has it
        is_outside = (falls & (value < found.warn_low)) | (rises & (value > found.warn_high))
        is_outside &= self.history.loads.judged[tables]
        expected = np.zeros(len(days), np.int64)
        for n in np.flatnonzero(is_outside).tolist():
            expected[n] = self._expected(days[n], tables[n], Ranges(*(part[n] for part in found)))
        is_unusual = is_outside & (expected == Expected.USUAL)
        is_wrong = (value < found.low) | (value > found.high)
        is_wrong |= self._ran_twice(value, found.typical, days, tables)
        is_small_loss = (value < 0) & (
            -value < SMALL_OF_TABLE * self.history.days.rows[days, tables]
        )
        is_wrong &= is_unusual & ~(is_small_loss & ~self.history.loads.rolling[tables])
        for n in np.flatnonzero(is_wrong).tolist():
            is_wrong[n] = not self._may_repair(days[n], tables[n], Ranges(*(f[n] for f in found)))
        is_wrong &= self.baseline.verdict[days, tables] != Verdict.STILL_ODD
        return Verdicts(value, found, is_unusual, is_wrong, expected)

    def _ran_twice(self, value: Floats, typical: Floats, days: Ints, tables: Ints) -> Flags:
        w, grid = self.history.writes, self.history.days
        end = grid.end[days, tables]
        last, before = (w.rows[end - n] - w.rows[np.maximum(end - n - 1, 0)] for n in (0, 1))
        is_repeat = (end - 2 >= grid.start[days, tables]) & (last == before) & (2 * last > typical)
        is_twice = is_repeat | is_double(value, typical, self.baseline.spread[days, tables])
        is_single = ~(self.history.timing.frequent | self.history.loads.rolling)[tables]
        twice: Flags = is_twice & is_single & (value > typical) & (typical >= 10 * FEWEST_ROWS)
        return twice

    def _may_repair(self, day: int, table: int, own: Ranges) -> bool:
        """It may make up for loads of some time ago, or take one back. That is never an error."""
        if self.history.loads.kind[table] not in (Fill.APPENDED, Fill.REBUILT):
            return False
        past, surplus = self.past(day, table)
        typical, above = float(own.typical), float(own.warn_high - own.typical)
        days_without = day - 1 - np.flatnonzero(~np.isnan(self.value[:day, table])).max(initial=0)
        was_due = days_without > 2 or self.history.weekdays.usual[day - 1, table]
        if was_due and 0 < surplus < (typical + above) * days_without:
            return True
        return nearest(earlier_debts(past, typical, above), surplus) is Expected.OWED

    def past(self, day: int, table: int) -> tuple[Past, float]:
        """With the surplus of that day's own load."""
        days, grid = DAY_NUMBERS[: day + 1, 0], self.history.days
        value, verdict = self.value[days, table], self.baseline.verdict[days, table]
        typical = self.scale.rows(self.baseline.centre[days, table], days, table)
        is_known = self.baseline.is_known[days, table] & (days >= self.history.loads.first[table])
        weekdays, is_loaded = self.history.weekdays, ~np.isnan(value)
        is_awaited = weekdays.usual[days, table] & (
            weekdays.mostly[table] | ~grid.watched[days, table]
        )
        is_awaited &= ~(self.scale.is_in_next[days, table] | grid.written[days, table])
        surplus = np.nan_to_num(value) - typical * is_known
        is_odd = (verdict == Verdict.ODD) | (verdict == Verdict.STILL_ODD)
        is_odd |= is_loaded & (value <= 0) & (verdict == Verdict.NONE)
        columns = surplus, is_odd, is_loaded & ~is_odd, is_awaited & is_known & ~is_loaded
        return Past._make(column[:-1] for column in columns), float(surplus[-1])

    def _with_empty_loads(self, found: Ranges, value: Floats, days: Ints, tables: Ints) -> Ranges:
        """A load with no rows fails where rows are due, and otherwise passes."""
        counts = ~self.history.loads.rolling[tables]
        is_due = counts & self._rows_due[days, tables] & (found.typical >= FEWEST_ROWS)
        is_sure = is_due & ~self.history.may_be_off[days, tables]
        low, warn_low = (
            np.where(due, np.maximum(limit, 1), np.where(counts & (value == 0), 0, limit))
            for due, limit in ((is_sure, found.low), (is_due, found.warn_low))
        )
        return found._replace(low=low, warn_low=warn_low)

    @cached_property
    def _rows_due(self) -> Flags:
        """The days when rows are due. After an accepted empty load, none are until rows come."""
        days, accepted = self.history.days, self.series.accepted
        got_rows = days.written & (self.value != 0) & ((days.rows > 0) | ~self.history.loads.holds)
        due = learn_weekdays(days, self.history.dates, self.history.loads.first, got_rows).due
        for day, table in np.argwhere(accepted & ~got_rows).tolist():
            due[day:, table] &= np.logical_or.accumulate(got_rows[day:, table])
        return due

    def _expected(self, day: int, table: int, own: Ranges) -> Expected:
        """The baseline has compared the load with the other levels already."""
        verdict, loads = self.baseline.verdict[day, table], self.history.loads
        if verdict == Verdict.NEW_LEVEL or self.series.accepted[day, table]:
            return Expected.NEW_LEVEL
        if verdict == Verdict.OTHER_LEVEL:
            return Expected.OTHER_LEVEL
        value, rows = self.value[day, table], self.history.days.rows[day, table]
        if rows == 0 or (value == 0 and not loads.rolling[table]):
            return Expected.USUAL
        (past, surplus), typical = self.past(day, table), float(own.typical)
        below, above = typical - float(own.warn_low), float(own.warn_high) - typical
        candidates = list(habits(past, date.fromordinal(self.history.dates.first[table] + day)))
        if not loads.holds[table]:
            candidates.append(with_what_is_owed(past, below, above, typical))
        if loads.rolling[table]:
            candidates += leaving_the_window(past, max(below, above), rows, typical)
        return nearest(candidates, surplus)
