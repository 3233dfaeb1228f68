"""Histories of tables that are filled in the usual ways."""

import random
from datetime import timedelta

from airflow_bqmeta.model.findings import Grade, Status
from tests.builders import LONG_AGO, backtest, snapshot, switching_off, table, utc

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
START = utc("2026-01-05")  # a Monday
WEEK = (1, 1, 1, 1, 1, 0.3, 0.25)
CHANCE = 0.02  # of the sound loads may get a warning, or one in a short history; none an error


def around(size, days, week=(1,) * 7, noise=0.04, seed=1):
    rng = random.Random(seed)
    return [int(size * week[day % 7] * rng.gauss(1, noise)) for day in range(days)]


def writes(loads, how="appended", name="t", base=1_000_000, at=6 * HOUR, step=DAY):
    """The table after each load. A load of None never came."""
    states, total = [], base
    window = [loads[n % 7] or 0 for n in range(-30, 0)] if how == "rolling" else []
    for n, load in enumerate(loads):
        total, window = total + (load or 0), [*window[1:], load or 0]
        if load is None:
            continue
        when = START + n * step + at
        rows = {"appended": total, "rebuilt": total, "rolling": sum(window)}.get(how, load)
        shard = f"_{when - DAY:%Y%m%d}" if how == "sharded" else ""
        created = LONG_AGO if how in ("appended", "rolling") else when
        states.append(table(name + shard, when, rows, created))
    return states


def daily(days, at=9 * HOUR):
    return [START + day * DAY + at for day in range(days)]


def hourly(days, first_day=0):
    return [START + (hour + 0.5) * HOUR for hour in range(first_day * 24, days * 24)]


def watch(states, times):
    """What snapshots at these times see of the writes."""
    pending, live, snapshots = sorted(states, key=lambda s: s.modified)[::-1], {}, []
    for at in times:
        while pending and pending[-1].modified <= at:
            state = pending.pop()
            live[state.table_id] = state
        snapshots.append(snapshot(at, *live.values()))
    return snapshots


def judged(states, times, rules=None, **context):
    """By the loads alone: with freshness off, no schedule is learned."""
    return backtest(watch(states, times), switching_off("freshness", rules), ["growth"], **context)


def day_by_day(loads, how="appended", rules=None, **context):
    return judged(writes(loads, how), daily(len(loads)), rules, **context)


def failures(findings):
    """The cause, by day. Warnings that noise explains are left out, up to the rate allowed."""
    failed = [f for f in findings if f.status is Status.FAIL]
    by_chance = {(f.ref, f.at.date()) for f in failed if is_chance(f)}
    assert len(by_chance) <= 1 + CHANCE * len({(f.ref, f.at.date()) for f in findings})
    return {(f.at - START).days: f.cause for f in failed if not is_chance(f)}


def is_chance(finding):
    """A warning for a load that is less than half a margin outside its usual range."""
    seen, limits = finding.observed or {}, finding.expected or {}
    if finding.grade is not Grade.UNUSUAL or "warn_low" not in limits:
        return False
    surplus = seen.get("growth", seen["rows"]) - limits["typical"]
    margin = limits["warn_high" if surplus > 0 else "warn_low"] - limits["typical"]
    return abs(surplus) < 1.5 * abs(margin)
