"""An estimate of logical storage and its price, from the sizes that the snapshots saw."""

import heapq
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from airflow_bqmeta.cost.forecast import LEAST_DAYS, MONTH_DAYS, Floats
from airflow_bqmeta.cost.projection import LONG_TERM_DAYS, Life, Projection
from airflow_bqmeta.cost.queries import known_projects, unqueried
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.history import HISTORY_DAYS, DatasetHistory, TableHistory
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.regrouping import regrouped
from airflow_bqmeta.model.snapshots import TABLE
from airflow_bqmeta.model.states import CREATED, INFERRED, MODIFIED, ROWS, SEEN, SIZE, SLICE, States
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.model.wording import count, listed, size_text
from airflow_bqmeta.policy.policy import Prices

GIB = 2**30
DORMANT_DAYS = 35  # unwritten for longer than a monthly load would leave it
GROWTH_DAYS = 30
HORIZON_MONTHS = (3, 6, 12)
MOST_LISTED = 20
LARGE_BYTES = GIB
_BASIS = (
    "An estimate of logical storage in the datasets that the policy reads, at ${0.active:g} per "
    "GiB and month, or ${0.long_term:g} after 90 days with no write. The old partitions of a "
    "table that is still written count as active, and a clone may count in full, so the bill may "
    "be lower."
)


@dataclass
class _Dataset:
    name: str
    sizes: Floats  # at the end of each day of the window
    first_day: int  # the place in `sizes` of its first read
    last_day: int
    made_day: int  # of its oldest table
    tables: int = 0
    long_term: float = 0
    dormant: float = 0  # long-term now, or soon if nothing changes
    loaded: Counter[str] = field(default_factory=Counter)  # rows, by month


class _Listed(NamedTuple):
    entry: Json
    growth: int  # since its dataset's first read, if that was within GROWTH_DAYS
    made_day: int  # its dataset's


