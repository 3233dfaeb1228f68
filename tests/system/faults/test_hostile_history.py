"""Other writers, other versions, a deleted history, and faults that need a real process."""

import json
import subprocess
import sys
import threading
from collections import Counter

import pytest
from google.cloud import bigquery

from airflow_bqmeta._sandbox import planner
from airflow_bqmeta._sandbox.errors import ApiError
from airflow_bqmeta.bigquery.connection import default_connection
from tests.system.faults.matrix import HOUR, MINUTE, NOW

pytestmark = pytest.mark.slow


def start(now):
    command = [sys.executable, "-m", "airflow_bqmeta.cli", "run", "--format", "json"]
    return subprocess.Popen([*command, "--now", now.isoformat()], stdout=subprocess.PIPE)


def is_load(request):
    return request.method_id == "bigquery.jobs.insert"


def test_two_first_runs_at_once_write_each_row_once(warehouse, sandbox):
    warehouse.restore()
    clean = warehouse.run()
    warehouse.restore()
    both, met = threading.Barrier(2), Counter()

    def keep_in_step(request):
        """Neither makes the dataset, the table or its first load before the other tries to."""
        if request.method_id.endswith("insert"):
            met[request.method_id] += 1
            if met[request.method_id] <= 2:
                both.wait(300)

    sandbox.before_request = keep_in_step
    writers = [start(NOW), start(NOW)]
    printed = [json.loads(writer.communicate()[0]) for writer in writers]
    assert [report["summary"]["unknown"] for report in printed] == [0, 0]
    assert warehouse.rows("snapshots") == clean.snapshots
    assert len(set(events := warehouse.rows("events"))) == len(events)
    sandbox.before_request = None
    after = warehouse.run(NOW + MINUTE)
    assert (after.failures, after.posts) == (clean.failures, [])


def test_a_slow_writer_may_land_after_a_later_one(warehouse, sandbox):
    warehouse.live_through_the_week()
    warehouse.restore()
    clean = warehouse.run()
    warehouse.restore()
    waiting, go_on = threading.Event(), threading.Event()

    def hold_the_first_load(request):
        if is_load(request) and not waiting.is_set():
            waiting.set()
            go_on.wait(300)

    sandbox.before_request = hold_the_first_load
    slow = start(NOW)
    assert waiting.wait(300)
    assert warehouse.run(NOW + MINUTE).statuses == clean.statuses
    go_on.set()
    assert json.loads(slow.communicate()[0])["summary"]["unknown"] == 0
    after = warehouse.run(NOW + 2 * MINUTE)
    assert (after.statuses, after.posts) == (clean.statuses, [])


def test_a_process_killed_as_it_writes_leaves_its_news_to_the_next(warehouse, sandbox):
    warehouse.restore()
    sandbox.before_request = lambda request: is_load(request) and process.kill()
    process = start(NOW)
    process.communicate()
    assert process.returncode < 0
    sandbox.before_request = None
    after = warehouse.run(NOW + MINUTE)
    assert after.exit == 1 and "long_late" in after.posts[0]


def test_a_server_that_never_answers_ends_the_run_as_unknown(cli, scene, sandbox):
    scene.table("p.us.orders", 5)
    cli.policy(timeout="2s")
    sandbox.inject("hang", times=None)
    report = cli.json("check", now=NOW)
    assert report["exit"] == 3
    assert {finding["status"] for finding in report["findings"]} == {"unknown"}


@pytest.mark.parametrize("name", ["snapshots", "events"])
def test_a_newer_format_is_refused_and_left_as_it_is(warehouse, name):
    warehouse.live_through_the_week()
    warehouse.restore()
    table = bigquery.Table(f"p.bqmeta.{name}")
    table.labels = {"bqmeta_format": "3"}
    default_connection("p").new_client().update_table(table, ["labels"])
    before = warehouse.rows(name)
    hit = warehouse.run()
    assert hit.statuses[f"p.bqmeta.{name}", "history"] == "unknown"
    assert ("p.eu.late", "freshness") in hit.failures  # explicit limits need no history
    assert "upgrade" in "".join(hit.posts)
    assert warehouse.rows(name) == before


def test_a_deleted_history_is_begun_anew(warehouse, scene):
    warehouse.restore()
    clean = warehouse.run()
    scene.set_clock(NOW + MINUTE)
    scene.drop("p.bqmeta")
    again = warehouse.run()  # the same rows, so the same job ids
    assert (again.statuses, again.snapshots) == (clean.statuses, clean.snapshots)


def test_a_history_deleted_during_a_run_is_reported_and_then_begun_anew(warehouse, scene, sandbox):
    warehouse.live_through_the_week()
    warehouse.restore()

    def delete_before_the_write(request):
        if is_load(request):
            sandbox.before_request = None
            scene.drop("p.bqmeta")

    sandbox.before_request = delete_before_the_write
    hit = warehouse.run()
    assert hit.statuses["p.bqmeta.snapshots", "history"] == "unknown"
    assert "emptied" in "".join(hit.posts)
    after = warehouse.run(NOW + HOUR)
    assert "unknown" not in after.statuses.values() and after.snapshots and after.events


def test_a_window_too_large_to_sort_is_read_in_parts(warehouse, monkeypatch):
    warehouse.live_through_the_week()
    warehouse.restore()
    clean = warehouse.run()
    warehouse.restore()
    translate, refused = planner.Planner.translate, []

    def refuse_the_whole(self, tree, parameters, target=None):
        values = {p["name"]: p["parameterValue"].get("value") for p in parameters}
        if (values.get("low"), values.get("high")) == ("", "~"):
            refused.append(values)
            raise ApiError(400, "resourcesExceeded", "Top memory consumer(s): ORDER BY operations")
        return translate(self, tree, parameters, target)

    monkeypatch.setattr(planner.Planner, "translate", refuse_the_whole)
    hit = warehouse.run()
    assert refused
    assert (hit.statuses, hit.snapshots) == (clean.statuses, clean.snapshots)
