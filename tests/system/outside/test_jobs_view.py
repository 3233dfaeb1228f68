"""The queries on INFORMATION_SCHEMA.JOBS give the same rows on Google's evaluator as on ours."""

import pytest

from airflow_bqmeta._sandbox import jobs_view
from tests.app.jobs.scenes import MINUTE, NOW, at, copy, load, query, select

pytestmark = pytest.mark.outside


def test_zetasql_agrees_with_the_sandbox(sandbox, scene, cli):
    from tests.system.outside import googlesql

    scene.table("p.raw.orders", 5, at("02:01"))
    scene.table("p.mart.kpi", 5, at("03:01"))
    cli.policy({"tables": "*", "load": "on"}, lineage=True)
    jobs = [
        load("raw.orders$20260610", at("02:00"), labels={"airflow-dag": "ingest"}),
        load("raw.orders", at("02:00", 1), error="boom"),
        load("raw.orders", at("04:00"), took=None),
        copy("raw.orders", "raw.backup", at("02:30")),
        query("mart.kpi__dbt_tmp0417", at("02:58"), "raw.orders"),
        query("mart.kpi", at("03:00"), "mart.kpi__dbt_tmp0417", statement="MERGE", parent="s"),
        query("mart.kpi", at("03:30"), statement="DELETE", dml={"deleted": 1}),
        query("mart.old", at("03:40"), statement="DROP_TABLE", id="scheduled_query_1"),
        query(None, at("03:50"), error="boom", labels={"airflow-task": "kpi", "requestor": "x"}),
        *(select(NOW - n * MINUTE) for n in range(70)),
    ]
    rows = [jobs_view._row(scene.job(job)) for job in jobs]
    sandbox.page_size, sandbox.record_replies = 20, True
    cli("check", "--only", "load,inputs", now=NOW)
    asked = [r for r in sandbox.requests if "INFORMATION_SCHEMA.JOBS" in (r.sql or "")]
    assert len(asked) == 2
    view = "p.region-us.INFORMATION_SCHEMA.JOBS"
    for request in asked:
        parameters = request.body["queryParameters"]
        theirs = googlesql.evaluate(request.sql, parameters, {view: jobs_view.FIELDS}, {view: rows})
        ours = [[cell["v"] for cell in row["f"]] for row in request.reply["rows"]]
        assert sorted(theirs, key=str) == sorted(ours, key=str)
