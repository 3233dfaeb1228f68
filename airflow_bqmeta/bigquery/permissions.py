"""Tries our permissions without changing anything. Each says what it found, or raises."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow_bqmeta.bigquery.catalog import tables_sql
from airflow_bqmeta.bigquery.client import JOB_LABELS, MAX_BYTES_BILLED, BigQuery, in_url
from airflow_bqmeta.bigquery.connection import emulator_host
from airflow_bqmeta.bigquery.definitions import query_columns, query_definitions, query_refreshes
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import list_jobs
from airflow_bqmeta.bigquery.jobs_view import finished_jobs, latest_loads
from airflow_bqmeta.bigquery.partitions import read_partitions
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.jobs import LOAD_WINDOW
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period

DATASETS_A_QUERY = 50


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


def billed_on_demand(bigquery: BigQuery, locations: Sequence[str]) -> str:
    """A project is assigned to a reservation in each location apart."""
    jobs = (query_statistics(bigquery, "SELECT 1 AS one", location) for location in locations)
    if reservations := [job["reservation_id"] for job in jobs if job.get("reservation_id")]:
        raise ServiceError(
            f"they run on the reservation {' and '.join(reservations)}. If it autoscales, a run "
            "that finds it idle can be billed for 50 slots and a minute. Set `job_project` to a "
            "project with no reservation, unless this one has baseline slots to spare"
        )
    return f"our queries in {', '.join(locations)} are billed on demand, by their bytes"


def query_statistics(bigquery: BigQuery, sql: str, location: str) -> Json:
    """Runs a query for its job's figures. One that the cache answers would have none."""
    path = f"/projects/{in_url(bigquery.connection.project)}"
    body = {"query": sql, "location": location, "labels": JOB_LABELS}
    body["maximumBytesBilled"] = str(MAX_BYTES_BILLED)

    def start() -> Json:
        seconds = bigquery.deadline.request_seconds()
        options = {"useLegacySql": False, "useQueryCache": False, "timeoutMs": int(seconds * 500)}
        return bigquery.connection.send(f"{path}/queries", {}, body | options, seconds)

    if not (reply := bigquery.retrying(start)).get("jobComplete"):
        raise ServiceError(f"a query in {location} had to wait, as on a reservation that is full")
    job = f"{path}/jobs/{in_url(reply['jobReference']['jobId'])}"
    statistics: Json = bigquery.get_directly(job, location=location)["statistics"]
    return statistics


class Sample(NamedTuple):
    """The tables of one project and location that a run would read."""

    location: str
    table: TableRef
    views: Sequence[TableRef] = ()
    partitioned: Sequence[TableRef] = ()
    datasets: Sequence[str] = ()


def _fast_route(bigquery: BigQuery, sample: Sample) -> str:
    list(bigquery.query(tables_sql([sample.table]), sample.location, depth=0, days=[]))
    return "can read a hundred datasets in one request"


def _columns(bigquery: BigQuery, sample: Sample) -> str:
    list(query_columns(bigquery, sample.location, [sample.table]))
    return "can read a region's schemas in one request"


def _partitions(bigquery: BigQuery, sample: Sample) -> str:
    """Permissions are given by dataset, so each dataset that has such a table is tried."""
    tables = {ref.dataset: ref for ref in sample.partitioned or [sample.table]}
    for start in range(0, len(refs := list(tables.values())), DATASETS_A_QUERY):
        asked = dict.fromkeys(refs[start : start + DATASETS_A_QUERY], (Period.DAY, 2**40))
        read_partitions(bigquery, asked, sample.location)
    return "can read partitions"


def _views(bigquery: BigQuery, sample: Sample) -> str:
    for query in (query_definitions, query_refreshes):
        list(query(bigquery, sample.location, sample.views or [sample.table]))
    return "can read a region's views in one request"


class OptionalQuery(NamedTuple):
    name: str
    attempt: Callable[[BigQuery, Sample], str]
    permission: str  # the one that it usually lacks
    without: str  # what is lost


PARTITIONS = OptionalQuery(
    "partitions", _partitions, "bigquery.tables.get", "only the totals of a table are checked"
)
OPTIONAL_QUERIES: tuple[OptionalQuery, ...] = (
    OptionalQuery(
        "fast route", _fast_route, "bigquery.tables.getData", "each table costs a request"
    ),
    OptionalQuery(
        "schemas", _columns, "bigquery.tables.list", "each changed table's schema costs a request"
    ),
    OptionalQuery(
        "definitions", _views, "bigquery.tables.list", "each changed view costs a request"
    ),
    PARTITIONS,
)


def see_all_jobs(
    bigquery: BigQuery, sample: Sample, now: datetime, *, can_query: bool, for_loads: bool
) -> str:
    """The view always shows a missing permission. A listing does only if it has another's job."""
    project, location = sample.table.project, sample.location
    unreachable = next(list_jobs(bigquery, project, now - LOAD_WINDOW, now)).unreachable
    if location.lower() in map(str.lower, unreachable):
        raise BigQueryError("unreachable", f"BigQuery could not list the jobs in {location}")
    if can_query:
        finished_jobs(bigquery, (project, location), now - timedelta(hours=1), now)
    if can_query and for_loads:
        list(latest_loads(bigquery, project, location, sample.datasets, now - LOAD_WINDOW, now))
    return "can see every user's jobs"
