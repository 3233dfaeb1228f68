"""The periods that a slice can have. Its number counts them from 1970."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Airflow reads this file with each DAG, and numpy is slow to load
    import numpy as np
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_START = "0101000000"  # of a year, in the digits of an id
_SECONDS = {14: 1, 12: 60, 10: 3600, 8: 86_400}  # of the periods that have one length, by digits


class Period(Enum):
    """The digits of an id, numpy's unit, and how many slices back a slice is most alike."""

    SECOND = 14, "s", 1  # only shards are finer than an hour
    MINUTE = 12, "m", 1
    HOUR = 10, "h", 24
    DAY = 8, "D", 7
    MONTH = 6, "M", 1
    YEAR = 4, "Y", 1

    def __init__(self, digits: int, unit: str, cycle: int) -> None:
        self.digits, self.dtype, self.cycle = digits, f"datetime64[{unit}]", cycle

    @classmethod
    def of_id(cls, text: str) -> tuple[Period, datetime] | None:
        """The period and the start of a partition's id, such as `20260817`, if it is one."""
        period = next((period for period in cls if period.digits == len(text)), None)
        if not (period and text.isascii() and text.isdigit()):
            return None
        full = text + _START[len(text) - 4 :]
        month, day, hour, minute, second = (int(full[n : n + 2]) for n in range(4, 14, 2))
        try:
            start = datetime(int(full[:4]), month, day, hour, minute, second)  # noqa: DTZ001
        except ValueError:
            return None
        return period, start

    def number(self, wall: datetime) -> int:
        """Of the slice that holds a time, as its own clock reads."""
        if seconds := _SECONDS.get(self.digits):
            return (wall.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=seconds)
        years = wall.year - _EPOCH.year
        return years if self is Period.YEAR else 12 * years + wall.month - 1

    def numbers_in(self, day: date) -> range:
        """Of the slices that hold a day's rows."""
        first = self.number(datetime.combine(day, time()))
        return range(first, self.number(datetime.combine(day, time.max)) + 1)

    def numbers(self, ids: Numbers) -> Numbers:
        full = ids * 10 ** (14 - self.digits) + int(_START[self.digits - 4 :] or 0)
        months = (full // 10**10 - 1970) * 12 + full // 10**8 % 100 - 1
        hours = (full // 10**6 % 100 - 1) * 24 + full // 10**4 % 100
        seconds = Period.MONTH.starts(months) + hours * 3600 + full // 100 % 100 * 60 + full % 100
        return seconds.astype(Period.SECOND.dtype).astype(self.dtype).astype("int64")

    def starts(self, numbers: Numbers) -> Numbers:
        """In seconds, on the slices' own clock."""
        return numbers.astype(self.dtype).astype("datetime64[s]").astype("int64")

    def start(self, number: int) -> datetime:
        if seconds := _SECONDS.get(self.digits):
            return _EPOCH + timedelta(seconds=number * seconds)
        years, month = divmod(number * (12 if self is Period.YEAR else 1), 12)
        return _EPOCH.replace(year=_EPOCH.year + years, month=month + 1)

    def id(self, number: int) -> str:
        return f"{self.start(number):%Y%m%d%H%M%S}"[: self.digits]

    def ids(self, numbers: range) -> tuple[str, ...]:
        """A day has too many minutes to list, so its first stands for them."""
        return tuple(map(self.id, numbers if len(numbers) <= Period.HOUR.cycle else numbers[:1]))

    def words(self, number: int, now: datetime) -> str:
        """Such as "Mon 17 Aug"."""
        at = self.start(number)
        day = f"{at:%a} {at.day} {at:%b}{'' if at.year == now.year else f' {at.year}'}"
        return {8: day, 6: f"{at:%B %Y}", 4: f"{at:%Y}"}.get(self.digits, f"{day} {at:%H:%M}")
