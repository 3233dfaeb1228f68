"""No rule, name or setting blinds a check, and an edit is no write."""

from datetime import timedelta

import pytest
import yaml

from airflow_bqmeta.model.findings import Cause, Status
from tests.builders import LONG_AGO, backtest, latest, policy, snapshot, table, utc
from tests.checks.growth.scenes import DAY, HOUR, START, around, daily, hourly, watch, writes

NOW = utc("2026-06-10 09:00")


@pytest.fixture
def run(cli, slack, monkeypatch):
    """Runs the monitor, and gives what Slack was told."""
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)

    def told(now):
        slack.reset()
        cli("run", now=now)
        return "\n".join(map(slack.render, slack.messages))

    return told


def late_at(snapshots, rules=None):
    return [f.at for f in backtest(snapshots, rules, ["freshness"]) if f.status is Status.FAIL]


@pytest.mark.parametrize("rule", [{}, {"max_age": "26h"}, {"by": "08:00"}])
def test_an_edit_of_labels_does_not_end_an_incident_and_a_load_does(rule, cli, scene, run):
    cli.policy({"tables": "d.t", "freshness": rule})
    for back in range(10, 0, -1):
        scene.table("p.d.t", 1000 * (400 - back), NOW - back * DAY - 3 * HOUR, LONG_AGO)
        cli("snapshot", now=NOW - back * DAY)
    assert "1 table failing" in run(NOW)
    scene.edit("p.d.t", NOW + HOUR)
    assert run(NOW + 2 * HOUR) == ""
    assert cli("check", now=NOW + 2 * HOUR).exit_code == 1
    scene.table("p.d.t", 400_000, NOW + 3 * HOUR)
    assert "d.t recovered" in run(NOW + 4 * HOUR)


def test_ten_days_of_edits_never_become_a_habit():
    loads = writes(around(5000, 20))
    edits = [loads[-1]._replace(modified=loads[-1].modified + n * HOUR) for n in range(1, 240)]
    late = late_at(watch([*loads, *edits], hourly(30)))
    assert late == [at for at in hourly(30) if at > START + 20 * DAY + 8 * HOUR]


@pytest.mark.parametrize("rule", [{}, {"max_age": "26h"}])
@pytest.mark.parametrize("loads", [[0] * 30, [0 if n % 7 >= 4 else 50 for n in range(3, 33)]])
def test_a_table_that_is_often_rebuilt_with_the_same_rows_stays_healthy(loads, rule):
    rules = policy({"tables": "*", "freshness": rule})
    assert late_at(watch(writes(loads), daily(30)), rules) == []


def test_a_small_table_may_be_rebuilt_on_time_with_as_many_rows_as_before():
    sizes = [1450 + n * 7 % 30 for n in range(20)]
    states = [table("t", at, n) for at, n in zip(daily(20, 6 * HOUR), sizes, strict=True)]
    for hours, late in ((24, []), (26.5, daily(21)[-1:])):
        again = states[-1]._replace(modified=states[-1].modified + hours * HOUR)
        assert late_at(watch([*states, again], daily(21))) == late


@pytest.mark.parametrize(("hours", "first_late_day"), [(24, 22), (3, 20)])
def test_the_same_rows_pass_again_only_on_time_and_while_chance_explains_it(hours, first_late_day):
    sizes = [1450 + n * 7 % 30 for n in range(20)]
    states = [table("t", at, n) for at, n in zip(daily(20, 6 * HOUR), sizes, strict=True)]
    last = states[-1]
    states += [last._replace(modified=last.modified + n * hours * HOUR) for n in range(1, 50)]
    times = [START + n * HOUR for n in range(25 * 24)]
    assert (late_at(watch(states, times))[0] - START) // DAY == first_late_day


def test_a_table_that_gained_one_row_at_each_load_may_gain_none():
    assert late_at(watch(writes([1] * 20 + [0]), daily(21))) == []


def test_a_table_that_was_made_anew_was_written_even_with_the_same_rows():
    states = writes([50] * 20 + [0] * 3, "rebuilt")
    assert late_at(watch(states, daily(23))) == []


