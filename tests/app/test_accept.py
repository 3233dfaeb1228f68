"""`bqmeta accept` says what it ends, and what it cannot."""

from datetime import timedelta

import pytest

from tests.builders import LONG_AGO, utc

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
NOW = utc("2026-06-10") + 9 * HOUR


@pytest.fixture
def watched(cli, scene):
    cli.policy()
    for name in ("old", "kept"):
        scene.table(f"p.d.{name}", 500, NOW - 9 * DAY, LONG_AGO)
    cli("snapshot", now=NOW - DAY)


@pytest.mark.parametrize("was_told", [False, True])
def test_it_ends_being_gone_for_the_monitor_and_for_a_gate(watched, cli, scene, was_told):
    scene.drop("p.d.old")
    if was_told:
        assert cli("run", now=NOW).exit_code == 1
    said = cli("accept", "d.old", now=NOW + HOUR).stdout
    assert said.startswith("Accepted for p.d.old:\n  presence: ")
    assert cli("run", now=NOW + 2 * HOUR).exit_code == 0
    gate = ("check", "--only", "presence", "--tables")
    assert cli(*gate, "d.*", now=NOW + 3 * HOUR).exit_code == 0
    assert cli(*gate, "d.old", now=NOW + 3 * HOUR).exit_code == 1


def test_it_cannot_end_what_a_rule_demands(watched, cli, scene):
    cli.policy({"tables": "d.old", "freshness": {"max_age": "30d"}})
    scene.drop("p.d.old")
    said = cli("accept", "d.old", now=NOW).stdout
    assert "has no failure that can be accepted" in said
    assert "cannot end a limit that a rule sets" in said
    assert cli("check", now=NOW + HOUR).exit_code == 1


def test_it_ends_a_change_of_schema_but_not_the_next(cli, scene):
    def schema(at):
        found = cli.json("run", "--all", now=at)["findings"]
        return [f["message"] for f in found if f["check"] == "schema" and f["status"] == "fail"]

    cli.policy()
    for hours, columns in enumerate(("abc", "ab", "a")):
        at = NOW + hours * HOUR
        fields = dict.fromkeys(columns, "STRING")
        scene.table("p.d.t", 500, at - HOUR / 2, LONG_AGO, schema=fields)
        if columns == "ab":
            assert "schema: column c " in cli("accept", "d.t", now=at - HOUR / 8).stdout
        assert ["column b " in message for message in schema(at)] == [True] * (columns == "a")
