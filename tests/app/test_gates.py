"""What sensors and check operators decide, against the sandbox and at a chosen time."""

from datetime import UTC, datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.app.checking import check, record_snapshot
from airflow_bqmeta.app.gates import look
from airflow_bqmeta.app.live import doubts
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import keep_all
from airflow_bqmeta.policy.arguments import Arguments
from airflow_bqmeta.policy.demands import GateArguments, Wait
from airflow_bqmeta.policy.period_asked import PeriodAsked
from airflow_bqmeta.policy.plan import awaited_day, period_start
from airflow_bqmeta.policy.settings import FreshnessSettings
from tests.builders import LONG_AGO, plan, policy, utc

SEVEN = utc("2026-06-10 07:00")  # a Wednesday
CLOCKS = st.builds(time, st.integers(0, 23), st.integers(0, 59))


def write(scene, name, at, rows=1000, created=LONG_AGO, **more):
    scene.table(f"p.d.{name}", rows, utc(at), created, **more)


def see(tables, wait=None, now=SEVEN, config=None, **limits):
    arguments = Arguments(config, tables=tables, check="freshness", limits=limits)
    session = Session(arguments.policy(lambda: "p", None), now=now)
    wait = wait or Wait(now, counts={})
    seen = look(session, arguments.patterns, GateArguments(wait=wait))
    if seen.counts:
        wait.counts.update(seen.counts)
    return seen


def gate(name, rules, now, *tables, **more):
    return check(Session(rules, now=now), plan(rules, [name], *tables, gate=True, **more), keep_all)


def awaited(seen):
    assert not seen.faults
    return {finding.ref.table: finding.message for finding in seen.awaited}


def test_yesterdays_load_does_not_satisfy_todays_deadline(scene):
    write(scene, "t", "2026-06-09 08:00")
    seen = see("d.t", by="09:00")
    assert awaited(seen) == {
        "t": "last written Tue 9 Jun 08:00, 23h ago; "
        "a write is expected at or after Wed 10 Jun 00:00"
    }
    assert seen.deadline == utc("2026-06-10 09:00")
    write(scene, "t", "2026-06-10 06:59")
    assert awaited(see("d.t", by="09:00")) == {}


def test_the_period_is_read_in_the_policys_zone(scene):
    write(scene, "t", "2026-06-09 15:30")
    assert awaited(see("d.t"))
    assert not awaited(see("d.t", config={"timezone": "Asia/Tokyo"}))


def test_a_write_just_before_midnight_ends_a_wait_that_began_that_day(scene):
    write(scene, "t", "2026-06-09 23:59:50")
    assert not awaited(see("d.t", Wait(utc("2026-06-09 23:00")), utc("2026-06-10 00:00:30")))


def test_an_evening_wait_is_for_tomorrows_deadline(scene):
    write(scene, "t", "2026-06-10 03:00")
    seen = see("d.t", now=utc("2026-06-10 23:00"), after="22:00", by="06:00")
    assert utc(seen.awaited[0].expected["since"]) == utc("2026-06-10 22:00")
    assert seen.deadline == utc("2026-06-11 06:00")


@pytest.mark.parametrize(("written", "waits"), [("2026-06-12", False), ("2026-06-11", True)])
def test_on_a_day_off_the_last_working_days_load_counts(scene, written, waits):
    write(scene, "t", f"{written} 08:00")
    assert bool(awaited(see("d.t", now=utc("2026-06-14 07:00"), days="business"))) == waits


def test_a_policys_max_age_does_not_let_yesterdays_load_through(scene):
    write(scene, "t", "2026-06-09 23:00")
    assert awaited(see("d.t", config={"rules": [{"tables": "*", "freshness": {"max_age": "26h"}}]}))
    assert not awaited(see("d.t", Wait(SEVEN, age_is_enough=True), max_age="9h"))
    assert awaited(see("d.t", Wait(SEVEN, age_is_enough=True), max_age="8h"))


