"""Callbacks that tell Slack when a task or a DAG fails, or a DAG is late."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat import sdk
from airflow.providers.common.compat.sdk import BaseNotifier

from airflow_bqmeta._airflow import compat, connections
from airflow_bqmeta._airflow.sla import airflow2, airflow3
from airflow_bqmeta._airflow.sla.runs import Miss
from airflow_bqmeta.model.errors import InputError

if TYPE_CHECKING:
    from airflow_bqmeta.destinations.message import Message
    from airflow_bqmeta.model.findings import Finding

__all__ = ["SlackFailureNotifier", "SlackSlaMissNotifier", "sla_alert"]

_FINISHED = ("success", "skipped", "removed", "failed", "upstream_failed")
_MOST_TASKS_READ = 20
_MOST_LATE_AT_ONCE = 3  # more are a DAG that catches up, and share one message
_KILLED_KEY, _MOST_KILLED_KEPT = "bqmeta_killed", 100
_KILLED = (
    "The task was killed, or failed from outside, and raised no error of its own. "
    "Its worker may have run out of memory, or been restarted."
)
_RAISE_JOB_ERRORS = (
    "google.api_core.",
    "airflow.providers.google.cloud.operators.bigquery",
    "airflow.providers.google.cloud.transfers.bigquery_to_",
    "airflow.providers.google.cloud.transfers.gcs_to_bigquery",
)


class _SlackNotifier(BaseNotifier):
    def __init__(
        self, *, slack_conn_id: str = "slack", slack_channel: str | None = None, context: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(slack_conn_id, str) or not slack_conn_id or "://" in slack_conn_id:
            raise InputError('slack_conn_id: give the id of a Slack Connection, such as "slack".')
        self.slack_conn_id = slack_conn_id
        self.slack_channel = slack_channel
        self.context: Any = context or {}  # how Airflow 3 hands it to a deadline's callback
        self.__name__ = type(self).__name__  # Airflow logs a callback by it

    def __repr__(self) -> str:
        # It is stored with the DAG, where an address would make each parse a new version.
        return f"{self.__name__}({self.slack_conn_id!r}, {self.slack_channel!r})"

    def __call__(self, *args: Any) -> None:
        # BaseNotifier's drops the misses from the arguments of an `sla_miss_callback`, and its
        # rendering, which we have no use for, fails on a DAG's callback under `dag.test()`.
        context: Any = args[0] if len(args) == 1 else {"dag": args[0], "slas": args[3]}
        self.notify(context)

    async def async_notify(self, context: Any) -> None:
        from asgiref.sync import sync_to_async

        await sync_to_async(self.notify, thread_sensitive=False)(context)

    def _post(self, message: Message) -> None:
        from airflow_bqmeta.destinations.courier import deliver

        deliver(connections.slack(self.slack_conn_id, self.slack_channel), message)


class SlackFailureNotifier(_SlackNotifier):
    """An `on_failure_callback` for any task or DAG. For our checks, it lists the findings.

    :param slack_conn_id: A Slack Incoming Webhook or Slack API Connection.
    :param slack_channel: Where a bot token posts. By default, the Connection's `channel` extra.
    """

    def notify(self, context: Any) -> None:
        try:
            # Only a DAG's callback is told a reason, and its `ti` is just the last task to run.
            is_dag = "reason" in context and "exception" not in context
            if message := self._of_dag(context) if is_dag else self._of_task(context):
                self._post(message)
        except Exception as error:  # the task's own failure is the news, and must stay so
            self.log.error("Slack was not told of this failure: %s", sdk.redact(_describe(error)))

    def _of_task(self, context: Any) -> Message | None:
        from airflow_bqmeta._airflow.results import failure_of
        from airflow_bqmeta.destinations.task_messages import failure_message

        ti, error = context["ti"], context.get("exception")
        failure = failure_of(error)
        if failure.told:
            self.log.info("Slack already has these findings, from the digest.")
            return None
        if compat.AIRFLOW_3 and "exception" not in context and self._is_repeat(ti):
            return None
        said = (
            _KILLED if _was_killed(context) else error and _task_error(error, context.get("task"))
        )
        return failure_message(
            dag_id=ti.dag_id,
            task_id=str(compat.TaskState(ti.task_id, compat.map_index(ti), None)),
            run_id=ti.run_id,
            log_url=ti.log_url,
            findings=failure.findings,
            error=said,
        )

    def _is_repeat(self, ti: Any) -> bool:
        """Airflow 3.3 calls back twice for a task that has lost its worker."""
        try:
            known = sdk.Variable.get(_KILLED_KEY, "").split()
            if str(ti.id) in known:
                return True
            kept = " ".join([*known[-_MOST_KILLED_KEPT:], str(ti.id)])
            sdk.Variable.set(_KILLED_KEY, kept, description="The killed tasks that Slack knows of")
        except Exception as error:  # two messages are better than none
            self.log.warning("The Variable %s could not be used: %r", _KILLED_KEY, error)
        return False

    def _of_dag(self, context: Any) -> Message:
        from airflow_bqmeta.destinations.task_messages import failure_message

        dag, run_id = context["dag"], context["run_id"]
        failed: list[compat.TaskState] = []
        findings: list[Finding] = []
        total = 0
        try:
            states = compat.task_states(context)
            failed = [task for task in states if task.state == "failed"]
            findings, total = _stored_findings(context, failed[:_MOST_TASKS_READ])
        except Exception as error:  # a bare message is better than none
            self.log.warning("The run's tasks could not be read: %s", _describe(error))
        return failure_message(
            dag_id=dag.dag_id,
            run_id=run_id,
            log_url=compat.run_url(dag.dag_id, run_id),
            findings=findings,
            total=total,
            error=None if failed else context["reason"],
            failed_tasks=[str(task) for task in failed],
        )


class SlackSlaMissNotifier(_SlackNotifier):
    """The callback that `sla_alert` installs. It says nothing of old runs, or of failed ones.

    :param slack_conn_id: A Slack Incoming Webhook or Slack API Connection.
    :param slack_channel: Where a bot token posts. By default, the Connection's `channel` extra.
    """

    def notify(self, context: Any) -> None:
        """A fault is left to Airflow, which logs it and, on 2.11, tries again."""
        (airflow3 if compat.AIRFLOW_3 else airflow2).tell_misses(context, self._tell)

    def _tell(self, misses: Sequence[Miss]) -> None:
        """`misses` come oldest first."""
        from airflow_bqmeta.destinations.task_messages import sla_miss_message

        alone = misses[-1:] if len(misses) > _MOST_LATE_AT_ONCE else misses
        for run, deadline, tasks, is_of_next in alone:
            message = sla_miss_message(
                dag_id=run.dag_id,
                run_id=run.run_id,
                deadline=deadline,
                unfinished=[str(task) for task in tasks if task.state not in _FINISHED],
                url=compat.run_url(run.dag_id, run.run_id),
                is_of_next=is_of_next,
                earlier=len(misses) - len(alone),
            )
            self._post(message)


def sla_alert(
    within: timedelta | str,
    *,
    slack_conn_id: str = "slack",
    slack_channel: str | None = None,
    default_args: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The DAG arguments that report a late run: `DAG("marts", **sla_alert("2h"))`.

    :param within: How long a run may take.
    :param slack_conn_id: A Slack Incoming Webhook or Slack API Connection.
    :param slack_channel: Where a bot token posts.
    :param default_args: The DAG's own. Give them here, since Airflow 2 keeps the SLA in them.
    """
    from airflow_bqmeta.policy.values import parse_duration

    try:
        span = parse_duration(within)
    except InputError as error:
        raise InputError(f"sla_alert: within: {error}") from None
    slack: dict[str, Any] = {"slack_conn_id": slack_conn_id, "slack_channel": slack_channel}
    notifier = SlackSlaMissNotifier(**slack)  # this checks the arguments, also on Airflow 3
    defaults = dict(default_args or {})
    if not compat.AIRFLOW_3:
        return airflow2.dag_arguments(span, notifier, defaults)
    return airflow3.dag_arguments(span, SlackSlaMissNotifier, slack) | {"default_args": defaults}


