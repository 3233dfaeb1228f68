"""What a run waits for, and what it keeps when several reads never answer."""

import threading

import requests

from tests.app.jobs.scenes import DAY, HOUR, NOW
from tests.system.faults.matrix import OLD, Line


def test_the_tables_their_history_and_the_incidents_are_read_at_once(cli, scene, sandbox):
    scene.table("p.d.t", 5, NOW - HOUR)
    cli("run", now=NOW - HOUR)
    meeting, met = threading.Barrier(3, timeout=20), []

    def meet(request):
        if any(name in request.sql for name in ("__TABLES__", "bqmeta.snapshots", "bqmeta.events")):
            met.append(meeting.wait())

    sandbox.before_request = meet
    assert cli.json("run", now=NOW)["findings"] == []
    assert sorted(met) == [0, 1, 2]


def test_a_table_that_is_still_late_is_confirmed_while_the_jobs_are_read(cli, scene, sandbox):
    cli.policy({"tables": "d.*", "freshness": {"max_age": "6h"}})
    for name in ("late", "mended"):
        scene.table(f"p.d.{name}", 5, OLD, schema={"id": "INT64"})
    cli("run", now=NOW - HOUR)
    scene.table("p.d.mended", 6, NOW)
    meeting, met = threading.Barrier(2, timeout=20), []

    def meet(request):
        if "SCHEMA.JOBS" in request.sql or "/datasets/d/tables/" in request.path:
            met.append(meeting.wait())

    sandbox.before_request = meet
    assert [f["table"] for f in cli.json("run", now=NOW)["findings"]] == ["p.d.late"]
    assert sorted(met) == [0, 1]


def test_reads_that_all_hang_cost_no_snapshot_and_no_bookmark(cli, scene, sandbox, monkeypatch):
    """Their shares of the time add up to more than the whole."""
    cli.policy({"tables": "d.late_*", "freshness": {"max_age": "6h"}})
    line = Line(monkeypatch, sandbox.url)

    def arrange(now, *more):
        parts = [{"id": f"{now:%Y%m%d}", "rows": now.day, "modified": now}]
        tables = [{"name": "p.d.parted", "rows": now.day, "modified": now, "partitions": parts}]
        tables += [{"name": f"p.d.late_{n}", "rows": 5, "modified": NOW - DAY} for n in "ab"]
        tables += [{"name": name, "rows": now.day, "modified": now} for name in ("p.e.t", *more)]
        scene.tables({"created": OLD, "schema": {"id": "INT64"}, **table} for table in tables)

    arrange(NOW - DAY)
    cli("run", now=NOW - DAY)
    arrange(NOW, "p.d.new")
    through, hung = line._through, set()

    def hanging(adapter, request, **options):
        text = f"{request.method} {request.url} {request.body}"
        for part in ("PARTITIONS", "SCHEMA.JOBS", "/jobs?", "/tables/late_"):
            if part in text and "/upload/" not in text:
                hung.add(part)
                line.seconds += options["timeout"]
                raise requests.ReadTimeout
        return through(adapter, request, **options)

    monkeypatch.setattr(line, "_through", hanging)
    findings = cli.json("run", "--all", now=NOW)["findings"]
    assert len(hung) == 4
    statuses = {(f["table"], f["check"]): f["status"] for f in findings}
    assert statuses["p.d.late_a", "freshness"] == statuses["p.d.late_b", "freshness"] == "unknown"
    assert statuses["p.e.t", "schema"] == "ok"  # it is read last, in the time that was kept
    today = f"SELECT * FROM p.bqmeta.snapshots WHERE snapshot_at = '{NOW.isoformat()}'"
    stored = {(row["fact"] or row["kind"], row["table_id"]) for row in scene.query(today)}
    tables = {("table", name) for name in ("parted", "late_a", "late_b", "t", "new")}
    assert stored >= {("bookmark", "new"), *tables}