def test_a_family_waits_for_its_due_shard_and_for_no_other_family(scene):
    write(scene, "events_20260608", "2026-06-10 06:00")
    write(scene, "events_fresh_20260601", "2026-06-01 06:00")
    write(scene, "events_intraday_20260610", "2026-06-10 06:00")
    assert awaited(see("d.events_*", shard="yesterday")) == {
        "events_*": "newest shard events_20260608 written Wed 10 Jun 06:00, 1h ago; "
        "events_20260609 is not there yet"
    }
    write(scene, "events_20260609", "2026-06-09 23:00")
    assert awaited(see("d.events_*", shard="yesterday")) == {}


@pytest.mark.parametrize("tables", ["d.t", "d.t*", "other.*"])
def test_a_table_that_is_still_to_be_made_is_awaited(scene, tables):
    scene.dataset("p.d")
    seen = see(tables, by="09:00")
    assert awaited(seen) and seen.deadline == utc("2026-06-10 09:00")


@pytest.mark.parametrize("tables", ["d.v", "d.*"])
def test_views_alone_never_open_a_gate(scene, tables):
    write(scene, "v", "2026-06-10 06:00", type="VIEW")
    assert see(tables).faults
    report = gate("freshness", policy(), SEVEN, tables)
    assert [finding.status for finding in report.problems] == [Status.UNKNOWN]


def test_a_rule_that_switches_a_table_off_yields_to_its_full_name(scene):
    write(scene, "static", "2026-01-01")
    write(scene, "t", "2026-06-10 06:00")
    config = {"rules": [{"tables": "d.static", "freshness": "off", "severity": "warn"}]}
    assert not awaited(see("d.*", config=config))
    assert list(awaited(see("d.static", config=config))) == ["static"]


def test_new_rows_add_up_over_several_writes_with_no_history(scene, sandbox):
    wait = Wait(SEVEN, 100, counts={})
    write(scene, "t", "2026-06-09 06:00", 1000)
    assert awaited(see("d.t", wait))
    write(scene, "t", "2026-06-10 06:00", 1060)
    assert "60 new rows of 100" in awaited(see("d.t", wait))["t"]
    write(scene, "t", "2026-06-10 06:30", 1100)
    assert not awaited(see("d.t", wait))
    assert not sandbox.queries


def test_rows_that_came_before_the_first_look_are_counted_from_the_history(scene):
    write(scene, "t", "2026-06-09 06:00", 1000)
    record_snapshot(Session(policy(), now=utc("2026-06-09 10:00")))
    write(scene, "t", "2026-06-10 06:00", 1100)
    assert not awaited(see("d.t", Wait(SEVEN, 100, counts={})))
    assert awaited(see("d.t", Wait(SEVEN, 101, counts={})))


def test_with_nothing_to_count_from_it_says_so_and_does_not_pass(scene):
    write(scene, "t", "2026-06-10 06:00", 1100)
    assert "counted from the first look" in awaited(see("d.t", Wait(SEVEN, 1, counts={})))["t"]


def test_all_the_rows_of_a_new_shard_are_new(scene):
    write(scene, "log_20260609", "2026-06-09 06:00", 5000)
    write(scene, "log_20260610", "2026-06-10 06:00", 70, utc("2026-06-10 06:00"))
    assert not awaited(see("d.log_*", Wait(SEVEN, 70, counts={})))
    assert awaited(see("d.log_*", Wait(SEVEN, 71, counts={})))


def test_a_label_edit_is_no_change(scene):
    wait = Wait(SEVEN, counts={})
    write(scene, "t", "2026-06-09 06:00")
    see("d.t", wait, require_change=True)
    write(scene, "t", "2026-06-10 06:00")
    assert "have not moved" in awaited(see("d.t", wait, require_change=True))["t"]


def test_rows_in_the_streaming_buffer_count(scene):
    write(scene, "t", "2026-06-09 20:00", streaming_rows=5, streaming_oldest=SEVEN)
    assert not awaited(see("d.*"))


