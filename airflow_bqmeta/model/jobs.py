"""A job that writes or reads a table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urlencode

from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import stored_name
from airflow_bqmeta.model.working_tables import working_table

LOAD_WINDOW = timedelta(days=35)  # holds a monthly load
LINEAGE_WINDOW = timedelta(days=9)  # holds the same weekday of last week
READERS_WINDOW = timedelta(days=30)
LONGEST_JOB = timedelta(hours=24)
SAME_WRITE = timedelta(minutes=2)  # between a job's end and its table's modified time

_SAYS_TEMPORARY = re.compile(r"(?:^|_)te?mp(?:[_\d]|$)", re.IGNORECASE)


class JobKind(StrEnum):
    LOAD = "load"
    COPY = "copy"
    QUERY = "query"  # one that brings rows
    EDIT = "edit"  # UPDATE, DELETE or TRUNCATE, which is no load
    DEFINE = "define"  # CREATE TABLE with no rows, or ALTER TABLE
    DROP = "drop"
    READ = "read"  # a query, as one of the tables that it read sees it
    SCRIPT = "script"
    COMMIT = "commit"  # of a transaction
    ROLLBACK = "rollback"
    TRANSFER = "transfer"  # TROCCO's


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    kind: JobKind
    started: datetime  # or when it was created, while it waits to start
    ended: datetime | None = None  # None while it runs
    table: TableRef | None = None  # a shard keeps its date
    partition: str | None = None
    sources: tuple[TableRef, ...] = ()
    error: str | None = None
    rows: int | None = None  # written; None where the job gives no figure
    added: int | None = None  # the change in the table's rows, where that is another figure
    skipped: int | None = None
    replaces: bool = False  # the whole table, or the whole of `partition`
    page: str | None = None  # its address, unless it is BigQuery's
    user: str | None = None
    dag: str | None = None
    task: str | None = None
    transfer: str | None = None  # TROCCO's definition, which runs many jobs
    transaction: str | None = None  # until it is known how that ended
    invocation: str | None = None  # dbt's
    is_automated: bool = False  # a scheduled query or a dashboard, whatever its account
    place: tuple[str, str] | None = None  # the project and the location that it ran in
    size: tuple[int, ...] = ()  # of a load that appends: the bytes that it read and wrote
    repeats: str | None = None  # the id of a load just before it, with the same rows and bytes

    @property
    def url(self) -> str | None:
        if not self.place:
            return self.page
        query = {"project": self.place[0], "j": f"bq:{self.place[1]}:{self.id}"}
        address = urlencode(query | {"page": "queryresults"}, safe=":")
        return f"https://console.cloud.google.com/bigquery?{address}"

    @property
    def is_by_person(self) -> bool:
        """It is by hand if it also came at no regular time, which `TableJobs` tells."""
        user = self.user or ""
        is_account = "@" in user and not user.endswith("gserviceaccount.com")
        return is_account and not (self.dag or self.task or self.is_automated)

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and self.error is None

    @property
    def last_active(self) -> datetime:
        return self.ended or self.started

    def describe(self) -> dict[str, str]:
        """A finding's `context["job"]`."""
        names = ("id", "url", "user", "dag", "task", "invocation")
        return {name: value for name in names if (value := getattr(self, name))}


class Span(NamedTuple):
    """The time in which a project's jobs in one location have been read, in epoch seconds."""

    since: int
    until: int


Spans = Mapping[tuple[str, str], Span]  # by project and location


def monitored(ref: TableRef) -> TableRef:
    return ref._replace(table=stored_name(ref.table))


def looks_temporary(ref: TableRef) -> bool:
    """A script's and a session's temporary tables lie in hidden datasets."""
    is_said = any(map(_SAYS_TEMPORARY.search, ref[1:]))
    return ref.dataset.startswith("_") or is_said or working_table(ref) is not None
