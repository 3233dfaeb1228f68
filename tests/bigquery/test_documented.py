"""Streams, deleted datasets and other things that Google documents."""

from datetime import timedelta

import pytest

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.bigquery.jobs import list_jobs
from airflow_bqmeta.bigquery.jobs_view import finished_jobs, latest_loads
from tests.app.jobs.scenes import DAY, HOUR, NOW, load, query, store
from tests.builders import LONG_AGO

FRESH = {"tables": "*.*", "freshness": {"max_age": "26h"}}


def test_changes_that_wait_to_be_applied_are_a_write_but_no_rows(cli, scene):
    cli.policy(FRESH, source="api")
    key = {"tableConstraints": {"primaryKey": {"columns": ["id"]}}}
    buffer = {"streaming_rows": 5000, "streaming_oldest": NOW - HOUR}
    scene.table("p.d.users", 1000, LONG_AGO, **key, **buffer)
    scene.table("p.d.clicks", 1000, LONG_AGO, **buffer)
    assert cli.json("run", now=NOW)["findings"] == []
    scene.table("p.d.users", 1000, NOW + HOUR)  # they were all updates
    scene.table("p.d.clicks", 0, NOW + HOUR)
    found = cli.json("run", now=NOW + 2 * HOUR)["findings"]
    assert [(f["table"], f["expected"]["rows"]) for f in found] == [("p.d.clicks", 6000)]
    stored = "SELECT streaming_rows FROM `p.bqmeta.snapshots` WHERE table_id = 'users'"
    assert not any(row["streaming_rows"] for row in scene.query(stored))


def test_a_snapshot_records_the_buffer_of_a_table_that_would_look_late(cli, scene, sandbox):
    cli.policy(FRESH)
    scene.table("p.d.clicks", 1000, LONG_AGO, streaming_rows=50, streaming_oldest=NOW - HOUR)
    scene.table("p.d.stopped", 1000, LONG_AGO)
    scene.table("p.d.fresh", 9, NOW - 2 * HOUR)
    for now in (NOW - HOUR, NOW - HOUR / 2):  # these read the schemas
        cli("snapshot", now=now)
    sandbox.reset_counts()
    assert cli("snapshot", now=NOW).exit_code == 0
    assert not any("/tables/fresh" in request.path for request in sandbox.requests)
    problems = cli.json("report", "-o", "r.html", now=NOW)["findings"]
    assert [problem["table"] for problem in problems] == ["p.d.stopped"]


def test_an_external_dataset_costs_no_failed_query(cli, scene, sandbox):
    cli.policy(FRESH)
    for name in ("glue", "spanner"):
        scene.dataset(f"p.{name}", type="EXTERNAL")
        scene.table(f"p.{name}.t", type="EXTERNAL", modified=LONG_AGO)
    scene.table("p.d.late", 5, LONG_AGO)
    for now in (NOW, NOW + HOUR):
        sandbox.reset_counts()
        assert [f["table"] for f in cli.json("run", now=now)["findings"]] == ["p.d.late"]
        assert sum("__TABLES__" in query.sql for query in sandbox.queries) == 1
        assert all(request.status in (200, 404) for request in sandbox.requests)


def test_a_background_job_is_no_load_wherever_its_id_says_so(scene):
    merge = query("d.t", NOW - HOUR, statement="MERGE", id="1_queueworker_cdc_background_merge")
    store(scene, load("d.t", NOW - 2 * HOUR, id="real"), merge)
    bigquery, span = BigQuery(default_connection("p"), timedelta(minutes=1)), (NOW - DAY, NOW)
    listed = [job for page in list_jobs(bigquery, "p", *span) for job in page.jobs]
    latest = [entry.job for entry in latest_loads(bigquery, "p", "US", ["d"], *span)]
    for jobs in (listed, latest, finished_jobs(bigquery, ("p", "US"), *span)[0]):
        assert [job.id for job in jobs] == ["real"]


def test_a_deleted_dataset_hides_no_change_in_the_new_one_of_its_name(cli, scene, sandbox):
    def build(at, schema, source):
        scene.table("p.d.t", 5, at, schema=schema)
        for name in "abc":
            scene.table(f"p.d.{name}", 0, at, sql=f"SELECT a FROM p.raw.{source}")

    sandbox.keep_past()
    scene.table("p.raw.old", 5, LONG_AGO)
    build(NOW - DAY, {"a": "INT64", "b": "INT64"}, "old")
    cli("run", now=NOW - DAY)
    scene.drop("p.d")
    build(NOW - HOUR, {"a": "INT64"}, "missing")
    found = cli.json("run", "--only", "schema,view", now=NOW)["findings"]
    assert {f["table"]: f["check"] for f in found} == {
        "p.d.t": "schema",
        **{f"p.d.{name}": "view" for name in "abc"},
    }


@pytest.mark.parametrize(("denied", "most_queries", "gets"), [(100, 5, 100), (6, 25, 6)])
def test_denied_queries_end_soon_but_not_for_a_few_datasets(
    cli, scene, sandbox, denied, most_queries, gets
):
    cli.policy(FRESH)
    scene.tables({"name": f"p.d{n:02}.t", "rows": 1, "modified": NOW} for n in range(100))
    for n in range(denied):
        sandbox.deny("p", f"d{n:02}", "bigquery.tables.getData")
    sandbox.reset_counts()
    assert cli.json("check", "--only", "freshness", now=NOW)["summary"]["ok"] == 100
    assert sum("__TABLES__" in query.sql for query in sandbox.queries) <= most_queries
    assert sum(r.path.endswith("/tables/t") for r in sandbox.requests) == gets
