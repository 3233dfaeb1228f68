"""A whole monitoring DAG in one line."""

import inspect
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.common.compat.sdk import DAG

from airflow_bqmeta._airflow.task import Config, Names
from airflow_bqmeta.notifications import SlackFailureNotifier, sla_alert
from airflow_bqmeta.operators import BigQueryMonitorOperator

__all__ = ["monitoring_dag"]


def monitoring_dag(
    config: Config | None = None,
    *,
    projects: Names | None = None,
    schedule: Any = "@hourly",
    slack_conn_id: str | None = "slack",
    slack_channel: str | None = None,
    dag_id: str = "bqmeta_monitor",
    within: timedelta | str = timedelta(minutes=45),
    dag_args: Mapping[str, Any] | None = None,
    **operator_args: Any,
) -> DAG:
    """A DAG that runs BigQueryMonitorOperator, one run at a time and with no catch-up.

    Assign it to a global, so that Airflow finds it.

    :param config: A policy: a dict, or a file's path, which may be relative to the DAG's file.
    :param projects: The projects to watch. By default those of `config`, or the Connection's.
    :param schedule: As for any DAG.
    :param slack_conn_id: The Connection for the digest, for failures and for SLA misses. With
        None, the digest goes only to the operator's other destinations, and those two nowhere.
    :param slack_channel: Where a bot token posts.
    :param dag_id: The DAG's id.
    :param within: How long a run may take before it has missed its SLA.
    :param dag_args: More arguments for the DAG, such as `tags` or `default_args`.
    :param operator_args: More arguments for the operator, such as `gcp_conn_id`.
    """
    slack: dict[str, Any] = {"slack_conn_id": slack_conn_id, "slack_channel": slack_channel}
    own = dict(dag_args or {})
    default_args = {
        "retries": 2,
        "retry_delay": timedelta(minutes=2),
        "execution_timeout": timedelta(hours=1),  # a hung run would hold back all the later ones
        **({"on_failure_callback": SlackFailureNotifier(**slack)} if slack_conn_id else {}),
        **own.pop("default_args", {}),
    }
    arguments = {
        "description": "Tells Slack when a BigQuery table is late, empty, short, doubled or gone.",
        "schedule": schedule,
        "start_date": datetime(2025, 1, 1, tzinfo=UTC),
        "catchup": False,
        "max_active_runs": 1,
        "tags": ["bqmeta"],
        "default_args": default_args,
    }
    if slack_conn_id:
        arguments |= sla_alert(within, default_args=default_args, **slack)
    dag = DAG(dag_id, **arguments | own)
    dag.fileloc = inspect.stack(0)[1].filename  # a relative `config` lies beside the caller
    operator_args = {"task_id": "monitor", **slack, **operator_args}
    BigQueryMonitorOperator(dag=dag, config=config, projects=projects, **operator_args)
    return dag
