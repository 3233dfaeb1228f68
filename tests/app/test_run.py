"""`run`, `check`, `mute`, `accept` and `watchdog`, against the sandbox and the Slack stand-in."""

import gc
import re
import shlex
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Barrier

import pytest

from airflow_bqmeta._sandbox.slack import pings
from airflow_bqmeta.app import checking
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.run import run_and_tell
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.destinations.slack import Slack
from benchmarks.alert_faults import Killed
from tests.builders import policy
from tests.destinations.scripted import HOSTILE

T0, HOUR, DAY = datetime(2026, 6, 9, 12, tzinfo=UTC), timedelta(hours=1), timedelta(days=1)
RULE = {"tables": "*.*", "freshness": {"max_age": "6h"}, "growth": "off"}


@pytest.fixture(autouse=True)
def stale_table(cli, scene, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    monkeypatch.setenv("BQMETA_HEARTBEAT_URL", slack.heartbeat_url)
    cli.policy(RULE)
    scene.table("p.d.t", 100, T0 - DAY)


def kinds(scene):
    sql = "SELECT kind FROM `p.bqmeta.events` WHERE target != '*' ORDER BY event_at"
    return [row["kind"] for row in scene.query(sql)]


def session(now=T0, **keys):
    return Session(policy(RULE, **keys), now=now)


def test_an_incident_from_opening_to_recovery(cli, scene, slack, heard):
    assert cli("run", now=T0).exit_code == 1
    [first] = heard()
    assert "1 table failing" in first and "Now watching 1 table in 1 dataset" in first
    assert cli("run", now=T0 + HOUR).exit_code == 1 and heard() == []
    scene.table("p.d.t", 200, T0 + HOUR)
    assert cli.json("run", now=T0 + 2 * HOUR)["findings"] == []
    assert "d.t recovered" in heard()[0]
    assert kinds(scene) == ["opened", "notified", "resolved", "notified"]
    assert len(slack.heartbeats) == 3
    lasted = scene.query("SELECT table_name, duration_seconds FROM `p.bqmeta.incidents`")
    assert lasted == [{"table_name": "p.d.t", "duration_seconds": 7200}]
    guide = (Path(__file__).parents[2] / "docs/guides/on-call.md").read_text(encoding="utf-8")
    [sql] = re.findall(r"```sql(.*?)```", guide, re.DOTALL)
    [day] = scene.query(sql.replace("acme-prod", "p"))
    assert (day["faults"], day["failing_tables"]) == (1, 1)


def test_the_first_run_is_one_summary_and_a_quiet_one_costs_two_requests(
    cli, scene, sandbox, heard
):
    cli.policy()
    scene.table("p.hidden.t", 1, T0)
    sandbox.deny("p", "hidden", "bigquery.tables.getData")
    sandbox.deny("p", "hidden", "bigquery.tables.list")
    assert cli("run", now=T0).exit_code == 3
    [summary] = heard()
    assert re.search(r"Still learning .* 1 table, .*until about \w+ \d+ Jun", summary)
    assert "Could not be read, so not watched: p.hidden" in summary
    sandbox.reset_counts()
    cli("run", now=T0 + HOUR)
    ours = [r for r in sandbox.requests if "events" in f"{r.path} {r.sql} {r.body}"]
    assert [r.method_id for r in ours] == ["bigquery.tables.get", "bigquery.jobs.query"]
    assert heard() == []


def test_the_summary_is_not_repeated_when_its_event_grows_old(cli, scene, heard):
    for days in (0, 250, 500):
        scene.table("p.d.t", 100, T0 + days * DAY)
        cli("run", now=T0 + days * DAY)
    assert len(heard()) == 1


def test_what_slack_refused_fails_the_run_and_is_sent_by_the_next(cli, scene, slack, heard):
    cli.policy(RULE | {"severity": "warn"})
    slack.inject("channel_not_found")
    result = cli("run", now=T0)
    assert result.exit_code == 3 and "channel_not_found" in result.stderr
    assert (kinds(scene), slack.heartbeats) == (["opened"], [])
    assert cli("run", now=T0 + HOUR).exit_code == 0
    [message] = heard()
    assert "1 warning" in message and "Now watching" in message and len(slack.heartbeats) == 1


def test_with_no_channel_it_says_so_and_marks_nothing(cli, scene, slack, monkeypatch):
    monkeypatch.delenv("BQMETA_SLACK_WEBHOOK_URL")
    assert "Nobody was told" in cli("run", now=T0).stderr
    assert (kinds(scene), slack.heartbeats) == (["opened"], [])
    assert not run_and_tell(session(), []).told
    assert (
        run_and_tell(session(), [Slack.connect(slack.webhook_url)]).told
        and len(slack.messages) == 1
    )


def test_a_heartbeat_that_cannot_be_pinged_fails_the_run(cli, scene, slack):
    scene.table("p.d.t", 100, T0)
    slack.inject(500, times=None, match="/ping/")
    result = cli.json("run", now=T0)
    assert result["exit"] == 3 and "heartbeat" in result["alerts"]["error"]


def test_a_run_that_could_check_nothing_posts_but_does_not_beat(cli, sandbox, slack, heard):
    sandbox.inject(503, match="datasets.list", times=None)
    assert cli("run", now=T0).exit_code == 3
    assert "could not be checked" in heard()[0] and slack.heartbeats == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [("p.bqmeta.events", "could not be read"), ("bqmeta_events_", "could not be written")],
)
def test_without_events_the_failures_are_still_posted(cli, scene, sandbox, heard, fault, words):
    cli("run", now=T0 - DAY)
    heard()
    sandbox.inject("denied", match=fault, times=None)
    result = cli.json("run", now=T0)
    [message] = heard()
    assert "d.t last written" in message and f"p.bqmeta.events {words}" in message
    assert [f["table"] for f in result["findings"]] == ["p.d.t", "p.bqmeta.events"]


