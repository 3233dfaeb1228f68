"""Work by hand, and the look-alikes that must still page."""

import pytest

from tests.app.jobs.scenes import NOW, at
from tests.checks.writers.team import ANA, BOARD, BOB, DBT

STATS, ON = "ads.stats", range(30, -5, -1)


def started(team, **more):
    loads = team.daily(STATS, days=ON, **more)
    team.begin(last=1)
    assert team.problems(NOW) == {}
    return loads


@pytest.mark.parametrize("rows", [300, 30_000, 5_000_000])
def test_a_backfill_is_a_warning_that_names_the_person_and_does_not_stand(team, heard, rows):
    started(team)
    team.load(STATS, at("15:00"), rows, BOB)
    [found] = team.agreed(at("16:00"), STATS)
    assert (found["severity"], found["context"]["job"]["user"]) == ("warn", BOB)
    assert found["message"] == f"had {rows:,} rows added by hand by {BOB} on Wed 10 Jun 15:00"
    heard()
    assert team.agreed(at("09:00", -1), STATS) == []
    [daily] = heard()
    assert BOB in daily and "recovered" not in daily and "🚨" not in daily
    expected = team.ask(at("09:00", -2))[STATS, "growth"]["expected"]
    assert 9_000 < expected["typical"] < 11_000 and expected["warn_high"] < 15_000


def test_a_daily_snapshot_sees_a_backfill_with_the_next_load(team):
    started(team)
    team.load(STATS, at("15:00"), 300_000, BOB)
    [found] = team.agreed(at("09:00", -1), STATS)
    assert (
        found["severity"] == "warn" and f"300,000 rows added by hand by {BOB}" in found["message"]
    )
    assert team.problems(at("09:00", -2)) == {}


@pytest.mark.parametrize("first_look", [at("16:00"), at("09:00", -1)])
@pytest.mark.parametrize(("kept", "severity"), [(0.93, "warn"), (0.8, "error"), (2, "error")])
def test_a_full_refresh(team, first_look, kept, severity):
    started(team, write=team.merge)
    labels = {"dbt_invocation_id": "by-hand"}
    team.create(STATS, at("15:00"), lambda rows: int(kept * rows), BOB, labels=labels)
    [found] = team.agreed(first_look, STATS)
    assert found["severity"] == severity and BOB in found["message"]
    assert bool(team.problems(at("09:00", -2))) is (severity == "error")


def test_a_persons_delete_from_a_pipelines_table_pages(team, heard):
    started(team)
    team.delete(STATS, at("15:00"), 50_000)
    [found] = team.agreed(at("16:00"), STATS)
    assert found["severity"] == "error" and found["message"].endswith(f"; {ANA} changed it by hand")
    assert heard()[-1].startswith("🚨")
    team.merge(STATS, at("17:00"), 50_000, ANA, statement="INSERT")
    assert team.problems(at("18:00")) == team.problems(at("09:00", -1)) == {}


@pytest.mark.parametrize("more", [{}, {"labels": {"data_source_id": "scheduled_query"}}])
def test_a_scheduled_query_under_a_persons_account_is_a_pipeline(team, more):
    team.daily(STATS, days=range(30, 0, -1), write=team.merge, user=ANA, **more)
    team.merge(STATS, at("15:00" if more else "04:00"), 200_000, ANA, **more)
    team.begin(last=1)
    [found] = team.agreed(at("16:00"), STATS)
    assert found["severity"] == "error" and "by hand" not in found["message"]


@pytest.mark.parametrize("came", [0, 2_000])
def test_a_person_who_brings_what_the_load_lacked_has_repaired_it(team, cli, came):
    team.daily(STATS, days=[day for day in ON if day])
    if came:
        team.load(STATS, at("04:00"), came)
    team.begin(last=1)
    assert [f["severity"] for f in team.problems(NOW).values()] == ["error"]
    team.load(STATS, at("10:00"), 10_000 - came, BOB)
    assert team.problems(at("11:00")) == team.problems(at("09:00", -1)) == {}
    assert cli.json("incidents", now=at("10:00", -1))["incidents"][0]["ending"] == "recovered"


@pytest.mark.parametrize("looks", [[NOW, at("16:00")], [at("16:00")]])
def test_a_few_rows_by_hand_do_not_hide_a_short_load(team, looks):
    team.daily(STATS, days=range(30, 0, -1))
    team.load(STATS, at("04:00"), 1_000)
    team.load(STATS, at("15:00"), 50, BOB)
    team.begin(last=1)
    assert [team.problems(now)[STATS, "growth"]["severity"] for now in looks][-1] == "error"


def test_a_run_by_hand_may_bring_a_part_of_the_next_load(team):
    team.daily(STATS, days=range(30, -1, -1), write=team.merge)
    team.begin(last=1)
    team.ask(NOW)
    team.merge(STATS, at("18:00"), 7_000, BOB)
    team.merge(STATS, at("04:00", -1), 3_000)
    assert [f["severity"] for f in team.problems(at("19:00")).values()] == ["warn"]
    assert team.problems(at("09:00", -1)) == {}


@pytest.mark.parametrize(
    ("reader", "dropper", "severity"),
    [(BOB, BOB, "warn"), (BOARD, BOB, "error"), (DBT, BOB, "error"), (None, DBT, "error")],
)
def test_a_drop_by_hand_pages_if_the_table_has_reach(team, reader, dropper, severity):
    team.daily(STATS)
    team.daily("ads.other")
    if reader == DBT:
        team.create("mart.ads", at("05:00", 20), 10, DBT, [STATS])
    elif reader:
        team.read(STATS, at("11:00", 20), reader)
    team.drop(STATS, at("10:00"), dropper)
    team.begin(last=1)
    team.ask(NOW)
    found = team.problems(at("11:00"))[STATS, "presence"]
    assert (found["severity"], BOB in found["message"]) == (severity, dropper == BOB)
