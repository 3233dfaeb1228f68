"""Every write to the shop's tables, past and to come. The same date gives the same writes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from random import Random

from airflow_bqmeta._demo.shop import TABLES, PlantedFault, ShopTable
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.time import ONE_DAY

PAST_DAYS = 42
FUTURE_DAYS = 60  # a demo that is left running keeps being loaded

_WEEKDAY_SHARES = (1.0, 0.97, 0.98, 1.0, 1.08, 1.3, 1.22)
_DAYS_IN_BUSINESS = 400  # before the first write here
_COLUMNS = ("id", "name", "email", "updated_at")
_NEVER_COME = (
    PlantedFault.STALLED,
    PlantedFault.STARVED,
    PlantedFault.NO_SHARD,
    PlantedFault.DROPPED,
)


@dataclass(frozen=True)
class PlannedWrite:
    table: ShopTable
    name: str  # in full: the table's, or the shard's
    at: datetime
    created: datetime
    loaded: int
    rows: int  # afterwards
    skipped: int = 0
    columns: tuple[str, ...] = _COLUMNS
    expires: datetime | None = None
    partitions: tuple[tuple[date, int, datetime], ...] = ()  # each one's rows and time, afterwards


def shop_writes(today: date, calendar: Calendar) -> list[PlannedWrite]:
    """Oldest first. The faults begin today, and are never repaired."""
    makers = {
        PlantedFault.SCRATCH: _by_hand,
        PlantedFault.RAN_TWICE: _with_repeat,
        PlantedFault.LOSSY_JOIN: _joined,
        None: _writes,
    }
    writes = (w for t in TABLES for w in makers.get(t.fault, _writes)(t, today, calendar))
    return sorted(writes, key=lambda write: write.at)


def _by_hand(table: ShopTable, today: date, calendar: Calendar) -> Iterator[PlannedWrite]:
    """She makes it anew now and then, and today's filter leaves no rows."""
    for days_ago, hours_later, share in ((11, 4, 1), (8, 1, 1.01), (3, 6, 1.02), (0, 0, 0)):
        at = calendar.at(today - days_ago * ONE_DAY, time.fromisoformat(table.loaded_at))
        at, rows = at + timedelta(hours=hours_later), round(share * table.rows)
        yield PlannedWrite(table, table.full_name, at, at, rows, rows)


def _joined(table: ShopTable, today: date, calendar: Calendar) -> Iterator[PlannedWrite]:
    """It has a row for each of its input's. Today's loss is within the table's own range."""
    source, lost = next(own for own in TABLES if own.name in table.inputs), 0
    for read, write in zip(*(_writes(t, today, calendar) for t in (source, table)), strict=True):
        loaded = round(0.92 * read.loaded) if calendar.day_of(write.at) == today else read.loaded
        lost += read.loaded - loaded
        yield replace(write, loaded=loaded, rows=read.rows - lost)


def _with_repeat(table: ShopTable, today: date, calendar: Calendar) -> Iterator[PlannedWrite]:
    extra = 0
    for write in _writes(table, today, calendar):
        yield replace(write, rows=write.rows + extra)
        if calendar.day_of(write.at) == today:
            extra = write.loaded
            yield replace(write, at=write.at + timedelta(minutes=13), rows=write.rows + extra)


def _writes(table: ShopTable, today: date, calendar: Calendar) -> Iterator[PlannedWrite]:
    random = Random(table.name)  # not the date, or the demo would meet a chance alarm on some days
    first = today - PAST_DAYS * ONE_DAY
    created = calendar.at(first - _DAYS_IN_BUSINESS * ONE_DAY)
    appends = table.fill == "append" and not table.is_family
    rows = table.rows * _DAYS_IN_BUSINESS
    # The three-day warning does not yet apply at last night's run, but does by noon.
    expires = (
        calendar.at(today + 3 * ONE_DAY, time(6)) if table.fault is PlantedFault.EXPIRING else None
    )
    partitions: dict[date, tuple[date, int, datetime]] = {}
    for age in range(PAST_DAYS + FUTURE_DAYS):
        day = first + age * ONE_DAY
        if not _is_due(table, day, calendar) or (day >= today and table.fault in _NEVER_COME):
            continue
        at = calendar.at(day, time.fromisoformat(table.loaded_at))
        at += timedelta(seconds=random.randrange(240))
        if table.fill != "replace":
            share = _WEEKDAY_SHARES[day.weekday()] * random.uniform(0.97, 1.03)
        else:
            share = random.uniform(0.99, 1.01) + 0.001 * age
        loaded = round(table.rows * share)
        write = PlannedWrite(table, table.full_name, at, created, loaded, loaded, expires=expires)
        if table.is_family:
            write = replace(write, name=f"{write.name[:-1]}{day - ONE_DAY:%Y%m%d}", created=at)
        write = _with_fault(write, (day - today).days)
        rows = rows + write.loaded if appends else write.loaded
        if table.fill == "partition":
            partitions[day - ONE_DAY] = day - ONE_DAY, loaded, at
            if day == today and table.fault is PlantedFault.DAMAGED_DAY:
                earlier, held, _ = partitions[day - 4 * ONE_DAY]
                partitions[earlier] = earlier, round(0.62 * held), at
            rows = sum(held for _, held, _ in partitions.values())
        yield replace(write, rows=rows, partitions=tuple(partitions.values()))


def _is_due(table: ShopTable, day: date, calendar: Calendar) -> bool:
    if table.days == "business":
        return calendar.is_business_day(day)
    return table.days == "all" or day.weekday() == 0


def _with_fault(write: PlannedWrite, days_from_today: int) -> PlannedWrite:
    fault = write.table.fault
    if fault is PlantedFault.LOST_COLUMN and days_from_today >= 0:
        return replace(write, columns=tuple(name for name in _COLUMNS if name != "email"))
    if days_from_today:
        return write
    if any(t.fault is PlantedFault.TOO_EARLY and write.table.name in t.inputs for t in TABLES):
        return replace(write, at=write.at + timedelta(hours=5))
    if fault is PlantedFault.SKIPPED_ROWS:
        return replace(write, loaded=write.loaded - 37, skipped=37)
    share = {PlantedFault.HALF_LOAD: 0.5, PlantedFault.DOUBLED: 2, PlantedFault.SHORT_SHARD: 0.1}
    return replace(write, loaded=round(write.loaded * share[fault])) if fault in share else write
