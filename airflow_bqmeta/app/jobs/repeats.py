"""Reads the counts of the few load jobs that need them, which the view of jobs lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import get_job
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.jobs import Job, JobKind
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import HOUR, to_seconds

MOST_READ = 60  # in one run, the newest first
NEWS = timedelta(days=4)  # older jobs are read only by a first run
LONGEST_GAP = 6 * HOUR
FAR_CLOSER = 4  # than nearly all its other loads are to each other


def with_repeats(
    bigquery: BigQuery,
    jobs: Sequence[Job],
    log: JobLog,
    is_judged: Callable[[TableRef], bool],
    now: datetime,
) -> list[Job]:
    """The new jobs, with `added` on a load by hand, and `repeats` on one that ran twice."""
    loads: dict[TableRef, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.table and job.kind is JobKind.LOAD and job.succeeded:
            loads[job.table].append(job)
    asked = [
        pair
        for ref, own in loads.items()
        for pair in _to_read(log, ref, own, to_seconds(now))
        if now - pair[1].last_active <= NEWS and is_judged(ref)
    ]
    asked.sort(key=lambda pair: pair[1].last_active, reverse=True)
    wanted = [*{job.id: job for pair in asked for job in pair if job}.values()][:MOST_READ]
    answers = bigquery.map(lambda job: _counted(bigquery, job), wanted) if wanted else []
    counted = {job.id: job for job in answers if job and job.rows and job.size}
    found = {}
    for earlier, job in asked:
        if own := counted.get(job.id):
            first = earlier and counted.get(earlier.id)
            repeats = first.id if first and _figures(first) == _figures(own) else None
            found[job.id] = replace(job, added=own.rows, repeats=repeats)
    return [found.get(job.id, job) if job.kind is JobKind.LOAD else job for job in jobs]


def _to_read(
    log: JobLog, ref: TableRef, new: Sequence[Job], now: int
) -> Iterator[tuple[Job | None, Job]]:
    """Each load that is by hand or came very soon after another, with that other."""
    known = log.of(ref)
    stored = [own for own in known.written if own.last.kind is JobKind.LOAD]
    ends = [run.ended for own in stored for run in own.runs]
    ends = sorted(ends + [to_seconds(job.last_active) for job in new])
    gaps = [later - earlier for earlier, later in pairwise(ends)]
    whole = known.with_jobs(new, now) if any(job.is_by_person for job in new) else known
    for earlier, job in zip([stored[-1].last if stored else None, *new], new, strict=False):
        gap = (job.last_active - earlier.last_active).total_seconds() if earlier else None
        is_close = gap is not None and 0 <= gap <= LONGEST_GAP
        if is_close and 4 * (sum(g <= FAR_CLOSER * (gap or 0) for g in gaps) - 1) < len(gaps):
            yield earlier, job
        elif whole.is_by_hand(job):
            yield None, job


def _counted(bigquery: BigQuery, job: Job) -> Job | None:
    """Without its counts, the load is still judged by its size."""
    assert job.place
    try:
        return get_job(bigquery, *job.place, job.id)
    except BigQueryError:
        return None


def _figures(job: Job) -> tuple[object, ...]:
    return job.table, job.partition, job.rows, job.size
