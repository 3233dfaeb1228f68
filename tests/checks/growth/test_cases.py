"""Two levels, drift, bytes per row, `direction` and `accept`, with every default check running."""

import random

import pytest

from airflow_bqmeta.model.findings import Cause, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import to_seconds
from tests.builders import LONG_AGO, backtest, policy, table
from tests.checks.growth.scenes import (
    DAY,
    HOUR,
    START,
    around,
    daily,
    day_by_day,
    failures,
    hourly,
    judged,
    watch,
    writes,
)


def within(size, share, days, seed=1):
    rng = random.Random(seed)
    return [int(size * rng.uniform(1 - share, 1 + share)) for _ in range(days)]


def severities(findings):
    return {(f.at - START).days: f.severity for f in findings if f.status is Status.FAIL}


def accepted_on(day, hour=10):
    at = to_seconds(START + day * DAY + hour * HOUR)
    return {TableRef("p", "d", name): [at] for name in ("t", "t_*")}


@pytest.mark.parametrize(
    ("share", "severity"),
    [(0.65, "error"), (0.9, "error"), (1.1, "warn"), (2, "error"), (3, "warn")],
)
def test_a_very_calm_table_has_a_narrow_range(share, severity):
    found = day_by_day([*within(86_400, 0.002, 40), int(86_400 * share)])
    assert severities(found) == {40: severity}


def test_the_merely_unusual_is_a_warning_whatever_the_rule_says():
    loads = [*within(20_000, 0.03, 40), 16_000]
    found = day_by_day(loads, rules=policy({"tables": "d.t", "severity": "error"}))
    assert severities(found) == {40: "warn"}
    limits = [
        found[-1].expected[key] for key in ("low", "warn_low", "typical", "warn_high", "high")
    ]
    assert limits == sorted(limits)
    assert limits[0] < 16_000 < limits[1] < min(loads[:-1]) < max(loads) < limits[3]


@pytest.mark.parametrize(("rows", "failed"), [(40_000, [30]), (72_500, [30]), (50_001, [])])
def test_a_table_that_is_rebuilt_with_the_same_rows(rows, failed):
    assert list(failures(day_by_day([50_000] * 30 + [rows], "replaced"))) == failed


@pytest.mark.parametrize("odd", [600_000, -80_000])
@pytest.mark.parametrize("short_on", [32, 34])
def test_after_accept_the_usual_load_passes_and_a_short_one_fails(odd, short_on):
    loads = around(5000, 38)
    loads[31], loads[short_on] = odd, 1500
    times = sorted([*daily(38), START + 31 * DAY + 11 * HOUR])
    found = judged(writes(loads), times, accepted=accepted_on(31))
    assert [f.at for f in found if f.status is Status.FAIL] == [
        daily(38)[n] for n in (31, short_on)
    ]


def test_an_accepted_backfill_excuses_no_later_one():
    loads = around(5000, 40)
    loads[31] = loads[36] = 600_000
    assert list(failures(day_by_day(loads, accepted=accepted_on(31)))) == [31, 36]


