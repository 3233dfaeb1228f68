"""What bqmeta assumes of BigQuery. A failure on a real project is worth reporting."""

import csv
import io
import json
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core.exceptions import BadRequest
from google.cloud import bigquery

from airflow_bqmeta.bigquery.catalog import Catalog
from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.bigquery.datasets import list_datasets, probe_dataset, time_travel_hours
from airflow_bqmeta.bigquery.definitions import (
    get_columns,
    query_columns,
    query_definitions,
    query_refreshes,
)
from airflow_bqmeta.bigquery.errors import QUEUED, BigQueryError
from airflow_bqmeta.bigquery.jobs import child_jobs, get_job, list_jobs
from airflow_bqmeta.bigquery.jobs_view import finished_jobs, latest_loads
from airflow_bqmeta.bigquery.partitions import read_data_times, read_partitions
from airflow_bqmeta.bigquery.tables import get_table, list_tables
from airflow_bqmeta.checks.lateness.limits import EDIT_SECONDS
from airflow_bqmeta.model.jobs import SAME_WRITE, JobKind
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.snapshots import Snapshot
from airflow_bqmeta.store.snapshots import SNAPSHOTS
from airflow_bqmeta.store.table import RowBatch, StoredTable
from tests.system.live.conftest import numbers, only_real

HOUR = timedelta(hours=1)


def read(scratch, *, use_api):
    catalog = Catalog(scratch.bigquery, use_api=use_api, shard_days=())
    [found] = catalog.read([Snapshot(*scratch.dataset[:2], scratch.location)])
    assert found.error is None
    assert found.listed == use_api, "__TABLES__ failed, and the slower API took over"
    return found


def test_both_routes_read_the_same_metadata(scratch):
    for name, rows in {"orders": 3, "売上 a-b": 1, "e_20260101": 2, "e_20260102": 4}.items():
        scratch.load(name, numbers(rows))
    view = bigquery.Table(scratch.reference("recent"))
    view.view_query = f"SELECT n FROM {sql_name(scratch.ref('orders'))}"
    scratch.client.create_table(view)

    fast, documented = read(scratch, use_api=False), read(scratch, use_api=True)

    assert {name: (state.type, state.rows) for name, state in fast.live()} == {
        "orders": ("TABLE", 3),
        "売上 a-b": ("TABLE", 1),
        "e_*": ("TABLE", 4),
        "recent": ("VIEW", 0),
    }
    assert (fast.families["e_*"].shard_count, fast.families["e_*"].rows) == (2, 6)
    for name, state in documented.live():
        if state.type == "TABLE":
            assert dict(fast.live())[name][:5] == state[:5]  # the name, times, rows and bytes


def test_a_load_moves_the_rows_and_the_modified_time(scratch):
    scratch.load("orders", numbers(5))
    before = read(scratch, use_api=False).tables["orders"]
    scratch.load("orders", numbers(2), write_disposition="WRITE_TRUNCATE")
    after = read(scratch, use_api=False).tables["orders"]
    assert (before.rows, after.rows) == (5, 2)
    assert after.modified > before.modified
    assert abs(datetime.now(UTC) - after.modified) < HOUR


@pytest.mark.parametrize("options", [{}, {"time_partitioning": bigquery.TimePartitioning()}])
def test_an_edit_moves_the_modified_time_and_only_a_write_moves_the_datas(scratch, options):
    def times():
        data = read_data_times(scratch.bigquery, scratch.dataset, ["売上 a-b"], scratch.location)
        return read(scratch, use_api=True).tables["売上 a-b"].modified, data["売上 a-b"]

    scratch.load("売上 a-b", numbers(5), **options)
    loaded = times()
    table = scratch.client.get_table(scratch.reference("売上 a-b"))
    table.labels = {"team": "data"}
    scratch.client.update_table(table, ["labels"])
    edited = times()
    scratch.load("売上 a-b", numbers(5), write_disposition="WRITE_TRUNCATE", **options)
    assert abs(loaded[0] - loaded[1]) < timedelta(seconds=EDIT_SECONDS)
    assert edited[0] > loaded[0] and edited[1] == loaded[1]
    assert times()[1] > edited[1]


def test_datasets_are_listed_with_their_location_and_missing_ones_are_gone(scratch):
    listed, _ = list_datasets(scratch.bigquery, scratch.dataset.project)
    assert {d.ref: d.location for d in listed}[scratch.dataset] == scratch.location
    never = scratch.dataset._replace(dataset=f"{scratch.dataset.dataset}_never")
    assert probe_dataset(scratch.bigquery, never).gone
    assert scratch.bigquery.find(scratch.ref("never")) is None


