"""Reads table metadata: from `__TABLES__`, or by the documented API where that fails."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from airflow_bqmeta.bigquery.client import BigQuery, sql_name
from airflow_bqmeta.bigquery.errors import QUEUED, BigQueryError
from airflow_bqmeta.bigquery.tables import read_by_api
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import MOST_SHARDS_BY_API, RECENT_SHARDS, SHARD_SUFFIX, stored_name
from airflow_bqmeta.model.snapshots import LEGACY_TYPES, Snapshot, TableState, fold
from airflow_bqmeta.model.time import from_millis

log = logging.getLogger(__name__)

CHUNK = 100  # datasets in one query; BigQuery allows 1,000, but refuses long unions sooner
QUERY_THREADS = 4
SHARD_DAY_SQL = f"SAFE.PARSE_DATE('%Y%m%d', REGEXP_EXTRACT(table_id, r'{SHARD_SUFFIX}'))"
FAMILY_SQL = "CONCAT(SUBSTR(table_id, 1, LENGTH(table_id) - 8), '*')"
_ONE_DATASETS_FAULT = {"accessDenied", "notFound", "resourcesExceeded", "invalidQuery", "invalid"}


class Catalog:
    def __init__(self, bigquery: BigQuery, *, use_api: bool, shard_days: Collection[int]) -> None:
        self._bigquery, self._shard_days = bigquery, shard_days
        self._use_api = use_api

    def read(
        self,
        datasets: Iterable[Snapshot],
        *,
        depth: int = RECENT_SHARDS,
        wants: Callable[[TableRef], bool] = lambda ref: True,
        done: Callable[[int], None] = lambda count: None,
    ) -> list[Snapshot]:
        """Read each dataset, with the `depth` newest shards of each family and the due ones.

        A table that `wants` rejects may be left out, where it would cost a request.
        """
        snapshots, rest, by_location = [], [], defaultdict(list)
        for dataset in datasets:
            if dataset.error or dataset.gone:
                snapshots.append(dataset)
            elif dataset.is_external:  # it has no `__TABLES__`, and would fail the whole union
                rest.append(dataset)
            else:
                by_location[dataset.location].append(dataset)
        chunks = [
            group[start : start + CHUNK]
            for group in by_location.values()
            for start in range(0, len(group), CHUNK)
        ]

        def query(chunk: list[Snapshot]) -> list[Snapshot]:
            found = self._query_around_faults(chunk, depth)
            done(len(found))
            return found

        queried = {r.ref: r for rs in self._bigquery.map(query, chunks, QUERY_THREADS) for r in rs}
        rest += [dataset for chunk in chunks for dataset in chunk if dataset.ref not in queried]
        by_api = read_by_api(
            self._bigquery, rest, min(depth, MOST_SHARDS_BY_API), self._shard_days, wants
        )
        done(len(rest) + len(snapshots))
        return [*snapshots, *queried.values(), *by_api]

    def _query_around_faults(
        self, chunk: Sequence[Snapshot], depth: int, *, peeled: bool = False
    ) -> list[Snapshot]:
        """The datasets of the chunk that `__TABLES__` can serve."""
        if self._use_api or not chunk:
            return []
        try:
            return self._query(chunk, depth)
        except BigQueryError as error:
            log.debug("__TABLES__ failed for %d datasets: %s", len(chunk), error)
            fault = error
        if fault.permission == "bigquery.jobs.create" or fault.reason == QUEUED:
            self._use_api = True
        if len(chunk) == 1 or fault.reason not in _ONE_DATASETS_FAULT:
            return []
        others = [dataset for dataset in chunk if not _is_named(dataset, fault.detail)]
        if len(others) == len(chunk) - 1 and not peeled:
            return self._query_around_faults(others, depth, peeled=True)
        if fault.is_denied and peeled and self._is_all_denied(chunk, depth):
            return []
        size = -(-len(chunk) // 4)
        parts = (chunk[start : start + size] for start in range(0, len(chunk), size))
        return [snapshot for part in parts for snapshot in self._query_around_faults(part, depth)]

    def _is_all_denied(self, chunk: Sequence[Snapshot], depth: int) -> bool:
        """With metadata permissions only, splitting would cost a denied query for each dataset."""
        samples = [chunk[len(chunk) * quarter // 4] for quarter in (1, 2, 3)]
        is_large = len(chunk) > len(samples)
        return is_large and not any(self._query_around_faults([one], depth) for one in samples)

    def _query(self, chunk: Sequence[Snapshot], depth: int) -> list[Snapshot]:
        days = sorted(map(Period.DAY.id, self._shard_days))
        sql = tables_sql([dataset.ref for dataset in chunk])
        states: list[list[TableState]] = [[] for _ in chunk]
        totals: list[dict[str, list[int]]] = [{} for _ in chunk]
        for row in self._bigquery.query(sql, chunk[0].location, depth=depth, days=days):
            source, table_id, created, modified, rows, size, kind, family = row
            times = from_millis(created), from_millis(modified or created)
            kind = LEGACY_TYPES.get(kind, "MODEL")
            state = TableState(table_id, *times, int(rows or 0), int(size or 0), kind)
            states[int(source)].append(state)
            if family:
                totals[int(source)][stored_name(table_id)] = [*map(int, family.split(","))]
        snapshots = []
        for dataset, found, sums in zip(chunk, states, totals, strict=True):
            snapshot = fold(dataset.project, dataset.dataset, found)
            snapshot.location, snapshot.is_linked = dataset.location, dataset.is_linked
            for name, family in snapshot.families.items():
                family.shard_count, family.rows, family.size = sums[name]
                family.depth = depth
            snapshots.append(snapshot)
        return snapshots


def _is_named(dataset: Snapshot, message: str) -> bool:
    name = rf"{re.escape(dataset.project)}[:.]{re.escape(dataset.dataset)}\b"
    return re.search(name, message) is not None


def tables_sql(datasets: Sequence[TableRef]) -> str:
    """Plain tables, and of each family the newest and due shards, which carry its totals."""
    union = "\n  UNION ALL ".join(
        f"SELECT {i} AS source, table_id, creation_time, last_modified_time, row_count, "
        f"size_bytes, type FROM {sql_name(ref._replace(table='__TABLES__'))}"
        for i, ref in enumerate(datasets)
    )
    return f"""\
WITH listed AS (
  {union}
), named AS (
  SELECT *, IF({SHARD_DAY_SQL} IS NULL, table_id, {FAMILY_SQL}) AS name FROM listed
), ranked AS (
  SELECT *,
    ROW_NUMBER() OVER (PARTITION BY source, name ORDER BY table_id DESC) AS place,
    COUNT(*) OVER (PARTITION BY source, name) AS shard_count,
    SUM(IFNULL(row_count, 0)) OVER (PARTITION BY source, name) AS family_rows,
    SUM(IFNULL(size_bytes, 0)) OVER (PARTITION BY source, name) AS family_bytes
  FROM named
)
SELECT source, table_id, creation_time, last_modified_time, row_count, size_bytes, type,
  IF(name != table_id AND place = 1, CONCAT(CAST(shard_count AS STRING), ',',
    CAST(family_rows AS STRING), ',', CAST(family_bytes AS STRING)), NULL) AS family_totals
FROM ranked
WHERE place <= @depth OR RIGHT(table_id, 8) IN UNNEST(@days)"""
