"""What a task stores for the pages, and what the tab makes of it."""

import json
import subprocess
import sys
from datetime import timedelta

from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.replay import moments
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.evidence import MOST_BYTES, MOST_TABLES, WorstTables
from airflow_bqmeta.report.run import run_page
from tests.builders import policy, snapshot, table, utc
from tests.report.reading import data_of

NOW = utc("2026-06-09T10:00")


def collect(names, emptied=(), days=15):
    """Shows the collector one dataset at a time, as a large run would."""

    def state(name, back):
        rows = 0 if name in emptied and not back else 1000 * (400 - back)
        return table(name, NOW - timedelta(days=back, hours=4), rows)

    snapshots = [
        snapshot(NOW - timedelta(days=back), *(state(name, back) for name in names))
        for back in range(days, -1, -1)
    ]
    plan = Plan(policy())
    collector = WorstTables(plan.policy)
    *_, (_, last) = moments(snapshots, plan)
    for step in last:
        collector.add(evaluate(step.targets, plan.scope).findings)
    return collector.to_json()


def test_a_failure_in_a_late_batch_displaces_a_healthy_table():
    evidence = collect([f"d{n // 40}.t{n}" for n in range(120)], emptied={"d2.t119"})
    first, *rest = evidence["tables"]
    assert (first["table"], first["status"]) == ("p.d2.t119", "fail")
    assert first["findings"][0]["check"] == "growth"
    assert first["loads"]["failed"] == [len(first["loads"]["value"]) - 1]
    assert {other["status"] for other in rest} == {"ok"}
    assert (len(rest) + 1, evidence["left_out"]) == (MOST_TABLES, 120 - MOST_TABLES)


def test_evidence_is_capped_whatever_the_names():
    names = [f"{'受' * 900}{n}" for n in range(40)]
    evidence = collect(names, emptied=set(names))
    assert 0 < len(evidence["tables"]) < MOST_TABLES
    assert len(json.dumps(evidence, allow_nan=False)) < MOST_BYTES + 1000


def test_a_fault_in_a_chart_does_not_stop_the_run(monkeypatch, caplog):
    monkeypatch.setattr("airflow_bqmeta.report.series.size_series", lambda *_: 1 / 0)
    evidence = collect(["a"])
    assert (evidence["tables"], evidence["left_out"]) == ([], 1)
    assert "ZeroDivisionError" in caplog.text


def test_the_tab_lists_problems_that_have_no_chart_and_those_cut_from_the_list():
    evidence = collect(["a", "b"], emptied={"a"})
    denied = {**evidence["tables"][0]["findings"][0], "table": "p.x.*", "status": "unknown"}
    stored = {"findings": [denied], "summary": {"tables": 2, "fail": 1, "unknown": 1}}
    problems = data_of(run_page("Findings", stored, evidence))["problems"]
    assert {problem["table"] for problem in problems} == {"p.x.*", "p.d.a"}


def test_another_providers_xcom_is_no_finding():
    for foreign in (None, "text", [1], {"findings": []}):
        assert data_of(run_page("Findings", foreign, foreign))["view"] == "message"


def test_what_a_task_imports_has_no_web_code():
    code = "import sys, airflow_bqmeta.report.evidence; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "airflow_bqmeta.report.explanations" in loaded
    assert not loaded & {"jinja2", "flask", "fastapi", "airflow_bqmeta.report.page"}
