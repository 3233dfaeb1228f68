"""The docs' Python and the example DAGs are what Airflow can parse and store."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import DAG
from airflow.serialization import serialized_objects

from airflow_bqmeta._airflow.compat import KEEPS_ASSET_STATE, VERSION
from tests.builders import LONG_AGO

ROOT = Path(__file__).parents[2]
Serializer = (
    getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
)


def snippets(page):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for code in found if re.search(r"Operator|Sensor|Notifier|monitoring_dag", code)]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if snippets(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page):
    names = {}
    for code in snippets(page):
        # A snippet with no DAG of its own goes on with the one before it.
        with names["fresh"].dag if "fresh" in names else DAG("page", schedule=None):
            exec(code, names)
    assert any(getattr(it, "__module__", "").startswith("airflow_bqmeta") for it in names.values())


@pytest.mark.parametrize("file", sorted(ROOT.glob("dags/*.py")), ids=lambda file: file.stem)
def test_an_example_dag_has_both_callbacks_and_is_stored_alike_each_time(airflow, file):
    airflow.write(file.name, file.read_text())
    dags = airflow.parse(file.name)
    is_supported = KEEPS_ASSET_STATE or "AssetWatcher" not in file.read_text()
    assert [dag.dag_id for dag in dags] == [file.stem] * is_supported
    for dag in dags:
        assert all("SlackFailureNotifier" in repr(task.on_failure_callback) for task in dag.tasks)
        assert getattr(dag, "deadline", None) or dag.sla_miss_callback
        assert Serializer.to_dict(dag) == Serializer.to_dict(airflow.parse(file.name)[0])
        stored = Serializer.from_dict(Serializer.to_dict(dag))
        checks = [task for task in stored.tasks if task.task_type.startswith("BigQuery")]
        assert checks and all("BigQuery console" in task.extra_links for task in checks)


@pytest.mark.skipif(VERSION < (3, 4), reason="before 3.4, events are always batched")
def test_one_run_of_the_watchers_example_takes_all_the_changes_that_wait(airflow):
    airflow.write("watcher.py", (ROOT / "dags/bqmeta_on_table_update.py").read_text())
    (dag,) = airflow.parse("watcher.py")
    assert Serializer.from_dict(Serializer.to_dict(dag)).timetable.batch_asset_events


@pytest.mark.parametrize("builds", [True, False])
def test_the_guide_waits_for_fivetran_runs_dbt_and_checks_what_it_built(airflow, scene, builds):
    now = datetime.now(UTC)
    for name, days in (("account", 3), ("campaign", 9), ("contact", 0)):
        scene.table(f"acme-prod.salesforce.{name}", 1000, now - timedelta(days=days), LONG_AGO)
    scene.table("acme-prod.marts.pipeline", 500, now - timedelta(days=1), LONG_AGO)
    build = f"Scene({scene.url!r}).table('acme-prod.marts.pipeline', 600) or 'true'"
    (code,) = snippets(ROOT / "docs/guides/fivetran.md")
    code = code.replace('"dbt build"', build if builds else '"true"')
    code = code.replace('settle="10m"', 'settle="2s", poke_interval=0.5')
    airflow.write("crm_marts.py", f"from airflow_bqmeta._sandbox.scene import Scene\n{code}")
    airflow.forget_runs()
    built = "success" if builds else "failed"
    states = airflow.run_file("crm_marts.py").states
    assert states == {"synced": "success", "dbt": "success", "built": built}


def readmes_gate():
    (code,) = (code for code in snippets(ROOT / "README.md") if "CheckOperator" in code)
    return code.replace('"dbt build"', '"true"') + "dag = fresh.dag\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["readme", "bqmeta_monitor", "bqmeta_daily_checks", "bqmeta_gated_mart"]
)
def test_it_passes_on_a_healthy_warehouse_from_its_first_day(airflow, scene, name):
    now = datetime.now(UTC)
    for table in ("raw_app.orders", "raw_app.items", "mart.daily_sales"):
        scene.table(f"acme-prod.{table}", 1000, now, LONG_AGO)
    days = {f"{now - timedelta(days=back):%Y%m%d}": 500 for back in (1, 2)}
    scene.table("acme-prod.raw_app.page_views", 1000, now, LONG_AGO, partitions=days)
    code = readmes_gate() if name == "readme" else (ROOT / f"dags/{name}.py").read_text()
    airflow.write("bqmeta.yaml", (ROOT / "dags/bqmeta.yaml").read_text())
    airflow.write(f"{name}.py", f"{code}dag.deadline = None  # or `dag.test()` crashes\n")
    assert set(airflow.run_file(f"{name}.py").states.values()) == {"success"}
