"""Names the job behind a failure."""

from airflow_bqmeta.checks.lateness.failed_job import failed_job
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import NO_WRITE, Cause, Finding, Status


def with_writer(finding: Finding, target: Target) -> Finding:
    """A job is blamed only for the state that it left, or for the write that it failed to make."""
    if finding.status is not Status.FAIL or not target.live:
        return finding
    job = failed_job(target) if finding.cause is Cause.STALLED else None
    job = job if finding.cause in NO_WRITE else target.jobs.writer_at(target.live.written)
    if job:
        finding.context = {"job": job.describe(), **(finding.context or {})}
    return finding
