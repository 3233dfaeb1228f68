"""The load check on TROCCO's jobs, over HTTP against the stand-in."""

import json

import pytest

from airflow_bqmeta._sandbox.server import Reply
from airflow_bqmeta._sandbox.trocco import TroccoStandIn
from tests.app.jobs.scenes import MINUTE, NOW, at, findings, load, store

RULE = {"tables": "raw.*", "load": {"max_duration": "30m"}}
LOG = """[ERROR] Cookie rejected
Error: org.embulk.exec.PartialExecutionException: it went wrong
Caused by: java.sql.SQLException: Unknown column 'zip'
\tat org.embulk.Runner.run(Runner.java:12)"""


@pytest.fixture(autouse=True)
def trocco(scene, cli, monkeypatch):
    scene.table("p.raw.orders", 500, at("02:02"))
    cli.policy(RULE, trocco=True)
    with TroccoStandIn() as server:
        monkeypatch.setenv("BQMETA_TROCCO_URL", server.url)
        monkeypatch.setenv("BQMETA_TROCCO_TOKEN", server.token)
        yield server


def verdict(cli, table="raw.orders"):
    return findings(cli, "load")[0][table]


def test_a_good_transfer_is_ok_and_needs_no_right_in_bigquery(trocco, sandbox, cli):
    sandbox.deny("p", right="bigquery.jobs.listAll")
    transfer = trocco.transfer("p.raw.orders", "注文")
    trocco.job(transfer, at("01:00"), status="error")
    trocco.job(transfer, at("02:00"), rows=9800)
    found, code = findings(cli, "load")
    message = "TROCCO transfer 1 (注文) of Wed 10 Jun 02:02 wrote 9,800 rows in 2m"
    assert (found["raw.orders"]["message"], code) == (message, 0)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        (
            {"status": "error", "log": LOG, "rows": 0},
            ": java.sql.SQLException: Unknown column 'zip'",
        ),
        ({"status": "timeout"}, "(it wrote 100 rows): it reached TROCCO's time limit"),
        ({"rows": 0}, "wrote 0 rows"),
        ({"skipped": 37}, "skipped 37 rows"),
        ({"took": 45 * MINUTE}, "in 45m; expected 30m at most"),
        ({"took": None}, " 7h"),
    ],
)
def test_each_condition_fails_though_bigquery_saw_a_good_load(trocco, scene, cli, facts, words):
    store(scene, load("raw.orders", at("02:01")))
    transfer = trocco.transfer("p.raw.orders")
    trocco.job(transfer, at("02:00", 1))
    job = trocco.job(transfer, at("02:00"), **facts)
    found = verdict(cli)
    assert found["status"] == "fail"
    assert words in found["message"]
    assert f"{trocco.url}/jobs/{job}" in found["message"]


@pytest.mark.parametrize(
    "line",
    [
        "cannot reach mysql://app:hunter2@db/shop",
        "401 for https://api.example.com/v1?sig=hunter2",
        'body={"access_token": "hunter2"}',
        "header Bearer hunter2 refused",
        'java.lang.NumberFormatException: For input string: "hunter2"',
        "org.embulk.spi.DataException: Invalid record at line 39: 7,hunter2,Tokyo",
    ],
)
def test_a_secret_or_a_value_in_a_log_is_not_repeated(trocco, cli, line):
    trocco.job(trocco.transfer("p.raw.orders"), at("02:00"), status="error", log=f"Error: {line}")
    text = json.dumps(verdict(cli))
    assert "***" in text
    assert "hunter2" not in text


def test_cursors_are_followed_and_other_destinations_left_alone(trocco, cli):
    trocco.page_size = 2
    others = [trocco.transfer("p.raw.orders", kind="snowflake") for _ in range(3)]
    trocco.job(trocco.transfer("elsewhere.raw.orders"), at("08:00"), status="error")
    transfer = trocco.transfer("p.raw.orders")
    trocco.job(transfer, at("02:00"), skipped=1)
    for minute in range(5):
        trocco.job(transfer, at("03:00") + minute * MINUTE, status="canceled")
    assert verdict(cli)["observed"]["skipped_rows"] == 1
    assert not {f"/api/job_definitions/{n}" for n in others} & {r.path for r in trocco.requests}


