"""Wherever a run stops reading, it says so, guesses nothing, and begins there the next time."""

import time
from collections import Counter
from types import SimpleNamespace

import pytest

from airflow_bqmeta import _deadline
from airflow_bqmeta.app import delivery, run
from airflow_bqmeta.app.live import day_one, doubts
from tests.app.jobs.scenes import DAY, HOUR, MINUTE, NOW, load, select, store
from tests.builders import LONG_AGO

LIMIT = {"tables": "*.*", "freshness": {"max_age": "6h"}}


def table_reads(sandbox):
    gets = (r.path for r in sandbox.requests if r.method_id == "bigquery.tables.get")
    return [path.rpartition("/")[2] for path in gets if "/bqmeta/" not in path]


def streamed(name, *, is_alive):
    buffer = {"streaming_rows": 5, "streaming_oldest": NOW - MINUTE} if is_alive else {}
    return {"name": f"p.d.{name}", "rows": 9, "modified": NOW - DAY, **buffer}


@pytest.mark.slow
def test_3000_streamed_tables_are_told_apart_from_the_stopped_ones(cli, scene):
    cli.policy(LIMIT)
    scene.tables(streamed(f"t{n:04}", is_alive=n % 2) for n in range(3000))
    result = cli.json("check", "--only", "freshness", now=NOW)
    assert {f["table"] for f in result["findings"]} == {f"p.d.t{n:04}" for n in range(0, 3000, 2)}
    assert (result["summary"]["ok"], result["summary"]["unknown"]) == (1500, 0)


def test_buffers_left_unread_are_unknown_and_are_read_first_next_time(
    cli, scene, sandbox, monkeypatch
):
    cli.policy(LIMIT)
    scene.table("p.d.z", 9, NOW - DAY, streaming_rows=5, streaming_oldest=NOW)
    with monkeypatch.context() as patch:
        patch.setattr(doubts, "TABLES_SHARE", 0)
        [finding] = cli.json("run", "--only", "freshness", now=NOW)["findings"]
    assert (finding["table"], finding["status"]) == ("p.d.z", "unknown")
    scene.tables(streamed(name, is_alive=True) for name in "abc")
    sandbox.reset_counts()
    assert cli.json("run", "--only", "freshness", now=NOW + HOUR)["findings"] == []
    assert table_reads(sandbox)[0] == "z" and {*table_reads(sandbox)} == {*"abcz"}


def test_a_schema_left_unread_is_counted_and_its_change_is_seen_next_time(cli, scene, sandbox):
    scene.table("p.d.t", 5, NOW - HOUR, LONG_AGO, schema={"a": "INT64", "b": "INT64"})
    cli("run", now=NOW - MINUTE)
    scene.table("p.d.t", 6, NOW, schema={"a": "INT64"})
    for match in ("COLUMN", "/datasets/d/tables/t"):
        sandbox.inject("quota", match=match, times=None)
    [left] = cli.json("run", now=NOW + MINUTE)["findings"]
    assert left["status"] == "unknown" and "1 table were not checked (d.t)" in left["message"]
    sandbox.clear_faults()
    [seen] = cli.json("run", now=NOW + HOUR)["findings"]
    assert (seen["table"], seen["check"], seen["status"]) == ("p.d.t", "schema", "fail")


@pytest.fixture
def loaded_for_a_month(scene):
    scene.table("p.d.t", 3000, NOW - 7 * HOUR + MINUTE, LONG_AGO)
    store(scene, *(load("d.t", NOW - 7 * HOUR - n * DAY) for n in range(30)))


@pytest.mark.usefixtures("loaded_for_a_month")
def test_a_past_that_could_not_be_read_is_rebuilt_by_the_next_run(cli, sandbox):
    sandbox.inject("quota", match="jobs.list", times=None)
    first = cli.json("run", now=NOW)
    assert "1 new table of p" in first["notes"][0] and first["summary"]["learning"]
    sandbox.clear_faults()
    cli("run", now=NOW + HOUR)
    sandbox.reset_counts()
    third = cli.json("run", "--all", now=NOW + 2 * HOUR)
    assert {f["check"]: f["status"] for f in third["findings"]}["growth"] == "ok"
    assert "bigquery.jobs.list" not in {request.method_id for request in sandbox.requests}


def test_reads_that_use_up_the_runs_time_cost_no_snapshot(cli, scene, sandbox, monkeypatch):
    scene.table("p.d.t", 5, NOW - HOUR, LONG_AGO)
    judge = run.judge

    def slowly(*arguments, **named):
        result = judge(*arguments, **named)
        later = SimpleNamespace(monotonic=lambda: time.monotonic() + HOUR.total_seconds())
        monkeypatch.setattr(_deadline, "time", later)
        return result

    monkeypatch.setattr(run, "judge", slowly)
    assert cli.json("run", now=NOW)["findings"] == []
    assert scene.query("SELECT row_count FROM p.bqmeta.daily") == [{"row_count": 5}]


