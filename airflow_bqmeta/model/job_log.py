"""All that a run knows of jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.model.findings import Finding, could_not_check
from airflow_bqmeta.model.jobs import Job
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.table_jobs import NO_JOBS, TableJobs


@dataclass
class Lineage:
    """Which tables are built from which. Times are epoch seconds, oldest first."""

    writes: dict[TableRef, Sequence[int]] = field(default_factory=dict)  # when each job ended
    # For each table and each of its inputs, when the jobs that built one from the other began.
    reads: dict[TableRef, dict[TableRef, Sequence[int]]] = field(default_factory=dict)


class Span(NamedTuple):
    """The time in which a project's jobs in one location have been read, in epoch seconds."""

    since: int
    until: int


Spans = Mapping[tuple[str, str], Span]  # by project and location


class JobsError(NamedTuple):
    project: str
    check: str
    message: str
    severity: str = "error"


@dataclass
class JobLog:
    """Keyed by monitored name, so a shard's jobs are its family's."""

    tables: Mapping[TableRef, TableJobs] = field(default_factory=dict)
    spans: Spans = field(default_factory=dict)
    lineage: Lineage = field(default_factory=Lineage)
    denied: list[str] = field(default_factory=list)  # the projects whose jobs we may not read
    writers: dict[TableRef, Job] = field(default_factory=dict)  # of each table's present state
    errors: list[JobsError] = field(default_factory=list)

    # For the `load` check, which reads its jobs anew in each run.
    has_loads: bool = False
    loads: dict[TableRef, list[Job]] = field(default_factory=dict)  # oldest first
    unseen: dict[TableRef, str] = field(default_factory=dict)  # why its load cannot be judged
    # The tables that get no `ok` and no `unknown` of their own, since `errors` covers them.
    silent: set[TableRef] = field(default_factory=set)
    never_made: list[TableRef] = field(default_factory=list)  # they have loads, but are not there

    def of(self, ref: TableRef) -> TableJobs:
        return self.tables.get(ref, NO_JOBS)

    def span(self, project: str) -> Span | None:
        """The time for which all of a project's jobs are known, or None if none are."""
        own = [span for (name, _), span in self.spans.items() if name == project]
        return Span(max(s.since for s in own), min(s.until for s in own)) if own else None

    def unread(self, check: str, now: datetime) -> Iterator[Finding]:
        """One `unknown` for each project whose jobs that check could not read."""
        errors = [error for error in self.errors if error.check == check]
        for project in dict.fromkeys(error.project for error in errors):
            own = [error for error in reversed(errors) if error.project == project]
            message = "; ".join(error.message for error in own)
            severity = "warn" if all(error.severity == "warn" for error in own) else "error"
            yield could_not_check(TableRef(project), check, now, message, severity)
