"""A task that takes snapshots, and how the health page learns where its result is."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow_bqmeta._airflow.task import MetadataTask

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_bqmeta.app.session import Session
    from airflow_bqmeta.policy.policy import Policy


class _PageAddress:
    """Renders the field `health_page`. Users of the UI can edit an XCom, but no rendered field.

    Airflow keeps the rendered fields of a task's last 30 runs. With a policy that cannot be read,
    a run fails here and stores none, so the last good address stays however long that lasts.
    """

    def __call__(self, context: Any, jinja_env: object) -> dict[str, str | None]:
        from airflow_bqmeta._airflow.results import as_task_errors
        from airflow_bqmeta.app.page_writing import page_ref

        task = context["task"]
        with as_task_errors(task._place):
            task._rendered_policy = policy = task._policy()
        return {
            "table": str(page_ref(task._source, policy)),
            "job_project": policy.job_project,
            "team": getattr(context.get("dag_run"), "team_name", None),
        }

    def __repr__(self) -> str:
        return "set when the task starts"  # it is stored with the DAG, so it must not vary


@contextmanager
def _seldom_collected() -> Iterator[None]:
    """We make next to no cycles, and each search for them goes through all of Airflow's objects."""
    before = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


class RecordingTask(MetadataTask):
    template_fields = (*MetadataTask.template_fields, "health_page")  # last: it reads the others
    health_page: Any = _PageAddress()
    _rendered_policy: Policy | None = None

    @contextmanager
    def _recording(self, context: Context, trocco_conn_id: str | None = None) -> Iterator[Session]:
        from airflow_bqmeta._airflow.results import PAGE_KEY

        context["ti"].xcom_push(key=PAGE_KEY, value=True)  # says which runs have the address
        with _seldom_collected(), self._session(trocco_conn_id, self._rendered_policy) as session:
            yield session
