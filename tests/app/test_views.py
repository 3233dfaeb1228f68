"""Views, through the CLI and the sandbox."""

from datetime import timedelta

import pytest

from airflow_bqmeta.app.gates import look
from airflow_bqmeta.app.live import definitions
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.policy.demands import GateArguments, Wait
from airflow_bqmeta.policy.patterns import Pattern
from tests.builders import LONG_AGO, policy, utc
from tests.system.outside.discovery import assert_fits

NOW = utc("2026-06-10 09:00")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
LIMIT = {"tables": "bi.report", "freshness": {"max_age": "6h"}}


@pytest.fixture
def shop(cli, scene, slack, monkeypatch):
    """`bi.report` reads `raw.countries`, and through `mart.sales` also `raw.orders`."""
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    scene.table("p.raw.countries", 200, LONG_AGO)
    cli("snapshot", now=NOW - 12 * DAY)  # which shows that it is static
    scene.table("p.raw.orders", 1000, NOW - 5 * HOUR, LONG_AGO)
    view(scene, "mart.sales", "WITH o AS (SELECT * FROM `p.raw.orders`) SELECT * FROM o")
    view(scene, "bi.report", "SELECT * FROM mart.sales JOIN raw.countries USING (id)")


def view(scene, name, sql, at=LONG_AGO, **more):
    scene.table(f"p.{name}", modified=at, sql=sql, **{"schema": {"id": "INT64"}, **more})


def check(cli, *arguments, now=NOW, of="bi.report", only="freshness"):
    result = cli.json("check", "--all", *arguments, now=now)
    found = [f for f in result["findings"] if (f["table"], f["check"]) == (f"p.{of}", only)]
    assert len(found) == 1, result["findings"]
    return {**found[0], "exit": result["exit"]}


def load_daily(cli, scene, days=9):
    for back in range(days, 0, -1):
        scene.table("p.raw.orders", 10_000 * (99 - back), NOW - back * DAY - 5 * HOUR)
        cli("snapshot", now=NOW - back * DAY)


AS_RUN_OR_GATE = pytest.mark.parametrize(
    "arguments", [(), ("--tables", "bi.report"), ("--tables", "bi.*")], ids=str
)


@AS_RUN_OR_GATE
@pytest.mark.parametrize("source", ["auto", "api"])
def test_a_static_table_behind_a_view_does_no_harm(shop, cli, sandbox, arguments, source):
    cli.policy(LIMIT, source=source)
    sandbox.deny("p", "raw", right="bigquery.tables.getData")
    fresh = check(cli, *arguments)
    assert (fresh["status"], fresh["exit"]) == ("ok", 0)
    late = check(cli, *arguments, now=NOW + 2 * HOUR)
    assert (late["status"], late["exit"]) == ("fail", 1)
    assert late["message"] == (
        "the newest table behind it is raw.orders, last written Wed 10 Jun 04:00, 7h ago; "
        "the limit is 6h"
    )
    assert_fits(sandbox.requests)


@AS_RUN_OR_GATE
@pytest.mark.parametrize("has_history", [False, True])
def test_one_fresh_table_does_not_hide_an_old_one(cli, scene, arguments, has_history):
    cli.policy(LIMIT, {"tables": "raw.*", "freshness": "off"})
    for back in (69, 66, 63, 60):
        scene.table("p.raw.orders", 9000 - back, NOW - back * HOUR, LONG_AGO)
        assert not has_history or cli("snapshot", now=NOW - back * HOUR).exit_code == 0
    scene.table("p.raw.rates", 5, NOW - HOUR)
    view(scene, "bi.report", "SELECT * FROM raw.orders JOIN raw.rates USING (id)")
    found = check(cli, *arguments)
    assert (found["status"], found["exit"]) == ("fail", 1)
    assert found["message"].startswith("reads raw.orders, last written Sun 7 Jun 21:00, 2d 12h ago")
    assert ("no history shows" in found["message"]) is not has_history
    assert check(cli, "--tables", "bi.report", "--match", "any")["exit"] == 0


@AS_RUN_OR_GATE
def test_a_table_that_is_written_less_often_answers_to_its_own_schedule(
    shop, cli, scene, arguments
):
    cli.policy(LIMIT)
    load_daily(cli, scene)
    scene.table("p.raw.countries", 201, NOW - 14 * HOUR)
    assert check(cli, *arguments, now=NOW - 13 * HOUR)["status"] == "ok"
    assert check(cli, *arguments, now=NOW - 7 * HOUR)["status"] == "fail"  # one must meet it


