"""Local days, wall-clock times and holidays."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from airflow_bqmeta.model.time import DAY, EPOCH_DAY, ONE_DAY

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_LONGEST_GAP_DAYS = 366  # between two days that any `Days` can select


@dataclass(frozen=True)
class Days:
    """The days on which a table is expected."""

    kind: Literal["all", "business", "first_business_day", "listed"] = "all"
    weekdays: frozenset[int] = frozenset()  # Monday is 0
    month_days: frozenset[int] = frozenset()


@dataclass(frozen=True)
class DayRange:
    """Extra holidays, both ends included. With `yearly`, the years of the ends mean nothing."""

    first: date
    last: date
    yearly: bool = False

    def __contains__(self, day: date) -> bool:
        if not self.yearly:
            return self.first <= day <= self.last
        first, last, it = ((d.month, d.day) for d in (self.first, self.last, day))
        return first <= it <= last if first <= last else it >= first or it <= last


class Calendar:
    """Instants are returned in UTC, since Python subtracts local times by the wall clock."""

    def __init__(
        self,
        zone: tzinfo,
        public_holidays: Container[date] = (),
        extra: tuple[DayRange, ...] = (),
        weekend: frozenset[int] = frozenset({5, 6}),
    ) -> None:
        self.zone = zone
        self.weekend = weekend
        self._public_holidays = public_holidays
        self._extra = extra
        self._holiday_cache: dict[date, bool] = {}

    def local(self, at: datetime) -> datetime:
        return at.astimezone(self.zone)

    def day_of(self, at: datetime) -> date:
        return at.astimezone(self.zone).date()

    def at(self, day: date, clock: time = time()) -> datetime:
        """In a skipped hour this is the gap's end; in a repeated hour, the first pass."""
        return _instant(self.zone, day, clock)

    def is_holiday(self, day: date) -> bool:
        if day not in self._holiday_cache:
            extra = any(day in days for days in self._extra)
            self._holiday_cache[day] = extra or day in self._public_holidays
        return self._holiday_cache[day]

    def is_business_day(self, day: date) -> bool:
        return day.weekday() not in self.weekend and not self.is_holiday(day)

    def counts(self, day: date, days: Days) -> bool:
        if days.kind == "all":
            return True
        if days.kind == "listed":
            # The 31st of a short month is its last day.
            last_of_month = (day + ONE_DAY).day == 1
            listed = any(n == day.day or (last_of_month and n > day.day) for n in days.month_days)
            return listed or day.weekday() in days.weekdays
        if not self.is_business_day(day):
            return False
        earlier = (day.replace(day=n) for n in range(1, day.day))
        return days.kind == "business" or not any(map(self.is_business_day, earlier))

    def latest_due_day(self, now: datetime, by: time, days: Days) -> date | None:
        """The day of the latest deadline that has passed."""
        today = self.day_of(now)
        candidates = (today - back * ONE_DAY for back in range(_LONGEST_GAP_DAYS))
        return next((d for d in candidates if self.counts(d, days) and self.at(d, by) <= now), None)

    def age(self, since: datetime, now: datetime, days: Days) -> timedelta:
        """The elapsed time that fell on days that count."""
        since, now = since.astimezone(UTC), now.astimezone(UTC)
        age, day = now - since, self.day_of(since)
        while days.kind != "all" and self.at(day) < now:
            if not self.counts(day, days):
                age -= min(now, self.at(day + ONE_DAY)) - max(since, self.at(day))
            day += ONE_DAY
        return max(age, timedelta())

    def wall_seconds(self, seconds: NDArray[np.int64]) -> NDArray[np.int64]:
        """Epoch seconds, shifted so that `% DAY` is the local time of day."""
        if seconds.size == 0:
            return seconds
        first, last = (int(s) // _OFFSET_BLOCK for s in (seconds.min(), seconds.max()))
        starts, offsets = _offsets(self.zone, first, last)
        shifted: NDArray[np.int64] = seconds + (
            offsets[0] if len(offsets) == 1 else offsets[starts.searchsorted(seconds, "right") - 1]
        )
        return shifted

    def day_numbers(self, seconds: NDArray[np.int64]) -> NDArray[np.int64]:
        """The local days of epoch seconds, as `date.toordinal()` counts them."""
        return self.wall_seconds(seconds) // DAY + EPOCH_DAY


@lru_cache(maxsize=8192)
def _instant(zone: tzinfo, day: date, clock: time) -> datetime:
    wall = datetime.combine(day, clock)
    while (instant := wall.replace(tzinfo=zone).astimezone(UTC)).astimezone(zone).replace(
        tzinfo=None
    ) != wall:
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return instant


_OFFSET_BLOCK = 128 * DAY  # offsets are worked out, and cached, a block at a time


@lru_cache(maxsize=256)
def _offsets(zone: tzinfo, first: int, last: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """When each UTC offset began within these blocks, and its size in seconds."""
    import numpy as np

    def offset(second: int) -> int:
        return int(
            (datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds()
        )

    start = first * _OFFSET_BLOCK
    changes = [(start, offset(start))]
    for day_end in range(start + DAY, (last + 1) * _OFFSET_BLOCK + 1, DAY):
        if offset(day_end) != changes[-1][1]:
            quarters = range(day_end - DAY, day_end + 1, 900)
            changed = next(s for s in quarters if offset(s) != changes[-1][1])
            changes.append((changed, offset(changed)))
    table = np.array(changes, dtype=np.int64)
    return table[:, 0], table[:, 1]