def test_a_deadline_does_not_blind_the_check_of_an_hourly_table():
    friday = 18
    states = writes([100] * (friday * 24 + 2), at=HOUR / 6, step=HOUR)
    snapshots = watch(states, hourly(friday + 1))
    rules = policy({"tables": "*", "freshness": {"by": "09:00", "days": "business"}})
    assert late_at(snapshots, rules) == late_at(snapshots)
    assert late_at(snapshots, rules)[0] - states[-1].modified < 5 * HOUR


def test_a_deadline_replaces_the_learned_limit_of_a_daily_table():
    snapshots = watch(writes([100] * 19 + [None]), hourly(20))
    rules = policy({"tables": "*", "freshness": {"by": "20:00"}})
    assert (late_at(snapshots)[0].hour, late_at(snapshots, rules)[0].hour) == (8, 20)


@pytest.mark.parametrize("source", ["auto", "api"])
def test_a_placeholder_shard_does_not_stand_for_its_family(cli, scene, source):
    cli.policy(source=source)
    scene.table("p.d.events_20991231", 0, LONG_AGO)
    for back in range(20, 0, -1):
        scene.table(f"p.d.events_{NOW - back * DAY:%Y%m%d}", 100, NOW - back * DAY + 21 * HOUR)
    assert cli("run", now=NOW).exit_code == 0
    assert "events_20260609" in cli("check", now=NOW + DAY).stdout
    cli("snapshot", now=NOW + DAY)
    assert "events_20260609" in cli.json("report", now=NOW + DAY)["findings"][0]["message"]


@pytest.mark.parametrize("days_apart", [30, 1])
def test_a_table_in_use_that_expires_is_told_before_and_after(days_apart):
    last_load = START + 90 * DAY
    expires = last_load + (17 * DAY if days_apart > 1 else 20 * HOUR)
    states = [
        table("t", last_load - n * days_apart * DAY, 9000 - 100 * n, expires=expires)
        for n in range(4)
    ]
    snapshots = watch(states, [at for at in daily(120) if at < expires])
    assert [f.status for f in latest(snapshots, only=["expiry"])] == [Status.FAIL]
    (gone,) = latest([*snapshots, snapshot(expires + 5 * HOUR)], only=["presence"])
    assert gone.cause is Cause.GONE and "and expired" in gone.message
    assert gone.context["recovery"]["statement"].startswith("bq cp p:d.t@")


def test_the_history_is_found_when_the_projects_change_their_order(cli, scene, run):
    for name in ("a.d.t", "a.d.u", "b.d.t"):
        scene.table(name, 5, NOW - 5 * DAY)
    cli.policy(projects=["a"])
    run(NOW)
    scene.drop("a.d.t")
    assert "d.t is gone" in run(NOW + HOUR)
    cli.policy(projects=["b", "a"])
    assert run(NOW + 2 * HOUR) == ""
    assert cli("check", now=NOW + 2 * HOUR).exit_code == 1
    (cli.folder / "bqmeta.yaml").unlink()
    cli("init", "--project", "b", "--project", "a")
    written = yaml.safe_load((cli.folder / "bqmeta.yaml").read_text())
    assert (written["history"], written["name"]) == ("a.bqmeta", "default")


def test_other_tables_in_the_historys_dataset_are_watched_and_ours_are_not(cli, scene):
    cli.policy(history="ops")
    scene.table("p.ops.audit", 5, NOW - 5 * DAY)
    cli("run", now=NOW)
    assert cli.json("run", now=NOW + HOUR)["summary"]["tables"] == 1
    scene.drop("p.ops.audit")
    found = cli.json("run", now=NOW + 2 * HOUR)["findings"]
    assert [(f["table"], f["check"]) for f in found] == [("p.ops.audit", "presence")]


def test_a_table_that_becomes_a_view_is_told_once(cli, scene, run):
    for name in ("t", "u"):
        scene.table(f"p.d.{name}", 5, NOW - 5 * DAY)
    run(NOW)
    scene.table("p.d.t", modified=NOW + HOUR, created=NOW + HOUR, type="VIEW")
    cli("snapshot", now=NOW + HOUR)
    assert "d.t was a table, and now is a view" in run(NOW + 2 * HOUR)
    assert [run(NOW + hours * HOUR) for hours in (3, 24, 30)] == ["", "", ""]