def test_a_lookup_that_is_not_yet_known_to_be_static_pages_nobody(
    cli, scene, slack, heard, monkeypatch
):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    cli.policy(LIMIT)
    scene.table("p.raw.countries", 200, LONG_AGO)
    view(scene, "bi.report", "SELECT * FROM raw.orders JOIN raw.countries USING (id)")
    for day in range(10):
        scene.table("p.raw.orders", 1000 * (50 + day), NOW + day * DAY - HOUR, LONG_AGO)
        assert cli("run", now=NOW + day * DAY).exit_code == 0
    said = "\n".join(heard())
    assert "no history shows yet" in said and "🚨" not in said and "✅" not in said


@AS_RUN_OR_GATE
def test_a_view_in_pipe_syntax_is_judged_by_its_table(shop, cli, scene, arguments):
    cli.policy(LIMIT)
    view(scene, "bi.report", "FROM raw.orders o, o.items |> SET id = 1 |> DROP x |> RENAME a AS b")
    assert check(cli, *arguments)["status"] == "ok"
    assert "reads raw.orders, last written" in check(cli, *arguments, now=NOW + DAY)["message"]


@AS_RUN_OR_GATE
def test_it_fails_when_any_table_behind_it_is_late_by_its_own_check(shop, cli, scene, arguments):
    cli.policy(LIMIT)
    load_daily(cli, scene)
    scene.table("p.raw.countries", 201, NOW)
    found = check(cli, *arguments)
    assert (found["status"], found["context"]["upstream"]) == ("fail", "p.raw.orders")
    assert "reads raw.orders, which fails its own check: last written Tue 9" in found["message"]


def test_a_gate_with_no_limit_needs_the_history_of_the_tables_behind(cli, scene):
    scene.table("p.raw.orders", 1000, NOW - 5 * HOUR, LONG_AGO)
    view(scene, "bi.report", "SELECT * FROM raw.orders")
    blind = check(cli, "--tables", "bi.report")
    assert (blind["status"], blind["exit"]) == ("unknown", 3)
    assert "no history" in blind["message"]
    load_daily(cli, scene)
    scene.table("p.raw.orders", 990_000, NOW - 5 * HOUR)
    assert check(cli, "--tables", "bi.report")["exit"] == 0
    scene.table("p.raw.orders", 0, NOW - HOUR)
    emptied = check(cli, "--tables", "bi.report", "--only", "freshness")
    assert (emptied["exit"], emptied["message"][:33]) == (1, "reads raw.orders, which is empty;")


@AS_RUN_OR_GATE
def test_rows_in_a_streaming_buffer_make_a_view_fresh(shop, cli, scene, arguments):
    cli.policy(LIMIT)
    scene.table("p.raw.orders", 1000, LONG_AGO, streaming_rows=5, streaming_oldest=NOW - HOUR)
    assert check(cli, *arguments)["status"] == "ok"


def test_an_edit_of_a_table_does_not_open_a_gate_on_its_view(shop, cli, scene):
    cli.policy(LIMIT)
    scene.edit("p.raw.orders", NOW + HOUR)
    assert check(cli, "--tables", "bi.report", now=NOW + 2 * HOUR)["status"] == "fail"


def test_a_sensor_waits_for_the_table_behind_a_view(shop, scene):
    def awaited():
        sensor = GateArguments(wait=Wait(NOW + DAY))
        seen = look(Session(policy(), now=NOW + DAY), [Pattern("bi.report")], sensor)
        assert not seen.faults
        return [finding.table for finding in seen.awaited]

    assert awaited() == ["p.bi.report"]
    scene.table("p.raw.orders", 2000, NOW + DAY - HOUR)
    assert awaited() == []


@AS_RUN_OR_GATE
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("q.far.t", "q.far.t"),
        ("p.ga.events_20260610", "p.ga.events_*"),
        ("p.ga.events_20260610", "p.ga.events_2026*"),
        ("p.ga.events_20260610", "p.ga.events_20260610"),
        ("p.web.hits_202606", "p.web.hits_*"),
        ("p.web.hits_202606", "p.web.hits_202606"),
    ],
)
def test_it_reads_other_projects_wildcards_and_shards(shop, cli, scene, arguments, name, read):
    cli.policy(LIMIT)
    scene.table("p.web.hits_202605", 5, NOW - 10 * DAY)
    scene.table(name, 5, NOW - HOUR)
    view(scene, "bi.report", f"SELECT * FROM `{read}`")
    found = check(cli, *arguments)
    assert (found["status"], found["observed"]["age_seconds"]) == ("ok", 3600)


