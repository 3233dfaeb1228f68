from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from airflow_bqmeta.destinations.json_webhook import JsonWebhook
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.loading import load_state
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.store.earlier_events import translated
from benchmarks.alert_faults import POLICY, START, Killed, simulate
from tests.destinations.scripted import bot, finding

STALLED = {"cause": Cause.STALLED}


def ok(name="d.t", **more):
    return finding(name, "ok", **more)


def test_thirty_failing_runs_and_a_recovery_are_three_messages(team):
    said = [team.run(finding()) for _ in range(30)] + [team.run(ok()), team.run(ok())]
    assert [hour for hour, text in enumerate(said) if text] == [0, 8, 30]  # 8 is at 09:00
    assert "1 table failing" in said[0]
    assert "daily summary: 1 still open" in said[8] and "for 8h" in said[8]
    assert "d.t recovered" in said[30] and "after 30h" in said[30]


def test_a_daily_run_that_starts_seconds_early_still_reminds(team):
    team.run(finding())
    assert "still open" in team.run(finding(), hours=23.99)


def test_a_channel_gets_one_reminder_a_day_however_many_are_open(team):
    failing = []
    for number in range(5):
        failing.append(finding(f"d.t{number}"))
        team.run(*failing)
    said = [text for _ in range(48) if (text := team.run(*failing))]
    assert len(said) == 2 and all("5 still open" in text for text in said)


@pytest.mark.parametrize("status", ["unknown", "learning"])
def test_only_a_verdict_is_a_recovery(team, status):
    team.run(finding())
    assert team.run(finding(status=status)) == ""
    assert team.run(finding()) == ""
    assert "recovered" in team.run(ok())


def test_a_week_of_learning_retires_an_incident(team):
    team.run(finding())
    text = team.run(finding(status="learning", message="needs 3 more days"), hours=7 * 24)
    assert "no longer checked" in text and "needs 3 more days" in text


def test_getting_worse_is_news(team):
    team.run(finding(status="unknown"))
    assert "1 table failing" in team.run(finding())


def test_what_was_only_unknown_does_not_recover(team):
    team.run(finding(status="unknown"))
    text = team.run(ok())
    assert "can be checked again" in text and "recovered" not in text


def test_a_new_level_is_no_recovery(team):
    team.run(finding())
    text = team.run(ok(message="4,000 a day is now normal", cause=Cause.NEW_LEVEL))
    assert "new level" in text and "4,000 a day" in text and "recovered" not in text


def test_an_accepted_table_that_learns_anew_says_who_accepted_it_and_why(team):
    team.run(finding(check="freshness"))
    team.log.append([team.state.accept(TableRef("p", "d", "t"), "retired", "me")])
    text = team.run(finding(status="learning", check="freshness"))
    assert "d.t was accepted by me: retired" in text and "new level" not in text


def test_a_stall_that_passes_to_freshness_is_one_fault(team):
    team.run(finding(**STALLED), ok(check="freshness"))
    handed = finding(status="skipped", **STALLED), finding(check="freshness", **STALLED)
    assert team.run(*handed) == ""
    assert [incident.check for incident in team.state.incidents] == ["freshness"]
    text = team.run(ok(), ok(check="freshness"))
    assert text.count("d.t recovered") == 1 and "after 2h" in text


def test_a_stall_after_a_short_load_is_a_second_fault(team):
    team.run(finding(cause=Cause.SHORT))
    text = team.run(finding(status="skipped", **STALLED), finding(check="freshness", **STALLED))
    assert "1 table failing" in text and "recovered" not in text


@pytest.mark.parametrize("gone", ["d.t", "d.*"])
def test_a_failing_table_that_is_dropped_is_only_said_to_be_gone(team, gone):
    team.run(finding())
    text = team.run(finding(gone, check="presence", cause=Cause.GONE))
    assert "failing" in text and "recovered" not in text and "no longer" not in text
    assert [incident.check for incident in team.state.incidents] == ["presence"]


def test_a_dataset_that_is_back_has_recovered(team):
    team.run(finding("d.*", check="presence", cause=Cause.GONE))
    assert "d.* recovered" in team.run(ok(check="presence"))


def schema_change(message="column a was dropped"):
    found = finding(check="schema", severity="warn", message=message)
    found.faults = tuple(message.split("; "))
    return found


def test_each_change_of_schema_is_said_once_and_never_recovers(team):
    both = "column a was dropped; column b was dropped"
    assert "1 warning" in team.run(schema_change())
    assert "column b" in team.run(schema_change(both))
    assert team.run(schema_change("column b was dropped"), hours=24) == ""
    assert team.run(ok(check="schema")) == "" and team.state.incidents == []