def inferred_rows(scene):
    sql = "SELECT row_count FROM p.bqmeta.snapshots WHERE kind = 'inferred' ORDER BY row_count"
    return [row["row_count"] for row in scene.query(sql)]


@pytest.mark.usefixtures("loaded_for_a_month")
def test_a_past_cut_short_by_too_many_jobs_is_carried_on_by_later_runs(
    cli, scene, sandbox, monkeypatch
):
    monkeypatch.setattr(day_one, "MAX_JOB_PAGES", 2)
    store(scene, *(select(NOW - n * MINUTE) for n in range(1, 20)))
    sandbox.page_size = 8  # so the first run does not even reach the latest load
    notes = [cli.json("run", now=NOW).get("notes")]
    scene.table("p.d.t", 3100, NOW + 2 * MINUTE)
    store(scene, load("d.t", NOW + MINUTE))
    notes += [cli.json("run", now=NOW + n * HOUR).get("notes") for n in (1, 2, 3)]
    assert all("1 new table of p was rebuilt only back to" in note for [note] in notes[:3])
    assert not notes[3]
    assert inferred_rows(scene) == [*range(100, 3000, 100)]
    sandbox.reset_counts()
    last = cli.json("run", "--all", now=NOW + 4 * HOUR)
    assert "learning" not in {finding["status"] for finding in last["findings"]}
    assert "bigquery.jobs.list" not in {request.method_id for request in sandbox.requests}


@pytest.mark.usefixtures("loaded_for_a_month")
def test_the_pages_before_a_fault_are_not_lost(cli, scene, sandbox):
    sandbox.page_size = 10
    sandbox.inject("quota", at=2, match="jobs.list", times=None)
    cli("run", now=NOW)
    assert inferred_rows(scene) == [*range(2100, 3000, 100)]
    sandbox.clear_faults()
    cli("run", now=NOW + HOUR)
    assert inferred_rows(scene) == [*range(100, 3000, 100)]


@pytest.mark.usefixtures("loaded_for_a_month")
def test_a_past_is_given_up_after_two_days_of_faults(cli, sandbox):
    sandbox.inject("quota", match="jobs.list", times=None)
    runs = [cli.json("run", now=NOW + hours * HOUR) for hours in (0, 47, 49)]
    assert [bool(run.get("notes")) for run in runs] == [True, True, False]


def test_no_more_jobs_are_read_for_a_table_that_no_job_writes(cli, scene, sandbox, monkeypatch):
    monkeypatch.setattr(day_one, "MAX_JOB_PAGES", 1)
    scene.table("p.d.t", 5, NOW, LONG_AGO)
    store(scene, *(select(NOW - n * DAY) for n in range(6)))
    sandbox.page_size = 3
    assert not cli.json("run", now=NOW).get("notes")
    sandbox.reset_counts()
    cli("run", now=NOW + HOUR)
    assert "bigquery.jobs.list" not in {request.method_id for request in sandbox.requests}


def test_50_projects_and_200_named_tables_take_150_requests_at_most(cli, scene, sandbox):
    rules = [{"tables": f"d{n}.t", "freshness": {"max_age": "6h"}} for n in range(200)]
    cli.policy(*rules, projects=[f"p{n}" for n in range(50)], history="p0.bqmeta")
    scene.tables({"name": f"p{n % 50}.d{n}.t", "rows": 5, "modified": NOW} for n in range(200))
    sandbox.reset_counts()
    result = cli.json("check", "--only", "freshness,presence", now=NOW)
    assert (result["exit"], result["summary"]["tables"]) == (0, 200)
    assert len(sandbox.requests) <= 150, Counter(r.method_id for r in sandbox.requests)


def test_regexes_that_backtrack_elsewhere_stop_no_run(cli, scene):
    cli.policy(LIMIT, exclude=[r"re:scratch\.([a-z]|[a-z0-9_])+_bak"])
    names = [f"p.scratch.{'a' * 50}", "p.scratch.a_bak", f"p.d.{'a' * 60}b", f"p.d.{'a' * 60}"]
    scene.tables({"name": name, "rows": 5, "modified": NOW - DAY} for name in names)
    assert cli("mute", r"re:d\.(a|aa)+$", "--for", "1d", "--reason", "x", now=NOW).exit_code == 0
    found = cli.json("check", "--only", "freshness", now=NOW)["findings"]
    assert {f["table"]: "muted" in f for f in found} == {
        names[0]: False,
        names[2]: False,
        names[3]: True,
    }


