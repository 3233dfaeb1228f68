"""Whether a DAG run that passed its deadline is worth a message."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow_bqmeta._airflow.compat import TaskState

CATCHING_UP = timedelta(days=1)  # a scheduled run queued this long after it was due is an old one


class Run(NamedTuple):
    dag_id: str
    run_id: str
    kind: str  # scheduled, manual, backfill, ...
    state: str
    due: datetime | None  # when the schedule let it start
    queued: datetime | None
    ended: datetime | None
    is_cleared: bool = False


class Miss(NamedTuple):
    run: Run
    deadline: datetime
    tasks: Sequence[TaskState] = ()  # those of `run`
    is_of_next: bool = False  # the late run is not created yet, and `run` holds it back


def missed_sla(run: Run, deadline: datetime) -> bool:
    """Nobody waits for an old run, and a failed one has had its own message."""
    delay = run.queued - run.due if run.queued and run.due else timedelta()
    is_old = run.kind == "backfill" or (run.kind == "scheduled" and delay > CATCHING_UP)
    on_time = run.state == "success" and run.ended is not None and run.ended <= deadline
    # If its first attempt was late, that was reported when the deadline passed.
    is_rerun = run.is_cleared and run.queued is not None and run.queued > deadline
    return not (is_old or on_time or is_rerun or run.state == "failed")
