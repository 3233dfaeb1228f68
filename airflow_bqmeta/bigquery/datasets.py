"""Lists a project's datasets, and reads their settings."""

from contextlib import suppress
from dataclasses import replace

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.tables import takes_changes, unreadable
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Snapshot

WEEK_HOURS = 168
_EXTERNAL = ("EXTERNAL", "BIGLAKE_ICEBERG", "BIGLAKE_HIVE")  # types of dataset


def list_datasets(bigquery: BigQuery, project: str) -> tuple[list[Snapshot], list[str]]:
    """The datasets that we may see, as yet unread, and the locations that did not answer."""
    found: list[Snapshot] = []
    unreachable = set()
    for page in bigquery.listing(TableRef(project)):
        unreachable.update(page.get("unreachable", ()))
        found += (_unread(project, item) for item in page.get("datasets", ()))
    return found, sorted(unreachable)


def probe_dataset(bigquery: BigQuery, ref: TableRef) -> Snapshot:
    """Ask for one dataset, since a listing hides both those that are gone and those denied."""
    try:
        resource = bigquery.find(TableRef(ref.project, ref.dataset))
    except BigQueryError as error:
        return unreadable(Snapshot(ref.project, ref.dataset), error, "bigquery.datasets.get")
    if resource is None:
        return Snapshot(ref.project, ref.dataset, gone=True)
    return replace(_unread(ref.project, resource), dataset=ref.dataset)  # as it was asked


def _unread(project: str, resource: Json) -> Snapshot:
    name, kind = resource["datasetReference"]["datasetId"], resource.get("type")
    return Snapshot(
        project,
        name,
        resource.get("location"),
        is_linked=kind == "LINKED",
        is_external=kind in _EXTERNAL,
    )


def time_travel_hours(bigquery: BigQuery, dataset: TableRef) -> int | None:
    """None if it cannot be read. A dataset that sets none has seven days."""
    resource = _if_readable(bigquery, dataset)
    return int(resource.get("maxTimeTravelHours") or WEEK_HOURS) if resource else None


def hours_to_copy(bigquery: BigQuery, ref: TableRef) -> int:
    """How far back a dataset or a table lets a copy reach: a week, unless it shows otherwise."""
    resource = _if_readable(bigquery, ref)
    is_read_only = resource.get("type") in ("LINKED", *_EXTERNAL)
    is_iceberg = "biglakeConfiguration" in resource or resource.get("managedTableType") == "BIGLAKE"
    if is_read_only or is_iceberg or takes_changes(resource):
        return 0
    return int(resource.get("maxTimeTravelHours") or WEEK_HOURS)


def _if_readable(bigquery: BigQuery, ref: TableRef) -> Json:
    with suppress(BigQueryError):
        return bigquery.find(ref) or {}
    return {}