def test_growth_reports_a_stall_unless_it_runs_beside_freshness(scene):
    rules = policy({"tables": "*", "freshness": {"by": "09:00"}})
    for day in range(1, 13):
        write(scene, "t", f"2026-06-{day:02} 06:00", 1000 * day)
        record_snapshot(Session(rules, now=utc(f"2026-06-{day:02} 10:00")))
    now = utc("2026-06-14 10:00")
    alone = gate("growth", rules, now)
    beside = gate("growth", rules, now, reports_stalls=False)
    assert [(f.check, f.status) for f in alone.problems] == [("growth", Status.FAIL)]
    assert not beside.problems and beside.summary()["fail"] == 0


@given(
    st.datetimes(datetime(2026, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.sampled_from(["UTC", "America/New_York", "Asia/Tokyo", "Australia/Lord_Howe"]),
    CLOCKS,
    st.none() | CLOCKS,
)
def test_the_awaited_period_is_never_one_that_a_later_one_has_followed(at, zone, by, after):
    calendar = policy(timezone=zone).calendar
    rule = FreshnessSettings(by=by, after=after)
    day = awaited_day(rule, at, calendar)
    assert day >= calendar.day_of(at)
    assert period_start(rule, day + timedelta(days=1), calendar) > at
    assert day == calendar.day_of(at) or period_start(rule, day, calendar) <= at
    limits = {"by": f"{by:%H:%M}", "after": after and f"{after:%H:%M}"}
    asked = plan(policy({"tables": "*", "freshness": limits}, timezone=zone), wait=Wait(at))
    assert asked.demands(TableRef("p", "d", "t"), at).limits.by >= calendar.at(day, time())


@pytest.mark.parametrize("limit", [{"by": "06:00"}, {"warn_after": "3d"}])
def test_a_stated_limit_needs_no_permission_to_the_history(cli, scene, sandbox, limit):
    write(scene, "t", "2026-06-10 03:00")
    cli("snapshot", now=SEVEN - timedelta(hours=1))
    sandbox.deny("p", "bqmeta")
    cli.policy({"tables": "*", "freshness": limit})
    assert cli("check", "--only", "freshness", now=SEVEN).exit_code == 0


def test_since_is_about_a_familys_last_write_but_a_sensor_awaits_the_due_shard(scene):
    write(scene, "events_20260609", "2026-06-10 03:00")
    write(scene, "events_20260610", "2026-06-10 06:30")
    rules = policy({"tables": "d.events_*", "freshness": {"shard": "yesterday", "by": "06:00"}})
    since = utc("2026-06-10 06:00")
    assert not gate("freshness", rules, SEVEN, "d.events_*", since=since).problems
    assert gate("freshness", rules, SEVEN, "d.events_*", since=SEVEN).problems
    assert gate("freshness", rules, SEVEN, "d.events_*", since=since, wait=Wait(SEVEN)).problems


def test_naming_a_table_makes_its_absence_an_error_but_not_its_emptiness(scene):
    write(scene, "empty", "2026-06-10 03:00", rows=0)
    rules = policy({"tables": "*", "severity": "warn"})
    found = gate("presence", rules, SEVEN, "d.empty", "d.missing").problems
    assert {f.ref.table: f.severity for f in found} == {"empty": "warn", "missing": "error"}


def test_a_schema_gate_on_one_period_needs_no_history(scene):
    write(scene, "events_20260609", "2026-06-10 03:00", schema={"id": "INT64"})
    result = gate("schema", policy(), SEVEN, "d.events_*", partition=PeriodAsked.parse("yesterday"))
    assert [f.status for f in result.findings if f.check == "schema"] == [Status.LEARNING]


def test_one_failed_query_of_partitions_costs_only_its_own_tables(scene, sandbox, monkeypatch):
    monkeypatch.setattr(doubts, "TABLES_PER_QUERY", 1)
    write(scene, "a", "2026-06-10 03:00")
    write(scene, "b", "2026-06-10 03:00")
    sandbox.inject("denied", match="INFORMATION_SCHEMA.PARTITIONS")
    rules = policy({"tables": "*", "freshness": {"max_age": "6h"}})
    findings = gate("freshness", rules, SEVEN, "d.a", "d.b").findings
    assert ["may have been only an edit" in f.message for f in findings] == [True, False]
