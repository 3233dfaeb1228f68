"""Gathers the tables whose names differ only in a date into families, and keeps ids apart."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import timedelta
from statistics import median_low

from airflow_bqmeta.model.shards import (
    UNIXTIME,
    date_format,
    period_of,
    readings,
)
from airflow_bqmeta.model.snapshots import FAR_AHEAD, Family, Snapshot, TableState

NEAR = timedelta(days=366)  # between a shard's date and its write
SAME_DAY = timedelta(days=2)  # in any zone


def gathered(snapshot: Snapshot, earlier: Collection[str] = ()) -> Snapshot:
    """With the families of the other date formats too. Those need two tables, now or `earlier`."""
    dated: dict[str, dict[int, TableState]] = defaultdict(dict)
    undated: Counter[str] = Counter()  # tables whose digits have the shape of a date, but are none
    for name, state in snapshot.tables.items():
        for family, number in readings(name):
            if number is None:
                undated[family] += 1
            elif not family.endswith("*"):
                dated[family][number] = state
    gone = (name for name in earlier if dated and name not in snapshot.tables)
    past = {family for name in gone for family in (name, *(s.family for s in readings(name)))}
    found = [n for n, own in dated.items() if len(own) > 1 or n in past]
    found = [name for name in found if not _are_ids(name, dated[name], undated[name])]
    families, shards = {}, set[str]()
    # Where names can be read in two ways, the dates that fit the most tables and writes win.
    for name in sorted(found, key=lambda n: (-len(dated[n]), median_low(_lags(n, dated[n])))):
        own = dict(sorted(dated[name].items()))
        if shards.isdisjoint(ids := [state.table_id for state in own.values()]):
            shards.update(ids)
            families[name] = Family(len(own), 0, 0, own, len(own), period_of(name))
            families[name].add_up()
    if not families:
        return snapshot
    tables = {name: state for name, state in snapshot.tables.items() if name not in shards}
    newest = {family.newest.table_id: name for name, family in families.items()}
    return replace(
        snapshot,
        tables=tables,
        families=snapshot.families | families,
        schemas={newest.get(name, name): record for name, record in snapshot.schemas.items()},
        views={newest.get(name, name): record for name, record in snapshot.views.items()},
    )


def _lags(family: str, shards: Mapping[int, TableState]) -> list[timedelta]:
    """How far each one's last write lies from its date."""
    start = period_of(family).start
    return [abs(own.modified.replace(tzinfo=None) - start(n)) for n, own in shards.items()]


def _are_ids(family: str, shards: Mapping[int, TableState], undated: int) -> bool:
    """`customer_202401` is an id beside `customer_202413`, or if it is written years later."""
    spelling, lags = date_format(family) or "", _lags(family, shards)
    if spelling == "YYYY":  # so few digits are dates only if each table rests after its year
        return max(lags) > NEAR + FAR_AHEAD
    if spelling == UNIXTIME:
        return median_low(lags) > SAME_DAY
    if spelling.isalpha():
        return bool(undated) or min(lags) > NEAR
    return 10 * undated > len(shards)  # nobody writes an id as 2024_01, but a week may be