def test_a_newer_format_is_refused_and_left_alone(cli, scene, heard):
    cli("run", now=T0)
    client = default_connection("p").new_client()
    table = client.get_table("p.bqmeta.events")
    table.labels = {"bqmeta_format": "3"}
    client.update_table(table, ["labels"])
    cli("run", now=T0 + HOUR)
    assert "upgrade" in heard()[-1]
    assert cli("mute", "d.t", "--for", "1d", "--reason", "x", now=T0).exit_code == 3
    assert kinds(scene) == ["opened", "notified"]


def test_a_run_past_its_deadline_still_tells_and_records(scene, slack, monkeypatch):
    def check_until_the_deadline(session, *arguments, **options):
        report = real_check(session, *arguments, **options)
        session.bigquery.deadline._ends = 0
        return report

    real_check = checking.check
    monkeypatch.setattr(checking, "check", check_until_the_deadline)
    assert run_and_tell(session(), [Slack.connect(slack.webhook_url)]).told
    assert kinds(scene) == ["opened", "notified"]


def test_an_unreadable_dataset_is_not_a_recovery(cli, sandbox, heard):
    cli("run", now=T0)
    sandbox.deny("p", "d")
    cli("run", now=T0 + HOUR)
    sandbox.allow("p", "d")
    cli("run", now=T0 + 2 * HOUR)
    _, blind, back = heard()
    assert "could not be checked" in blind and "d.* can be checked again" in back
    assert "d.t" not in blind + back and len(EventLog(session()).read().incidents) == 1


@pytest.mark.parametrize("part", [("--only", "presence"), ("--tables", "d.other")])
def test_a_partial_run_leaves_other_incidents_alone(cli, scene, heard, part):
    cli("run", now=T0)
    scene.table("p.d.other", 1, T0 + 2 * DAY)
    assert cli("run", *part, now=T0 + 2 * DAY).exit_code == 0
    assert len(heard()) == 1 and kinds(scene) == ["opened", "notified"]


def test_an_excluded_table_is_no_longer_checked(cli, scene, heard):
    scene.table("p.e.t", 1, T0)
    cli("run", now=T0)
    cli.policy(RULE, exclude=["d.*"])
    cli("run", now=T0 + HOUR)
    assert "d.t is no longer checked" in heard()[1]


def test_two_policies_keep_their_incidents_apart(cli, heard):
    cli("run", now=T0)
    cli.policy(RULE, name="finance")
    cli("run", now=T0)
    assert ["(finance)" in text for text in heard()] == [False, True]


