"""Sorts jobs into each table's loads, following them through temporary tables and transactions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from airflow_bqmeta.model.jobs import Job, JobKind, looks_temporary, monitored
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.working_tables import real_table

HANDOVER = timedelta(hours=1)  # the longest wait between a load and the copy that completes it
PARTITION_STANDS = timedelta(days=14)  # how long a partition's failed load is reported

_RANDOM = re.compile(r"(?i)(?:[0-9a-f]{4,}[_-]){4}[0-9a-f]{12}|(?=[0-9]*[a-f])[0-9a-f]{8,}")

LONGEST_OPEN = timedelta(days=1)  # a session ends after so long with no query
_ENDS = (JobKind.COMMIT, JobKind.ROLLBACK)
_ROLLED_BACK = "its transaction was rolled back"


def loads_by_table(
    jobs: Iterable[Job],
    is_temporary: Callable[[TableRef], bool] = looks_temporary,
    name_of: Callable[[TableRef], TableRef] = monitored,
) -> dict[TableRef, list[Job]]:
    """Each monitored name's loads, oldest first."""
    loads: dict[TableRef, list[Job]] = defaultdict(list)
    for job in follow((job for job in jobs if job.kind is not JobKind.EDIT), is_temporary):
        assert job.table
        loads[name_of(job.table)].append(job)
    return dict(loads)


def steady_name(ref: TableRef) -> TableRef:
    """The name without the random part that a loader changes on each try."""
    return ref._replace(table=_RANDOM.sub("?", ref.table))


def follow(jobs: Iterable[Job], is_temporary: Callable[[TableRef], bool]) -> Iterator[Job]:
    """The jobs, oldest first, each with the figures of those that staged its rows.

    A staging job that failed or still runs has no copy after it, so it is given twice: for its
    own table, and for the real one.
    """
    staged: dict[TableRef, list[Job]] = defaultdict(list)
    leads_to: dict[TableRef, TableRef] = {}
    for job in sorted(jobs, key=lambda job: job.last_active):
        if not job.table:
            continue
        feeds = []
        for source in job.sources:
            if source != job.table and is_temporary(source):
                batch = _last_batch(staged.pop(source, ()), job.started)
                feeds += batch
                if batch or job.kind is JobKind.COPY:
                    leads_to[steady_name(source)] = job.table
            elif job.kind is JobKind.COPY:
                feeds += _last_batch(staged[source][-1:], job.started)
        whole = _joined(job, feeds) if feeds else job
        yield whole
        if job.succeeded:
            staged[job.table].append(whole)
        elif real := real_table(job.table) or leads_to.get(steady_name(job.table)):
            yield replace(whole, table=real, partition=None)


def _last_batch(staged: Sequence[Job], before: datetime) -> list[Job]:
    """The jobs that filled a table just before it was read."""
    batch: list[Job] = []
    for job in reversed(staged):
        if before - job.last_active > HANDOVER or (batch and batch[-1].replaces):
            break
        batch.append(job)
        before = min(before, job.started)
    return batch


def _joined(job: Job, feeds: Sequence[Job]) -> Job:
    staging = max(feed.last_active for feed in feeds) - min(feed.started for feed in feeds)
    rows = job.rows
    if rows is None and job.kind is JobKind.COPY and job.succeeded:
        rows = _total(feed.rows for feed in feeds)
    skipped = _total(feed.skipped for feed in feeds)
    return replace(job, started=job.started - staging, rows=rows, skipped=skipped)


def _total(figures: Iterable[int | None]) -> int | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def failed_partitions(loads: Sequence[Job]) -> list[Job]:
    """Partitions whose last load failed. A load repairs one if it names it, or names none."""
    latest: dict[tuple[TableRef | None, str], Job] = {}
    for job in (job for job in loads if job.ended):
        if job.partition:
            latest[job.table, job.partition] = job
        elif job.succeeded:
            latest = {key: own for key, own in latest.items() if key[0] != job.table}
    return [job for job in latest.values() if job.error]


def standing_loads(loads: Sequence[Job]) -> list[Job]:
    """The finished loads that no later one has superseded, the latest first.

    A backfill does not supersede the newest shard's load, nor one TROCCO transfer another's.
    """
    finished = [job for job in loads if job.ended]
    latest = list({job.transfer: job for job in finished}.values())
    if finished and not finished[-1].transfer:
        latest.append(max(reversed(finished), key=lambda job: job.table or ()))
    return sorted(dict.fromkeys(latest), key=lambda job: job.last_active, reverse=True)


def as_committed(jobs: Sequence[Job], now: datetime, script: Job | None = None) -> list[Job]:
    """`jobs` are the statements of that script, or else the project's own list."""
    ends = {job.transaction: job for job in jobs if job.kind in _ENDS}
    settled = []
    for job in (job for job in jobs if job.kind not in _ENDS):
        end = ends.get(job.transaction) if job.transaction else None
        is_committed = end is not None and end.kind is JobKind.COMMIT and end.succeeded
        is_over = bool((end and end.ended) or (script and script.ended))
        why = next((own.error for own in (script, end) if own and own.error), None)
        settled.append(settle(job, now, is_committed=is_committed, is_over=is_over, why=why))
    return settled


def settle(
    job: Job, now: datetime, *, is_committed: bool, is_over: bool, why: str | None = None
) -> Job:
    if not job.transaction or is_committed or not job.succeeded:
        return replace(job, transaction=None) if job.transaction else job
    undone = replace(job, transaction=None, rows=None, added=None)
    if is_over or now - job.last_active > LONGEST_OPEN:
        return replace(undone, error=f"{_ROLLED_BACK}: {why}" if why else _ROLLED_BACK)
    return replace(undone, ended=None)
