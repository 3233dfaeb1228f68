"""Reads the definitions of views, and the refreshes of materialized ones, a region at a time."""

from collections.abc import Iterator, Sequence

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.schemas import query_region
from airflow_bqmeta.bigquery.tables import refresh_error
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.views import Refresh

_DEFINITIONS = """\
SELECT table_schema, table_name, view_definition
FROM {region}.INFORMATION_SCHEMA.VIEWS
WHERE CONCAT(table_schema, '.', table_name) IN UNNEST(@tables)"""
_REFRESHES = """\
SELECT table_schema, table_name, UNIX_SECONDS(IFNULL(refresh_watermark, last_refresh_time)),
  last_refresh_status.reason, last_refresh_status.message
FROM {region}.INFORMATION_SCHEMA.MATERIALIZED_VIEWS
WHERE CONCAT(table_schema, '.', table_name) IN UNNEST(@tables)"""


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
        yield ref, Refresh(int(at) if at else None, refresh_error(reason, message))
