"""Parsers for the values in a policy. Each takes text, or the Python value that it stands for."""

import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from os import PathLike
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from airflow_bqmeta.model.calendar import WEEKDAYS, DayRange, Days
from airflow_bqmeta.model.errors import InputError, suggest
from airflow_bqmeta.model.names import DATASET_ID, PROJECT_ID
from airflow_bqmeta.policy.patterns import Pattern

_UNIT_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|us|[wdhms]) ?")
_LONGEST = timedelta(days=3660)
_SHARD_DAYS_BACK = {"today": 0, "yesterday": 1}
MONTH_START = "month_start"
LONGEST_OWNER = 100


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_pattern(value: Any) -> Pattern:
    if not isinstance(value, str):
        raise InputError(f'{value!r} is not a pattern. Write it like "dataset.*".')
    return Pattern(value)


def parse_duration(value: Any) -> timedelta:
    if not isinstance(value, timedelta):
        text = str(value).strip().lower()
        if not text or len(text) > 60 or _DURATION_PART.sub("", text):
            raise InputError(f"{value!r} is not a duration. Write it like 90m, 26h, 2d or 1h30m.")
        seconds = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION_PART.findall(text))
        span = timedelta(seconds=min(seconds, 2 * _LONGEST.total_seconds()))
    else:
        span = value
    if not timedelta() < span <= _LONGEST:
        raise InputError(f"{value!r} is out of range. Give more than zero, and ten years at most.")
    return span


def parse_clock(value: Any) -> time:
    if isinstance(value, time):
        return value
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", str(value).strip())
    if not found:
        raise InputError(f'{value!r} is not a time of day. Write it like "09:00", up to "23:59".')
    return time(int(found[1]), int(found[2]), int(found[3] or 0))


def parse_closing_clock(value: Any) -> time | None:
    """None for "24:00", the end of the day."""
    return None if str(value).strip() == "24:00" else parse_clock(value)


def parse_instant(value: Any, zone: tzinfo) -> datetime:
    """An ISO 8601 time. Without an offset it is in `zone`."""
    try:
        at = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
    except ValueError:
        at = None
    if at is None or not 1971 <= at.year <= 2999:
        raise InputError(f"{value!r} is not a time. Write it like 2026-06-01T09:00:00+09:00.")
    return at if at.tzinfo else at.replace(tzinfo=zone)


def parse_zone(value: Any) -> tzinfo:
    """A name such as Asia/Tokyo, or a fixed offset such as +05:30. `str` gives the text back."""
    if found := re.fullmatch(r"([+-])(0[0-9]|1[0-4]):([0-5][0-9])", str(value)):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3]))
        return timezone(-offset if found[1] == "-" else offset, found[0])
    return parse_zone_name(value)


def parse_zone_name(value: Any) -> ZoneInfo:
    try:
        return ZoneInfo(str(value))
    except (KeyError, ValueError, OSError):
        hint = suggest(value, available_timezones()) or "Write it like Asia/Tokyo."
        raise InputError(f"{value!r} is not a time zone. {hint}") from None


def parse_days(value: Any) -> Days:
    for kind in ("all", "business", "first_business_day"):
        if str(value).strip().lower() == kind:
            return Days(kind)
    words = value if isinstance(value, list | tuple | set) else str(value).split(",")
    weekdays, month_days = set(), set()
    spellings = {name.lower()[:n]: i for i, name in enumerate(WEEKDAYS) for n in (3, None)}
    for word in (str(word).strip().lower() for word in words):
        if word in spellings:
            weekdays.add(spellings[word])
        elif re.fullmatch(r"0?[1-9]|[12][0-9]|3[01]", word):
            month_days.add(int(word))
        else:
            hint = suggest(word, ["all", "business", "first_business_day", *spellings])
            if word.startswith(("weekday", "workday", "working", "mon-", "monday-", "mon..")):
                hint = "For working days write 'business'; or list days, as in [mon, thu]."
            raise InputError(f"{word!r} is not a weekday, or a day of the month (1-31). {hint}")
    if not weekdays and not month_days:
        raise InputError("The list has no day. Write it like [mon, thu] or [1, 15].")
    return Days("listed", frozenset(weekdays), frozenset(month_days))


def parse_shard(value: Any) -> int | str:
    """Days back, or MONTH_START."""
    text = str(value).strip().lower()
    if text == MONTH_START:
        return text
    if text in _SHARD_DAYS_BACK:
        return _SHARD_DAYS_BACK[text]
    if re.fullmatch(r"[0-9]{1,4}", text):
        return int(text)
    hint = suggest(text, [*_SHARD_DAYS_BACK, MONTH_START])
    raise InputError(f"{value!r} is not today, yesterday, month_start or a number of days. {hint}")


def parse_day_range(value: Any) -> DayRange:
    """`2026-08-14`, `08-14` (every year), or two of either joined by `..`."""
    try:
        ends = [[int(n) for n in re.split("[-/]", end)] for end in str(value).split("..")]
        yearly = len(ends[0]) == 2
        days = [date(*([2000, *end] if yearly else end)) for end in ends]  # 2000 has a 29 February
        if len(days) <= 2 and days[0].year > 1900 and (yearly or days[0] <= days[-1]):
            return DayRange(days[0], days[-1], yearly)
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f'{str(value)!r} is not a day. Write it like 2026-08-14, "08-14" or "12-29..01-03".'
    )


def parse_country(value: Any) -> str:
    """An ISO country code, with a subdivision where wanted: `JP`, `US-CA`."""
    import holidays

    code = str(value).strip().upper()
    country, _, subdivision = code.partition("-")
    try:
        holidays.country_holidays(country, subdiv=subdivision or None)
    except (NotImplementedError, TypeError):
        hint = suggest(country, holidays.list_supported_countries(include_aliases=False))
        raise InputError(
            f"No holidays are known for {value!r}. Give a country code like JP or US-CA. {hint}"
        ) from None
    return code


def parse_project(value: Any) -> str:
    if not isinstance(value, str) or not PROJECT_ID.fullmatch(value):
        raise InputError(f"{value!r} is not a project id. Write it like acme-prod.")
    return value


def parse_dataset(value: Any) -> str:
    """`[project.]dataset`."""
    project, _, dataset = str(value).rpartition(".")
    if not DATASET_ID.fullmatch(dataset) or (project and not PROJECT_ID.fullmatch(project)):
        raise InputError(f"{value!r} is not a dataset. Write it like acme-prod.bqmeta.")
    return str(value)


def parse_channel(value: Any) -> str:
    """The error never repeats the value, which may be a secret that was put in the wrong place."""
    if not isinstance(value, str) or not re.fullmatch(r"(?!xox[a-z][-.])[^/:]{1,100}", value):
        raise InputError(
            'This is not the name or id of a Slack channel. Write it like "#data". A webhook\'s '
            "URL or a token is a secret, and belongs in a Connection or an environment variable."
        )
    return value


def parse_owner(value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= LONGEST_OWNER:
        raise InputError(
            f"Give a Slack id such as U012AB3CD, or a name of up to {LONGEST_OWNER} characters."
        )
    return value.strip()


def parse_link(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"https?://\S{1,300}", value.strip()):
        raise InputError("Give a link that begins with https:// and has up to 300 characters.")
    return value.strip()


def parse_path(value: Any) -> str:
    if not isinstance(value, str | PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"{value!r} is not a file's path. Write it like target/manifest.json.")
    return str(value)
