"""The load check on BigQuery's jobs, through the CLI and the sandbox."""

import pytest

from airflow_bqmeta.app.checking import judge
from airflow_bqmeta.app.jobs import search
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.jobs import past_writes
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.past import Write
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from tests.app.jobs.scenes import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    at,
    copy,
    findings,
    load,
    query,
    script,
    select,
    store,
)
from tests.system.outside.discovery import assert_fits

EMBULK = "raw.LOAD_TEMP_0a1b2c3d_1111_2222_3333_444455556666_orders"
RULE = {"tables": "raw.*", "load": {"max_duration": "30m"}}


@pytest.fixture(autouse=True)
def orders(scene, cli):
    scene.set_clock(NOW)
    scene.table("p.raw.orders", 500, at("02:01"))
    cli.policy(RULE)


@pytest.fixture(params=["quiet", "busy", pytest.param("kept", marks=pytest.mark.slow)])
def verdict(request, sandbox, scene, cli, monkeypatch):
    """Loads beyond the listed pages, or with counts from an earlier run, are judged the same."""

    def judge(*jobs, table="raw.orders"):
        store(scene, *jobs)
        if request.param != "quiet":
            sandbox.page_size = 4
            store(scene, *(select(NOW - n * MINUTE / 60) for n in range(13)))
        if request.param == "kept":
            monkeypatch.setattr(search, "FEW_STRETCHES", 0)
            cli("run", "--only", "load", now=NOW)
        return findings(cli, "load")[0][table]

    return judge


def listings(sandbox):
    """Those of the load check. Only the rebuilding of a new table's history asks for plans."""
    lists = [r for r in sandbox.requests if r.method_id == "bigquery.jobs.list"]
    return [r for r in lists if "queryPlan" not in r.params["fields"]]


def test_a_good_load_is_ok(verdict):
    found = verdict(load("raw.orders", at("02:00"), rows=9800))
    assert found["status"] == "ok"
    assert found["message"] == "the load of Wed 10 Jun 02:01 wrote 9,800 rows in 1m"


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"error": "Too many values in row."}, "02:01 after 1m: Too many values in row"),
        ({"rows": 0}, "wrote 0 rows in 1m; expected at least 1 row"),
        ({"bad": 3}, "wrote 100 rows and skipped 3 rows in 1m; expected no skipped rows"),
        ({"took": 45 * MINUTE}, "in 45m; expected 30m at most"),
        ({"took": None}, "has been running for 7h, since Wed 10 Jun 02:00; expected 30m at most"),
    ],
)
def test_each_condition_fails_with_the_job(verdict, facts, words):
    labels = {"airflow-dag": "ingest", "airflow-task": "orders"}
    bad = load("raw.orders", at("02:00"), id="j1", labels=labels, **facts)
    found = verdict(load("raw.orders", at("02:00", 1)), bad)
    url = "https://console.cloud.google.com/bigquery?project=p&j=bq:US:j1&page=queryresults"
    assert found["status"] == "fail"
    assert words in found["message"]
    assert url in found["message"]
    assert found["context"]["job"] == {
        "id": "j1",
        "url": url,
        "user": "loader@example.com",
        "dag": "ingest",
        "task": "orders",
    }


def test_errors_on_a_successful_job_are_skipped_rows_not_a_failure(verdict, cli):
    job = load("raw.orders", at("02:00"), bad=3)
    job["status"]["errors"] = [{"reason": "invalid", "message": "bad row"}] * 3
    cli.policy({"tables": "raw.*", "load": {"max_skipped_rows": 3}})
    found = verdict(job)
    assert (found["status"], found["observed"]["skipped_rows"]) == ("ok", 3)


def test_a_later_success_clears_a_failure(verdict):
    jobs = load("raw.orders", at("01:00"), error="boom"), load("raw.orders$20260610", at("02:00"))
    assert verdict(*jobs)["status"] == "ok"


@pytest.mark.parametrize(("error", "status"), [("boom", "fail"), (None, "ok")])
def test_while_a_load_runs_the_one_before_stands(verdict, error, status):
    running = load("raw.orders", at("08:50"), took=None)
    assert verdict(load("raw.orders", at("02:00"), error=error), running)["status"] == status