class StorageTotals:
    """Takes the datasets one at a time, and keeps only their sums and the notable tables."""

    def __init__(self, now: datetime, calendar: Calendar, prices: Prices) -> None:
        self._calendar, self._prices = calendar, prices
        today = calendar.day_of(now)
        self._days = [today - timedelta(days=back) for back in range(HISTORY_DAYS, -1, -1)]
        self._ends = np.array([to_seconds(calendar.at(d + timedelta(days=1))) for d in self._days])
        self._datasets: list[_Dataset] = []
        self._projection = Projection(len(self._days))
        self._largest: list[Json] = []
        self._growers: list[_Listed] = []
        self._in_new_datasets: list[_Listed] = []
        self._idle: list[Json] = []
        self._unqueried: list[Json] = []
        self._queries_of: set[str] = set()  # the projects whose queries are known
        self._unread: list[str] = []
        self._unsized = self._linked = 0
        self._copied = 0  # bytes

    def add(
        self,
        history: DatasetHistory,
        reloaded: Container[str] = (),
        excluded: Container[str] = (),
        jobs: JobLog | None = None,
    ) -> None:
        """Each write of a `reloaded` table loads all its rows. An `excluded` one is in no list."""
        name, times = f"{history.project}.{history.dataset}", history.snapshot_times
        if history.error:
            self._unread.append(name)
        if not len(times):
            return
        if history.facts.is_linked:
            self._linked += 1
            return
        tables = {n: t for n, t in history.tables.items() if _is_stored(t) and len(_seen(t))}
        for copy in (tables.pop(name) for name in history.facts.copies if name in tables):
            self._copied += 0 if copy.gone_at else int(_seen(copy)[-1, SIZE])
        read_days = np.unique(self._day_of(times))
        first, last = int(read_days[0]), int(read_days[-1])
        made = min((int(t.states[:, CREATED].min()) for t in tables.values()), default=0)
        made_day = min(int(self._day_of(made)), first)
        dataset = _Dataset(name, np.zeros(len(self._days)), first, last, made_day)
        lives = [self._life_of(table, read_days) for table in tables.values()]
        stays, loaded = self._projection.add(lives, first), np.zeros(len(self._days) + 1)
        unqueried = self._unqueried_in(history, jobs or JobLog())
        for (table_id, table), life, is_lasting in zip(tables.items(), lives, stays, strict=True):
            dataset.sizes[: last + 1] += life.sizes
            if table.gone_at is None:
                entry = self._add_table(dataset, table, f"{name}.{table_id}", int(times[-1]))
                if table_id not in excluded and entry["bytes"]:
                    self._list(entry, dataset, life if is_lasting else None)
                    if table_id in unqueried and entry["bytes"] >= LARGE_BYTES:
                        self._unqueried.append(entry)
        for table_id, table in regrouped(tables).items():
            at, rows = _loaded(table, int(times[0]), table_id in reloaded)
            loaded += np.bincount(self._ends.searchsorted(at, "right"), rows, len(loaded))
        # A dataset that is newly watched is no growth, but one that is newly made is.
        dataset.sizes[made_day:first] = dataset.sizes[first]
        dataset.sizes[last:] = dataset.sizes[last]
        for day, rows in zip(self._days[first:], loaded[first:].tolist(), strict=False):
            dataset.loaded[day.isoformat()[:7]] += int(rows)
        self._datasets.append(dataset)
        lists = self._largest, self._idle, self._unqueried
        self._largest, self._idle, self._unqueried = map(_largest, lists)
        self._growers = heapq.nlargest(MOST_LISTED, self._growers, key=lambda t: t.growth)
        self._in_new_datasets = heapq.nlargest(
            MOST_LISTED, self._in_new_datasets, key=lambda t: t.entry["bytes"]
        )

    def _unqueried_in(self, history: DatasetHistory, jobs: JobLog) -> set[str]:
        if not (projects := known_projects(history, jobs)):
            return set()
        self._queries_of |= projects
        return set(unqueried(history, jobs))

    def _day_of(self, seconds: Any) -> Any:
        return self._ends.searchsorted(seconds, "right").clip(0, HISTORY_DAYS)

    def _life_of(self, table: TableHistory, read_days: States) -> Life:
        states, days = _seen(table), np.arange(read_days[-1] + 1)
        first = int(self._day_of(states[0, SEEN]))
        gone = None if table.gone_at is None else int(self._day_of(table.gone_at))
        read = np.append(0, states[:, SIZE])[states[:, SEEN].searchsorted(self._ends[read_days])]
        sizes = np.interp(days, read_days, read)  # or a gap in the snapshots would end in a jump
        sizes[:first] = sizes[len(sizes) if gone is None else gone :] = 0
        is_family = table.shard_count > 0
        lifetime = table.expires and max(table.expires - int(states[-1, CREATED]), DAY) / DAY
        expiry = table.slices and table.slices.partitioning.expiry
        kept = lifetime if is_family else expiry and expiry / DAY
        is_new = bool(first > read_days[0])
        days_before = max(float(states[0, SEEN] - states[0, CREATED]), 0) / DAY
        limits = kept or None, None if is_family else lifetime
        unwritten = max(float(states[0, SEEN] - states[-1, MODIFIED]), 0) / DAY
        return Life(sizes, first, is_new, gone, days_before, is_family, *limits, unwritten)

    def _add_table(self, dataset: _Dataset, table: TableHistory, name: str, now: int) -> Json:
        rows, size, written = _seen(table)[-1, [ROWS, SIZE, MODIFIED]].tolist()
        long_term = _unwritten_bytes(table, now - LONG_TERM_DAYS * DAY)
        self._unsized += bool(rows and not size)
        dataset.tables += 1
        dataset.long_term += long_term
        dataset.dormant += size if now - written >= DORMANT_DAYS * DAY else long_term
        entry = {"table": name, "bytes": size, "usd_a_month": self._usd(size, long_term)}
        if long_term == size >= LARGE_BYTES:
            entry["last_modified"] = self._calendar.local(from_seconds(written)).isoformat()
        return entry

    def _list(self, entry: Json, dataset: _Dataset, life: Life | None) -> None:
        """A short-lived table has no `life` here, and is not among the growers."""
        self._largest.append(entry)
        if "last_modified" in entry:
            self._idle.append(entry)
        elif life:
            start = dataset.last_day - GROWTH_DAYS
            growth = entry["bytes"] - int(life.sizes[max(start, dataset.first_day)])
            self._growers.append(_Listed(entry, growth, dataset.made_day))
            if dataset.made_day > start:
                self._in_new_datasets.append(_Listed(entry, entry["bytes"], dataset.made_day))

    def estimate(self) -> Json | None:
        """JSON-safe. None when there is no snapshot to go by."""
        datasets = sorted(self._datasets, key=lambda d: (-d.sizes[-1], d.name))
        if not datasets:
            return None
        first, last = min(d.first_day for d in datasets), max(d.last_day for d in datasets)
        days, total = self._days[first : last + 1], sum(d.sizes for d in datasets)
        sizes = np.asarray(total)[first : last + 1]
        long_term, growth_days = sum(d.long_term for d in datasets), min(last - first, GROWTH_DAYS)
        totals = {
            "bytes": int(sizes[-1]),
            "long_term_bytes": int(long_term),
            "usd_a_month": self._usd(sizes[-1], long_term),
            "growth_bytes": int(sizes[-1] - sizes[-1 - growth_days]),
        }
        is_unsized = self._unsized and not sizes[-1]
        forecasts = [] if is_unsized else self._forecasts(float(sizes[-1]), first, last)
        return {
            "basis": _BASIS.format(self._prices),
            "notes": list(self._notes(forecasts, len(sizes), is_unsized=bool(is_unsized))),
            "prices": {"active": self._prices.active, "long_term": self._prices.long_term},
            "first_day": days[0].isoformat(),
            "last_day": days[-1].isoformat(),
            **(dict.fromkeys(totals) if is_unsized else totals),
            "growth_days": growth_days,
            "forecast": forecasts,
            "forecast_needs_days": max(LEAST_DAYS + 1 - len(sizes), 0),
            "datasets": [
                {
                    "dataset": d.name,
                    "tables": d.tables,
                    "bytes": int(d.sizes[last]),
                    "long_term_bytes": int(d.long_term),
                    "usd_a_month": self._usd(d.sizes[last], d.long_term),
                    "growth_bytes": int(d.sizes[last] - d.sizes[last - growth_days]),
                    "daily_bytes": d.sizes[first : last + 1].astype(np.int64).tolist(),
                    "rows_loaded": {m: n for m, n in d.loaded.items() if m <= f"{days[-1]:%Y-%m}"},
                }
                for d in datasets
                if d.sizes.any()
            ],
            "largest_tables": self._largest,
            "fastest_growers": self._fastest_growers(first),
            "idle_tables": self._idle,
            "unqueried_tables": self._unqueried,
            "query_projects": sorted(self._queries_of),
            "rows_loaded": self._months(days),
        }

    def _fastest_growers(self, first_day: int) -> list[Json]:
        new = (table for table in self._in_new_datasets if table.made_day > first_day)
        by_name = {table.entry["table"]: table for table in (*self._growers, *new)}
        fastest = heapq.nlargest(MOST_LISTED, by_name.values(), key=lambda table: table.growth)
        return [{**t.entry, "growth_bytes": t.growth} for t in fastest if t.growth > 0]

    def _forecasts(self, size: float, first: int, last: int) -> list[Json]:
        dormant, forecasts = sum(d.dormant for d in self._datasets), []
        for months in HORIZON_MONTHS:
            if found := self._projection.project(size, first, last, months * MONTH_DAYS):
                cases, likely = found.sizes._asdict().items(), found.sizes.likely
                usd = {
                    case: self._usd(
                        then, dormant + max(found.aged + found.aged_share * (then - likely), 0)
                    )
                    for case, then in cases
                }
                sized = {case: int(then) for case, then in cases}
                forecasts.append({"months": months, "bytes": sized, "usd_a_month": usd})
        return forecasts

    def _notes(self, forecasts: list[Json], days: int, *, is_unsized: bool) -> Iterator[str]:
        if self._unread:
            yield (
                f"{count(len(self._unread), 'dataset')} could not be read: "
                f"{listed(sorted(self._unread))}. Each counts as it was last seen, if it ever was."
            )
        if self._linked:
            yield f"This leaves out {count(self._linked, 'linked dataset')}, whose publisher pays."
        if self._copied:
            yield (
                f"Table snapshots and clones of {size_text(self._copied)} are left out, since "
                "BigQuery bills only what differs from their base tables."
            )
        if self._unsized:
            yield f"The size of {count(self._unsized, 'table')} is unknown, and is not counted."
        missing = HORIZON_MONTHS[len(forecasts) :]
        if days <= LEAST_DAYS and not is_unsized:
            yield f"A forecast needs {count(LEAST_DAYS + 1 - days, 'more day')} of snapshots."
        elif missing and not is_unsized:
            yield (
                f"The history is too short to forecast {missing[0]} months. Most of the growth is "
                "too new to tell whether it will go on."
            )
        if forecasts and self._projection.once >= forecasts[0]["bytes"]["likely"] / 10 > 0:
            yield (
                f"Single large loads added {size_text(self._projection.once)}. "
                "The forecast does not expect them again."
            )

    def _months(self, days: list[date]) -> list[Json]:
        covered = Counter(f"{day:%Y-%m}" for day in days[1:])  # the first read saw no load
        ends = {f"{day:%Y-%m}": day for day in days}
        return [
            {
                "month": month,
                "rows": sum(d.loaded[month] for d in self._datasets),
                "days": seen,
                "whole": seen == ends[month].day and (ends[month] + timedelta(days=1)).day == 1,
            }
            for month, seen in covered.items()
        ]

    def _usd(self, size: float, long_term: float) -> float:
        long_term = min(long_term, size)
        cost = (size - long_term) * self._prices.active + long_term * self._prices.long_term
        return round(float(cost) / GIB, 8)


