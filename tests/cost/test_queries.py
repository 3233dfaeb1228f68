"""The large tables that no query has read."""

from tests.app.jobs.scenes import DAY, HOUR, NOW, query
from tests.builders import LONG_AGO
from tests.report import office
from tests.report.office import ANA, DBT, by, read

LARGE = 10**8  # rows


def unqueried(cli, now=NOW + HOUR):
    return [table["table"] for table in cli.json("cost", now=now)["unqueried_tables"]]


def test_a_table_is_listed_until_it_is_read_and_again_a_month_later(cli, scene):
    office.arrange(cli, scene)
    assert unqueried(cli) == ["p.old.clicks"]
    printed = cli("cost", now=NOW).stdout
    assert "no query in these projects in 30 days" in printed and "unused" not in printed
    scene.job(read(ANA, "old.clicks", NOW + 14 * DAY))
    cli("snapshot", now=NOW + 15 * DAY)
    assert unqueried(cli, NOW + 15 * DAY) == ["p.old.visits"]


def test_a_build_and_a_wildcard_read_it_and_a_young_or_excluded_one_is_left_out(cli, scene):
    for name in ("input", "hits_20250101", "hits_20250102", "secret", "idle"):
        scene.table(f"p.d.{name}", LARGE, LONG_AGO)
    scene.table("p.d.young", LARGE, NOW - 5 * DAY)
    scene.job(by(DBT, query("elsewhere.d.mart", NOW - 29 * DAY, "d.input")))
    scene.job(read(ANA, "d.hits_2025*", NOW - 3 * DAY))
    cli.policy(exclude=["d.secret"])
    cli("snapshot", now=NOW)
    assert unqueried(cli) == ["p.d.idle"]


def test_nothing_is_said_unless_30_days_of_jobs_are_known(cli, scene, sandbox):
    scene.table("p.d.idle", LARGE, LONG_AGO)
    cli.policy(exclude=["later.*"])
    scene.table("p.later.busy", LARGE, LONG_AGO)
    scene.job(read(ANA, "later.busy", NOW - DAY))
    cli("snapshot", now=NOW)
    cli.policy()
    cli("snapshot", now=NOW + DAY)
    assert unqueried(cli, NOW + DAY) == ["p.d.idle"]
    sandbox.deny("p", right="bigquery.jobs.listAll")
    cli("snapshot", now=NOW + 4 * DAY)
    assert unqueried(cli, NOW + 4 * DAY) == []
    assert "no query" not in cli("cost", now=NOW + 4 * DAY).stdout
