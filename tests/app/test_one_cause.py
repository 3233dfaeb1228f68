"""Groups, accepts and the record, through the CLI, the sandbox and the Slack stand-in."""

import random
from datetime import timedelta

import pytest

from airflow_bqmeta.app.page_reading import Action, act
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.model.errors import InputError
from tests.builders import LONG_AGO, policy, utc

STOP, HOUR, DAY = utc("2026-06-09 08:30"), timedelta(hours=1), timedelta(days=1)
CHANGES_A_SYNC = {"task": 40, "lead": 20, "contact": 9, "account": 2, "user": 0.5, "campaign": 0.2}


@pytest.fixture(autouse=True)
def webhook(cli, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    cli.policy()


@pytest.fixture
def connector(cli, scene):
    """It syncs six tables every two hours, and skips those whose source has not changed."""
    rng, tables = random.Random(3), dict.fromkeys(CHANGES_A_SYNC, (50_000, LONG_AGO))
    waiting = dict.fromkeys(CHANGES_A_SYNC, 0)

    def sync(at, is_up=True):
        for n, (name, mean) in enumerate(CHANGES_A_SYNC.items()):
            waiting[name] += sum(rng.random() < mean / 100 for _ in range(100))
            if is_up and waiting[name]:
                tables[name] = tables[name][0] + waiting[name], at - HOUR / 4 + n * HOUR / 100
                waiting[name] = 0

    def run(at, is_up=True):
        sync(at, is_up)
        for name, (rows, written) in tables.items():
            scene.table(f"p.crm.{name}", rows, written, LONG_AGO)
        cli("run", now=at)

    lines = ["snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"]
    for at in (STOP - 2 * back * HOUR for back in range(28 * 12, 0, -1)):
        sync(at)
        lines += (f"{at},crm,{name},{LONG_AGO},{w},{rows}" for name, (rows, w) in tables.items())
    (cli.folder / "past.csv").write_text("\n".join(lines))
    cli("history", "import", "past.csv")
    run(STOP)
    return run


def test_a_connector_that_stops_for_30_hours_is_one_urgent_message_and_one_ending(
    connector, cli, scene, heard
):
    heard()
    for hours in range(2, 46, 2):
        connector(STOP + hours * HOUR, is_up=hours > 30)
    said = heard()
    [urgent] = [text for text in said if text.startswith("🚨")]
    assert "The loader of crm stopped after Tue 9 Jun 08:1" in urgent.splitlines()[1]
    assert [text[0] for text in said if "recovered" in text.splitlines()[0]] == ["✅"]

    record = cli.json("incidents", "--severity", "error", now=STOP + 2 * DAY)
    [group] = record["groups"]
    assert len(group["tables"]) == 6 and group["cause"].startswith("The loader of crm")
    summary = record["summary"]
    assert (summary["groups"], summary["median_seconds_to_end"]) == (1, group["duration_seconds"])
    failing = sum(table["failing_seconds"] for table in record["tables"])
    assert summary["uptime"] == pytest.approx(1 - failing / (6 * 7 * 86_400))
    rows = scene.query("SELECT * FROM p.bqmeta.incidents WHERE severity = 'error'")
    assert sorted((r["table_name"], r["group_id"], int(r["duration_seconds"])) for r in rows) == (
        sorted((i["table"], i["group"], i["duration_seconds"]) for i in record["incidents"])
    )


def test_a_retired_connector_is_accepted_by_a_pattern_and_then_dropped_in_silence(
    connector, cli, scene, heard
):
    for hours in (12, 24):
        connector(STOP + hours * HOUR, is_up=False)
    heard()
    said = cli("accept", "crm.*", "--reason", "retired", "--by", "ana", now=STOP + 25 * HOUR).stdout
    assert said.count("Accepted for p.crm.") == 6
    connector(STOP + 26 * HOUR, is_up=False)
    [ending] = heard()
    assert "6 accepted" in ending and "was accepted by ana: retired" in ending
    assert "accepted by ana: retired" in cli("incidents", now=STOP + 27 * HOUR).stdout
    for name in CHANGES_A_SYNC:
        scene.drop(f"p.crm.{name}")
    scene.table("p.other.t", 5, STOP)
    assert cli("run", now=STOP + 3 * DAY).exit_code == 0 and heard() == []


@pytest.fixture
def doubled(cli, scene):
    for back in range(12, 0, -1):
        scene.table("p.d.t", 70_000 - 1_000 * back, STOP - back * DAY - HOUR, LONG_AGO)
        cli("snapshot", now=STOP - back * DAY)
    scene.table("p.d.t", 139_000, STOP - HOUR, LONG_AGO)
    [card] = cli.json("run", now=STOP)["findings"]
    assert "doubled" in card["message"]
    return Action(verb="accept", source="dag.task", target="p.d.t", reason="fine", seen=[card])


def test_accept_on_a_card_is_refused_once_the_table_has_changed(doubled, cli, scene):
    scene.table("p.d.t", 1_000, STOP + HOUR / 2, LONG_AGO)
    with pytest.raises(InputError, match=r"Nothing was accepted, since p\.d\.t has changed"):
        act(Session(policy(), now=STOP + HOUR), doubled, "ana")
    assert cli("run", now=STOP + 2 * HOUR).exit_code == 1


def test_accept_on_a_card_holds_while_the_table_only_grows(doubled, cli, scene):
    scene.table("p.d.t", 139_050, STOP + HOUR / 2, LONG_AGO)
    assert act(Session(policy(), now=STOP + HOUR), doubled, "ana") == "Accepted p.d.t."
    assert cli("run", now=STOP + 2 * HOUR).exit_code == 0


def test_accept_with_nothing_to_accept_stores_nothing(cli, scene):
    scene.table("p.d.t", 5, STOP)
    cli("run", now=STOP)
    assert "nothing was stored" in cli("accept", "d.*", now=STOP + HOUR).stdout
    assert scene.query("SELECT kind FROM p.bqmeta.events WHERE kind = 'accepted'") == []


def test_a_dataset_that_was_dropped_on_purpose_can_be_accepted(cli, scene):
    for name in ("p.d.t", "p.d.u", "p.e.t"):
        scene.table(name, 5, LONG_AGO)
    cli("run", now=STOP)
    scene.drop("p.d")
    assert cli("run", now=STOP + HOUR).exit_code == 1
    assert "Accepted for p.d.*" in cli("accept", "d.*", now=STOP + 2 * HOUR).stdout
    assert cli("run", now=STOP + 3 * HOUR).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("accept D.*", "matches no watched table"),
        ("accept d.nosuch", "matches no watched table"),
        ("mute d.nosuch --for 1d --reason x", "matches no watched table"),
        ("mute re:x.* --for 1d --reason x", "matches no watched table"),
        ("incidents --tables d.x*", "matches no watched table"),
        ("incidents --since 2026-06-05 --until 2026-06-01", "Give an earlier --since"),
        ("incidents --since November", "Write it like 2026-11-01"),
    ],
)
def test_bad_input_exits_2_with_the_fix_and_stores_nothing(cli, scene, arguments, words):
    scene.table("p.d.t", 5, STOP)
    cli("run", now=STOP)
    before = scene.query("SELECT COUNT(*) AS n FROM p.bqmeta.events")
    result = cli(*arguments.split(), now=STOP + HOUR)
    assert result.exit_code == 2 and words in result.stderr
    assert scene.query("SELECT COUNT(*) AS n FROM p.bqmeta.events") == before


