"""A backtest's text and its progress, and what an import of hourly snapshots stores."""

import csv
import io
from collections import Counter
from datetime import timedelta

import pytest

from airflow_bqmeta.cli import progress
from tests.builders import utc

START, HOUR = utc("2026-06-10T00:00"), timedelta(hours=1)
WRITES = (0, 8, 9, 10, 11, 12, 13, *range(20, 30))  # so it is late at 4 to 7, and at 17 to 19
HEADER = "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count,table_type"


@pytest.fixture(autouse=True)
def hourly_file(cli):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "210m"}})
    lines = [HEADER]
    for hour in range(30):
        at, last = START + hour * HOUR, max(write for write in WRITES if write <= hour)
        own = f"t,{START},{START + last * HOUR},{100 + last},TABLE"
        lines += [
            f"{at},d,{',,,,UNREADABLE' if hour == 6 else own}",
            f"{at},e,s,{START},{START},5,",
        ]
        lines += [f"{at},e,brief,{START},{START},1,"] * (2 <= hour < 4)
    (cli.folder / "h.csv").write_text("\n".join(lines))


def test_the_text_has_a_line_for_each_episode_and_the_json_one_for_each_snapshot(cli):
    *lines, _, _ = cli("backtest", "--history", "h.csv", "--only", "freshness").stdout.splitlines()
    assert [line.split()[1:7:2] for line in lines[1:]] == [
        ["04:00", "07:00", "p.d.t"],
        ["06:00", "06:00", "p.d.*"],
        ["17:00", "19:00", "p.d.t"],
    ]
    found = cli.json("backtest", "--history", "h.csv", "--only", "freshness")["findings"]
    assert [int(finding["at"][11:13]) for finding in found] == [4, 5, 6, 7, 17, 18, 19]


@pytest.mark.parametrize("source", [("--history", "h.csv"), ()])
def test_with_no_terminal_a_long_one_says_how_far_it_is(cli, monkeypatch, source):
    cli("history", "import", "h.csv")
    assert not cli("backtest", *source).stderr
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    assert "Reading snapshots: 12 of 30\n" in cli("backtest", *source).stderr


def test_an_import_stores_what_changed_and_loses_nothing(cli, scene):
    cli("history", "import", "h.csv")
    stored = scene.query("SELECT kind, table_id FROM p.bqmeta.snapshots WHERE dataset_id = 'e'")
    counts = Counter((row["kind"], row["table_id"]) for row in stored)
    assert (counts["table", "s"], counts["table", "brief"], counts["gone", "brief"]) == (3, 1, 1)
    exported = csv.DictReader(io.StringIO(cli("history", "export").stdout))
    assert Counter(row["table_id"] for row in exported) == {"t": 29, "": 1, "s": 30, "brief": 2}
    assert cli.json("backtest", "--all") == cli.json("backtest", "--all", "--history", "h.csv")