def test_errors_carry_the_reasons_that_we_branch_on(scratch):
    def reason(sql, location):
        with pytest.raises(BigQueryError) as raised:
            list(scratch.bigquery.query(sql, location))
        return raised.value.reason

    listing = f"SELECT table_id FROM {sql_name(scratch.ref('__TABLES__'))}"
    assert reason(listing, "EU" if scratch.location != "EU" else "US") == "notFound"
    assert reason("SELECT no_such_column", scratch.location) == "invalidQuery"


def test_results_come_whole_whether_empty_or_of_several_pages(scratch):
    among = "SELECT word FROM UNNEST(['a']) word WHERE word IN UNNEST(@words)"
    assert scratch.query(among, words=[]) == []
    assert scratch.query(among, words=["a"]) == [["a"]]
    large = "SELECT n, REPEAT('x', 10000) FROM UNNEST(GENERATE_ARRAY(1, 2500)) n ORDER BY n"
    assert [int(n) for n, _ in scratch.query(large)] == list(range(1, 2501))


def test_the_same_rows_are_loaded_once_and_never_expire(scratch):
    row = dict.fromkeys(("snapshot_id", "kind", "project_id", "dataset_id"), "x")
    row |= {"snapshot_at": datetime.now(UTC).isoformat(), "detail": {"problem": "売上"}}
    for _ in range(2):
        table = StoredTable(scratch.bigquery, scratch.history, SNAPSHOTS)
        table.write(RowBatch([row]), lambda: scratch.location)
    problems = f"SELECT JSON_VALUE(detail, '$.problem') FROM {sql_name(table.ref)}"
    assert scratch.query(problems) == [["売上"]]
    assert "expirationTime" not in scratch.bigquery.find(table.ref)


def test_both_routes_read_the_same_columns(scratch):
    item = [{"name": "sku", "type": "STRING", "mode": "REQUIRED"}]
    schema = [
        {"name": "n", "type": "INTEGER", "mode": "REQUIRED"},
        {"name": "items", "type": "RECORD", "mode": "REPEATED", "fields": item},
    ]
    scratch.load("orders", numbers(1), schema)
    refs = [scratch.ref("orders")]
    columns = {"n": "INT64 REQUIRED", "items": "STRUCT REPEATED", "items.sku": "STRING REQUIRED"}
    queried = query_columns(scratch.bigquery, scratch.location, refs)
    assert list(queried) == [(refs[0], columns)]
    assert get_columns(scratch.bigquery, refs) == [columns]


def partitions_of(scratch, period=Period.DAY):
    asked = {scratch.ref("orders"): (period, 0)}
    [found] = read_partitions(scratch.bigquery, asked, scratch.location).values()
    return {period.id(number): state for number, state in found.states.items()}


def test_partitions_tell_each_days_rows_and_its_own_time(scratch):
    today = datetime.now(UTC).date()
    old, new = (f"{today - timedelta(days=back):%Y%m%d}" for back in (1, 0))
    schema, by_day = [{"name": "day", "type": "DATE"}], bigquery.TimePartitioning(field="day")
    days = [today - timedelta(days=1), today, today, None]
    scratch.load(
        "orders", [{"day": day and str(day)} for day in days], schema, time_partitioning=by_day
    )
    before = partitions_of(scratch)
    time.sleep(1.1)  # their times are kept in seconds
    scratch.load(f"orders${new}", [{"day": str(today)}], schema, write_disposition="WRITE_TRUNCATE")
    after = partitions_of(scratch)
    assert {day: state.rows for day, state in before.items()} == {old: 1, new: 2}
    assert (after[old], after[new].rows) == (before[old], 1)
    assert after[new].modified > before[new].modified
    assert get_table(scratch.bigquery, scratch.ref("orders")).partitioning == (
        Period.DAY,
        "day",
        0,
        False,
    )


def test_a_decorated_get_gives_one_partition_of_a_table_by_ingestion_time(scratch):
    today = datetime.now(UTC).date()
    old, new, never = (f"{today - timedelta(days=back):%Y%m%d}" for back in (1, 0, 2))
    by_ingestion = bigquery.TimePartitioning(expiration_ms=30 * 86_400_000)
    scratch.load("orders", numbers(3), time_partitioning=by_ingestion)
    scratch.load(f"orders${old}", numbers(2))
    assert {day: state.rows for day, state in partitions_of(scratch).items()} == {old: 2, new: 3}
    rows = [get_table(scratch.bigquery, scratch.ref(f"orders${day}")).rows for day in (old, never)]
    assert rows == [2, 0]
    listed = list_tables(scratch.bigquery, Snapshot(*scratch.dataset[:2])).tables["orders"]
    assert listed.partitioning == (Period.DAY, "_PARTITIONTIME", 30 * 86_400, True)


