"""Airflow 3 gives each run a deadline, and calls back from the triggerer when it passes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from airflow_bqmeta._airflow.compat import VERSION
from airflow_bqmeta._airflow.sla.runs import Miss, Run, missed_sla
from airflow_bqmeta._airflow.undocumented import task_states_in_triggerer
from airflow_bqmeta.model.errors import InputError

log = logging.getLogger(__name__)


def dag_arguments(within: timedelta, notifier: type, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The reference is Airflow's own, since one of ours would have to run in the scheduler."""
    if VERSION < (3, 1):
        raise InputError(
            "Airflow 3.0 has neither SLAs nor deadline alerts. Use 2.11, or 3.1 or later."
        )
    if VERSION >= (3, 3):
        from airflow import sdk
    else:
        from airflow.sdk.definitions import deadline as sdk  # type: ignore[no-redef]
    # Airflow 3.3 takes both forms, but its Clear fails on a deadline that was given a timedelta.
    interval: Any = within.total_seconds() if VERSION == (3, 3) else within
    callback = sdk.AsyncCallback(notifier, kwargs)
    return {
        "deadline": sdk.DeadlineAlert(sdk.DeadlineReference.DAGRUN_QUEUED_AT, interval, callback)
    }


def tell_misses(context: Mapping[str, Any], tell: Callable[[Sequence[Miss]], None]) -> None:
    given = context["dag_run"]
    due, queued, ended = (_time(given.get(key)) for key in ("run_after", "queued_at", "end_date"))
    names = given["dag_id"], given["dag_run_id"], given["run_type"], given["state"]
    run, deadline = Run(*names, due, queued, ended), _time(context["deadline"]["deadline_time"])
    if deadline and missed_sla(run, deadline):
        try:
            tasks = task_states_in_triggerer(run.dag_id, run.run_id)
        except Exception as error:  # a bare message is better than none
            log.warning("The run's tasks could not be read: %r", error)
            tasks = []
        tell([Miss(run, deadline, tasks)])


def _time(value: datetime | str | None) -> datetime | None:
    return datetime.fromisoformat(value) if isinstance(value, str) else value
