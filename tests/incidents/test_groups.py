"""One cause is one urgent message, with one ending. A scripted team's first run is at 01:00."""

import re
from dataclasses import replace

import pytest

from airflow_bqmeta._sandbox.slack import pings
from airflow_bqmeta.destinations.json_webhook import JsonWebhook
from airflow_bqmeta.incidents.events import Event, subject_of
from airflow_bqmeta.incidents.rules import rule_of
from airflow_bqmeta.model.findings import Cause, Origin
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.store.earlier_events import translated
from benchmarks.alert_faults import POLICY, START
from tests.destinations.scripted import bot, finding
from tests.destinations.test_apprise import pages  # noqa: F401

STOP = Origin("crm's loader", 1_000_000, "The loader of crm stopped after Tue 08:19", True)


def late(name, origin=STOP, **more):
    return finding(name, check="freshness", cause=Cause.STALLED, origins=(origin,), **more)


def fresh(*names):
    return [finding(name, "ok", check="freshness") for name in names]


def mart(name="marts.m", cause=Cause.SHORT, **more):
    return finding(name, cause=cause, context={"upstream": "p.crm.a"}, **more)


def test_later_members_wait_for_the_daily_message_and_the_group_has_one_ending(team):
    text = team.run(late("crm.a"), late("crm.b"))
    assert text.splitlines()[1] == "The loader of crm stopped after Tue 08:19. 2 tables are late."
    assert text.startswith("🚨") and "bqmeta mute 'p.crm.*' --for 2d --only freshness" in text
    failing = late("crm.a"), late("crm.b"), late("crm.c"), mart()
    assert team.run(*failing) == "" and team.delivery.has_told(failing)
    daily = team.run(*failing, hours=7)
    assert "🚨" not in daily and len(re.findall("^🔴", daily, re.MULTILINE)) == 1
    assert "crm.b, crm.c" in daily and "marts.m" in daily
    assert team.run(*fresh("crm.a", "crm.b", "crm.c"), mart()) == ""
    ending = team.run(finding("marts.m", "ok"))
    assert ending.startswith("✅ BigQuery: 4 recovered") and ending.count("✅") == 2
    assert team.run(hours=30) == ""


def test_the_daily_message_says_which_members_have_ended_and_repeats_no_statement(team):
    recovery = {"upstream": "p.crm.a", "recovery": {"statement": "CREATE TABLE x"}}
    team.run(late("crm.a"), mart())
    text = team.run(*fresh("crm.a"), replace(mart(), context=recovery), hours=9)
    assert "Ended so far: crm.a" in text and "CREATE TABLE" not in text


def test_with_a_token_they_go_in_its_thread(team, slack):
    team.destinations = [bot(slack)]
    team.run(late("crm.a"))
    [first] = team.posted
    text = team.run(late("crm.a"), late("crm.b"))
    assert "crm.b" in text and "🚨" not in text
    assert [message.thread_ts for message in team.posted] == [first.ts]
    assert team.run(*fresh("crm.a"), late("crm.b")) == ""
    assert "2 recovered" in team.run(*fresh("crm.a", "crm.b"))
    assert [message.thread_ts for message in team.posted] == [first.ts]


def test_it_is_urgent_again_only_when_it_becomes_graver(team):
    steps = [
        (mart(), False),
        (mart(cause=Cause.TRUNCATED), True),
        (mart("marts.n", Cause.TRUNCATED), False),
        (mart(cause=Cause.TRUNCATED, is_emptied=True), True),
        (mart("marts.o", Cause.GONE), True),
    ]
    team.run(late("crm.a"))
    failing = {}
    for new, is_urgent in steps:
        failing[new.ref] = new
        assert team.run(late("crm.a"), *failing.values()).startswith("🚨") == is_urgent


@pytest.mark.parametrize(
    "second",
    [
        late("crm.b", STOP._replace(at=STOP.at + 6 * 86_400)),
        late("shop.a", STOP._replace(name="another loader")),
        finding("crm.a", cause=Cause.SHORT),
        finding("marts.m", cause=Cause.SHORT),
    ],
)
def test_an_unrelated_fault_during_an_open_group_is_urgent(team, second):
    team.run(late("crm.a"))
    assert team.run(late("crm.a"), second).startswith("🚨")


