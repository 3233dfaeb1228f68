"""The operators in real DAG runs."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from airflow_bqmeta._airflow.compat import AIRFLOW_3
from airflow_bqmeta._sandbox.trocco import TroccoStandIn
from airflow_bqmeta.app.checking import record_snapshot
from airflow_bqmeta.app.session import Session
from tests.builders import LONG_AGO, policy

EXAMPLES = Path(__file__).parents[2] / "dags"


def ago(**span):
    return datetime.now(UTC) - timedelta(**span)


@pytest.fixture
def tables(scene):
    scene.table("p.d.new", 10, ago(minutes=1), LONG_AGO)
    scene.table("p.d.old", 10, ago(days=3), LONG_AGO)


def texts(slack):
    return [slack.render(message) for message in slack.messages]


def test_a_stale_table_fails_once_and_slack_is_told_what_and_where(airflow, tables, slack):
    run = airflow.run("""
        gate = BigQueryFreshnessCheckOperator(task_id="gate", tables="p.d.*", max_age="6h")
        gate >> BigQueryMetadataSnapshotOperator(task_id="after")
    """)
    assert (run.states, run.tries["gate"]) == ({"gate": "failed", "after": "upstream_failed"}, 1)
    assert run.problems("gate") == [("p.d.old", "freshness")]
    assert run.xcom("gate")["summary"]["ok"] == 1
    assert "p.d.old" in str(run.xcom("gate", "evidence"))
    assert run.xcom("gate", "console_url").endswith("t=old")
    (text,) = texts(slack)
    assert "p.d.old last written" in text and "the limit is 6h" in text
    assert "console.cloud.google.com" in str(slack.messages) and "localhost:8080" in str(
        slack.messages
    )
    if AIRFLOW_3:
        assert run.xcom("gate", "_link_ConsoleLink") == run.xcom("gate", "console_url")


def test_what_could_not_be_checked_is_retried_and_bad_input_is_not(airflow, scene, sandbox, slack):
    scene.table("p.secret.t", 10, ago(minutes=1))
    sandbox.deny("p", "secret")
    run = airflow.run("""
        BigQueryFreshnessCheckOperator(task_id="denied", tables="secret.t", max_age="6h")
        BigQueryFreshnessCheckOperator(task_id="bad", max_age="{{ 'x' }}")
    """)
    assert (run.tries, set(run.states.values())) == ({"denied": 2, "bad": 1}, {"failed"})
    bad, denied = sorted(texts(slack))
    assert "max_age: 'x' is not a duration" in bad and "bigquery.tables.get" in denied


@pytest.mark.slow
def test_templated_limits_and_config_paths(airflow, tables, monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_VAR_DIR", str(tmp_path))
    (tmp_path / "bqmeta.yaml").write_text("projects: [p]\nexclude: ['d.old']  # {{ no template")
    run = airflow.run("""
        BigQueryFreshnessCheckOperator(
            task_id="t", config="{{ var.value.dir }}/bqmeta.yaml",
            max_age="{{ params.age }}", params={"age": "1h"},
        )
        BigQueryFreshnessCheckOperator(
            task_id="since", tables="d.new", max_age="1h",
            since="{{ macros.datetime.now().astimezone() }}"
        )
        BigQueryFreshnessCheckOperator(task_id="warn", max_age="1h", severity="warn")
    """)
    assert run.states == {"t": "success", "since": "failed", "warn": "success"}
    assert run.problems("warn") == [("p.d.old", "freshness")]


@pytest.mark.slow
def test_every_check_fails_on_a_missing_table_that_it_names(airflow, tables):
    run = airflow.run("""
        named = {"tables": "d.nope", "config": {"rules": [{"tables": "*", "presence": "off"}]}}
        BigQueryFreshnessCheckOperator(task_id="fresh", **named)
        BigQueryGrowthCheckOperator(task_id="growth", report_stalls=False, **named)
        BigQueryLoadCheckOperator(task_id="load", **named)
    """)
    assert set(run.tries.values()) == {1} and set(run.states.values()) == {"failed"}
    assert all(("p.d.nope", "presence") in run.problems(task) for task in run.states)


@pytest.mark.slow
def test_mapping_over_projects(airflow, tables, scene, slack):
    scene.table("q.d.t", 10, ago(minutes=1))
    run = airflow.run("""
        BigQueryFreshnessCheckOperator.partial(task_id="t", max_age="1h").expand(
            projects=["q", "p"]
        )
        BigQueryFreshnessSensor.partial(task_id="s", max_age="1h").expand(tables=["q.d.t"])
    """)
    assert run.states == {"t[0]": "success", "t[1]": "failed", "s[0]": "success"}
    assert run.problems("t", map_index=1) == [("p.d.old", "freshness")]
    assert ["t[1] failed" in text for text in texts(slack)] == [True]


@pytest.mark.slow
def test_a_monitor_mapped_over_projects_keeps_one_history_and_every_incident(
    airflow, tables, scene, slack
):
    scene.table("q.d.stale", 10, ago(days=3), LONG_AGO)
    mapped = """
        BigQueryMonitorOperator.partial(
            task_id="t", history="p.bqmeta", slack_conn_id="slack",
            config={"rules": [{"tables": "d.*", "freshness": {"max_age": "6h"}}]},
        ).expand(projects=["p", "q"])
    """
    airflow.run(mapped)
    assert sorted("d.old" in text for text in texts(slack)) == [False, True]
    assert sorted("d.stale" in text for text in texts(slack)) == [False, True]
    recorded = scene.query("SELECT DISTINCT project_id FROM p.bqmeta.snapshots ORDER BY 1")
    assert [row["project_id"] for row in recorded] == ["p", "q"]

    slack.reset()
    scene.table("q.d.stale", 20, ago(seconds=1))
    run = airflow.run(mapped)
    (text,) = texts(slack)
    assert "d.stale" in text and "recovered" in text and "d.old" not in text
    assert run.problems("t", map_index=0) == [("p.d.old", "freshness")]
    ended = scene.query("SELECT target FROM p.bqmeta.events WHERE kind = 'resolved'")
    assert ended == [{"target": "q.d.stale"}]


@pytest.mark.slow
def test_a_backfilled_snapshot_bears_the_wall_clock(airflow, tables, scene):
    date = {"logical_date" if AIRFLOW_3 else "execution_date": ago(days=200)}
    began = ago(seconds=1)
    assert airflow.run('BigQueryMetadataSnapshotOperator(task_id="t")', **date).states == {
        "t": "success"
    }
    assert (
        scene.query("SELECT MIN(snapshot_at) AS first FROM p.bqmeta.snapshots")[0]["first"] > began
    )


@pytest.mark.slow
def test_a_tblmonit_file_checks_only_what_it_lists(airflow, tables, scene):
    scene.table("p.d.unlisted", 10, ago(days=9))
    listed = "".join(
        f'[[Project.Dataset.TableConfig]]\nTable = "{name}"\nDurationThreshold = "24h"\n'
        for name in ("new", "old", "gone")
    )
    airflow.write("t.toml", f'[[Project]]\nID = "p"\n[[Project.Dataset]]\nID = "d"\n{listed}')
    run = airflow.run(
        'BigQueryFreshnessCheckOperator(task_id="t", config="t.toml", timezone="Asia/Tokyo")'
    )
    assert run.problems("t") == [("p.d.gone", "presence"), ("p.d.old", "freshness")]
    summary, at = run.xcom("t")["summary"], run.xcom("t")["findings"][0]["at"]
    assert (summary["ok"], summary["learning"], at[-6:]) == (1, 0, "+09:00")


@pytest.mark.slow
def test_the_load_check_judges_the_job_of_the_task_before_it(airflow, tables, scene, slack):
    for job_id, rows, minutes in (("empty", 0, 30), ("good", 10, 1)):
        at = str(int(ago(minutes=minutes).timestamp() * 1000))
        table = {"projectId": "p", "datasetId": "d", "tableId": "new"}
        times = {"creationTime": at, "startTime": at, "endTime": at}
        scene.job(
            {
                "jobReference": {"projectId": "p", "jobId": job_id, "location": "US"},
                "configuration": {"jobType": "LOAD", "load": {"destinationTable": table}},
                "statistics": {**times, "load": {"outputRows": str(rows), "badRecords": "0"}},
            }
        )
    run = airflow.run("""
        job = task(task_id="load")(lambda: "empty")()
        BigQueryLoadCheckOperator(task_id="named", tables="d.new", job_id=job)
        BigQueryLoadCheckOperator(task_id="latest", tables="d.new")
        BigQueryLoadCheckOperator(task_id="lost", tables="d.new", job_id="{{ ti.xcom_pull('x') }}")
    """)
    assert [run.states[task] for task in ("named", "latest", "lost")] == [
        "failed",
        "success",
        "failed",
    ]
    assert run.problems("named") == [("p.d.new", "load")]
    assert any("job_id: 'None' is not a job's id" in text for text in texts(slack))


@pytest.mark.slow
def test_a_trocco_connection_brings_in_the_skipped_rows(airflow, tables, connect, monkeypatch):
    with TroccoStandIn() as trocco:
        monkeypatch.setenv("BQMETA_TROCCO_URL", trocco.url)
        connect("trocco", "generic", password=trocco.token)
        trocco.job(trocco.transfer("p.d.new"), ago(minutes=5), skipped=37)
        run = airflow.run(
            'BigQueryLoadCheckOperator(task_id="t", tables="d.new", trocco_conn_id="trocco")'
        )
    assert "skipped 37 rows" in run.xcom("t")["findings"][0]["message"]


MONITOR = """
    rules = [{"tables": "d.*", "freshness": {"max_age": "6h"}}]
    BigQueryMonitorOperator(
        task_id="monitor", config={"rules": rules}, slack_conn_id="slack", heartbeat_conn_id="beat"
    )