def test_our_history_warns_before_it_expires_and_says_when_it_was_lost(scene, run):
    def told(at):
        scene.set_clock(at)
        return run(at)

    scene.table("p.d.t", 5, NOW - 5 * DAY)
    told(NOW)
    expiry = {"name": "p.bqmeta.snapshots", "expirationTime": (NOW + 5 * DAY).timestamp() * 1000}
    scene.control("tables", tables=[expiry])
    assert "expires Mon 15 Jun 09:00, and the history with it" in told(NOW + HOUR)
    assert told(NOW + 30 * HOUR) == ""
    assert "remove its expiration time" in told(NOW + 3 * DAY)
    assert "the history was lost" in told(NOW + 5 * DAY + HOUR)
    assert [told(NOW + 5 * DAY + hours * HOUR) for hours in (2, 30)] == ["", ""]


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [(["--tables", "d.v*"], {}), (["--only", "load"], {}), ([], {"exclude": ["*.*"]})],
)
def test_to_judge_nothing_is_unknown_and_sends_no_heartbeat(
    cli, scene, slack, monkeypatch, arguments, keys
):
    monkeypatch.setenv("BQMETA_HEARTBEAT_URL", f"{slack.url}/heartbeat")
    scene.table("p.d.t", 5, NOW)
    scene.table("p.d.view", type="VIEW", modified=NOW)
    pings = []
    monkeypatch.setattr("airflow_bqmeta.destinations.heartbeat.Heartbeat.ping", pings.append)
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    cli.policy(**keys)
    assert [cli(command, *arguments, now=NOW).exit_code for command in ("check", "run")] == [3, 3]
    assert pings == []


def test_a_mute_does_not_open_a_gate_on_the_command_line(cli, scene):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "6h"}})
    scene.table("p.d.t", 5, NOW - DAY)
    cli("mute", "d.t", "--for", "2d", "--reason", "known", now=NOW)
    assert [cli("check", *more, now=NOW).exit_code for more in ([], ["--tables", "d.t"])] == [0, 1]


def test_a_channel_that_is_a_secret_is_refused_without_an_echo(cli):
    for secret in ("https://hooks.slack.com/services/T0/B0/s3cr3t", "xoxb-1-s3cr3t"):
        cli.policy({"tables": "d.t", "channel": secret})
        result = cli("check")
        assert result.exit_code == 2 and "channel" in result.stderr
        assert "s3cr3t" not in result.output


def test_a_check_takes_its_own_severity():
    rule = {"tables": "*", "severity": "warn", "growth": {"min_rows": 10, "severity": "error"}}
    rules = policy({**rule, "freshness": {"max_age": "1h"}})
    found = latest([snapshot(NOW, table("t", NOW - DAY, 9))], rules)
    failed = {f.check: f.severity for f in found if f.status is Status.FAIL}
    assert failed == {"growth": "error", "freshness": "warn"}


@pytest.mark.parametrize(("filling", "fails"), [(timedelta(), True), (20 * HOUR, False)])
def test_min_rows_waits_for_a_shard_that_is_still_filling(filling, fails):
    def shard(back, rows):
        made = NOW - back * DAY - 8 * HOUR
        return table(f"e_{made:%Y%m%d}", min(made + filling, NOW), rows, made)

    rules = policy({"tables": "*", "growth": {"min_rows": 1000}})
    (found,) = latest(
        [snapshot(NOW, shard(2, 5000), shard(1, 5000), shard(0, 12))], rules, ["growth"]
    )
    assert (found.status is Status.FAIL) == fails


@pytest.mark.parametrize(
    ("rows", "passes"),
    [
        ([5, 5, 0, 6, 7, 0, 4, 0], True),
        ([5, 6, 7, 8, 9, 9, 9, 0], False),
        ([5, 6] + [0] * 20, False),  # a fault that lasts is no habit
        ([0] * 5, True),
    ],
)
def test_an_empty_table_passes_a_gate_only_if_it_is_often_empty(rows, passes):
    states = [table("t", at, n) for at, n in zip(daily(len(rows), 6 * HOUR), rows, strict=True)]
    rules = policy({"tables": "*", "freshness": {"max_age": "26h", "require_change": False}})
    (found,) = latest(watch(states, daily(len(rows))), rules, ["freshness"], gate=True)
    assert (found.status is Status.OK) == passes
