"""Every page, asked of Airflow's real web server, after real runs."""

import os
from datetime import UTC, datetime, timedelta

import pytest
import requests

from airflow_bqmeta._airflow.compat import AIRFLOW_3, VERSION
from airflow_bqmeta._demo.airflow_home import AIRFLOW
from airflow_bqmeta._demo.processes import Process, free_port
from airflow_bqmeta.report.page import unpack
from tests._demo.waiting import eventually
from tests.builders import LONG_AGO
from tests.report.reading import data_of, statuses_of
from tests.system.users import User, add_users, logged_in

ADMIN = User("admin", None)
VIEWER = User("viewer", ("watch", "daily"))
OWNER = User("owner", ("watch",), ("watch",))
NEIGHBOUR = User("neighbour", ("daily",), ("daily",))
POLICY = "projects: [p]\nhistory: p.kept\nrules: [{tables: d.*, freshness: {max_age: 6h}}]"
MONITOR = 'BigQueryMonitorOperator(task_id="monitor", config="p.yaml", slack_conn_id="slack")'
SNAPSHOT = 'BigQueryMetadataSnapshotOperator(task_id="snapshot", config="p.yaml")'
LISTED_AT_ONCE = 3  # Airflow's default is 100
SOURCE = "watch / monitor"
MUTE = {"verb": "mute", "source": SOURCE, "target": "p.d.old", "reason": "known"}


class Web:
    def __init__(self, url, process):
        self.url, self._process, self._sessions = url, process, {}

    def session(self, user):
        """Each user logs in once, since Airflow 2 limits how often its form is sent."""
        if user not in self._sessions:
            self._sessions[user] = logged_in(self.url, user)
        return self._sessions[user]

    def get(self, user, page, **query):
        answer = self.session(user).get(f"{self.url}/bqmeta/{page}", params=query)
        assert answer.status_code != 500, self._process.output()[-3000:]
        return answer

    def data(self, user, page="health", **query):
        answer = self.get(user, page, **query)
        assert answer.status_code == 200
        return data_of(answer.text)

    def rest(self, path):
        return self.session(ADMIN).get(f"{self.url}/api/v{2 if AIRFLOW_3 else 1}/{path}").json()

    def press(self, user, action):
        token = data_of(self.get(user, "health").text).get("csrf_token", "")
        url = f"{self.url}/bqmeta/action"
        return self.session(user).post(url, json=action, headers={"X-CSRFToken": token})


@pytest.fixture(scope="module")
def server(dags_folder, running_sandbox):
    port, home = free_port(), dags_folder.parent
    google = '{"conn_type": "google_cloud_platform", "extra": {"is_anonymous": true}}'
    env = {
        **os.environ,
        "BIGQUERY_EMULATOR_HOST": running_sandbox.url,
        "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": google,
        "AIRFLOW__API_AUTH__JWT_SECRET": "a" * 64,
        "AIRFLOW__API__MAXIMUM_PAGE_LIMIT": str(LISTED_AT_ONCE),
        "AIRFLOW__WEBSERVER__WORKERS": "1",
    }
    add_users(env, [ADMIN, VIEWER, OWNER, NEIGHBOUR])
    command = ["api-server", "--apps", "core"] if AIRFLOW_3 else ["webserver"]
    process = Process("web", [*AIRFLOW, *command, "-H", "127.0.0.1", "-p", str(port)], env, home)

    def answers():
        process.require_running()
        try:
            return requests.get(f"http://127.0.0.1:{port}/bqmeta/health", allow_redirects=False)
        except requests.ConnectionError:
            return None

    try:
        eventually(lambda: answers() is not None)
        yield Web(f"http://127.0.0.1:{port}", process)
    finally:
        process.stop()


@pytest.fixture
def web(server, airflow, scene):
    """With no XCom of an earlier test, and so with no page."""
    airflow.forget_runs()
    scene.table("p.d.new", 10, datetime.now(UTC), LONG_AGO)
    scene.table("p.d.old", 10, datetime.now(UTC) - timedelta(days=3), LONG_AGO)
    airflow.write("p.yaml", POLICY)
    return server


def place_of(run, task_id, **more):
    return {"dag_id": run.dag.dag_id, "run_id": run.run_id, "task_id": task_id, **more}


def test_each_page_opens_with_no_setting_and_only_for_those_who_may_read_the_dag(web, airflow):
    assert web.data(ADMIN)["heading"] == "No snapshot task has run yet"
    run = airflow.run(MONITOR, dag_id="watch")
    pages = {
        "health": {},
        "charts": {"source": SOURCE, "part": 0},
        "task": place_of(run, "monitor"),
    }

    health, tab = web.data(VIEWER), web.data(VIEWER, "task", **pages["task"])
    assert (health["history"], statuses_of(health)["p.d.old"]) == ("p.kept", "fail")
    assert [finding["table"] for finding in tab["problems"]] == ["p.d.old"]
    assert run.run_id in tab["subtitle"] and not health["stale"]
    assert unpack(web.get(VIEWER, "charts", **pages["charts"]).text)[0]["table"].startswith("p.d.")
    assert web.get(VIEWER, "health", version=health["version"]).status_code == 204
    for page, query in pages.items():
        assert web.get(NEIGHBOUR, page, **query).status_code == 403
        nobody = requests.get(f"{web.url}/bqmeta/{page}", query, allow_redirects=False)
        assert nobody.status_code == (401 if AIRFLOW_3 else 302)
    for version in (health["version"], "x|~ / ~"):
        assert web.get(NEIGHBOUR, "health", version=version).status_code == 403
    for dag_id in ("~", "", "daily/../watch"):
        answer = web.get(NEIGHBOUR, "task", **pages["task"] | {"dag_id": dag_id})
        assert "problems" not in data_of(answer.text)


