"""Reads the history beyond a run's window: its snapshots, oldest first."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any

from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.model.jobs import Job, Span
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import is_family, period_of, shard_name
from airflow_bqmeta.model.slices import Partitioning, SliceReading, SliceState
from airflow_bqmeta.model.snapshots import (
    TABLE,
    DatasetFacts,
    Family,
    Snapshot,
    SnapshotSet,
    TableState,
)
from airflow_bqmeta.model.time import EPOCH, from_micros, to_seconds
from airflow_bqmeta.model.views import ViewRecord
from airflow_bqmeta.store.facts import (
    DETAIL_SQL,
    JOB,
    JOBS_READ,
    PARTITIONING,
    SCHEMA,
    VIEW,
    passed_over,
    schema_of,
)
from airflow_bqmeta.store.jobs import JOB_SQL, job_from, span_from
from airflow_bqmeta.store.snapshots import ROWS_SQL, WRITTEN_SQL, SnapshotsTable

ROWS_PER_QUERY = 500_000  # BigQuery sorts a result on one worker


def read_snapshots(
    table: SnapshotsTable, projects: Sequence[str]
) -> tuple[Iterator[SnapshotSet], int]:
    """Of a table that exists. It also gives their number."""
    sql = f"""\
SELECT UNIX_DATE(DATE(snapshot_at, 'UTC')) AS day_number, COUNT(*) AS row_total,
  COUNT(DISTINCT snapshot_at) AS snapshot_total
FROM {sql_name(table.ref)}
WHERE project_id IN UNNEST(@projects)
GROUP BY day_number ORDER BY day_number"""
    rows = table.bigquery.query(sql, table.location, projects=list(projects))
    days = [[*map(int, row)] for row in rows]
    return _snapshots(table, projects, days), sum(total for *_, total in days)


def _snapshots(
    table: SnapshotsTable, projects: Sequence[str], days: list[list[int]]
) -> Iterator[SnapshotSet]:
    sql = f"""\
SELECT UNIX_MICROS(snapshot_at) AS micros, project_id, dataset_id, kind, table_id,
  IF(kind = 'slice', slice_id, IFNULL(fact, table_type)) AS what,
  IF(kind IN ('table', 'inferred', 'slice'), CONCAT(
    CAST(IFNULL(UNIX_MICROS(creation_time), 0) AS STRING), ',',
    CAST(UNIX_MICROS({WRITTEN_SQL}) AS STRING), ',',
    CAST({ROWS_SQL} AS STRING), ',', CAST(IFNULL(size_bytes, 0) AS STRING), ',',
    CAST(IFNULL(UNIX_MICROS(expiration_time), 0) AS STRING), ',',
    CAST(IFNULL(shard_count, 0) AS STRING)),
    IF(fact IN ('{JOB}', '{JOBS_READ}'), {JOB_SQL}, {DETAIL_SQL})) AS said
