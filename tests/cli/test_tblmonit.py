"""tblmonit's commands, run against the sandbox."""

import shutil
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from airflow_bqmeta.app import zones
from airflow_bqmeta.app.live import tables
from tests.builders import utc

SAMPLES = Path(__file__).parents[1] / "policy/tblmonit/samples"
NOON, HOUR = utc("2026-06-10T12:00"), timedelta(hours=1)
FRESH = {
    "acme-prod.sales.refunds": NOON - 5 * HOUR,
    "acme-prod.sales.invoices": NOON - HOUR,
    "acme-prod.sales.accounts": NOON - HOUR,
    "acme-prod.web.visits_20260608": NOON - 30 * HOUR,
    "acme-prod.web.visits_20260609": NOON - 13 * HOUR,
    "acme-prod.web.summary": NOON - 900 * HOUR,
    "acme-books.tax.filing_20260601": NOON - 200 * HOUR,
    **{f"acme-books.tax.filing_2026060{day}": NOON for day in range(2, 10)},
}


@pytest.fixture(autouse=True)
def warehouse(cli, scene, monkeypatch):
    monkeypatch.setenv("HOME", str(cli.folder))
    monkeypatch.setenv("TZ", "UTC")
    shutil.copytree(SAMPLES, cli.folder, dirs_exist_ok=True)
    scene.tables({"name": name, "modified": at} for name, at in FRESH.items())


@pytest.fixture(params=["a request each", "one query", "no permission to query"])
def any_route(request, monkeypatch, scene):
    if request.param != "a request each":
        monkeypatch.setattr(tables, "MOST_NAMED_GETS", 0)
    if request.param == "no permission to query":
        scene.control("deny", project="acme-prod", right="bigquery.jobs.create")


def stale(cli, *args, now=NOON, exit_code=0):
    result = cli(*args, now=now)
    assert result.exit_code == exit_code, result.output
    return result.stdout.splitlines()


@pytest.mark.parametrize("file", ["exact.toml", "patterns.toml"])
def test_it_prints_nothing_when_all_is_well(cli, any_route, file):
    result = cli("freshness", file, "--exit-code", now=NOON)
    assert (result.stdout, result.stderr, result.exit_code) == ("", "", 0)


def test_stale_tables_come_in_the_files_order(cli, scene, any_route):
    scene.table("acme-prod.sales.refunds", modified=NOON - 13 * HOUR)
    scene.table("acme-prod.sales.accounts", modified=NOON - 6 * HOUR)
    scene.drop("acme-prod.web.visits_20260609")
    scene.drop("acme-books.tax")
    assert stale(cli, "freshness", "exact.toml", "-d") == [
        "acme-prod.sales.refunds (last written Tue 9 Jun 23:00, 13h ago; "
        "a write was due by Wed 10 Jun 09:00)",
        "acme-prod.sales.accounts (last written Wed 10 Jun 06:00, 6h ago; the limit is 6h)",
        "acme-prod.web.visits_20260609 (Table doesn't exist)",
        "acme-books.tax.filing_20260601 (Table doesn't exist)",
    ]
    assert stale(cli, "freshness", "exact.toml", "--exit-code", exit_code=1)[0].endswith("refunds")
    assert cli.json("freshness", "exact.toml", now=NOON)["summary"]["fail"] == 4


def test_the_deadline_is_todays_and_a_late_arrival_clears_it(cli, scene):
    scene.table("acme-prod.sales.refunds", modified=NOON - 100 * HOUR)
    scene.drop("acme-prod.web.visits_20260609")
    for name in ("invoices", "accounts"):
        scene.table(f"acme-prod.sales.{name}", modified=NOON - 4 * HOUR)
    assert stale(cli, "freshness", "exact.toml", now=utc("2026-06-10T08:59")) == []
    assert len(stale(cli, "freshness", "exact.toml", now=utc("2026-06-10T09:01"))) == 1
    scene.table("acme-prod.sales.refunds", modified=NOON - HOUR)
    scene.table("acme-prod.web.visits_20260609", modified=NOON - HOUR)
    assert stale(cli, "freshness", "exact.toml") == []


