"""Jobs are read by default and once, and bad ones stop nothing."""

import pytest

from airflow_bqmeta._sandbox.slack import pings
from airflow_bqmeta.bigquery import jobs_view
from tests.app.jobs.scenes import HOUR, NOW, at, load, query
from tests.checks.writers.team import BOARD, DBT, Team
from tests.destinations.scripted import HOSTILE

ORDERS, KPI = "raw.orders", "mart.kpi"


@pytest.fixture
def team(scene, cli, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    team = Team(scene, cli)
    team.daily(ORDERS, days=range(12, -3, -1))
    team.daily(KPI, days=range(12, -3, -1), clock="05:00", write=team.merge, inputs=[ORDERS])
    return team


def stored(scene, kind):
    sql = f"""SELECT JSON_VALUE(detail, '$.id') AS id FROM p.bqmeta.snapshots
        WHERE fact = 'job' AND JSON_VALUE(detail, '$.series.kind') = '{kind}' ORDER BY id"""
    return [row["id"] for row in scene.query(sql)]


def reads_of_jobs(sandbox):
    return [r for r in sandbox.requests if "INFORMATION_SCHEMA.JOBS" in (r.sql or "")]


def test_a_steady_run_reads_only_new_jobs_and_stores_each_once(team, sandbox, scene):
    for hour in range(30):
        team.read(KPI, NOW + (hour - 10) * HOUR, BOARD)
    team.ask(at("05:30"))
    loads, readers = stored(scene, "load"), stored(scene, "read")
    sandbox.record_replies = True
    for now in (at("06:00"), at("04:30", -1), at("05:00", -1)):
        sandbox.reset_counts()
        assert team.ask(now)[KPI, "inputs"]["status"] == "ok"
    [last] = reads_of_jobs(sandbox)
    assert len(last.reply["rows"]) == 4  # a load, a build with its read, and the dashboard's
    assert len(set(stored(scene, "load"))) == len(stored(scene, "load")) == len(loads) + 1
    assert stored(scene, "read") == readers


def test_a_gate_on_one_table_reads_them_in_one_request(team, sandbox):
    team.begin(12, 1)
    team.ask(at("03:00"))
    sandbox.reset_counts()
    assert team.problems(NOW, "check", "--tables", ORDERS) == {}
    assert len(reads_of_jobs(sandbox)) == 1 and len(sandbox.requests) <= 6


def test_without_the_permission_the_team_is_told_once(team, sandbox, cli, heard):
    sandbox.deny("p", right="bigquery.jobs.listAll")
    assert team.problems(NOW) == team.problems(at("09:30", -1)) == {}
    [first] = heard()
    assert "The jobs of p may not be read, so bqmeta cannot tell who writes" in first
    doctor = cli("doctor", now=at("10:00", -1))
    assert doctor.exit_code == 0 and "cannot tell who writes" in " ".join(doctor.stdout.split())
    cli.policy(lineage=True)
    assert [f["severity"] for f in team.problems(at("10:00", -1)).values()] == ["warn"]


def test_false_reads_none(team, sandbox, cli):
    cli.policy(lineage=False)
    assert (KPI, "inputs") not in team.ask(NOW)
    assert not [r for r in sandbox.requests if r.method_id == "bigquery.jobs.list"]
    assert not reads_of_jobs(sandbox)


def test_jobs_that_could_not_be_read_are_read_by_the_next_run(team, sandbox, scene):
    team.ask(NOW)
    loads = stored(scene, "load")
    sandbox.inject(503, match="INFORMATION_SCHEMA.JOBS", times=None)
    found = team.ask(at("09:00", -1))
    assert (found["*.*", "inputs"]["severity"], (KPI, "inputs") in found) == ("warn", False)
    sandbox.clear_faults()
    assert team.problems(at("10:00", -1)) == {}
    assert len(stored(scene, "load")) == len(loads) + 1


def test_of_too_many_jobs_the_newest_are_kept(team, scene, monkeypatch):
    monkeypatch.setattr(jobs_view, "MOST_FINISHED", 5)
    assert team.problems(NOW) == {}
    [span] = scene.query("SELECT creation_time FROM p.bqmeta.snapshots WHERE fact = 'jobs_read'")
    assert span["creation_time"] == at("04:00", 1)  # two loads, two builds, and a read


def test_bad_jobs_and_cycles_stop_nothing(team, scene, cli):
    team.daily(ORDERS, days=range(12, -1, -1), clock="06:00", write=team.merge, inputs=[KPI])
    team.create(KPI, at("07:00", 20), 5, DBT, ["other.raw.secret", "gone.table"])
    for missing in ("user_email", "startTime", "endTime", "destinationTable", "statementType"):
        for job in (load(KPI, at("08:00")), query(KPI, at("08:00"), ORDERS, dml={})):
            for part in (
                job["statistics"],
                *job["configuration"].values(),
                *job["statistics"].values(),
            ):
                if isinstance(part, dict):
                    part.pop(missing, None)
            scene.job(job | {"user_email": None if missing == "user_email" else DBT})
    for now in (NOW, at("10:00")):
        assert not [f for f in team.problems(now).values() if f["status"] == "unknown"]
    assert cli("backtest", now=at("11:00")).exit_code in (0, 1)


def test_a_stored_job_that_cannot_be_read_is_passed_over(team, scene):
    team.ask(NOW)
    scene.query("UPDATE p.bqmeta.snapshots SET detail = JSON '[7]' WHERE fact LIKE 'job%'")
    [(key, found)] = team.problems(at("10:00")).items()
    assert (key[1], found["severity"]) == ("history", "warn")


def test_addresses_and_labels_stay_text(team, slack):
    user, labels = f"{HOSTILE}'\" //@example.com", {"dbt_invocation_id": "実行_1"}
    team.begin(12, 1)
    team.merge(ORDERS, at("15:00"), -100_000, user, statement="DELETE", labels=labels)
    [found] = team.agreed(at("16:00"), ORDERS)
    assert (found["context"]["job"]["user"], found["context"]["job"]["invocation"]) == (
        user,
        *labels.values(),
    )
    assert not any(map(pings, slack.messages))