def test_a_load_job_is_found_with_its_figures(scratch):
    made = scratch.load("orders", [*numbers(3), {"n": "bad"}], max_bad_records=1)
    project, location = scratch.dataset.project, scratch.location
    job = get_job(scratch.bigquery, project, location, made.job_id)
    assert (job.table, job.rows, job.skipped) == (scratch.ref("orders"), 3, 1)

    span = made.created - timedelta(seconds=5), made.ended + timedelta(seconds=5)
    assert job in [j for page in list_jobs(scratch.bigquery, project, *span) for j in page.jobs]
    latest = latest_loads(scratch.bigquery, project, location, [scratch.dataset.dataset], *span)
    assert [entry.job.id for entry in latest if entry.job.table == job.table] == [job.id]


def viewed(scratch, first, last):
    """Of the scratch dataset, by job id. The view may show a job late, but within seconds."""
    place, margin = (scratch.dataset.project, scratch.location), timedelta(seconds=5)
    for _ in range(12):
        jobs, _ = finished_jobs(
            scratch.bigquery, place, first.created - margin, last.ended + margin
        )
        if last.job_id in {job.id for job in jobs}:
            break
        time.sleep(5)
    found = defaultdict(list)
    for job in (job for job in jobs if not job.table or job.table[:2] == scratch.dataset[:2]):
        found[job.id].append(job)
    return found


def ran(scratch, sql, **labels):
    config = bigquery.QueryJobConfig(labels=labels, use_query_cache=False)
    job = scratch.client.query(sql, config, location=scratch.location)
    with suppress(BadRequest):
        job.result()
    job.reload()
    return job


def test_two_loads_of_one_file_have_the_same_rows_and_bytes(scratch):
    modes = (None, "WRITE_APPEND", "WRITE_TRUNCATE")
    made = [scratch.load("orders", numbers(3), write_disposition=mode) for mode in modes]
    place = scratch.dataset.project, scratch.location
    first, second, replacing = (get_job(scratch.bigquery, *place, own.job_id) for own in made)
    assert first.size and (first.rows, first.size) == (second.rows, second.size)
    assert not replacing.size
    alone = scratch.load("other", numbers(1))
    [job] = viewed(scratch, alone, alone)[alone.job_id]
    assert (job.kind, job.table, job.user) == (JobKind.LOAD, scratch.ref("other"), first.user)
    written = get_table(scratch.bigquery, job.table).modified
    assert abs(written - job.last_active) <= SAME_WRITE


def test_the_view_of_jobs_names_what_each_statement_wrote_and_read(scratch):
    first, orders, kpi = scratch.load("orders", numbers(3)), *map(scratch.ref, ("orders", "kpi"))
    source, view, target = map(sql_name, (orders, scratch.ref("clean"), kpi))
    ran(scratch, f"CREATE VIEW {view} AS SELECT * FROM {source}", **{"airflow-task": "view"})
    made = [
        ran(scratch, f"CREATE TABLE {target} AS SELECT * FROM {view}", dbt_invocation_id="a1"),
        ran(scratch, f"DELETE FROM {target} WHERE n > 0"),
        ran(scratch, f"SELECT n FROM {target}", requestor="looker_studio"),
        ran(scratch, f"DROP TABLE {target}"),
        ran(scratch, f"CREATE TABLE {target} (n INT64)"),
    ]
    found = viewed(scratch, first, made[-1])
    build, delete, [read], [drop], [empty] = (found[own.job_id] for own in made)
    assert {(job.kind, job.table, job.invocation) for job in build} >= {
        (JobKind.QUERY, kpi, "a1"),
        (JobKind.READ, orders, "a1"),
    }
    assert [(job.kind, job.added) for job in delete] == [(JobKind.EDIT, -2)]
    assert (read.kind, read.table, read.is_automated) == (JobKind.READ, kpi, True)
    assert [(j.kind, j.table) for j in (drop, empty)] == [
        (JobKind.DROP, kpi),
        (JobKind.DEFINE, kpi),
    ]


def test_a_query_that_does_not_compile_is_listed_with_its_labels_and_its_error(scratch):
    first = scratch.load("orders", numbers(3))
    sql = f"INSERT {sql_name(scratch.ref('orders'))} (n) SELECT cost FROM UNNEST([1]) AS n"
    failed = ran(scratch, sql, **{"airflow-dag": "nightly", "airflow-task": "orders"})
    [job] = viewed(scratch, first, failed)[failed.job_id]
    assert (job.dag, job.task) == ("nightly", "orders") and "cost" in job.error