@pytest.mark.parametrize(
    ("written", "table"), [("$name$_$day$", "raw.hits_*"), ("orders$$day$", "raw.orders")]
)
def test_variables_in_a_destination_are_filled_in(trocco, scene, cli, written, table):
    scene.table("p.raw.hits_20260609", 5)
    variables = [
        {"name": "$day$", "type": "timestamp_runtime", "format": "%Y%m%d"},
        {"name": "$name$", "type": "string", "value": "hits"},
    ]
    transfer = trocco.transfer(f"p.raw.{written}", custom_variable_settings=variables)
    trocco.job(transfer, at("02:00"), skipped=2)
    assert verdict(cli, table)["status"] == "fail"


def test_one_transfer_does_not_clear_another_unless_an_id_settles_it(trocco, cli):
    first, second = trocco.transfer("p.raw.orders"), trocco.transfer("p.raw.orders")
    trocco.job(first, at("01:00"), status="error")
    trocco.job(second, at("02:00"))
    assert verdict(cli)["status"] == "fail"
    cli.policy({"tables": "raw.orders", "load": {"trocco_id": second}}, trocco=True)
    trocco.requests.clear()
    assert verdict(cli)["status"] == "ok"
    assert len(trocco.requests) == 1
    cli.policy({"tables": "raw.orders", "load": {"trocco_id": 99}}, trocco=True)
    assert "transfer 99 could not be read" in verdict(cli)["message"]


def test_a_retired_transfer_gives_way_to_the_jobs_that_load_the_table_now(trocco, scene, cli):
    trocco.job(trocco.transfer("p.raw.orders"), at("02:00", 10), status="error")
    assert verdict(cli)["status"] == "fail"
    store(scene, load("raw.orders", at("02:01")))
    assert verdict(cli)["status"] == "ok"


def test_a_transfer_that_hides_its_destination_is_a_warning(trocco, scene, cli):
    store(scene, load("raw.orders", at("02:01")))
    transfer = trocco.transfer("p.raw.orders")
    trocco.replies[f"/api/job_definitions/{transfer}"] = Reply(400, {"message": "unsupported"})
    found, code = findings(cli, "load")
    assert (found["raw.orders"]["status"], found["*.*"]["severity"], code) == ("ok", "warn", 0)
    assert "trocco_id" in found["*.*"]["message"]


def test_a_hidden_connection_is_doubtful_only_between_projects(trocco, scene, cli):
    trocco.job(trocco.transfer("p.raw.orders"), at("02:00"))
    trocco.replies["/api/connections/bigquery/1"] = Reply(403, {"message": "Not Authorized"})
    assert verdict(cli)["status"] == "ok"
    scene.table("q.raw.orders", 5)
    cli.policy(RULE, trocco=True, projects=["p", "q"])
    assert "trocco_id: 1" in verdict(cli)["message"]


def test_a_transfer_that_never_made_its_table_is_reported(trocco, cli):
    trocco.job(trocco.transfer("p.raw.fresh"), at("02:00"), status="error")
    assert verdict(cli, "raw.fresh")["status"] == "fail"


def test_the_rate_limit_is_waited_out_when_it_turns_soon(trocco, cli):
    trocco.rate_limit, trocco.window_seconds = 3, 1
    trocco.job(trocco.transfer("p.raw.orders"), at("02:00"))
    assert (verdict(cli)["status"], trocco.refused) == ("ok", 0)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("limit", "rate limit"),
        ("wrong key", "refused the API key"),
        ("", "BQMETA_TROCCO_TOKEN"),
        (Reply(503), "HTTP 503"),
        (Reply(200, "<html>"), "not as documented"),
        (Reply(200, {"items": [{"output_option_type": "bigquery"}]}), "not as documented"),
    ],
)
def test_when_trocco_cannot_be_read_nothing_is_ok(trocco, scene, cli, monkeypatch, fault, words):
    store(scene, load("raw.orders", at("02:01")))
    trocco.job(trocco.transfer("p.raw.orders"), at("02:00"))
    if fault == "limit":
        trocco.rate_limit = 2
    elif isinstance(fault, str):
        monkeypatch.setenv("BQMETA_TROCCO_TOKEN", fault.replace(" ", "-"))
    else:
        trocco.replies["/api/job_definitions"] = fault
    found, code = findings(cli, "load")
    assert (list(found), code, trocco.refused) == (["*.*"], 3, 0)
    assert words in found["*.*"]["message"]
    assert trocco.token not in cli("check", now=NOW).output
    assert fault == "limit" or words in str(cli.json("doctor", now=NOW)["findings"])
