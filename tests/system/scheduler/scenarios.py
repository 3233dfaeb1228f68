"""The DAGs that the scheduler tests run side by side. Copied beside a `settings.json`."""

import json
import os
import signal
import time
from datetime import datetime, timedelta
from pathlib import Path

import pendulum
from airflow.providers.common.compat.sdk import DAG, task

from airflow_bqmeta._airflow.compat import AIRFLOW_3, KEEPS_ASSET_STATE
from airflow_bqmeta.notifications import SlackFailureNotifier, sla_alert
from airflow_bqmeta.operators import BigQueryFreshnessCheckOperator, BigQueryMonitorOperator
from airflow_bqmeta.sensors import BigQueryFreshnessSensor, BigQueryGrowthSensor
from airflow_bqmeta.triggers import BigQueryTableUpdatedTrigger

if AIRFLOW_3:
    from airflow.providers.standard.operators.empty import EmptyOperator
else:
    from airflow.operators.empty import EmptyOperator

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())
BEGAN = datetime.fromisoformat(SETTINGS["began"])
DAY = timedelta(days=1)
ONCE = {"schedule": "@once", "start_date": BEGAN - DAY}
# One run is due as the tests begin. Airflow 2 sees a miss only after a success, so it gets the day
# before's run too, and it starts a run at the end of its interval.
DAILY = {"schedule": DAY, "start_date": BEGAN - (0 if AIRFLOW_3 else 2) * DAY, "catchup": True}
TELL_SLACK = {"on_failure_callback": SlackFailureNotifier(slack_conn_id="slack")}


def sla(dag_id, seconds):
    within = timedelta(seconds=SETTINGS.get(dag_id, seconds))
    return sla_alert(within=within, slack_conn_id="slack", default_args=TELL_SLACK)


def wait_for(table, since):
    return BigQueryFreshnessSensor(
        task_id="wait", tables=table, since=since, deferrable=True, poke_interval=1
    )


with DAG("deferred", **ONCE):
    wait_for("p.raw.awaited", BEGAN.isoformat()) >> EmptyOperator(task_id="build")

with DAG("rescheduled", **ONCE):
    hourly = {"mode": "reschedule", "poke_interval": 3600}  # the test hastens the second poke
    BigQueryGrowthSensor(task_id="wait", tables="p.raw.growing", since=BEGAN, min_rows=5, **hourly)

for name in ("midnight", "cleared"):
    with DAG(name, **ONCE):
        BigQueryGrowthSensor(
            task_id="wait",
            tables=f"p.raw.{name}",
            min_rows=1000,
            timezone="{{ 'Test/Evening' }}",
            **hourly,
        )

NIGHT = f"Etc/GMT{(BEGAN.hour - 2 + 12) % 24 - 12:+}"  # where it is past 02:00
with DAG("at_night", schedule="@once", start_date=pendulum.datetime(2025, 1, 1, tz=NIGHT)):
    BigQueryFreshnessSensor(task_id="wait", tables="p.raw.yesterdays", **hourly)

for name, mode in {
    "reschedule": hourly,
    "deferrable": {"deferrable": True, "poke_interval": 1},
}.items():
    retried = sla_alert("1d", default_args={"retries": 1, "retry_delay": timedelta()})
    with DAG(f"retried_{name}", **ONCE, **retried):  # its deadline must not break Clear
        BigQueryGrowthSensor(
            task_id="wait", tables=f"p.{name}.t", since=BEGAN, min_rows=1000, **mode
        )

with DAG("gated", **ONCE, default_args={"retries": 3, **TELL_SLACK}):
    gate = BigQueryFreshnessCheckOperator(task_id="gate", tables="p.raw.stale", max_age="6h")
    gate >> EmptyOperator(task_id="build")

with DAG("during_outage", **ONCE, default_args=TELL_SLACK):
    BigQueryFreshnessCheckOperator(task_id="gate", tables="p.raw.stale", max_age="6h")

with DAG("monitored", schedule=None, start_date=BEGAN - DAY):
    BigQueryMonitorOperator(
        task_id="monitor", config=str(Path(__file__).with_name("team.yaml")), slack_conn_id="slack"
    )

with DAG("killed", **ONCE, default_args=TELL_SLACK):

    @task
    def lose_its_worker():
        if AIRFLOW_3:  # a supervisor that outlives its task calls no callback
            os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    lose_its_worker()

with DAG("told_by_dag", **ONCE, **TELL_SLACK):
    BigQueryFreshnessCheckOperator(task_id="gate", tables="p.raw.stale", max_age="6h")

# On Airflow 2 the test shortens the SLA, once yesterday's run is over as it would long have been.
with DAG("slow", **DAILY, **sla("slow", 2 if AIRFLOW_3 else 3600)):
    wait_for("p.raw.slow", "{{ data_interval_end }}") >> EmptyOperator(task_id="build")


@task
def build(dag=None):
    """A plain task, which is slow for as long as the test wants."""
    while Path(__file__).with_name(f"{dag.dag_id}.hold").exists():
        time.sleep(0.2)


with DAG("on_time", **DAILY, **sla("on_time", 3600)):
    build()

# One run is due at `held_from`, and one a minute later. Airflow 2 has an earlier, quick one too.
if "held_from" in SETTINGS:
    FIRST, MINUTE = datetime.fromisoformat(SETTINGS["held_from"]), timedelta(minutes=1)
    start = FIRST - (0 if AIRFLOW_3 else 2) * MINUTE
    span = {"start_date": start, "end_date": start + (1 if AIRFLOW_3 else 2) * MINUTE}
    with DAG("held", schedule=MINUTE, catchup=True, max_active_runs=1, **span, **sla("held", 5)):

        @task
        def slow(data_interval_end=None):
            is_released = Path(__file__).with_name("held.release").exists
            while not is_released() and data_interval_end > FIRST - MINUTE / 2:
                time.sleep(0.2)

        slow()

with DAG("fails_early", **DAILY, **sla("fails_early", 3600)):

    @task(depends_on_past=True)
    def fail_today(data_interval_end=None):
        if data_interval_end > BEGAN - DAY / 2:
            raise ValueError("the source is down")

    fail_today()

PAST = {"schedule": "@daily", "start_date": BEGAN - 9 * DAY, "end_date": BEGAN - 4 * DAY}
with DAG("backfilled", **PAST, catchup=False, **sla("backfilled", 1)):

    @task
    def outlast_the_sla():
        time.sleep(2)

    outlast_the_sla()

if KEEPS_ASSET_STATE:
    from airflow.sdk import Asset, AssetWatcher

    for name in ("orders", "refunds"):
        trigger = BigQueryTableUpdatedTrigger(table=f"p.raw.{name}", poke_interval=1)
        asset = Asset(f"bigquery://p/raw/{name}", watchers=[AssetWatcher(name, trigger)])
        with DAG(f"on_{name}", schedule=[asset], **sla_alert("1h")):
            EmptyOperator(task_id="build")

    # A check that names a watched table in full, in a DAG that is read after the watcher's.
    with DAG("names_orders", schedule=None):
        BigQueryFreshnessCheckOperator(task_id="check", tables="p.raw.orders", max_age="1d")