@pytest.mark.parametrize(("error", "status"), [("boom", "fail"), (None, "ok")])
def test_a_load_of_weeks_ago_is_still_judged(verdict, scene, error, status):
    scene.table("p.raw.orders", 500, at("02:01", 27 if error else 20))
    jobs = load("raw.orders", at("02:00", 27)), load("raw.orders", at("02:00", 20), error=error)
    assert verdict(*jobs)["status"] == status


def test_a_hung_load_is_seen_behind_later_ones(verdict):
    hung = load("raw.orders", at("02:00", 3), took=None)
    assert "running for 3d 7h" in verdict(hung, load("raw.orders", at("02:00")))["message"]


@pytest.mark.parametrize(("most_pages", "status"), [(40, "fail"), (1, "unknown")])
def test_a_hung_load_is_not_lost_among_many_running_jobs(
    sandbox, scene, cli, monkeypatch, most_pages, status
):
    monkeypatch.setattr(search, "MOST_PAGES", most_pages)
    sandbox.page_size = 4
    others = (load(f"other.t{n}x", at("03:00", 1) + n * MINUTE, took=None) for n in range(9))
    hung = load("raw.orders", at("02:00", 3), took=None)
    store(scene, hung, *others, load("raw.orders", at("02:00")))
    assert findings(cli, "load")[0]["raw.orders"]["status"] == status


@pytest.mark.parametrize("temporary", [EMBULK, "scratch.tmp_81"])
def test_a_load_is_followed_through_its_temporary_table(verdict, temporary):
    parts = [load(temporary, at(t), rows=50, bad=2, took=38 * MINUTE) for t in ("01:20", "01:21")]
    found = verdict(*parts, copy(temporary, "raw.orders", at("02:00")))
    assert "wrote 100 rows and skipped 4 rows in 40m" in found["message"]


def test_a_failed_load_into_a_temporary_table_is_the_real_ones(verdict):
    found = verdict(load("raw.orders", at("02:00", 1)), load(EMBULK, at("02:00"), error="boom"))
    assert (found["status"], found["observed"]["error"]) == (
        "fail",
        "BigQuery's reason is invalid: ***",
    )


def test_a_staging_table_is_known_from_its_earlier_copy(verdict):
    earlier = load("raw.inbox", at("01:58", 1)), copy("raw.inbox", "raw.orders", at("02:00", 1))
    assert verdict(*earlier, load("raw.inbox", at("01:58"), error="boom"))["status"] == "fail"


def test_a_backup_copy_does_not_inherit_an_old_load(scene, cli):
    scene.table("p.raw.backup", 500, at("08:01"))
    store(
        scene, load("raw.orders", at("02:00"), bad=5), copy("raw.orders", "raw.backup", at("08:00"))
    )
    assert findings(cli, "load")[0]["raw.backup"]["status"] == "ok"


@pytest.mark.parametrize(("rows", "status"), [(7, "ok"), (0, "fail")])
def test_statements_inside_a_script_count_but_a_delete_is_no_load(verdict, rows, status):
    found = verdict(
        load("raw.orders", at("02:00", 1)),
        script("s", at("02:00"), took=3 * MINUTE),
        query("raw.orders", at("02:00"), statement="INSERT", dml={"inserted": rows}, parent="s"),
        query("raw.orders", at("02:02"), statement="DELETE", dml={}, parent="s"),
    )
    assert (found["status"], found["observed"]["rows"]) == (status, rows)


def test_many_scripts_cost_one_query_and_old_ones_nothing(sandbox, scene, cli):
    store(scene, *(script(f"old{n}", at("02:00", 1)) for n in range(30)))
    store(scene, load("raw.orders", at("02:00")))
    assert findings(cli, "load")[1] == 0
    assert len(listings(sandbox)) == 1
    store(scene, *(script(f"new{n}", at("03:00") + n * MINUTE) for n in range(30)))
    store(scene, query("raw.orders", at("03:00"), statement="MERGE", error="boom", parent="new0"))
    sandbox.reset_counts()
    assert findings(cli, "load")[0]["raw.orders"]["status"] == "fail"
    assert len(listings(sandbox)) <= 1 + search.LISTED_SCRIPTS