@AS_RUN_OR_GATE
@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT 'secret' FROM FROM", "reads mart.sales, which has SQL that could not be parsed"),
        ("SELECT * FROM q.private.t", "reads q.private.t, which could not be read: the permission"),
        ("SELECT * FROM bi.report", "is part of a cycle of views"),
        ("SELECT * FROM raw.by_day(3)", "reads from a table function"),
        ("SELECT * FROM raw.sheet", "nothing tells whether raw.sheet is newer"),
    ],
)
def test_what_cannot_be_followed_is_unknown_and_stops_nothing_else(
    shop, cli, scene, sandbox, arguments, sql, reason
):
    cli.policy(LIMIT, {"tables": "bi.other", "freshness": {"max_age": "6h"}})
    scene.table("q.private.t", 5, NOW)
    scene.table("p.raw.sheet", type="EXTERNAL", modified=NOW)
    sandbox.deny("q", "private")
    view(scene, "mart.sales", sql)
    view(scene, "bi.other", "SELECT * FROM raw.orders")
    found = check(cli, *arguments)
    assert (found["status"], found["exit"]) == ("unknown", 3)
    assert reason in found["message"] and "secret" not in found["message"]
    assert check(cli, of="bi.other")["status"] == "ok"


@AS_RUN_OR_GATE
@pytest.mark.parametrize("name", ["raw.orders", "`p.raw.ord*`"])
def test_a_denied_table_behind_a_view_is_not_called_gone(
    shop, cli, scene, sandbox, arguments, name
):
    cli.policy(LIMIT, source="api")
    view(scene, "mart.sales", f"SELECT * FROM {name}")
    sandbox.deny("p", "raw.orders")
    found = check(cli, *arguments)
    assert (found["status"], found["exit"]) == ("unknown", 3)
    assert "which could not be read" in found["message"]


def test_a_view_that_nothing_holds_to_a_limit_is_quiet_whatever_its_sql(shop, cli, scene):
    view(scene, "mart.sales", "SELECT FROM FROM")
    cli.policy({"tables": "bi.report", "owner": "U012AB3CD"})
    assert cli.json("check", now=NOW)["findings"] == []
    assert "1 view are not all known: p.mart.sales has SQL" in cli("doctor", now=NOW).stdout


def test_no_metadata_counts_a_views_rows(shop, cli):
    cli.policy(LIMIT)
    assert check(cli, "--tables", "bi.report", "--min-rows", "5")["status"] == "unknown"


def test_a_late_tables_alert_names_its_views_but_no_excluded_one(shop, cli, scene, slack):
    view(scene, "bi.layoffs", "SELECT * FROM raw.orders")
    cli.policy({"tables": "raw.orders", "freshness": {"max_age": "1h"}}, exclude="bi.layoffs")
    printed = cli("run", now=NOW).stdout
    assert "p.raw.orders reaches 2 views (p.bi.report, p.mart.sales)" in printed
    assert "↳ Reaches 2 views (bi.report, mart.sales)\n" in slack.render(slack.messages[0])


def test_a_dropped_table_warns_on_its_views_until_it_is_back(shop, cli, scene, slack):
    cli("run", now=NOW - 4 * DAY)
    cli("run", now=NOW - HOUR)
    scene.drop("p.raw.orders")
    found = check(cli, only="view")
    assert (found["status"], found["severity"]) == ("fail", "warn")
    assert found["message"] == "reads raw.orders, which is not there, so queries on it fail"
    assert check(cli, "--tables", "bi.report")["exit"] == 1
    cli("run", now=NOW)
    assert "Explains 2 tables downstream" in slack.render(slack.messages[-1])
    scene.table("p.raw.orders", 1000, NOW)
    cli("run", now=NOW + HOUR)
    assert "3 recovered" in slack.messages[-1].text


def test_a_view_that_loses_a_column_warns(shop, cli, scene):
    view(scene, "mart.sales", "SELECT 1", schema={"id": "INT64", "total": "FLOAT64"})
    cli("run", now=NOW - HOUR)
    view(scene, "mart.sales", "SELECT 1", NOW)
    found = check(cli, of="mart.sales", only="schema")
    assert (found["severity"], found["observed"]) == ("warn", {"columns": {"total": None}})


def test_a_sheet_in_a_rule_gets_advice_that_fits(shop, cli, scene):
    scene.table("p.raw.sheet", type="EXTERNAL", modified=NOW)
    cli.policy({"tables": "raw.sheet", "freshness": {"max_age": "1h"}})
    assert "Google Sheet or files, load them into a table" in check(cli, of="raw.sheet")["message"]


@pytest.mark.parametrize("copies", [1, 4])
def test_a_materialized_view_that_may_be_stale_is_judged_by_its_refresh(shop, cli, scene, copies):
    a_day = {"max_staleness": "0-0 1 0:0:0"}

    def refresh(at, error=None):
        for number in range(copies):
            sql = "SELECT * FROM raw.orders"
            view(scene, f"bi.m{number}", sql, refreshed=at, refresh_error=error, **a_day)

    refresh(NOW - 4 * HOUR)
    cli.policy({"tables": "bi.m0", "freshness": {"max_age": "6h"}})
    assert cli("run", now=NOW).exit_code == 0
    scene.table("p.raw.orders", 1100, NOW + 3 * HOUR)
    refresh(NOW - 4 * HOUR, "Bad int64 value: someone@example.com")
    failed = check(cli, now=NOW + 4 * HOUR, of="bi.m0", only="view")
    assert failed["severity"] == "warn"
    assert failed["message"] == "its last automatic refresh failed: Bad int64 value: ***"
    assert (
        "last refreshed Wed 10 Jun 05:00" in check(cli, now=NOW + 4 * HOUR, of="bi.m0")["message"]
    )
    refresh(NOW + 3 * HOUR)
    assert cli.json("check", now=NOW + 4 * HOUR)["findings"] == []


