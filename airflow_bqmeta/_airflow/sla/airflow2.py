"""Airflow 2 gives each task an SLA, and calls back when it believes that one was missed.

It counts on from a task's last success, so after a manual run its dates may belong to no run at
all. A call is therefore only a reason to look at the runs, and a Variable holds which were told.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any

from airflow.providers.common.compat.sdk import Variable

from airflow_bqmeta._airflow.compat import states_of
from airflow_bqmeta._airflow.sla.runs import Miss, Run, missed_sla

_MOST_REMEMBERED = 100


def dag_arguments(
    within: timedelta, notifier: Any, default_args: Mapping[str, Any]
) -> dict[str, Any]:
    """A task that ends late calls too, since Airflow overlooks some late runs."""
    own = default_args.get("on_success_callback") or []
    callbacks = [*(own if isinstance(own, list) else [own]), notifier]
    defaults = {"sla": within, **default_args, "on_success_callback": callbacks}
    return {"sla_miss_callback": notifier, "default_args": defaults}


def tell_misses(context: Mapping[str, Any], tell: Callable[[Sequence[Miss]], None]) -> None:
    dag, now = context["dag"], datetime.now(UTC)
    if not _slas(dag):
        return
    if "slas" in context:
        found = dict(_around(dag, {miss.execution_date for miss in context["slas"]}, now))
    else:
        found = dict(_of_task(dag, context["dag_run"], context["ti"], now))
    if not found:
        return
    key = f"bqmeta_sla_{dag.dag_id}"[:250]
    told = set(json.loads(Variable.get(key, "[]")))

    def remember(dues: set[str]) -> None:
        # A run that hangs is found again at each call, however many were late after it.
        kept = {*sorted(dues)[-_MOST_REMEMBERED:], *dues.intersection(found)}
        description = f"When each late run of {dag.dag_id} that Slack knows of was due"
        Variable.set(key, json.dumps(sorted(kept)), description=description)

    if new := sorted(found.keys() - told):
        remember(told.union(new))  # first, as another of the run's tasks may be ending too
        try:
            tell([found[due] for due in new])
        except Exception:
            remember(told)
            raise


def _of_task(dag: Any, row: Any, ti: Any, now: datetime) -> Iterator[tuple[str, Miss]]:
    """Runs that began after their deadline are left to Airflow's call, which has them together."""
    run, sla = _run(row), ti.task.sla
    is_late = sla and run.due and run.queued and run.queued <= run.due + sla < now
    if is_late and (miss := _miss_of(dag, row, now)):
        # Airflow stores the task's success only after this callback.
        others = [task for task in miss.tasks if task[:2] != (ti.task_id, ti.map_index)]
        yield _name(row.data_interval_end), miss._replace(tasks=others)


def _around(dag: Any, dates: set[datetime], now: datetime) -> Iterator[tuple[str, Miss]]:
    """The misses of the runs that are under way, or that were due at these dates."""
    from pendulum import instance

    first = dag.timetable.infer_manual_data_interval(run_after=instance(min(dates))).start
    rows = dag.get_dagruns_between(min([first, *dag.get_active_runs()]), now)
    for row in rows:
        is_suspect = row.data_interval_end in dates or row.state in ("queued", "running")
        if is_suspect and (miss := _miss_of(dag, row, now)):
            yield _name(row.data_interval_end), miss
    # If no run blocked one that is not there, the DAG was paused or the scheduler skipped it.
    last = max(dates)
    to_come = takewhile(lambda due: due <= last, _not_created(dag))
    for due in (due for due in to_come if due in dates):
        deadline = due + min(_slas(dag).values())
        blockers = [row for row in rows if _was_active(_run(row), due, deadline)]
        if deadline < now and len(blockers) >= dag.max_active_runs:
            tasks = states_of(blockers[0].get_task_instances())
            yield _name(due), Miss(_run(blockers[0]), deadline, tasks, is_of_next=True)


def _not_created(dag: Any) -> Iterator[datetime]:
    """When the runs after the last scheduled one are due."""
    last = dag.get_last_dagrun(include_externally_triggered=False)
    info = last and dag.next_dagrun_info(dag.get_run_data_interval(last), restricted=False)
    while info and not (dag.end_date and info.logical_date > dag.end_date):
        yield info.run_after
        info = dag.next_dagrun_info(info.data_interval, restricted=False)


def _miss_of(dag: Any, row: Any, now: datetime) -> Miss | None:
    run, slas = _run(row), _slas(dag)
    if run.kind != "scheduled" or not run.due or not missed_sla(run, run.due + min(slas.values())):
        return None
    tis = row.get_task_instances()
    passed = [
        run.due + slas[ti.task_id]
        for ti in tis
        if ti.task_id in slas and run.due + slas[ti.task_id] < _done_at(ti, now)
    ]
    return (
        Miss(run, min(passed), states_of(tis)) if passed and missed_sla(run, min(passed)) else None
    )


def _done_at(ti: Any, now: datetime) -> datetime:
    return ti.end_date or now if ti.state in ("success", "skipped") else now


def _was_active(run: Run, since: datetime, until: datetime) -> bool:
    """Whether it counted towards `max_active_runs` for all of that time."""
    has_begun = run.queued is not None and run.queued <= since
    return run.kind != "backfill" and has_begun and (run.ended is None or run.ended > until)


def _slas(dag: Any) -> dict[str, timedelta]:
    return {task.task_id: task.sla for task in dag.tasks if task.sla}


def _name(due: datetime) -> str:
    return due.astimezone(UTC).isoformat()


def _run(row: Any) -> Run:
    names = row.dag_id, row.run_id, row.run_type, row.state
    times = row.data_interval_end, row.queued_at or row.start_date, row.end_date
    return Run(*names, *times, is_cleared=row.clear_number > 0)
