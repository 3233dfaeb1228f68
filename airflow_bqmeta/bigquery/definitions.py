"""Reads what defines a table or a view now: its columns, its SQL and its last refresh."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.errors import BigQueryError, error_text
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.schemas import Columns, columns_of_ddl, columns_of_fields
from airflow_bqmeta.model.views import Refresh
from airflow_bqmeta.policy.values import parse_project

NAMES_PER_QUERY = 20_000  # keeps a request well under BigQuery's 10 MB

# A region's views may still show a dataset that was deleted, beside a new one of its name. So a
# table that comes twice is left out, and `tables.get` reads it.
_COLUMNS = """\
SELECT table_schema, table_name, STRING_AGG(
  CONCAT('`', column_name, '` ', data_type, IF(is_nullable = 'NO', ' NOT NULL', '')),
  ', ' ORDER BY ordinal_position) AS column_list
FROM {region}.INFORMATION_SCHEMA.COLUMNS
WHERE ordinal_position IS NOT NULL AND CONCAT(table_schema, '.', table_name) IN UNNEST(@tables)
GROUP BY table_schema, table_name
HAVING COUNT(*) = COUNT(DISTINCT ordinal_position)"""

_DEFINITIONS = """\
SELECT table_schema, table_name, MAX(view_definition)
FROM {region}.INFORMATION_SCHEMA.VIEWS
WHERE CONCAT(table_schema, '.', table_name) IN UNNEST(@tables)
GROUP BY table_schema, table_name HAVING COUNT(*) = 1"""
_REFRESHES = """\
SELECT table_schema, table_name, MAX(UNIX_SECONDS(IFNULL(refresh_watermark, last_refresh_time))),
  MAX(last_refresh_status.reason), MAX(last_refresh_status.message)
FROM {region}.INFORMATION_SCHEMA.MATERIALIZED_VIEWS
WHERE CONCAT(table_schema, '.', table_name) IN UNNEST(@tables)
GROUP BY table_schema, table_name HAVING COUNT(*) = 1"""


def query_region(
    bigquery: BigQuery, template: str, location: str, tables: Sequence[TableRef]
) -> Iterator[tuple[TableRef, list[Any]]]:
    """One query for tables of one project, which needs metadata permissions on all of it."""
    project, region = tables[0].project, re.sub("[^a-z0-9-]", "", location.lower())
    sql = template.format(region=f"`{parse_project(project)}`.`region-{region}`")
    for start in range(0, len(tables), NAMES_PER_QUERY):
        names = [f"{ref.dataset}.{ref.table}" for ref in tables[start : start + NAMES_PER_QUERY]]
        for dataset, table, *cells in bigquery.query(sql, location, tables=names):
            yield TableRef(project, dataset, table), cells


def query_columns(
    bigquery: BigQuery, location: str, tables: Sequence[TableRef]
) -> Iterator[tuple[TableRef, Columns]]:
    rows = query_region(bigquery, _COLUMNS, location, tables)
    return ((ref, columns_of_ddl(column_list)) for ref, (column_list,) in rows)


def get_columns(bigquery: BigQuery, tables: Sequence[TableRef]) -> list[Columns | BigQueryError]:
    """One request for each table. A table that is gone has no columns."""

    def get(ref: TableRef) -> Columns | BigQueryError:
        try:
            resource = bigquery.find(ref) or {}
        except BigQueryError as error:
            return error
        return columns_of_fields(resource.get("schema", {}).get("fields", ()))

    return bigquery.map(get, tables)


def query_definitions(
    bigquery: BigQuery, location: str, views: Sequence[TableRef]
) -> Iterator[tuple[TableRef, str]]:
    """Of views in one project. A materialized view is not among them."""
    rows = query_region(bigquery, _DEFINITIONS, location, views)
    return ((ref, sql) for ref, (sql,) in rows if sql)


def query_refreshes(
    bigquery: BigQuery, location: str, views: Sequence[TableRef]
) -> Iterator[tuple[TableRef, Refresh]]:
    for ref, (at, reason, message) in query_region(bigquery, _REFRESHES, location, views):
        yield ref, Refresh(int(at) if at else None, error_text(reason, message))
