"""What only a real scheduler and triggerer can show. The DAGs are in scenarios.py."""

import os
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3, AIRFLOW_VERSION

WAITING = ("up_for_reschedule", "deferred")
pytestmark = pytest.mark.scheduler


def write(cluster, table, rows=20):
    cluster.scene.table(f"p.raw.{table}", rows=rows, modified=datetime.now(UTC))


def test_a_deferred_sensor_holds_a_task_back_until_the_table_is_written(cluster):
    cluster.wait_until(lambda: cluster.state("deferred", "wait") == "deferred", "the deferral")
    cluster.wait_for_looks("awaited")
    cluster.wait_for_worker("deferred")
    assert cluster.state("deferred", "wait") == "deferred"
    assert cluster.state("deferred", "build") is None

    write(cluster, "awaited")

    assert cluster.wait_for_run("deferred") == "success"
    assert cluster.state("deferred", "build") == "success"


def test_a_rescheduled_sensor_remembers_the_rows_that_it_counts_from(cluster):
    cluster.poke_again("rescheduled")
    write(cluster, "growing", rows=15)
    cluster.poke_again("rescheduled")

    assert cluster.wait_for_run("rescheduled") == "success"
    assert cluster.variables_of("rescheduled") == ["bqmeta_waited"]


def test_a_sensors_period_and_count_hold_across_midnight_and_clear(cluster):
    def poke_both(rows=None):
        for name in ("midnight", "cleared"):
            if rows:
                write(cluster, name, rows=rows)
            cluster.poke_again(name)

    poke_both()
    poke_both(rows=510)
    cluster.set_zone(midnight=datetime.now(UTC))
    cluster.wait_for_worker("cleared")
    cluster.clear("cleared", "wait")
    poke_both()
    assert "success" not in (cluster.state("midnight", "wait"), cluster.state("cleared", "wait"))
    poke_both(rows=1010)

    assert cluster.wait_for_run("midnight") == cluster.wait_for_run("cleared") == "success"


def test_the_mute_that_an_alert_offers_reaches_the_monitor_after_a_run_from_a_terminal(cluster):
    def bqmeta(*words):
        env = os.environ | {"BIGQUERY_EMULATOR_HOST": cluster.sandbox.url}
        command = [
            Path(sys.executable).with_name("bqmeta"),
            *words,
            "--config",
            cluster.policy_file,
        ]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    cluster.scene.table("team.d.t", rows=10, modified=cluster.began - timedelta(hours=12))
    assert bqmeta("run").returncode == 1
    cluster.wait_until(lambda: cluster.home.runs("gated"), "the DAGs to be known")
    cluster.trigger("monitored", "before")
    assert cluster.wait_for_run("monitored") == "failed"
    said = "\n".join(map(cluster.slack.render, list(cluster.slack.messages)))

    assert bqmeta(*shlex.split(re.search(r"bqmeta (mute team\..*)", said)[1])).returncode == 0

    cluster.trigger("monitored", "after")
    assert cluster.wait_for_run("monitored", 2) == "success"
    assert bqmeta("run").returncode == 0 and "team.d.t until" in bqmeta("mute", "--list").stdout


def test_a_bare_sensor_waits_for_a_write_in_its_dags_day(cluster):
    cluster.poke_again("at_night")
    write(cluster, "yesterdays")
    cluster.poke_again("at_night")

    assert cluster.wait_for_run("at_night") == "success"