def test_a_notice_that_lapsed_while_slack_was_down_is_still_told(team, slack):
    slack.inject(404)
    team.run(schema_change(), finding(check="expiry", message="expires soon"))
    text = team.run(ok(check="schema"), hours=24)
    assert "column a was dropped" in text and "expires soon" in text and "recovered" not in text


def test_an_incident_keeps_its_findings_context(team):
    team.run(finding(context={"upstream": "p.raw.orders"}))
    assert team.state.incidents[0].last_finding().context == {"upstream": "p.raw.orders"}


def test_another_projects_incident_is_left_to_its_own_runs_for_a_week(team):
    theirs = Incident.of(finding("q.d.t"), team.now).delivered(team.address, team.now)
    team.log.append([team.state.record(EventKind.NOTIFIED, theirs)])
    assert team.run(hours=25) == ""
    assert "d.t is no longer checked" in team.run(hours=6 * 24)


def test_a_check_that_is_switched_off_is_no_recovery(team):
    team.run(finding())
    text = team.run()
    assert "no longer checked" in text and "recovered" not in text


@pytest.mark.parametrize(
    "blindness",
    [("d.*", "access"), ("p.*.*", "access"), ("d.*", "growth"), ("bqmeta.snapshots", "history")],
)
def test_what_could_not_be_seen_stays_open(team, blindness):
    name, check = blindness
    team.run(finding())
    assert "d.t" not in team.run(finding(name, "unknown", check))
    assert "last checked Mon 1 Jun 01:00" in team.run(finding(name, "unknown", check), hours=24)
    text = team.run(finding())
    assert "can be checked again" in text and "failing" not in text.splitlines()[0]


def test_a_flapping_table_posts_twice_a_day(team):
    said = [team.run(ok() if hour % 2 else finding()) for hour in range(48)]
    assert [hour for hour, text in enumerate(said) if text] == [0, 1, 2, 3, 28, 29]
    assert "on and off" in said[3] and "times in a day" in said[28]


def flap_twice(team, **how):
    for _ in range(2):
        team.run(finding(**how))
        team.run(ok())


def test_a_held_relapse_is_posted_once_it_lasts(team):
    flap_twice(team)
    assert team.run(finding()) == ""
    assert team.delivery.has_told([finding()])
    assert [bool(team.run(finding())) for _ in range(3)] == [False, False, True]


def test_flapping_sight_does_not_hold_back_a_real_failure(team):
    flap_twice(team, status="unknown")
    assert "1 table failing" in team.run(finding())


def test_a_failure_that_passed_while_slack_was_down_is_still_told(team, slack):
    slack.inject(500, times=None)
    team.run(finding(message="lost half its rows"))
    assert not team.delivery.has_told([finding()])
    slack.clear_faults()
    text = team.run(ok())
    assert "recovered" in text and "lost half its rows" in text


def test_a_relapse_after_an_unrecorded_recovery_is_told(team):
    team.run(finding())
    team.log.steps_to_live = 2
    with pytest.raises(Killed):
        team.run(ok())
    assert "recovered" in team.slack.messages[-1].text
    team.log.steps_to_live = None
    assert "1 table failing" in team.run(finding())


def test_a_recovery_waits_until_it_can_be_recorded(team):
    team.run(finding())
    team.log.fault = "unwritable"
    assert team.run(ok()) == ""
    team.log.fault = None
    assert "recovered" in team.run(ok())


def test_a_broken_webhook_does_not_make_slack_repeat(team, slack):
    team.destinations = [Slack.connect(slack.webhook_url), JsonWebhook(slack.json_url)]
    slack.inject(500, times=None, match="/json/")
    assert team.run(finding()) and team.delivery.error
    assert team.run(finding()) == "" and team.delivery.error
    slack.clear_faults()
    assert team.run(finding()) == "" and not team.delivery.error
    assert [len(body["opened"]) for body in slack.json_posts] == [1]


def test_only_the_first_destination_counts_as_the_team_being_told(team, slack):
    team.destinations = [Slack.connect(slack.webhook_url), JsonWebhook(slack.json_url)]
    slack.inject(404, match="/services/")
    team.run(finding())
    assert slack.json_posts and not team.delivery.has_told([finding()])
    team.destinations = []
    team.run(finding(), finding("d.u"))
    assert team.delivery.has_told([finding()]) and not team.delivery.has_told([finding("d.u")])


def test_one_bad_channel_does_not_stop_the_others(team, slack):
    team.destinations = [bot(slack)]
    findings = finding("a.t", channel="#a"), finding("b.t", channel="#b"), finding(channel="data")
    slack.inject("channel_not_found", match="#a")
    team.run(*findings)
    assert [message.channel for message in team.posted] == ["#data", "#b"]
    assert "#a: channel_not_found" in team.delivery.error
    team.run(*findings)
    assert [message.channel for message in team.posted] == ["#a"]


