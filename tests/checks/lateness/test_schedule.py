"""Learned freshness, judged through the backtest as users meet it."""

import random
from bisect import bisect_right
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.lateness.description import describe_schedules
from airflow_bqmeta.checks.lateness.schedule import learn
from airflow_bqmeta.model.findings import Cause, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import INFERRED, MODIFIED, SEEN
from airflow_bqmeta.policy.plan import Plan
from tests.builders import backtest, last_targets, policy, snapshot, switching_off, table, utc

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MONDAY = utc("2026-03-02")
OLD = utc("2025-06-01")


def daily(days, hour=6, start=MONDAY):
    return [start + day * DAY + hour * HOUR for day in days]


def every(step, start, end):
    return [start + n * step for n in range((end - start) // step + 1)]


def history(writes, looks, rows=lambda count: 1000 * count):
    writes = [OLD, *sorted(writes)]
    counts = [(at, bisect_right(writes, at)) for at in sorted(looks)]
    return [snapshot(at, table("t", writes[count - 1], rows(count))) for at, count in counts]


def judged(snapshots, rules=None, **more):
    """By the schedule alone: with growth off, no missed load is sought."""
    return backtest(snapshots, switching_off("growth", rules), ["freshness"], **more)


def failures(snapshots, rules=None, **more):
    return [f.at for f in judged(snapshots, rules, **more) if f.status is Status.FAIL]


def watch(writes, until, step=3 * HOUR, **more):
    return history(writes, every(step, MONDAY, until), **more)


def test_a_daily_load_fails_two_hours_after_it_was_due_and_until_it_comes():
    writes = [*daily(range(21)), utc("2026-03-23T13:30"), *daily([22])]
    found = judged(watch(writes, utc("2026-03-24T23:00"), HOUR))
    failed = [f for f in found if f.status is Status.FAIL]
    assert [f.at for f in failed] == every(HOUR, utc("2026-03-23T08:00"), utc("2026-03-23T13:00"))
    assert failed[0].cause is Cause.STALLED
    assert failed[0].message == (
        "last written Sun 22 Mar 06:00, 26h ago; it is usually written daily, "
        "and the next write was due around Mon 23 Mar 06:00"
    )
    assert failed[0].expected["by"] == "2026-03-23T08:00:00+00:00"


@pytest.mark.parametrize(
    ("kind", "loads"),
    [
        ("daily", daily(range(60))),
        ("business days", daily(d for d in range(61) if d % 7 < 5)),
        ("set weekdays", daily(d for d in range(60) if d % 7 in (0, 2, 4))),
        ("weekly", daily(range(2, 60, 7))),
        ("interval", daily(range(0, 60, 2))),
        ("interval", daily(range(0, 80, 14))),
        ("hourly", every(HOUR, MONDAY, MONDAY + 15 * DAY)),
        ("several times a day", every(6 * HOUR, MONDAY, MONDAY + 20 * DAY)),
        ("hourly", [at for h in range(9, 18) for at in daily([*range(5), *range(7, 12), 14], h)]),
    ],
)
def test_each_schedule_is_quiet_until_its_next_load_is_missed(kind, loads):
    *writes, missed = sorted(loads)
    writes, missed = (writes[:-4], writes[-4]) if kind == "hourly" else (writes, missed)
    step = HOUR if kind == "hourly" else 6 * HOUR
    found = judged(watch(writes, missed + 12 * HOUR, step))
    failed = [f.at for f in found if f.status is Status.FAIL]
    assert failed
    assert failed[0] > missed
    assert found[-1].expected["schedule"] == kind


@pytest.mark.parametrize(
    ("loads", "quiet", "late"),
    [
        (["03-05", "04-05", "05-05"], "06-05T12:00", "06-06T12:00"),
        (["03-31", "04-30", "05-31"], "06-30T12:00", "07-01T12:00"),
        (["03-02", "04-01", "05-01"], "06-03T12:00", "06-07T12:00"),
    ],
)
def test_a_monthly_load(loads, quiet, late):
    writes = [utc(f"2026-{day}T06:00") for day in loads]
    quiet, late = utc(f"2026-{quiet}"), utc(f"2026-{late}")
    assert failures(history(writes, [*every(DAY, MONDAY, quiet), quiet, late])) == [late]


def test_a_static_table_is_learned_for_a_week_and_then_left_alone():
    found = judged(watch([], MONDAY + 30 * DAY, DAY))
    assert [f.days_left for f in found[:7]] == [7, 6, 5, 4, 3, 2, 1]
    assert {f.status for f in found[:7]} == {Status.LEARNING}
    assert {f.status for f in found[7:]} == {Status.SKIPPED}


@pytest.mark.parametrize("mean_hours", [12, 24, 72, 240])
def test_a_table_written_at_whim_never_fails(mean_hours):
    rng, writes = random.Random(mean_hours), [MONDAY]
    while writes[-1] < MONDAY + 70 * DAY:
        writes.append(writes[-1] + rng.expovariate(1 / mean_hours) * HOUR)
    assert failures(watch(writes, MONDAY + 100 * DAY, 6 * HOUR)) == []


def test_a_dead_table_fails_after_its_writes_have_left_the_window():
    found = judged(history(daily(range(40)), daily(range(200), 9)))[40:]
    assert {f.status for f in found} == {Status.FAIL}


def test_an_outage_does_not_excuse_the_next():
    missed = [20, 21, 22, 23, 30]
    writes = daily(d for d in range(35) if d not in missed)
    assert failures(history(writes, daily(range(35), 9))) == daily(missed, 9)


def test_a_load_that_moves_to_a_later_hour_is_followed_within_days():
    writes = [*daily(range(30)), *daily(range(30, 70), 14)]
    days = {at.date() for at in failures(watch(writes, MONDAY + 70 * DAY))}
    assert 1 <= len(days) <= 3


def test_a_table_that_resumes_after_a_long_pause_is_watched_again():
    writes = daily([*range(10), *range(45, 55)])
    assert failures(history(writes, daily(range(56), 9)))[-2:] == daily([44, 55], 9)


def test_a_table_written_for_ten_days_of_each_month_is_learned_as_that():
    writes = daily(d for d in range(100) if d % 30 < 10)
    assert max(failures(history(writes, daily(range(115), 9)))) < MONDAY + 60 * DAY


def test_days_with_no_snapshot_are_not_taken_for_silence():
    looks = daily((d for d in range(41) if d % 9 < 6), 9)
    assert failures(history(daily(range(40)), looks)) == daily([40], 9)


def test_a_business_day_load_rests_on_holidays_and_a_daily_one_does_not():
    rules, looks = policy(holidays="JP"), daily(range(20), 9)  # Friday 20 March is a holiday
    business = daily(d for d in range(18) if d % 7 < 5)
    assert failures(history(business, [*looks, *daily([21], 9)]), rules) == daily([21], 9)
    assert failures(history(business, looks)) == daily([18, 19], 9)
    assert failures(history(daily(range(18)), looks), rules) == daily([18, 19], 9)


def test_days_that_a_rule_leaves_out_set_no_deadline():
    rules = policy({"tables": "d.*", "freshness": {"days": "business"}})
    assert failures(history(daily(range(19)), daily(range(22), 9)), rules) == daily([21], 9)


@pytest.mark.parametrize("loads_by", ["UTC", "America/New_York"])
def test_a_change_of_the_clocks_raises_no_alarm(loads_by):
    first = date(2026, 2, 1)
    writes = [datetime.combine(first + n * DAY, time(6), ZoneInfo(loads_by)) for n in range(45)]
    looks = every(HOUR, utc("2026-02-20"), utc("2026-03-19"))
    failed = failures(history(writes, looks), policy(timezone="America/New_York"))
    assert {at.date() for at in failed} == {date(2026, 3, 18)}


def test_require_change_does_not_count_a_write_that_moved_nothing():
    snapshots = history(daily(range(22)), daily(range(22), 9), lambda count: 1000 * min(count, 21))
    for require_change, late in ((False, []), (None, [20, 21]), (True, [20, 21])):
        rules = policy({"tables": "d.*", "freshness": {"require_change": require_change}})
        assert failures(snapshots, rules) == daily(late, 9)


def test_sensitivity_sets_the_grace():
    snapshots = watch(daily(range(14)), MONDAY + 15 * DAY, HOUR)
    rules = [policy({"tables": "d.*", "sensitivity": s}) for s in ("high", "normal", "low")]
    assert [failures(snapshots, rule)[0].hour for rule in rules] == [7, 8, 10]


def test_accept_ends_the_failure_and_forgets_the_schedule():
    writes = [*daily(range(20)), *daily(range(26, 55, 7))]
    accepted = {TableRef("p", "d", "t"): [int((MONDAY + 22 * DAY).timestamp())]}
    found = judged(history(writes, daily(range(62), 12)), accepted=accepted)
    assert [f.at for f in found if f.status is Status.FAIL] == daily([20, 21, 61], 12)
    assert (found[22].status, found[22].cause) == (Status.SKIPPED, Cause.NEW_LEVEL)


def test_a_small_table_that_skips_days_with_no_rows_may_skip_another():
    writes = daily(d for d in range(30) if d != 12)
    looks = daily(range(62), 9)
    small = history(writes, looks, lambda count: 5 * count + count % 3)
    assert failures(small)[1:] == daily(range(58, 62), 9)
    assert failures(history(writes, looks))[1:] == daily(range(30, 62), 9)


def test_a_small_table_may_still_skip_days_after_it_was_once_emptied():
    writes = daily(d for d in range(30) if d != 12)
    emptied = history(writes, daily(range(35), 9), lambda n: 0 if n == 20 else 5 * n + n % 3)
    assert failures(emptied) == daily([12], 9)


def test_a_family_is_judged_on_its_first_snapshot_by_its_old_shards():
    shards = [table(f"events_{at:%Y%m%d}", at, created=at) for at in daily(range(20))]
    (on_time,) = judged([snapshot(MONDAY + 20 * DAY, *shards)])
    (late,) = judged([snapshot(MONDAY + 20 * DAY + 9 * HOUR, *shards)])
    assert (on_time.status, late.status) == (Status.OK, Status.FAIL)
    assert late.message.startswith("newest shard events_20260321 written Sat 21 Mar 06:00")


def test_inferred_writes_teach_as_seen_ones_do():
    plan = Plan(policy())
    (target,) = last_targets(history(daily(range(20)), daily(range(21), 9)), plan)
    seen = evaluate([target], plan.scope).findings[target][0]
    target.states[:-1, SEEN], target.states[:-1, INFERRED] = target.states[:-1, MODIFIED], 1
    target.snapshot_times = target.snapshot_times[-2:]
    assert evaluate([target], plan.scope).findings[target][0] == seen
    assert seen.status is Status.FAIL


def test_the_profile_describes_the_schedule():
    plan = Plan(policy(timezone="Asia/Tokyo"))
    targets = [
        *last_targets(history(daily(range(20)), daily(range(20), 9)), plan),
        *last_targets(history([], daily(range(2))), plan),
        *last_targets(history([], daily(range(20))), plan),
    ]
    known, young, static = describe_schedules(dict.fromkeys(targets, ())).values()
    assert (
        known.summary == "Written daily, around 15:00. The next write is due by Sun 22 Mar 17:00."
    )
    assert (known.kind, known.deadline) == ("daily", time(17))
    assert known.next_due == utc("2026-03-22T08:00")
    assert (young.kind, static.kind, static.next_due) == ("learning", "none", None)


LOADS = st.lists(
    st.one_of(st.integers(0, 170), st.integers(0, 20), st.none()), min_size=9, max_size=30
)
QUICK = settings(max_examples=15, deadline=None, derandomize=True)


def loads_at(minutes):
    """A load a day, so many minutes past 06:00, or none."""
    return [
        at + m * HOUR / 60
        for at, m in zip(daily(range(30)), minutes, strict=False)
        if m is not None
    ]


@QUICK
@given(LOADS, st.integers(1, 30))
def test_no_verdict_depends_on_later_data(minutes, cut):
    snapshots = history(loads_at(minutes), daily(range(32), 12))
    assert judged(snapshots[:cut]) == judged(snapshots)[:cut]


@QUICK
@given(LOADS)
def test_recording_a_state_does_not_change_its_verdict(minutes):
    snapshots = history(loads_at(minutes), daily(range(len(minutes) + 1), 12))
    *_, first, again = judged([*snapshots, snapshots[-1]])
    assert first == again


@QUICK
@given(LOADS)
def test_frequent_and_daily_snapshots_agree_on_a_daily_load(minutes):
    writes, noons = loads_at(minutes), daily(range(len(minutes) + 1), 12)
    often = failures(history(writes, every(3 * HOUR, noons[0], noons[-1])))
    assert failures(history(writes, noons)) == [at for at in often if at in noons]


@QUICK
@given(st.lists(st.lists(st.integers(-(10**9), 10**7), max_size=12), min_size=2, max_size=4))
def test_a_table_is_judged_alike_alone_and_in_a_batch_whatever_its_times(offsets):
    plan = Plan(policy(timezone="Europe/Berlin", holidays="DE"))
    targets = last_targets(history(daily(range(20)), daily(range(20), 9)), plan)
    for seconds in offsets:
        written = [MONDAY + timedelta(seconds=s) for s in [0, *seconds]]
        snapshots = [snapshot(MONDAY + n * DAY, table("t", at)) for n, at in enumerate(written)]
        targets += last_targets(snapshots, plan)
    with np.errstate(all="raise"):
        assert learn(targets) == [learn([s])[0] for s in targets]
