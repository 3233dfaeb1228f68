"""`inputs`, and the job and the source behind a finding."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.checks.inputs import BuildOrder
from airflow_bqmeta.lineage.causes import add_lineage
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.findings import Cause, Finding, Status
from airflow_bqmeta.model.job_log import JobLog, Lineage
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.scope import Scope
from tests.app.jobs.scenes import DAY, MINUTE, NOW, at, copy, findings, load, query, store
from tests.builders import policy
from tests.system.outside.discovery import assert_fits

PAST = range(8, 0, -1)
RAW, MART = TableRef("p", "raw", "orders"), TableRef("p", "mart", "kpi")


@pytest.fixture
def shop(scene, cli):
    """A source that was loaded at 02:00 until yesterday."""
    scene.set_clock(NOW)
    scene.table("p.raw.orders", 500, at("05:12"))
    scene.table("p.mart.kpi", 50, at("03:01"))
    cli.policy(lineage=True)
    store(scene, *(load("raw.orders", at("02:00", day)) for day in PAST))
    return scene


def plain(day):
    return [query("mart.kpi", at("03:00", day), "raw.orders")]


def dbt_merge(day):
    temporary = f"mart.kpi__dbt_tmp{day}0417"
    return [
        query(temporary, at("03:00", day), "raw.orders", "mart.kpi"),
        query("mart.kpi", at("03:02", day), temporary, "mart.kpi", statement="MERGE", dml={}),
    ]


def dbt_copy(day):
    return [
        query("mart.kpi__dbt_tmp", at("03:00", day), "raw.orders"),
        copy("mart.kpi__dbt_tmp$20260601", "mart.kpi$20260601", at("03:02", day)),
    ]


def script_temporary(day):
    temporary = f"_script{day}.rows"
    return [
        query(temporary, at("03:00", day), "raw.orders", parent=f"s{day}"),
        query("mart.kpi", at("03:02", day), temporary, statement="INSERT", parent=f"s{day}"),
    ]


@pytest.mark.parametrize("build", [plain, dbt_merge, dbt_copy, script_temporary])
def test_built_before_the_load_fails_until_it_is_rebuilt(shop, cli, build):
    shop.table("p.mart.kpi__dbt_tmp", 5)
    store(shop, *(job for day in (*PAST, 0) for job in build(day)), load("raw.orders", at("05:11")))
    found, code = findings(cli, "inputs")
    assert (list(found), code) == (["mart.kpi"], 1)
    assert found["mart.kpi"]["message"] == (
        "built Wed 10 Jun 03:00, before raw.orders was loaded Wed 10 Jun 05:12; "
        "it is usually built after, so rebuild it"
    )
    assert findings(cli, "inputs", at("09:00", 1))[0]["mart.kpi"]["status"] == "ok"
    store(shop, query("mart.kpi", at("06:00"), "raw.orders"))
    assert findings(cli, "inputs")[0]["mart.kpi"]["status"] == "ok"


def test_real_queries_through_a_view(sandbox, scene, cli):
    def run(sql, when):
        scene.set_clock(when)
        default_connection("p").new_client().query(sql).result()

    scene.dataset("p.raw", "EU")
    scene.dataset("p.mart", "EU")
    run("CREATE TABLE p.raw.orders AS SELECT 1 AS id", at("01:00", 5))
    run("CREATE VIEW p.mart.clean AS SELECT * FROM p.raw.orders", at("01:00", 5))
    for day in range(4, -1, -1):
        run("INSERT INTO p.raw.orders VALUES (2)", at("02:00" if day else "05:12", day))
        run("CREATE OR REPLACE TABLE p.mart.kpi AS SELECT * FROM p.mart.clean", at("03:00", day))
    cli.policy(lineage=True)
    sandbox.record_replies = True
    sandbox.reset_counts()
    found = findings(cli, "inputs")[0]["mart.kpi"]
    assert (found["status"], found["observed"]["input"]) == ("fail", "p.raw.orders")
    assert sum("INFORMATION_SCHEMA.JOBS" in (r.sql or "") for r in sandbox.requests) == 1
    assert_fits(sandbox.requests)


def test_a_wildcard_query_reads_the_family(shop, cli):
    for day in (*PAST, 0):
        shard = f"raw.events_{NOW - day * DAY:%Y%m%d}"
        store(shop, load(shard, at("02:00" if day else "05:11", day)))
        store(shop, query("mart.kpi", at("03:00", day), "raw.events_2026*"))
    assert findings(cli, "inputs")[0]["mart.kpi"]["observed"]["input"] == "p.raw.events_*"


def test_old_data_is_traced_through_a_table_that_was_since_rebuilt(shop, cli):
    shop.table("p.mart.base", 50, at("06:01"))
    for day in (*PAST, 0):
        store(shop, query("mart.base", at("02:30", day), "raw.orders"))
        store(shop, query("mart.kpi", at("03:00", day), "mart.base"))
    store(shop, load("raw.orders", at("05:11")), query("mart.base", at("06:00"), "raw.orders"))
    found, _ = findings(cli, "inputs")
    assert found["mart.base"]["status"] == "ok"
    assert "from mart.base, whose data was read before raw.orders" in found["mart.kpi"]["message"]


def test_a_missing_permission_warns_and_a_fault_is_unknown(sandbox, shop, cli):
    store(shop, *plain(0))
    sandbox.inject(503, match="INFORMATION_SCHEMA.JOBS", times=None)
    found, code = findings(cli, "inputs")
    assert (list(found), code) == (["*.*"], 3)
    sandbox.clear_faults()
    sandbox.deny("p", right="bigquery.jobs.listAll")
    found, code = findings(cli, "inputs,presence")
    assert (found["*.*"]["severity"], code) == ("warn", 0) and "listAll" in found["*.*"]["message"]
    assert cli("check", "--only", "inputs", now=NOW).exit_code == 3  # alone, it judged nothing


def test_forty_late_marts_fold_under_one_source(shop, cli):
    marts = [f"mart.m{n}" for n in range(40)]
    for n, mart in enumerate(marts):
        source = marts[n - 10] if n >= 10 else "raw.orders"
        store(shop, query(mart, at("03:00", 1) + n * MINUTE, source))
    late = [*marts, "raw.orders", "mart.kpi"]
    shop.tables({"name": f"p.{name}", "rows": 5, "modified": at("03:00", 1)} for name in late)
    cli.policy({"tables": "*", "freshness": {"by": "08:00"}}, lineage=True)
    failed = [f for f in cli.json("check", now=NOW)["findings"] if f["check"] == "freshness"]
    upstream = {f["table"][2:]: f.get("context", {}).get("upstream") for f in failed}
    assert upstream == dict.fromkeys(marts, "p.raw.orders") | dict.fromkeys(late[-2:])


@pytest.mark.parametrize(("facts", "folds"), [({"error": "boom"}, True), ({"bad": 3}, False)])
def test_a_failed_load_explains_an_early_build_but_skipped_rows_do_not(shop, cli, facts, folds):
    cli.policy({"tables": "raw.*", "load": "on"}, lineage=True)
    store(shop, *(plain(day)[0] for day in ALL), load("raw.orders", at("05:11"), **facts))
    found, _ = findings(cli, "load,inputs")
    assert [finding["status"] for finding in found.values()] == ["fail", "fail"]
    assert ("upstream" in found["mart.kpi"].get("context", {})) is folds


@pytest.mark.parametrize(("written", "named"), [("05:12", True), ("07:00", False)])
def test_a_bad_load_names_the_job_that_wrote_it(shop, cli, written, named):
    cli.policy({"tables": "raw.*", "growth": "band"}, lineage=True)
    for day in (3, 2, 1):
        shop.table("p.raw.orders", 1000 - 10 * day, at("02:01", day))
        cli("snapshot", now=at("09:00", day))
    shop.table("p.raw.orders", 2000, at(written))
    labels = {"airflow-dag": "ingest", "airflow-task": "orders"}
    store(shop, load("raw.orders", at("05:11"), id="twice", labels=labels))
    [found] = [f for f in cli.json("check", now=NOW)["findings"] if f["check"] == "growth"]
    job = found.get("context", {}).get("job", {})
    expected = {"id": "twice", "user": "loader@example.com", "dag": "ingest", "task": "orders"}
    assert (expected.items() <= job.items()) is named


def daily(clock, days=PAST):
    return [at(clock, day) for day in days]


def too_early(loads, builds, now=NOW, **keys):
    seconds = [sorted(to_seconds(t) for t in times if t <= now) for times in (loads, builds)]
    lineage = Lineage({RAW: seconds[0]}, {MART: {RAW: seconds[1]}})
    return BuildOrder(lineage, read_policy({"projects": "p", **keys}).calendar).too_early(MART, now)


ALL = (*PAST, 0)
WEEKDAYS = [day for day in range(13, -1, -1) if at("00:00", day).weekday() < 5]
HOURLY = [at("00:00", 8) + timedelta(hours=n) for n in range(220)]


@pytest.mark.parametrize(
    ("loads", "builds"),
    [
        pytest.param(daily("02:00"), daily("03:00", ALL), id="the load has not come"),
        pytest.param(daily("05:12", ALL), [*daily("06:00"), at("03:00")], id="the build was early"),
        pytest.param(
            [*daily("22:00", PAST[:-1]), at("05:12")], daily("03:00", ALL), id="an evening load"
        ),
        pytest.param(
            daily("02:00", PAST[:-1]) + daily("05:12", (1, 0)),
            daily("03:00", ALL),
            id="late a second day",
        ),
        pytest.param(daily("02:00", WEEKDAYS[:-1]), daily("03:00", ALL), id="a weekday load"),
        pytest.param(
            [*daily("02:00", (21, 19, 16, 14, 12, 9, 7, 5, 2)), at("05:12")],
            daily("03:00", range(21, -1, -1)),
            id="a load on set weekdays",
        ),
        pytest.param(daily("02:00"), daily("03:00", ALL) + daily("15:00"), id="built twice a day"),
    ],
)
def test_too_early(loads, builds):
    assert too_early(loads, builds).source == RAW


@pytest.mark.parametrize(
    ("loads", "builds"),
    [
        pytest.param(daily("05:12", ALL), daily("03:00", ALL), id="always built before"),
        pytest.param(daily("05:12", PAST[:-1]), daily("03:00", ALL), id="before, and a day missed"),
        pytest.param(daily("02:00", (2, 1)), daily("03:00", ALL), id="too few days"),
        pytest.param(daily("02:00", (7,)), daily("03:00", ALL), id="a weekly input"),
        pytest.param(daily("06:00", ALL), [*daily("23:50", PAST[:-1]), at("00:10")], id="midnight"),
        pytest.param(daily("22:00"), [*daily("03:00"), at("16:00", 1)], id="an afternoon rebuild"),
        pytest.param(
            [
                at("01:10", 8),
                at("19:40", 7),
                at("23:05", 5),
                at("16:20", 3),
                at("02:15", 2),
                at("13:30"),
            ],
            daily("03:00", ALL),
            id="an input that changes on some days, at any hour",
        ),
        pytest.param(daily("02:30"), HOURLY, id="rebuilt every hour"),
        pytest.param(HOURLY, daily("03:30", ALL), id="loaded every hour"),
        pytest.param(
            daily("02:00", (8, 6, 4, 2)) + daily("04:00", (7, 5, 3, 1, 0)),
            daily("03:00", ALL),
            id="no custom",
        ),
    ],
)
def test_not_too_early(loads, builds):
    assert too_early(loads, builds) is None


def test_an_input_may_rest_on_weekends_and_holidays():
    builds = daily("03:00", range(13, -1, -1))
    for day in (2, 3, 4):  # Monday, Sunday, Saturday
        assert too_early(daily("02:00", WEEKDAYS), builds, at("09:00", day)) is None
    assert too_early(daily("02:00"), builds, holidays={"extra": ["2026-06-10"]}) is None


@given(
    st.integers(0, 1439),
    st.lists(st.tuples(st.integers(0, 90), st.integers(1, 240)), min_size=9, max_size=9),
    st.sampled_from(["UTC", "Asia/Tokyo", "America/New_York"]),
)
def test_a_build_that_follows_each_load_is_never_early(minute, jitters, zone):
    loads = [at("00:00", 10 - n) + (minute + late) * MINUTE for n, (late, _) in enumerate(jitters)]
    builds = [loaded + wait * MINUTE for loaded, (_, wait) in zip(loads, jitters, strict=True)]
    assert too_early(loads, builds, timezone=zone) is None


def upstreams(edges, causes):
    refs = [TableRef("p", "d", f"t{n}") for n in range(8)]
    log = JobLog()
    for source, table in edges:
        log.lineage.reads.setdefault(refs[table], {})[refs[source]] = [0]
    found = [
        Finding(refs[n], "growth", Status.FAIL, "error", NOW, "", cause=causes[n]) for n in causes
    ]
    add_lineage(found, Graph(Scope(policy()), {}, log))
    explained = [f for f in found if "upstream" in (f.context or {})]
    return {int(f.table[-1]): int(f.context["upstream"][-1]) for f in explained}


def test_a_late_source_does_not_explain_a_doubled_mart():
    causes = {0: Cause.STALLED, 1: Cause.DOUBLED, 2: Cause.SHORT, 3: Cause.EXCESS}
    assert upstreams([(0, 1), (1, 2), (2, 3)], causes) == {2: 0, 3: 1}


@given(st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7))), st.sets(st.integers(0, 7)))
def test_every_failure_is_a_root_or_lies_below_one_even_in_cycles(edges, failing):
    reach = set(edges)
    for _ in range(3):
        reach |= {(a, d) for a, b in reach for c, d in reach if b == c}
    folded = upstreams(edges, dict.fromkeys(failing, Cause.STALLED))
    roots = failing - folded.keys()
    assert all(root in roots and (root, table) in reach for table, root in folded.items())
    assert not any((one, other) in reach for one in roots for other in roots if one != other)
