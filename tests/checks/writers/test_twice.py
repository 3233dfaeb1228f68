"""A load that ran twice, and the pairs of loads that only look like one."""

import pytest

from tests.app.jobs.scenes import NOW, at, load, store
from tests.checks.writers.team import BOB

LEDGER = "erp.ledger"


def loaded_twice(team, days=range(30, -17, -1)):
    rows = team.daily(LEDGER, days=days)[0]
    team.load(LEDGER, at("04:13"), rows, id="again")
    team.begin(last=2)
    assert team.problems(at("09:00", 1)) == {}
    return rows


def endings(cli, now):
    return [own["ending"] for own in cli.json("incidents", "--since", "30d", now=now)["incidents"]]


def test_it_is_an_error_with_both_jobs_until_the_rows_are_taken_back(team, cli, heard):
    rows = loaded_twice(team)
    [found] = team.agreed(at("05:00"), LEDGER)
    assert (found["severity"], found["observed"]["jobs"]) == ("error", ["job_31", "again"])
    assert found["message"] == (
        "was loaded twice on Wed 10 Jun 04:13: the jobs job_31 and again, 13m apart, each added "
        f"{rows:,} rows of the same size"
    )
    assert "'2026-06-10 04:12:00+00'" in found["context"]["recovery"]["statement"]
    assert heard()[-1].startswith("🚨")
    for later in (at("05:30"), at("09:00", -1)):
        assert [f["message"] for f in team.agreed(later, LEDGER)] == [found["message"]]
    team.delete(LEDGER, at("03:55", -2), rows, BOB)  # one snapshot sees it with the next load
    assert team.agreed(at("09:00", -2), LEDGER) == []
    assert team.problems(at("09:00", -3)) == {}
    assert endings(cli, at("10:00", -3)) == ["recovered"]


def test_a_repair_of_its_own_fails_nothing(team, cli):
    rows = loaded_twice(team)
    team.ask(NOW)
    team.delete(LEDGER, at("11:00"), rows, BOB)
    assert team.problems(at("12:00")) == team.problems(at("09:00", -1)) == {}
    assert endings(cli, at("10:00", -1)) == ["recovered"]


@pytest.mark.parametrize(("accepts", "ending"), [(False, "not_repaired"), (True, "new_level")])
def test_rows_that_stay_never_recover(team, cli, accepts, ending):
    loaded_twice(team)
    team.ask(NOW)
    if accepts:
        assert cli("accept", LEDGER, now=at("10:00")).exit_code == 0
    for day in (-1, -13, -14):
        assert bool(team.problems(at("09:00", day))) is (not accepts and day > -14)
    assert endings(cli, at("10:00", -14)) == [ending]


@pytest.mark.parametrize("kind", ["other bytes", "replaces", "deletes first", "hours apart"])
def test_a_second_load_that_is_no_repeat(team, kind):
    rows = team.daily(LEDGER)[0]
    if kind == "deletes first":
        team.delete(LEDGER, at("04:12"), rows, "loader@p.iam.gserviceaccount.com")
    more = {"other bytes": {"size": 77}, "replaces": {"mode": "WRITE_TRUNCATE"}}.get(kind, {})
    team.load(LEDGER, at("12:00" if kind == "hours apart" else "04:13"), rows, **more)
    team.begin(last=1)
    assert not any("twice" in f["message"] for f in team.problems(at("13:00")).values())


@pytest.mark.parametrize("clocks", [["04:00"], ["04:00", "04:13"]])
def test_loads_that_always_have_those_rows_are_chance(team, clocks):
    team.daily(LEDGER, days=[31])
    for when in {at("04:13"), *(at(clock, day) for day in range(31) for clock in clocks)}:
        team.load(LEDGER, when, 320)
    team.begin(last=1)
    assert not any("twice" in f["message"] for f in team.problems(NOW).values())


def test_a_partition_that_is_loaded_twice(team, scene, cli):
    partitions = []
    for day in range(20, -1, -1):
        rows, when = 1000 + 37 * day % 90, at("04:01", day)
        job = load(f"web.hits${when:%Y%m%d}", at("04:00", day), rows)
        job["statistics"]["load"]["outputBytes"] = str(100 * rows)
        store(scene, job)
        if not day:
            job["statistics"] |= {k: str(int(job["statistics"][k]) + 600_000) for k in TIMES}
            store(scene, job)
            rows, when = 2 * rows, at("04:11")
        partitions.append({"id": f"{when:%Y%m%d}", "rows": rows, "modified": when})
        if day < 3:
            total = sum(own["rows"] for own in partitions)
            scene.table("p.web.hits", total, when, at("00:00", 21), partitions=partitions)
            found = cli.json("run", now=at("09:00", day))["findings"]
            assert [f["severity"] for f in found if "twice" in f["message"]] == ["error"] * (
                not day
            )


TIMES = ("startTime", "endTime")
