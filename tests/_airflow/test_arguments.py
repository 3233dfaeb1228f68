"""What a DAG's author meets while the DAG is parsed."""

import json
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import DAG

from airflow_bqmeta._airflow import publishing, results
from airflow_bqmeta._airflow.provider_info import get_provider_info
from airflow_bqmeta._airflow.waiting import Waiting
from airflow_bqmeta._sandbox.slack import pings
from airflow_bqmeta.dag_factory import monitoring_dag
from airflow_bqmeta.destinations.task_messages import failure_message
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.notifications import SlackFailureNotifier, sla_alert
from airflow_bqmeta.operators import BigQueryFreshnessCheckOperator as Freshness
from airflow_bqmeta.operators import BigQueryGrowthCheckOperator as Growth
from airflow_bqmeta.operators import BigQueryLoadCheckOperator as Load
from airflow_bqmeta.operators import BigQueryMetadataSnapshotOperator as Snapshot
from airflow_bqmeta.policy.arguments import Arguments
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.report.muted import with_mark
from airflow_bqmeta.sensors import BigQueryFreshnessSensor, BigQueryGrowthSensor
from tests.destinations.scripted import finding


@pytest.mark.parametrize(
    ("kind", "arguments", "said"),
    [
        (Freshness, {"max_age": "6 hours ago"}, "max_age: '6 hours ago' is not a duration"),
        (Freshness, {"by": "9am", "max_age": "{{ params.age }}"}, "by: '9am' is not a time of"),
        (Freshness, {"tables": "orders"}, "tables: 'orders' is not [project.]dataset.table"),
        (Freshness, {"tables": []}, "tables: [] is not a pattern"),
        (Freshness, {"since": "monday"}, "since: 'monday' is not a time"),
        (Freshness, {"tables": "q.d.t", "projects": "p"}, "tables: 'q.d.t' is not in `projects`"),
        (Freshness, {"severity": "warning"}, "severity: 'warning' is not allowed. Did you mean"),
        (Growth, {"method": "bands"}, "method: 'bands' is not allowed. Did you mean 'band'?"),
        (Growth, {"margin": -1}, "margin: '-1' is not allowed"),
        (Load, {"tables": "d.t", "max_duration": 30}, "max_duration: 30 is not a duration"),
        (Load, {}, "give `tables`"),
        (Snapshot, {"timezone": "Asia/Tokio"}, "timezone: 'Asia/Tokio' is not a time zone. Did"),
        (Snapshot, {"projects": ["a b"]}, "projects: 'a b' is not a project id"),
        (Snapshot, {"config": {"rule": []}}, "config: Unknown key 'rule'. Did you mean 'rules'?"),
        (Snapshot, {"config": 5}, "config: 5 is neither"),
        (BigQueryFreshnessSensor, {"tables": "d.t", "shard": "yday"}, "shard: 'yday' is no"),
        (BigQueryGrowthSensor, {"tables": "d.t", "min_rows": 0}, "min_rows: 0 is not allowed"),
    ],
)
def test_a_wrong_argument_is_named_with_its_fix(kind, arguments, said):
    with pytest.raises(InputError) as raised:
        kind(task_id="t", **arguments)
    assert str(raised.value).startswith(f"Task 't': {said}")


def test_wrong_arguments_of_the_callbacks():
    with pytest.raises(InputError, match="within: 7200 is not a duration"):
        sla_alert(7200)
    with pytest.raises(InputError, match="slack_conn_id") as raised:
        SlackFailureNotifier(slack_conn_id="https://127.0.0.1/services/SECRET")
    assert "SECRET" not in str(raised.value)


def test_templates_outputs_and_files_wait_for_the_run():
    with DAG("d", schedule=None):
        first = Snapshot(task_id="a", config=Path("/no/such/bqmeta.yaml"))
        second = Freshness(task_id="b", tables=first.output, max_age="{{ params.age }}")
    assert second.upstream_task_ids == {"a"}


def test_inline_limits_override_the_config_key_by_key():
    config = {"projects": "p", "rules": [{"tables": "*", "freshness": {"by": "09:00"}}]}
    arguments = Arguments(config, tables="d.t", check="freshness", limits={"max_age": "1h"})
    policy = arguments.policy(None, None)
    inside, outside = (policy.settings(TableRef("p", "d", name)).freshness for name in "tu")
    assert (inside.by, inside.max_age, outside.max_age) == (time(9), timedelta(hours=1), None)


def test_a_task_for_one_project_shares_the_history_but_not_the_incidents():
    rules = [{"tables": ["a.d.t", "b.d.t"], "growth": "off"}, {"tables": "a.d.u", "growth": "off"}]
    policy = Arguments({"projects": ["a", "b"], "rules": rules}, {"projects": "b"}).policy(
        None, None
    )
    assert (policy.projects, policy.history, policy.name) == (
        ("b",),
        TableRef("a", "bqmeta"),
        "default/b",
    )
    assert [pattern.text for _, pattern in policy.patterns()] == ["b.d.t"]


