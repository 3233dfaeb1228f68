"""Finds the tasks that take snapshots: where each one's page is, and whether it has stopped."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from airflow_bqmeta._airflow.plugin.stored import Denied, Place, Stored, region_of
from airflow_bqmeta._airflow.results import FINDINGS_KEY, PAGE_KEY
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef

_BROKEN = "Airflow cannot read its DAG's file."
_DAG_GONE = "Its DAG is in no file any more."
_TASK_GONE = "It was not in its DAG's last run."
_NO_RESULT = "Its last run failed before it had a result. That run's log says why."
# A DAG can vanish by accident. After this long, it is taken to have been removed on purpose.
_MISSED_FOR = timedelta(days=7)


class Recorder(NamedTuple):
    """Its history and Connection are from its rendered fields, which no user can edit."""

    place: Place
    page: TableRef
    job_project: str
    gcp_conn_id: str
    impersonation_chain: str | list[str] | None
    team: str | None
    stopped: str | None  # why Airflow gets no new result from it
    ran: datetime

    @property
    def history(self) -> str:
        return f"{self.page.project}.{self.page.dataset}"

    @property
    def is_retired(self) -> bool:
        is_long_ago = datetime.now(UTC) - self.ran > _MISSED_FOR
        return self.stopped == _TASK_GONE or (self.stopped == _DAG_GONE and is_long_ago)


def recorders(stored: Stored, names: Sequence[str] = ()) -> list[Recorder]:
    """Retired ones count only if no other is there. Those whose DAG is gone come last.

    To look for tasks, Airflow goes through all their runs. `names` of earlier ones spare it that.
    """
    tasks = dict.fromkeys(map(Place.named, names)) or stored.tasks_with(PAGE_KEY)
    found: list[Recorder] = []
    for task in tasks:
        with suppress(Denied):
            found += _of_task(stored, task)
    # A mapped task's projects may have moved to other indexes, so each page counts once.
    by_page = {r.page: r for r in sorted(found, key=lambda r: (not r.is_retired, r.ran))}
    shown = [r for r in by_page.values() if not r.is_retired] or by_page.values()
    return sorted(shown, key=lambda r: (r.stopped == _DAG_GONE, r.history, r.place.name))


def _of_task(stored: Stored, task: Place) -> list[Recorder]:
    """One for each map index."""
    if "~" in (task.dag_id, task.task_id):  # to the REST API, that means all
        return []
    dag, last_run = stored.dag(task.dag_id), stored.last_ended_run(task.dag_id)
    last = task._replace(run_id=last_run.get("dag_run_id", ""))

    def recorder(items: list[Json], start: Json) -> Recorder | None:
        """From the first of these XComs whose run still has its fields."""
        for item in items:
            place = stored.place_of(item)
            fields = stored.task(place, region_of(item)).get("rendered_fields") or {}
            if isinstance(page := fields.get("health_page"), dict) and "gcp_conn_id" in fields:
                at = last._replace(map_index=place.map_index)
                stopped = _why_stopped(dag) or _why_idle(stored, at, last_run, start)
                google = fields["gcp_conn_id"], fields["impersonation_chain"], page.get("team")
                ref, ran = TableRef.parse(page["table"]), datetime.fromisoformat(start["timestamp"])
                return Recorder(place, ref, page["job_project"], *google, stopped, ran)
        return None

    # Most often the task is not mapped, and its last run has a result.
    results = [item for item in stored.xcoms_of_run(last, FINDINGS_KEY) if item["map_index"] < 0]
    if results and (found := recorder(results, results[0])):
        return [found]
    # The last result's page, or else the last page that was meant: Airflow keeps the fields of 30
    # runs. Two of each are tried, since it drops those of a backfill's run at once.
    each = (
        recorder([*ends[:2], *starts[:2]], starts[0]) for starts, ends in _by_index(stored, last)
    )
    return [found for found in each if found]


def _by_index(stored: Stored, task: Place) -> Iterator[tuple[list[Json], list[Json]]]:
    """The XComs that mark the latest starts and results of each map index."""
    keys = PAGE_KEY, FINDINGS_KEY
    latest = [stored.latest_xcoms(task, key) for key in keys]
    highest = max((flag["map_index"] for flag in latest[0]), default=-1)
    for index in itertools.count(-1):
        own = [[item for item in items if item["map_index"] == index] for items in latest]
        if highest >= 0 and index >= 0 and not all(own):  # the other indexes have run since
            own = [stored.latest_xcoms(task._replace(map_index=index), key) for key in keys]
        if own[0]:
            yield own[0], own[1]
        elif index > highest:
            return


def _why_stopped(dag: Json) -> str | None:
    if dag.get("has_import_errors"):
        return _BROKEN
    return _DAG_GONE if dag.get("is_stale", not dag.get("is_active")) else None


def _why_idle(stored: Stored, place: Place, run: Json, flag: Json) -> str | None:
    """By the task's part in the last run that has ended. `flag` marks its own latest start."""
    ended = run.get("end_date")
    if not ended or datetime.fromisoformat(flag["timestamp"]) > datetime.fromisoformat(ended):
        return None
    region = stored.last_region(place) if region_of(flag) else {}
    # A mapped task that was never expanded has no index.
    task = stored.task(place, region) or stored.task(place._replace(map_index=-1), {})
    if task.get("state", "removed") == "removed":
        return _TASK_GONE
    has_failed = task["state"] in ("failed", "upstream_failed")
    return _NO_RESULT if has_failed and not stored.has_xcom(place, region, FINDINGS_KEY) else None
