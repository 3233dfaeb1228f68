"""The job that usually writes a table fails, and dbt's models beside a connector's tables."""

import pytest

from tests.app.jobs.scenes import MINUTE, at, query
from tests.checks.writers.team import BOB, DBT, LOADER

SPEND, WHY = "marts.spend", "Unrecognized name: cost at [4:3]"


def models(team):
    """Two of the siblings add no rows on some days, and are then not written."""
    team.daily(SPEND, days=range(30, 0, -1), clock="05:10", write=team.merge)
    for n, name in enumerate(("marts.leads", "marts.refunds", "marts.orders")):
        idle = team.random.sample(range(1, 30), 10 * (n < 2))
        team.daily(name, 40, [31], write=team.merge)
        for day in range(30, -3, -1):
            rows = team.random.randint(30, 50) * (day not in idle)
            team.merge(name, at("05:11", day) + n * MINUTE, rows)


def test_a_model_that_fails_beside_its_siblings_is_an_error_that_morning(team, cli):
    models(team)
    team.merge(SPEND, at("05:10"), 0, error=WHY, id="broken")
    team.begin(last=1)
    assert team.problems(at("05:15")) == {}  # it may be retried
    [found] = team.agreed(at("06:00"), SPEND)
    assert (found["severity"], found["context"]["job"]["id"]) == ("error", "broken")
    assert found["message"].endswith(f"usually writes it failed on Wed 10 Jun 05:10: {WHY}")
    assert list(team.problems(at("12:00"))) == [(SPEND, "freshness")]
    team.merge(SPEND, at("05:10", -1), 20_000)
    assert team.problems(at("06:00", -1)) == {}
    assert cli.json("incidents", now=at("07:00", -1))["incidents"][0]["ending"] == "recovered"


def test_a_model_that_dbt_skipped_is_no_idle_table_of_a_connector(team):
    models(team)
    team.begin(last=1)
    assert team.problems(at("09:00"))[SPEND, "freshness"]["severity"] == "error"


def test_a_model_that_found_no_rows_is_only_unusual(team):
    models(team)
    team.merge(SPEND, at("05:10"), 0)
    team.begin(last=1)
    assert [f["severity"] for f in team.problems(at("09:00")).values()] == ["warn"]


@pytest.mark.parametrize(
    ("failed", "user", "written"),
    [("05:10", DBT, "05:20"), ("05:30", DBT, "05:10"), ("05:10", BOB, None)],
    ids=["a retry succeeded", "after a good run", "someone else's job"],
)
def test_a_failure_that_harms_nothing(team, failed, user, written):
    team.daily(SPEND, days=range(30, 0, -1), clock="05:10", write=team.merge)
    team.merge(SPEND, at(failed), 0, user, error=WHY)
    if written:
        team.merge(SPEND, at(written), 10_000)
    team.begin(last=1)
    assert team.problems(at("06:30")) == {}
    assert not written or team.problems(at("05:40", -1)) == {}


def test_a_query_that_failed_before_it_named_its_table_is_known_by_its_task(team, scene):
    labels = {"airflow-dag": "nightly", "airflow-task": "spend"}
    team.daily(SPEND, days=range(30, 0, -1), write=team.merge, user=LOADER, labels=labels)
    team.begin(last=1)
    broken = query(None, at("04:00"), statement=None, error=WHY, labels=labels)
    scene.job(broken | {"user_email": LOADER})
    [found] = team.agreed(at("04:30"), SPEND)
    assert WHY in found["message"]