FROM {table.rows_sql}
WHERE project_id IN UNNEST(@projects) AND snapshot_at >= @first AND snapshot_at < @stop
ORDER BY micros, project_id, dataset_id, IFNULL(table_id, ''), kind DESC,
  last_modified_time, creation_time"""
    replicas: dict[TableRef, _Replica] = defaultdict(_Replica)
    for first, stop in _stretches(days):
        rows = table.bigquery.query(
            sql, table.location, first=first, stop=stop, projects=list(projects)
        )
        for micros, own in groupby(rows, itemgetter(0)):
            jobs: list[Job] = []
            spans: dict[tuple[str, str], Span] = {}
            snapshots = [
                replicas[TableRef(*place)].apply(Snapshot(*place), news)
                for place, news in groupby(_without_jobs(own, jobs, spans), itemgetter(1, 2))
            ]
            yield SnapshotSet(from_micros(micros), snapshots, False, jobs, spans)


def _without_jobs(
    rows: Iterable[list[Any]], jobs: list[Job], spans: dict[tuple[str, str], Span]
) -> Iterator[list[Any]]:
    for row in rows:
        _, project, dataset, kind, name, what, said = row
        if kind != "fact" or what not in (JOB, JOBS_READ):
            yield row
            continue
        with passed_over([], ""):
            if what == JOB:
                jobs.append(job_from(TableRef(project, dataset, name), said))
            else:
                spans[project, name] = span_from(said)[1]


def _stretches(days: list[list[int]]) -> Iterator[tuple[datetime, datetime]]:
    first, total = None, 0
    for day, rows, _ in days:
        first, total = day if first is None else first, total + rows
        if total >= ROWS_PER_QUERY or day == days[-1][0]:
            yield EPOCH + timedelta(days=first), EPOCH + timedelta(days=day + 1)
            first, total = None, 0


class _Replica:
    """One dataset, kept up to date with what each snapshot added to its history."""

    def __init__(self) -> None:
        self._tables: dict[str, tuple[TableState, int]] = {}  # each with its number of shards
        self._shards: dict[str, dict[int, TableState]] = defaultdict(dict)
        self._changed_from: dict[str, int] = {}  # the oldest shard that the day has recorded

    def apply(self, snapshot: Snapshot, rows: Iterable[list[Any]]) -> Snapshot:
        partitions: dict[str, dict[int, SliceState]] = defaultdict(dict)
        for micros, _, _, kind, name, what, said in rows:  # a dataset's own row comes first
            with passed_over([], ""):
                if name is None:
                    self._take_own_row(snapshot, kind, json.loads(said or "null") or {})
                elif kind == "fact":
                    _take_fact(snapshot, name, what, int(micros) // 10**6, said, partitions[name])
                elif kind == "gone":
                    self._tables.pop(name, None)
                elif kind == "slice":
                    self._take_slice(name, what, said, partitions[name])
                elif kind == "inferred":
                    snapshot.earlier.setdefault(name, []).append(_state(name, what, said)[0])
                else:
                    self._tables[name] = _state(name, what, said)
        for name, (state, shard_count) in () if snapshot.error else self._tables.items():
            if not shard_count:
                snapshot.tables[name] = state
            elif shards := self._listed(name, shard_count):
                figures = shard_count, state.rows, state.size
                snapshot.families[name] = Family(*figures, shards, len(shards), period_of(name))
        return snapshot

    def _take_own_row(self, snapshot: Snapshot, kind: str, detail: dict[str, Any]) -> None:
        snapshot.gone, snapshot.listed = kind == "gone", snapshot.listed or kind == "full"
        if kind in ("full", "gone"):
            self._tables, self._changed_from = {}, {}
        if kind == "unreadable":
            snapshot.error = detail.get("problem") or "could not be read"
        if "dataset" in detail:
            snapshot.facts = DatasetFacts(**detail["dataset"])

    def _take_slice(
        self, name: str, slice_id: str, said: str, partitions: dict[int, SliceState]
    ) -> None:
        dated = Period.of_id(slice_id)
        if dated is None:
            return
        number, (state, _) = dated[0].number(dated[1]), _state(name, TABLE, said)
        if not is_family(name):
            partitions[number] = SliceState(state.rows, state.size, to_seconds(state.modified))
            return
        shards, has_creation = self._shards[name], not said.startswith("0,")
        known = shards.pop(number, None)
        if has_creation or state.rows:
            created = known.created if known and not has_creation else state.created
            kind = self._tables[name][0].type if name in self._tables else TABLE
            shards[number] = state._replace(
                table_id=shard_name(name, number), created=created, type=kind
            )
        else:  # the shard before it shows that this one is gone, and not only left out
            number = max((n for n in shards if n < number), default=number)
        self._changed_from[name] = min(number, self._changed_from.get(name, number))

    def _listed(self, name: str, shard_count: int) -> dict[int, TableState]:
        """Of a `YYYYMMDD` family, which a run reads only in part, just those that it needs."""
        shards = self._shards[name]
        numbers = sorted(shards)[-shard_count:]
        first = self._changed_from.get(name, 0) if name.endswith("*") else min(numbers, default=0)
        return {n: shards[n] for n in numbers if n >= min(first, numbers[-1])}


def _state(name: str, table_type: str | None, said: str) -> tuple[TableState, int]:
    created, written, rows, size, expires, shard_count = map(int, said.split(","))
    times = from_micros(created or written), from_micros(written)
    ends = from_micros(expires) if expires else None
    return TableState(name, *times, rows, size, table_type or TABLE, ends), shard_count


def _take_fact(
    snapshot: Snapshot, name: str, fact: str, at: int, said: str, partitions: dict[int, SliceState]
) -> None:
    detail = json.loads(said)
    if fact == SCHEMA and (schema := schema_of(at, detail)):
        snapshot.schemas[name] = schema
    elif fact == VIEW:
        snapshot.views[name] = ViewRecord.from_json(detail)
    elif fact == PARTITIONING and not is_family(name):
        modified = int(detail.get("modified", 0))
        snapshot.slices[name] = SliceReading(Partitioning.from_json(detail), partitions, modified)
