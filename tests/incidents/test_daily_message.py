"""What waits for the daily message. A scripted team's first run is at 01:00 UTC."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.incidents.daily import last_summary_time
from airflow_bqmeta.incidents.mutes import maintenance_mutes
from airflow_bqmeta.model.findings import Grade
from tests.builders import policy, utc
from tests.destinations.scripted import finding


def unusual(name="d.t", **more):
    return finding(name, severity="warn", **{"grade": Grade.UNUSUAL, **more})


def hours_with_a_message(team, *findings, runs=24):
    return [team.now.hour for _ in range(runs) if team.run(*findings)]


def test_the_unusual_waits_and_no_empty_message_is_sent(team):
    assert hours_with_a_message(team, runs=12) == []
    assert team.run(unusual()) == "" and team.delivery.has_told([unusual()])
    assert hours_with_a_message(team, unusual()) == [9]


def test_what_the_first_run_after_the_hour_finds_is_in_its_message(team):
    team.run(hours=8)
    assert "daily summary: 1 warning" in team.run(unusual(), hours=1.2)
    assert team.run(unusual(), unusual("d.u")) == ""


def test_one_message_holds_reminders_what_waited_and_what_passed_meanwhile(team):
    team.run(hours=10)
    team.run(finding("d.open"), unusual("d.odd"), unusual("d.brief", message="was a bit low"))
    now = finding("d.open"), unusual("d.odd"), finding("d.brief", "ok")
    assert hours_with_a_message(team, *now, runs=22) == [9]
    text = team.slack.render(team.slack.messages[-1])
    assert "2 warnings, 1 still open" in text and "Ended" not in text
    assert "🟡 d.brief was a bit low (growth · seen Mon 1 Jun 11:00; it recovered)" in text
    assert text.index("🔴 d.open") < text.index("🟡 d.odd")


def test_what_was_told_since_the_hour_is_left_out(team, slack):
    team.run(hours=10)
    team.run(unusual("d.odd"))
    slack.inject(404)
    team.run(unusual("d.odd"), hours=22)
    text = team.run(unusual("d.odd"), finding("d.new"))
    assert "d.odd" in text and "d.new" in text
    assert hours_with_a_message(team, unusual("d.odd"), finding("d.new"), runs=20) == []


@pytest.mark.parametrize("severity", ["error", "warn"])
def test_the_unusual_is_told_at_once_when_it_becomes_sure(team, severity):
    team.run(unusual())
    assert "now worse" in team.run(finding(severity=severity))


def test_a_rules_warning_does_not_wait(team):
    team.run()
    assert "1 warning" in team.run(unusual(grade=Grade.EARLY_WARNING))


@pytest.mark.parametrize(("notify", "hours"), [("now", [2, 9]), ("daily", [9]), ("never", [])])
@pytest.mark.parametrize("make", [finding, unusual])
def test_notify_overrides_the_default(team, make, notify, hours):
    team.run()
    assert hours_with_a_message(team, make(notify=notify), runs=12) == hours
    assert team.delivery.has_told([finding()])


ZONES = st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Tokyo"])
MOMENTS = st.integers(0, 365 * 48).map(
    lambda n: utc("2026-01-01 00:00") + timedelta(minutes=30 * n)
)


@given(ZONES, MOMENTS, st.sampled_from(["00:00", "02:30", "09:00", "23:59"]))
def test_a_daily_message_falls_due_once_in_every_day(zone, now, clock):
    rules = policy(timezone=zone, summary_at=clock)
    due = last_summary_time(rules, now)
    assert timedelta() <= now - due <= timedelta(hours=25)
    assert last_summary_time(rules, due) == due


@given(ZONES, MOMENTS)
def test_a_maintenance_window_follows_the_wall_clock(zone, now):
    window = {"tables": "d.*", "days": ["sun"], "from": "00:00", "until": "12:00"}
    rules = policy(timezone=zone, maintenance=[window])
    local = rules.calendar.local(now)
    assert bool([*maintenance_mutes(rules, now)]) == (local.weekday() == 6 and local.hour < 12)
