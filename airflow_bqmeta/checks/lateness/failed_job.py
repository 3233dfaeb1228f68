"""The job that usually writes a table has failed, and nothing has written the table since."""

from itertools import pairwise
from statistics import median

from airflow_bqmeta.checks.lateness.limits import Due
from airflow_bqmeta.checks.lateness.schedule import ALL_DAY, Schedule, ScheduleKind
from airflow_bqmeta.checks.targets import Batch, Target
from airflow_bqmeta.model.findings import Grade
from airflow_bqmeta.model.jobs import Job
from airflow_bqmeta.model.table_jobs import writer_of
from airflow_bqmeta.model.time import HOUR, to_seconds

RETRY = HOUR // 4  # and the time that the job usually takes
FEWEST_RUNS = 3


def failed_job(target: Target) -> Job | None:
    jobs, live = target.jobs, target.live
    failed = [own.last for own in jobs.series if own.last.error]
    if not (failed and live and (usual := jobs.usual_writer)):
        return None
    since = max(to_seconds(live.written), jobs.writes[-1].run.ended, target.last_accepted)
    own = (job for job in reversed(failed) if writer_of(job) == writer_of(usual))
    return next((job for job in own if to_seconds(job.last_active) > since), None)


def with_failed_job(due: Due, schedule: Schedule | None, target: Target, batch: Batch) -> Due:
    """`schedule` is None where a limit replaces it. The table then needs no further grace."""
    job, now = failed_job(target), target.seconds
    if not job or not (due.at <= now or (schedule and _given_up_at(job, schedule, target) <= now)):
        return due
    reason = batch.scope.without_excluded(job.error or "")
    why = f"the job that usually writes it failed on {target.moment(job.last_active)}: {reason}"
    if due.at <= now:
        grade = Grade.SURE if due.grade is Grade.UNUSUAL else due.grade
        return due._replace(why=f"{due.why}; {why}", grade=grade)
    assert target.live
    why = f"last written {target.moment(target.live.written)}; {why}"
    return Due(now, due.written, why, due.expected)


def _given_up_at(job: Job, schedule: Schedule, target: Target) -> float:
    """A retry may follow, and so may the next run of a table that is written all day."""
    runs = [act.run for act in target.jobs.writes if writer_of(act.like) == writer_of(job)]
    failures = (run for own in target.jobs.series if own.last.error for run in own.runs)
    written = max(runs[-1].ended, schedule.written)
    cycle, expected = schedule.cycle, schedule.expected
    if schedule.kind is ScheduleKind.NONE:
        if len(runs) < FEWEST_RUNS:
            return float("inf")
        cycle = int(median(b.ended - a.ended for a, b in pairwise(runs)))
        expected = written
    # A job that fails soon after a good run is not the next one.
    due = [run.ended for run in failures if run.ended >= written + cycle // 2]
    wait = RETRY + median(run.ended - run.started for run in runs)
    wait += cycle if schedule.kind in ALL_DAY or cycle < 6 * HOUR else 0
    return max(min(due, default=float("inf")) + wait, expected)
