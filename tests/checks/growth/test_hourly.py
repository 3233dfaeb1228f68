"""The learned growth check, on tables that are written many times a day."""

import random
from datetime import timedelta

import pytest

from airflow_bqmeta.model.findings import Cause, Status
from airflow_bqmeta.model.names import TableRef
from tests.builders import table
from tests.checks.growth.scenes import (
    DAY,
    HOUR,
    START,
    WEEK,
    daily,
    failures,
    hourly,
    judged,
    writes,
)

MINUTE = timedelta(minutes=1)
FAULT = 16 * 24 + 10  # 10:00 on a Wednesday


def by_the_hour(days=17, night=100, week=WEEK, seed=1):
    """Busy by day, and quiet at night and at the weekend."""
    rng = random.Random(seed)
    sizes = ((1000 if 8 <= n % 24 < 20 else night) * week[n // 24 % 7] for n in range(days * 24))
    return [int(size * rng.gauss(1, 0.1)) for size in sizes]


def every_hour(loads, how="appended"):
    rng = random.Random(2)
    states = writes(loads, how, at=10 * MINUTE, step=HOUR)
    return [s._replace(modified=s.modified + rng.randint(0, 15) * MINUTE) for s in states]


def failed_hours(found):
    return [(f.at - START) // HOUR for f in found if f.status is Status.FAIL]


@pytest.mark.parametrize("night", [100, 0, None])
@pytest.mark.parametrize("week", [WEEK, (1, 1, 1, 1, 1, 0, 0)])
def test_no_hour_of_a_normal_week_fails(night, week):
    loads = by_the_hour(22, night or 0, week)
    loads = [load or None for load in loads] if night is None else loads
    found = judged(every_hour(loads), hourly(22))
    assert failures(found) == {}
    assert {f.status for f in found[-6 * 24 :]} == {Status.OK}


@pytest.mark.parametrize(
    ("share", "cause", "hours"),
    [(None, Cause.STALLED, 5), (0, Cause.EMPTY, 5), (0.2, Cause.SHORT, 6), (2, Cause.EXCESS, 9)],
)
def test_a_fault_is_caught_that_day_and_stands(share, cause, hours):
    loads = by_the_hour()
    loads[FAULT:] = [share and int(load * share) for load in loads[FAULT:]]
    found = judged(every_hour(loads), hourly(17))
    failed = failed_hours(found)
    assert FAULT <= failed[0] <= FAULT + hours
    assert failed == list(range(failed[0], 17 * 24))
    assert found[-1].cause is cause


def test_a_truncation_fails_at_once_and_names_the_hour_before():
    loads = by_the_hour()
    loads[FAULT] = -900_000
    found = judged(every_hour(loads), hourly(17))
    assert failed_hours(found) == list(range(FAULT, 17 * 24))
    assert found[-1].cause is Cause.TRUNCATED
    assert found[-1].loss.last_good == found[FAULT - 1].at


def test_the_last_24_hours_are_compared_with_the_same_stretch():
    found = judged(every_hour(by_the_hour()), hourly(17))[FAULT]
    assert 10_000 < found.expected["warn_low"] < 13_200 < found.expected["warn_high"] < 17_000
    assert "in the 24 hours to Wed 10:" in found.message


def test_a_fault_does_not_end_at_midnight():
    loads = by_the_hour(33, night=0)
    loads[FAULT + 14 * 24 :] = [int(0.6 * load) or None for load in loads[FAULT + 14 * 24 :]]
    failed = failed_hours(judged(every_hour(loads), hourly(33)))
    assert failed == list(range(failed[0], 33 * 24))
    assert failed[0] < 31 * 24


def stream(times, rate=lambda at: 1.0):
    """Ten rows a minute, with the latest of them just before each snapshot."""
    rows, states = 10**6, []
    for before, at in zip([times[0], *times], times, strict=False):
        rows += int(10 * rate(at) * ((at - before) / MINUTE))
        states.append(table("t", at - MINUTE, rows))
    return states


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("hours", [(0.5, 3), (2, 12), (10, 40)])
def test_irregular_snapshots_of_a_stream_are_quiet(seed, hours):
    rng, times = random.Random(seed), [START]
    while len(times) < 60 or times[-1] < START + 14 * DAY:
        times.append(times[-1] + rng.uniform(*hours) * HOUR)
    found = judged(stream(times), times)
    assert (failures(found), found[-1].status) == ({}, Status.OK)


def test_a_stream_is_quiet_when_daily_snapshots_become_hourly_or_pause():
    times = daily(20) + hourly(24, 20) + hourly(30, 27)
    assert failures(judged(stream(times), times)) == {}
    slowed = stream(times, lambda at: 0.1 if at > START + 29 * DAY else 1)
    assert list(failures(judged(slowed, times))) == [29]


def filling_shards(days, last_share=1):
    return [
        table(
            f"t_{START + day * DAY:%Y%m%d}",
            START + day * DAY + hour * HOUR + 10 * MINUTE,
            int(500 * (hour + 1) * (last_share if day == days - 1 else 1)),
            START + day * DAY + 10 * MINUTE,
        )
        for day in range(days)
        for hour in range(24)
    ]


def test_a_shard_that_fills_all_day_is_compared_at_the_same_hour():
    assert failures(judged(filling_shards(12), hourly(12))) == {}
    assert failed_hours(judged(filling_shards(12, 0.2), hourly(12))) == list(range(264, 288))


def test_a_filling_shard_is_not_short_beside_the_full_ones_of_the_first_run():
    assert failures(judged(filling_shards(24), hourly(24, 20)[3:])) == {}


def test_daily_snapshots_see_that_a_stream_stopped_overnight():
    loads = by_the_hour()
    loads[16 * 24 :] = [None] * 24
    assert failures(judged(every_hour(loads), daily(17))) == {16: Cause.STALLED}


def test_a_load_seen_between_its_delete_and_its_insert_fails_only_the_first_time():
    states = writes([5000] * 20, at=4 * HOUR + 32 * MINUTE)
    halfway = [
        states[n]._replace(modified=states[n].modified - 4 * MINUTE, rows=0) for n in (9, 12, 19)
    ]
    found = judged(states[:-1] + halfway, hourly(20))
    assert failed_hours(found) == [9 * 24 + 4, *range(19 * 24 + 5, 20 * 24)]


def test_a_weekly_purge_at_noon_is_not_expected_that_morning():
    rows, states = 10**6, []
    for day in range(42):
        for hour, change in [(5, 5000), (12, -35_000)][: 1 + (day % 7 == 6)]:
            rows += change
            states.append(table("t", START + day * DAY + hour * HOUR, rows))
    assert max(failures(judged(states, hourly(42)[::3]))) <= 21  # the third is the last to fail


@pytest.mark.parametrize("share", [0, 0.2, 4])
def test_accept_ends_the_failure_at_every_hour_of_the_day(share):
    loads = by_the_hour(20)
    loads[FAULT:] = [int(load * share) for load in loads[FAULT:]]
    accepted = {TableRef("p", "d", "t"): [int((START + (FAULT + 9) * HOUR).timestamp())]}
    failed = failed_hours(judged(every_hour(loads), hourly(20), accepted=accepted))
    assert failed[-1] == FAULT + 8
