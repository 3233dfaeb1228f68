"""Does one Airflow task's work, and prints the CPU and the memory that it added to Airflow's own.

python benchmarks/scale_task.py NOW monitor|snapshot|gate|sensor [TABLE]
"""

import json
import os
import resource
import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from functools import partialmethod
from types import SimpleNamespace


def peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main(now: datetime, kind: str, table: str = "") -> None:
    google = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True}}
    slack = {"conn_type": "slackwebhook", "password": os.environ["BQMETA_SLACK_WEBHOOK_URL"]}
    os.environ["AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"] = json.dumps(google)
    os.environ["AIRFLOW_CONN_SLACK"] = json.dumps(slack)
    import airflow.providers.google.cloud.hooks.bigquery
    import airflow.providers.slack.hooks.slack  # noqa: F401
    from airflow.providers.common.compat.sdk import AirflowException, BaseHook

    from airflow_bqmeta import operators

    BaseHook.get_connection("slack")
    began, held = time.process_time(), peak_mb()
    from airflow_bqmeta.app.session import Session

    Session.__init__ = partialmethod(Session.__init__, now=now)
    arguments, pushed = {"task_id": "monitor", "config": "bqmeta.yaml"}, {}
    if kind == "monitor":
        task = operators.BigQueryMonitorOperator(slack_conn_id="slack", **arguments)
    elif kind == "snapshot":
        task = operators.BigQueryMetadataSnapshotOperator(**arguments)
    else:
        task = operators.BigQueryFreshnessCheckOperator(tables=table, **arguments)
    if kind == "sensor":
        from airflow_bqmeta.app.gates import look
        from airflow_bqmeta.policy.demands import GateArguments, Wait
        from airflow_bqmeta.policy.patterns import Pattern

        with task._session() as session:
            waiting = GateArguments(since=now, wait=Wait(now))
            pushed["findings"] = look(session, [Pattern(table)], waiting).awaited
    else:
        ti = SimpleNamespace(dag_id="watch", task_id="monitor", map_index=-1)
        ti.xcom_push = lambda key, value: pushed.update({key: value})
        with suppress(AirflowException):  # the late tables fail it
            task.execute({"ti": ti})
    if not pushed.get("findings"):
        raise RuntimeError("The task ended before it had a result.")
    print(json.dumps([time.process_time() - began, peak_mb() - held]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["AIRFLOW_HOME"]:
        main(datetime.fromisoformat(sys.argv[1]), *sys.argv[2:])
