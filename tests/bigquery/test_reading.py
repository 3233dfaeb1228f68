from datetime import timedelta

import pytest

from tests.builders import utc

NOW = utc("2026-06-10T09:00")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
FRESH = {"tables": "*.*", "freshness": {"max_age": "26h"}}


def statuses(result, check="freshness"):
    return {f["table"]: f["status"] for f in result["findings"] if f["check"] in (check, "access")}


def check(cli, *args):
    return cli.json("check", "--all", *args, now=NOW)


def methods(sandbox):
    return [request.method_id.removeprefix("bigquery.") for request in sandbox.requests]


@pytest.fixture
def shop(cli, scene):
    cli.policy(FRESH)
    shards = [
        {"name": f"p.us.events_{NOW - i * DAY:%Y%m%d}", "rows": 5, "modified": NOW - i * DAY}
        for i in range(4, 40)
    ]
    for shard in shards:
        scene.table(shard.pop("name"), created=shard["modified"], **shard)
    scene.table("p.us.fresh", rows=5, modified=NOW - HOUR)
    scene.table("p.us.view", type="VIEW", modified=NOW)
    scene.table("p.eu.stale", rows=5, modified=NOW - 2 * DAY, location="EU")
    scene.table("p.tokyo.fresh", rows=5, modified=NOW - HOUR, location="asia-northeast1")


SHOP = {
    "p.us.events_*": "fail",
    "p.us.fresh": "ok",
    "p.us.view": "skipped",
    "p.eu.stale": "fail",
    "p.tokyo.fresh": "ok",
}


def test_every_location_is_read_and_no_wildcard_is_asked_for(shop, cli, sandbox):
    sandbox.page_size = 2
    sandbox.reset_counts()
    result = check(cli)
    assert (statuses(result), result["exit"], result["summary"]["tables"]) == (SHOP, 1, 5)
    assert not any("*" in r.path or "%2A" in r.path for r in sandbox.requests)
    for query in (r.body for r in sandbox.requests if r.method_id == "bigquery.jobs.query"):
        assert query["labels"]
        assert ("maximumBytesBilled" in query) != ("INFORMATION_SCHEMA.JOBS" in query["query"])


@pytest.mark.parametrize("right", ["bigquery.tables.getData", "bigquery.jobs.create", None])
def test_the_documented_route_gives_the_same_findings(shop, cli, sandbox, right):
    by_query = check(cli)
    if right:
        sandbox.deny("p", right=right)
    else:
        cli.policy(FRESH, source="api")
    assert check(cli) == by_query


def test_one_denied_dataset_of_sixty(cli, scene, sandbox):
    cli.policy(FRESH)
    for i in range(60):
        scene.table(f"p.d{i}.t", rows=1, modified=NOW)
    for right in ("bigquery.tables.getData", "bigquery.tables.list"):
        sandbox.deny("p", "d7", right)
    sandbox.reset_counts()
    result = check(cli, "--only", "freshness")
    [unknown] = [f for f in result["findings"] if f["status"] == "unknown"]
    assert unknown["table"] == "p.d7.*"
    assert "bigquery.tables.list" in unknown["message"]
    assert "roles/bigquery.metadataViewer" in unknown["message"]
    assert (result["summary"]["tables"], result["exit"]) == (59, 3)
    assert len(sandbox.requests) <= 8


def test_a_query_that_is_too_complex_is_split(cli, scene, sandbox):
    cli.policy(FRESH)
    for i in range(120):
        scene.table(f"p.d{i}.t", rows=1, modified=NOW)
    sandbox.max_union = 30
    result = check(cli, "--only", "freshness")
    assert (result["summary"]["ok"], result["exit"]) == (120, 0)
    assert "tables.list" not in methods(sandbox)


@pytest.mark.parametrize("source", ["auto", "api"])
@pytest.mark.parametrize("dropped", ["p.b", "p.b.t"])
def test_a_drop_between_listing_and_reading(cli, scene, sandbox, source, dropped):
    cli.policy(FRESH, source=source)
    scene.table("p.a.t", rows=1, modified=NOW)
    scene.table("p.b.t", rows=1, modified=NOW)
    pending = [dropped]

    def drop(request):
        if pending and (request.sql or request.path.endswith("/b/tables/t")):
            scene.drop(pending.pop())

    sandbox.before_request = drop
    assert statuses(check(cli)) == {"p.a.t": "ok"}
    assert not pending


def test_a_streaming_buffer_keeps_a_table_fresh(cli, scene, sandbox):
    cli.policy(FRESH)
    scene.table("p.d.t", rows=1, modified=NOW - 3 * DAY, streaming_rows=9, streaming_oldest=NOW)
    assert statuses(check(cli)) == {"p.d.t": "ok"}
    sandbox.deny("p", "d", "bigquery.tables.get")
    assert statuses(check(cli))["p.d.t"] == "unknown"


