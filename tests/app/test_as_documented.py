"""What Google's and Slack's documentation says can happen, one behaviour at a time."""

from datetime import timedelta

import pytest

from airflow_bqmeta.app.jobs import search
from tests.app.jobs.scenes import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    findings,
    load,
    query,
    script,
    select,
    store,
)
from tests.builders import LONG_AGO

LIMIT = {"tables": "d.*", "freshness": {"max_age": "6h"}}
GIB = 2**30


def sent(sandbox, method):
    return [request for request in sandbox.requests if request.method_id == f"bigquery.{method}"]


def statuses(result):
    return {(f["table"], f["check"]): f["status"] for f in result["findings"]}


def test_a_queued_query_is_cancelled_and_the_api_takes_over(cli, scene, sandbox):
    cli.policy(LIMIT, timeout="4s")
    scene.table("p.d.t", 5, NOW - DAY)
    sandbox.inject("queued", match="__TABLES__")
    result = cli.json("check", "--only", "freshness", now=NOW)
    assert statuses(result) == {("p.d.t", "freshness"): "fail"}
    assert len(sent(sandbox, "jobs.cancel")) == 1


def test_a_queued_read_of_events_repeats_no_alert_and_keeps_mutes(cli, scene, sandbox, slack):
    cli.policy(LIMIT, timeout="6s")
    scene.tables({"name": f"p.d.{name}", "rows": 5, "modified": NOW - DAY} for name in "ab")
    cli("mute", "d.b", "--for", "1d", "--reason", "known", now=NOW)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
        cli("run", now=NOW)
        slack.reset()
        queue = sandbox.inject("queued", match="bqmeta.events")
        result = cli.json("run", now=NOW + HOUR)
    assert queue.fired and not slack.messages
    assert {f["table"]: "muted" in f for f in result["findings"]} == {"p.d.a": False, "p.d.b": True}


def test_after_a_503_the_same_job_is_polled_again(cli, scene, sandbox):
    cli.policy(LIMIT)
    scene.table("p.d.t", 5, NOW)
    sandbox.inject("incomplete", match="jobs.query")
    sandbox.inject(503, match="getQueryResults", times=6)
    assert cli("check", "--only", "freshness", now=NOW).exit_code == 0
    assert len(sent(sandbox, "jobs.query")) == 1
    assert [poll.status for poll in sent(sandbox, "jobs.getQueryResults")] == [503] * 6 + [200]
    assert not any(request.path.endswith("/d/tables/t") for request in sandbox.requests)


@pytest.fixture(params=["listed", "from the view"])
def loads(request, cli, scene, sandbox):
    """Behind enough other jobs, a load is found only through INFORMATION_SCHEMA.JOBS."""
    cli.policy({"tables": "d.*", "load": "on"})
    scene.table("p.d.t", 900, NOW - 5 * HOUR)
    if request.param != "listed":
        sandbox.page_size = 2
        store(scene, *(select(NOW - n * MINUTE) for n in range(1, 4 * search.LISTED_PAGES)))
    return lambda: findings(cli, "load")[0]["d.t"]


@pytest.mark.parametrize(
    ("last", "error", "status", "words"),
    [
        ("COMMIT_TRANSACTION", None, "ok", "wrote 900 rows"),
        ("ROLLBACK_TRANSACTION", None, "fail", "rolled back"),
        ("COMMIT_TRANSACTION", "concurrent update", "fail", "rolled back"),
        ("ASSERT", "Assertion failed", "fail", "rolled back"),
    ],
)
def test_a_statement_in_a_transaction_counts_only_after_its_commit(
    loads, scene, last, error, status, words
):
    began, inside = NOW - 5 * HOUR, {"parent": "s", "transaction": "tx1"}
    store(
        scene,
        script("s", began - MINUTE, took=5 * MINUTE, error=error),
        query("d.t", began, statement="INSERT", dml={"inserted": 900}, **inside),
        query(None, began + 2 * MINUTE, statement=last, error=error, **inside),
    )
    finding = loads()
    assert finding["status"] == status and words in finding["message"]


