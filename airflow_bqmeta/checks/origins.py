"""What a failure may share with others: the run after which its loader stopped, or a job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from airflow_bqmeta.checks.lateness.schedule import ALL_DAY, schedules
from airflow_bqmeta.checks.lateness.silence import silences
from airflow_bqmeta.checks.targets import Batch, Target
from airflow_bqmeta.model.findings import Cause, Finding, Origin, Status
from airflow_bqmeta.model.jobs import Job
from airflow_bqmeta.model.time import from_seconds, to_seconds


def prepare_for_grouping(findings: Iterable[Finding], target: Target, batch: Batch) -> None:
    for finding in (finding for finding in findings if finding.status is Status.FAIL):
        is_empty = target.live is not None and not target.live.total_rows
        finding.is_emptied = is_empty and finding.cause is Cause.TRUNCATED
        finding.origins = tuple(_origins(finding, target, batch))


def _origins(finding: Finding, target: Target, batch: Batch) -> Iterator[Origin]:
    if target.live and target.shows_data and _has_stopped(finding, target, batch):
        yield from _of_stop(target, batch)
    if job := (finding.context or {}).get("job"):
        yield from _of_job(job, target)


def _has_stopped(finding: Finding, target: Target, batch: Batch) -> bool:
    """The last 24 hours of a table that is written all day may be short before it is late."""
    schedule = batch.once(schedules).get(target)
    if finding.cause in (Cause.SHORT, Cause.EMPTY) and schedule and schedule.kind in ALL_DAY:
        return target.seconds > schedule.expected + schedule.cycle
    return finding.cause is Cause.STALLED


def _of_stop(target: Target, batch: Batch) -> Iterator[Origin]:
    """A loader may skip tables, so its last run can be later than a table's last write."""
    assert target.live
    written, now, loader = to_seconds(target.live.written), target.seconds, _loader(target)
    last_run = batch.once(_last_runs).get((loader, target.ref[:2], target.now), written)
    schedule, silence = batch.once(schedules).get(target), batch.once(silences).get(target)
    is_idle = 2 * last_run <= written + now or bool(silence and silence.others)
    if is_idle or (schedule and last_run < schedule.expected - schedule.cycle // 4):
        who = "dbt's build" if target.is_dbt_model else "The loader"
        when = target.moment(from_seconds(last_run))
        yield Origin(loader, last_run, f"{who} of {target.ref.dataset} stopped after {when}", True)
    else:
        yield Origin(loader, written, "", True)
    if (writer := target.jobs.usual_writer) and writer.invocation:
        yield Origin(f"the run after {writer.invocation}", 0, "", True)


def _loader(target: Target) -> str:
    """One account may run many loaders, so only dbt's and a DAG's tables span datasets."""
    writer, project = target.jobs.usual_writer, target.ref.project
    if target.is_dbt_model:
        return f"dbt in {project} as {writer and writer.user}"
    if writer and writer.dag:
        return f"the DAG {writer.dag} in {project}"
    return f"the loader of {project}.{target.ref.dataset} as {writer and writer.user}"


def _last_runs(batch: Batch) -> dict[object, int]:
    found: dict[object, int] = defaultdict(int)
    for target in batch.targets:
        if target.live and target.shows_data and target.is_watched:
            key = _loader(target), target.ref[:2], target.now
            found[key] = max(found[key], to_seconds(target.live.written))
    return found


def _of_job(shown: dict[str, str], target: Target) -> Iterator[Origin]:
    jobs = (own.last for own in target.jobs.series)
    job: Job | None = next((job for job in jobs if job.id == shown.get("id")), None)
    if job is None:
        return
    at, when = to_seconds(job.last_active), target.moment(job.last_active)
    if job.invocation:
        yield Origin(f"dbt {job.invocation}", 0, f"One dbt run built these tables, around {when}")
    elif job.dag:
        yield Origin(f"DAG {job.dag}", at, f"The DAG {job.dag} wrote these tables, around {when}")
    elif job.is_by_person:
        yield Origin(f"by {job.user}", at, f"{job.user} changed these tables, around {when}")
    yield Origin(f"job {job.id}")
