"""What a release stored must open in every later one. Never edit or make anew its files."""

import csv
import io
import json
from datetime import timedelta
from pathlib import Path

import pytest
from google.cloud import bigquery

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.store.recent import read_recent
from airflow_bqmeta.store.stream import read_snapshots
from tests.builders import policy, utc
from tests.system.promises import format_1b_warehouse as shop

STORED = Path(__file__).parent / "format_1"
STORED_1B = STORED.with_name("format_1b")
LAST_RUN_1B = shop.run_time(shop.DAYS - 1)
HOUR = timedelta(hours=1)
LAST_RUN = utc("2026-06-04T10:00")
LONG_AGO = utc("2026-05-02T09:00")


def restore(scene, folder, *names):
    scene.dataset("p.bqmeta")
    client = default_connection("p").new_client()
    config = bigquery.LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON")
    for name in names:
        resource = json.loads((folder / f"{name}.json").read_text())
        table = client.create_table(bigquery.Table.from_api_repr(resource))
        if "view" not in resource:
            with (folder / f"{name}.ndjson").open("rb") as rows:
                client.load_table_from_file(rows, table, job_config=config).result()


def labels():
    """Both earlier releases refuse a table whose label is not 1."""
    client = default_connection("p").new_client()
    tables = (client.get_table(f"p.bqmeta.{name}") for name in ("snapshots", "events"))
    return [table.labels["bqmeta_format"] for table in tables]


@pytest.fixture
def format_1(cli, scene, sandbox):
    """The stored tables, beside the warehouse as their last run saw it."""
    restore(scene, STORED, "snapshots", "events")
    cli.policy(
        {"tables": "raw.orders", "growth": "band"},
        {"tables": "raw.late", "freshness": {"max_age": "26h"}},
    )
    scene.table(
        "p.raw.orders", rows=700, modified=utc("2026-06-04T06:00"), created=utc("2026-05-28T09:00")
    )
    scene.table("p.raw.late", rows=5, modified=utc("2026-06-01T09:00"), created=LONG_AGO)
    scene.table("p.raw.view", type="VIEW", modified=LONG_AGO, created=LONG_AGO)
    for day in range(1, 5):
        shard = utc(f"2026-06-0{day}T07:00")
        scene.table(f"p.raw.events_2026060{day}", rows=50, modified=shard, created=shard)
    scene.dataset("p.secret")
    sandbox.deny("p", "secret")


def test_its_history_is_judged_and_exported(format_1, cli):
    found = cli.json("check", "--all", now=LAST_RUN)["findings"]
    by_check = {(f["table"], f["check"]): f for f in found}
    assert by_check["p.raw.orders", "growth"]["observed"]["growth"] == 100
    assert by_check["p.raw.orders", "schema"]["message"].startswith("has changed its columns")
    assert by_check["p.raw.dropped", "presence"]["observed"]["last_rows"] == 7
    assert by_check["p.secret.*", "access"]["status"] == "unknown"
    rows = csv.DictReader(io.StringIO(cli("history", "export").stdout))
    orders = [int(row["row_count"]) for row in rows if row["table_id"] == "orders"]
    assert orders == [400, 500, 600, 700, 700]


def test_why_a_dataset_was_unreadable_is_decoded_from_its_problem_field(format_1):
    rows = map(json.loads, (STORED / "snapshots.ndjson").read_text().splitlines())
    [why] = {row["detail"]["problem"] for row in rows if row["kind"] == "unreadable"}
    table = Session(policy()).snapshots_table
    histories = read_recent(table, LONG_AGO, LAST_RUN, ["p"])
    assert table.exists()
    *_, last = read_snapshots(table, ["p"])[0]
    assert {h.dataset: h.error for h in histories} == {"raw": None, "secret": why}
    assert {s.dataset: s.error for s in last.snapshots} == {"raw": None, "secret": why}