def test_rows_in_the_streaming_buffer_count(cli, scene, any_route):
    scene.table("acme-prod.sales.invoices", modified=NOON - 99 * HOUR, streaming_oldest=NOON - HOUR)
    assert stale(cli, "freshness", "exact.toml") == []


@pytest.mark.parametrize("file", ["exact.toml", "patterns.toml"])
def test_a_denial_is_neither_stale_nor_fine(cli, scene, any_route, file):
    scene.control("deny", project="acme-prod", dataset="web")
    scene.table("acme-prod.sales.invoices", modified=NOON - 7 * HOUR)
    result = cli("freshness", file, now=NOON)
    assert (result.stdout, result.exit_code) == ("acme-prod.sales.invoices\n", 3)
    assert "Could not check acme-prod.web." in result.stderr
    assert "roles/bigquery.metadataViewer" in result.stderr


@pytest.mark.parametrize("table", ["sales.refunds", "web.visits_20260609"])
def test_one_denied_table_is_not_called_missing(cli, scene, monkeypatch, table):
    monkeypatch.setattr(tables, "MOST_NAMED_GETS", 0)
    scene.control("deny", project="acme-prod", right="bigquery.jobs.create")
    scene.control("deny", project="acme-prod", dataset=table)
    result = cli("freshness", "exact.toml", now=NOON)
    assert (result.stdout, result.exit_code) == ("", 3)
    assert "Could not check acme-prod." in result.stderr


def test_an_outage_of_bigquery_calls_no_table_stale(cli, scene, any_route):
    scene.control("inject", kind=503, times=None)
    assert stale(cli, "freshness", "exact.toml", exit_code=3) == []
    assert stale(cli, "freshness", "patterns.toml", exit_code=3) == []
    assert stale(cli, "config", "expand", "patterns.toml", exit_code=3) == []


def test_a_view_is_unknown_by_name_and_left_out_by_pattern(cli, scene, any_route):
    scene.table("acme-prod.sales.invoices", modified=NOON - 99 * HOUR, type="VIEW")
    assert stale(cli, "freshness", "exact.toml", exit_code=3) == []
    assert stale(cli, "freshness", "patterns.toml") == []


def test_a_pattern_that_matches_nothing_is_told(cli, scene, caplog):
    scene.drop("acme-prod.web")
    assert stale(cli, "freshness", "patterns.toml") == []
    assert "'^web$' matches no dataset of acme-prod" in caplog.text


def test_many_tables_take_a_few_requests(cli, scene):
    scene.tables({"name": f"acme-prod.sales.t{n}", "modified": NOON} for n in range(300))
    before = scene.request_count()
    assert cli.json("freshness", "patterns.toml", now=NOON)["summary"]["ok"] == 304
    assert scene.request_count() - before == 4


def test_the_zone_comes_from_a_flag_the_settings_or_the_system(cli, monkeypatch):
    def zone(*flags, after=()):
        return yaml.safe_load(cli(*flags, "convert", "exact.toml", *after).stdout)["timezone"]

    monkeypatch.setenv("TZ", "Europe/Oslo")
    assert zone("config") == "Europe/Oslo"
    Path(".tblmonit.yaml").write_text("timeZone: Asia/Tokyo\n")
    Path("other.yaml").write_text("\ufefftimezone: 'America/Lima'\r\n", encoding="utf-8")
    assert zone("config") == "Asia/Tokyo"
    assert zone("config", "--config", "other.yaml") == "America/Lima"
    assert zone("--debug", "--config", "other.yaml", "-v", "config") == "America/Lima"
    assert zone("config", after=["--timezone", "Asia/Seoul"]) == "Asia/Seoul"
    # At 16:00 UTC it is the 11th in Tokyo, where nothing is due yet but the ages.
    assert stale(cli, "freshness", "exact.toml", now=NOON + 4 * HOUR) == []
    assert "acme-prod.web.visits_20260610" in stale(
        cli, "freshness", "exact.toml", now=NOON + 14 * HOUR
    )


