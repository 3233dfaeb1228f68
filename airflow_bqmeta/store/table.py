"""Our own tables: made on first write, and written only by load jobs."""

from __future__ import annotations

import hashlib
import json
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import IO, TYPE_CHECKING, Any

from airflow_bqmeta.bigquery.client import JOB_LABELS, BigQuery, table_reference
from airflow_bqmeta.bigquery.errors import BigQueryError, translated
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import DAY, from_millis

if TYPE_CHECKING:
    from google.cloud.bigquery import Dataset, Table

log = logging.getLogger(__name__)

FORMAT = 2
FORMAT_LABEL = "bqmeta_format"
_MOST_SUFFIXES = 50
_POLL_SECONDS = (0.2, 5.0)  # the first wait for a load job, and the longest
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


@dataclass(frozen=True)
class Layout:
    name: str
    description: str
    columns: Mapping[str, str]  # name to type; `!` after a type marks a required column
    partitioning: tuple[str, str] | None = None  # the column, and DAY or MONTH
    clustering: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # the columns that a table lacks until it is migrated
    is_replaced: bool = False  # by each load; any other is only ever appended to

    def resource(self) -> Json:
        resource: Json = {"description": self.description, "schema": {"fields": self.schema()}}
        if self.partitioning:
            column, grain = self.partitioning
            resource["timePartitioning"] = {"type": grain, "field": column}
        return resource | (
            {"clustering": {"fields": [*self.clustering]}} if self.clustering else {}
        )

    def schema(self) -> list[Json]:
        return [
            {
                "name": name,
                "type": kind.rstrip("!"),
                "mode": "REQUIRED" if "!" in kind else "NULLABLE",
            }
            for name, kind in self.columns.items()
        ]


