"""Which tables no query has read lately, where jobs can show that."""

from collections.abc import Iterator

from airflow_bqmeta.model.history import MOST_AGE, DatasetHistory
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.jobs import READERS_WINDOW, monitored
from airflow_bqmeta.model.states import CREATED
from airflow_bqmeta.model.time import from_seconds

_WINDOW = READERS_WINDOW.total_seconds()


def known_projects(history: DatasetHistory, jobs: JobLog) -> set[str]:
    """Those whose queries on a dataset are all known for the window. Empty unless its own is."""
    times = history.snapshot_times
    spans = {p: span for (p, place), span in jobs.spans.items() if place == history.facts.location}
    known = {
        project
        for project, (since, until) in spans.items()
        # Reads are stored only while a dataset is watched, but for those that the first run finds.
        if until - since >= _WINDOW
        and times[0] <= max(since + _WINDOW, until - _WINDOW)
        and times[-1] - until <= MOST_AGE.total_seconds()
    }
    return known if history.project in known else set()


def unqueried(history: DatasetHistory, jobs: JobLog) -> Iterator[str]:
    """Leaves out a table that is younger than the window."""
    now = int(history.snapshot_times[-1])
    for name, table in history.tables.items():
        ref = history.ref._replace(table=name)
        is_old = now - min(table.present_since, table.states[:, CREATED].min()) >= _WINDOW
        if is_old and not any(jobs.of(r).readers(from_seconds(now)) for r in {ref, monitored(ref)}):
            yield name