def test_its_incidents_and_mutes_carry_on(format_1, cli, scene, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    assert "retired on purpose" in cli("mute", "--list", now=LAST_RUN).stdout
    cli("run", now=LAST_RUN + timedelta(minutes=10))
    assert slack.messages == []
    scene.table("p.raw.late", rows=6, modified=LAST_RUN)
    cli("run", now=LAST_RUN + timedelta(minutes=20))
    [message] = slack.messages
    assert "1 recovered" in message.text
    assert labels() == ["2", "2"]


@pytest.fixture
def format_1b(cli, scene):
    restore(scene, STORED_1B, "snapshots", "events", "daily", "partitions")
    for day in range(shop.DAYS):
        shop.load(scene, day)


def verdicts(cli, *command, now):
    found = cli.json(*command, "--all", now=now)["findings"]
    return sorted([f["table"], f["check"], f["status"]] for f in found)


def as_it_judged():
    return json.loads((STORED_1B / "findings.json").read_text())


def exported(text):
    """Only the totals of the shards that an export leaves out may differ."""
    return {line for line in text.splitlines() if "OTHER_SHARDS" not in line}


def test_a_gate_with_no_right_to_write_works_before_the_migration(format_1b, cli, sandbox):
    for right in ("bigquery.tables.update", "bigquery.tables.updateData"):
        sandbox.deny("p", "bqmeta", right)
    assert verdicts(cli, "check", now=LAST_RUN_1B) == as_it_judged()
    assert cli("check", "--tables", "raw.events_*", now=LAST_RUN_1B).exit_code == 1
    assert labels() == ["1", "1"]


def test_the_migrated_history_is_whole(format_1b, cli, scene):
    def views():
        early = f"< '{LAST_RUN_1B + HOUR / 2:%Y-%m-%d %H:%M:%S}'"
        sql = f"SELECT * FROM p.bqmeta.partitions WHERE snapshot_at {early} ORDER BY 1, 4, 5"
        daily = "SELECT * FROM p.bqmeta.daily WHERE insert_date < '2026-06-04' ORDER BY 1, 4"
        return scene.query(sql), scene.query(daily)

    before = views()
    assert all(before)
    for hours in (1, 2):  # the second finds nothing left to do
        assert verdicts(cli, "run", now=LAST_RUN_1B + hours * HOUR) == as_it_judged()
        assert labels() == ["2", "2"]
    assert views() == before
    export = cli("history", "export", "--partitions").stdout
    assert exported((STORED_1B / "export.csv").read_text()) <= exported(export)
    today = scene.query("SELECT table_id FROM p.bqmeta.daily WHERE insert_date = '2026-06-04'")
    assert sorted(row["table_id"] for row in today) == [
        *("access_YYYY_MM_DD", "clicks", "events_*", "orders", "recent")
    ]


def test_its_open_incidents_and_its_mute_go_on(format_1b, cli):
    assert "dropped on purpose" in cli("mute", "--list", now=LAST_RUN_1B).stdout
    cli("run", now=LAST_RUN_1B + HOUR)
    incidents = cli.json("incidents", now=LAST_RUN_1B + HOUR)["incidents"]
    assert [utc(incident["opened_at"]) for incident in incidents] == [LAST_RUN_1B] * 4


@pytest.mark.parametrize("stops_at", [1, 2, 3, 4])
def test_a_migration_that_stops_at_any_request_is_finished_by_the_next_run(
    format_1b, cli, scene, sandbox, stops_at
):
    fault = sandbox.inject("denied", match="tables.patch", at=stops_at, times=None)
    assert cli("snapshot", now=LAST_RUN_1B + HOUR).exit_code == 3
    fault.times = fault.fired
    assert verdicts(cli, "check", now=LAST_RUN_1B + HOUR) == as_it_judged()
    shop.load(scene, shop.DAYS)
    assert cli("snapshot", now=shop.run_time(shop.DAYS)).exit_code == 0
    assert labels() == ["2", "2"]
    newest = scene.query("SELECT table_id FROM p.bqmeta.partitions WHERE partition_id = '20260605'")
    assert len(newest) == 3


def failing(cli, *command, now):
    found = cli.json(*command, now=now)["findings"]
    return [(f["table"], f["check"]) for f in found if "access_" in f["table"]]


def test_a_family_that_was_dropped_before_the_upgrade_is_one_failure(format_1b, cli, scene):
    for back in range(-8, shop.DAYS):
        scene.drop(f"p.raw.access_{shop.FIRST + back * shop.DAY:%Y_%m_%d}")
    for hours in (1, 2, 25):
        found = failing(cli, "run", now=LAST_RUN_1B + hours * HOUR)
        assert found == [("p.raw.access_YYYY_MM_DD", "presence")]


def test_one_denied_shard_at_the_upgrade_loses_none_of_the_others(format_1b, cli, sandbox):
    cli.policy(source="api")
    sandbox.deny("p", "raw.access_2026_06_02")
    for hours in (1, 2):
        found = failing(cli, "run", now=LAST_RUN_1B + hours * HOUR)
        assert found == [("p.raw.access_YYYY_MM_DD", "access")]


def test_the_upgrade_counts_no_loaded_row_twice(format_1b, cli):
    def loaded():
        return cli("cost", now=LAST_RUN_1B + HOUR).stdout.split("Rows loaded")[1].split("\n\n")[0]

    before = loaded()
    cli("run", now=LAST_RUN_1B + HOUR)
    assert "2026-06" in before and loaded() == before
