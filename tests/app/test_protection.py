"""No check says `ok` where it could not have failed, and such tables are listed."""

import random

import pytest
import yaml

from tests.app.jobs.scenes import DAY, HOUR, NOW, at, query
from tests.builders import LONG_AGO
from tests.report import office
from tests.report.reading import data_of

LATER = NOW + HOUR


def statuses(cli, table, *more, now=LATER):
    result = cli.json("check", "--all", *more, now=now)
    return {f["check"]: f["status"] for f in result["findings"] if f["table"] == f"p.{table}"}


def recorded(cli, scene, writes, rows=100):
    """`d.t` has had daily snapshots for 60 days, and gained `rows` with each write."""
    lines = ["snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"]
    for seen in (NOW - back * DAY for back in range(60, -1, -1)):
        past = [LONG_AGO, *(write for write in writes if write <= seen)]
        lines.append(f"{seen},d,t,{LONG_AGO},{past[-1]},{rows * (100 + len(past))}")
    (cli.folder / "past.csv").write_text("\n".join(lines))
    assert cli("history", "import", "past.csv").exit_code == 0
    scene.table("p.d.t", rows * (100 + len(past)), past[-1], LONG_AGO)


def endings(cli, now):
    told = cli.json("incidents", "--since", "90d", now=now)
    return [(incident["check"], incident["ending"]) for incident in told["incidents"]]


def test_tables_with_no_schedule_or_limit_are_listed_by_reach_with_rules_that_work(cli, scene):
    office.arrange(cli, scene)
    assert statuses(cli, "raw.rates")["freshness"] == "skipped"
    doctor = cli.json("doctor", now=LATER)
    names = [table["table"] for table in doctor["unprotected"]]
    assert names == ["p.raw.rates", "p.old.visits", "p.old.clicks", "p.raw.notes"]
    assert doctor["exit"] == 0
    cli("report", "-o", "r.html", now=LATER)
    assert data_of((cli.folder / "r.html").read_text())["unprotected"] == doctor["unprotected"]

    pasted = [line for line in cli("doctor", now=LATER).stdout.splitlines() if line[:2] == "  "]
    cli.policy(*yaml.safe_load("\n".join(pasted)))
    assert cli.json("doctor", now=LATER)["unprotected"] == []
    assert statuses(cli, "raw.rates")["freshness"] == "ok"
    assert statuses(cli, "raw.rates", now=NOW + 300 * DAY)["freshness"] == "fail"


def test_a_check_that_is_off_and_an_empty_table_are_listed_too(cli, scene):
    recorded(cli, scene, [], rows=0)
    scene.table("p.d.events_20260610", 5, NOW)
    scene.table("p.d.events_20260609", 5, NOW - DAY)
    cli.policy({"tables": "d.events_*", "growth": "off"})
    family, empty = cli.json("doctor", now=LATER)["unprotected"]
    assert (family["checks"], set(empty["checks"])) == (
        {"growth": "a rule turns it off"},
        {"freshness", "growth"},
    )
    assert statuses(cli, "d.t")["growth"] == "skipped"
    cli.policy({"tables": "d.events_*", "growth": "off"}, yaml.safe_load(family["rule"]))
    assert [table["table"] for table in cli.json("doctor", now=LATER)["unprotected"]] == ["p.d.t"]


def test_a_new_table_and_a_working_one_pass_nothing_that_they_could_not_fail(cli, scene):
    for name in ("t", "t__dbt_tmp"):
        scene.table(f"p.d.{name}", 5, NOW, schema={"id": "INT64"})
    first = cli.json("run", "--all", now=NOW)
    assert (first["summary"]["ok"], first["summary"]["unknown"], first["exit"]) == (0, 0, 0)
    later = statuses(cli, "d.t", now=NOW + 3 * DAY)
    assert (later["presence"], later["schema"]) == ("ok", "ok")
    assert set(statuses(cli, "d.t__dbt_tmp", now=NOW + 3 * DAY).values()) == {"skipped"}


@pytest.mark.parametrize("tables", ["", "d.t", "d.*", "d.v"])
def test_a_run_or_a_gate_over_static_tables_still_passes(cli, scene, tables):
    recorded(cli, scene, [])
    scene.table("p.d.v", modified=LONG_AGO, sql="SELECT * FROM d.t")
    gate = ("--tables", tables) if tables else ()
    result = cli.json("check", "--only", "freshness", *gate, now=LATER)
    assert (result["exit"], result["findings"], result["summary"]["ok"]) == (0, [], 0)


def test_a_limit_that_is_taken_away_is_no_recovery(cli, scene):
    recorded(cli, scene, [])
    cli.policy({"tables": "d.t", "freshness": {"max_age": "1d"}})
    cli("run", now=LATER)
    cli.policy()
    cli("run", now=LATER + HOUR)
    assert endings(cli, LATER + HOUR) == [("freshness", None)]
    cli("run", now=LATER + 7 * DAY)
    assert endings(cli, LATER + 7 * DAY) == [("freshness", "retired")]


def test_a_silence_with_no_schedule_fails_until_a_write_comes(cli, scene):
    chance = random.Random(1)
    writes = sorted(NOW - chance.uniform(0, 60) * DAY for _ in range(30))
    recorded(cli, scene, [write.replace(microsecond=0) for write in writes])
    assert statuses(cli, "d.t")["freshness"] == "skipped"
    for days in (40, 41, 90):
        cli("run", now=NOW + days * DAY)
        assert endings(cli, NOW + days * DAY) == [("freshness", None)]
    scene.table("p.d.t", 13_200, NOW + 91 * DAY)
    cli("run", now=LATER + 91 * DAY)
    assert endings(cli, LATER + 91 * DAY) == [("freshness", "recovered")]


def test_inputs_is_skipped_for_a_model_whose_inputs_are_never_loaded(cli, scene):
    scene.table("p.mart.codes", 5, at("06:01"))
    for back in range(8):
        scene.job(office.by(office.DBT, query("mart.codes", at("06:00", back), "raw.rates")))
    office.arrange(cli, scene)
    found = [statuses(cli, f"mart.{name}")["inputs"] for name in ("codes", "sales")]
    assert found == ["skipped", "ok"]


def test_a_scratch_table_needs_no_protection(cli, scene):
    scene.table("p.ana.try", 5, at("14:01", 2))
    scene.job(office.by(office.ANA, query("ana.try", at("14:00", 2))))
    scene.table("p.raw.rates", 5, LONG_AGO)
    for days in (0, 8):
        cli("snapshot", now=NOW + days * DAY)
    assert statuses(cli, "ana.try", now=NOW + 8 * DAY)["freshness"] == "skipped"
    listed = cli.json("doctor", now=NOW + 8 * DAY)["unprotected"]
    assert [table["table"] for table in listed] == ["p.raw.rates"]


def test_the_page_counts_a_failing_scratch_table_apart_as_slack_does(cli, scene):
    scene.table("p.ana.try", 5_000, at("14:01", 9))
    scene.job(office.by(office.ANA, query("ana.try", at("14:00", 9))))
    cli("run", now=NOW - DAY)
    scene.table("p.ana.try", 0, at("08:01"))
    scene.job(office.by(office.ANA, query("ana.try", at("08:00"), statement="TRUNCATE_TABLE")))
    assert [finding["scratch"] for finding in cli.json("run", now=NOW)["findings"]] == [True]
    cli("report", "-o", "r.html", now=LATER)
    counts = data_of((cli.folder / "r.html").read_text())["problem_counts"]
    assert (counts["warnings"], counts["scratch"]) == (0, 1)
