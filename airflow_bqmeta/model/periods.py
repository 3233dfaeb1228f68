"""The periods that a table can be partitioned by. A slice's number counts them from 1970."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Airflow reads this file with each DAG, and numpy is slow to load
    import numpy as np
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001


class Period(Enum):
    """The digits of an id, numpy's unit, and how many slices back a slice is most alike."""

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
        full = text + "010100"[len(text) - 4 :]
        try:
            start = datetime(int(full[:4]), int(full[4:6]), int(full[6:8]), int(full[8:]))  # noqa: DTZ001
        except ValueError:
            return None
        return period, start

    def number(self, wall: datetime) -> int:
        """Of the slice that holds a time, as its own clock reads."""
        since, years = wall.replace(tzinfo=None) - _EPOCH, wall.year - _EPOCH.year
        hours, months = since // timedelta(hours=1), 12 * years + wall.month - 1
        return {10: hours, 8: since.days, 6: months, 4: years}[self.digits]

    def numbers_in(self, day: date) -> range:
        """Of the slices that hold a day's rows."""
        first = self.number(datetime.combine(day, time()))
        return range(first, first + (24 if self is Period.HOUR else 1))

    def numbers(self, ids: Numbers) -> Numbers:
        full = ids * 10 ** (10 - self.digits) + int("010100"[self.digits - 4 :] or 0)
        months = (full // 10**6 - 1970) * 12 + full // 10**4 % 100 - 1
        hours = months.astype(Period.MONTH.dtype).astype(Period.HOUR.dtype).astype("int64")
        hours += (full // 100 % 100 - 1) * 24 + full % 100
        return hours.astype(Period.HOUR.dtype).astype(self.dtype).astype("int64")

    def starts(self, numbers: Numbers) -> Numbers:
        """In seconds, on the slices' own clock."""
        return numbers.astype(self.dtype).astype("datetime64[s]").astype("int64")

    def start(self, number: int) -> datetime:
        if self in (Period.HOUR, Period.DAY):
            return _EPOCH + timedelta(hours=number * (24 if self is Period.DAY else 1))
        years, month = divmod(number * (12 if self is Period.YEAR else 1), 12)
        return _EPOCH.replace(year=_EPOCH.year + years, month=month + 1)

    def id(self, number: int) -> str:
        return f"{self.start(number):%Y%m%d%H}"[: self.digits]

    def words(self, number: int, now: datetime) -> str:
        """Such as "Mon 17 Aug"."""
        at = self.start(number)
        day = f"{at:%a} {at.day} {at:%b}{'' if at.year == now.year else f' {at.year}'}"
        return {10: f"{day} {at:%H}:00", 8: day, 6: f"{at:%B %Y}", 4: f"{at:%Y}"}[self.digits]