"""


@pytest.fixture
def beat(connect, slack):
    connect("beat", "http", password=slack.heartbeat_url)


def test_the_monitor_posts_through_apprise(airflow, tables, slack, connect):
    connect("chat", "generic", password=slack.json_url.replace("http", "json"))
    airflow.run(MONITOR.replace('heartbeat_conn_id="beat"', 'apprise_conn_id="chat"'))
    assert ["d.old" in body["message"] for body in slack.json_posts] == [True]


def test_the_monitoring_dag_needs_no_slack(airflow, tables, slack, connect):
    connect("chat", "generic", password=slack.json_url.replace("http", "json"))
    airflow.write(
        "no_slack.py",
        """
        from airflow_bqmeta.dag_factory import monitoring_dag  # makes a DAG

        config = {"rules": [{"tables": "d.*", "freshness": {"max_age": "6h"}}]}
        dag = monitoring_dag(config, slack_conn_id=None, apprise_conn_id="chat")
        """,
    )
    assert airflow.run_file("no_slack.py").tries == {"monitor": 1}
    assert (["d.old" in body["message"] for body in slack.json_posts], slack.messages) == (
        [True],
        [],
    )


@pytest.mark.parametrize(("minutes", "offset"), [(330, "+05:30"), (-180, "-03:00")])
def test_a_gate_takes_its_dags_fixed_offset(airflow, tables, minutes, offset):
    zone = f"__import__('datetime').timezone(timedelta(minutes={minutes}))"
    run = airflow.run(
        'BigQueryFreshnessCheckOperator(task_id="t", tables="d.old", by="00:00")',
        dag_args=f"start_date=datetime(2025, 1, 1, tzinfo={zone})",
    )
    assert run.xcom("t")["findings"][0]["at"].endswith(offset)


def test_the_monitors_digest_is_not_repeated_by_its_callback(airflow, tables, slack, beat):
    run = airflow.run(MONITOR)
    assert (run.states, run.tries) == ({"monitor": "failed"}, {"monitor": 1})
    assert ["d.old" in text and "Task" not in text for text in texts(slack)] == [True]
    assert len(slack.heartbeats) == 1


@pytest.mark.slow
def test_an_undelivered_digest_is_retried(airflow, tables, slack, beat):
    slack.inject("channel_not_found", times=1)
    assert airflow.run(MONITOR).tries == {"monitor": 2}
    assert ["d.old" in text for text in texts(slack)] == [True]


@pytest.mark.slow
def test_a_mute_passes_the_monitor_but_not_a_gate(airflow, tables, slack, beat, cli):
    assert cli("mute", "d.old", "--for", "2d", "--reason", "known").exit_code == 0
    gate = 'BigQueryFreshnessCheckOperator(task_id="gate", tables="d.old", max_age="6h")'
    run = airflow.run(f"{MONITOR}    {gate}")
    assert run.states == {"monitor": "success", "gate": "failed"}
    [alert] = [text for text in texts(slack) if "gate failed" in text]
    assert "[muted until" in alert and ": known]" in alert
    [problem] = run.xcom("monitor")["findings"]
    assert problem["muted"]["reason"] == "known"
    counts = run.xcom("monitor", "evidence")["problem_counts"]
    assert (counts["tables"], counts["muted"]) == (0, 1)


@pytest.mark.slow
def test_the_daily_example_reports_each_fault_once(airflow, scene, slack):
    names, rules = ("orders", "stalled", "doubled", "dropped"), policy(projects=["acme-prod"])
    for days in range(14, -1, -1):
        for name in names if days > 1 else ("orders", "doubled"):
            rows = 1000 * (30 - days) * (2 if name == "doubled" and not days else 1)
            scene.table(f"acme-prod.raw_app.{name}", rows, ago(days=days, seconds=30), LONG_AGO)
        if days:
            record_snapshot(Session(rules, now=ago(days=days)))
    scene.drop("acme-prod.raw_app.dropped")
    airflow.write("daily.py", (EXAMPLES / "bqmeta_daily_checks.py").read_text())
    airflow.write(
        "bqmeta.yaml", "projects: [acme-prod]\nrules: [{tables: '*', freshness: {max_age: 30h}}]"
    )
    # dag.test() on Airflow 3.3 crashes when a DAG with a deadline succeeds; this one fails.
    run = airflow.run_file("daily.py")
    assert run.states == {"snapshot": "success", "growth": "failed", "freshness": "failed"}
    said = "\n".join(texts(slack))
    assert [said.count(f"🔴 acme-prod.raw_app.{name}") for name in names] == [0, 1, 1, 1]


def test_warn_after_a_view_and_a_manifest_at_a_gate(airflow, tables, scene):
    scene.table("p.d.view", sql="SELECT * FROM d.old")
    scene.table("p.raw.orders", 10, ago(hours=13), LONG_AGO)
    manifest = EXAMPLES.parent / "tests/policy/dbt/manifest_1.8.json"
    run = airflow.run(f"""
        Gate = BigQueryFreshnessCheckOperator
        Gate(task_id="warns", tables="p.d.old", warn_after="1d", max_age="5d")
        Gate(task_id="view", tables="p.d.view", max_age="1d")
        Gate(task_id="dbt", tables="p.raw.orders", config={{"dbt": "{manifest}"}})
    """)
    assert run.states == {"warns": "success", "view": "failed", "dbt": "failed"}
    assert run.problems("warns") == [("p.d.old", "freshness")]
    assert run.xcom("dbt")["findings"][0]["context"]["exposure_count"] == 2