def test_an_action_whose_reply_was_lost_says_that_it_may_have_been_saved(doubled, cli, sandbox):
    sandbox.inject("reply_lost", match="jobs.insert", times=None)
    sandbox.inject(503, match="jobs.get", times=None)
    result = cli("mute", "d.t", "--for", "1d", "--reason", "x", now=STOP)
    assert result.exit_code == 3 and "It may have been saved" in result.stderr


def test_the_record_of_a_past_period_and_as_it_was_known_then(cli, scene, sandbox):
    limits = {"freshness": {"max_age": "6h"}}
    cli.policy({"tables": "d.t", **limits}, {"tables": "d.u", "severity": "warn", **limits})
    may, june = utc("2026-05-31 12:00"), utc("2026-06-03 10:00")
    for name in ("d.t", "d.u", "e.t", "e.u"):
        scene.table(f"p.{name}", 5, may - DAY, LONG_AGO)
    cli("run", now=may)
    cli("mute", "d.t", "--for", "1h", "--reason", "known", "--by", "ana", now=may + HOUR)
    scene.table("p.d.t", 6, june, LONG_AGO)
    sandbox.deny("p", "e")
    cli("run", now=june)
    sandbox.allow("p", "e")
    cli("run", now=june + HOUR)

    period = "--since", "2026-05-01", "--until", "2026-05-31", "--severity", "error"
    text = cli("incidents", *period, now=june + DAY).stdout
    assert "2d 22h" in text and "p.d.u" not in text and "p.e." not in text
    assert "1 incident in 1 group, on 1 table, from Fri 1 May 00:00 to Mon 1 Jun 00:00" in text
    assert "Uptime of 4 watched tables: 99.5%" in text  # 12 hours of 4 times 31 days
    then = cli.json("incidents", "--tables", "d.t", now=may + 1.5 * HOUR)["incidents"]
    assert [(i["ending"], i["mute"]) for i in then] == [(None, {"by": "ana", "reason": "known"})]
    assert "p.e.*" in [f["table"] for f in cli.json("report", now=june + HOUR / 2)["findings"]]