def test_a_slack_that_refuses_is_given_up_in_time_and_told_by_the_next_run(
    cli, scene, slack, monkeypatch
):
    monkeypatch.setenv("BQMETA_SLACK_TOKEN", slack.token)
    monkeypatch.setenv("BQMETA_SLACK_CHANNEL", "#data")
    monkeypatch.setenv("BQMETA_SLACK_API_URL", slack.api_url)
    monkeypatch.setattr(delivery, "MOST_SECONDS_FAILING", 0)
    cli.policy(LIMIT, *({"tables": f"d.t{n}", "channel": f"#c{n}"} for n in range(10)))
    scene.tables({"name": f"p.d.t{n}", "rows": 5, "modified": NOW - DAY} for n in range(10))
    slack.inject(429, times=None, retry_after=0)
    assert "Sending took too long" in cli("run", now=NOW).output
    slack.clear_faults()
    cli("run", now=NOW + HOUR)
    told = "".join(map(slack.render, slack.messages))
    assert [told.count(f"d.t{n}>") + told.count(f"d.t{n} ") > 0 for n in range(10)] == [True] * 10


@pytest.fixture
def recorded(cli, scene):
    cli.policy(LIMIT)
    for name in "ab":
        scene.table(f"p.d.{name}", 5, NOW, schema={"n": "INT64"})
    cli("run", now=NOW)
    return lambda edit: scene.query(f"UPDATE p.bqmeta.snapshots SET {edit} AND table_id = 'a'")


def test_an_edited_schema_row_is_named_and_the_rest_works(cli, recorded):
    recorded("detail = JSON '{}' WHERE fact = 'schema'")
    found = cli.json("run", now=NOW + DAY)["findings"]
    assert {f["table"] for f in found if f["check"] == "freshness"} == {"p.d.a", "p.d.b"}
    [named] = [f["message"] for f in found if f["check"] == "history"]
    assert "the latest schema row of d.a" in named


def test_a_row_with_no_times_is_named_and_exported_with_its_snapshots_time(cli, recorded, caplog):
    recorded("creation_time = NULL, last_modified_time = NULL WHERE kind = 'table'")
    result = cli("history", "export")
    assert ",d,b," in result.stdout and f",d,a,{NOW.isoformat()}," in result.stdout
    assert "stored rows of p.d.a have no modified time" in caplog.text


def test_the_totals_of_a_family_with_no_shard_are_refused(cli):
    header = "insert_date,dataset_id,table_id,creation_time,last_modified_time,row_count"
    rows = [
        f"{header},table_type,shard_count",
        "2026-06-01,d,e_20260601,2026-06-01,2026-06-01,5,,",
        "2026-06-01,d,e_*,2026-06-01,2026-06-01,50,OTHER_SHARDS,9",
        "2026-06-02,d,e_*,2026-06-01,2026-06-01,55,OTHER_SHARDS,10",
    ]
    (cli.folder / "h.csv").write_text("\n".join(rows))
    result = cli("history", "import", "h.csv")
    assert (
        result.exit_code == 2 and "4: this row sums up the other shards of d.e_*" in result.stderr
    )


def test_names_that_differ_by_a_space_survive_export_and_import(cli, scene):
    scene.tables({"name": f"p.d.{name}", "rows": 5, "modified": NOW} for name in ("lead", " lead"))
    cli("snapshot", now=NOW)
    (cli.folder / "h.csv").write_text(exported := cli("history", "export").stdout)
    scene.drop("p.bqmeta")
    assert cli("history", "import", "h.csv").exit_code == 0
    assert cli("history", "export").stdout == exported and exported.count("lead") == 2


def test_doctor_tries_each_location_and_names_what_is_missing(cli, scene, sandbox):
    cli.policy({"tables": "*.*", "load": "on"})
    scene.table("p.us.t", 5, NOW)
    scene.table("p.eu.t", 5, NOW, location="EU", partitions={"20260610": 5})
    scene.table("p.eu.v", sql="SELECT 1")
    sandbox.deny("p", right="bigquery.jobs.listAll")
    for match in ("eu`.INFORMATION_SCHEMA.PARTITIONS", "region-eu`.INFORMATION_SCHEMA.VIEWS"):
        sandbox.inject("denied", match=match, times=None)
    found = cli.json("doctor", now=NOW)["findings"]
    lacking = {(f["check"], f["message"][:5]): f["message"] for f in found if f["status"] != "ok"}
    assert ("partitions", "in US") not in lacking
    assert "bigquery.tables.get" in lacking["partitions", "in EU"]
    assert "bigquery.tables.list" in lacking["definitions", "in EU"]
    for place in ("in US", "in EU"):
        assert "resourceViewer" in lacking["job history", place]
