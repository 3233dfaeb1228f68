"""Apprise, with real HTTP and real SMTP on loopback."""

import email
import email.policy
import logging
import socket
import sys

import pytest
from aiosmtpd.controller import Controller
from apprise.plugins import pagerduty

from airflow_bqmeta.destinations.apprise_services import services
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.findings import Cause
from tests.destinations.scripted import HOSTILE, finding

RUNBOOK = "https://wiki.example.com/orders"


def ok(name="d.t", **more):
    return finding(name, "ok", **more)


@pytest.fixture
def chat_url(slack):
    return slack.json_url.replace("http", "json")


@pytest.fixture
def pages(team, slack, monkeypatch):
    """Apprise has no setting for PagerDuty's host, so its table of hosts is pointed at loopback."""
    for region in pagerduty.PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, region, slack.json_url)
    team.destinations = services("pagerduty://routingsecret@apisecret", "here")
    return lambda: [(body["event_action"], body["dedup_key"]) for body in slack.json_posts]


@pytest.fixture
def mailbox():
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    box = Mailbox()
    box.url = f"mailto://127.0.0.1:{port}?from=bqmeta@example.com&to=team@example.com"
    server = Controller(box, hostname="127.0.0.1", port=port)
    server.start()
    yield box
    server.stop()


def test_an_alert_and_its_ending_come_by_mail(team, mailbox):
    team.destinations = services(mailbox.url, "here")
    team.run(finding(message="added 4 rows <b>&", owner="Ops team", runbook=RUNBOOK))
    team.run(ok())
    alert, ending = mailbox
    assert alert["Subject"] == "🚨 BigQuery: 1 table failing" and "recovered" in ending["Subject"]
    text = alert.get_body(("plain",)).get_content()
    assert "d.t added 4 rows ‹b›&" in text and f"Owner: Ops team · Runbook: {RUNBOOK}" in text
    assert "bqmeta mute p.d.t --for 2d --reason 'why' --policy default" in text


def test_a_users_text_can_mention_nobody_and_hide_no_link(team, slack, chat_url):
    team.destinations = services(chat_url, "here")
    team.run(finding("d.events_*", message=f"{HOSTILE} <users/all> [click](https://example.test)"))
    [body] = slack.json_posts
    assert "d.events_* " in body["message"] and "users/all" in body["message"]
    assert "<" not in body["message"] and "](" not in body["message"]


def test_each_service_is_owed_its_own_news_and_no_secret_is_said(
    team, slack, chat_url, mailbox, caplog
):
    caplog.set_level(logging.DEBUG)
    team.destinations = services(f"{chat_url}, {mailbox.url}", "here")
    slack.inject(500, times=None)
    team.run(finding())
    assert "JSON did not take the message" in team.delivery.error and "500" in team.delivery.error
    said = team.delivery.error + str(team.log.latest)
    slack.clear_faults()
    team.run(finding())
    assert (len(slack.json_posts), len(mailbox)) == (1, 1)
    assert "sandbox-secret" not in said + caplog.text


@pytest.mark.parametrize(("longest", "is_one"), [(160, True), (1000, False)])
def test_a_long_digest_is_one_text_message_but_whole_in_a_chat(
    team, slack, chat_url, monkeypatch, longest, is_one
):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", longest)
    team.destinations = services(chat_url, "here")
    team.run(*(finding(f"d{n}.t", message="added 4 rows " * 20) for n in range(6)))
    assert (len(slack.json_posts) == 1) == is_one
    assert "6 tables failing" in slack.json_posts[0]["title"]


def test_a_log_of_better_stack_is_no_paging_service():
    [log] = services("betterstack://sourcetoken@127.0.0.1", "here")
    assert log.address(None).startswith("apprise-betterstack")


def test_a_pager_gets_errors_only_and_a_resolve_for_each(team, slack, pages):
    warning = finding("d.w", severity="warn")
    team.run(finding("d.a", runbook=RUNBOOK), finding("d.b"), warning)
    team.run(finding("d.a"), finding("d.b"), warning, hours=24)
    team.run(ok("d.a"), finding("d.b"), ok("d.w"))
    (_, a), (_, b), last = pages()
    assert a != b and last == ("resolve", a)
    assert slack.json_posts[0]["payload"]["summary"] == f"p.d.a added 4 rows Runbook: {RUNBOOK}"
    assert slack.json_posts[0]["routing_key"] == "routingsecret"


def test_a_page_is_resolved_after_an_outage_and_when_another_check_took_it_over(team, slack, pages):
    late = {"cause": Cause.STALLED}
    team.run(finding(**late))
    team.run(finding(status="skipped", **late), finding(check="freshness", **late))
    slack.inject(500, times=None)
    team.run(ok(), ok(check="freshness"))
    slack.clear_faults()
    team.run(ok(), ok(check="freshness"), hours=60 * 24)
    (_, key), last = pages()
    assert last == ("resolve", key)


def test_the_page_of_a_table_that_is_dropped_gives_way_to_that(team, pages):
    team.run(finding())
    team.run(finding(check="presence", cause=Cause.GONE))
    (_, first), (action, _), last = pages()
    assert action == "trigger" and last == ("resolve", first)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("nosuch://very-secret@example.com", "cannot read URL number 1"),
        ("json://127.0.0.1 tgram://very-secret", "cannot read URL number 2"),
        ("very-secret", "cannot read URL number 1"),
        ("opsgenie://very-secret", "cannot end a page in Opsgenie"),
        ("betterstack://very0secret0token/ops@example.com", "cannot end a page in Better Stack"),
    ],
)
def test_a_bad_url_exits_2_and_is_not_echoed(cli, monkeypatch, caplog, url, words):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("BQMETA_APPRISE_URL", url)
    cli.policy()
    result = cli("run")
    assert result.exit_code == 2 and words in result.stderr
    assert "very-secret" not in result.output + caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "pagerduty://a@b",
        "pagertree://int_abcdefghijk",
        "signl4://abcdefgh",
        "teampager://0123456789/tpwh_abcdefgh",
        "ilert://il1api0123456789abcdef",
        "goalerts://127.0.0.1/0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f",
        "victorops://route@0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f",
    ],
)
def test_each_paging_service_takes_a_key_and_both_actions(url, monkeypatch):
    sent = []

    def note(apprise, *arguments, **options):
        sent.extend(service.url() for service in apprise)
        return True

    monkeypatch.setattr("apprise.Apprise.notify", note)
    [pager] = services(url, "here")
    [send] = pager.test_messages("hello", []).values()
    send()
    opened, ended = sent
    assert "bqmeta-test" in opened and "bqmeta-test" in ended and opened != ended


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(InputError, match=r"\[apprise\]"):
        services("json://127.0.0.1", "here")