@pytest.mark.parametrize(("rows", "status"), [(500, "ok"), (0, "fail")])
def test_a_rebuilt_table_is_counted_by_its_own_rows(verdict, scene, rows, status):
    scene.table("p.raw.orders", rows, at("02:01"))
    found = verdict(query("raw.orders", at("02:00")))
    assert (found["status"], found["observed"]["rows"]) == (status, rows)


def test_a_stated_limit_with_no_figure_is_unknown(verdict, cli):
    cli.policy({"tables": "raw.*", "load": {"max_skipped_rows": 0}})
    found = verdict(query("raw.orders", at("02:00")))
    assert found["status"] == "unknown"
    assert "no figure for `max_skipped_rows`" in found["message"]


def test_a_backfill_does_not_clear_the_newest_shard(verdict, scene):
    scene.table("p.raw.events_20260601", 100, at("05:01"))
    failed = load("raw.events_20260610", at("02:00"), error="boom")
    found = verdict(failed, load("raw.events_20260601", at("05:00")), table="raw.events_*")
    assert found["status"] == "fail"


def test_no_job_is_unknown_and_our_own_do_not_count(verdict):
    found = verdict(load("raw.orders", at("02:00"), labels={"tool": "bqmeta"}))
    assert found["status"] == "unknown"
    assert "no load, copy or query job" in found["message"]


@pytest.mark.parametrize("pattern", ["raw.fresh", "raw.*"])
def test_a_failed_first_load_is_reported_though_its_table_is_not_there(scene, cli, pattern):
    cli.policy({"tables": pattern, "load": "on", "owner": "U012AB3CD"})
    store(scene, load("raw.fresh", at("02:00"), error="boom"))
    store(scene, load("raw.tmp_81", at("02:00"), error="boom"))
    found, code = findings(cli, "load")
    assert (found["raw.fresh"]["status"], code) == ("fail", 1)
    assert "raw.tmp_81" not in found


def test_a_failed_first_load_has_the_checks_own_severity(scene, cli):
    cli.policy({"tables": "raw.*", "load": {"severity": "warn"}})
    store(scene, load("raw.fresh", at("02:00"), error="boom"))
    assert findings(cli, "load")[0]["raw.fresh"]["severity"] == "warn"


def test_a_view_and_a_loaders_leftover_are_skipped(scene, cli):
    scene.table("p.raw.recent", type="VIEW")
    scene.table(f"p.{EMBULK}")
    store(scene, load(EMBULK, at("01:00"), error="boom"), load("raw.orders", at("02:00")))
    found, code = findings(cli, "load")
    assert (found["raw.recent"]["status"], found[EMBULK]["status"], code) == (
        "skipped",
        "skipped",
        0,
    )


def test_a_job_may_run_in_another_of_the_policys_projects(scene, cli):
    scene.table("etl.misc.notes", 1)
    cli.policy(RULE, projects=["etl", "p"])
    store(scene, load("raw.orders", at("02:00", 9)))
    store(scene, load("raw.orders", at("02:00"), project="etl", bad=1))
    assert findings(cli, "load")[0]["raw.orders"]["status"] == "fail"


@pytest.mark.parametrize("rights", [["listAll"], ["listAll", "list"]])
def test_without_the_right_there_is_one_unknown(sandbox, scene, cli, rights):
    scene.table("p.raw.users", 5)
    store(scene, load("raw.orders", at("02:00")))
    for right in rights:
        sandbox.deny("p", right=f"bigquery.jobs.{right}")
    found, code = findings(cli, "load")
    assert (list(found), found["*.*"]["status"], code) == (["*.*"], "unknown", 3)
    assert "bigquery.jobs.listAll" in found["*.*"]["message"]


