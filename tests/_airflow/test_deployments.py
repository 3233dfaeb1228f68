"""Airflow set up in other ways: with lineage, metrics, an XCom backend, or teams."""

import json
import socket
import textwrap
from datetime import UTC, datetime, timedelta

import pytest

from airflow_bqmeta._airflow.compat import VERSION
from airflow_bqmeta._demo.airflow_home import AirflowHome
from airflow_bqmeta._demo.services import Services
from tests.builders import LONG_AGO
from tests.report.reading import data_of, statuses_of
from tests.system.runs import trigger
from tests.system.users import logged_in

pytestmark = pytest.mark.slow

DAG = """
    from airflow.providers.common.compat.sdk import DAG
    from airflow_bqmeta.operators import *
    from airflow_bqmeta.sensors import *

    rules = [{"tables": ["d.*", "secret.t"], "freshness": {"max_age": "6h"}}]
    with DAG("d", schedule=None):
        BigQueryMonitorOperator(task_id="monitor", projects="p", config={"rules": rules})
        BigQueryFreshnessCheckOperator(task_id="gate", tables=["p.d.*", "p.secret.t"], max_age="6h")
        BigQueryFreshnessSensor(task_id="sensor", tables="p.d.new", max_age="6h")
"""


@pytest.fixture
def make_home(tmp_path, sandbox, scene):
    for table, days in (("d.new", 0), ("d.old", 3), ("secret.t", 0)):
        scene.table(f"p.{table}", 10, datetime.now(UTC) - timedelta(days=days), LONG_AGO)
    sandbox.deny("p", "secret")

    def make(**settings):
        env = {f"AIRFLOW__{key.upper()}": str(value) for key, value in settings.items()}
        home = AirflowHome(tmp_path, sandbox.url, "unused", project="p", env=env)
        (home.dags / "d.py").write_text(textwrap.dedent(DAG))
        return home

    return make


def run_and_read(home, *pages):
    """On a real scheduler. Gives the data of these pages."""
    with Services(home) as airflow:
        api = airflow.api
        airflow.wait_until(lambda: api.call("GET", "dags")["dags"], "the DAG")
        trigger(api, "d", "r")
        airflow.wait_until(lambda: api.runs("d")[0]["end_date"], "the run")
        session = logged_in(home.url, home.admin)
        return [data_of(session.get(f"{home.url}/bqmeta/{page}").text) for page in pages]


def test_lineage_metrics_and_an_xcom_backend(make_home, tmp_path):
    transport = {"type": "file", "log_file_path": str(tmp_path / "lineage"), "append": True}
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        home = make_home(
            openlineage__transport=json.dumps(transport),
            openlineage__execution_timeout=120,
            core__task_success_overtime=120,
            metrics__statsd_on=True,
            metrics__statsd_host="127.0.0.1",
            metrics__statsd_port=statsd.getsockname()[1],
            metrics__metrics_allow_list="bqmeta",
            core__xcom_backend="airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
            common_io__xcom_objectstorage_path=f"file://{tmp_path}/xcoms",
            common_io__xcom_objectstorage_threshold=200,
        )
        tab, health = run_and_read(home, "task?dag_id=d&run_id=r&task_id=gate", "health")
        statsd.settimeout(60)
        gauges = set()
        while len(gauges) < 6:
            gauges.update(line for line in statsd.recv(9999).decode().split() if "bqmeta." in line)

    assert gauges == {
        f"airflow.bqmeta.{task}tables_{figure}|g"
        for task in ("", "d.monitor.")
        for figure in ("failing:1", "unknown:1", "watched:2")
    }
    assert any((tmp_path / "xcoms").rglob("*"))
    assert tab["problems"][0]["table"] == "p.d.old" and statuses_of(health)["p.d.old"] == "fail"

    def passed(table):
        facet = table.get("inputFacets", {}).get("dataQualityAssertions", {"assertions": []})
        return {assertion["assertion"]: assertion["success"] for assertion in facet["assertions"]}

    events = map(json.loads, (tmp_path / "lineage").read_text().splitlines())
    ends = {
        (event["job"]["name"], event["eventType"]): {
            f"{table['namespace']} {table['name']}": passed(table) for table in event["inputs"]
        }
        for event in events
    }
    assert ends["d.sensor", "START"] == {"bigquery p.d.new": {}}
    assert ends["d.sensor", "COMPLETE"] == {"bigquery p.d.new": {"freshness": True}}
    assert ends["d.gate", "FAIL"] == {
        "bigquery p.d.new": {"freshness": True},
        "bigquery p.d.old": {"freshness": False},
        "bigquery p.secret.t": {},
    }


@pytest.mark.skipif(VERSION < (3, 3), reason="a task knows its team from Airflow 3.3 on")
def test_the_page_of_a_teams_monitor_uses_that_teams_connection(make_home, tmp_path):
    bundle = {
        "name": "data",
        "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
        "kwargs": {"path": str(tmp_path / "dags")},
        "team_name": "data",
    }
    home = make_home(
        core__multi_team=True, dag_processor__dag_bundle_config_list=json.dumps([bundle])
    )
    everyones = "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"
    home.env["AIRFLOW_CONN__DATA___GOOGLE_CLOUD_DEFAULT"] = home.env.pop(everyones)
    if VERSION >= (3, 4):  # on 3.3, the task itself would take this one
        useless = {"conn_type": "google_cloud_platform", "extra": {"key_path": "/no/such.json"}}
        home.env[everyones] = json.dumps(useless)
    home.cli("teams", "create", "data")

    (health,) = run_and_read(home, "health")

    assert health["view"] == "health", health["text"]
    assert statuses_of(health)["p.d.old"] == "fail" and health["editable"] == ["d / monitor"]
