"""Units of time, and instants as the numbers in which BigQuery and numpy hold them."""

from datetime import UTC, date, datetime, timedelta

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400  # in seconds
ONE_DAY = timedelta(days=1)
SKEW = HOUR // 4  # clocks differ, and a table may be written while a run reads it
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_DAY = date(1970, 1, 1).toordinal()
MICROSECOND = timedelta(microseconds=1)


def day_number(day: date) -> int:
    """The number of that day's slice."""
    return day.toordinal() - EPOCH_DAY


def from_seconds(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def from_millis(millis: int | str) -> datetime:
    return datetime.fromtimestamp(int(millis) / 1000, UTC)


def from_micros(micros: int | str) -> datetime:
    return EPOCH + int(micros) * MICROSECOND


def to_seconds(at: datetime) -> int:
    return int(at.timestamp())


def to_millis(at: datetime) -> int:
    return round(at.timestamp() * 1000)


def to_micros(at: datetime) -> int:
    return (at - EPOCH) // MICROSECOND