def test_an_open_transaction_is_a_load_that_still_runs(loads, scene):
    inside = {"parent": "s", "transaction": "tx1", "statement": "INSERT", "dml": {"inserted": 5}}
    store(
        scene,
        load("d.t", NOW - 5 * HOUR, 900),
        script("s", NOW - 2 * HOUR, took=None),
        query("d.t", NOW - HOUR, **inside),
    )
    assert "wrote 900 rows" in loads()["message"]


def test_a_background_job_is_no_load_and_the_view_has_no_cap_on_bytes(loads, scene):
    merge = query("d.t", NOW - HOUR, id="queueworker_cdc_background_merge_1")
    del merge["statistics"]["query"]["statementType"]
    store(scene, load("d.t", NOW - 5 * HOUR, 900), merge)
    assert loads()["status"] == "ok"


def test_an_unreachable_location_puts_only_its_own_loads_in_doubt(cli, scene, sandbox):
    cli.policy({"tables": "*.t", "load": "on"})
    scene.table("p.d.t", 5, NOW - HOUR)
    scene.table("p.eu.t", 5, NOW - HOUR, location="EU")
    store(scene, load("d.t", NOW - HOUR, error="bad row"), load("eu.t", NOW - HOUR))

    def cut_off(request):
        sandbox.unreachable = ["EU"] if request.method_id == "bigquery.jobs.list" else []

    sandbox.before_request = cut_off
    found, _ = findings(cli, "load")
    assert {name: f["status"] for name, f in found.items()} == {"d.t": "fail", "eu.t": "unknown"}


def test_by_the_api_each_table_is_read_once_and_no_schema_is_left_out(cli, scene, sandbox):
    def load_all(at, last_schema):
        schemas = [{"a": "INT64", "b": "INT64"}] * 519 + [last_schema]
        scene.tables(
            {"name": f"p.d.t{n:03}", "rows": at.day, "modified": at, "schema": schema}
            for n, schema in enumerate(schemas)
        )

    cli.policy(source="api")
    load_all(NOW - DAY, {"a": "INT64", "b": "INT64"})
    cli("snapshot", now=NOW - DAY)
    load_all(NOW, {"a": "INT64"})
    sandbox.reset_counts()
    result = cli.json("check", "--only", "schema", now=NOW)
    assert statuses(result) == {("p.d.t519", "schema"): "fail"}
    assert sum("/d/tables/" in request.path for request in sent(sandbox, "tables.get")) == 520


def test_a_linked_datasets_schemas_are_read_one_by_one(cli, scene):
    scene.dataset("p.d", type="LINKED")
    for at, schema in ((NOW - DAY, {"a": "INT64", "b": "INT64"}), (NOW, {"a": "INT64"})):
        scene.table("p.d.t", at.day, at, schema=schema)
        result = cli.json("run", "--only", "schema", now=at)
    assert statuses(result) == {("p.d.t", "schema"): "fail"}


def test_a_dropped_datasets_statement_has_its_location_and_its_time_travel(cli, scene):
    scene.dataset("p.d", "asia-northeast1", maxTimeTravelHours="48")
    scene.tables({"name": f"p.{name}.t", "rows": 5, "modified": LONG_AGO} for name in ("d", "e"))
    cli("snapshot", now=NOW - DAY)
    scene.drop("p.d")
    [finding] = cli.json("check", now=NOW)["findings"]
    assert finding["context"]["recovery"] == {
        "statement": "UNDROP SCHEMA `p.d` OPTIONS (location = 'asia-northeast1')",
        "until": (NOW + DAY).isoformat(),
    }
    assert "context" not in cli.json("check", now=NOW + 2 * DAY)["findings"][0]


