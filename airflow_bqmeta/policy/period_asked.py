"""A gate's `partition`: the one period that it judges."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.periods import Period

_DAYS_BACK = {"today": 0, "yesterday": 1}
_EXAMPLES = {
    Period.SECOND: "2026-08-17",
    Period.MINUTE: "2026-08-17",
    Period.HOUR: "2026-08-17T04",
    Period.DAY: "2026-08-17",
    Period.MONTH: "2026-08",
    Period.YEAR: "2026",
}
_AS_ID = re.compile(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?)(?:[T ](\d\d))?)?)?", re.ASCII)


class PeriodAsked(NamedTuple):
    text: str
    start: datetime | None  # None for `today` and `yesterday`
    period: Period | None  # None for a time, which lies in a slice of any period

    @classmethod
    def parse(cls, value: Any) -> "PeriodAsked":
        text = value.isoformat() if isinstance(value, datetime) else str(value).strip()
        if text.lower() in _DAYS_BACK:
            return cls(text.lower(), None, Period.DAY)
        parts = _AS_ID.fullmatch(text)
        digits = "".join(part.zfill(2) for part in parts.groups() if part) if parts else text
        if len(digits) <= Period.HOUR.digits and (found := Period.of_id(digits)):
            return cls(text, found[1], found[0])
        try:
            if ":" in text:
                return cls(text, datetime.fromisoformat(text), None)
        except ValueError:
            pass
        raise InputError(
            f"partition: {text[:60]!r} is not a date. Write it like 2026-08-17, 20260817, "
            "2026-08-17T04, today or yesterday."
        )

    def wall_time(self, now: datetime, zone: tzinfo, *, is_utc: bool) -> datetime:
        """Its start on the slices' own clock."""
        own_zone = UTC if is_utc else zone
        if self.start is None:
            day = now.astimezone(own_zone) - timedelta(days=_DAYS_BACK[self.text])
            return day.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
        if self.period:
            return self.start
        instant = self.start if self.start.tzinfo else self.start.replace(tzinfo=zone)
        return instant.astimezone(own_zone).replace(tzinfo=None)

    def numbers(self, period: Period, wall: datetime, table: object) -> range:
        """The slices that it means. A date on an hourly table is that day's hours."""
        if self.period not in (None, period, Period.DAY):
            raise InputError(
                f"partition: {self.text!r} does not fit {table}, which has a partition for each "
                f"{period.name.lower()}. Write it like {_EXAMPLES[period]}."
            )
        if self.period is Period.DAY:
            return period.numbers_in(wall.date())
        return range(period.number(wall), period.number(wall) + 1)