def test_python_values_survive_the_trip_to_the_triggerer():
    limits = {"max_age": timedelta(days=40, seconds=0.5), "by": time(9, 30), "days": {"mon", 15}}
    policy = Arguments(tables="p.d.t", check="freshness", limits=limits).policy(None, None)
    text = Waiting(policy, [], "", None, 0, 0, None, None, False).to_text()
    ref = TableRef("p", "d", "t")
    assert Waiting.from_text(text).policy.settings(ref) == policy.settings(ref)


def test_our_operators_can_be_mapped_in_a_dag_with_an_sla():
    with DAG("d", schedule=None, **sla_alert("2h", default_args={"retries": 4})):
        mapped = Freshness.partial(task_id="t", max_age="1h").expand(projects=["a", "b"])
    assert mapped.retries == 4


def test_the_monitoring_dag_runs_one_at_a_time_with_both_callbacks():
    dag = monitoring_dag("bqmeta.yaml", dag_args={"default_args": {"retries": 7}}, exclude="t.*")
    (task,) = dag.tasks
    assert (dag.max_active_runs, dag.catchup, dag.fileloc) == (1, False, __file__)
    assert (task.retries, task.exclude, task.slack_conn_id) == (7, "t.*", "slack")
    assert "SlackFailureNotifier" in repr(task.on_failure_callback)
    assert getattr(dag, "deadline", None) or (dag.sla_miss_callback and task.sla)


def test_five_thousand_findings_fit_the_xcom_and_hold_no_nan():
    report = RunResult(now := datetime.now(UTC))
    observed = {"rate": float("nan"), "range": [float("inf")]}
    refs = (TableRef("p", "d", f"受注{n}") for n in range(5000))
    report.add(Finding(ref, "growth", Status.FAIL, "error", now, "m", observed) for ref in refs)
    stored = publishing.to_xcom(report, lambda finding: None)
    assert len(json.dumps(stored, allow_nan=False)) <= publishing.MAX_XCOM_BYTES
    findings, total = results.from_xcom(stored)
    assert (total, findings[0].observed) == (5000, {"rate": None, "range": [None]})
    assert len(findings) > 100


def test_a_gates_callback_mentions_nobody_for_a_muted_table():
    found = [finding(f"d.{name}", owner=owner) for name, owner in (("a", "U111"), ("b", "U222"))]
    mute = Mute(Pattern("d.a"), found[0].at, "known", "me")
    marked = [with_mark(own, lambda own: mute if own.ref.table == "a" else None) for own in found]
    assert pings(failure_message(dag_id="dag", findings=marked).payload()) == {"U222"}


def test_a_dags_callback_is_given_no_muted_finding():
    report = RunResult(now := datetime.now(UTC))
    report.add(
        Finding(TableRef("p", "d", n), "growth", Status.FAIL, "error", now, "m") for n in "ab"
    )
    mute = Mute(Pattern("d.a"), now, "known", "me")
    stored = publishing.to_xcom(report, lambda found: mute if found.ref.table == "a" else None)
    findings, total = results.from_xcom(stored)
    assert ([finding.table for finding in findings], total) == (["p.d.b"], 1)


@pytest.mark.parametrize(("healthy", "lines"), [(2, 6), (51, 4)])
def test_the_log_lists_healthy_tables_only_while_they_are_few(healthy, lines):
    report, statuses = RunResult(datetime.now(UTC), keep_all), [Status.OK] * healthy + [Status.FAIL]
    for n, status in enumerate(statuses):
        report.add(
            [Finding(TableRef("p", "d", f"t{n}"), "growth", status, "error", report.at, "m")]
        )
    logged = publishing.log_text(report, lambda finding: None).splitlines()
    assert len(logged) == lines and logged[2].split() == ["fail", f"p.d.t{healthy}", "growth", "m"]


def test_airflow_lists_the_provider_whose_info_names_real_classes():
    from pkgutil import resolve_name

    from airflow.providers_manager import ProvidersManager

    info = get_provider_info()
    assert ProvidersManager().providers["airflow-provider-bqmeta"].data["name"] == info["name"]
    assert all(map(resolve_name, [*info["notifications"], *info["extra-links"]]))


def test_parsing_the_example_dags_loads_nothing_heavy():
    probe = """
import runpy, sys
from airflow.providers.common.compat.sdk import DAG, BaseOperator
before = set(sys.modules)
for file in sys.argv[1:]:
    runpy.run_path(file)
heavy = ("google.", "numpy", "holidays", "slack_sdk", "airflow_bqmeta._airflow.plugin")
print([name for name in set(sys.modules) - before if name.startswith(heavy)])
"""
    files = sorted(Path(__file__).parents[2].glob("dags/*.py"))
    del files[-1]  # it makes an Asset of its own, for which Airflow loads the Google provider
    output = subprocess.check_output([sys.executable, "-c", probe, *files], text=True)
    assert len(files) == 3 and output.splitlines()[-1] == "[]"
