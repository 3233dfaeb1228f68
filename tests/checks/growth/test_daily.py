"""The learned growth check, on tables that are loaded once a day."""

import json
import random
from datetime import date

import pytest

from airflow_bqmeta.model.findings import Cause, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import to_seconds
from tests.builders import LONG_AGO, backtest, policy, table
from tests.checks.growth.scenes import (
    DAY,
    HOUR,
    START,
    WEEK,
    around,
    daily,
    day_by_day,
    failures,
    hourly,
    judged,
    watch,
    writes,
)

FILLS = ["appended", "rebuilt", "rolling", "replaced", "sharded"]


def sized(sizes, created=None):
    """A table that is written every day, and then holds these rows."""
    times = daily(len(sizes), 6 * HOUR)
    states = [table("t", at, rows, created or at) for at, rows in zip(times, sizes, strict=True)]
    return judged(states, daily(len(sizes)))


@pytest.mark.parametrize("how", FILLS)
def test_a_weekly_rhythm_is_quiet_from_the_first_day(how):
    found = day_by_day(around(5000, 70, WEEK), how)
    assert failures(found) == {}
    assert Status.LEARNING not in {f.status for f in found[8:]}


@pytest.mark.parametrize("how", FILLS)
@pytest.mark.parametrize("load", [None, 0, 1500, 10_000])
def test_a_bad_load_fails_on_its_day_alone(how, load):
    loads = around(5000, 75, WEEK)
    loads[36] = load
    cause = {None: Cause.STALLED, 0: Cause.EMPTY, 1500: Cause.SHORT, 10_000: Cause.EXCESS}[load]
    found = failures(day_by_day(loads, how))
    is_missing = (how, load) == ("sharded", None)  # which is damage, and stands
    assert list(found) == [*range(36, 51 if is_missing else 37)]
    # Old rows still leave a rolling table, so a load with no rows looks like a short one.
    assert found[36] is (Cause.SHORT if (how, load) == ("rolling", 0) else cause)


def test_a_half_load_on_a_big_table_fails_though_the_band_passes_it():
    loads = [*around(10_000, 29, WEEK), 5000]
    found = day_by_day(loads)[-1]
    low, high = found.expected["warn_low"], found.expected["warn_high"]
    assert (found.cause, found.expected["typical"]) == (Cause.SHORT, pytest.approx(10_000, 0.1))
    assert (found.status, found.observed["growth"]) == (Status.FAIL, 5000)
    assert 5000 < low < 10_000 < high < 20_000
    assert failures(day_by_day(loads, rules=policy({"tables": "d.t", "growth": "band"}))) == {}


@pytest.mark.parametrize("how", ["appended", "replaced", "sharded"])
def test_one_more_row_after_thirty_equal_days_is_ok(how):
    assert day_by_day([250] * 30 + [251], how)[-1].status is Status.OK


def test_the_first_snapshots_count_down_the_days_of_learning():
    found = day_by_day(around(100, 9))
    assert [f.days_left for f in found] == [8, 7, 6, 5, 4, 3, 2, 1, 0]
    assert "8 more days" in found[0].message
    assert [f.status for f in found] == [Status.LEARNING] * 8 + [Status.OK]


def test_no_range_reaches_below_zero_for_a_table_that_only_grows():
    found = day_by_day([0, 3, 40, 0, 12] * 12)
    lows = [f.expected["low"] for f in found if f.expected and "low" in f.expected]
    assert len(lows) > 30
    assert min(lows) >= 0
    assert max(failures(found), default=0) < 14


@pytest.mark.parametrize("load", [0, 300, None])
@pytest.mark.parametrize("again", [31, 35, 37])
def test_one_fault_does_not_excuse_the_next(load, again):
    loads = around(5000, 42)
    loads[30] = loads[again] = load
    assert list(failures(day_by_day(loads))) == [30, again]


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_month_ends_are_learned(lag):
    loads = around(2000, 130)
    ends = [n for n in range(5, 130) if (START + (n + 1 - lag) * DAY).day == 1]
    twelfth = (date(2026, 5, 12) - START.date()).days
    for day in (*ends, twelfth):
        loads[day] = 30_000
    assert len(ends) == 4
    assert list(failures(day_by_day(loads))) == [ends[0], twelfth]