@pytest.mark.parametrize(
    ("staleness", "status"), [(None, "ok"), ("0-0 0 0:30:0", "ok"), ("0-0 0 8:0:0", "fail")]
)
def test_a_materialized_view_lags_by_no_more_than_its_max_staleness(
    shop, cli, scene, staleness, status
):
    sql, long_ago = "SELECT * FROM raw.orders", NOW - 9 * DAY
    view(scene, "bi.m", sql, refreshed=long_ago)
    cli.policy({"tables": "bi.m", "freshness": {"max_age": "6h"}})
    cli("run", now=NOW)
    view(scene, "bi.m", sql, NOW, refreshed=long_ago, max_staleness=staleness)
    assert check(cli, now=NOW + HOUR / 2, of="bi.m")["status"] == status


def test_definitions_are_read_when_a_view_changed_and_parsed_when_its_sql_did(
    shop, cli, scene, sandbox, monkeypatch
):
    def run(now):
        sandbox.reset_counts()
        parsed.clear()
        cli("run", now=now)
        return len(sandbox.requests), len(parsed)

    def remake(at, last="SELECT * FROM raw.orders"):
        for number in range(30):
            view(scene, f"bi.v{number}", "SELECT * FROM raw.orders" if number else last, at)

    parsed, parse = [], definitions.tables_read
    monkeypatch.setattr(definitions, "tables_read", lambda *a: parsed.append(a) or parse(*a))
    run(NOW)
    run(NOW + HOUR / 2)
    steady, _ = run(NOW + HOUR)
    remake(NOW)
    assert run(NOW + 2 * HOUR)[1] == 30
    assert run(NOW + 3 * HOUR) == (steady, 0)
    remake(NOW + 3 * HOUR, "SELECT * FROM raw.countries")
    assert run(NOW + 4 * HOUR) == (steady + 2, 1)  # their definitions, and their columns
    for days in (61, 122):
        assert run(NOW + days * DAY)[1] == 0
    assert "SELECT" not in str(scene.query("SELECT detail FROM p.bqmeta.snapshots"))


def test_the_backtest_the_page_and_explain_agree_with_the_run(shop, cli):
    cli.policy(LIMIT)
    now = NOW + 2 * HOUR
    [late] = cli.json("run", now=now)["findings"]
    for command in (["backtest"], ["report"], ["explain", "bi.report"]):
        found = cli.json(*command, now=now)["findings"]
        assert [f["message"] for f in found if f["at"] == late["at"] and f["status"] == "fail"] == [
            late["message"]
        ]


def test_one_tables_warning_does_not_hide_that_another_was_emptied(shop, cli, scene):
    cli("snapshot", now=NOW - HOUR)
    scene.table("p.raw.countries", 0, NOW - HOUR / 2, LONG_AGO)
    rules = policy({"tables": "raw.orders", "freshness": {"warn_after": "2h"}})
    seen = look(Session(rules, now=NOW), [Pattern("bi.report")], GateArguments(wait=Wait(NOW)))
    assert "reads raw.countries, which is empty" in seen.awaited[0].message


def test_a_growth_gate_by_band_holds_a_view_to_its_limit_but_no_table(shop, cli):
    cli.policy({"tables": "*", "growth": {"method": "band"}, "freshness": {"max_age": "2h"}})
    table = {"of": "raw.orders", "only": "growth"}
    cli("snapshot", now=NOW - HOUR)
    assert check(cli, "--only", "growth", "--tables", "raw.orders", **table)["status"] != "fail"
    late = check(cli, "--only", "growth", "--tables", "bi.report", only="growth")
    assert late["status"] == "fail" and late["message"].endswith("the limit is 2h")


def test_an_empty_table_and_its_view_fail_though_the_history_cannot_be_read(
    shop, cli, scene, sandbox
):
    cli.policy({"tables": "*", "freshness": {"max_age": "6h"}})
    cli("snapshot", now=NOW - HOUR)
    scene.table("p.raw.orders", 0, NOW - HOUR / 2, LONG_AGO)
    sandbox.inject(500, match="bqmeta", times=None)
    for name in ("raw.orders", "mart.sales"):
        found = check(cli, "--only", "freshness", "--tables", name, of=name)
        assert (found["exit"], "is empty" in found["message"]) == (1, True)
