"""The three things for which Airflow documents no way. If one breaks, only its feature is lost."""

import inspect
import json
from types import SimpleNamespace
from typing import Any

from airflow_bqmeta._airflow.compat import AIRFLOW_3, TaskState, split_states


def task_states_in_triggerer(dag_id: str, run_id: str) -> list[TaskState]:
    """For the unfinished tasks in an SLA message. A deadline's callback has no task to ask."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    states = RuntimeTaskInstance.get_task_states(dag_id=dag_id, run_ids=[run_id])
    return split_states(states.get(run_id, {}), ())


def connection_of_team(conn_id: str, team: str) -> Any:
    """For the health page of a team's monitor. The web server belongs to no team."""
    from airflow.configuration import ensure_secrets_loaded

    for backend in ensure_secrets_loaded():
        knows_teams = "team_name" in inspect.signature(backend.get_connection).parameters
        if found := backend.get_connection(conn_id, **({"team_name": team} if knows_teams else {})):
            return found
    return None


def xcom_behind(pointer: str) -> Any:
    """For a task's tab. Of a value that an XCom backend keeps, the REST API has only a pointer."""
    from airflow.providers.common.compat.sdk import XCom

    backend: Any = XCom
    if hasattr(backend, "load_value"):
        return backend.load_value(pointer)
    row = SimpleNamespace(value=pointer if AIRFLOW_3 else json.dumps(pointer).encode())
    return backend.deserialize_value(row)
