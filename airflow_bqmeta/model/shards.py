"""The names of shards, and of their families.

A family's name spells the date that its shards differ in, as `stock_YYYYMMDD_HHMMSS` does. A name
that ends in `YYYYMMDD` is always a shard, and its family is `events_*`. Any other date may be an
id, so `model/gathering.py` decides on it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from airflow_bqmeta.model.periods import Period

# Valid in Python and in BigQuery's RE2, so that SQL folds shards exactly as this module does.
SHARD_SUFFIX = r"[^0-9]((?:19|20)[0-9]{6})$"
GA4_INTRADAY = "events_intraday_*"
RECENT_SHARDS = 7  # read on every run
MOST_SHARDS = 10_000  # read when a family is first seen, or its total does not add up
MOST_SHARDS_BY_API = 90  # each takes a request
UNIXTIME = "UNIXTIME"

_STARRED = "YYYYMMDD"
_YEAR, _TWO, _GAP = "((?:19|20)[0-9]{2})", "([0-9]{2})", "[-_ ]?"
# Each way to write a date has its fields in their order. The time of day is optional.
_CLOCK = r"(?:[-_ T]{{0,2}}{HH}(?:{gap}{MM}(?:{gap}{SS})?)?)?"
_ORDERS = {
    ("YYYY", "MM", "DD"): "{YYYY}(?:{gap}{MM}(?:{gap}{DD}" + _CLOCK + ")?)?",
    ("DD", "MM", "YYYY"): "{DD}{gap}{MM}{gap}{YYYY}" + _CLOCK,
    ("MM", "DD", "YYYY"): "{MM}{gap}{DD}{gap}{YYYY}" + _CLOCK,
}
_FIELDS = ("YYYY", "MM", "DD", "HH", "MM", "SS")
_IN_DIGITS = dict.fromkeys(_FIELDS, _TWO) | {"YYYY": _YEAR}
_DATES = {
    order: re.compile(f"(?<![0-9]){shape.format(gap=_GAP, **_IN_DIGITS)}(?![0-9])")
    for order, shape in _ORDERS.items()
}
_SPELLING = re.compile(
    "|".join(shape.format(gap=_GAP, **{f: f for f in _FIELDS}) for shape in _ORDERS.values())
    + f"|{UNIXTIME}"
)
_SECONDS = re.compile("(?<![0-9])1[4-9][0-9]{8}(?![0-9])")  # from 2014 to 2033
_MAY_BE_DATED = re.compile("(?:19|20)[0-9]{2}|1[4-9][0-9]{8}")
_ENDS_IN_A_DAY = re.compile(SHARD_SUFFIX)


class Shard(NamedTuple):
    family: str
    number: int | None  # of its slice; None where the digits look like a date, but are none


def readings(table_id: str) -> tuple[Shard, ...]:
    """Each way in which its name may hold a date, the likeliest first."""
    return _readings(table_id) if _MAY_BE_DATED.search(table_id) else ()


@lru_cache(maxsize=65536)
def _readings(table_id: str) -> tuple[Shard, ...]:
    if starred := split_shard(table_id):
        return (Shard(*starred),)
    found = sorted(_dates_in(table_id), key=lambda own: (own[1].number is None, *own[0]))
    return tuple(shard for _, shard in found if not is_family(table_id))


def _dates_in(name: str) -> Iterator[tuple[tuple[int, int], Shard]]:
    """With a key that puts the longest first, and then the last."""
    for order, shape in _DATES.items():
        fields = (*order, *_FIELDS[3:])
        for found in shape.finditer(name):
            count = found.lastindex or 0
            # Logstash writes each hour as `T04_00`.
            count -= count == 5 and name.endswith(f"T{found[4]}_00", 0, found.end())
            family = name
            for place in range(count, 0, -1):
                family = (
                    family[: found.start(place)] + fields[place - 1] + family[found.end(place) :]
                )
            date = [found[order.index(field) + 1] or "" for field in _FIELDS[:3]]
            dated = Period.of_id("".join((*date, *found.groups()[3:count])))
            yield (-count, -found.start()), Shard(family, dated and dated[0].number(dated[1]))
    for found in _SECONDS.finditer(name):
        family = name[: found.start()] + UNIXTIME + name[found.end() :]
        yield (0, -found.start()), Shard(family, int(found[0]))


def shard_of(table_id: str) -> Shard | None:
    """By its name alone: `web_202606` is (`web_YYYYMM`, June 2026)."""
    return next(iter(readings(table_id)), None)


def number_in(family: str, table_id: str) -> int | None:
    """None unless its name makes it a shard of that family."""
    return next((own.number for own in readings(table_id) if own.family == family), None)


def split_shard(table_id: str) -> tuple[str, int] | None:
    """`events_20260601` is `events_*` and its day's number. Any other format gives None."""
    found = table_id[-1:].isdigit() and _ENDS_IN_A_DAY.search(table_id[-9:])
    number = _day_number(found[1]) if found else None
    return None if number is None else (f"{table_id[:-8]}*", number)


@lru_cache(maxsize=65536)
def _day_number(digits: str) -> int | None:
    dated = Period.of_id(digits)
    return dated and dated[0].number(dated[1])


def date_format(family: str) -> str | None:
    """None for a name that is no family's."""
    if family.endswith("*"):
        return _STARRED if family != "*" else None
    found = _SPELLING.search(family) if "YYYY" in family or UNIXTIME in family else None
    return found[0] if found else None


def is_family(table_id: str) -> bool:
    return date_format(table_id) is not None


def period_of(family: str) -> Period:
    spelling = date_format(family) or _STARRED
    digits = len(re.sub("[^YMDHS]", "", spelling))
    return next(p for p in Period if p.digits == digits or spelling == UNIXTIME)


def stem_of(family: str) -> str:
    """What stands before its date."""
    spelling = "*" if family.endswith("*") else date_format(family)
    return family.partition(spelling)[0] if spelling else family


def shard_name(family: str, number: int) -> str:
    spelling = date_format(family) or _STARRED
    codes = spelling.replace("MM", "%m", 1).replace("MM", "%M")
    for field, code in (("YYYY", "%Y"), ("DD", "%d"), ("HH", "%H"), ("SS", "%S")):
        codes = codes.replace(field, code)
    date = str(number) if spelling == UNIXTIME else f"{period_of(family).start(number):{codes}}"
    return family[:-1] + date if family.endswith("*") else family.replace(spelling, date, 1)


def family_name(table_id: str) -> str:
    """Of the family that it may belong to. A name with no date stays as it is."""
    shard = shard_of(table_id)
    return shard.family if shard and shard.number is not None else table_id


def stored_name(table_id: str) -> str:
    """The name that its history is kept under."""
    shard = split_shard(table_id)
    return shard[0] if shard else table_id
