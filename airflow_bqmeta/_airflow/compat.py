"""What differs between Airflow 2.11 and 3, beyond what the common-compat provider hides."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import airflow

VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
AIRFLOW_3 = VERSION >= (3, 0)
KEEPS_ASSET_STATE = VERSION >= (3, 3)
# Airflow 2 refuses to map a task that has an SLA, which `sla_alert` gives to all of them.
MAPPED_DEFAULTS: dict[str, Any] = {} if AIRFLOW_3 else {"sla": None}


class TaskState(NamedTuple):
    task_id: str
    map_index: int
    state: str | None

    def __str__(self) -> str:
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.map_index}]"


def event_trigger_base() -> Any:
    from airflow.triggers import base

    return getattr(base, "BaseEventTrigger", base.BaseTrigger)


def exceptions() -> Any:
    """The module with those that common-compat leaves out."""
    if VERSION >= (3, 2):
        import airflow.sdk.exceptions

        return airflow.sdk.exceptions
    import airflow.exceptions

    return airflow.exceptions


def mask_secret(secret: str) -> None:
    """Only recent versions of common-compat have this, and Composer pins an older one."""
    if AIRFLOW_3:
        from airflow.sdk.log import mask_secret as mask
    else:
        from airflow.utils.log.secrets_masker import mask_secret as mask  # type: ignore[no-redef]
    mask(secret)


def stats() -> Any:
    """Airflow's metrics. With none set up, its methods do nothing."""
    if VERSION >= (3, 2):
        from airflow.sdk.observability.stats import Stats
    else:
        from airflow.stats import Stats
    return Stats


def run_url(dag_id: str, run_id: str) -> str:
    if AIRFLOW_3:
        return f"{base_url()}/dags/{quote(dag_id)}/runs/{quote(run_id)}"
    return f"{base_url()}/dags/{quote(dag_id)}/grid?{urlencode({'dag_run_id': run_id})}"


def run_id_in_tab(text: str) -> str:
    """Airflow 3.1 does not encode a tab's address, so the `+` of a run's id arrives as a space."""
    return text.replace(" ", "+") if VERSION == (3, 1) else text


def base_url() -> str:
    from airflow.configuration import conf

    url = conf.get("api" if AIRFLOW_3 else "webserver", "base_url", fallback=None)
    return (url or "http://localhost:8080").rstrip("/")


def map_index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


def task_states(context: Mapping[str, Any]) -> list[TaskState]:
    """The tasks of the run that a DAG's callback was called for."""
    dag, run_id = context["dag"], context["run_id"]
    if AIRFLOW_3:
        states = context["ti"].get_task_states(dag_id=dag.dag_id, run_ids=[run_id])
        return split_states(states.get(run_id, {}), dag.task_ids)
    return states_of(context["dag_run"].get_task_instances())


def states_of(tis: Iterable[Any]) -> list[TaskState]:
    """From the task instances of Airflow 2."""
    return sorted(TaskState(ti.task_id, ti.map_index, ti.state) for ti in tis)


def split_states(states: Mapping[str, str | None], task_ids: Container[str]) -> list[TaskState]:
    """Airflow 3 appends a map index to a task's id. The DAG's `task_ids` tell the two apart."""
    found = []
    for name, state in states.items():
        stem, _, index = name.rpartition("_")
        is_mapped = name not in task_ids and stem in task_ids and index.isdigit()
        found.append(
            TaskState(stem, int(index), state) if is_mapped else TaskState(name, -1, state)
        )
    return sorted(found)


def defers_by_default() -> bool:
    from airflow.configuration import conf

    return bool(conf.getboolean("operators", "default_deferrable", fallback=False))