def test_a_members_warning_that_becomes_an_error_of_its_own_is_urgent(team):
    team.run(late("crm.a"), mart(severity="warn"))
    assert team.run(late("crm.a"), finding("marts.m", cause=Cause.SHORT)).startswith("🚨")


def test_faults_that_began_days_apart_are_not_said_to_have_one_cause(team):
    old = [late(f"crm.t{n}") for n in range(5)]
    new = [late(f"shop.t{n}", Origin("shop's loader", 1, "", True)) for n in range(5)]
    team.run(*old)
    team.run(*old, *new, hours=6 * 24)
    text = team.run(*old, *new, hours=24)
    assert "at once" not in text and len(re.findall("^🔴", text, re.MULTILINE)) == 2


def test_it_starts_with_what_reaches_most(team):
    source = finding("z.source", cause=Cause.SHORT, context={"exposure_count": 1})
    wide = finding("m.wide", cause=Cause.SHORT, context={"table_count": 30})
    text = team.run(finding("a.own", cause=Cause.GONE), wide, source)
    assert "Start with z.source" in text
    assert re.findall(r"^🔴 (\S+)", text, re.MULTILINE) == ["z.source", "m.wide", "a.own"]


def test_muting_a_cause_quiets_what_it_explains_but_no_graver_fault(team):
    team.run(late("crm.a"))
    team.mute("crm.a", hours=100)
    marts = [mart(f"marts.m{n}", owner="U111") for n in range(3)]
    assert team.run(late("crm.a"), *marts, hours=24) == ""
    assert team.state.unmuted(marts) == []
    text = team.run(late("crm.a"), *marts[1:], mart("marts.m0", Cause.TRUNCATED))
    assert text.startswith("🚨 BigQuery: 1 table failing") and pings(team.posted[0]) == set()


def test_a_paging_service_gets_one_event_for_a_group_and_one_resolve(team, slack, pages):  # noqa: F811
    team.run(late("crm.a"), late("crm.b"))
    team.run(late("crm.a"), late("crm.b"), late("crm.c"))
    team.run(*fresh("crm.a", "crm.b"), late("crm.c"))
    [(action, key)] = pages()
    assert action == "trigger" and "The loader of crm" in slack.json_posts[0]["payload"]["summary"]
    team.run(*fresh("crm.c"))
    assert pages()[1:] == [("resolve", key)]


def test_a_program_gets_each_incident_with_its_group(team, slack):
    team.destinations = [JsonWebhook(slack.json_url)]
    team.run(late("crm.a"), late("crm.b"))
    team.run(*fresh("crm.a"), late("crm.b"), late("crm.c"))
    team.run(*fresh("crm.b", "crm.c"))
    groups = [group for body in slack.json_posts for group in body["groups"]]
    assert [(own["urgent"], own["open"]) for own in groups] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert groups[0]["cause"] == STOP.words and groups[0]["tables"] == ["p.crm.a", "p.crm.b"]
    incidents = [own for body in slack.json_posts for own in body["opened"] + body["resolved"]]
    assert len(incidents) == 6 and {own["group"] for own in incidents} == {groups[0]["group"]}


def test_versions_that_two_files_stored_become_one_incident_with_no_repeat(team):
    ref = TableRef("p", "d", "t")
    stored = {"ref": [*ref], "check": "growth", "status": "fail", "severity": "error", "gravity": 3}
    stored |= {"message": "m", "opened_at": str(START), "seen_at": str(START)}
    for source, address in (((), "slack:laptop"), (("other",), team.address)):
        basis = [rule_of(POLICY, ref, "growth").id if source else "stricter", ""]
        detail = stored | {"told": {address: str(START)}, "basis": basis, "sources": ["x"]}
        subject = subject_of("incident", str(ref), "growth", *source)
        team.log.append([translated(Event(START, "notified", subject, "t", detail=detail), "x")])
    assert team.run(finding()) == "" and len(team.state.incidents) == 1
    assert "d.t recovered" in team.run(finding(status="ok"))
    assert team.run(hours=72) == "" and team.state.incidents == []
