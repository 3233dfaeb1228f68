"""Scratch tables, with jobs and without, and the real tables that look like them."""

from random import Random

import pytest

from tests.app.jobs.scenes import MINUTE, NOW, at
from tests.checks.writers.team import ANA, BOARD, BOB, DBT

COHORT = "lab.cohort"


def emptied(team, **more):
    team.daily("raw.orders", days=range(30, -3, -1))
    for when, rows in (
        (at("10:20", 12), 50_000),
        (at("16:45", 9), 50_400),
        (at("13:10", 5), 50_900),
    ):
        team.create(COHORT, when, rows, inputs=["raw.orders"], **more)
    team.read(COHORT, at("13:15", 5), ANA)
    team.create(COHORT, at("11:30"), 0, **more)


def severity(team):
    team.begin(last=1)
    team.ask(NOW)
    return team.problems(at("12:00"))[COHORT, "growth"]["severity"]


def test_it_is_only_counted_in_a_daily_message_that_goes_out_anyway(team, cli, heard):
    emptied(team)
    assert severity(team) == "warn"
    assert (
        team.problems(at("12:00"), "check", "--tables", "lab.*")[COHORT, "growth"]["severity"]
        == "error"
    )
    replayed = cli.json("backtest", now=at("12:00"))["findings"]
    assert [f["severity"] for f in replayed if f["at"] == at("12:00").isoformat()] == ["warn"]
    team.ask(at("09:00", -1))
    assert len(heard()) == 1  # the first run's
    team.load("raw.orders", at("15:00", -1), 90_000, BOB)
    team.drop(COHORT, at("15:10", -1))
    team.ask(at("16:00", -1))
    team.ask(at("09:00", -2))
    [daily] = heard()
    assert "warnings on 1 scratch table" in daily and "cohort" not in daily


@pytest.mark.parametrize(
    "use",
    [
        lambda team: team.read(COHORT, at("10:00", 4), BOARD),
        lambda team: team.read(COHORT, at("10:00", 4), BOB),
        lambda team: team.read("lab.coh*", at("10:00", 4), BOARD),
        lambda team: team.read(COHORT, at("10:00", 4), ANA, labels={"requestor": "looker_studio"}),
        lambda team: team.create("mart.kpi", at("05:00", 4), 10, DBT, [COHORT]),
        lambda team: team.merge(COHORT, at("05:00", 4), 10, BOARD),
        lambda team: team.cli.policy({"tables": "lab.*", "owner": "@data"}),
    ],
    ids=["dashboard", "colleague", "wildcard", "her dashboard", "model", "pipeline", "rule"],
)
def test_a_hand_made_table_that_others_use_pages(team, use):
    emptied(team)
    use(team)
    assert severity(team) == "error"


@pytest.mark.parametrize("label", ["dbt_invocation_id", "airflow-dag", "data_source_id"])
def test_a_tools_table_under_her_account_pages(team, label):
    emptied(team, labels={label: "x"})
    assert severity(team) == "error"


def test_a_table_of_her_cron_job_pages(team):
    for day in range(6, 0, -1):
        team.create(COHORT, at("07:30", day) + day * MINUTE, 50_000 + 100 * -day)
    team.create(COHORT, at("11:30"), 0)
    team.daily("raw.orders")
    assert severity(team) == "error"


def test_a_change_with_no_job_shows_another_writer(team):
    emptied(team)
    team.write_from_elsewhere(COHORT, at("05:00", 3), 700)
    assert severity(team) == "error"


def test_what_came_before_the_oldest_job_says_nothing(team):
    emptied(team)
    team.daily(COHORT, days=[31], write=lambda *_: None)
    assert severity(team) == "warn"


def analysts_month(team):
    """She makes a table on most days, at any hour, and later rewrites and drops it."""
    random = Random(3)
    team.daily("raw.orders", days=range(30, -9, -1))
    for day in random.sample(range(28, -2, -1), 16):
        name, times = f"lab.try_{chr(100 + day % 20)}{day + 2}x", random.sample(range(540), 3)
        made, rewritten, dropped = (
            at("09:00", day - 3 * n) + own * MINUTE for n, own in enumerate(times)
        )
        team.create(name, made, 80_000)
        team.create(name, rewritten, random.choice([0, 20_000, 160_000]))
        team.drop(name, dropped)


@pytest.mark.parametrize("has_jobs", [True, False])
def test_an_analyst_in_her_own_dataset_pages_nobody(team, sandbox, heard, has_jobs):
    analysts_month(team)
    if not has_jobs:
        sandbox.deny("p", right="bigquery.jobs.listAll")
    team.begin(last=1)
    found = [f for day in range(0, -6, -1) for f in team.problems(at("19:00", day)).values()]
    assert found and {f["severity"] for f in found} == {"warn"}
    [first] = heard()
    assert ("roles/bigquery.resourceViewer" in first) is not has_jobs


@pytest.mark.parametrize("kind", ["scheduled", "working", "connector"])
def test_without_jobs_a_pipelines_dataset_is_never_scratch(team, cli, kind):
    cli.policy(lineage=False)
    random = Random(5)
    if kind == "working":
        team.daily("raw.orders")
        for day in range(25, 2, -2):
            team.create(name := f"lab.m{day}__dbt_tmp", at("08:00", day) - day * 17 * MINUTE, 9)
            team.drop(name, at("08:00", day - 1))
    else:
        analysts_month(team)
    team.create(COHORT, at("10:00", 29), 50_000)
    if kind == "scheduled":
        team.daily("lab.nightly")
    for day in (27, 22, 20, 13, 11, 4) if kind == "connector" else ():
        when = at("00:00", day) + random.randrange(1400) * MINUTE
        team.merge(COHORT, when, 40)
        team.merge("lab.accounts", when + MINUTE, 40)
    team.create(COHORT, at("11:30"), 0)
    assert severity(team) == "error"
