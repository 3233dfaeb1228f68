"""Tries our permissions without changing anything. Each says what it found, or raises."""

from collections.abc import Callable
from datetime import datetime, timedelta

from airflow_bqmeta.bigquery.catalog import tables_sql
from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import emulator_host
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import list_jobs
from airflow_bqmeta.bigquery.jobs_view import read_lineage
from airflow_bqmeta.bigquery.partitions import read_partitions
from airflow_bqmeta.bigquery.schemas import query_columns
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period


def whose_credentials(bigquery: BigQuery) -> str:
    try:
        next(bigquery.listing(TableRef(bigquery.connection.project), page_size=1))
    except BigQueryError as error:
        if not (error.is_denied or error.is_missing):  # those show that we were recognised
            raise
    if host := emulator_host():
        return f"anonymous, against the emulator at {host}"
    account = getattr(bigquery.connection.credentials, "service_account_email", None)
    return f"accepted, for {account}" if account else "accepted"


def read_metadata(bigquery: BigQuery, table: TableRef) -> str:
    next(bigquery.listing(table._replace(table="*"), page_size=1))
    bigquery.find(table)
    return "can list tables and read their metadata"


def _location(bigquery: BigQuery, table: TableRef) -> str:
    return str(bigquery.get(table._replace(table="*")).get("location", "US"))


def _fast_route(bigquery: BigQuery, table: TableRef) -> str:
    list(bigquery.query(tables_sql([table]), _location(bigquery, table), depth=0, days=[]))
    return "can read a hundred datasets in one request"


def _columns(bigquery: BigQuery, table: TableRef) -> str:
    list(query_columns(bigquery, _location(bigquery, table), [table]))
    return "can read a region's schemas in one request"


def _partitions(bigquery: BigQuery, table: TableRef) -> str:
    read_partitions(bigquery, {table: (Period.DAY, 0)}, _location(bigquery, table))
    return "can read partitions"


# Each with the permission that it usually lacks, and what is lost without it.
OPTIONAL_QUERIES: tuple[tuple[str, Callable[[BigQuery, TableRef], str], str, str], ...] = (
    ("fast route", _fast_route, "bigquery.tables.getData", "each table costs a request"),
    ("schemas", _columns, "bigquery.tables.list", "each changed table's schema costs a request"),
    ("partitions", _partitions, "bigquery.tables.get", "new tables learn nothing from partitions"),
)


def see_all_jobs(bigquery: BigQuery, table: TableRef, now: datetime, *, can_query: bool) -> str:
    """A listing gives the lack away only when it holds someone else's job; the view always does."""
    next(list_jobs(bigquery, table.project, now - timedelta(days=7)))
    if can_query:
        read_lineage(bigquery, table.project, _location(bigquery, table), now, now)
    return "can see every user's jobs"
