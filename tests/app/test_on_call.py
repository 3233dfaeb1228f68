"""Long stories, through the CLI, the sandbox and the Slack stand-in."""

import re
import shlex
from datetime import timedelta

import pytest

from airflow_bqmeta._sandbox.slack import SlackStandIn, render
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.events import Event
from airflow_bqmeta.store.table import RowBatch
from tests.builders import LONG_AGO, policy, utc

T0, HOUR, DAY = utc("2026-06-09 12:00"), timedelta(hours=1), timedelta(days=1)
LIMIT = "rules: [{tables: 'd.*', freshness: {max_age: 6h}}]"
COLUMNS = {"id": "INT64", "a": "STRING", "b": "STRING"}


@pytest.fixture(autouse=True)
def webhook(cli, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    cli.policy()


@pytest.fixture
def late(cli, scene):
    cli.policy({"tables": "d.*", "freshness": {"max_age": "6h"}})
    scene.table("p.d.t", 100, T0 - DAY)


@pytest.fixture
def daily(cli, scene):
    """`d.t` and `d.u` gain about 1,000 rows a day, and hold 70,000 after yesterday's load."""
    lines = ["snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"]
    for back in range(21, 0, -1):
        at, rows = T0 - back * DAY, 71_000 - 1_000 * back + 10 * (back % 3 == 0)
        for name in "tu":
            lines.append(f"{at},d,{name},{LONG_AGO},{at - HOUR},{rows}")
    (cli.folder / "past.csv").write_text("\n".join(lines))
    cli("history", "import", "past.csv")
    for name in "tu":
        scene.table(f"p.d.{name}", 70_000, T0 - DAY - HOUR, LONG_AGO)
    return lambda name, rows, at: scene.table(f"p.d.{name}", rows, at, LONG_AGO)


def other_policy(cli, *lines, file="other.yaml"):
    (cli.folder / file).write_text("\n".join(["history: p.bqmeta", *lines]))
    return "--config", file


def offered(text, command="mute"):
    return shlex.split(re.search(f"bqmeta ({command} .*)", text)[1])


def test_a_short_load_that_is_then_emptied_is_told_at_once(cli, daily, heard):
    daily("u", 71_000, T0 - HOUR)
    daily("t", 70_020, T0 - HOUR)
    cli("run", now=T0)
    assert "The new normal?" in heard()[0]
    daily("t", 12_000, T0 + HOUR / 2)
    cli("run", now=T0 + HOUR)
    [text] = heard()
    assert "now worse" in text and "FOR SYSTEM_TIME AS OF" in text and "bqmeta accept" not in text


@pytest.mark.parametrize(("only", "hour"), [((), 7), (("--only", "freshness"), 2)])
def test_a_late_table_that_is_muted_and_then_truncated(cli, daily, heard, only, hour):
    now = T0 + DAY
    daily("u", 72_000, now - HOUR)
    cli("run", now=now)
    cli("mute", "d.t", "--for", "6h", "--reason", "late", *only, now=now)
    assert "d.t" in heard()[0]
    daily("t", 900, now + HOUR)
    said = {}
    for later in (2, 7):
        cli("run", now=now + later * HOUR)
        said[later] = "".join(heard())
    assert "SYSTEM_TIME" in said[hour] and "SYSTEM_TIME" not in said[9 - hour]
    assert "✅" not in said[2] + said[7]


def test_a_dataset_that_is_denied_for_101_days_and_then_deleted(cli, scene, sandbox, heard):
    for name in ("p.d.t", "p.e.t"):
        scene.table(name, 5, LONG_AGO)
    cli("run", now=T0)
    sandbox.deny("p", "d")
    for days in (1, 60, 102, 103):
        found = cli.json("run", now=T0 + days * DAY)["findings"]
        assert [(f["table"], f["status"]) for f in found] == [("p.d.*", "unknown")]
    assert "checked again" not in "".join(heard())
    sandbox.allow("p", "d")
    scene.drop("p.d")
    now = T0 + 103 * DAY + HOUR
    assert cli("run", now=now).exit_code == 0 and "d.* is no longer there" in heard()[0]
    assert cli.json("incidents", "--open", now=now)["incidents"] == []
    assert cli.json("report", now=now)["findings"] == []


def test_a_monitor_that_was_off_for_120_days(cli, scene, daily, heard):
    cli("run", now=T0 - DAY + HOUR)
    heard()
    scene.drop("p.d.u")
    daily("t", 0, T0 + 50 * DAY)
    now = T0 + 120 * DAY
    cli("run", now=now)
    [text] = heard()
    assert "The monitor was off for 120d" in text and "d.u is gone" in text
    assert re.search(r"d\.t .*(empt|70,000)", text)
    assert cli("run", now=now + HOUR).exit_code == 1 and heard() == []


def test_what_a_bare_snapshot_saw_while_the_monitor_was_off_is_told(cli, scene, daily, heard):
    cli("run", now=T0 - DAY + HOUR)
    scene.drop("p.d.u")
    cli("snapshot", now=T0)
    cli("run", now=T0 + 9 * DAY)
    assert "d.u is gone" in heard()[-1]


def test_a_run_with_a_clock_30_days_ahead(cli, scene, late, heard):
    cli("run", now=T0 + 30 * DAY)
    for day in (0, 3):
        now = T0 + day * DAY
        scene.table("p.d.t", 101 + day, now)
        cli("run", now=now)
        assert "recovered" in heard()[-1]
        for hours in (7, 8, 9):
            cli("run", now=now + hours * HOUR)
        assert ["1 table failing" in text for text in heard()] == [True]


def test_a_trial_from_a_laptop_takes_no_news_from_the_team(cli, scene, late, slack, monkeypatch):
    def run_with(destination, now):
        monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", destination.webhook_url)
        cli("run", now=now)
        return render(destination.messages.pop()) if destination.messages else ""

    run_with(slack, T0 - DAY)
    with SlackStandIn() as trial:
        assert "failing" in run_with(trial, T0) and "failing" in run_with(slack, T0 + HOUR)
        scene.table("p.d.t", 105, T0 + HOUR)
        assert "recovered" in run_with(trial, T0 + 2 * HOUR)
        assert "recovered" in run_with(slack, T0 + 3 * HOUR)


def test_a_run_without_the_rule_leaves_its_incident_alone(cli, late, heard):
    cli("run", now=T0)
    cli("run", "--project", "p", now=T0 + HOUR)
    cli("run", now=T0 + 2 * HOUR)
    assert len(heard()) == 1
    cli.policy()
    for days in (1, 6, 8):
        cli("run", now=T0 + days * DAY)
        assert ["d.t is no longer checked" in text for text in heard()] == [True] * (days == 8)


def test_a_mute_holds_for_every_file_of_a_policy(cli, late, heard):
    other = other_policy(cli, "projects: [p]", LIMIT)
    cli("run", *other, now=T0 - DAY)
    cli("run", now=T0)
    cli(*offered(heard()[-1]), *other, now=T0)
    assert cli("run", now=T0 + DAY).exit_code == 0 and heard() == []
    assert "p.d.t until" in cli("mute", "--list", now=T0).stdout


def test_a_limit_that_is_loosened_is_no_recovery(cli, late, heard):
    cli("run", now=T0)
    cli.policy({"tables": "d.*", "freshness": {"max_age": "2d"}})
    cli("run", now=T0 + HOUR)
    text = heard()[-1]
    assert "passes now, under a changed rule" in text and "recovered" not in text


def test_two_policies_with_other_projects_leave_each_other_alone(cli, scene, late, heard):
    for name in ("q.d.t", "p.d.u"):
        scene.table(name, 1, T0 + 30 * DAY)
    other = other_policy(cli, "projects: [q]", LIMIT)
    cli("run", now=T0 - DAY)
    cli("run", *other, now=T0 - DAY)
    cli("mute", "d.*", "--for", "20d", "--reason", "dev", *other, now=T0)
    assert cli("unmute", "d.*", now=T0).exit_code == 2
    assert cli("run", now=T0).exit_code == 1 and "d.t last written" in heard()[-1]
    cli("run", *other, now=T0 + HOUR)
    cli("run", now=T0 + 2 * HOUR)
    assert heard() == []


@pytest.mark.parametrize("writer", ["run", "snapshot"])
def test_the_watchdog_counts_only_its_own_policys_runs(cli, late, heard, writer):
    other = other_policy(cli, "projects: [p]", "name: b") if writer == "run" else ()
    cli("run", now=T0)
    cli(writer, *other, now=T0 + 5 * DAY)
    assert cli("watchdog", now=T0 + 5 * DAY).exit_code == 1 and "5d ago" in heard()[-1]
    assert cli("watchdog", *other, now=T0 + 5 * DAY).exit_code == (writer == "snapshot")


@pytest.mark.parametrize("first", ["snapshot", "run", "run, with the check off"])
@pytest.mark.parametrize("hours", [2, 30])
def test_a_dropped_column_is_told_once_whoever_saw_it_first(cli, scene, heard, first, hours):
    off = "rules: [{tables: 'd.*', schema: off}]" * ("off" in first)
    other = other_policy(cli, "projects: [p]", "name: b", off)
    scene.table("p.d.t", 5, T0 - DAY, LONG_AGO, schema=COLUMNS)
    cli("run", now=T0)
    scene.table("p.d.t", 5, T0 + HOUR / 2, LONG_AGO, schema={"id": "INT64", "a": "STRING"})
    cli(first.partition(",")[0], *other, now=T0 + HOUR)
    heard()
    for later in (hours, hours + 1):
        cli("run", now=T0 + later * HOUR)
    assert ["column b " in text for text in heard()] == [True]


def test_columns_that_were_lost_while_slack_was_down(cli, scene, slack, heard):
    def keep(names, columns, at):
        for name in names:
            scene.table(f"p.d.{name}", 5, at, LONG_AGO, schema={c: COLUMNS[c] for c in columns})

    names = [f"t{number:02}" for number in range(15)]
    keep(names, COLUMNS, T0 - DAY)
    cli("run", now=T0)
    heard()
    slack.inject(404, times=None)
    keep(names, ["id", "a"], T0 + HOUR)
    for hours in (2, 30):
        cli("run", now=T0 + hours * HOUR)
    keep(names[:1], ["id"], T0 + 31 * HOUR)
    cli("run", now=T0 + 32 * HOUR)
    slack.clear_faults()
    cli("run", now=T0 + 3 * DAY)
    [text] = heard()
    assert all(f"d.{name}" in text for name in names) and "15 warnings" in text
    assert re.search(r"d.t00 column a .*\n↳ Earlier: column b ", text)
    assert "✅" not in text


def test_an_offered_mute_hits_only_its_family_in_its_policy(cli, scene, heard):
    cli.policy({"tables": "d.*", "freshness": {"max_age": "6h"}}, name="shop")
    other = other_policy(cli, "projects: [p]", LIMIT)
    for name in ("events_20260607", "events_20260608", "events_payments"):
        scene.table(f"p.d.{name}", 5, T0 - DAY + ("pay" in name) * 15 * HOUR)
    cli("run", now=T0)
    command = offered(heard()[0])
    assert "covers 1 open incident" in cli(*command, *other, now=T0).stdout

    def muted(*config):
        return [f["table"] for f in cli.json("check", *config, now=T0)["findings"] if "muted" in f]

    assert (muted(), muted(*other)) == (["p.d.events_*"], [])
    refused = cli(*command[:-1], "nosuch", now=T0)
    assert refused.exit_code == 2 and "--config" in refused.stderr


def test_a_planned_mute_holds_only_between_its_times(cli, scene, late, heard):
    cli.policy({"tables": "d.*", "freshness": {"max_age": "25h"}}, timezone="Asia/Tokyo")
    span = "--from", "2026-06-09 22:00", "--until", "2026-06-10 01:00"
    for reason in ("a typo", "the move"):
        cli("mute", "d.t", *span, "--reason", reason, now=T0)
    cli("mute", "d.t", "--for", "1h", "--only", "schema", "--reason", "more", now=T0)
    listed = cli.json("mute", "--list", now=T0)["mutes"]
    assert [(m["reason"], m.get("only")) for m in listed] == [
        ("more", ["schema"]),
        ("the move", None),
    ]
    assert [cli("run", now=T0 + h * HOUR).exit_code for h in (0, 2, 4)] == [0, 0, 1]
    assert ["failing" in text for text in heard()] == [False, True]
    assert len(cli.json("unmute", "p.d.t", now=T0)["mutes"]) == 2


def test_what_began_and_ended_in_a_maintenance_window_is_only_on_record(cli, scene, late, heard):
    window = {"tables": "d.*", "days": ["tue"], "from": "11:00", "until": "24:00"}
    cli.policy({"tables": "d.*", "freshness": {"max_age": "6h"}}, maintenance=[window])
    assert cli("run", now=T0).exit_code == 0
    assert cli("check", "--tables", "d.t", now=T0).exit_code == 1
    scene.table("p.d.t", 105, T0 + HOUR)
    cli("run", now=T0 + 2 * HOUR)
    assert ["d.t" in text for text in heard()] == [False]
    assert [i["muted"] for i in cli.json("incidents", now=T0 + DAY)["incidents"]] == [True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--from 2026-06-12 --until 2026-06-11", "Give a later --until"),
        ("--until 2026-06-01", "is not after now"),
        ("--from soon --for 1d", "--from: 'soon' is not a time"),
        ("--for 1d --until 2026-06-12", "one end"),
        ("--for 1d --only freshnes", "Did you mean 'freshness'"),
    ],
)
def test_a_bad_mute_exits_2_with_the_fix(cli, arguments, words):
    result = cli("mute", "d.t", "--reason", "x", *arguments.split(), now=T0)
    assert result.exit_code == 2 and words in result.stderr