@pytest.mark.parametrize(("dies_at", "messages"), [(0, 1), (1, 1), (2, 2), (3, 1)])
def test_a_kill_at_any_step_loses_nothing(cli, heard, monkeypatch, dies_at, messages):
    steps, append = iter(range(4)), EventLog.append

    def mortal_append(self, events):
        for step in (lambda: append(self, events), lambda: None):
            if next(steps) == dies_at:
                raise Killed
            step()

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(EventLog, "append", mortal_append)
        cli("run", now=T0)
    cli("run", now=T0 + HOUR)
    cli("run", now=T0 + 2 * HOUR)
    assert ["1 table failing" in text for text in heard()] == [True] * messages


def test_two_runs_at_once_repeat_once_and_leave_a_sound_state(cli, scene, slack, heard):
    both_have_read = Barrier(2, timeout=60)
    real_check = checking.check

    def check_then_wait(*arguments, **options):
        result = real_check(*arguments, **options)
        both_have_read.wait()
        return result

    def run(now):
        return run_and_tell(session(now), [Slack.connect(slack.webhook_url)])

    with ThreadPoolExecutor(2) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "check", check_then_wait)
        results = list(pool.map(run, [T0, T0 + timedelta(seconds=1)]))
    assert all(result.told and len(result.blocking) == 1 for result in results)
    cli("run", now=T0 + HOUR)
    assert len(heard()) == 2
    scene.table("p.d.t", 200, T0 + HOUR)
    cli("run", now=T0 + 2 * HOUR)
    assert len(heard()) == 1 and EventLog(session()).read().incidents == []


def test_the_digests_mute_command_works_as_copied(cli, scene, heard):
    scene.drop("p.d.t")
    scene.table("p.d.order lines", 1, T0 - DAY)
    cli("run", now=T0)
    command = shlex.split(re.search(r"bqmeta (mute .*)", heard()[0])[1])
    assert "covers 1 open incident" in cli(*command, "--by", "me", now=T0).stdout
    checked = cli.json("check", now=T0)
    assert checked["exit"] == 0 and checked["findings"][0]["muted"]["by"] == "me"
    assert "[muted until 2026-06-11 12:00" in cli("check", now=T0).stdout
    assert cli("run", now=T0 + DAY).exit_code == 0 and heard() == []
    assert cli("run", now=T0 + 2 * DAY).exit_code == 1 and "still open" in heard()[0]


def test_mute_list_and_unmute(cli, slack):
    reason = f"'); DROP TABLE x; -- \x1b[2J {HOSTILE}"
    for _ in range(2):  # all at one instant
        cli("mute", "d.*", "--for", "300d", "--reason", reason, now=T0)
        [mute] = cli.json("mute", "--list", now=T0 + 299 * DAY)["mutes"]
        assert (mute["pattern"], mute["reason"]) == ("d.*", reason)
        assert "\x1b" not in cli("mute", "--list", now=T0).stdout
        assert "Did you mean 'd.*'" in cli("unmute", "dd.*", now=T0).stderr
        assert cli("unmute", "p.d.*", now=T0).exit_code == 0
        assert "Nothing is muted" in cli("mute", "--list", now=T0).stdout
    assert cli("run", now=T0).exit_code == 1 and pings(slack.messages[0]) == set()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("mute d.t --for 2d", "a reason"),
        ("mute d.t --for soon --reason x", "--for: 'soon' is not a duration"),
        ("mute d.t --for 500d --reason x", "exclude"),
        ("mute orders --for 2d --reason x", "dataset.table"),
        ("mute q.d.t --for 2d --reason x", "not in the policy"),
        ("unmute d.t", "Nothing is muted"),
        ("accept d.T", "case-sensitive"),
        ("accept e.*", "no watched table"),
        ("watchdog --max-age 3", "--max-age"),
    ],
)
def test_bad_arguments_exit_2_and_write_nothing(cli, sandbox, arguments, words):
    result = cli(*arguments.split(), now=T0)
    assert result.exit_code == 2 and words in result.stderr
    assert not [r for r in sandbox.requests if r.method_id.endswith("insert")]


def test_accept_ends_an_incident_as_a_new_level(cli, scene, heard):
    cli.policy()
    days = [T0 - n * DAY for n in range(21, 0, -1)]
    rows = [
        f"{at.isoformat()},d,t,2026-01-01,{at.isoformat()},{n}000" for n, at in enumerate(days, 50)
    ]
    header = "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"
    (cli.folder / "past.csv").write_text("\n".join([header, *rows]))
    cli("history", "import", "past.csv")
    scene.table("p.d.t", 85_000, T0, datetime(2026, 1, 1, tzinfo=UTC))
    assert cli("run", now=T0 + HOUR).exit_code == 1
    assert "still says" not in cli("accept", "d.t", now=T0 + 2 * HOUR).stdout
    assert cli("check", now=T0 + 2 * HOUR).exit_code == 0
    assert cli("run", now=T0 + 3 * HOUR).exit_code == 0
    assert "was accepted by" in heard()[1]