def _stored_findings(context: Any, tasks: list[compat.TaskState]) -> tuple[list[Finding], int]:
    from airflow_bqmeta._airflow.results import FINDINGS_KEY, from_xcom
    from airflow_bqmeta._airflow.task import MetadataTask

    dag, total = context["dag"], 0
    findings: list[Finding] = []
    for task in tasks:
        kind = dag.has_task(task.task_id) and dag.get_task(task.task_id).operator_class
        if isinstance(kind, type) and issubclass(kind, MetadataTask):
            index = task.map_index if task.map_index >= 0 else None
            if stored := context["ti"].xcom_pull(task.task_id, key=FINDINGS_KEY, map_indexes=index):
                own, count = from_xcom(stored)
                findings, total = findings + own, total + count
    return sorted(findings, key=lambda finding: finding.rank), total


def _was_killed(context: Any) -> bool:
    if "exception" not in context:  # on Airflow 3; a worker always sets it
        return True
    if isinstance(error := context["exception"], str):  # the notes of Airflow 2's scheduler
        return bool(error) and "SystemExit" not in error
    return type(error).__name__ == "AirflowTaskTerminated"


def _task_error(error: object, task: object) -> str:
    """Google's client and its BigQuery operators raise a job's error as it came."""
    from airflow_bqmeta.model.row_values import mask_values

    kinds = (*type(error).__mro__, *type(task).__mro__)
    if not any(kind.__module__.startswith(_RAISE_JOB_ERRORS) for kind in kinds):
        return str(sdk.redact(_describe(error)))
    # The client puts its request's URL first, whose query would be taken for a value.
    text = re.sub(r"\b[A-Z]+ https?://\S+: ", "", str(sdk.redact(str(error))), count=1)
    return f"{type(error).__name__}: {mask_values(text)}"


def _describe(error: object) -> str:
    return f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)
