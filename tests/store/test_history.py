import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import requests

from airflow_bqmeta.app import checking
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.store import recent
from tests.builders import policy, utc

NOW = utc("2026-06-10T09:00")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
SNAPSHOTS = "/bigquery/v2/projects/p/datasets/bqmeta/tables/snapshots"


def stored(scene):
    rows = scene.query(
        "SELECT kind, table_id FROM `p.bqmeta.snapshots` WHERE kind != 'fact' "
        "ORDER BY snapshot_at, kind, table_id"
    )
    return [(row["kind"], row["table_id"]) for row in rows]


@pytest.fixture
def one_table(scene):
    scene.table("p.d.t", rows=1, modified=NOW - HOUR, created=NOW - 9 * DAY)


def test_a_day_is_one_full_read_and_then_changes(cli, scene, one_table):
    scene.table("p.d.u", rows=1, modified=NOW - HOUR)
    scene.table("p.d.v", rows=1, modified=NOW - HOUR)
    cli("snapshot", now=NOW)
    scene.table("p.d.t", rows=2, modified=NOW)
    scene.drop("p.d.u")
    cli("snapshot", now=NOW + HOUR)
    cli("snapshot", now=NOW + DAY)
    assert stored(scene) == [
        *[("full", None), ("table", "t"), ("table", "u"), ("table", "v")],
        *[("delta", None), ("gone", "u"), ("table", "t")],
        *[("full", None), ("table", "t"), ("table", "v")],
    ]
    daily = scene.query("SELECT * FROM `p.bqmeta.daily` ORDER BY insert_date, table_id")
    assert [(r["insert_date"].day, r["table_id"], r["row_count"]) for r in daily] == [
        (10, "t", 2),
        (10, "v", 1),
        (11, "t", 2),
        (11, "v", 1),
    ]


def test_the_history_is_made_where_most_datasets_are(cli, scene, sandbox):
    for name, location in (("a", "EU"), ("b", "asia-northeast1"), ("c", "asia-northeast1")):
        scene.table(f"p.{name}.t", modified=NOW, location=location)
    cli.policy(timezone="Asia/Tokyo")
    cli("snapshot", now=NOW + 8 * HOUR)
    made = requests.get(sandbox.url + SNAPSHOTS, timeout=9).json()
    assert (made["location"], made["labels"]) == ("asia-northeast1", {"bqmeta_format": "2"})
    row = scene.query("SELECT * FROM `p.bqmeta.daily`")[0]
    assert (row["insert_date"].day, row["last_modified_time"].hour) == (11, 18)
    assert cli.json("snapshot", now=NOW + 9 * HOUR)["summary"]["tables"] == 3  # not our own


def test_check_writes_nothing(cli, sandbox, one_table):
    sandbox.reset_counts()
    cli("check", now=NOW)
    assert {r.method for r in sandbox.requests if r.method_id != "bigquery.jobs.query"} == {"GET"}


@pytest.mark.parametrize("fault", ["reply_lost", "job_fails", "cut", 503])
def test_a_retry_neither_loses_nor_doubles_a_row(cli, scene, sandbox, one_table, fault):
    injected = sandbox.inject(fault, match="bigquery.jobs.insert")
    assert cli("snapshot", now=NOW).exit_code == 0
    assert cli("snapshot", now=NOW).exit_code == 0
    assert injected.fired
    assert stored(scene) == [("full", None), ("table", "t")]


@pytest.mark.parametrize(("apart", "reads"), [(timedelta(), 1), (timedelta(seconds=1), 4)])
def test_writers_at_once(scene, one_table, apart, reads):
    sessions = [Session(policy(), now=NOW + i * apart) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert not any(report.findings for report in pool.map(checking.record_snapshot, sessions))
    rows = stored(scene)
    assert sum(table is None for _, table in rows) == reads
    assert rows.count(("table", "t")) == rows.count(("full", None))


def test_a_deleted_history_is_made_again_with_the_same_rows(cli, scene, one_table):
    cli("snapshot", now=NOW)
    scene.drop("p.bqmeta")
    assert cli("snapshot", now=NOW).exit_code == 0
    assert stored(scene) == [("full", None), ("table", "t")]


def test_a_newer_format_is_refused_and_left_alone(cli, scene, sandbox, one_table):
    cli("snapshot", now=NOW)
    requests.patch(sandbox.url + SNAPSHOTS, json={"labels": {"bqmeta_format": "3"}}, timeout=9)
    for command in ("snapshot", "check"):
        result = cli(command, now=NOW + DAY)
        assert result.exit_code == 3
        assert "format 3" in result.stdout
    assert len(stored(scene)) == 2


def test_without_the_history_explicit_limits_are_still_checked(cli, sandbox, one_table):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "1h"}})
    cli("snapshot", now=NOW)
    sandbox.deny("p", "bqmeta", "bigquery.tables.getData")
    found = cli.json("check", "--all", now=NOW)["findings"]
    assert {f["check"]: f["status"] for f in found} == {
        "freshness": "fail",
        "history": "unknown",
        "presence": "ok",
    }


