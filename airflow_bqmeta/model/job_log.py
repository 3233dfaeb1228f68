"""All that a run knows of jobs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.model.findings import Finding, could_not_check
from airflow_bqmeta.model.jobs import Job, JobKind, Span, Spans
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.table_jobs import NO_JOBS, TableJobs
from airflow_bqmeta.model.time import HOUR

RETIRED_SECONDS = 12 * HOUR  # an input that builds have not read for this long is dropped
_NO_LOAD = (JobKind.EDIT, JobKind.DEFINE, JobKind.DROP)
WITHOUT_JOBS = (
    "bqmeta cannot tell who writes or reads a table, what it is built from, that a load ran twice "
    "or failed, or that a change was someone's own work"
)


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
        """The time for which a project's jobs are known, or None if none are."""
        own = [span for (name, _), span in self.spans.items() if name == project]
        return Span(max(s.since for s in own), max(s.until for s in own)) if own else None

    def unread(self, check: str, now: datetime) -> Iterator[Finding]:
        """One `unknown` for each project whose jobs that check could not read."""
        errors = [error for error in self.errors if error.check == check]
        for project in dict.fromkeys(error.project for error in errors):
            own = [error for error in reversed(errors) if error.project == project]
            message = "; ".join(error.message for error in own)
            severity = "warn" if all(error.severity == "warn" for error in own) else "error"
            yield could_not_check(TableRef(project), check, now, message, severity)


def with_jobs(log: JobLog, jobs: Iterable[Job], spans: Spans, now: int) -> JobLog:
    """A log that has these jobs too. The old one stays as it is, for a backtest's earlier runs."""
    new: dict[TableRef, list[Job]] = defaultdict(list)
    for job in jobs:
        assert job.table
        new[job.table].append(job)
    changed = {ref: log.of(ref).with_jobs(own, now) for ref, own in new.items()}
    lineage, tables = lineage_of(changed, log.lineage), {**log.tables, **changed}
    return replace(log, tables=tables, spans={**log.spans, **spans}, lineage=lineage)


def lineage_of(tables: Mapping[TableRef, TableJobs], others: Lineage | None = None) -> Lineage:
    """What a person reads for one repair is no input, and retires none of a pipeline's."""
    lineage = Lineage(dict(others.writes), dict(others.reads)) if others else Lineage()
    for table, jobs in tables.items():
        loads = [own for own in jobs.written if own.last.kind not in _NO_LOAD]
        by_hand = {act.run.ended for act in jobs.by_hand}
        lineage.reads.pop(table, None)
        if loads:
            lineage.writes[table] = sorted({run.ended for own in loads for run in own.runs})
        inputs: dict[TableRef, set[int]] = defaultdict(set)
        usual: dict[TableRef, int] = {}
        for job, runs in (own for own in loads if own.last.sources):
            starts = [run.started for run in runs]
            last = next((run.started for run in reversed(runs) if run.ended not in by_hand), 0)
            for source in job.sources:
                inputs[source].update(starts)
                usual[source] = max(last, usual.get(source, 0))
        if inputs and jobs.written[-1].last.kind is not JobKind.DROP:
            latest = usual if any(usual.values()) else {s: max(own) for s, own in inputs.items()}
            oldest = max(latest.values()) - RETIRED_SECONDS
            lineage.reads[table] = {s: sorted(inputs[s]) for s in inputs if latest[s] >= oldest}
    return lineage