def test_hourly_checks_wait_for_the_morning_load():
    found = judged(writes([*around(5000, 20), None]), hourly(21))
    assert {f.status for f in found if START + 9 * DAY < f.at < START + 20 * DAY + 8 * HOUR} == {
        Status.OK
    }
    assert {f.cause for f in found[-15:]} == {Cause.STALLED}


def test_a_failure_stands_past_midnight_until_the_next_load():
    loads = around(5000, 17)
    loads[15] = 100
    failed = [f.at for f in judged(writes(loads), hourly(17)) if f.status is Status.FAIL]
    assert failed == hourly(17, 15)[6:30]


@pytest.mark.parametrize("how", FILLS)
def test_a_gap_in_the_snapshots_is_no_fault_and_hides_none(how):
    loads = [*around(5000, 36), 500]
    times = [at for n, at in enumerate(daily(37)) if not 30 <= n < 35]
    assert list(failures(judged(writes(loads, how), times))) == [36]


@pytest.mark.parametrize("how", ["appended", "replaced", "sharded"])
@pytest.mark.parametrize("level", [4000, 300])
def test_seven_agreeing_loads_set_a_new_level(how, level):
    found = day_by_day(around(1000, 30) + around(level, 30) + [level // 4], how)
    assert list(failures(found)) == [*range(30, 36), 60]
    assert [n for n, f in enumerate(found) if f.cause is Cause.NEW_LEVEL] == [36]
    assert "normal level" in found[36].message


@pytest.mark.parametrize("how", ["appended", "replaced", "sharded"])
@pytest.mark.parametrize("load", [0, None])
def test_empty_or_missing_loads_never_become_normal(how, load):
    assert list(failures(day_by_day(around(1000, 30) + [load] * 45, how))) == list(range(30, 75))


@pytest.mark.parametrize("level", [4000, 0, None])
def test_accept_sets_the_level_at_once_and_the_old_one_still_passes(level):
    loads = around(1000, 30) + [level] * 10 + [level and 1000]
    accepted = {TableRef("p", "d", "t"): [to_seconds(START + 31 * DAY + 10 * HOUR)]}
    times = sorted([*daily(41), START + 31 * DAY + 11 * HOUR])
    found = judged(writes(loads), times, accepted=accepted)
    assert list(failures(found)) == [30, 31]
    assert (found[31].status, found[32].status) == (Status.FAIL, Status.OK)


def test_the_load_that_makes_up_for_a_fault_is_ok():
    loads = around(5000, 50)
    loads[20:22], loads[30:33], loads[40:42] = [0, 10_000], [None, None, 15_000], [10_000, 100]
    assert list(failures(day_by_day(loads))) == [20, 30, 31, 40]


@pytest.mark.parametrize(
    ("share", "cause"), [(0, Cause.TRUNCATED), (0.6, Cause.TRUNCATED), (2, Cause.DOUBLED)]
)
@pytest.mark.parametrize("day", [4, 30])
@pytest.mark.parametrize("growth", [0, 500])
def test_a_truncated_or_doubled_table_names_its_last_good_snapshot(share, cause, day, growth):
    sizes = [100_000 + growth * n for n in range(day + 3)]
    sizes[day] = int(sizes[day] * share)
    found = sized(sizes, LONG_AGO)
    assert failures(found) == {day: cause}
    assert found[day].loss.last_good == found[day - 1].at
    assert json.dumps(found[day].to_json(), allow_nan=False)


def test_a_rebuild_that_stays_truncated_keeps_failing_for_two_weeks():
    found = sized([100_000 + 500 * n - 60_000 * (n >= 30) for n in range(45)])
    assert failures(found) == dict.fromkeys(range(30, 44), Cause.TRUNCATED)
    assert found[35].loss.last_good == found[29].at
    assert found[44].cause is Cause.NOT_REPAIRED


def test_emptying_is_caught_on_the_second_snapshot_and_stands():
    assert list(failures(sized([900] + [0] * 20))) == list(range(1, 21))


def test_a_staging_table_that_is_often_empty_is_quiet():
    rng = random.Random(3)
    found = sized([rng.choice([0, rng.randint(800, 1200)]) for _ in range(60)])
    assert max(failures(found), default=0) < 14


@pytest.mark.parametrize("seed", range(5))
def test_tables_that_are_static_or_written_at_whim_are_quiet(seed):
    rng = random.Random(seed)
    loads = [rng.choice([1, 40, 9000]) if rng.random() < 0.2 else None for _ in range(90)]
    merged = writes([rng.choice([0, 0, 0, 3]) for _ in range(90)], name="merged")
    static = table("static", LONG_AGO)
    found = judged([static, *merged, *writes(loads)], daily(90))
    assert failures(found) == {}
    assert [f.status for f in found[-3:]] == [Status.OK] * 3


def test_a_label_edit_is_not_an_empty_load():
    states = writes(around(5000, 16))
    edits = [states[12]._replace(modified=states[12].modified + n * HOUR) for n in (5, 14, 20)]
    assert failures(judged(states + edits, hourly(16))) == {}


def test_a_load_on_either_side_of_midnight_is_one_load_a_day():
    rng = random.Random(1)
    states = [
        s._replace(modified=s.modified + rng.uniform(-0.5, 0.5) * HOUR)
        for s in writes(around(5000, 41), at=0 * HOUR)
    ]
    found = judged(states, daily(40))
    assert (failures(found), found[-1].status) == ({}, Status.OK)


def test_a_weekly_load_is_judged():
    loads = [load if n % 7 == 2 else None for n, load in enumerate(around(70_000, 66))]
    loads[65] = 9000
    assert failures(day_by_day(loads)) == {65: Cause.SHORT}


@pytest.mark.parametrize("lag", [0, 1, 2])
@pytest.mark.parametrize("weekend", [0.2, 0, None])
def test_a_holiday_may_look_like_a_weekend(lag, weekend):
    off = [(n - lag) % 7 >= 5 or n == 37 + lag for n in range(42)]  # day 37 is 11 February
    loads = [
        (weekend and int(load * weekend)) if rests else load
        for load, rests in zip(around(5000, 42, seed=2), off, strict=True)
    ]
    assert failures(day_by_day(loads, rules=policy(holidays="JP"))) == {}
    assert list(failures(day_by_day(loads))) == [37 + lag]


def test_a_steady_trend_is_followed():
    assert failures(day_by_day([int(1000 * 1.06**n) for n in range(60)])) == {}


def test_sensitivity_moves_the_range():
    loads = around(5000, 30)
    ranges = [
        day_by_day(loads, rules=policy({"tables": "d.t", "sensitivity": level}))[-1].expected
        for level in ("low", "normal", "high")
    ]
    assert ranges[0]["low"] < ranges[1]["low"] < ranges[2]["low"] < 5000
    assert ranges[0]["warn_high"] > ranges[1]["warn_high"] > ranges[2]["warn_high"] > 5000


def test_a_short_shard_fails_on_the_very_first_run():
    (found,) = judged(writes([*around(5000, 29, WEEK), 900], "sharded"), daily(30)[-1:])
    assert found.cause is Cause.SHORT
    assert found.message.startswith("the shard of Mon 2 Feb has 900 rows, ")


def test_an_empty_shard_fails_in_a_family_s_first_days():
    assert failures(day_by_day([900, 950, 900, 0], "sharded")) == {3: Cause.EMPTY}


def test_the_range_after_a_surplus_is_still_the_usual_one():
    found = day_by_day([*around(1000, 30), 9000, 9000, 1000])
    assert all(500 < f.expected["low"] < 1000 for f in found[30:])


def test_a_weekday_that_changes_for_good_is_learned_in_two_weeks():
    loads = [load * (3 if n > 28 and n % 7 == 2 else 1) for n, load in enumerate(around(900, 85))]
    assert list(failures(day_by_day(loads))) == [30, 37]


def test_half_loads_keep_failing_and_the_old_level_may_return():
    found = day_by_day(around(8000, 30) + around(4000, 12, seed=2) + around(8000, 9))
    assert list(failures(found)) == list(range(30, 36))


def test_a_business_table_may_rest_between_two_holidays():
    rules = policy(holidays={"extra": ["2026-02-09", "2026-02-13"]})
    loads = [None if n % 7 >= 5 or 35 <= n < 40 else 5000 for n in range(52)]
    loads[51] = None
    assert failures(day_by_day(loads, rules=rules)) == {51: Cause.STALLED}


@pytest.mark.parametrize("weekly", [False, True])
@pytest.mark.parametrize("sensitivity", ["low", "normal", "high"])
def test_a_stall_is_one_finding_from_its_first_hour(weekly, sensitivity):
    loads = [None if weekly and n % 7 else 5000 for n in range(42)]
    rng, rules = random.Random(1), policy({"tables": "d.t", "sensitivity": sensitivity})
    states = [s._replace(modified=s.modified + rng.random() * HOUR) for s in writes(loads)]
    times = daily(42) + [START + 42 * DAY + n * HOUR / 4 for n in range(96)]
    found = [f for f in backtest(watch(states, times), rules) if f.status is Status.FAIL]
    assert {f.check for f in found} == {"freshness"}
    assert judged(states, times, rules)[-1].cause is Cause.STALLED


def related(last_share):
    """Four tables that share their ups and downs, and then all take the same step."""
    weather = [*around(1000, 50, noise=0.15), 1000 * last_share]
    sizes = range(5, 9)
    return [writes([int(size * day) for day in weather], name=f"t{size}") for size in sizes]


def test_a_table_has_the_same_verdict_alone_as_among_those_that_it_moves_with():
    tables = related(0.37)
    together = judged([state for states in tables for state in states], daily(51))
    assert together[-4] == judged(tables[0], daily(51))[-1]


@pytest.mark.parametrize("share", [0, 0.15, 3])
def test_a_fault_of_the_whole_dataset_still_fails(share):
    found = judged([state for states in related(share) for state in states], daily(51))
    assert [f.status for f in found[-4:]] == [Status.FAIL] * 4


def test_steady_tables_that_are_all_halved_at_once_all_fail():
    loads = around(5000, 41, WEEK)
    loads[38] //= 2
    states = [state for name in "abcd" for state in writes(loads, name=name)]
    failed = [f for f in judged(states, daily(41)) if f.status is Status.FAIL]
    assert [(f.at - START).days for f in failed] == [38] * 4


@pytest.mark.parametrize(
    ("rows", "cause"), [(1, Cause.TRUNCATED), (10_000, Cause.DOUBLED), (7000, None)]
)
def test_a_static_table_may_change_but_not_vanish_or_repeat(rows, cause):
    states = [table("t", LONG_AGO, 5000), table("t", START + 10 * DAY, rows)]
    assert judged(states, daily(11))[-1].cause is cause


def test_a_fault_in_the_first_week_does_not_define_its_weekday():
    loads = around(5000, 30)
    loads[2], loads[4] = 400, 60_000
    assert failures(day_by_day(loads)) == {}


def test_a_day_that_never_has_a_load_excuses_no_duplicate():
    loads = [None if n % 2 else load for n, load in enumerate(around(5000, 51))]
    loads[50] *= 2
    assert failures(day_by_day(loads)) == {50: Cause.EXCESS}


@pytest.mark.parametrize("growth", [0, 500])
@pytest.mark.parametrize("left", [0, 20_000])
def test_accept_ends_a_truncation(growth, left):
    sizes = [100_000 + growth * n for n in range(20)] + [
        left + growth * n * (left > 0) for n in range(5)
    ]
    states = [table("t", at, rows, at) for at, rows in zip(daily(25, 6 * HOUR), sizes, strict=True)]
    accepted = {TableRef("p", "d", "t"): [to_seconds(START + 21 * DAY + 10 * HOUR)]}
    assert list(failures(judged(states, daily(25), accepted=accepted))) == [20, 21]


def test_a_fall_in_a_table_whose_size_wavers_is_a_warning_before_it_is_an_error():
    sizes = around(5000, 40, noise=0.01)

    def severity(fall):
        states = writes([*sizes, sizes[-1] - fall], "replaced")
        last = judged(states, daily(41))[-1]
        return last.severity if last.status is Status.FAIL else None

    assert list(dict.fromkeys(map(severity, range(100, 500, 40)))) == [None, "warn", "error"]
