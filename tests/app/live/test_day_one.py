from datetime import timedelta

import pytest
import requests

from airflow_bqmeta.model.inference import from_writes
from airflow_bqmeta.model.past import Write
from tests.builders import latest, snapshot, table, utc

NOW = utc("2026-06-10T09:00")
LOADED = NOW.replace(hour=5)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
USUAL = [1000 + 7 * (i % 5) for i in range(40)]


def loads(last):
    """Each load's time and rows, oldest first."""
    return [(LOADED - back * DAY, rows) for back, rows in enumerate([last, *USUAL])][::-1]


def growth(cli):
    [finding] = cli.json("check", "--all", "--only", "growth", now=NOW)["findings"]
    return finding


def as_shards(scene, last):
    for at, rows in loads(last):
        scene.table(f"p.d.t_{at - DAY:%Y%m%d}", rows=rows, modified=at, created=at)


def as_partitions(scene, last):
    parts = [{"id": f"{at - DAY:%Y%m%d}", "rows": n, "modified": at} for at, n in loads(last)]
    total = last + sum(USUAL)
    scene.table("p.d.t", rows=total, modified=LOADED, created=NOW - 41 * DAY, partitions=parts)


def as_jobs(scene, last):
    scene.table("p.d.t", rows=90_000 + last, modified=LOADED, created=NOW - 400 * DAY)
    destination = {"projectId": "p", "datasetId": "d", "tableId": "t"}
    for at, rows in loads(last):
        times = dict.fromkeys(("creationTime", "startTime", "endTime"), f"{at.timestamp():.0f}000")
        scene.job(
            {
                "jobReference": {"projectId": "p", "jobId": f"j{at:%m%d}", "location": "US"},
                "configuration": {"load": {"destinationTable": destination}},
                "statistics": {**times, "load": {"outputRows": str(rows)}},
                "status": {"state": "DONE"},
            }
        )


@pytest.mark.parametrize("arrange", [as_shards, as_partitions, as_jobs])
@pytest.mark.parametrize(("last", "status"), [(200, "fail"), (1010, "ok")])
def test_the_very_first_run_judges(cli, scene, arrange, last, status):
    arrange(scene, last)
    first = growth(cli)
    assert first["status"] == status
    cli("snapshot", now=NOW)
    assert growth(cli) == first
    assert cli.json("backtest", "--all", "--only", "growth")["findings"] == [first]


def test_without_the_right_to_jobs_it_just_learns(cli, scene, sandbox):
    as_jobs(scene, 200)
    sandbox.deny("p", right="bigquery.jobs.listAll")
    assert growth(cli)["status"] == "learning"


def test_backfilled_or_streamed_shards_teach_nothing():
    def status(times):
        shards = [
            table(f"t_{at:%Y%m%d}", times(at)[1], rows, times(at)[0]) for at, rows in loads(200)
        ]
        return latest([snapshot(NOW, *shards)], only=["growth"])[0].status

    assert status(lambda at: (at, at)) == "fail"
    assert status(lambda at: (max(at, LOADED - 2 * DAY),) * 2) == "learning"
    assert status(lambda at: (at - 5 * HOUR, min(at + 19 * HOUR, NOW))) == "learning"


@pytest.mark.parametrize(
    ("writes", "rows"),
    [
        ([(10, False), (20, False), (30, False)], [50, 70]),
        ([(80, True), (90, True), (100, True)], [80, 90]),
        ([(5, False), (70, True), (30, False)], [70]),
        ([(80, True), (90, True), (99, True)], []),
        ([(60, False), (60, False), (60, False)], []),
        ([(10, False), (None, False), (30, False)], [70]),
    ],
)
def test_jobs_are_undone_in_turn(writes, rows):
    dated = [Write(NOW + (i - 2) * DAY, *write) for i, write in enumerate(writes)]
    assert [state.rows for state in from_writes(table("t", NOW, 100), dated)] == rows
    assert from_writes(table("t", NOW + DAY, 100), dated) == []


@pytest.fixture
def settled(cli, scene):
    scene.table("p.other.t", modified=NOW)
    for back in range(4, 0, -1):
        at = LOADED - back * DAY
        scene.table("p.d.my orders", rows=9000 - 10 * back, modified=at, created=NOW - 99 * DAY)
        cli("snapshot", now=NOW - back * DAY)


def recovery(cli):
    [finding] = cli.json("check", "--only", "growth,presence", now=NOW)["findings"]
    return finding.get("context", {}).get("recovery")


def test_the_way_back_from_a_truncation(settled, cli, scene, sandbox):
    scene.table("p.d.my orders", rows=0, modified=LOADED)
    assert recovery(cli) == {
        "statement": "CREATE TABLE `p.d.recovered_my orders` CLONE `p.d.my orders` "
        "FOR SYSTEM_TIME AS OF TIMESTAMP '2026-06-09 09:00:00+00'",
        "until": "2026-06-16T09:00:00+00:00",
    }
    assert "CLONE" in cli("check", now=NOW).stdout
    assert not any("CLONE" in query.sql for query in sandbox.queries)
    dataset = f"{sandbox.url}/bigquery/v2/projects/p/datasets/d"
    requests.patch(dataset, json={"maxTimeTravelHours": "48"}, timeout=9)
    assert recovery(cli)["until"] == "2026-06-11T09:00:00+00:00"


@pytest.mark.parametrize(
    ("dropped", "statement"),
    [
        ("p.d.my orders", "bq cp 'p:d.my orders'@1780995600000 'p:d.recovered_my orders'"),
        ("p.d", "UNDROP SCHEMA `p.d` OPTIONS (location = 'US')"),
    ],
)
def test_the_way_back_from_a_drop(settled, cli, scene, dropped, statement):
    scene.drop(dropped)
    assert recovery(cli)["statement"] == statement