@only_real  # the sandbox runs no scripts
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_load_in_a_transaction_succeeds_only_if_that_is_committed(scratch, ending):
    scratch.load("orders", numbers(1))
    ref, project, location = scratch.ref("orders"), scratch.dataset.project, scratch.location
    sql = f"BEGIN TRANSACTION; INSERT {sql_name(ref)} (n) VALUES (7); {ending} TRANSACTION;"
    made = scratch.client.query(sql, location=location)
    made.result()
    now = datetime.now(UTC) + timedelta(seconds=5)
    script = get_job(scratch.bigquery, project, location, made.job_id)
    listed = child_jobs(scratch.bigquery, project, script, now, 1)
    viewed = latest_loads(scratch.bigquery, project, location, [ref.dataset], made.created, now)
    for jobs in (listed, [entry.job for entry in viewed]):
        assert [job.succeeded for job in jobs if job.table == ref] == [ending == "COMMIT"]


def test_a_query_that_is_not_done_in_its_time_is_given_up(scratch, request):
    if "sandbox" in request.fixturenames:
        request.getfixturevalue("sandbox").inject("queued")
    many = "UNNEST(GENERATE_ARRAY(1, 20000))"  # slow, and yet it bills no bytes
    sql = f"SELECT MAX(FARM_FINGERPRINT(CAST(a * b AS STRING))) FROM {many} a, {many} b"
    with pytest.raises(BigQueryError) as raised:
        list(scratch.bigquery.query(sql, scratch.location, share=0.001))
    assert raised.value.reason == QUEUED


def test_runs_record_judge_and_share_their_state(scratch, command):
    name = scratch.dataset.dataset
    rules = [{"tables": f"{name}.orders", "freshness": {"max_age": "1d"}}]
    scratch.load("orders", numbers(3))
    assert command("run", rules=rules, timezone="Asia/Tokyo").exit_code == 0

    scratch.load("orders", numbers(2))
    rules.append({"tables": f"{name}.absent"})
    second = command("run", "--format", "json", rules=rules, timezone="Asia/Tokyo")
    found = [(f["table"], f["check"], f["status"]) for f in json.loads(second.stdout)["findings"]]
    assert found == [(str(scratch.ref("absent")), "presence", "fail")]
    assert command("mute", f"{name}.absent", "--for", "1h", "--reason", "test").exit_code == 0
    assert command("check", rules=rules).exit_code == 0

    exported = csv.DictReader(io.StringIO(command("history", "export").stdout))
    assert [(r["table_id"], r["row_count"]) for r in exported] == [("orders", "3"), ("orders", "5")]
    daily = sql_name(scratch.history._replace(table="daily"))
    assert scratch.query(f"SELECT row_count FROM {daily} ORDER BY insert_date")[-1] == ["5"]


def test_both_routes_read_views_and_refreshes(scratch):
    scratch.load("orders", numbers(3))
    plain, kept = (bigquery.Table(scratch.reference(name)) for name in ("plain", "kept"))
    sql = f"SELECT n, COUNT(*) AS total FROM {sql_name(scratch.ref('orders'))} GROUP BY n"
    plain.view_query = kept.mview_query = sql
    for table in (plain, kept):
        scratch.client.create_table(table)
    refs = [scratch.ref("plain"), scratch.ref("kept")]
    assert {read(scratch, use_api=False).tables[ref.table].type for ref in refs} == {"VIEW"}
    assert dict(query_definitions(scratch.bigquery, scratch.location, refs)) == {refs[0]: sql}
    [(ref, refresh)] = query_refreshes(scratch.bigquery, scratch.location, refs)
    assert (ref, refresh.error) == (refs[1], None)
    definitions = [get_table(scratch.bigquery, ref).definition for ref in refs]
    assert [(own.sql, own.refresh is None) for own in definitions] == [(sql, True), (sql, False)]


def test_a_table_can_be_read_with_no_job(scratch):
    schema = [{"name": "at", "type": "TIMESTAMP"}, {"name": "detail", "type": "JSON"}]
    scratch.load("events", [{"at": "1970-01-01T00:00:02Z", "detail": {"a": 1}}], schema)
    [(at, detail)] = scratch.bigquery.rows(scratch.ref("events"))
    assert (int(at), json.loads(detail)) == (2_000_000, {"a": 1})


def test_a_dataset_tells_its_time_travel(scratch):
    dataset = scratch.client.get_dataset(bigquery.DatasetReference(*scratch.dataset[:2]))
    dataset.max_time_travel_hours = 72
    scratch.client.update_dataset(dataset, ["max_time_travel_hours"])
    assert time_travel_hours(scratch.bigquery, scratch.dataset) == 72
