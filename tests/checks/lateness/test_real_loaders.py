"""Loaders as teams have them, with every default check running."""

import random
from datetime import UTC, date, datetime, time
from itertools import product
from zoneinfo import ZoneInfo

import pytest

from airflow_bqmeta.app.gates import look
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import Partitioning, SliceReading, SliceState
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.policy.arguments import Arguments
from airflow_bqmeta.policy.demands import GateArguments, Wait
from tests.builders import LONG_AGO, backtest, latest, policy, snapshot, table, utc
from tests.checks.growth.scenes import DAY, HOUR, START, daily, hourly, is_chance, watch

MINUTE = HOUR / 60
LAYOUTS = ("plain", "sharded", "partitioned")


def every(step, start, end):
    return [start + n * step for n in range((end - start) // step + 1)]


def appended(times, name="t", sizes=(980, 1020), seed=1):
    rng, rows, states = random.Random(seed), 50_000, []
    for at in sorted(times):
        rows += rng.randint(*sizes)
        states.append(table(name, at, rows))
    return states


def seen(times, looks, layout="plain", zone=UTC):
    """A sliced table's load brings the day before."""
    days = [at.astimezone(zone).date() - DAY for at in sorted(times)]
    loads = list(zip(days, sorted(times), strict=True))
    if layout == "sharded":
        return watch([table(f"t_{day:%Y%m%d}", at, 1000, at) for day, at in loads], looks)
    snapshots = watch(appended(times, sizes=(1000, 1000)), looks)
    for taken in snapshots if layout == "partitioned" else ():
        parts = {
            (day - date(1970, 1, 1)).days: SliceState(1000, 100_000, to_seconds(at))
            for day, at in loads
            if at <= taken.at
        }
        if parts:
            modified = max(part.modified for part in parts.values())
            taken.snapshots[0].slices["t"] = SliceReading(Partitioning(Period.DAY), parts, modified)
    return snapshots


def failed(snapshots, rules=None):
    found = backtest(snapshots, rules)
    return [f for f in found if f.status is Status.FAIL and not is_chance(f)]


def assert_late_from(found, looks, earliest, by, words=""):
    """It is quiet until `earliest`, and an error from `by` to the end."""
    assert [(f.at, f.message) for f in found if f.at < earliest] == []
    errors = {f.at for f in found if f.severity == "error" and words in f.message}
    assert [at for at in looks if at >= by and at not in errors] == []


def at_six(*days):
    return [utc(f"{day if len(day) > 5 else f'2026-{day}'}T06:00") for day in days]


def check_slow(times, missed, words, slack=1, layout="plain", rules=None):
    looks = every(DAY, min(times) + 3 * HOUR, missed + (slack + 3) * DAY)
    found = failed(seen(times, looks, layout), rules)
    assert_late_from(found, looks, missed, missed + (slack + 1) * DAY, f"written {words},")


FIRSTS = at_six("01-01", "02-01", "03-01", "04-01")
(MAY,) = at_six("05-01")


@pytest.mark.parametrize("hour", [6, 15])
@pytest.mark.parametrize(
    "day", ["03-02", "03-05", "03-14", "03-27", "03-31", "04-03", "04-16", "04-27", "04-30"]
)
def test_a_load_by_hand_does_not_hide_a_monthly_schedule(day, hour):
    check_slow([*FIRSTS, utc(f"2026-{day}") + hour * HOUR], MAY, "monthly")


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_a_monthly_slice(layout):
    check_slow([*FIRSTS, utc("2026-03-12T15:00")], MAY, "monthly", layout=layout)


@pytest.mark.parametrize(
    ("days", "words", "slack"),
    [
        (["01-31", "02-28", "03-31", "04-30", "05-31"], "monthly", 1),
        (["01-30", "02-28", "03-30", "04-30", "05-30"], "monthly", 1),
        (["01-05", "02-02", "03-02", "04-06", "05-04", "06-01", "07-06"], "monthly", 5),
        (["01-05", "02-04", "03-04", "04-03", "05-05", "06-03", "07-03", "08-05"], "monthly", 5),
        (["2025-04-05", "2025-07-05", "2025-10-05", "01-05"], "quarterly", 2),
        (["2025-03-31", "2025-06-30", "2025-09-30", "2025-12-31"], "quarterly", 2),
        (["2025-01-10", "2025-07-10", "01-10", "07-10"], "twice a year", 8),
        (["2023-04-01", "2024-04-01", "2025-04-01", "04-01"], "yearly", 8),
    ],
)
def test_a_slow_schedule_is_quiet_until_its_load_is_missed(days, words, slack):
    *times, missed = at_six(*days)
    check_slow(times, missed, words, slack)


@pytest.mark.parametrize(("holidays", "date_of_month", "step"), [("JP", 1, 1), ("US", 25, -1)])
def test_a_monthly_load_that_moves_to_a_business_day(holidays, date_of_month, step):
    rules, times = policy(holidays=holidays), []
    for month in range(3, 18):
        at = datetime(2026 + month // 12, month % 12 + 1, date_of_month, 6, tzinfo=UTC)
        while not rules.calendar.is_business_day(at.date()):
            at += step * DAY
        times.append(at)
    check_slow(times[:-1], times[-1], "monthly", 7, rules=rules)


def test_a_missed_month_is_late_and_so_is_the_next():
    times, (again,) = [*FIRSTS, *at_six("06-01")], at_six("07-01")
    looks = every(DAY, FIRSTS[0] + 3 * HOUR, again + 5 * DAY)
    late = [at for at in looks if MAY + DAY < at < times[-1] or at > again + DAY]
    assert [f.at for f in failed(seen(times, looks))] == late


def test_a_quarterly_table_is_still_late_after_two_quarters():
    *times, missed = at_six("2025-01-02", "2025-04-02", "2025-07-02", "2025-10-02", "01-02")
    looks = every(2 * DAY, times[0] + HOUR, missed + 200 * DAY)
    assert_late_from(failed(seen(times, looks)), looks, missed, missed + 3 * DAY, "quarterly")


@pytest.mark.parametrize("days", [28, 30, 42])
def test_a_load_every_few_weeks_may_drift_through_the_month(days):
    *times, missed = every(days * DAY, START + 6 * HOUR, START + 500 * DAY)
    looks = every(2 * DAY, START + 9 * HOUR, missed + 12 * DAY)
    assert_late_from(failed(seen(times, looks)), looks, missed, missed + 8 * DAY)


def test_tables_that_are_edited_by_hand_over_years_are_simply_ok():
    rng, states, end = random.Random(1), [], START + 900 * DAY
    for name, mean in product("abcdefghij", (15, 30, 90)):
        days = [START + n * DAY for n in range(700) if n % 7 < 5 and rng.random() < 1.4 / mean]
        times = [day + rng.uniform(9, 18) * HOUR for day in days]
        states += appended([LONG_AGO, *times], f"{name}{mean}x", (1, 9))
    found = backtest(watch(states, every(3 * DAY, START, end)), None, ["freshness"])
    assert [f.message for f in found if f.status is Status.FAIL or f.cause] == []


def nightly(rules, first, last, clock, lag=1):
    """Each business day's load, in the policy's zone."""
    days = filter(rules.calendar.is_business_day, every(DAY, first, last))
    return [rules.calendar.at(day + lag * DAY, clock) for day in days]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("zone", "hour", "lag", "step", "holiday"),
    [
        ("UTC", 2, 1, 2 * HOUR, date(2026, 5, 25)),  # a Monday
        ("America/New_York", 2, 1, DAY, date(2026, 5, 25)),
        ("Asia/Tokyo", 5, 1, DAY, date(2026, 6, 19)),  # a Friday, after another holiday
        ("America/Los_Angeles", 14, 1, DAY, date(2026, 11, 26)),  # a Thursday
        ("UTC", 22, -1, DAY, date(2026, 5, 25)),
    ],
)
def test_a_load_that_follows_business_days_follows_holidays(layout, zone, hour, lag, step, holiday):
    rules = policy(holidays="US", timezone=zone)
    times = nightly(rules, holiday - 35 * DAY, holiday + 7 * DAY, time(hour), lag)
    off = rules.calendar.at(holiday + lag * DAY, time(hour))
    before, after = max(at for at in times if at < off), min(at for at in times if at > off)
    for missed in (before, after):
        looks = every(step, times[0] + 5 * HOUR, missed + 2 * DAY)
        snapshots = seen([at for at in times if at < missed], looks, layout, ZoneInfo(zone))
        words = f"{'after' if lag > 0 else 'before'} each business day"
        assert_late_from(failed(snapshots, rules), looks, missed, missed + 3 * HOUR, words)


def test_a_load_from_tuesday_to_saturday_that_came_after_a_holiday_is_due_after_the_next():
    *times, missed = nightly(policy(), date(2026, 5, 4), date(2026, 6, 19), time(2))
    looks = every(DAY, times[0] + 5 * HOUR, missed + DAY)
    found = failed(seen(times, looks), policy(holidays="US"))
    assert_late_from(found, looks, missed, missed + 3 * HOUR, "on set weekdays")


def connector(days, seed, shares, runs_every=1):
    """`shares` gives each table's chance of a change, in office hours and outside them."""
    rng, states = random.Random(seed), []
    for hour in range(0, 24 * days, runs_every):
        is_office = hour // 24 % 7 < 5 and 8 <= hour % 24 <= 19
        at = START + hour * HOUR + rng.uniform(8, 12) * MINUTE
        states += [(name, at) for name, own in shares.items() if rng.random() < own[not is_office]]
    sizes = [(1, 40), (200, 400)][seed % 2]
    return [
        state
        for name in shares
        for state in appended([at for own, at in states if own == name], name, sizes, seed)
    ]


OFFICE = {"a": (0.7, 0.15), "b": (0.95, 0.02), "c": (0.85, 0.08), "d": (0.3, 0.02)}
STOP = START + 29 * DAY + 9 * HOUR  # a Tuesday


def late(states, looks):
    return [f for f in failed(watch(states, looks)) if f.check == "freshness"]


@pytest.mark.parametrize("seed", range(3))
def test_a_connector_of_office_tables_is_quiet_until_it_stops(seed):
    states, looks = [s for s in connector(30, seed, OFFICE) if s.modified < STOP], hourly(31)
    assert_late_from(late(states, looks), looks, STOP, STOP + 8 * HOUR)


@pytest.mark.parametrize("neighbours", ["", "abcd"])
@pytest.mark.parametrize("name", "abc")
def test_an_office_table_is_quiet_until_it_stops_alone(name, neighbours):
    states = connector(33, ord(name), {own: OFFICE[own] for own in neighbours or name})
    states, looks = [s for s in states if s.table_id != name or s.modified < STOP], hourly(33)
    found = late(states, looks)
    assert_late_from(found, looks, STOP, STOP + 3 * DAY)
    assert {f.ref.table for f in found} == {name}


def test_a_table_that_never_skips_an_office_hour_is_late_on_the_same_evening():
    stop, looks = STOP + 9 * HOUR, hourly(30)
    states = [s for s in connector(30, 1, {"t": (1, 0)}) if s.modified < stop]
    assert_late_from(late(states, looks), looks, stop, stop + 3 * HOUR)


AHEAD = 30 * DAY
DAY_OLD = policy({"tables": "d.t", "freshness": {"max_age": "26h"}})


def with_wrong_time(added, later=()):
    """Twenty daily loads, a state with a time in the future, and the loads of `later` days."""
    states = appended(daily(20, 6 * HOUR))
    wrong = table("t", START + 20 * DAY + AHEAD, states[-1].rows + added)
    snapshots = watch(states, daily(20))
    for day, at in list(enumerate(daily(60)))[20:]:
        wrong = table("t", at - 3 * HOUR, wrong.rows + 1000) if day in later else wrong
        snapshots.append(snapshot(at, wrong))
    return snapshots


@pytest.mark.parametrize("rules", [None, DAY_OLD])
def test_a_time_in_the_future_is_no_write(rules):
    found = [f for f in failed(with_wrong_time(0), rules) if f.check == "freshness"]
    assert [f.at for f in found] == daily(60)[20:]
    assert (
        "Sat 24 Jan 06:00, 27h ago or earlier "
        "(its modified time, Tue 24 Feb 00:00, was in the future)"
    ) in found[0].message


@pytest.mark.parametrize("rules", [None, DAY_OLD])
def test_new_rows_with_a_time_in_the_future_came_by_the_snapshot_that_saw_them(rules):
    found = [f for f in failed(with_wrong_time(1000), rules) if f.check == "freshness"]
    assert [f.at for f in found] in (daily(60)[21:], daily(60)[22:])
    assert found[-1].observed["last_modified"] == daily(60)[20].isoformat()


@pytest.mark.parametrize("rules", [None, DAY_OLD])
def test_writes_after_a_time_in_the_future_count_again(rules):
    found = failed(with_wrong_time(1000, range(21, 40)), rules)
    assert [(f.at, f.check) for f in found] == [(at, "freshness") for at in daily(60)[40:]]


@pytest.mark.parametrize(
    ("rules", "gate"),
    [
        (DAY_OLD, {}),
        (policy({"tables": "d.t", "freshness": {"by": "08:00"}}), {}),
        (policy({"tables": "d.t", "freshness": {"warn_after": "2h"}}), {}),
        (None, {"since": START}),
    ],
)
def test_with_no_history_a_time_in_the_future_meets_no_limit(rules, gate):
    def status(ahead):
        taken = snapshot(START + 9 * HOUR, table("t", START + 9 * HOUR + ahead))
        return latest([taken], rules, ["freshness"], **gate)[0].status

    assert status(AHEAD) is Status.UNKNOWN
    assert status(5 * MINUTE) in (Status.OK, Status.LEARNING)


def test_a_time_in_the_future_that_stays_for_longer_than_the_limit_is_late():
    snapshots = [snapshot(at, table("t", START + AHEAD)) for at in daily(3)]
    found = backtest(snapshots, DAY_OLD, ["freshness"])
    assert [f.status for f in found] == [Status.UNKNOWN, Status.UNKNOWN, Status.FAIL]
    assert found[0].message == (
        "its modified time, Wed 4 Feb 00:00, is in the future, "
        "and no history shows when it was last written"
    )


def test_tblmonit_could_not_check_a_time_in_the_future(scene, cli, tmp_path):
    scene.table("p.d.t", 1000, START + AHEAD, LONG_AGO)
    (listed := tmp_path / "tables.toml").write_text(
        '[[Project]]\nID = "p"\n[[Project.Dataset]]\nID = "d"\n'
        '[[Project.Dataset.TableConfig]]\nTable = "t"\nDurationThreshold = "24h"\n'
    )
    (found,) = cli.json("freshness", str(listed), now=START)["findings"]
    assert (found["status"], "is in the future" in found["message"]) == ("unknown", True)


@pytest.mark.parametrize("limits", [{}, {"max_age": "2h"}])
def test_a_sensor_does_not_pass_on_a_time_in_the_future(scene, limits):
    def is_open(modified):
        scene.table("p.d.t", 1000, modified, LONG_AGO)
        arguments = Arguments(None, tables="d.t", check="freshness", limits=limits)
        session = Session(arguments.policy(lambda: "p", None), now=START + 9 * HOUR)
        found = look(session, arguments.patterns, GateArguments(wait=Wait(session.now)))
        return not (found.awaited or found.faults)

    assert not is_open(START + AHEAD)
    assert is_open(START + 8 * HOUR)
