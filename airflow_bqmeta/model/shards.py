"""The names of shards, and of their families.

A name that ends in `YYYYMMDD` is always a shard, and its family is `events_*`. The other formats
may be ids, so `gathered` in `model/snapshots.py` decides on them.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from airflow_bqmeta.model.periods import Period

# The longest first, since a name can end in several.
DATE_FORMATS = {
    "YYYY_MM_DDTHH_00": Period.HOUR,
    "YYYY_MM_DDTHH": Period.HOUR,
    "YYYY_MM_DD_HH": Period.HOUR,
    "YYYY-MM-DD-HH": Period.HOUR,
    "YYYYMMDD_HH": Period.HOUR,
    "YYYYMMDDTHH": Period.HOUR,
    "YYYYMMDDHH": Period.HOUR,
    "YYYY_MM_DD": Period.DAY,
    "YYYY-MM-DD": Period.DAY,
    "YYYYMMDD": Period.DAY,
    "YYYY_MM": Period.MONTH,
    "YYYY-MM": Period.MONTH,
    "YYYYMM": Period.MONTH,
}
# Valid in Python and in BigQuery's RE2, so that SQL folds shards exactly as this module does.
SHARD_SUFFIX = r"[^0-9]((?:19|20)[0-9]{6})$"
GA4_INTRADAY = "events_intraday_*"
RECENT_SHARDS = 7  # read on every run
MOST_SHARDS = 10_000  # read when a family is first seen, or its total does not add up
MOST_SHARDS_BY_API = 90  # each takes a request

_STARRED = "YYYYMMDD"
_CODES = {"YYYY": "%Y", "MM": "%m", "DD": "%d", "HH": "%H"}
_SHAPES = {
    spelling: re.compile(
        "(?<![0-9])"
        + re.sub("MM|DD|HH", "([0-9]{2})", spelling).replace("YYYY", "((?:19|20)[0-9]{2})")
        + r"\Z"
    )
    for spelling in DATE_FORMATS
}


class Shard(NamedTuple):
    family: str
    number: int | None  # of its slice; None where the digits look like a date, but are none


def shard_of(table_id: str) -> Shard | None:
    """By its name alone, in any format: `web_202606` is (`web_YYYYMM`, June 2026)."""
    found = _dated_ending(table_id[-17:]) if table_id[-1:].isdigit() else None
    if not found:
        return None
    spelling, number = found
    stem = table_id[: -len(spelling)]
    return Shard(stem + ("*" if stem and spelling == _STARRED else spelling), number)


@lru_cache(maxsize=65536)
def _dated_ending(ending: str) -> tuple[str, int | None] | None:
    for spelling, shape in _SHAPES.items():
        if parts := shape.search(ending):
            dated = Period.of_id("".join(parts.groups()))
            return spelling, dated[0].number(dated[1]) if dated else None
    return None


def split_shard(table_id: str) -> tuple[str, int] | None:
    """`events_20260601` is `events_*` and its day's number. Any other format gives None."""
    family, number = shard_of(table_id) or ("", None)
    return (family, number) if family.endswith("*") and number is not None else None


def date_format(family: str) -> str | None:
    """None for a name that is no family's."""
    if family.endswith("*"):
        return _STARRED if family != "*" else None
    if not family.endswith(("MM", "DD", "HH", "HH_00")):
        return None
    return next((spelling for spelling in DATE_FORMATS if family.endswith(spelling)), None)


def is_family(table_id: str) -> bool:
    return date_format(table_id) is not None


def period_of(family: str) -> Period:
    return DATE_FORMATS[date_format(family) or _STARRED]


def stem_of(family: str) -> str:
    return family.removesuffix("*" if family.endswith("*") else date_format(family) or "")


def shard_name(family: str, number: int) -> str:
    spelling = date_format(family) or _STARRED
    codes = re.sub("YYYY|MM|DD|HH", lambda part: _CODES[part[0]], spelling)
    return f"{stem_of(family)}{DATE_FORMATS[spelling].start(number):{codes}}"


def family_name(table_id: str) -> str:
    """Of the family that it may belong to. A name with no date stays as it is."""
    shard = shard_of(table_id)
    return shard.family if shard and shard.number is not None else table_id


def stored_name(table_id: str) -> str:
    """The name that its history is kept under."""
    shard = split_shard(table_id)
    return shard[0] if shard else table_id