def test_a_window_that_ends_before_it_starts_exits_2_with_its_line(cli):
    window = "maintenance:\n  - {tables: 'd.*', from: '22:00', until: '02:00'}"
    result = cli("check", *other_policy(cli, "projects: [p]", window))
    assert result.exit_code == 2 and "line 4" in result.stderr and "write two" in result.stderr


def test_a_row_that_cannot_be_read_is_named_once_and_stops_nothing(cli, late, heard):
    broken = Event(T0 - HOUR, "opened", "incident:broken", "p.d.x", detail={"ref": 1})
    EventLog(Session(policy(), now=T0)).append([broken])
    for hours in (0, 1, 24):
        cli("run", now=T0 + hours * HOUR)
    first, reminder = heard()
    assert "incident:broken" in first and "d.t last written" in first
    assert "incident:broken" not in reminder


@pytest.mark.parametrize(
    ("kind", "detail"),
    [("schema", {"digest": "x", "changes": [1]}), ("view", [1]), ("partitioning", {"period": 1})],
)
def test_so_is_a_row_of_the_history(cli, late, heard, kind, detail):
    cli("snapshot", now=T0 - 2 * HOUR)
    place = {"project_id": "p", "dataset_id": "d", "table_id": "t", "snapshot_id": "x"}
    row = {"snapshot_at": str(T0 - HOUR), "kind": "fact", "fact": kind, "detail": detail, **place}
    Session(policy(), now=T0).snapshots_table.write(RowBatch([row]), str)
    cli("run", now=T0)
    [text] = heard()
    assert f"the latest {kind} row of d.t" in text and "d.t last written" in text