def test_a_webhook_takes_every_channels_news_in_one_message(team):
    team.run(finding("a.t", channel="#a"), finding("b.t", channel="#b"))
    assert len(team.posted) == 1


def test_a_mute_holds_the_opening_until_it_ends(team):
    team.mute("d.*", hours=3)
    assert [bool(team.run(finding())) for _ in range(4)] == [False, False, True, False]


def test_what_comes_and_goes_under_a_mute_is_never_posted(team):
    team.mute("d.t", hours=5)
    assert team.run(finding()) + team.run(ok()) + team.run(ok(), hours=9) == ""


def test_a_mute_stops_reminders(team):
    team.run(finding())
    team.mute("re:d\\..*", hours=48)
    assert team.run(finding(), hours=30) == ""
    assert "still open" in team.run(finding(), hours=30)


def test_what_passed_before_a_channel_was_set_is_not_posted(team, slack):
    team.destinations = []
    team.run(finding(), finding("d.u"))
    team.run(ok(), finding("d.u"))
    team.destinations = [Slack.connect(slack.webhook_url)]
    text = team.run(ok(), finding("d.u"))
    assert "d.u" in text and "d.t" not in text


def test_events_at_one_instant_keep_their_order():
    ledger = AlertState(START, POLICY)
    mute = Mute(Pattern("d.t"), START + timedelta(1), "why", "me")
    first = ledger.mute(mute)
    [second] = ledger.unmute([replace(mute, subject=first.subject_id)], "me")
    later = load_state([second], START, POLICY)
    assert first.at < second.at < later.mute(mute).at


def test_format_1_is_read_and_nonsense_is_passed_over():
    stored = {
        "ref": ["example.com:shop", "d", "受注-明細"],
        "check": "growth",
        "status": "fail",
        "severity": "error",
        "message": "added 4 rows",
        "opened_at": "2026-06-01T00:00:00Z",
        "seen_at": "2026-06-01T00:00:00Z",
        "cause": "a later version's",
        "gravity": 3,
        "told": {"slack": "2026-06-01T00:00:00Z"},
        "a later version's key": 1,
    }
    events = [
        Event(START, "notified", "a", "t", detail=stored),
        Event(START, "opened", "b", "t", detail={"ref": 1}),
        Event(START, "muted", "c", "re:(", expires_at=START + timedelta(1)),
        Event(START, "accepted", "d", "no dots"),
    ]
    ledger = load_state((translated(event, "default") for event in events), START, POLICY)
    [incident] = ledger.incidents
    assert incident.told["slack"].at == START and incident.last_finding().cause is None
    assert (ledger.mutes, ledger.accepted) == ([], {})


def test_an_ended_incident_expires_and_an_open_one_does_not():
    ledger, incident = AlertState(START, POLICY), Incident.of(finding(), START)
    assert ledger.record(EventKind.OPENED, incident).expires_at is None
    ended = replace(incident, resolved_at=START)
    assert ledger.record(EventKind.RESOLVED, ended).expires_at == START + timedelta(days=1)


@pytest.mark.slow
def test_a_thousand_runs_with_faults_and_kills_lose_no_alert(slack):
    score = simulate(slack, runs=1000, seed=1)
    assert score["runs with fault: kill"] > 50 and score["failures"] > 300
    assert (score["lost"], score["misled"]) == (0, 0)
    faulty = sum(n for name, n in score.items() if name.startswith("runs with"))
    assert sum(n for name, n in score.items() if name.startswith("repeats")) <= faulty


def test_the_simulation_notices_a_lost_alert(slack, monkeypatch):
    send = Slack.send

    def send_and_hope(*arguments):
        with suppress(ServiceError):
            send(*arguments)
        return ()

    monkeypatch.setattr(Slack, "send", send_and_hope)
    score = simulate(slack, runs=300, seed=1)
    assert score["lost"] and score["misled"]


def test_an_incident_is_read_after_a_loader_respelled_its_times_and_added_nulls():
    stored = dict(
        AlertState(START, POLICY).record(EventKind.OPENED, Incident.of(finding(), START)).detail
    )
    at = f"{START:%Y-%m-%d %H:%M:%S}+00"
    stored |= {"opened_at": at, "flaps": None, "told": {"slack": {"at": at}, "webhook": None}}
    ledger = load_state([Event(START, "notified", "a", "t", detail=stored)], START, POLICY)
    assert [(i.opened_at, i.told["slack"].at) for i in ledger.incidents] == [(START, START)]
