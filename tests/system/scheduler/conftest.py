"""One real Airflow for all the scheduler tests."""

import json
import os
import re
import shutil
import struct
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3, AIRFLOW_VERSION
from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta._sandbox.slack import SlackStandIn
from tests.system.runs import trigger
from tests.system.scheduler.home import OpenHome, QuickServices
from tests.system.scheduler.postgres import PostgresHome, running_postgres

TIMEOUT_SECONDS = int(os.environ.get("BQMETA_TEST_PATIENCE_MS", 420_000)) / 1000
TODAYS_RUN = 1 if AIRFLOW_3 else 2  # of a daily scenario; Airflow 2 has yesterday's before it
_PARSER = "DAG_PROCESSOR" if AIRFLOW_3 else "SCHEDULER"
_OF_DAG = "ti_id IN (SELECT id FROM task_instance WHERE dag_id = ?)" if AIRFLOW_3 else "dag_id = ?"


class Cluster:
    def __init__(self, make_home, folder, sandbox, slack):
        self.sandbox, self.slack, self.scene = sandbox, slack, Scene(sandbox.url)
        self.began = datetime.now(UTC).replace(microsecond=0)
        for table in ("awaited", "growing", "stale", "slow", "orders", "refunds"):
            self.scene.table(f"p.raw.{table}", rows=10, modified=self.began - timedelta(hours=12))
        for table in (
            "raw.midnight",
            "raw.cleared",
            "raw.yesterdays",
            "reschedule.t",
            "deferrable.t",
        ):
            self.scene.table(f"p.{table}", rows=10, modified=self.began - timedelta(hours=22))
        self.zones = folder / "zones"
        self.set_zone(midnight=self.began + timedelta(days=9))
        env = {
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__SCHEDULER__SCHEDULER_HEARTBEAT_SEC": "1",
            f"AIRFLOW__{_PARSER}__MIN_FILE_PROCESS_INTERVAL": "8",
            "PYTHONTZPATH": str(self.zones),
        }
        self.home = make_home(folder, sandbox.url, slack.webhook_url, project="p", env=env)
        self._settings = {}
        self.configure(began=self.began.isoformat())
        shutil.copy(Path(__file__).with_name("scenarios.py"), self.home.dags)
        self.policy_file = self.home.dags / "team.yaml"
        self.policy_file.write_text(
            "{projects: [team], rules: [{tables: 'd.*', freshness: {max_age: 6h}}]}"
        )
        self.services = QuickServices(self.home, triggerer=True)

    def set_zone(self, midnight):
        """In `Test/Evening` it is past 20:00 as the tests begin, until its clocks go on by 5h."""
        offset = ((20 - self.began.hour + 12) % 24 - 12) * 3600
        header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 1, 2, 4)
        change = struct.pack(">lB", int(midnight.timestamp()), 1)
        offsets = struct.pack(">lBBlBB", offset, 0, 0, offset + 5 * 3600, 0, 0)
        (self.zones / "Test").mkdir(parents=True, exist_ok=True)
        (self.zones / "Test/Evening").write_bytes(header + change + offsets + b"EVE\0")

    def poke_again(self, dag_id):
        """Hastens a rescheduled sensor's next poke, and waits until that is over."""
        self.wait_until(lambda: self.state(dag_id, "wait") == "up_for_reschedule", "a poke")
        self.wait_for_worker(dag_id)
        soon = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
        self.home.query(
            f"UPDATE task_reschedule SET reschedule_date = ? WHERE {_OF_DAG}", soon, dag_id
        )
        due = f"SELECT 1 FROM task_reschedule WHERE reschedule_date > ? AND {_OF_DAG}"
        self.wait_until(
            lambda: (
                self.home.query(due, soon, dag_id)
                or self.state(dag_id, "wait") in ("success", "failed", "up_for_retry")
            ),
            "the next poke",
        )

    def backfill(self, dag_id):
        """Before the services start: on SQLite, a backfill cannot be made beside another writer."""
        first, last = (f"{self.began - timedelta(days=back):%F}" for back in (7, 6))
        if AIRFLOW_3:
            self.home.cli("dags", "reserialize")
            dates = ("--from-date", first, "--to-date", last)
            self.home.cli("backfill", "create", "--dag-id", dag_id, *dates)
        else:
            self.home.cli("dags", "backfill", dag_id, "-s", first, "-e", last)

    def wait_until(self, condition, what):
        return self.services.wait_until(condition, what, TIMEOUT_SECONDS)

    def state(self, dag_id, task_id):
        return self.home.tasks(dag_id).get(task_id, {}).get("state")

    def wait_for_run(self, dag_id, number=1):
        """Gives the state in which the DAG's first run, or a later one, ended."""

        def state():
            states = [run["state"] for run in self.home.runs(dag_id)][number - 1 : number]
            return next((s for s in states if s in ("success", "failed")), None)

        return self.wait_until(state, f"run {number} of {dag_id} to end")

    def clear(self, dag_id, task_id):
        """As the UI does, in the latest run."""
        run_id = self.home.runs(dag_id)[-1]["run_id"]
        body = {"dag_run_id": run_id, "task_ids": [task_id], "reset_dag_runs": True}
        body |= {"dry_run": False, "only_failed": False}
        self.services.api.call("POST", "dags", dag_id, "clearTaskInstances", body=body)

    def trigger(self, dag_id, run_id):
        trigger(self.services.api, dag_id, run_id)

    def wait_for_todays_run(self, dag_id):
        return self.wait_for_run(dag_id, TODAYS_RUN)

    def is_on_todays_run(self, dag_id):
        states = [run["state"] for run in self.home.runs(dag_id)]
        return states == ["success"] * (TODAYS_RUN - 1) + ["running"]

    def wait_for_looks(self, table):
        """Until a trigger has read the table often enough to have acted on what it saw."""

        def looks():
            return sum(r.path.endswith(f"/tables/{table}") for r in list(self.sandbox.requests))

        before = looks()
        self.wait_until(lambda: looks() >= before + 3, f"looks at {table}")

    def variables_of(self, dag_id):
        """What each of the DAG's Variables is for."""
        sql = "SELECT key FROM variable WHERE description LIKE ?"
        return [row["key"].rpartition("_")[0] for row in self.home.query(sql, f"% {dag_id}.%")]

    def messages(self, dag_id):
        texts = map(self.slack.render, list(self.slack.messages))
        return [text for text in texts if f"DAG {dag_id} " in text or f"Task {dag_id}." in text]

    def settled_messages(self, dag_id, *, at_least=0):
        """Once the scheduler has gone round a few more times, and could have sent one too many."""
        self.wait_until(lambda: len(self.messages(dag_id)) >= at_least, f"{dag_id}'s message")
        self.wait_for_scheduler()
        return self.messages(dag_id)

    def wait_for_worker(self, dag_id):
        """The scheduler fails a task that resumes before it has heard that its worker has ended."""
        began = rf"<TaskInstance: {dag_id}\.wait \S+ \[scheduled\]"
        ended = rf"executor event with state (?:success|failed) .*dag_id='{dag_id}'"

        def has_heard():
            log = self.services.processes["scheduler"].output()
            return re.findall(f"{began}|({ended})", log)[-1]

        self.wait_until(has_heard, "the worker's end")

    def wait_for_scheduler(self):
        sql, beats = "SELECT latest_heartbeat AS at FROM job WHERE job_type = 'SchedulerJob'", set()
        self.wait_until(
            lambda: beats.add(self.home.query(sql)[0]["at"]) or len(beats) > 3, "the scheduler"
        )

    def pass_deadline(self, dag_id):
        """Bring an ended run's distant deadline forward to now. A near one would be a race."""
        now = datetime.now(UTC)
        if AIRFLOW_3:
            runs = "SELECT id FROM dag_run WHERE dag_id = ?"
            sql = f"UPDATE deadline SET deadline_time = ? WHERE dagrun_id IN ({runs})"
            self.home.query(sql, f"{now:%Y-%m-%d %H:%M:%S.%f}", dag_id)
        else:
            self.configure(**{dag_id: (now - self.began).total_seconds()})
            self.look_for_misses(dag_id)

    def look_for_misses(self, dag_id):
        """Airflow 2 looks only while a run of the DAG is under way."""
        if not AIRFLOW_3:
            self.trigger(dag_id, f"look_{datetime.now(UTC):%H%M%S%f}")

    def misses(self, dag_id):
        """For each miss that Airflow has on its books, whether our callback has run through."""
        if AIRFLOW_VERSION == (3, 1):
            sql = """SELECT callback_state = 'success' AS done FROM deadline
                JOIN dag_run ON dag_run.id = dagrun_id WHERE dag_run.dag_id = ?"""
        elif AIRFLOW_3:
            sql = """SELECT callback.state = 'success' AS done FROM deadline
                JOIN callback ON callback.id = callback_id JOIN dag_run ON dag_run.id = dagrun_id
                WHERE dag_run.dag_id = ?"""
        else:
            sql = "SELECT notification_sent AS done FROM sla_miss WHERE dag_id = ?"
        return [bool(row["done"]) for row in self.home.query(sql, dag_id)]

    def wait_for_misses(self, dag_id):
        self.wait_until(lambda: set(self.misses(dag_id)) == {True}, f"{dag_id}'s SLA callbacks")

    def configure(self, **settings):
        self._settings |= settings
        draft = self.home.folder / "settings.json"
        draft.write_text(json.dumps(self._settings))
        draft.replace(self.home.dags / draft.name)  # at once: the DAG file may be reading it


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        sandbox, slack = stack.enter_context(BigQuerySandbox()), stack.enter_context(SlackStandIn())
        home = OpenHome
        if not AIRFLOW_3:
            home = partial(PostgresHome, stack.enter_context(running_postgres()))
        cluster = Cluster(home, tmp_path_factory.mktemp("airflow"), sandbox, slack)
        slack.inject(500, times=None, match="during_outage")
        cluster.home.move_connections_to_database()
        cluster.backfill("backfilled")
        stack.enter_context(cluster.services)
        cluster.configure(held_from=(datetime.now(UTC) + timedelta(seconds=30)).isoformat())
        yield cluster
