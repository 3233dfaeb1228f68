"""Which tables are built from which."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from airflow_bqmeta.model.job_log import JobLog, Lineage, Spans
from airflow_bqmeta.model.jobs import Job, JobKind
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.table_jobs import TableJobs
from airflow_bqmeta.model.time import HOUR

RETIRED_SECONDS = 12 * HOUR  # an input that builds have not read for this long is dropped

Inputs = Mapping[TableRef, Iterable[TableRef]]  # what each table or view is built from
Users = Mapping[TableRef, Sequence[TableRef]]  # the other way round

_NO_LOAD = (JobKind.EDIT, JobKind.DEFINE, JobKind.DROP)


def built_from(graphs: Iterable[Inputs]) -> Users:
    """A dataset stands for its tables too, since it can be gone as a whole."""
    users: dict[TableRef, list[TableRef]] = defaultdict(list)
    for graph in graphs:
        for table, inputs in graph.items():
            for source in inputs:
                users[source].append(table)
                users[source._replace(table="*")].append(table)
    return users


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
        if inputs:
            latest = usual if any(usual.values()) else {s: max(own) for s, own in inputs.items()}
            oldest = max(latest.values()) - RETIRED_SECONDS
            lineage.reads[table] = {s: sorted(inputs[s]) for s in inputs if latest[s] >= oldest}
    return lineage
