"""Load: the latest load failed, wrote too few rows, skipped rows or ran too long."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import LOAD, Cause, Finding, Status, Symptom
from airflow_bqmeta.model.job_loads import PARTITION_STANDS, failed_partitions, standing_loads
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.jobs import LOAD_WINDOW, SAME_WRITE, Job, JobKind
from airflow_bqmeta.model.snapshots import TABLE, TableState
from airflow_bqmeta.model.wording import count, duration
from airflow_bqmeta.model.working_tables import real_table
from airflow_bqmeta.policy.settings import LoadSettings

FIRST_LOAD_REPORTED = timedelta(days=3)  # when it failed, and a pattern matches its table

_NO_JOB = (
    f"no load, copy or query job of the last {LOAD_WINDOW.days} days in the policy's projects "
    "wrote it; if it is streamed, or loaded from elsewhere, set `load: off` for it"
)


def judge_loads(batch: Batch) -> Judged:
    for target in batch.asking(LOAD):
        if batch.jobs and batch.jobs.has_loads and (target.live or target.demands.is_named):
            yield target, _of_table(target, batch.jobs)


def _of_table(target: Target, log: JobLog) -> Finding | None:
    ref = target.ref
    if target.live and target.skip_reason:
        if target.demands.is_named and target.live.type != TABLE:
            return target.finding(
                LOAD, Status.UNKNOWN, f"{target.skip_reason}; it has no loads to check"
            )
        return target.finding(LOAD, Status.SKIPPED, target.skip_reason)
    if (real := real_table(ref)) and not target.demands.is_named:
        return target.finding(
            LOAD, Status.SKIPPED, f"is a temporary table, whose loads count as {real.table}'s"
        )
    loads = log.loads.get(ref) or log.loads.get(target.live_ref, [])
    unmended = failed_partitions(loads)
    jobs = [_counted(job, target.live) for job in standing_loads(loads)]
    jobs += [job for job in unmended if target.now - job.last_active < PARTITION_STANDS]
    jobs += [job for job in loads if not job.ended]
    findings = [_judge_job(job, target) for job in jobs]
    if failed := next((f for f in findings if f.status is Status.FAIL), None):
        return failed
    if ref in log.silent:
        return None
    if ref in log.unseen or not findings:
        never = _NO_JOB if target.live else "is not there, and no recent job has tried to load it"
        return target.finding(LOAD, Status.UNKNOWN, log.unseen.get(ref, never))
    # While a load runs, the one before it decides the finding.
    speaking = [f for f, job in zip(findings, jobs, strict=True) if job.ended] or findings
    found = next((f for f in speaking if f.status is Status.UNKNOWN), speaking[0])
    if unmended and found.status is Status.OK:
        found.message += f"; partition {unmended[-1].partition} failed, and was not loaded again"
        found.cause = Cause.NOT_REPAIRED
    return found


def failed_first_load(target: Target, log: JobLog) -> Finding | None:
    """Of a table that is not there, because of that."""
    failed = (job for job in standing_loads(log.loads[target.ref]) if job.error)
    job = next((job for job in failed if target.now - job.last_active <= FIRST_LOAD_REPORTED), None)
    return _judge_job(job, target) if job and LOAD in target.demands.checks else None


def _judge_job(job: Job, target: Target) -> Finding:
    settings, now = target.settings.load, target.now
    took = max((job.ended or now) - job.started, timedelta())
    observed = {
        "state": "failed" if job.error else "succeeded" if job.ended else "running",
        "rows": job.rows,
        "skipped_rows": job.skipped,
        "duration_seconds": int(took.total_seconds()),
        **({"error": job.error} if job.error else {}),
    }
    expected: dict[str, Any] = {
        "min_rows": settings.min_rows,
        "max_skipped_rows": settings.max_skipped_rows,
    }
    if settings.max_duration:
        expected["max_duration_seconds"] = int(settings.max_duration.total_seconds())

    status, cause = Status.OK, None
    text = f"{_name(job)} {_outcome(job, took, target.moment(job.last_active))}"
    if job.error:
        status = Status.FAIL
    elif broken := list(_broken_limits(job, took, settings)):
        status, text = Status.FAIL, f"{text}; expected {' and '.join(broken)}"
        if job.ended and job.rows is not None and job.rows < settings.min_rows:
            cause = Cause.SHORT if job.rows else Cause.EMPTY
    elif not job.ended:
        status, text = Status.UNKNOWN, f"{text}, and no finished load was found"
    elif keys := _unmeasured(job, settings):
        status = Status.UNKNOWN
        text += f", but gives no figure for {' or '.join(keys)}; unset that for this table"
    if job.url and status is not Status.OK:
        text += f" ({job.url})"
    # A load that skipped rows or was slow has still arrived.
    symptom, context = (
        None if job.succeeded and not cause else Symptom.LACK,
        {"job": job.describe()},
    )
    return target.finding(LOAD, status, text, observed, expected, cause, context, symptom=symptom)


def _counted(job: Job, live: TableState | None) -> Job:
    """A query that replaces a table reports no count, but the table that it left has one."""
    if job.rows is not None or not (live and job.table and job.succeeded):
        return job
    whole = job.replaces and not job.partition
    untouched = (
        job.table.table == live.table_id and abs(live.written - job.last_active) <= SAME_WRITE
    )
    return replace(job, rows=live.rows) if untouched and (whole or not live.total_rows) else job


def _name(job: Job) -> str:
    if job.kind is JobKind.TRANSFER:
        return f"TROCCO transfer {job.transfer}"
    where = f" to partition {job.partition}" if job.partition and job.error else ""
    return f"the {job.kind}{where}"


def _outcome(job: Job, took: timedelta, when: str) -> str:
    if not job.ended:
        return f"has been running for {duration(took)}, since {when}"
    figures = [f"wrote {count(job.rows, 'row')}"] if job.rows is not None else []
    if job.skipped:
        figures.append(f"skipped {count(job.skipped, 'row')}")
    did = " and ".join(figures)
    if job.error:
        so_far = f" (it {did})" if job.rows or job.skipped else ""
        return f"failed {when} after {duration(took)}{so_far}: {job.error}"
    return f"of {when} {did or 'succeeded'} in {duration(took)}"


def _broken_limits(job: Job, took: timedelta, settings: LoadSettings) -> Iterator[str]:
    if job.ended and job.rows is not None and job.rows < settings.min_rows:
        yield f"at least {count(settings.min_rows, 'row')}"
    if job.ended and job.skipped is not None and job.skipped > settings.max_skipped_rows:
        most = settings.max_skipped_rows
        yield f"at most {count(most, 'skipped row')}" if most else "no skipped rows"
    if settings.max_duration and took > settings.max_duration:
        yield f"{duration(settings.max_duration)} at most"


def _unmeasured(job: Job, settings: LoadSettings) -> list[str]:
    """The limits that a rule states, but for which this job gives no figure."""
    lacks = {
        "min_rows": job.rows is None and settings.min_rows > 0,
        "max_skipped_rows": job.skipped is None,
    }
    return [f"`{key}`" for key in lacks if lacks[key] and key in settings.model_fields_set]