def test_a_system_zone_with_no_name_still_serves_a_check(cli, monkeypatch):
    header = b"TZif" + bytes(32) + (1).to_bytes(4) + (4).to_bytes(4)
    Path("localtime").write_bytes(header + (9 * 3600).to_bytes(4) + bytes(2) + b"JST\0")
    monkeypatch.delenv("TZ")
    monkeypatch.setattr(zones, "SYSTEM_ZONE", Path("localtime"))
    found = cli.json("freshness", "exact.toml", "--all", now=NOON)["findings"]
    assert found[0]["at"] == "2026-06-10T21:00:00+09:00"
    assert "--timezone" in cli("config", "convert", "exact.toml").stderr


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ("timeZone: Asia/Tokio", "Did you mean 'Asia/Tokyo'?"),
        ("timeZoen: UTC", "Did you mean 'timeZone'?"),
        ("projects: [a]", "tblmonit's settings file"),
        ("[[Project]]\nID = 'a'", "tblmonit's settings file"),
    ],
)
def test_bad_settings_exit_2(cli, settings, told):
    Path("settings.yaml").write_text(settings)
    result = cli("freshness", "exact.toml", "--config", "settings.yaml")
    assert result.exit_code == 2
    assert "settings.yaml" in result.stderr
    assert told in result.stderr


def test_expand_collapses_shards_and_spells_durations_as_go_does(cli):
    (project,) = tomllib.loads(cli("config", "expand", "patterns.toml").stdout)["Project"]
    web, sales = project["Dataset"]
    assert web["TableConfig"] == [
        {"Table": "visits_", "DateForShards": "ONE_DAY_AGO", "TimeThreshold": "10:30:00"}
    ]
    assert sales["TableConfig"] == [
        {"Table": name, "DateForShards": "", "DurationThreshold": "6h0m0s"}
        for name in ("accounts", "invoices", "refunds")
    ]


def test_convert_folds_equal_settings_and_notes_the_differences(cli, scene):
    before = scene.request_count()
    text = cli("config", "convert", "exact.toml").stdout
    assert scene.request_count() == before
    assert "`by` remembers a miss" in text
    assert yaml.safe_load(text)["rules"][-1] == {
        "tables": ["acme-prod.sales.invoices", "acme-prod.sales.accounts"],
        "freshness": {"max_age": "6h"},
    }


@pytest.mark.parametrize("file", ["exact.toml", "patterns.toml"])
def test_a_converted_file_and_the_file_itself_serve_as_a_policy(cli, scene, file):
    Path("bqmeta.yaml").write_text(cli("config", "convert", file).stdout)
    scene.table("acme-prod.sales.invoices", modified=NOON - 7 * HOUR)
    scene.drop("acme-prod.web.visits_20260609")
    for config in ("bqmeta.yaml", file):
        found = cli.json("check", "--only", "freshness", "--config", config, now=NOON)["findings"]
        failed = [f["table"] for f in found if f["status"] == "fail"]
        assert failed == ["acme-prod.sales.invoices", "acme-prod.web.visits_*"]


def test_a_file_as_a_policy_leaves_unlisted_tables_alone(cli, scene):
    scene.table("acme-prod.web.visits_summary", modified=NOON - 99 * HOUR)
    scene.table("acme-prod.other.t")
    scene.control("deny", project="acme-prod", dataset="other", right="bigquery.tables.getData")
    report = cli.json("check", "--only", "freshness", "--config", "exact.toml", now=NOON)
    assert (report["summary"]["tables"], report["findings"]) == (5, [])