@pytest.mark.parametrize("mode", ["reschedule", "deferrable"])
def test_a_sensors_count_holds_across_a_retry_and_clear(cluster, mode):
    dag_id = f"retried_{mode}"

    def waits_in_try(number):
        def is_waiting():
            task = cluster.home.tasks(dag_id).get("wait", {})
            return task.get("try_number") == number and task["state"] in WAITING

        cluster.wait_until(is_waiting, f"try {number}")
        cluster.wait_for_worker(dag_id)

    def look_again():
        return mode == "reschedule" and cluster.poke_again(dag_id)

    waits_in_try(1)
    cluster.scene.table(f"p.{mode}.t", rows=510, modified=datetime.now(UTC))
    # The trigger meets the fault first, and then the worker.
    cluster.sandbox.inject("denied", match=f"/{mode}/tables/t", times=1 + (mode == "deferrable"))
    look_again()
    waits_in_try(2)
    cluster.clear(dag_id, "wait")
    waits_in_try(3)
    cluster.scene.table(f"p.{mode}.t", rows=1010, modified=datetime.now(UTC))
    look_again()

    assert cluster.wait_for_run(dag_id) == "success"
    assert cluster.variables_of(dag_id) == ["bqmeta_waited"]


def test_a_stale_table_fails_the_gate_without_a_retry_and_slack_gets_one_message(cluster):
    ends = ("success", "failed", "up_for_retry")
    cluster.wait_until(lambda: cluster.state("gated", "gate") in ends, "the gate")
    gate = cluster.home.tasks("gated")["gate"]
    assert (gate["state"], gate["try_number"], gate["max_tries"]) == ("failed", 1, 3)
    assert cluster.wait_for_run("gated") == "failed"
    assert cluster.state("gated", "build") == "upstream_failed"

    [message] = cluster.settled_messages("gated", at_least=1)
    assert "p.raw.stale" in message
    assert "6h" in message
    assert any(f"{cluster.home.url}/dags/gated/" in str(m) for m in cluster.slack.messages)


def test_a_dags_own_failure_callback_names_the_task_and_the_table(cluster):
    assert cluster.wait_for_run("told_by_dag") == "failed"
    [message] = cluster.settled_messages("told_by_dag", at_least=1)
    assert "Failed tasks: gate" in message
    assert "p.raw.stale" in message


def test_a_killed_task_is_called_so(cluster):
    def is_noticed():
        if AIRFLOW_3:  # it would wait five minutes for a heartbeat
            sql = "UPDATE task_instance SET last_heartbeat_at = ? WHERE dag_id = ? AND state = ?"
            cluster.home.query(sql, "2025-01-01 00:00:00.000000", "killed", "running")
        return cluster.messages("killed")

    cluster.wait_until(is_noticed, "the scheduler to miss the task")
    [message] = cluster.settled_messages("killed", at_least=1)
    assert "The task was killed" in message and "{" not in message


def test_a_slow_dag_gives_exactly_one_sla_message(cluster):
    cluster.wait_until(lambda: cluster.is_on_todays_run("slow"), "today's run")
    cluster.configure(slow=2)
    cluster.wait_for_misses("slow")
    write(cluster, "slow")
    assert cluster.wait_for_todays_run("slow") == "success"

    [message] = cluster.settled_messages("slow", at_least=1)
    assert "missed its SLA" in message
    assert "Still unfinished: build" in message
    assert cluster.home.runs("slow")[-1]["run_id"] in message


def test_a_run_on_time_gives_no_message_even_when_it_is_cleared_after_its_deadline(cluster):
    assert cluster.wait_for_todays_run("on_time") == "success"
    ended = datetime.now(UTC)
    (hold := cluster.home.dags / "on_time.hold").touch()
    cluster.configure(on_time=(ended - cluster.began).total_seconds())
    cluster.clear("on_time", "build")
    cluster.wait_until(lambda: cluster.state("on_time", "build") == "running", "the second try")
    if not AIRFLOW_3:
        cluster.wait_for_misses("on_time")
    hold.unlink()
    assert cluster.wait_for_todays_run("on_time") == "success"
    assert cluster.settled_messages("on_time") == []


def test_a_run_that_fails_before_its_deadline_gives_a_failure_message_and_no_sla_message(cluster):
    assert cluster.wait_for_todays_run("fails_early") == "failed"
    cluster.pass_deadline("fails_early")
    cluster.wait_for_misses("fails_early")

    [message] = cluster.settled_messages("fails_early", at_least=1)
    assert "ValueError: the source is down" in message