def test_an_unreachable_region_is_never_ok(sandbox, scene, cli):
    store(scene, load("raw.orders", at("02:00")))

    def cut_off(request):
        sandbox.unreachable = ["US"] if request.method_id == "bigquery.jobs.list" else []

    sandbox.before_request = cut_off
    result = cli.json("check", "--only", "load", "--all", now=NOW)
    assert [f["status"] for f in result["findings"] if f["check"] == "load"] == ["unknown"]


def test_what_a_bound_cuts_off_is_unknown(sandbox, scene, cli, monkeypatch):
    sandbox.page_size = 2
    store(scene, load("raw.orders", at("02:00")), *(select(NOW - n * MINUTE) for n in range(12)))
    monkeypatch.setattr(search, "MOST_STRETCHES", 0)
    assert findings(cli, "load")[0]["raw.orders"]["status"] == "unknown"
    sandbox.inject("denied", match="INFORMATION_SCHEMA.JOBS", times=None)
    found = findings(cli, "load")[0]["raw.orders"]
    assert found["status"] == "unknown"
    assert "INFORMATION_SCHEMA.JOBS could not be read" in found["message"]


def test_loads_are_counted_among_the_many_jobs_of_another_location(sandbox, scene, cli):
    for name, clock in (("early", "01:00"), ("late", "05:00")):
        scene.table(f"p.jp.{name}", 5, at(clock) + MINUTE, location="asia-northeast1")
        store(scene, load(f"jp.{name}", at(clock), location="asia-northeast1"))
    store(scene, *(select(NOW - n * 10 * MINUTE) for n in range(45)))
    sandbox.page_size = 4
    cli.policy({"tables": "jp.*", "load": "on"})
    assert [finding["status"] for finding in findings(cli, "load")[0].values()] == ["ok", "ok"]


@pytest.mark.parametrize(("page_size", "most"), [(None, 1), (60, 5)])
def test_fifty_tables_share_their_requests(sandbox, scene, cli, page_size, most):
    scene.tables({"name": f"p.raw.t{n}", "rows": 5, "modified": at("02:01")} for n in range(50))
    store(
        scene, load("raw.orders", at("02:00")), *(load(f"raw.t{n}", at("02:00")) for n in range(50))
    )
    store(scene, *(select(at("04:00") + n * MINUTE) for n in range(250)))
    sandbox.page_size, sandbox.record_replies = page_size, True
    found, code = findings(cli, "load")
    assert (len(found), code) == (51, 0)
    assert len(listings(sandbox)) <= most
    assert not any("private text" in str(request.reply) for request in sandbox.requests)
    assert_fits(sandbox.requests)


def test_no_job_is_read_without_a_load_rule(sandbox, cli):
    cli.policy()
    cli("check", now=NOW)
    assert sandbox.requests
    assert not listings(sandbox)


def one_job(job_id, tables="raw.orders"):
    session = Session(
        read_policy({"projects": ["p"], "rules": [{"tables": "*", "load": "on"}]}), now=NOW
    )
    report = judge(
        Reading(session, Plan(session.policy, ["load"], [Pattern(tables)]), job_id=job_id), bool
    )
    return [(f.table, f.status, f.message) for f in report.findings]


@pytest.mark.parametrize("spelling", ["j1", "p:asia-northeast1.j1", "p:asia-northeast1:j1"])
def test_a_job_id_judges_that_job_alone(sandbox, scene, spelling):
    scene.table("p.jp.orders", 5, location="asia-northeast1")
    store(scene, load("jp.orders", at("01:00"), bad=2, id="j1"), load("jp.orders", at("02:00")))
    [(_, status, message)] = one_job(spelling, "jp.orders")
    assert (status, "skipped 2 rows" in message) == ("fail", True)
    assert not listings(sandbox)


def test_a_job_id_that_says_nothing_of_the_table_is_never_ok(scene):
    scene.table("p.raw.users", 5)
    store(scene, load("raw.users", at("01:00"), id="j1"), load("raw.orders", at("02:00")))
    store(scene, query(None, at("03:00"), error="Syntax error", id="j2"))
    assert one_job("j1") == [("p.raw.orders", "unknown", "job j1 did not load this table")]
    assert [row[:2] for row in one_job("j1", "raw.*")] == [("p.raw.users", "ok")]
    assert [row[:2] for row in one_job("j2")] == [("p.raw.orders", "fail")]
    assert [row[:2] for row in one_job("j3")] == [("p.*.*", "unknown")]
    with pytest.raises(InputError, match="not a job id"):
        one_job("../datasets")