def test_a_file_in_the_looser_spellings_works_as_it_is(cli, scene):
    assert stale(cli, "freshness", "loose.toml") == []
    scene.drop("acme-prod.web.visits_20260609")
    scene.table("acme-prod.sales.invoices", modified=NOON - 25 * HOUR)
    late = ["acme-prod.sales.invoices", "acme-prod.web.visits_20260609"]
    assert stale(cli, "freshness", "loose.toml") == late

    Path("expanded.toml").write_text(cli("config", "expand", "loose.toml").stdout)
    assert stale(cli, "freshness", "expanded.toml") == late
    Path("bqmeta.yaml").write_text(cli("config", "convert", "loose.toml").stdout)
    found = cli.json("check", "--only", "freshness", now=NOON)["findings"]
    failed = [f["table"] for f in found if f["status"] == "fail"]
    assert failed == ["acme-prod.sales.invoices", "acme-prod.web.visits_*"]


def test_a_pattern_under_a_plain_dataset_is_read_with_a_warning(cli, caplog):
    (cli.folder / "readme.toml").write_text("""
        [[FlexProject]]
        ID = "acme-prod"
        [[FlexProject.Dataset]]
        ID = "sales"
        [[FlexProject.Dataset.TableConfig]]
        FlexTable = "*"
        DateForShards = "ONE_DAY_AGO"
        DurationThreshold = "4h"
    """)
    assert stale(cli, "freshness", "readme.toml") == ["acme-prod.sales.refunds"]
    assert "TableConfig 1 (*): FlexTable is read as a pattern" in caplog.text
    assert 'Table = "invoices"' in cli("config", "expand", "readme.toml").stdout
    assert "acme-prod.sales.*" in cli("config", "convert", "readme.toml").stdout


@pytest.mark.parametrize("fault", [500, "denied"])
def test_an_exact_file_needs_no_listing_of_datasets(cli, scene, sandbox, monkeypatch, fault):
    monkeypatch.setattr(tables, "MOST_NAMED_GETS", 0)
    monkeypatch.setattr(tables, "MOST_PROBED", 0)
    scene.table("acme-prod.sales.invoices", modified=NOON - 7 * HOUR)
    sandbox.inject(fault, match="datasets.list", times=None)
    late = stale(cli, "freshness", "exact.toml", "--exit-code", exit_code=1)
    assert late == ["acme-prod.sales.invoices"]


def test_an_unreachable_location_counts_only_if_a_named_dataset_is_there(
    cli, scene, sandbox, monkeypatch
):
    monkeypatch.setattr(tables, "MOST_NAMED_GETS", 0)
    monkeypatch.setattr(tables, "MOST_PROBED", 0)
    scene.dataset("acme-prod.other", location="EU")
    sandbox.unreachable = {"EU"}
    assert stale(cli, "freshness", "exact.toml") == []
    sandbox.unreachable = {"US"}
    assert stale(cli, "freshness", "exact.toml", exit_code=3) == []


def test_a_fault_on_one_table_hides_no_stale_sibling(cli, scene, sandbox):
    scene.table("acme-prod.sales.invoices", modified=NOON - 7 * HOUR)
    sandbox.inject(500, match="tables/refunds", times=None)
    result = cli("freshness", "exact.toml", now=NOON)
    assert (result.stdout, result.exit_code) == ("acme-prod.sales.invoices\n", 3)
    assert "Could not check acme-prod.sales.refunds" in result.stderr


def test_our_own_history_can_be_listed(cli, scene, any_route):
    scene.table("acme-prod.bqmeta.snapshots", modified=NOON - HOUR)
    Path("own.toml").write_text(
        '[[Project]]\nID = "acme-prod"\n[[Project.Dataset]]\nID = "bqmeta"\n'
        '[[Project.Dataset.TableConfig]]\nTable = "snapshots"\nDurationThreshold = "6h"\n'
    )
    assert stale(cli, "freshness", "own.toml") == []
    assert stale(cli, "freshness", "own.toml", now=NOON + 6 * HOUR) != []