def test_accept_takes_a_shard_for_its_family_and_says_what_still_fails(cli, scene):
    scene.table("p.d.events_20260601", 5, T0 - DAY)
    said = cli("accept", "d.events_20260601", now=T0).stdout
    assert "freshness check of p.d.events_* still says" in said
    assert EventLog(session()).read().accepted == {}


def test_the_watchdog_posts_once_when_snapshots_stop_and_when_they_resume(cli, slack, heard):
    cli("snapshot", now=T0)
    codes = [cli("watchdog", "--max-age", "3h", now=T0 + h * HOUR).exit_code for h in (2, 4, 5)]
    [stopped] = heard()
    assert codes == [0, 1, 1] and "monitoring has stopped" in stopped and "4h ago" in stopped
    assert slack.heartbeats == []
    cli("run", now=T0 + 6 * HOUR)
    assert "watchdog" not in heard()[0]
    assert cli("watchdog", now=T0 + 6 * HOUR).exit_code == 0
    assert "running again" in heard()[0]


def test_the_watchdog_is_not_fooled_by_another_project_or_a_future_snapshot(cli, scene):
    scene.table("q.d.t", 1, T0)
    cli("snapshot", now=T0)
    assert cli("watchdog", now=T0 - DAY).exit_code == 1
    cli.policy(projects=["p", "q"])
    assert "no snapshot of q" in cli("watchdog", now=T0).stdout


def test_a_watchdog_that_cannot_look_says_so(cli, sandbox, heard):
    sandbox.inject(503, times=None)
    assert cli("watchdog", now=T0).exit_code == 3
    assert "may have stopped" in heard()[0]


def test_run_and_watchdog_import_no_airflow(slack):
    program = (
        "import sys; sys.modules['airflow'] = None\n"
        "from airflow_bqmeta.cli import main\n"
        "for sys.argv[1:] in (['run'], ['watchdog']):\n"
        "    try: main()\n"
        "    except SystemExit as end: print('exit', end.code)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.findall(r"exit (\d)", done.stdout) == ["1", "0"], done.stderr
    assert len(slack.messages) == 1


@pytest.mark.parametrize(
    ("pattern", "is_heard"), [("*.*", True), ("re:.*", True), ("bqmeta.*", False)]
)
def test_only_a_mute_of_our_own_dataset_silences_the_watchdog(cli, heard, pattern, is_heard):
    cli("snapshot", now=T0)
    cli("mute", pattern, "--for", "2d", "--reason", "moving", now=T0)
    assert cli("watchdog", now=T0 + DAY).exit_code == is_heard
    assert ["has stopped" in message for message in heard()] == [True] * is_heard


def test_tables_of_two_projects_are_told_apart(cli, scene, heard):
    cli.policy(RULE, projects=["p", "q"])
    scene.table("q.d.t", 100, T0 - DAY)
    cli("run", now=T0)
    assert "Start with p.d.t" in heard()[0]
    scene.table("q.d.t", 101, T0)
    cli("run", now=T0 + HOUR)
    assert "q.d.t recovered" in heard()[0]


def test_accept_is_not_offered_where_it_would_do_nothing(cli, scene, heard):
    cli.policy({"tables": "*.*", "growth": "band"})
    for day, rows in enumerate([100, 110, 500]):
        scene.table("p.d.t", rows, T0 + day * DAY)
        cli("run", now=T0 + day * DAY)
    message = heard()[-1]
    assert "bqmeta mute" in message and "bqmeta accept" not in message


def test_a_judged_batch_is_let_go_without_a_garbage_collection():
    """A run collects seldom, so a cycle would keep every batch's arrays in memory."""
    states = []

    def note(datasets, _):
        states.extend(weakref.ref(target.states) for target in datasets[0].targets)

    gc.disable()
    try:
        run_and_tell(Session(policy(), now=T0), [], observer=note)
        assert [own() for own in states] == [None]
    finally:
        gc.enable()