class RowBatch:
    """Rows on their way to one load job. They wait on disk once they are many."""

    def __init__(self, rows: Iterable[Mapping[str, Any]] = ()) -> None:
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(2**22, "r+b")  # noqa: SIM115
        self.digest = 0  # a sum, since threads and queries give the same rows in any order
        self.rows = self.size = 0
        self.kinds: set[str] = set()
        self._lock = threading.Lock()
        self.add(rows)

    def add(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with self._lock:
            for row in rows:
                line = f"{_to_json(row)}\n".encode()
                self.file.write(line)
                self.kinds.add(row["kind"])
                self.digest += int.from_bytes(hashlib.sha256(line).digest())
                self.rows, self.size = self.rows + 1, self.size + len(line)


class StoredTable:
    def __init__(self, bigquery: BigQuery, dataset: TableRef, layout: Layout) -> None:
        self.bigquery, self.layout = bigquery, layout
        self.ref = dataset._replace(table=layout.name)
        self._resource: Json | None = None
        self._asking = threading.Lock()
        self._may_expire = False  # if it is empty, the run that made it may have left an expiration

    def exists(self) -> bool:
        """Raises ServiceError for a table that this version must not read or write."""
        with self._asking:
            if self._resource is None and (resource := self.bigquery.find(self.ref)):
                self._resource = self._accepted(resource)
                self._may_expire = resource.get("numRows", "0") == "0"
        return self._resource is not None

    def assume_beside(self, other: StoredTable) -> None:
        """Saves a reader the request of `exists`. Its query fails if the table is not there."""
        self._resource = {"location": other.location, "schema": {"fields": self.layout.schema()}}

    @property
    def location(self) -> str | None:
        return self._resource.get("location") if self._resource else None

    @property
    def created(self) -> datetime | None:
        return from_millis(self._resource.get("creationTime", 0)) if self._resource else None

    @property
    def fields(self) -> list[Json]:
        return list((self._resource or {})["schema"]["fields"])

    @property
    def column_names(self) -> list[str]:
        return [field["name"] for field in self.fields]

    @property
    def modified(self) -> str | None:
        """Changes with each write."""
        return self._resource.get("lastModifiedTime") if self._resource else None

    @property
    def expires(self) -> datetime | None:
        millis = (self._resource or {}).get("expirationTime")
        return from_millis(millis) if millis else None

    @property
    def days_kept(self) -> float | None:
        """How many days its partitions are kept, or None if they do not expire."""
        millis = (self._resource or {}).get("timePartitioning", {}).get("expirationMs")
        return int(millis) / 1000 / DAY if millis else None

    def label(self, name: str) -> str | None:
        """Like the properties above, it is known once `exists` has been asked."""
        value: str | None = (self._resource or {}).get("labels", {}).get(name)
        return value

    def update(self, changes: Json) -> None:
        """Labels that `changes` does not name stay as they are."""
        assert self._resource
        labels = self._resource.get("labels", {}) | changes["labels"]
        self.patch(self.ref, changes | {"labels": labels})
        self._resource |= changes | {"labels": labels}

    def write(
        self, batch: RowBatch, location: Callable[[], str], *meanwhile: Callable[[], object]
    ) -> None:
        """Write all the rows or none, and never twice. `location` places a new dataset."""
        with batch.file:
            if batch.rows:
                if not self.exists():
                    self._create(location)
                elif self._resource and self._may_expire:
                    self._keep_for_ever(self.ref, self._resource)
                    self._may_expire = False
                self.bigquery.together(partial(self._load, batch), *meanwhile)

    def _accepted(self, resource: Json) -> Json:
        label = resource.get("labels", {}).get(FORMAT_LABEL)
        columns = {field["name"] for field in resource.get("schema", {}).get("fields", ())}
        if label not in (None, *map(str, range(1, FORMAT + 1))):
            raise ServiceError(
                f"{self.ref} has format {label}, and this version of bqmeta knows format {FORMAT}; "
                "upgrade airflow-provider-bqmeta"
            )
        if not columns.union(self.layout.added) >= self.layout.columns.keys():
            raise ServiceError(
                f"{self.ref} is not a table of bqmeta's; set `history` to another dataset"
            )
        return resource

    def _create(self, location: Callable[[], str]) -> None:
        from google.cloud.bigquery import Client, Dataset

        if self.bigquery.find(self.ref._replace(table="*")) is None:
            reference = {"projectId": self.ref.project, "datasetId": self.ref.dataset}
            body = {"datasetReference": reference, "location": location()}
            self._insert(Client.create_dataset, Dataset.from_api_repr(body))
        made = self.create_beside(self.layout.name, self.layout.resource())
        self._resource = self._accepted(made)

    def create_beside(self, name: str, body: Json) -> Json:
        """Make a table or view in our dataset, free of the dataset's default expiration."""
        from google.cloud.bigquery import Client

        ref = self.ref._replace(table=name)
        table = _table(ref, body | {"labels": {FORMAT_LABEL: str(FORMAT)}})
        made = self._insert(Client.create_table, table) or self.bigquery.get(ref)
        self._keep_for_ever(ref, made)
        return made

    def keep_view(self, name: str, description: str, sql: str) -> datetime | None:
        """Gives the time when it was made, if ours was there already."""
        ref, view = self.ref._replace(table=name), {"query": sql, "useLegacySql": False}
        found = self.bigquery.find(ref)
        if found is None:
            self.create_beside(name, {"description": description, "view": view})
        elif FORMAT_LABEL in found.get("labels", {}):
            if found["view"]["query"] != sql:  # as when the time zone has changed
                self.patch(ref, {"view": view})
            return from_millis(found["creationTime"])
        return None

    def patch(self, ref: TableRef, changes: Json) -> None:
        from google.cloud.bigquery import Client

        self.bigquery.call(Client.update_table, _table(ref, changes), list(changes))

    def _keep_for_ever(self, ref: TableRef, resource: Json) -> None:
        changes: Json = {"expirationTime": None} if resource.get("expirationTime") else {}
        if resource.get("timePartitioning", {}).get("expirationMs"):
            changes["timePartitioning"] = resource["timePartitioning"] | {"expirationMs": None}
        try:
            if changes and FORMAT_LABEL in resource.get("labels", {}):
                self.patch(ref, changes)
                resource.update(changes)
        except BigQueryError as error:
            if error.reason != "billingNotEnabled":
                raise
            log.warning("%s will expire, like everything in a project without billing.", ref)

    def _insert(self, create: Callable[..., Table | Dataset], new: Table | Dataset) -> Json:
        try:
            return self.bigquery.call(create, new).to_api_repr()
        except BigQueryError as error:
            if error.reason != "duplicate":  # another writer, or our own lost reply
                raise
            return {}

    def _load(self, batch: RowBatch) -> None:
        assert self._resource
        made = from_millis(self._resource.get("creationTime", 0))
        name = hashlib.sha256(f"{self.ref} {batch.digest}".encode()).hexdigest()[:40]
        suffix = 0  # a retry keeps it, and so finds the job whose reply was lost

        def attempt() -> None:
            nonlocal suffix
            while suffix < _MOST_SUFFIXES:
                job_id = f"bqmeta_{self.layout.name}_{name}_{suffix}"
                ours = self._submit(batch, job_id)
                job = self._wait(job_id)
                failure = job.error_result
                loaded_a_former_table = job.created < made
                if not failure and (ours or not loaded_a_former_table):
                    return
                suffix += 1
                if failure and ours:
                    raise BigQueryError.from_proto(failure)
            raise ServiceError(f"{_MOST_SUFFIXES} load jobs for the same rows of {self.ref} failed")

        self.bigquery.retrying(attempt)

    def _submit(self, batch: RowBatch, job_id: str) -> bool:
        """Whether this call made the job, rather than an earlier one with the same rows."""
        from google.cloud import bigquery

        config = bigquery.LoadJobConfig(
            source_format="NEWLINE_DELIMITED_JSON",
            write_disposition="WRITE_APPEND",
            create_disposition="CREATE_NEVER",
            labels=JOB_LABELS,
        )
        if self.layout.is_replaced:
            config.write_disposition, config.schema = "WRITE_TRUNCATE", self.layout.schema()
        try:
            with translated(), self.bigquery.connection.client() as client:
                client.load_table_from_file(
                    batch.file,
                    table_reference(self.ref),
                    rewind=True,
                    size=batch.size,
                    num_retries=0,
                    job_id=job_id,
                    location=self.location,
                    job_config=config,
                    timeout=self.bigquery.deadline.request_seconds(),
                )
        except BigQueryError as error:
            if error.reason == "duplicate":
                return False
            raise
        return True

    def _wait(self, job_id: str) -> Any:
        from google.cloud.bigquery import Client

        get_job = partial(Client.get_job, location=self.location)
        pause, longest = _POLL_SECONDS
        while (job := self.bigquery.call(get_job, job_id)).state != "DONE":
            time.sleep(min(pause, self.bigquery.deadline.request_seconds()))
            pause = min(2 * pause, longest)
        return job


def explain_fault(error: ServiceError) -> str:
    """Whichever permission to our own dataset is missing, one role on it grants them all."""
    if not isinstance(error, BigQueryError):
        return str(error)
    if error.is_denied and error.permission not in (
        "bigquery.jobs.create",
        "bigquery.datasets.create",
    ):
        lacking = f"the permission {error.permission}" if error.permission else "a permission"
        remedy = "grant roles/bigquery.dataEditor on that dataset"
        return f"{lacking} is missing, so {remedy} ({error.detail})"
    return error.explain()


def _table(ref: TableRef, fields: Json) -> Table:
    from google.cloud.bigquery import Table

    return Table.from_api_repr(fields | {"tableReference": table_reference(ref).to_api_repr()})
