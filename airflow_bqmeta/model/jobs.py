"""The jobs that write tables, as one run saw them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from airflow_bqmeta.model.findings import Finding, could_not_check
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import stored_name
from airflow_bqmeta.model.working_tables import working_table

LOAD_WINDOW = timedelta(days=35)  # holds a monthly load
LINEAGE_WINDOW = timedelta(days=9)  # holds the same weekday of last week
LONGEST_JOB = timedelta(hours=24)

_SAYS_TEMPORARY = re.compile(r"(?:^|_)te?mp(?:[_\d]|$)", re.IGNORECASE)


class JobKind(StrEnum):
    LOAD = "load"
    COPY = "copy"
    QUERY = "query"  # one that brings rows
    EDIT = "edit"  # UPDATE, DELETE or TRUNCATE, which is no load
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
    url: str | None = None
    user: str | None = None
    dag: str | None = None
    task: str | None = None
    transfer: str | None = None  # TROCCO's definition, which runs many jobs
    transaction: str | None = None  # until it is known how that ended

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and self.error is None

    @property
    def last_active(self) -> datetime:
        return self.ended or self.started

    def describe(self) -> dict[str, str]:
        """A finding's `context["job"]`."""
        names = ("id", "url", "user", "dag", "task")
        return {name: value for name in names if (value := getattr(self, name))}


@dataclass
class Lineage:
    """Which tables are built from which. Times are epoch seconds, oldest first."""

    writes: dict[TableRef, Sequence[int]] = field(default_factory=dict)  # when each job ended
    # For each table and each of its inputs, when the jobs that built one from the other began.
    reads: dict[TableRef, dict[TableRef, Sequence[int]]] = field(default_factory=dict)


class JobsError(NamedTuple):
    project: str
    check: str
    message: str
    severity: str = "error"


@dataclass
class JobLog:
    """Keyed by monitored name, so a shard's jobs are its family's."""

    loads: dict[TableRef, list[Job]] = field(default_factory=dict)  # oldest first
    unseen: dict[TableRef, str] = field(default_factory=dict)  # why its load cannot be judged
    # The tables that get no `ok` and no `unknown` of their own, since `errors` covers them.
    silent: set[TableRef] = field(default_factory=set)
    writers: dict[TableRef, Job] = field(default_factory=dict)  # of each table's present state
    lineage: Lineage = field(default_factory=Lineage)
    never_made: list[TableRef] = field(default_factory=list)  # they have loads, but are not there
    errors: list[JobsError] = field(default_factory=list)

    def unread(self, check: str, now: datetime) -> Iterator[Finding]:
        """One `unknown` for each project whose jobs that check could not read."""
        errors = [error for error in self.errors if error.check == check]
        for project in dict.fromkeys(error.project for error in errors):
            own = [error for error in reversed(errors) if error.project == project]
            message = "; ".join(error.message for error in own)
            severity = "warn" if all(error.severity == "warn" for error in own) else "error"
            yield could_not_check(TableRef(project), check, now, message, severity)


def monitored(ref: TableRef) -> TableRef:
    return ref._replace(table=stored_name(ref.table))


def looks_temporary(ref: TableRef) -> bool:
    """A script's and a session's temporary tables lie in hidden datasets."""
    is_said = any(map(_SAYS_TEMPORARY.search, ref[1:]))
    return ref.dataset.startswith("_") or is_said or working_table(ref) is not None
