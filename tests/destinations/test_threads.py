"""With a bot token, endings go in threads, and news follows a rule's channel."""

import pytest

from airflow_bqmeta._sandbox.slack import pings, render
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.model.findings import Cause
from tests.destinations.scripted import bot, finding


@pytest.fixture(autouse=True)
def with_a_bot(team, slack):
    team.destinations = [bot(slack)]


def ok(name="d.t", **more):
    return finding(name, "ok", **more)


def test_an_ending_goes_in_the_thread_and_updates_the_first_message(team):
    team.run(finding("d.a"), finding("d.b"))
    [first] = team.posted
    assert "d.a recovered" in team.run(ok("d.a"), finding("d.b"))
    assert [message.thread_ts for message in team.posted] == [first.ts]
    text = render(first)
    assert "Update: d.a recovered" in text and "✅ d.a added" in text and "🔴 d.b added" in text
    team.run(ok("d.a"), ok("d.b", cause=Cause.NOT_REPAIRED))
    text = render(first)
    assert text.startswith("⚪ Ended.") and "d.a recovered, d.b is not repaired" in text
    assert "🔴" not in text and "bqmeta mute" not in text and team.state.posts == {}


def test_the_last_reminder_is_updated_too_and_a_new_failure_stays_in_the_channel(team):
    team.run(finding())
    team.run(finding(), hours=9)
    team.run(ok(), finding("d.new"))
    first, reminder, new, reply = team.slack.messages
    assert "Ended." in render(first) and "Ended." in render(reminder)
    assert (new.thread_ts, reply.thread_ts) == (None, first.ts) and "d.t" not in render(new)


def test_an_update_that_fails_is_tried_by_the_next_run(team, slack):
    team.run(finding())
    slack.inject(500, times=None, match="chat.update")
    assert team.run(ok()) == "" and team.delivery.error
    slack.clear_faults()
    assert "recovered" in team.run(ok()) and "Ended." in render(slack.messages[0])


def test_the_ending_of_a_message_that_was_deleted_is_still_told(team, slack):
    team.run(finding())
    slack.messages.clear()
    assert "recovered" in team.run(ok()) and not team.delivery.error


@pytest.mark.parametrize("corrected", ["#ops", None])
@pytest.mark.parametrize("status", ["fail", "ok"])
def test_what_a_mistyped_channel_is_owed_follows_the_rule(team, slack, corrected, status):
    slack.inject("channel_not_found", times=None, match="#opps")
    team.run(finding(channel="#opps"))
    assert "added 4 rows" in team.run(finding(status=status, channel=corrected), hours=40 * 24)
    assert [m.channel for m in team.posted] == [corrected or "#data"] and not team.delivery.error
    assert team.run(finding(status=status, channel=corrected)) == ""


@pytest.mark.parametrize("is_archived", [False, True])
def test_a_former_channel_hears_the_ending_if_it_can(team, slack, is_archived):
    team.run(finding(channel="#old"))
    team.run(finding(channel="#new"))
    if is_archived:
        slack.inject("channel_not_found", times=None, match="#old")
    team.run(ok(channel="#new"))
    assert [m.channel for m in team.posted] == ["#new", "#old"][: 2 - is_archived]
    assert not team.delivery.error and team.state.remembered.popitem()[1].addresses == []


def test_a_renewed_token_repeats_nothing(team, slack, monkeypatch):
    team.run(finding())
    monkeypatch.setattr(slack, "token", "xoxb-sandbox-renewed")
    team.destinations = [bot(slack)]
    assert team.run(finding()) == ""


def test_another_teams_cause_leaves_a_channel_its_own_figures_and_commands(team):
    mart = finding("mart.m", message="added 7 rows", channel="#bi", context={"upstream": "p.raw.o"})
    team.run(finding("raw.o", channel="#eng", owner="U111"), mart)
    [message] = [m for m in team.posted if m.channel == "#bi"]
    text = render(message)
    assert "mart.m added 7 rows" in text and "Likely cause: raw.o" in text
    assert "mute p.mart.m " in text and "mute p.raw" not in text and not pings(message)


def test_forty_owners_of_three_thousand_tables_are_each_mentioned_once(team, slack):
    team.destinations = [Slack.connect(slack.webhook_url)]
    text = team.run(*(finding(f"d{n % 60}.t{n}", owner=f"U{n % 40:08}") for n in range(3000)))
    assert len(pings(team.posted[0])) == 40 and text.count("@U") == 40