def test_a_deleted_dataset_is_gone_and_a_hidden_one_unknown(cli, scene, sandbox):
    for name in ("p.a.t", "p.a.u", "p.b.t", "p.c.t"):
        scene.table(name, rows=1, modified=NOW, created=NOW - 9 * DAY)
    cli("snapshot", now=NOW - HOUR)
    scene.drop("p.a")
    sandbox.deny("p", "b")
    expected = {"p.a.*": "fail", "p.b.*": "unknown", "p.c.t": "ok"}
    assert statuses(check(cli), "presence") == expected
    assert cli("snapshot", now=NOW).exit_code == 3
    assert statuses(check(cli), "presence") == expected
    sandbox.allow("p", "b")
    assert statuses(check(cli), "presence") == {"p.a.*": "fail", "p.b.t": "ok", "p.c.t": "ok"}


def test_a_named_table_in_a_hidden_dataset_is_not_called_missing(cli, scene, sandbox):
    cli.policy({"tables": "secret.t", "freshness": {"max_age": "1h"}})
    scene.table("p.secret.t", modified=NOW)
    sandbox.deny("p", "secret")
    result = check(cli)
    assert [(f["table"], f["status"]) for f in result["findings"]] == [("p.secret.*", "unknown")]


def test_an_expired_table_is_no_fault(cli, scene):
    scene.table("p.d.keeper", modified=NOW, created=NOW - 9 * DAY)
    scene.table("p.d.t", modified=NOW - 9 * DAY, created=NOW - 9 * DAY, expires=NOW - HOUR)
    cli("snapshot", now=NOW - 3 * HOUR)
    cli("snapshot", now=NOW - 2 * HOUR)
    scene.drop("p.d.t")
    assert statuses(check(cli), "presence") == {"p.d.keeper": "ok"}


def test_a_project_that_shows_nothing_is_not_healthy(cli):
    result = check(cli)
    assert (statuses(result), result["exit"]) == ({"p.*.*": "unknown"}, 3)


def test_an_unreachable_location_is_unknown(shop, cli, sandbox):
    sandbox.unreachable = {"EU"}
    found = statuses(check(cli))
    assert (found["p.*.*"], found["p.us.fresh"]) == ("unknown", "ok")


@pytest.mark.parametrize("source", ["auto", "api"])
def test_awkward_names_are_like_any_other(cli, scene, source):
    project, names = "example.com:shop", ["order lines", "受注-明細", "select"]
    cli.policy(
        {"tables": [f"d.{n}" for n in names], "freshness": FRESH["freshness"]},
        projects=[project],
        source=source,
    )
    for name in names:
        scene.table(f"{project}.d.{name}", rows=1, modified=NOW - 2 * DAY)
    assert cli("snapshot", now=NOW).exit_code == 0
    assert statuses(check(cli)) == {f"{project}.d.{name}": "fail" for name in names}
    stored = scene.query(f"SELECT table_id FROM `{project}.bqmeta.daily`")
    assert sorted(row["table_id"] for row in stored) == sorted(names)


def test_a_gate_on_one_table_reads_only_that_table(shop, cli, sandbox):
    sandbox.reset_counts()
    result = check(cli, "--tables", "us.fresh", "--only", "freshness,presence")
    assert statuses(result) == {"p.us.fresh": "ok"}
    asked = [request.path.partition("/datasets/")[2] for request in sandbox.requests]
    assert asked == ["us/tables/fresh", "bqmeta/tables/snapshots", ""]  # the last is PARTITIONS


def test_a_gate_on_one_shard_or_on_nothing(shop, cli):
    assert statuses(check(cli, "--tables", "us.events_20260520")) == {
        "p.us.events_20260520": "fail"
    }
    missing = check(cli, "--tables", "us.events_20260610")
    assert statuses(missing, "presence") == {"p.us.events_20260610": "fail"}
    assert check(cli, "--tables", "us.nothing*")["exit"] == 3


def test_a_due_shard_is_read_however_old(shop, cli):
    cli.policy({"tables": "us.events_*", "freshness": {"by": "08:00", "shard": 30}})
    assert statuses(check(cli))["p.us.events_*"] == "ok"


def test_missing_credentials_give_one_sentence(cli, monkeypatch):
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(cli.folder / "absent.json"))
    result = cli("check")
    assert result.exit_code == 3
    assert result.stderr.count("\n") == 1
    assert "gcloud auth application-default login" in result.stderr
    assert cli("snapshot", now=NOW).exit_code == 2  # a set clock needs the emulator
