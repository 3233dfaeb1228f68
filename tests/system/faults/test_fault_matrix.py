"""Each fault at each request of `bqmeta run` in turn."""

import json
from collections import Counter

import pytest

from airflow_bqmeta.app import event_log
from tests.system.faults.matrix import HOUR, MINUTE, NOW, TIMEOUT

pytestmark = pytest.mark.slow

LATER = NOW + 10 * MINUTE
JOBS = ("bigquery.jobs.query", "bigquery.jobs.insert")
PASSING = ["500", "503", "rate_limit", "hang", "cut", "reply_lost", "job_fails"]
RARE_REQUESTS = (
    *(f"SCHEMA.{view}" for view in ("PARTITIONS", "COLUMNS", "JOBS", "VIEWS", "MATERIALIZED_")),
    *("jobs.getQueryResults", "jobs.list", "tables.list", "datasets.get", "/jobs/by_hand"),
    *("/datasets/old", "/tables/same", "UNIX_MILLIS(MAX(last_modified_time))"),
    "AS recorded_as",  # the columns before a change
)
# Recording has a timeout of its own. So have the reads and writes of `events`, so that a run that
# ran out of time can say so.
DEADLINE = 2 * TIMEOUT + 3 * 3 * MINUTE


def prepare(warehouse, run, timeout="10m"):
    warehouse.set_policy(timeout, is_varied=run == "steady")
    if run == "steady":
        warehouse.live_through_the_week()
    warehouse.restore()
    clean = warehouse.run()
    expected = {"p.eu.late", "p.eu.long_late"}
    if run == "steady":
        expected |= {"p.us.emptied", "p.us.dropped", "p.us.parted", "p.us.loaded", "p.us.altered"}
        expected |= {"p.old.*", "p.us.view_late"}
        made = [f"{r.method_id} {r.path} {r.sql}" for r in clean.requests]
        assert [kind for kind in RARE_REQUESTS if not any(kind in own for own in made)] == []
        assert clean.statuses["p.us.view_a", "freshness"] == "ok"
    assert {table for table, _ in clean.failures} == expected
    assert clean.statuses["p.us.stream", "freshness"] == "ok"
    assert "unknown" not in clean.statuses.values() and len(clean.posts) == 1
    return clean


def places(clean, fault):
    """The numbers of the requests that this fault can strike, and does something new at."""
    for number, request in enumerate(clean.requests, 1):
        writes = request.method != "GET" and request.method_id != "bigquery.jobs.query"
        is_job, is_query = request.method_id in JOBS, request.method_id == JOBS[0]
        if {"job_fails": is_job, "queued": is_query, "kill_after": writes}.get(fault, True):
            yield number, f"{fault} at request {number}, {request.method} {request.path}"


def first_tries(clean, fault):
    """The requests' numbers in a run that has to repeat each of them."""
    if fault != "job_fails":
        return range(1, 3 * len(clean.requests), 2)
    numbers, added = [], 0
    for number, _ in places(clean, fault):
        numbers.append(number + added)
        is_load = clean.requests[number - 1].method_id == "bigquery.jobs.insert"
        added += 2 if is_load else 1  # a load's failure has to be asked for
    return numbers


@pytest.mark.parametrize("run", ["first", "steady"])
def test_a_passing_fault_at_each_request_changes_nothing(warehouse, monkeypatch, run):
    """Each request fails once, and gets through when it is tried again."""
    monkeypatch.setattr(event_log, "LONGEST_TIMEOUT", 8 * HOUR)
    clean = prepare(warehouse, run, timeout="8h")  # time for forty hangs
    for fault in PASSING:
        struck = first_tries(clean, fault)
        warehouse.restore()
        hit = warehouse.run(fault=fault, at=struck)
        fired = (
            sum(r.fault == fault for r in hit.requests) + warehouse.line.sent - len(hit.requests)
        )
        assert fired >= len(list(places(clean, fault))), fault
        for part in ("exit", "statuses", "snapshots", "events", "posts"):
            assert getattr(hit, part) == getattr(clean, part), f"{part}, after {fault}"