@pytest.mark.parametrize("at", [2, 6, 23])
def test_a_table_that_is_back_at_its_count_has_recovered(at):
    states = writes(around(5000, 34), at=at * HOUR)
    good = [s for s in states if s.modified < START + 31 * DAY + 11 * HOUR][-1]
    states += [
        table("t", START + 31 * DAY + hour * HOUR, rows)
        for hour, rows in ((11, good.rows // 5), (15, good.rows))
    ]
    found = backtest(watch(states, hourly(34, 20)))
    assert [f.at for f in found if f.status is Status.FAIL] == hourly(32, 31)[11:15]


@pytest.mark.parametrize("runs_apart", [False, True])
def test_one_doubled_monday_does_not_excuse_the_next(runs_apart):
    states, rows = [], 10**6
    for day, load in enumerate(around(5000, 43)):
        for run in range({35: 2, 42: 3}.get(day, 1)):
            rows += load
            states.append(table("t", START + day * DAY + (5 + run * runs_apart) * HOUR, rows))
    found = judged(states, hourly(43, 15))
    noon = [f for f in found if f.at.hour == 12 and f.status is Status.FAIL]
    assert failures(noon) == {35: Cause.EXCESS, 42: Cause.EXCESS}


@pytest.mark.parametrize("how", ["appended", "replaced", "sharded"])
@pytest.mark.parametrize("noise", [0.002, 0.02, 0.05])
@pytest.mark.parametrize("daily_change", [0.95, 1.05])
def test_a_slow_collapse_or_a_runaway_is_told_and_stands(how, noise, daily_change):
    usual = around(100_000, 100, noise=noise)
    loads = [int(load * daily_change ** max(day - 40, 0)) for day, load in enumerate(usual)]
    found = severities(day_by_day(loads, how))
    assert set(range(67 + 2 * (daily_change > 1), 100)) <= set(found)  # a quarter, or fourfold
    assert found[99] == "error"


def test_drift_names_the_level_that_was_held_and_accept_ends_it():
    usual = around(100_000, 90)
    loads = [int(load * 0.97 ** min(max(day - 35, 0), 45)) for day, load in enumerate(usual)]
    found = day_by_day(loads, accepted=accepted_on(83))
    assert found[83].message.startswith("its loads have fallen little by little to about 2")
    assert 90_000 < found[83].expected["typical"] < 110_000
    assert max(failures(found)) == 83


@pytest.mark.parametrize("how", ["appended", "replaced", "sharded"])
@pytest.mark.parametrize("level", [1000, 9000, 1_300_000])
def test_a_tenfold_change_fails_until_it_is_accepted(how, level):
    loads = around(100_000, 30) + around(level, 62, seed=2)
    found = day_by_day(loads, how, accepted=accepted_on(85))
    assert severities(found) == dict.fromkeys(range(30, 86), "error")


def test_a_smaller_change_that_lasts_ends_as_a_new_level_and_not_as_a_recovery():
    found = day_by_day(within(20_000, 0.03, 40) + within(16_000, 0.03, 15, seed=2))
    failed = list(failures(found))
    assert failed == list(range(40, 40 + len(failed)))
    assert len(failed) >= 2
    assert found[failed[-1] + 1].cause is Cause.NEW_LEVEL


@pytest.mark.parametrize("how", ["appended", "replaced", "static"])
def test_a_table_that_keeps_its_rows_and_loses_its_bytes_fails(how):
    states = writes(around(5000, 45), how) if how != "static" else []
    states = states or [table("t", LONG_AGO, 10**6), table("t", START + 30.25 * DAY, 10**6)]
    thin = [s._replace(size=s.size // 50) if s.modified > START + 30 * DAY else s for s in states]
    found = judged(thin, daily(45))
    assert severities(found) == dict.fromkeys(range(30, 45), "error")
    assert "have 2 bytes each, 98% below the usual (about 100)" in found[30].message


def test_new_rows_that_lack_a_column_fail_though_the_table_hardly_moves():
    states, size = [], 10**8
    for day, (state, load) in enumerate(zip(writes(loads := around(5000, 34)), loads, strict=True)):
        size += load * (40 if day in (30, 31) else 100)
        states.append(state._replace(size=size))
    found = judged(states, daily(34))
    assert list(failures(found)) == [30, 31]
    assert found[30].message.startswith("its new rows have 40 bytes each, 60% below")


def test_a_new_column_fails_nothing():
    states = writes(around(5000, 45), "rebuilt")
    wider = [s._replace(size=int(1.5 * s.size)) if n >= 30 else s for n, s in enumerate(states)]
    assert failures(judged(wider, daily(45))) == {}


@pytest.mark.parametrize(("direction", "failed"), [("down", [30, 40]), ("up", [35, 40])])
def test_direction_limits_growth_to_falls_or_rises(direction, failed):
    loads = around(5000, 41)
    loads[30], loads[35], loads[40] = 500, 20_000, None
    rules = policy({"tables": "d.t", "growth": {"direction": direction}})
    assert list(failures(day_by_day(loads, rules=rules))) == failed


def test_a_rise_that_direction_lets_pass_becomes_the_level_to_fall_from():
    loads = around(1000, 30) + around(50_000, 15) + [10_000]
    rules = policy({"tables": "d.t", "growth": {"direction": "down"}})
    assert failures(day_by_day(loads, rules=rules)) == {45: Cause.SHORT}


def test_min_rows_is_an_error_beside_a_warning():
    rules = policy({"tables": "d.t", "growth": {"min_rows": 18_000}})
    found = day_by_day([*within(20_000, 0.03, 40), 16_000], "replaced", rules)
    assert severities(found) == {40: "error"}


@pytest.mark.parametrize("days", [30, 55])
@pytest.mark.parametrize("daily_change", [0.95, 1.05])
def test_a_drift_that_is_mended_has_recovered(days, daily_change):
    loads = around(100_000, 45 + days)
    loads[35 : 35 + days] = [int(n * daily_change**day) for day, n in enumerate(loads[35:-10])]
    found = day_by_day(loads)
    assert found[34 + days].status is Status.FAIL and failures(found[35 + days :]) == {}
    assert {finding.cause for finding in found[35 + days :] if not finding.is_problem} == {None}


@pytest.mark.parametrize("how", ["appended", "replaced", "sharded"])
def test_a_tenfold_change_outlasts_the_history_and_its_repair_fails_nothing(how):
    found = day_by_day(around(100_000, 30) + around(1000, 130, seed=2) + around(100_000, 9), how)
    assert severities(found) == dict.fromkeys(range(30, 160), "error")
    assert found[159].message.startswith("still has about ")