def test_an_alert_links_to_its_runbook(cli, late, slack):
    link = "https://wiki.example.com/a?b=1"
    cli.policy({"tables": "d.*", "freshness": {"max_age": "6h"}, "runbook": link, "owner": "Ops"})
    cli("run", now=T0)
    assert f"Owner: Ops · <{link}|Runbook>" in str(slack.messages[0].blocks)
    cli.policy({"tables": "d.*", "runbook": "javascript:alert(1)"})
    assert cli("check").exit_code == 2


def test_the_record_has_each_incident_and_each_tables_uptime(cli, scene, late):
    assert "No incident since" in cli("incidents", now=T0).stdout
    scene.table("p.d.u", 1, T0)
    cli("run", now=T0)
    scene.table("p.d.t", 105, T0 + 11 * HOUR)
    cli("run", now=T0 + 12 * HOUR)
    now = T0 + 18 * HOUR
    record = cli.json("incidents", "--since", "1d", now=now)
    assert record["exit"] == 0 and (record["summary"]["incidents"], record["summary"]["open"]) == (
        2,
        1,
    )
    assert record["incidents"][1] == {
        "group": record["groups"][1]["group"],
        "mute": None,
        "accepted": None,
        "table": "p.d.t",
        "check": "freshness",
        "severity": "error",
        "message": "last written Mon 8 Jun 12:00, 24h ago; the limit is 6h",
        "opened_at": "2026-06-09T12:00:00+00:00",
        "resolved_at": "2026-06-10T00:00:00+00:00",
        "ending": "recovered",
        "duration_seconds": 43_200,
        "muted": False,
    }
    assert [(t["table"], t["uptime"]) for t in record["tables"]] == [
        ("p.d.t", 0.5),
        ("p.d.u", 0.75),
    ]

    def tables(*arguments):
        return [i["table"] for i in cli.json("incidents", *arguments, now=now)["incidents"]]

    assert tables("--open") == tables("--since", "5h") == tables("--tables", "d.u") == ["p.d.u"]
    assert re.search(r"p.d.t +1 +12h +92.8%", cli("incidents", now=now).stdout)