def _is_stored(table: TableHistory) -> bool:
    is_materialized = table.view is not None and table.view.refresh is not None
    return is_materialized or table.type in (TABLE, "MATERIALIZED_VIEW")


def _seen(table: TableHistory) -> States:
    seen: States = table.states[table.states[:, INFERRED] == 0]
    return seen


def _largest(entries: list[Json]) -> list[Json]:
    return heapq.nlargest(MOST_LISTED, entries, key=lambda entry: entry["bytes"])


def _unwritten_bytes(table: TableHistory, since: int) -> float:
    """As far as metadata shows, a plain table ages as a whole. A family ages shard by shard."""
    if not table.shard_count:
        return float(table.states[-1, SIZE]) if table.states[-1, MODIFIED] <= since else 0.0
    total, shard_count = int(table.states[-1, SIZE]), table.shard_count
    shards = _last_of_each_shard(table)[-shard_count:]
    recent = shards[shards[:, MODIFIED] > since]
    active = float(recent[:, SIZE].sum())
    if len(recent) == len(shards) < shard_count:  # older ones were not read: take them to be alike
        days_apart = max(np.ptp(shards[:, SLICE]) / max(len(shards) - 1, 1), 1)
        active = max(active, total * min(LONG_TERM_DAYS / days_apart / shard_count, 1))
    return 0.0 if len(recent) == shard_count else max(float(total - active), 0.0)


def _loaded(table: TableHistory, first_read: int, reloaded: bool) -> tuple[States, States]:
    """When rows were loaded after the first read, and how many."""
    states = table.states
    if table.shard_count:
        states = _last_of_each_shard(table)
        times, rows = states[:, CREATED], states[:, ROWS]
    else:
        added = states[:, ROWS].copy()
        kept = states[1:, CREATED] == states[:-1, CREATED]
        if reloaded:
            kept &= states[1:, MODIFIED] == states[:-1, MODIFIED]
        added[1:] -= states[:-1, ROWS] * kept
        times, rows = states[:, MODIFIED], np.maximum(added, 0)
    after = times > first_read
    return times[after], rows[after]


def _last_of_each_shard(table: TableHistory) -> States:
    assert table.slices
    states = table.slices.states[table.slices.states[:, CREATED] > 0]
    latest: States = states[::-1][np.unique(states[::-1, SLICE], return_index=True)[1]]
    return latest