def test_only_the_permission_to_edit_the_monitors_dag_gives_the_buttons(web, airflow):
    airflow.run(MONITOR, dag_id="watch")
    airflow.run(SNAPSHOT, dag_id="daily")

    assert web.data(NEIGHBOUR)["sources"] == ["daily / snapshot"]
    for user in (VIEWER, NEIGHBOUR):
        assert web.data(user)["editable"] == []
        for source in (SOURCE, "daily / snapshot"):
            assert web.press(user, MUTE | {"source": source}).status_code == 403
    assert (web.data(OWNER)["editable"], web.data(OWNER)["mutes"]) == ([SOURCE], [])
    assert web.press(OWNER, MUTE).text.startswith("Muted p.d.old")
    assert [mute["by"] for mute in web.data(OWNER)["mutes"]] == ["owner"]


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["policy", "connection"])
def test_after_31_failed_runs_the_last_result_is_shown_as_stopped(
    web, airflow, monkeypatch, broken
):
    first = airflow.run(MONITOR, dag_id="watch")
    with monkeypatch.context() as meanwhile:
        if broken == "policy":
            airflow.write("p.yaml", "projects: [")
        else:
            meanwhile.delenv("AIRFLOW_CONN_SLACK")
        (dag,) = airflow.parse("watch.py")
        for _ in range(31):
            dag.test()

    task = f"dags/watch/dagRuns/{first.run_id}/taskInstances/monitor"
    assert bool(web.rest(task)["rendered_fields"]) == (broken == "policy")  # Airflow keeps 30
    stopped = web.data(VIEWER)
    assert stopped["stale"] and "last run failed before it had a result" in stopped["stopped"]
    assert statuses_of(stopped)["p.d.old"] == "fail"
    airflow.write("p.yaml", POLICY)
    airflow.run(MONITOR, dag_id="watch")
    assert not web.data(VIEWER, version=stopped["version"])["stale"]


@pytest.mark.slow
def test_a_mapped_monitor_has_one_page_and_a_tab_for_each_project(web, airflow, scene):
    scene.table("q.d.t", 10, datetime.now(UTC), LONG_AGO)
    mapped = """
        BigQueryMonitorOperator.partial(task_id="m", history="p.kept").expand(projects=["p", "q"])
    """
    run = airflow.run(mapped)
    assert web.data(ADMIN)["projects"] == ["p", "q"]
    assert web.data(ADMIN, "task", **place_of(run, "m", map_index=1))["projects"] == ["q"]


@pytest.mark.slow
def test_one_broken_monitor_of_a_dag_is_shown_as_stopped_and_a_skipped_one_is_not(
    web, airflow, scene
):
    scene.table("q.d.t", 10, datetime.now(UTC), LONG_AGO)
    airflow.write("q.yaml", POLICY.replace("[p]", "[q]"))
    body = """
        @task.short_circuit
        def is_on(params=None):
            return params["on"]

        both = BigQueryMonitorOperator.partial(task_id="m", retries=0)
        is_on() >> both.expand(config=["p.yaml", "q.yaml"])
        task(task_id="other", retries=0)(lambda: 1 / 0)()
    """
    run = airflow.run(body, dag_args="params={'on': True}")
    run.dag.test(run_conf={"on": False})
    assert (web.data(ADMIN)["stale"], web.data(ADMIN)["notices"]) == (False, [])

    airflow.write("q.yaml", "projects: [")
    for _ in range(4):
        run.dag.test(run_conf={"on": True})
    data = web.data(ADMIN)
    (notice,) = data["notices"]
    assert "m[1] has stopped" in notice and "q.d.t" in statuses_of(data)


@pytest.mark.slow
def test_an_edit_that_moves_the_page_and_breaks_the_run_loses_no_result(web, airflow, monkeypatch):
    airflow.run(MONITOR, dag_id="watch")
    airflow.write("p.yaml", POLICY.replace("p.kept", "p.moved"))
    monkeypatch.delenv("AIRFLOW_CONN_SLACK")
    airflow.run(MONITOR, dag_id="watch")
    data = web.data(VIEWER)
    assert (data["history"], data["stale"]) == ("p.kept", True)


@pytest.mark.slow
def test_the_newest_run_is_found_among_more_than_airflow_lists_at_once(web, airflow):
    airflow.run(SNAPSHOT, dag_id="daily")
    for number in range(LISTED_AT_ONCE * 2 + 1):
        airflow.write("p.yaml", POLICY.replace("p.kept", f"p.kept{number}"))
        airflow.run(MONITOR, dag_id="watch")
    assert web.data(VIEWER)["histories"] == ["p.kept", f"p.kept{number}"]


@pytest.mark.skipif(VERSION < (3, 4), reason="loops came with Airflow 3.4")
@pytest.mark.slow
def test_a_gate_in_a_loop_has_a_tab_for_each_iteration(web, airflow):
    body = """
        from airflow.sdk import task_group

        @task_group
        def again():
            table = "{{ ['d.old', 'd.new'][loop.index - 1] }}"
            BigQueryFreshnessCheckOperator(task_id="g", tables=table, max_age="1d", severity="warn")

        again.loop(max_iterations=2)
    """
    run = airflow.run(body)
    path = f"dags/{run.dag.dag_id}/dagRuns/~/taskInstances?task_id=again.g&order_by=id"
    first, _ = web.rest(path)["task_instances"]
    region = {key: first[key] for key in ("region_id", "region_index")}
    tabs = [web.data(ADMIN, "task", **place_of(run, "again.g"), **own) for own in (region, {})]
    assert [tab["tables"][0]["table"] for tab in tabs] == ["p.d.old", "p.d.new"]
    assert [tab["subtitle"][-11:] for tab in tabs] == ["iteration 1", "iteration 2"]
