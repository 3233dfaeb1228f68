"""Holidays, business days and the days that a rule counts, for many days at once."""

from datetime import date
from functools import lru_cache

import numpy as np

from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.model.calendar import Calendar, Days
from airflow_bqmeta.model.time import DAY, EPOCH_DAY

_BLOCK = 128  # days are looked up, and cached, this many at a time
_LONGEST_BREAK = 62  # days; as from one 31st to the next


class DayKinds:
    """Days are given as `date.toordinal()` counts them."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar

    def is_holiday(self, days: Ints) -> Flags:
        return self._look_up(days, None)

    def is_business_day(self, days: Ints) -> Flags:
        return self._look_up(days, Days("business"))

    def counts(self, days: Ints, rule: Days) -> Flags:
        return self._look_up(days, rule)

    def is_weekday_holiday(self, days: Ints) -> Flags:
        """A holiday that would otherwise be a business day."""
        weekdays = frozenset(range(7)) - self._calendar.weekend
        return self.is_holiday(days) & self.counts(days, Days("listed", weekdays))

    def has_weekday_holiday(self, after: Ints, until: Ints) -> Flags:
        """Whether one falls on a day later than `after`, and no later than `until`."""
        days = np.arange(min(after.min(), until.min()), max(after.max(), until.max()) + 1)
        so_far = np.cumsum(self.is_weekday_holiday(days))
        return so_far[until - days[0]] > so_far[after - days[0]]

    def postpone(self, wall: Ints, rule: Days) -> Ints:
        """The same local time of day, on the first day that the rule counts."""
        for _ in range(_LONGEST_BREAK):
            if (counts := self.counts(day_of(wall), rule)).all():
                break
            wall = np.where(counts, wall, wall + DAY)
        return wall

    def _look_up(self, days: Ints, rule: Days | None) -> Flags:
        blocks = range(int(days.min()) // _BLOCK, int(days.max()) // _BLOCK + 1)
        flags = np.concatenate([_block(self._calendar, rule, block) for block in blocks])
        return flags[days - blocks[0] * _BLOCK]


def day_of(wall: Ints) -> Ints:
    """The days of local times, as `Calendar.wall_seconds` gives them."""
    return wall // DAY + EPOCH_DAY


@lru_cache(maxsize=512)
def _block(calendar: Calendar, rule: Days | None, block: int) -> Flags:
    """Whether each day counts under the rule; with None, whether it is a holiday."""
    dates = map(date.fromordinal, range(block * _BLOCK, (block + 1) * _BLOCK))
    return np.array([calendar.counts(d, rule) if rule else calendar.is_holiday(d) for d in dates])
