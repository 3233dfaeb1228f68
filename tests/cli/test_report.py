"""`bqmeta report` and `bqmeta explain`, against the sandbox and from a CSV."""

from datetime import timedelta

import pytest

from tests.report import warehouse
from tests.report.reading import data_of, statuses_of, stories_of
from tests.report.warehouse import FAULTS, LAST, POLICY

SOON = LAST + timedelta(minutes=20)
STORY = {"days": 24, "faults": FAULTS}
FAILING = {f"p.{name}" for name in FAULTS}


@pytest.fixture
def shop(cli):
    """The CLI, in a folder with the shop's policy and history.csv."""
    cli.policy(**POLICY)
    warehouse.write_history(cli.folder / "history.csv", **STORY)
    return cli


@pytest.fixture
def recorded(shop, scene):
    warehouse.arrange(scene, **STORY)
    assert shop("history", "import", "history.csv").exit_code == 0
    return shop


def report(cli, *arguments, now=SOON):
    result = cli("report", "--output", "out/r.html", *arguments, now=now)
    assert result.exit_code == 0, result.output
    assert str(cli.folder / "out/r.html") in result.stdout
    return (cli.folder / "out/r.html").read_text(encoding="utf-8")


def test_the_history_a_csv_check_and_explain_all_say_the_same(recorded):
    page, from_csv = report(recorded), report(recorded, "--history", "history.csv")
    assert stories_of(page) == stories_of(from_csv)
    data = data_of(page)
    assert {name for name, status in statuses_of(data).items() if status == "fail"} == FAILING
    assert (data["excluded"], data["stale"], data["at"]) == (1, False, LAST.isoformat())

    def said(findings):
        return sorted((f["table"], f["check"], f["message"]) for f in findings)

    assert said(data["problems"]) == said(recorded.json("check", now=LAST)["findings"])
    explained = recorded.json("explain", "raw_app.payments", now=LAST)
    story = stories_of(page)["p.raw_app.payments"]
    for key in ("growth", "schedule", "rules", "rows", "last_modified"):
        assert explained[key] == story[key]
    assert [load["value"] for load in explained["loads"]] == story["loads"]["value"][-14:]


def test_a_csv_needs_no_bigquery_and_stops_at_now(shop, sandbox):
    data = data_of(report(shop, "--history", "history.csv", now=SOON - timedelta(days=1)))
    assert not data["problems"]
    assert set(statuses_of(data).values()) == {"ok"}
    assert not sandbox.requests


@pytest.mark.parametrize(("hours", "stale"), [(25, False), (27, True)])
def test_a_daily_snapshot_is_old_after_26_hours(shop, hours, stale):
    page = report(shop, "--history", "history.csv", now=LAST + timedelta(hours=hours))
    assert data_of(page)["stale"] is stale


def test_an_hourly_snapshot_is_old_after_3_hours(cli, scene):
    scene.table("p.d.t", 5, LAST - timedelta(days=1))
    for hours in (2, 1, 0):
        cli("snapshot", now=LAST - timedelta(hours=hours))
    ages = (timedelta(hours=2.9), timedelta(hours=3.1))
    assert [data_of(report(cli, now=LAST + age))["stale"] for age in ages] == [False, True]


