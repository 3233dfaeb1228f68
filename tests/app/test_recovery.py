"""Recovery statements are pasted into the sandbox, and what they make is looked at."""

import pytest

from airflow_bqmeta.bigquery.connection import default_connection
from tests.builders import LONG_AGO, backtest, snapshot, table
from tests.checks.test_partitions import DAY, HOUR, NOW, Partitioned
from tests.pasting import paste
from tests.report.reading import data_of, stories_of

TAGGED = [{"name": "mail", "type": "STRING", "policyTags": {"names": ["taxonomies/1/tags/2"]}}]
ICEBERG = {"biglakeConfiguration": {"tableFormat": "ICEBERG"}, "size": 0}
CHANGES = {"tableConstraints": {"primaryKey": {"columns": ["id"]}}, "streaming_rows": 0}


@pytest.fixture
def client(sandbox, scene):
    sandbox.keep_past()
    scene.table("p.other.t", modified=LONG_AGO)
    return default_connection("p").new_client()


def recovery(cli, now=NOW):
    [finding] = cli.json("check", "--only", "growth,presence", now=now)["findings"]
    return finding.get("context", {}).get("recovery")


def rows_by_table(client, prefix):
    names = (item.table_id for item in client.list_tables("d"))
    return {n: client.get_table(f"d.{n}").num_rows for n in names if n.startswith(prefix)}


def shards(scene, days, stem="events_", shape="%Y%m%d"):
    rows = {}
    for back in range(days, 1, -1):
        name, at = f"{stem}{NOW - back * DAY:{shape}}", NOW - (back - 1) * DAY - HOUR
        rows[name] = 5000 + back
        scene.table(f"p.d.{name}", rows[name], at, at)
    return rows


def test_62_lost_partitions_come_back_with_their_policy_tags(client, cli, scene):
    pv = Partitioned(scene)
    pv.more = {"schema": TAGGED}
    pv.fill(days=70)
    cli("snapshot", now=NOW - DAY)
    before = rows_by_table(client, "pv")["pv"]
    pv.load(NOW, changes={NOW - back * DAY: 0 for back in range(5, 67)})
    paste(client, recovery(cli)["statement"])
    assert rows_by_table(client, "recovered_") == {"recovered_pv": before}
    assert client.get_table("d.recovered_pv").schema[0].policy_tags.names


@pytest.mark.parametrize("hours", [168, 48])
def test_partitions_that_were_lost_on_different_days_all_come_back(client, cli, scene, hours):
    scene.dataset("p.d", maxTimeTravelHours=str(hours))
    pv = Partitioned(scene).fill(NOW - 3 * DAY)
    cli("run", now=NOW - 3 * DAY)
    held = {"recovered_pv$20260810": pv.parts["20260810"]["rows"]}
    pv.load(NOW - 2 * DAY, changes={NOW - 10 * DAY: 0})
    cli("run", now=NOW - 2 * DAY)
    pv.load(NOW - DAY)
    cli("run", now=NOW - DAY)
    later = {"recovered_pv_2$20260818": pv.parts["20260818"]["rows"]}  # the first clone lacks it
    pv.load(NOW, changes={NOW - 2 * DAY: 0})
    found = recovery(cli)
    paste(client, found["statement"])
    held = held | later if hours == 168 else later
    assert {name: client.get_table(f"d.{name}").num_rows for name in held} == held
    assert found["statement"].endswith("-- for 20260818")
    assert found["until"] == (NOW + (4 if hours == 168 else 1) * DAY).isoformat()


@pytest.mark.parametrize("lost", [slice(-3, -2), slice(3, 65), slice(None)])
@pytest.mark.parametrize(
    ("stem", "shape"),
    [
        ("events_", "%Y%m%d"),
        ("my log ", "%Y_%m_%d"),
        ("log_", "%Y%m%d old"),
        ("s_", "%Y%m%d_%H%M%S"),
    ],
)
def test_lost_shards_come_back_outside_their_wildcard(client, cli, scene, lost, stem, shape):
    rows = shards(scene, 70, stem, shape)
    cli("snapshot", now=NOW - DAY)
    for name in (gone := list(rows)[lost]):
        scene.drop(f"p.d.{name}")
    paste(client, recovery(cli)["statement"])
    assert rows_by_table(client, "recovered_") == {f"recovered_{n}": rows[n] for n in gone}
    assert rows_by_table(client, stem).keys() == rows.keys() - set(gone)


@pytest.mark.parametrize(
    ("dataset", "kind", "is_offered"),
    [
        ({}, {}, True),
        ({}, ICEBERG, False),
        ({}, CHANGES, False),
        ({"type": "LINKED"}, {}, False),
        ({"type": "BIGLAKE_ICEBERG"}, {}, False),
    ],
)
def test_no_statement_that_bigquery_would_refuse(client, cli, scene, dataset, kind, is_offered):
    scene.dataset("p.d", **dataset)
    scene.table("p.d.t", 5000, LONG_AGO, **kind)
    cli("snapshot", now=NOW - DAY)
    scene.table("p.d.t", 0, NOW - HOUR, **kind)
    assert bool(recovery(cli)) == is_offered
    cli("snapshot", now=NOW)
    cli("report", "-o", "r.html", now=NOW)
    html = (cli.folder / "r.html").read_text(encoding="utf-8")
    assert ("recovered_t" in str([data_of(html), stories_of(html)])) == is_offered


def test_no_copy_is_offered_that_the_familys_wildcard_would_read(client, cli, scene):
    rows = shards(scene, 20, "r")
    cli("snapshot", now=NOW - DAY)
    scene.drop(f"p.d.{list(rows)[-3]}")
    assert recovery(cli) is None


def test_a_dataset_of_only_shards_can_be_undropped(client, cli, scene):
    shards(scene, 20, "r")
    cli("snapshot", now=NOW - DAY)
    scene.drop("p.d")
    assert recovery(cli)["statement"].startswith("UNDROP SCHEMA `p.d`")


@pytest.mark.parametrize(("name", "size"), [("t", 0), ("a`; DROP TABLE `b", 900), ("a\nb", 900)])
def test_no_statement_for_a_dropped_iceberg_table_or_a_name_that_is_none(name, size):
    there = snapshot(NOW - DAY, table(name, LONG_AGO, size=size), table("sound", LONG_AGO))
    gone = [f for f in backtest([there, snapshot(NOW)]) if f.loss]
    assert {f.ref.table: bool(f.context) for f in gone} == {name: False, "sound": True}
