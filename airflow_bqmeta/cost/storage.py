"""An estimate of logical storage and its price, from the sizes that the snapshots saw."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from airflow_bqmeta.cost.forecast import (
    HORIZON_MONTHS,
    LEAST_DAYS,
    LONG_TERM_DAYS,
    TWO_MONTHS,
    WINDOWS,
    Floats,
    Forecast,
    Series,
    outlook,
)
from airflow_bqmeta.cost.notable import Grower, NotableTables
from airflow_bqmeta.cost.queries import known_projects, unqueried
from airflow_bqmeta.cost.tables import loaded_rows, made_at, seen_states, series_of, unwritten_bytes
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.history import HISTORY_DAYS, DatasetHistory, TableHistory
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.regrouping import regrouped
from airflow_bqmeta.model.snapshots import TABLE
from airflow_bqmeta.model.states import MODIFIED, ROWS, SEEN, SIZE, States
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.model.wording import count, listed, size_change, size_text
from airflow_bqmeta.policy.policy import Prices

GIB = 2**30
GROWTH_DAYS = 30
LARGE_BYTES = GIB
_BASIS = (
    "An estimate of logical storage in the datasets that the policy reads, at ${0.active:g} per "
    "GiB and month, or ${0.long_term:g} after 90 days with no write. A clone may count in "
    "full, so the bill may be lower."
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
    loaded: Counter[str] = field(default_factory=Counter)  # rows, by month


class StorageTotals:
    """Takes the datasets one at a time, and keeps only their sums and the notable tables."""

    def __init__(self, now: datetime, calendar: Calendar, prices: Prices) -> None:
        self._calendar, self._prices = calendar, prices
        today = calendar.day_of(now)
        self._days = [today - timedelta(days=back) for back in range(HISTORY_DAYS, -1, -1)]
        self._ends = np.array([to_seconds(calendar.at(d + timedelta(days=1))) for d in self._days])
        self._datasets: list[_Dataset] = []
        self._forecast = Forecast()
        self._notable = NotableTables()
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
        tables = {n: t for n, t in history.tables.items() if _is_stored(t) and len(seen_states(t))}
        for copy in (tables.pop(name) for name in history.facts.copies if name in tables):
            self._copied += 0 if copy.gone_at else int(seen_states(copy)[-1, SIZE])
        read_days = np.unique(self._day_of(times))
        first, last = int(read_days[0]), int(read_days[-1])
        made = min(map(made_at, tables.values()), default=0)
        made_day = min(int(self._day_of(made)), first)
        dataset = _Dataset(name, np.zeros(len(self._days)), first, last, made_day)
        sizes = {table_id: self._sizes_of(table, read_days) for table_id, table in tables.items()}
        dataset.sizes[first : last + 1] = sum(sizes.values())
        now, unqueried = int(times[-1]), self._unqueried_in(history, jobs or JobLog())
        staying, turnover = series_of(tables, sizes, now)
        for series in filter(None, (*staying.values(), turnover)):
            self._forecast.add(series)
        for table_id, table in tables.items():
            if table.gone_at is None:
                entry = self._add_table(dataset, table, f"{name}.{table_id}", now)
                if table_id not in excluded and entry["bytes"]:
                    self._list(entry, dataset, staying.get(table_id))
                    if table_id in unqueried and entry["bytes"] >= LARGE_BYTES:
                        self._notable.unqueried.append(entry)
        loaded = np.zeros(len(self._days) + 1)
        for table_id, table in regrouped(tables).items():
            at, rows = loaded_rows(table, int(times[0]), table_id in reloaded)
            loaded += np.bincount(self._ends.searchsorted(at, "right"), rows, len(loaded))
        # A dataset that is newly watched is no growth, but one that is newly made is.
        dataset.sizes[made_day:first] = dataset.sizes[first]
        dataset.sizes[last:] = dataset.sizes[last]
        for day, rows in zip(self._days[first:], loaded[first:].tolist(), strict=False):
            dataset.loaded[day.isoformat()[:7]] += int(rows)
        self._datasets.append(dataset)
        self._notable.trim()

    def _unqueried_in(self, history: DatasetHistory, jobs: JobLog) -> set[str]:
        if not (projects := known_projects(history, jobs)):
            return set()
        self._queries_of |= projects
        return set(unqueried(history, jobs))

    def _day_of(self, seconds: Any) -> Any:
        return self._ends[:-1].searchsorted(seconds, "right")

    def _sizes_of(self, table: TableHistory, read_days: States) -> Floats:
        """At the end of each day, from its dataset's first read to the last."""
        states, days = seen_states(table), np.arange(read_days[0], read_days[-1] + 1)
        read = np.append(0, states[:, SIZE])[states[:, SEEN].searchsorted(self._ends[read_days])]
        sizes: Floats = np.interp(days, read_days, read)  # or a gap in the snapshots ends in a jump
        sizes[days < self._day_of(states[0, SEEN])] = 0
        if table.gone_at is not None:
            sizes[days >= self._day_of(table.gone_at)] = 0
        return sizes

    def _add_table(self, dataset: _Dataset, table: TableHistory, name: str, now: int) -> Json:
        rows, size, written = seen_states(table)[-1, [ROWS, SIZE, MODIFIED]].tolist()
        long_term = unwritten_bytes(table, now - LONG_TERM_DAYS * DAY)
        self._unsized += bool(rows and not size)
        dataset.tables += 1
        dataset.long_term += long_term
        entry = {"table": name, "bytes": size, "usd_a_month": self._usd(size, long_term)}
        if long_term == size >= LARGE_BYTES:
            entry["last_modified"] = self._calendar.local(from_seconds(written)).isoformat()
        return entry

    def _list(self, entry: Json, dataset: _Dataset, series: Series | None) -> None:
        """A short-lived table has no `series` here, and is not among the growers."""
        self._notable.largest.append(entry)
        if "last_modified" in entry:
            self._notable.idle.append(entry)
        elif series:
            start = dataset.last_day - GROWTH_DAYS
            growth = entry["bytes"] - int(series.sizes[max(start - dataset.first_day, 0)])
            self._notable.growers.append(Grower(entry, growth, dataset.made_day))
            if dataset.made_day > start:
                whole = Grower(entry, entry["bytes"], dataset.made_day)
                self._notable.in_new_datasets.append(whole)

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
        is_unsized = bool(self._unsized and not sizes[-1])
        forecasts = [] if is_unsized or len(days) < LEAST_DAYS else self._forecasts(totals)
        return {
            "basis": _BASIS.format(self._prices),
            "notes": list(self._notes(forecasts, len(sizes), is_unsized=is_unsized)),
            "prices": {"active": self._prices.active, "long_term": self._prices.long_term},
            "first_day": days[0].isoformat(),
            "last_day": days[-1].isoformat(),
            **(dict.fromkeys(totals) if is_unsized else totals),
            "growth_days": growth_days,
            "forecast": forecasts,
            "forecast_basis": self._forecast_basis(len(days) - 1) if forecasts else None,
            "forecast_needs_days": max(LEAST_DAYS - len(sizes), 0),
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
            **self._notable.to_json(first),
            "query_projects": sorted(self._queries_of),
            "rows_loaded": self._months(days),
        }

    def _forecasts(self, totals: Json) -> list[Json]:
        sizes = totals["bytes"] + self._forecast.growth
        prices = np.vectorize(self._usd)(sizes, (sizes - self._forecast.active).clip(0))
        size = outlook(totals["bytes"], sizes).astype(np.int64).tolist()
        usd = outlook(totals["usd_a_month"], prices).round(8).tolist()
        return [
            {"months": months, "bytes": _named(size[n]), "usd_a_month": _named(usd[n])}
            for n, months in enumerate(HORIZON_MONTHS)
        ]

    def _forecast_basis(self, days: int) -> str:
        paces = {min(n, days): pace for n, pace in zip(WINDOWS, self._forecast.paces, strict=True)}
        seen = ", ".join(f"{n} days ({size_change(pace)})" for n, pace in paces.items())
        basis = f"The range holds the daily growth of the last {seen}."
        if days < TWO_MONTHS:
            basis += " It also has room for monthly loads or deletions, until two months are seen."
        return basis

    def _notes(self, forecasts: list[Json], days: int, *, is_unsized: bool) -> Iterator[str]:
        if self._unread:
            yield (
                f"{count(len(self._unread), 'dataset')} could not be read: "
                f"{listed(sorted(self._unread))}. Each counts as it was last seen, if it ever was."
            )
        first = min(d.first_day for d in self._datasets)
        if late := sorted(d.name for d in self._datasets if max(d.made_day, first) < d.first_day):
            yield (
                f"The snapshots of {listed(late)} began later than the others. Growth from before "
                "then is not known, and is not counted."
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
        if days < LEAST_DAYS and not is_unsized:
            yield f"A forecast needs {count(LEAST_DAYS - days, 'more day')} of snapshots."
        large = forecasts[0]["bytes"]["likely"] / 10 if forecasts else np.inf
        if (ended := self._forecast.ended_jumps) > large:
            yield f"Single large loads added {size_text(ended)}, and are not expected again."
        if (latest := self._forecast.open_jumps) > large:
            yield (
                f"A jump in the last days added {size_text(latest)}. It is too soon to tell "
                "whether it will go on, so only the forecast's range holds it."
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


def _named(figures: list[float]) -> Json:
    return dict(zip(("low", "likely", "high"), figures, strict=True))
