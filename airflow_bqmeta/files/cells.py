"""Reads times and counts as exports and spreadsheets spell them."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.time import DAY, from_seconds

_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2(?:[0-9]{4}|[0-9]{2})(?![0-9])")
_GROUPED = re.compile(r"[0-9]{1,3}([,. '’_])(?:[0-9]{2,3}\1)*[0-9]{3}")
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_LARGEST_COUNT = 2**62
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")


def date_order_shown_by(text: str) -> str | None:
    """`13/06/2026` can only be dmy, and `06/13/2026` only mdy."""
    found = _YEAR_LAST.match(text.strip())
    if not found:
        return None
    if int(found[1]) > 12 or (found[2] == "." and int(found[3]) <= 12):
        return "dmy"
    return "mdy" if int(found[3]) > 12 else None


def parse_time(text: str, zone: tzinfo, date_order: Callable[[], str | None]) -> datetime:
    """`date_order` is asked only about a date that starts with its day or month."""
    try:
        at = _numeric_time(text) or _written_time(text, date_order)
    except InputError:
        raise
    except (ValueError, ArithmeticError, Warning):
        at = None
    if at is None or not 1970 <= at.year < 2200:
        raise InputError(f"{text[:60]!r} is not a time. Write it like 2026-06-01 06:08:32.")
    return at if at.tzinfo else at.replace(tzinfo=zone)


def _numeric_time(text: str) -> datetime | None:
    if not (found := re.fullmatch(r"([0-9]{5}|[0-9]{10}|[0-9]{13})([.,][0-9]+)?", text)):
        return None
    number = float(text.replace(",", "."))
    if len(found[1]) == 5:
        day = _SPREADSHEET_DAY_ZERO + timedelta(seconds=round(number * DAY))
        return day.replace(tzinfo=None)
    return from_seconds(number / 1000 if len(found[1]) == 13 else number)


def _written_time(text: str, date_order: Callable[[], str | None]) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

    text = re.sub("[年月]", "/", unicodedata.normalize("NFKC", text[:60])).replace("日", " ")
    order = None
    if found := _YEAR_LAST.match(text):
        order = date_order()
        if order is None and int(found[1]) != int(found[3]):
            raise InputError(
                f"{text!r} could be day/month or month/day. Pass --date-order dmy or mdy."
            )
        if order != "ymd" and int(found[3 if order == "dmy" else 1]) > 12:
            raise InputError(f"{text!r} does not fit the date order {order}. Pass --date-order.")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # an unknown zone name would otherwise be dropped
        # Two defaults give one result only when the text has a whole date.
        first, second = (
            parser.parse(text, default=default, dayfirst=order == "dmy", yearfirst=order == "ymd")
            for default in map(datetime.fromisoformat, ("2000-01-01", "2004-03-02"))
        )
    return first if first == second else None


def parse_count(text: str, thousands: str | None = None) -> int:
    """A whole number. `thousands` settles whether `250.000` is 250 or 250,000."""
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    digits = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[1-9][0-9]{0,2}\.000", digits) and thousands != ".":
        if thousands is None:
            raise InputError(
                f"{text!r} could be {digits[:-4]} or {digits[:-4]},000. "
                "Pass --thousands . or --thousands ,"
            )
        digits = digits[:-4]
    if not _GROUPED.fullmatch(digits) or digits.startswith("0"):
        digits = re.sub(r"[.,]0+$", "", digits)
    if grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    if re.fullmatch(r"[0-9]{1,19}", digits) and int(digits) <= _LARGEST_COUNT:
        return int(digits)
    if found := re.fullmatch(r"([0-9])[.,]?([0-9]{0,17})[eE]\+?([0-9]{1,2})", digits):
        whole, fraction = found[2][: int(found[3])], found[2][int(found[3]) :]
        if len(whole) == int(found[3]) and not fraction.strip("0"):
            return int(found[1] + whole)
        raise InputError(f"{text!r} has lost digits. Format the column as a number and save again.")
    raise InputError(f"{text[:60]!r} is not a count. Write a whole number, zero or more.")


def parse_flag(text: str) -> bool:
    word = unicodedata.normalize("NFKC", text).casefold()
    if word not in ("true", "t", "yes", "1", "false", "f", "no", "0"):
        raise InputError(f"{text[:60]!r} is neither true nor false. Write one of those.")
    return word in ("true", "t", "yes", "1")


def as_text_cell(text: str) -> str:
    """Apostrophes keep a spreadsheet from running the cell, and a reader from trimming it."""
    if text != text.strip():
        return f"'{text}'"
    return f"'{text}" if text.startswith(_FORMULA_MARKS) else text


def from_text_cell(text: str) -> str:
    return text[1:].removesuffix("'") if text.startswith("'") else text