def test_a_backfill_gives_no_sla_message(cluster):
    assert cluster.wait_for_run("backfilled", 2) == "success"
    assert [run["run_type"] for run in cluster.home.runs("backfilled")] == ["backfill"] * 2

    cluster.look_for_misses("backfilled")
    cluster.wait_for_misses("backfilled")

    assert cluster.settled_messages("backfilled") == []


@pytest.mark.skipif(AIRFLOW_VERSION < (3, 3), reason="Airflow keeps an asset's state from 3.3 on")
def test_a_table_update_starts_one_run_and_a_restart_neither_repeats_nor_loses_one(cluster):
    def events_after_some_looks():
        cluster.wait_for_looks("orders")
        cluster.wait_for_looks("refunds")
        sql = "SELECT uri FROM asset_event JOIN asset ON asset.id = asset_id ORDER BY timestamp"
        return [row["uri"].rpartition("/")[2] for row in cluster.home.query(sql)]

    assert events_after_some_looks() == []
    write(cluster, "orders")
    assert cluster.wait_for_run("on_orders") == "success"
    assert events_after_some_looks() == ["orders"]

    cluster.services.stop("triggerer")
    write(cluster, "refunds")
    cluster.services.start("triggerer")

    assert cluster.wait_for_run("on_refunds") == "success"
    assert events_after_some_looks() == ["orders", "refunds"]
    assert len(cluster.home.runs("on_orders")) == 1


def test_a_slow_run_and_the_one_that_it_holds_back_each_give_one_message(cluster):
    slow, *others = cluster.settled_messages("held", at_least=1 if AIRFLOW_3 else 2)
    blocker = cluster.home.runs("held")[-1]
    assert blocker["state"] == "running" and blocker["run_id"] in slow
    assert "Still unfinished: slow" in slow
    if AIRFLOW_3:  # only a run that exists has a deadline, and Airflow 2 has none for a manual one
        cluster.trigger("held", "by_hand")
        assert "by_hand" in cluster.settled_messages("held", at_least=2)[1]
        assert cluster.home.runs("held")[-1]["state"] == "queued"
    else:
        assert "could not start, because an earlier run was still going" in others[0]

    (cluster.home.dags / "held.release").touch()

    assert cluster.wait_for_run("held", 3) == "success"
    cluster.wait_for_misses("held")
    late = cluster.misses("held") if AIRFLOW_3 else ["slow", "held back"]
    assert len(cluster.settled_messages("held")) == len(late)


def test_a_failure_message_outlasts_a_minute_of_slack_errors(cluster):
    assert cluster.wait_for_run("during_outage") == "failed"
    ended = datetime.fromisoformat(str(cluster.home.runs("during_outage")[0]["end_date"]))
    later = ended.replace(tzinfo=UTC) + timedelta(minutes=1)
    cluster.wait_until(lambda: datetime.now(UTC) > later, "a minute")
    assert cluster.messages("during_outage") == []
    cluster.slack.clear_faults()

    [message] = cluster.settled_messages("during_outage", at_least=1)
    assert "p.raw.stale" in message


def test_the_scheduler_had_no_plugin_of_ours(cluster):
    assert "BigQuery health" not in cluster.home.cli("plugins", "-o", "json")


def test_nothing_listens_beyond_loopback_and_no_log_holds_the_webhooks_secret(cluster):
    cluster.settled_messages("gated", at_least=1)
    services = cluster.services.processes.values()
    ids = {member.pid for service in services for member in service.family()}
    listening = [c for c in psutil.net_connections() if c.pid in ids and c.status == "LISTEN"]
    assert {c.laddr.ip for c in listening} == {"127.0.0.1"}

    logs = list(cluster.home.folder.rglob("*.log"))
    assert logs
    assert [log for log in logs if b"sandbox-secret" in log.read_bytes()] == []
