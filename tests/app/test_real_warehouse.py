"""Families, working tables and `warn_after`, through the CLI, the history and Slack."""

from datetime import timedelta

import pytest

from tests.builders import LONG_AGO, utc

NOW = utc("2026-06-10 09:00")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
FAMILY = "p.d.access_YYYY_MM_DD"


@pytest.fixture(autouse=True)
def webhook(slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)


def add_shard(scene, back, rows=10_000, **columns):
    at = NOW - back * DAY - 5 * HOUR
    scene.table(f"p.d.access_{at:%Y_%m_%d}", rows, at, schema={"id": "INT64", **columns})


def problems(cli, *arguments, now=NOW):
    return {(f["table"], f["check"]): f for f in cli.json(*arguments, now=now)["findings"]}


def test_a_family_is_stored_as_single_tables_and_judged_as_one(cli, scene, slack):
    for back in range(20, 1, -1):
        add_shard(scene, back, note="STRING")
    cli("run", now=NOW - 2 * DAY)
    assert "now watching 1 table" in slack.messages[0].text
    add_shard(scene, 1)
    assert list(problems(cli, "run", now=NOW - DAY)) == [(FAMILY, "schema")]
    assert list(problems(cli, "run")) == [(FAMILY, "freshness")]
    assert cli.json("explain", "d.access_2026_06_01", now=NOW)["table"] == FAMILY
    assert "YYYY" not in cli("history", "export").stdout
    add_shard(scene, 0, rows=700)
    assert (FAMILY, "growth") in problems(cli, "run", now=NOW + HOUR)
    assert FAMILY in cli("accept", "d.access_2026_06_10", now=NOW + HOUR).stdout
    assert problems(cli, "run", now=NOW + 2 * HOUR) == {}


@pytest.mark.parametrize(
    ("pattern", "is_muted"),
    [
        ("d.access_YYYY_MM_DD", True),
        ("d.access_2026_*", True),
        ("d.access_2025_*", False),
        ("d.access_2026_06_03", False),
    ],
)
def test_a_mute_of_its_current_shards_covers_a_family(cli, scene, pattern, is_muted):
    for back in range(20, 0, -1):
        add_shard(scene, back)
    cli("mute", pattern, "--for", "2d", "--reason", "known", now=NOW)
    assert ("muted" in problems(cli, "check")[FAMILY, "freshness"]) == is_muted


def test_a_gate_on_one_day_of_a_family(cli, scene):
    for back in (9, 8, 7, 6, 4, 3, 2, 1):
        add_shard(scene, back)
    for day, exit_code in (("2026-06-04", 0), ("2026-06-05", 1)):
        gate = cli("check", "--tables", "d.access_YYYY_MM_DD", "--partition", day, now=NOW)
        assert gate.exit_code == exit_code, gate.output


def test_a_gate_on_one_partition_of_a_monthly_shard(cli, scene):
    days = [{"id": f"2026060{day}", "rows": 500, "modified": NOW - DAY} for day in (7, 8)]
    scene.table("p.d.web_202605", 9000, NOW - 10 * DAY)
    scene.table("p.d.web_202606", 1000, NOW - DAY, partitions=days)
    cli("run", now=NOW - HOUR)
    for day, exit_code in (("2026-06-08", 0), ("2026-06-09", 1)):
        gate = cli("check", "--tables", "d.web_202606", "--partition", day, now=NOW)
        assert gate.exit_code == exit_code, gate.output
    assert "9 Jun has no rows" in gate.output


def test_a_family_that_has_stopped_is_still_late_beyond_the_window(cli, scene):
    for back in range(20, 0, -1):
        add_shard(scene, back)
    for day in (-1, 0, 50, 99, 101, 102, 150):
        found = list(problems(cli, "run", now=NOW + day * DAY))
        assert found == ([(FAMILY, "freshness")] if day >= 0 else []), day


def test_ids_that_were_taken_for_a_family_keep_their_history(cli, scene):
    for day in range(13):
        at = NOW + day * DAY
        for number in (202605, 202606, 202613)[day > 11 : 2 + (day > 9)]:
            scene.table(f"p.d.c_{number}", 500 + 100 * day, at - 3 * HOUR, NOW - 9 * DAY)
        found = problems(cli, "run", now=at)
    assert list(found) == [("p.d.c_202605", "freshness")]


def test_what_is_skipped_is_counted_by_tool_and_still_costs(cli, scene, sandbox, slack):
    for name in ("d.orders", "d._airbyte_tmp_kax_orders", "d._airbyte_tmp_zzq_orders"):
        scene.table(f"p.{name}", 10, LONG_AGO)
    for name in ("x_dbt_test__audit.unique_id", "dbt_cloud_pr_1_2.orders"):
        scene.table(f"p.{name}", 10, LONG_AGO)
    sandbox.deny("p", "dbt_cloud_pr_1_2")
    counted = "3 tables (Airbyte 2, dbt 1)"
    assert cli("run", now=NOW).exit_code == 0
    assert "Now watching 1 table" in (text := slack.render(slack.messages[0]))
    assert counted in text and counted in cli("doctor", now=NOW).stdout
    assert cli.json("cost", now=NOW)["bytes"] == 4000
    cli("init", "--project", "p", "--config", "new.yaml", now=NOW)
    written = (cli.folder / "new.yaml").read_text()
    assert counted in written and "dbt_test__audit" not in written


def test_accept_ends_a_renamed_table(cli, scene):
    scene.table("p.d.customers", 500, LONG_AGO)
    cli("run", now=NOW - DAY)
    scene.drop("p.d.customers")
    scene.table("p.d.dim_customer", 500, NOW - HOUR, LONG_AGO)
    [gone] = problems(cli, "run").values()
    assert gone["message"].endswith("it may have been renamed to dim_customer")
    cli("accept", "d.customers", now=NOW)
    assert problems(cli, "run", now=NOW + HOUR) == {}


def test_warn_after_warns_and_max_age_then_fails(cli, scene, slack):
    cli.policy({"tables": "d.t", "freshness": {"warn_after": "6h", "max_age": "12h"}})
    scene.table("p.d.t", 10, NOW)
    assert [cli("run", now=NOW + n * HOUR).exit_code for n in (5, 6, 7, 12)] == [0, 0, 0, 1]
    _, warning, error = (message.text for message in slack.messages)
    assert "1 warning" in warning and warning.endswith("the limit for a warning is 6h")
    assert "1 table failing" in error and error.endswith("the limit is 12h")


def test_warn_after_alone_keeps_the_learned_error(cli, scene):
    cli.policy({"tables": "d.access_*", "freshness": {"warn_after": "12h"}})
    for back in range(20, -1, -1):
        add_shard(scene, back)
    for hours, severity in ((8, "warn"), (24, "error")):
        found = problems(cli, "check", now=NOW + hours * HOUR)
        assert [finding["severity"] for finding in found.values()] == [severity]


def test_a_warning_that_could_never_come_is_refused(cli):
    cli.policy({"tables": "d.t", "freshness": {"warn_after": "2d", "max_age": "12h"}})
    result = cli("check")
    assert result.exit_code == 2 and "`warn_after` is longer than `max_age`" in result.stderr