def test_incidents_and_mutes_come_from_the_events(recorded, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    recorded("run", now=LAST + timedelta(minutes=5))
    recorded("mute", "raw_app.members", "--for", "2d", "--reason", "a backfill", now=SOON)
    data = data_of(report(recorded))
    assert {p["table"]: p["since"] for p in data["problems"]} == dict.fromkeys(
        FAILING, "2026-06-09T10:05:00+09:00"
    )
    assert [p["table"] for p in data["problems"] if "muted" in p] == ["p.raw_app.members"]
    assert [(m["reason"], m["until"]) for m in data["mutes"]] == [
        ("a backfill", "2026-06-11T10:20:00+09:00")
    ]


def test_the_tables_of_an_unreadable_dataset_are_not_healthy(recorded, sandbox):
    sandbox.deny("p", "mart")
    recorded("snapshot", now=SOON)
    statuses = statuses_of(data_of(report(recorded)))
    assert statuses["p.mart.daily_sales"] == statuses["p.mart.customer_value"] == "unknown"
    assert statuses["p.raw_ads.clicks"] == "ok"


def test_a_files_unreadable_dataset_keeps_its_tables_and_no_size_is_no_zero(cli):
    (cli.folder / "h.csv").write_text(
        "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count,table_type\n"
        "2026-06-08 10:00,d,t,2026-01-01,2026-06-08,5,TABLE\n"
        "2026-06-09 00:00,d,,,,,UNREADABLE\n"
    )
    data = data_of(report(cli, "--history", "h.csv"))
    assert statuses_of(data) == {"p.d.t": "unknown"} and data["storage"]["bytes"] is None
    said = cli("cost", "--history", "h.csv").stdout
    assert "Size unknown" in said and "could not be read: p.d" in said and "$0.00" not in said


def test_a_band_that_holds_at_its_edge_has_no_cross(cli):
    cli.policy({"tables": "d.t", "growth": "band"})
    heading = "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count\n"
    days = enumerate((1000, 1000, 1100), 7)
    rows = (f"2026-06-0{d} 00:30,d,t,2026-01-01,2026-06-0{d},{n}\n" for d, n in days)
    (cli.folder / "h.csv").write_text(heading + "".join(rows))
    page = report(cli, "--history", "h.csv")
    loads = stories_of(page)["p.d.t"]["loads"]
    assert (data_of(page)["problems"], loads["value"], loads["failed"]) == ([], [0, 100], [])


def test_a_project_that_snapshots_left_behind_is_not_healthy(cli, scene):
    cli.policy(projects=["p", "q"])
    for name in ("p.d.t", "q.d.t"):
        scene.table(name, 5, LAST - timedelta(days=9))
    cli("snapshot", now=LAST - timedelta(days=2))
    cli("snapshot", "--project", "p", now=LAST)
    cli.policy(projects=["p", "q", "r"])
    data = data_of(report(cli))
    assert statuses_of(data) == {"p.d.t": "learning", "q.d.t": "unknown"}
    assert [p["table"] for p in data["problems"]] == ["q.d.*", "r.*.*"]


def test_no_history_is_a_page_that_says_so(cli):
    data = data_of(report(cli))
    assert (data["at"], data["tables"], data["storage"]) == (None, [], None)


def test_a_history_that_cannot_be_read_keeps_the_last_report(recorded, sandbox):
    before = report(recorded)
    sandbox.deny("p", "bqmeta")
    result = recorded("report", "--output", "out/r.html", now=SOON)
    assert result.exit_code == 3
    assert "p.bqmeta.snapshots could not be read" in result.stderr
    assert (recorded.folder / "out/r.html").read_text(encoding="utf-8") == before


@pytest.mark.parametrize("output", ["history.csv", "bqmeta.yaml", "history.csv/r.html", "."])
def test_a_bad_output_is_refused_and_nothing_is_lost(shop, output):
    before = {file: file.read_bytes() for file in shop.folder.iterdir()}
    assert shop("report", "--history", "history.csv", "--output", output).exit_code == 2
    assert {file: file.read_bytes() for file in shop.folder.iterdir()} == before


@pytest.mark.parametrize("output", ["prod.yaml", "new/../prod.yaml", "link.html"])
@pytest.mark.parametrize("content", [b"projects: [p]\n", b"<!doctype html><p>Mine", b"\xff\0"])
def test_another_file_is_refused_before_any_work(cli, sandbox, output, content):
    (file := cli.folder / "prod.yaml").write_bytes(content)
    (cli.folder / "link.html").symlink_to(file)
    result = cli("report", "-o", output)
    assert result.exit_code == 2 and "Give --output another name" in result.stderr
    assert file.read_bytes() == content and not sandbox.requests


def test_an_empty_file_and_an_earlier_report_are_replaced(cli):
    (cli.folder / "out").mkdir()
    (cli.folder / "out/r.html").touch()
    assert report(cli, now=LAST) != report(cli, now=SOON)


def test_explain_names_the_pattern_the_schedule_and_each_rules_place(shop):
    shop.policy(
        {"tables": "raw_app.*", "sensitivity": "low", "severity": "warn"},
        {"tables": "raw_app.orders", "sensitivity": "high"},
        timezone="Asia/Tokyo",
    )
    lines = shop("explain", "raw_app.orders", "--history", "history.csv").stdout.splitlines()

    def line(start):
        return next(" ".join(text.split()) for text in lines if text.strip().startswith(start))

    assert lines[0] == "p.raw_app.orders  warn"
    assert "Rows are appended" in line("Loads")
    assert "daily" in line("Schedule")
    assert line("sensitivity").startswith("sensitivity: high rule 2 (bqmeta.yaml, line ")
    assert line("severity").startswith("severity: warn rule 1 ")
    assert line("Tue 9 Jun").endswith("failed")
    assert line("Mon 8 Jun").endswith("in range")


def test_explain_draws_a_band_rule_as_that_rule_judges(shop):
    shop.policy({"tables": "raw_app.*", "growth": "band"}, timezone="Asia/Tokyo")
    for name, failed in (("raw_app.members", True), ("raw_app.orders", False)):
        told = shop.json("explain", name, "--history", "history.csv")
        growth = next(f for f in told["findings"] if f["check"] == "growth")
        assert (growth["status"] == "fail") is told["loads"][-1]["failed"] is failed
        assert told["loads"][-1]["value"] == growth["observed"]["growth"]


def test_on_day_one_a_familys_past_is_marked_as_inferred(cli, scene):
    warehouse.arrange(scene, days=24)
    told = cli.json("explain", "p.analytics.events_20260601", now=LAST)
    assert (told["table"], told["shards"]) == ("p.analytics.events_*", 24)
    assert [load["inferred"] for load in told["loads"]] == [True] * 13 + [False]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("raw_app.Orders", "Did you mean 'orders'?"),
        ("nowhere.orders", "Its dataset has no watched table"),
        ("scratch.tmp_join", "the policy excludes it"),
        ("q.raw_app.orders", "not in the policy's projects"),
        ("orders", "is not [project.]dataset.table"),
    ],
)
def test_explain_says_what_is_wrong_with_a_name(shop, scene, name, advice):
    warehouse.arrange(scene, days=1)
    result = shop("explain", name, now=LAST)
    assert result.exit_code == 2
    assert advice in result.stderr


def test_explain_does_not_call_an_unreadable_table_missing(cli, scene, sandbox):
    scene.table("p.d.t", 5)
    sandbox.deny("p", "d")
    result = cli("explain", "d.t")
    assert result.exit_code == 3
    assert "no table" not in result.stderr


def test_with_no_policy_a_report_names_the_option_that_needs_none(cli):
    source = ("--history", warehouse.write_history(cli.folder / "h.csv", days=2))
    (cli.folder / "bqmeta.yaml").unlink(missing_ok=True)
    refused = cli("report", *source)
    assert refused.exit_code == 2 and "Give --project ID" in refused.stderr
    assert cli.json("report", *source, "--project", "p")["summary"]["tables"] > 0
