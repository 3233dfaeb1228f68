"""Start a DAG each time something outside Airflow loads a table. Needs Airflow 3.3 or later."""

from datetime import timedelta
from typing import Any

import airflow
from packaging.version import Version

from airflow_bqmeta.notifications import SlackFailureNotifier, sla_alert
from airflow_bqmeta.operators import BigQueryGrowthCheckOperator
from airflow_bqmeta.triggers import BigQueryTableUpdatedTrigger

TABLE = "acme-prod.raw_app.orders"
VERSION = Version(airflow.__version__).release

default_args = {
    "config": "bqmeta.yaml",  # beside this file
    "retries": 2,
    "on_failure_callback": SlackFailureNotifier(slack_conn_id="slack"),
}

if VERSION >= (3, 3):
    from airflow.sdk import DAG, Asset, AssetWatcher, task

    watcher = AssetWatcher(name="orders_loaded", trigger=BigQueryTableUpdatedTrigger(table=TABLE))
    orders = Asset(f"bigquery://{TABLE.replace('.', '/')}", watchers=[watcher])

    # One run takes all the changes that wait. From 3.4 on, each would otherwise get its own.
    schedule: Any = [orders]
    if VERSION >= (3, 4):
        from airflow.sdk import AssetTriggeredTimetable

        schedule = AssetTriggeredTimetable(assets=orders, batch_asset_events=True)

    with DAG(
        "bqmeta_on_table_update",
        schedule=schedule,
        max_active_runs=1,
        tags=["bqmeta"],
        **sla_alert(within=timedelta(hours=1), slack_conn_id="slack", default_args=default_args),
    ) as dag:

        @task
        def refresh_reports() -> None:
            print("Put the work that needs the new orders in place of this task.")

        BigQueryGrowthCheckOperator(task_id="check_orders", tables=TABLE) >> refresh_reports()