def test_a_denied_write_names_the_role(cli, sandbox, one_table):
    sandbox.deny("p", right="bigquery.datasets.create")
    result = cli("snapshot", now=NOW)
    assert result.exit_code == 3
    assert "grant roles/bigquery.user" in result.stdout


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_live_check_and_backtest_agree_and_recording_changes_nothing(cli, scene, seed):
    """Over a seeded month of loads, stalls, doublings, drops and gaps in the snapshots."""
    rng = random.Random(seed)
    cli.policy(
        {"tables": "d.banded", "growth": "band"},
        {"tables": "*.*", "schema": "off", "expiry": "off"},
    )
    rows = {"appended": 50_000, "banded": 9_000, "dropped": 70}
    live = []
    for day in (NOW + i * DAY for i in range(24)):
        for name in [name for name in rows if rng.random() > 0.08]:
            rows[name] += rng.choice([*range(990, 1010), 100, rows[name]])
            scene.table(
                f"p.d.{name}", rows=rows[name], modified=day - 3 * HOUR, created=NOW - 9 * DAY
            )
        if rng.random() > 0.08:
            size = rng.choice([*range(990, 1010), 0, 200])
            scene.table(f"p.d.e_{day:%Y%m%d}", rows=size, modified=day - HOUR, created=day - HOUR)
        if day == NOW + 14 * DAY:
            scene.drop("p.d.dropped")
            del rows["dropped"]
        if rng.random() > 0.15:
            before = cli.json("check", "--all", now=day)["findings"]
            cli("snapshot", now=day)
            live += before
            if rng.random() > 0.7:
                assert cli.json("check", "--all", now=day)["findings"] == before
    assert sum(f["status"] == "fail" for f in live) > 5
    assert cli.json("backtest", "--all")["findings"] == live
    (cli.folder / "h.csv").write_text(cli("history", "export").stdout, encoding="utf-8")
    assert cli.json("backtest", "--all", "--history", "h.csv")["findings"] == live


@pytest.mark.parametrize("fault", [("reply_lost", "tables.insert"), ("denied", "tables.patch")])
def test_our_table_never_expires_though_its_making_met_a_fault(cli, sandbox, one_table, fault):
    dataset = {"datasetReference": {"datasetId": "bqmeta"}, "defaultTableExpirationMs": "9999999"}
    requests.post(f"{sandbox.url}/bigquery/v2/projects/p/datasets", json=dataset, timeout=60)
    injected = sandbox.inject(fault[0], match=fault[1])
    for now in (NOW, NOW + HOUR):
        cli("snapshot", now=now)
    table = requests.get(f"{sandbox.url}{SNAPSHOTS}", timeout=60).json()
    assert injected.fired and int(table["numRows"]) and "expirationTime" not in table


def test_a_rate_limit_that_our_own_threads_fill_is_waited_out(sandbox, one_table):
    bigquery = BigQuery(default_connection("p"), HOUR)

    def others_get_through(request):
        for _ in range(6 if request.path.endswith("/t") else 0):
            bigquery.find(TableRef("p", "d"))

    sandbox.before_request = others_get_through
    sandbox.inject("rate_limit", match="tables.get", times=6)
    assert bigquery.find(TableRef("p", "d", "t"))


def test_a_denial_on_our_dataset_names_the_role_that_helps(cli, sandbox, one_table):
    cli("snapshot", now=NOW)
    sandbox.deny("p", "bqmeta")
    found = cli.json("run", now=NOW + HOUR)["findings"]
    assert ["roles/bigquery.dataEditor" in f["message"] for f in found] == [True, True]


def test_a_table_that_expired_is_not_missed_in_the_export_either(cli, scene, one_table):
    scene.table("p.d.brief", 5, NOW - 9 * DAY, expires=NOW + HOUR)
    for now in (NOW, NOW + DAY):
        scene.set_clock(now)
        cli("snapshot", now=now)
    (cli.folder / "h.csv").write_text(cli("history", "export").stdout)
    assert cli.json("backtest", "--history", "h.csv", "--only", "presence")["findings"] == []


def test_a_snapshot_from_the_future_is_not_imported(cli):
    (cli.folder / "h.csv").write_text(
        "insert_date,dataset_id,table_id,creation_time,last_modified_time,row_count\n"
        "2062-06-01,d,t,2026-01-01,2026-06-01,5\n"
    )
    result = cli("history", "import", "h.csv", now=NOW)
    assert result.exit_code == 2 and "line 2: a snapshot of 2062-06-01" in result.stderr


@pytest.mark.parametrize("was_recorded", [False, True])
def test_a_named_table_that_is_gone_does_not_pass_a_run_without_presence(
    cli, scene, one_table, was_recorded
):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "1d"}})
    scene.table("p.d.other")
    if was_recorded:
        cli("snapshot", now=NOW)
    scene.drop("p.d.t")
    report = cli.json("check", "--only", "freshness", now=NOW + HOUR)
    found = [(f["table"], f["check"], f["status"]) for f in report["findings"]]
    assert (report["exit"], found) == (3, [("p.d.t", "freshness", "unknown")])


