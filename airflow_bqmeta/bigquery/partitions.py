"""Reads PARTITIONS: a table's partitions, and when a table's data was last written."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import starmap
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.bigquery.client import BigQuery, sql_name
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import SliceState
from airflow_bqmeta.model.time import from_millis


class PartitionList(NamedTuple):
    """Of one table's dated partitions."""

    rows: int  # in them all
    states: dict[int, SliceState]  # those written since the time that was asked for, by number


def read_partitions(
    bigquery: BigQuery, tables: Mapping[TableRef, tuple[Period, int]], location: str | None
) -> dict[TableRef, PartitionList]:
    """One query for tables of one location, each with the time from which its writes are wanted."""
    datasets: dict[TableRef, dict[str, int]] = defaultdict(dict)
    for ref, (_, since) in tables.items():
        datasets[ref._replace(table="*")][ref.table] = since
    sql = "\nUNION ALL ".join(
        f"""\
SELECT {place} AS source, table_name, SUM(total_rows) AS row_total,
  STRING_AGG(IF(UNIX_SECONDS(last_modified_time) >= {min(own.values())}, CONCAT(partition_id, ',',
    CAST(total_rows AS STRING), ',', CAST(IFNULL(total_logical_bytes, 0) AS STRING), ',',
    CAST(UNIX_SECONDS(last_modified_time) AS STRING)), NULL), ',') AS packed
FROM {_view_of(dataset)}
WHERE table_name IN ({_literals(own)}) AND REGEXP_CONTAINS(partition_id, r'^[0-9]{{4,10}}$')
GROUP BY table_name"""
        for place, (dataset, own) in enumerate(datasets.items())
    )
    places, found = list(datasets), dict.fromkeys(tables, PartitionList(0, {}))
    for source, name, rows, packed in bigquery.query(sql, location):
        ref = places[int(source)]._replace(table=name)
        period, cells = (
            tables[ref][0],
            np.fromstring(packed or "", np.int64, sep=",").reshape(-1, 4),
        )
        numbers, states = (
            period.numbers(cells[:, 0]).tolist(),
            starmap(SliceState, cells[:, 1:].tolist()),
        )
        found[ref] = PartitionList(int(rows or 0), dict(zip(numbers, states, strict=True)))
    return found


def _view_of(dataset: TableRef) -> str:
    return sql_name(dataset).replace(".*`", "`.INFORMATION_SCHEMA.PARTITIONS")


def _literals(tables: Iterable[str]) -> str:
    """Only a filter with literal names is known to keep a query under the limit on tables."""
    return ", ".join(json.dumps(table, ensure_ascii=False) for table in tables)


def read_data_times(
    bigquery: BigQuery, dataset: TableRef, tables: Sequence[str], location: str | None
) -> dict[str, datetime]:
    """An edit of a table does not move these times. A table with no partitions has a row too."""
    sql = f"""\
SELECT table_name, UNIX_MILLIS(MAX(last_modified_time))
FROM {_view_of(dataset)}
WHERE table_name IN ({_literals(tables)})
GROUP BY table_name"""
    return {name: from_millis(millis) for name, millis in bigquery.query(sql, location) if millis}
