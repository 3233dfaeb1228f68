"""What a table owes is stored, so it is known beyond the window, to every kind of run."""

import csv

import pytest

from tests.builders import LONG_AGO
from tests.checks.account.tables import HOUR, at
from tests.report.reading import stories_of


def failing(cli, *command, now):
    found = cli.json(*command, now=now)["findings"]
    return {f["check"] for f in found if (f["status"], f["severity"]) == ("fail", "error")}


@pytest.mark.parametrize(
    ("fault", "recorder"),
    [("emptied", "run"), ("no rows", "run"), ("no rows", "snapshot"), ("stopped", "snapshot")],
)
def test_a_fault_outlasts_the_window_and_ends_with_its_repair(
    cli, scene, slack, monkeypatch, fault, recorder
):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    good = 900_000
    for day in range(12):
        good += 10_000 + 37 * (day % 5)
        scene.table("p.d.t", good, at(day), LONG_AGO)
        cli(recorder, now=at(day, 9))
    for day in (12, 13, 14, *range(20, 240, 20)):
        if fault == "no rows" or (fault, day) == ("emptied", 12):
            scene.table("p.d.t", 0 if fault == "emptied" else good, at(day), LONG_AGO)
        cli(recorder, now=at(day, 9))
    now = at(220, 10)
    assert failing(cli, "check", now=now) == failing(cli, "check", "--tables", "d.t", now=now)
    assert failing(cli, "check", now=now)
    assert " recovered" not in "\n".join(map(slack.render, slack.messages))
    cli("report", now=now)
    story = stories_of((cli.folder / "bqmeta-report.html").read_text())["p.d.t"]
    assert "fail" in {finding["status"] for finding in story["findings"]}

    scene.table("p.d.t", good + 10_000, at(221), LONG_AGO)
    cli(recorder, now=at(221, 9))
    assert not failing(cli, "check", "--tables", "d.t", now=at(221, 9))
    assert recorder == "snapshot" or "d.t recovered" in slack.render(slack.messages[-1])


def backtest_of(cli, rows):
    columns = ["snapshot_at", "project_id", "dataset_id", "table_id", "creation_time"]
    columns += ["last_modified_time", "row_count", *rows[0][-1]]
    with (cli.folder / "h.csv").open("w", newline="") as file:
        lines = (
            [seen, "p", "d", name, LONG_AGO, written, count, *more.values()]
            for seen, name, written, count, more in rows
        )
        csv.writer(file).writerows([columns, *lines])
    return cli.json("backtest", "--history", "h.csv")["findings"]


def test_a_file_in_which_a_table_loses_most_of_its_partitions(cli):
    rows = [
        (at(day, 9), "t", at(own + 1), 10_000 + own, {"partition_id": f"{at(own):%Y%m%d}"})
        for day in range(10, 24)
        for own in range(20 * (day >= 22), day)
    ]
    found = backtest_of(cli, rows)
    assert [(f["at"][:10], f["severity"]) for f in found] == [
        (f"{at(day):%F}", "error") for day in (22, 23)
    ]
    assert len(found[0]["observed"]["partitions"]) == 20


@pytest.mark.parametrize(("no", "yes"), [("false", "true"), ("FALSE", "TRUE"), ("0", "1")])
def test_a_table_that_a_file_marks_as_deleted_is_gone(cli, no, yes):
    rows = [
        (at(day, 9), name, at(0) - HOUR, 500, {"deleted": yes if name == "t" and day > 5 else no})
        for day in range(8)
        for name in ("other", "t")
    ]
    found = backtest_of(cli, rows)
    assert [(f["table"], f["check"]) for f in found] == [("p.d.t", "presence")] * 2