@pytest.mark.parametrize("excluded", ["d.*", "d.t"])
def test_a_rule_for_an_excluded_table_is_reported(cli, one_table, excluded):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "1d"}}, exclude=[excluded])
    findings = str(cli.json("check", now=NOW)["findings"])
    assert "in rule 1 (bqmeta.yaml, line 6) names a table that `exclude` leaves out" in findings
    assert "d.t" not in findings


def test_an_export_keeps_fractions_of_a_second_and_each_shards_expiration(cli):
    lines = [
        f"2026-06-02T09:00:00.000123+00:00,2026-06-02,p,d,e_2026060{day},"
        f"2026-06-0{day}T01:00:00.250000+00:00,2026-06-0{day}T02:00:00.750000+00:00,"
        f"{day},0,TABLE,2026-07-0{day}T01:00:00.250000+00:00,"
        for day in (1, 2)
    ]
    header = (
        "snapshot_at,insert_date,project_id,dataset_id,table_id,creation_time,"
        "last_modified_time,row_count,size_bytes,table_type,expiration_time,shard_count"
    )
    (cli.folder / "h.csv").write_text("\n".join([header, *lines]))
    cli("history", "import", "h.csv", now=NOW)
    assert cli("history", "export").stdout.splitlines() == [header, *lines]


def test_of_a_table_that_is_rebuilt_whole_only_the_changed_partitions_are_stored(cli, scene):
    days = [NOW - n * DAY for n in range(200)]
    for hour in range(3):
        at, sizes = NOW + hour * HOUR, dict.fromkeys(days, 100) | {days[50]: 100 + hour}
        parts = [{"id": f"{day:%Y%m%d}", "rows": sizes[day], "modified": at} for day in days]
        scene.table("p.d.t", sum(sizes.values()), at, partitions=parts)
        cli("snapshot", now=at)
    assert stored(scene).count(("slice", "t")) == 200 + 2 + 2  # that one, and the newest


@pytest.mark.parametrize(("days_ahead", "rows"), [(400, 100), (1, 1)])
def test_a_rewrite_of_the_newest_partition_is_stored_behind_stray_rows(
    cli, scene, days_ahead, rows
):
    """It is the only sign that the table is still loaded."""
    sizes = {NOW - n * DAY: 100 for n in range(20)} | {NOW + days_ahead * DAY: rows}
    for at in (NOW, NOW + HOUR):
        parts = [{"id": f"{day:%Y%m%d}", "rows": n, "modified": at} for day, n in sizes.items()]
        scene.table("p.d.t", sum(sizes.values()), at, partitions=parts)
        cli("snapshot", now=at)
    ids = Counter(row["partition_id"] for row in scene.query("SELECT * FROM p.bqmeta.partitions"))
    assert (ids[f"{NOW:%Y%m%d}"], ids[f"{NOW - DAY:%Y%m%d}"]) == (2, 1)


def test_of_hourly_shards_only_the_new_ones_are_stored(cli, scene):
    def shard(at):
        return {"name": f"p.d.log_{at:%Y%m%d%H}", "rows": 9, "modified": at, "created": at}

    scene.tables(shard(NOW - n * HOUR) for n in range(300))
    cli("snapshot", now=NOW)
    scene.tables(shard(NOW + n * HOUR) for n in range(1, 25))
    cli("snapshot", now=NOW + DAY)
    family = "log_YYYYMMDDHH"
    assert Counter(stored(scene)) == {
        ("full", None): 2,
        ("table", family): 2,
        ("slice", family): 324,
    }


def test_a_long_history_comes_in_cells_of_a_limited_size(cli, scene, monkeypatch):
    for day in range(6):
        at = NOW + day * DAY
        scene.table("p.d.t", 100 * day, at)
        scene.table(f"p.d.e_{at:%Y%m%d}", 50, at, at)
        cli("snapshot", now=at)
    whole = cli.json("check", "--all", now=at)
    monkeypatch.setattr(recent, "STATES_PER_CELL", 2)
    assert cli.json("check", "--all", now=at) == whole
    table = Session(policy()).snapshots_table
    assert table.exists()
    sql = recent.packed_sql(table.rows_sql, "TRUE")
    assert (
        max(int(row[4]) for row in table.bigquery.query(sql, "US", projects=["p"], policy="")) == 2
    )


def test_a_table_that_turns_out_to_be_a_shard_hands_its_past_to_the_family(cli, scene):
    first = utc("2026-05-01T06:00")
    for day in range(33):
        at = first + day * DAY
        rows = 1000 * at.day if day < 32 else 1100
        scene.table(f"p.d.web_{at:%Y%m}", rows, at, at.replace(day=1))
        found = cli.json("run", now=at + HOUR)["findings"] if day > 19 else []
        assert [(f["table"], f["check"]) for f in found] == [("p.d.web_YYYYMM", "growth")][
            : day // 32
        ]
