"""Names the job behind a failure."""

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Cause, Finding, Status

NO_WRITE = (Cause.STALLED, Cause.GONE, Cause.EXPIRING)


def with_writer(finding: Finding, target: Target) -> Finding:
    """A job is blamed only for the state that it left."""
    is_of_write = finding.status is Status.FAIL and finding.cause not in NO_WRITE
    if is_of_write and target.live and (job := target.jobs.writer_at(target.live.written)):
        finding.context = {"job": job.describe(), **(finding.context or {})}
    return finding