@pytest.mark.parametrize(
    ("run", "fault", "lasting"),
    [
        ("steady", "quota", False),
        ("steady", "denied", False),
        ("steady", "queued", False),
        ("steady", "kill_before", False),
        ("steady", "kill_after", False),
        ("steady", "hang", True),
        ("first", "denied", False),
        ("first", "kill_after", False),
    ],
)
def test_a_fault_that_wins_misleads_nobody_and_the_next_run_recovers(
    warehouse, run, fault, lasting
):
    clean = prepare(warehouse, run)
    clean_next = warehouse.run(LATER)
    assert not clean_next.posts
    next_runs = {clean.left_behind: clean_next}
    for number, place in places(clean, fault):
        warehouse.restore()
        hit = warehouse.run(fault=fault, at=range(number, 1000 if lasting else number + 1))
        assert hit.seconds <= DEADLINE.total_seconds(), place
        if hit.exit is not None:
            assert_honest(hit, clean, place)
        if hit.left_behind not in next_runs:
            next_runs[hit.left_behind] = warehouse.run(LATER)
        recovered = next_runs[hit.left_behind]
        assert recovered.exit == clean_next.exit, place
        assert settled(recovered, hit) == settled(clean_next, hit), place
        assert_nothing_lost_or_doubled(recovered, clean_next, hit, place)


def settled(run, hit):
    """What the fault hid is missing from the history, so learning may differ by that one state.

    A schema is compared only from the run after the one that first recorded it. A run that
    cannot read the history does not know that a family is new, and records only its newest shards.
    """
    alike = {("schema", "skipped"), ("growth", "learning"), ("freshness", "learning")}
    return {
        (table, check): "ok"
        if (check, status) in alike and (check == "schema" or hit.admits_blindness_to(table))
        else status
        for (table, check), status in run.statuses.items()
    }


def assert_honest(hit, clean, place):
    for key, status in hit.statuses.items():
        # Its totals alone can be too few to learn from, where its partitions could not be read.
        no_verdict = ["unknown", *["learning"] * hit.admits_blindness_to(key[0])]
        assert status in (*no_verdict, clean.statuses.get(key)), f"{key} is {status}, after {place}"
    for table, _ in clean.failures - hit.failures:
        assert hit.admits_blindness_to(table), f"{table} was passed over, after {place}"
    assert hit.exit == (1 if hit.failures else 3), place
    if not tables_recorded(hit) >= tables_recorded(clean):
        assert "unknown" in hit.statuses.values(), f"rows were lost in silence, after {place}"


def assert_nothing_lost_or_doubled(recovered, clean, hit, place):
    for stored in (recovered.snapshots, recovered.events):
        assert [row for row, times in Counter(stored).items() if times > 1] == [], place
    assert tables_recorded(recovered) >= tables_recorded(clean), place
    # What was `unknown` opened an incident, which then ends, or opens again as a failure.
    unknown = [key for key, status in hit.statuses.items() if status == "unknown"]
    doubted = Counter(
        (*key, step)
        for key in unknown
        for step in (["opened"] if key in clean.failures else ["opened", "resolved"])
    )
    # Each event holds all of its incident, so `notified` makes up for an `opened` that failed.
    assert incidents(clean) <= incidents(recovered), place
    assert incident_steps(recovered) <= incident_steps(clean) + doubted, place
    posted = "\n".join(hit.posts + recovered.posts)
    for table, _ in clean.failures - {("p.eu.long_late", "freshness")}:
        assert table.rpartition(".")[2] in posted, f"{table} was never told, after {place}"


def tables_recorded(outcome):
    rows = map(json.loads, outcome.snapshots)
    return {
        (row["table_id"], row["last_modified_time"], row["row_count"])
        for row in rows
        if row["kind"] == "table"
    }


def incidents(outcome):
    return {(event["target"], event["check_name"]) for event in map(json.loads, outcome.events)}


def incident_steps(outcome):
    """How often each table's incident opened and ended."""
    return Counter(
        (event["target"], event["check_name"], event["kind"])
        for event in map(json.loads, outcome.events)
        if event["kind"] in ("opened", "resolved")
        and event["check_name"] not in ("access", "history")
    )
