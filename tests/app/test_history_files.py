"""The history stays whole through overlapping imports, and through an export."""

from datetime import timedelta

import pytest

from tests.builders import LONG_AGO, utc

T0, HOUR, DAY = utc("2026-06-09 12:00"), timedelta(hours=1), timedelta(days=1)
HEADER = "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"


@pytest.fixture
def bring(cli):
    def import_file(tables, days, *flags, shift=0):
        moments = [(day, T0 + day * DAY + shift * HOUR) for day in days]
        rows = [f"{at},d,{t},{LONG_AGO},{at},{1000 + day}" for day, at in moments for t in tables]
        (cli.folder / "past.csv").write_text("\n".join([HEADER, *rows]))
        return cli("history", "import", "past.csv", *flags)

    cli.policy()
    return import_file


@pytest.mark.parametrize(
    ("tables", "days", "shift", "words"),
    [
        ("a", range(5), 1, "5 days from 2026-06-09 to 2026-06-13 (the history has other snapshots"),
        ("c", range(5), 0, "the history has these snapshots without c"),
        ("ab", range(5), -9, "the history has other snapshots"),
        ("a", [6], 0, "the source lacks b"),
    ],
)
def test_an_overlap_is_refused_and_changes_nothing(cli, bring, tables, days, shift, words):
    bring("ab", [*range(5), 8])
    before = cli("history", "export").stdout
    result = bring(tables, days, shift=shift)
    assert result.exit_code == 2 and words in result.stderr and "p.d on" in result.stderr
    assert cli("history", "export").stdout == before


def test_the_same_snapshots_later_days_and_a_gap_are_taken(bring):
    assert "added 2 snapshots" in bring("ab", [0, 3]).stdout
    assert "added 0 snapshots" in bring("a", [0, 3]).stdout
    assert "added 3 snapshots" in bring("ab", range(5)).stdout


def test_the_other_days_can_be_imported(bring):
    bring("ab", [3, 4])
    said = bring("ab", range(5), "--skip-overlap", shift=-5).stdout
    assert "added 3 snapshots" in said and "Left out: p.d on 2 days" in said


def test_a_family_keeps_its_totals_and_cost_elsewhere(cli, scene):
    cli.policy()
    for day in range(20):
        at = T0 + (day - 19) * DAY
        scene.table(f"p.d.events_{at:%Y%m%d}", 11_500, at - HOUR, size=2**30)
        if day > 16:
            cli("snapshot", now=at)
    exported, cost = cli("history", "export").stdout, cli.json("cost", now=T0)
    (cli.folder / "past.csv").write_text(exported)
    cli.policy(history="p.elsewhere", exclude="bqmeta.*")
    cli("history", "import", "past.csv")
    sql = "SELECT row_count FROM `p.elsewhere.daily` WHERE dataset_id = 'd' ORDER BY insert_date"
    assert [int(row["row_count"]) for row in scene.query(sql)] == [207_000, 218_500, 230_000]
    assert cli.json("cost", now=T0) == cost | {"query_projects": []}  # an export has no jobs
    assert cli("history", "export").stdout == exported