def test_past_writes_give_each_change_of_rows(scene):
    store(
        scene,
        load("raw.orders", at("02:00", 5), rows=400, mode="WRITE_TRUNCATE"),
        load(EMBULK, at("01:58", 4), rows=30),
        copy(EMBULK, "raw.orders", at("02:00", 4), rows=30),
        load("raw.orders", at("02:00", 3), error="boom"),
        load("raw.orders$20260608", at("02:00", 2), rows=50, mode="WRITE_TRUNCATE"),
        load("raw.orders$20260608", at("02:00", 1), rows=55, mode="WRITE_TRUNCATE"),
        query("raw.orders", at("02:00"), statement="MERGE", dml={"inserted": 9, "deleted": 2}),
        select(NOW - HOUR),
    )
    session = Session(read_policy({"projects": ["p"]}))
    writes = past_writes(session.bigquery, "p", NOW - 30 * DAY, NOW, 5).writes
    assert writes[TableRef("p", "raw", "orders")] == [
        Write(at("02:01", 5), 400, True),
        Write(at("02:01", 4), 30, False),
        Write(at("02:01", 2), 50, False),
        Write(at("02:01", 1), 5, False),
        Write(at("02:01"), 7, False),
    ]


@pytest.mark.parametrize("name", ["raw.t_orders_{}", "raw.orders_buffer_{}"])
def test_a_retry_under_another_temporary_name_mends_a_failed_load(scene, cli, name):
    first, second = (name.format(digit * 16) for digit in ("a1", "b2"))
    store(scene, load(first, at("01:00"), error="Bad row"))
    assert findings(cli, "load")[1] == 1
    store(scene, load(second, at("01:58")), copy(second, "raw.orders", at("02:00")))
    found, exit_code = findings(cli, "load")
    assert ({name: f["status"] for name, f in found.items()}, exit_code) == (
        {"raw.orders": "ok"},
        0,
    )


def test_a_partitions_failed_copy_stands_until_that_partition_is_copied(verdict):
    def copied(day, clock, **more):
        return copy(f"raw.orders__dbt_tmp${day}", f"raw.orders${day}", clock, **more)

    failed = copied(20260609, at("01:50", 3), error="Quota exceeded")
    found = verdict(failed, copied(20260607, at("01:55")), copied(20260608, at("02:00")))
    assert found["status"] == "fail"
    assert found["message"].startswith("the copy to partition 20260609 failed")
    assert verdict(copied(20260609, at("02:01")))["status"] == "ok"


def test_a_partitions_failed_load_is_found_behind_a_busy_day(scene, sandbox, cli):
    sandbox.page_size = 4
    store(scene, load("raw.orders$20260601", at("02:00", 9), error="Bad row"))
    store(scene, *(select(NOW - n * DAY / 2) for n in range(1, 16)))
    store(scene, load("raw.orders$20260610", at("02:00")))
    assert "partition 20260601 failed" in findings(cli, "load")[0]["raw.orders"]["message"]
    found, exit_code = findings(cli, "load", NOW + 5 * DAY)
    assert exit_code == 0
    assert found["raw.orders"]["message"].endswith("failed, and was not loaded again")


def test_a_dated_tables_loads_are_its_familys(scene, cli):
    scene.drop("p.raw.orders")
    for day in (8, 9):
        scene.table(f"p.raw.log_2026_06_0{day}", 100, at("02:01", 10 - day))
        store(scene, load(f"raw.log_2026_06_0{day}", at("02:00", 10 - day)))
    store(scene, load("raw.log_2026_06_10", at("02:00"), error="Bad row"))
    found, _ = findings(cli, "load")
    assert {name: f["status"] for name, f in found.items()} == {"raw.log_YYYY_MM_DD": "fail"}