@pytest.mark.parametrize("needs_key_in", ["US", "EU"])
def test_doctor_queries_where_a_run_would_and_explains_a_missing_key(
    cli, scene, sandbox, needs_key_in
):
    scene.table("p.d.t", 5, location="EU")
    sandbox.set_project("p", needs_key_in=[needs_key_in])
    [jobs] = [f for f in cli.json("doctor")["findings"] if f["check"] == "jobs"]
    assert (jobs["status"] == "ok") is (needs_key_in == "US")
    assert ("default_kms_key_name" in jobs["message"]) is (needs_key_in == "EU")


def test_a_deny_policy_on_one_table_costs_only_that_table(cli, scene, sandbox):
    def arrange(at):
        scene.tables({"name": f"p.d.{n}", "rows": 5, "modified": at} for n in ("open", "secret"))

    cli.policy(LIMIT, source="api")
    arrange(NOW - 5 * DAY)
    cli("run", now=NOW - DAY)
    arrange(NOW - 7 * HOUR)
    sandbox.deny("p", "d.secret", "bigquery.tables.get")
    for at in (NOW, NOW + HOUR):
        assert statuses(cli.json("run", now=at)) == {
            ("p.d.open", "freshness"): "fail",
            ("p.d.secret", "access"): "unknown",
        }
    still_open = cli.json("incidents", "--open", now=NOW + HOUR)["incidents"]
    assert ("p.d.secret", "freshness") in {(i["table"], i["check"]) for i in still_open}
    cli.policy(LIMIT, source="api", exclude=["d.secret"])
    assert statuses(cli.json("run", now=NOW + 2 * HOUR)) == {("p.d.open", "freshness"): "fail"}


@pytest.mark.parametrize("is_gate", [True, False])
def test_a_denied_shard_that_is_named_in_full_is_not_called_missing(cli, scene, sandbox, is_gate):
    names = ["d.open", "d.events_20260601"]
    scene.tables({"name": f"p.{name}", "rows": 5, "modified": NOW} for name in names)
    cli.policy({**LIMIT, "tables": names}, source="api")
    sandbox.deny("p", names[1], "bigquery.tables.get")
    result = cli.json("check", *(f"--tables={name}" for name in names if is_gate), now=NOW)
    [finding] = result["findings"]
    assert (finding["check"], result["exit"]) == ("access", 3)
    assert finding["table"].startswith("p.d.events_")


def test_a_projects_default_time_zone_loses_no_hour_of_an_export(cli, scene, sandbox):
    scene.table("p.d.t", 5, LONG_AGO)
    cli("snapshot", now=NOW.replace(hour=20))
    sandbox.set_project("p", time_zone="Asia/Tokyo")
    assert "2026-06-10T20:00" in cli("history", "export").stdout


def test_storage_is_priced_as_google_bills_it_or_is_said_to_be_left_out(cli, scene):
    scene.dataset("p.shared", type="LINKED")
    scene.table("p.shared.t", 5, NOW, size=100 * GIB)
    scene.table("p.d.t", 5, NOW, size=GIB)
    scene.table("p.d.backup", 5, NOW, size=50 * GIB, type="SNAPSHOT")
    scene.table("p.d.mv", 5, NOW, size=2 * GIB, sql="SELECT * FROM d.t", refreshed=NOW)
    cli("snapshot", now=NOW)
    cli("snapshot", now=NOW + timedelta(hours=1))
    estimate = cli.json("cost", now=NOW + HOUR)
    assert estimate["bytes"] == 3 * GIB
    assert "1 linked dataset" in str(estimate["notes"]) and "50 GiB" in str(estimate["notes"])


@pytest.mark.parametrize("code", ["rate_limited", "fatal_error"])
def test_slacks_passing_errors_under_http_200_are_tried_again(slack, code, monkeypatch):
    from airflow_bqmeta.destinations import retries
    from airflow_bqmeta.destinations.message import Message
    from airflow_bqmeta.destinations.slack import Slack

    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECONDS", 0)
    slack.inject(code)
    Slack.connect(token=slack.token, channel="#data", api_url=slack.api_url).post(Message("hello"))
    assert len(slack.messages) == 1
