"""What tasks store for the health page, and how one history's tasks make one page."""

from datetime import UTC, datetime, timedelta

import pytest

from airflow_bqmeta.app import page_writing
from airflow_bqmeta.app.checking import record_snapshot
from airflow_bqmeta.app.page_reading import StoredPage, stored_health, version_of
from airflow_bqmeta.app.page_writing import PageWriter
from airflow_bqmeta.app.run import run_and_tell
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.report.page import unpack
from tests.builders import policy
from tests.report.reading import statuses_of

NOW = datetime.now(UTC)
LIMIT = {"tables": "d.*", "freshness": {"max_age": "30d"}, "growth": "off"}


@pytest.fixture(autouse=True)
def tables(scene):
    for project in "pq":
        scene.table(f"{project}.d.fresh", 5, NOW - timedelta(days=3))
        scene.table(f"{project}.d.late", 5, NOW - timedelta(days=90))


def run_task(name, project="p", ago=timedelta(), *, judges=True):
    """Gives a function that opens its page, as each request does anew."""
    rules = policy(LIMIT, projects=[project], history="p.bqmeta")
    session = Session(rules, now=NOW - ago, source=name)
    writer = PageWriter(session)
    if judges:
        writer.write_run(run_and_tell(session, [], observer=writer.take).result)
    else:
        record_snapshot(session, held := [])
        writer.write_history(held)
    return lambda: StoredPage(name, name, writer.ref, default_connection("p"))


def page_of(*tasks):
    return stored_health([task() for task in tasks]).to_json()


def test_the_monitors_of_two_projects_make_one_page_and_a_snapshot_task_adds_nothing():
    data = page_of(run_task("daily", judges=False), run_task("one"), run_task("two", "q"))
    assert data["sources"] == ["one", "two"] and data["problem_counts"]["tables"] == 2
    by_name = {"fresh": "ok", "late": "fail"}
    assert statuses_of(data) == {f"{p}.d.{t}": s for p in "pq" for t, s in by_name.items()}


def test_a_snapshot_task_alone_has_a_page_but_hides_no_stopped_monitor():
    monitor = run_task("monitor", ago=timedelta(days=2))
    daily = run_task("daily", judges=False)
    assert statuses_of(page_of(daily))["p.d.late"] == "fail"
    assert page_of(monitor, daily)["notices"][0].startswith("monitor has stopped")
    assert page_of(monitor)["stale"]


def test_a_snapshot_task_reads_the_history_once_and_its_page_is_the_historys(scene, sandbox):
    scene.table("p.d.altered", 5, NOW - timedelta(days=2), schema={"id": "INT64", "n": "INT64"})
    for name in ("p.d.dropped", "p.e.dropped", "p.hidden.t"):
        scene.table(name, 9000, NOW - timedelta(days=9), NOW - timedelta(days=9))
    for day in (NOW - timedelta(days=back) for back in range(1, 12)):
        scene.table(f"p.e2.log_{day:%Y%m%d}", 700, day, day)
    run_task("daily", ago=timedelta(days=1), judges=False)
    scene.table(f"p.e2.log_{NOW:%Y%m%d}", 3, NOW, NOW)
    scene.table("p.d.altered", 5, NOW, schema={"id": "INT64"})
    scene.drop("p.d.dropped")
    scene.drop("p.e")
    sandbox.deny("p", "hidden", "bigquery.tables.list")
    sandbox.reset_counts()
    task = run_task("daily", judges=False)
    assert sum("packed_states" in request.sql for request in sandbox.requests) == 1
    held = page_of(task)
    assert statuses_of(held)["p.d.altered"] == "warn"
    rules = policy(LIMIT, projects=["p"], history="p.bqmeta")
    PageWriter(Session(rules, now=NOW, source="daily")).write_history()
    of_the_clock = {"built": None, "record": None}
    assert held | of_the_clock == page_of(task) | of_the_clock


def test_a_project_whose_task_has_stopped_is_not_green():
    data = page_of(run_task("two", "q", timedelta(days=2)), run_task("one"))
    assert (statuses_of(data)["q.d.fresh"], statuses_of(data)["p.d.fresh"]) == ("old", "ok")


def test_the_version_takes_no_query_and_changes_with_a_mute(cli, sandbox):
    task = run_task("one")
    sandbox.requests.clear()
    before = version_of([task()])
    assert {request.method for request in sandbox.requests} == {"GET"}
    assert version_of([task()]) == before
    cli("mute", "d.late", "--for", "1h", "--reason", "known")
    assert version_of([task()]) != before and page_of(task)["problem_counts"]["muted"] == 1


def test_an_unreadable_datasets_tables_stay_on_the_page(sandbox):
    run_task("one", ago=timedelta(hours=1))
    sandbox.deny("p", "d")
    assert statuses_of(page_of(run_task("one"))) == {"p.d.fresh": "unknown", "p.d.late": "fail"}


def test_past_the_limit_only_troubled_tables_have_charts(monkeypatch):
    monkeypatch.setattr(page_writing, "MOST_CHARTED", 0)
    page = run_task("one")()
    assert {row.table: row.part for row in page.overview.rows} == {"fresh": None, "late": 0}
    assert [story["table"] for story in unpack(page.table.charts(0))] == ["p.d.late"]


def test_a_fault_of_the_page_stops_no_run_and_keeps_the_last_page(monkeypatch, caplog):
    first = page_of(run_task("one", ago=timedelta(hours=1)))["at"]
    monkeypatch.setattr("airflow_bqmeta.report.series.size_series", lambda *_: 1 / 0)
    assert page_of(run_task("one"))["at"] == first and "ZeroDivisionError" in caplog.text
