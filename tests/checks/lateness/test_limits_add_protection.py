"""A random limit on a random policy lets no stopped or damaged table pass, but by its age."""

import random
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import EARLIEST_SLICE, Partitioning, SliceReading, SliceState
from airflow_bqmeta.model.time import to_seconds
from tests.builders import latest, policy, snapshot, table, utc

START, HOUR, DAY = utc("2026-03-02 04:00"), timedelta(hours=1), timedelta(days=1)
GOOD_DAYS = 18
RULES = [
    {"sensitivity": "low"},
    {"sensitivity": "high"},
    {"growth": "off"},
    {"growth": {"min_rows": 5}},
    {"schema": "off"},
    {"freshness": {"require_change": True}},
]
# What still touches a table that has stopped, and what harms one that has not.
AFTER_A_STOP = ("nothing", "edits", "deletes", "deletes of new rows", "late rows for old days")
DAMAGE = ("emptied", "halved", "doubled")


def story(kind, fault, days, rng):
    """A snapshot an hour after each night. Also gives the time of the last load."""
    slices, snapshots, loaded = {}, [], None
    for day in range(GOOD_DAYS + days):
        at, is_bad = START + day * DAY, day >= GOOD_DAYS
        if not is_bad or fault in DAMAGE:
            slices[at], loaded = (round(rng.gauss(10_000, 400)), at), at
        if day == GOOD_DAYS and fault in DAMAGE:
            factor = {"emptied": 0, "halved": 0.5, "doubled": 2}[fault]
            slices = {key: (int(rows * factor), at) for key, (rows, _) in slices.items()}
        elif is_bad and fault in AFTER_A_STOP[2:]:
            key = max(slices) if "new" in fault else rng.choice(sorted(slices)[:-3])
            is_late = "late" in fault and kind != "plain"  # its total could not tell
            slices[key] = slices[key][0] + rng.randint(5, 60) * (1 if is_late else -1), at
        written = at if fault == "edits" else max(when for _, when in slices.values())
        snapshots.append(seen(kind, slices, written, at + HOUR))
    return snapshots, loaded


def seen(kind, slices, written, now):
    if kind == "family":
        shards = (table(f"t_{k:%Y%m%d}", at, rows, k) for k, (rows, at) in slices.items())
        return snapshot(now, *shards)
    taken = snapshot(now, table("t", written, sum(rows for rows, _ in slices.values())))
    if kind == "partitioned":
        states = {
            Period.DAY.number(key): SliceState(rows, 100 * rows, to_seconds(at))
            for key, (rows, at) in slices.items()
            if rows
        }
        reading = Partitioning(Period.DAY), states, to_seconds(written), EARLIEST_SLICE
        taken.snapshots[0].slices["t"] = SliceReading(*reading)
    return taken


@settings(max_examples=120)
@given(
    st.sampled_from(["plain", "partitioned", "family"]),
    st.sampled_from(AFTER_A_STOP + DAMAGE),
    st.integers(1, 9),
    st.lists(st.sampled_from(RULES), max_size=2),
    st.sampled_from(["max_age", "warn_after", "by"]),
    st.integers(2, 120),
    st.booleans(),
    st.integers(0, 10**6),
)
def test_a_limit_only_adds_protection(kind, fault, days, rules, key, hours, is_gate, seed):
    snapshots, loaded = story(kind, fault, days, random.Random(seed))
    rules = [{"tables": "d.*", **rule} for rule in rules]
    limit = {"tables": "d.*", "freshness": {key: "04:30" if key == "by" else f"{hours}h"}}

    def fails(*own):
        gate = {"gate": True} if is_gate else {}
        found = latest(snapshots, policy(*own), None, *["d.*"] * is_gate, **gate)
        return any(f.status is Status.FAIL and f.severity == "error" for f in found)

    is_allowed = key == "max_age" and snapshots[-1].at - loaded < hours * HOUR
    if fails(*rules) and (fault in DAMAGE or not is_allowed):
        assert fails(*rules, limit)
