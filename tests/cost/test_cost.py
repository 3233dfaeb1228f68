"""The storage estimate and its forecast."""

from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.checks.replay import last_moment
from airflow_bqmeta.cost.forecast import Forecast, Series, outlook
from airflow_bqmeta.cost.storage import GIB, StorageTotals
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import Partitioning, SliceReading, SliceState
from airflow_bqmeta.model.time import DAY, to_seconds
from airflow_bqmeta.policy.plan import Plan
from benchmarks.forecast_shapes import SHAPES, trials_of
from tests.builders import LONG_AGO, policy, snapshot, table, utc
from tests.report import warehouse
from tests.report.reading import data_of

NOW = utc("2026-06-09T10:00")


def estimate(tables_at, days=45, reloaded=(), partitions_at=None, **keys):
    """`tables_at(day, written)` gives the tables of each day's snapshot."""
    rules = policy(**keys)
    times = [NOW - timedelta(days=days - 1 - day) for day in range(days)]
    snapshots = [
        snapshot(at, *tables_at(day, at - timedelta(hours=4))) for day, at in enumerate(times)
    ]
    for day, taken in enumerate(snapshots if partitions_at else ()):
        written = to_seconds(taken.at - timedelta(hours=4))
        reading = SliceReading(Partitioning(Period.DAY), partitions_at(day, written), written)
        taken.snapshots[0].slices["t"] = reading
    _, last = last_moment(snapshots, Plan(rules))
    ledger = StorageTotals(NOW, rules.calendar, rules.prices)
    for step in last:
        ledger.add(step.history, reloaded)
    return ledger.estimate()


def growing_and_idle(day, written):
    return [
        table("log", written, 1000 * (day + 1), size=(56 + day) * GIB),
        table("old", LONG_AGO, size=200 * GIB),
        table("view", LONG_AGO, size=999 * GIB, type="VIEW"),
    ]


def test_long_term_storage_has_its_own_price():
    found = estimate(growing_and_idle)
    assert (found["bytes"], found["long_term_bytes"]) == (300 * GIB, 200 * GIB)
    assert found["usd_a_month"] == pytest.approx(100 * 0.02 + 200 * 0.01)
    dearer = estimate(growing_and_idle, prices={"active": 0.023, "long_term": 0.016})
    assert dearer["usd_a_month"] == pytest.approx(100 * 0.023 + 200 * 0.016)
    assert "$0.023" in dearer["basis"]


def test_growers_idle_tables_and_the_forecast():
    found = estimate(growing_and_idle)
    assert [(t["table"], t["growth_bytes"]) for t in found["fastest_growers"]] == [
        ("p.d.log", 30 * GIB)
    ]
    assert [t["table"] for t in found["idle_tables"]] == ["p.d.old"]
    year = found["forecast"][-1]
    assert (year["months"], year["bytes"]["likely"]) == (12, 665 * GIB)
    assert year["usd_a_month"]["likely"] == pytest.approx(465 * 0.02 + 200 * 0.01)


def test_shards_age_one_by_one():
    def shards(day, written):
        times = [written - timedelta(days=back) for back in range(200 + day)]
        return [table(f"e_{at:%Y%m%d}", at, created=at, size=GIB) for at in times]

    found = estimate(shards, days=21)
    assert found["long_term_bytes"] == pytest.approx(130 * GIB, abs=GIB)
    assert not found["idle_tables"]
    more = found["forecast"][-1]["usd_a_month"]["likely"] - found["usd_a_month"]
    assert more == pytest.approx(365 * 0.01)


def test_rows_loaded_counts_each_way_of_filling_a_table():
    def tables(day, written):
        return [
            table("a.appended", written, 10**6 + 10 * day),
            table("b.recreated", written, 200, created=written),
            table("c.overwritten", written, 3000),
            table("e.static", LONG_AGO, 10**6),
        ]

    found = estimate(tables, reloaded={"overwritten"})
    may = {own["dataset"]: own["rows_loaded"]["2026-05"] for own in found["datasets"]}
    assert may == {"p.a": 310, "p.b": 6200, "p.c": 93000, "p.e": 0}
    months = [(month["month"], month["days"], month["whole"]) for month in found["rows_loaded"]]
    assert months == [("2026-04", 4, False), ("2026-05", 31, True), ("2026-06", 9, False)]


def test_a_dropped_table_costs_nothing_and_a_newly_watched_dataset_is_no_growth():
    def tables(day, written):
        return (
            [table("dropped", LONG_AGO, size=GIB)]
            if day < 40
            else [table("new.t", LONG_AGO, size=50 * GIB)]
        )

    found = estimate(tables)
    assert (found["bytes"], found["growth_bytes"]) == (50 * GIB, -GIB)
    assert [t["table"] for t in found["idle_tables"]] == ["p.new.t"]


def test_a_newly_watched_family_is_no_growth():
    def tables(day, written):
        times = [written - timedelta(days=back) for back in range(60 * (day == 44))]
        return [table("t", LONG_AGO)] + [
            table(f"new.e_{at:%Y%m%d}", at, created=at, size=GIB) for at in times
        ]

    found = estimate(tables)
    assert (found["bytes"] // GIB, found["growth_bytes"], found["fastest_growers"]) == (60, 0, [])
    assert found["notes"][0].startswith("The snapshots of p.new began later")


def price_in(months, found):
    return next(own["usd_a_month"] for own in found["forecast"] if own["months"] == months)


def test_one_large_load_in_a_short_history_is_not_expected_again():
    def tables(day, written):
        return [table("t", written, 9 + day, size=(1000 + day + 5000 * (day > 7)) * GIB)]

    found = estimate(tables, days=15)
    assert price_in(12, found)["likely"] == pytest.approx(128, abs=1)
    assert price_in(12, found)["high"] < 140 and "Single large loads" in found["notes"][0]


def test_a_young_familys_new_shards_are_active_for_90_days():
    def shards(day, written):
        times = [written - timedelta(days=back) for back in range(day + 1)]
        return [table(f"e_{at:%Y%m%d}", at, created=at, size=10 * GIB) for at in times]

    assert price_in(3, estimate(shards, days=30))["likely"] == pytest.approx(21.12, abs=0.01)


def test_shards_that_expire_stop_adding_up():
    def shards(day, written):
        times = [written - timedelta(days=back) for back in range(day + 1)]
        kept = timedelta(days=60)
        return [table(f"e_{t:%Y%m%d}", t, created=t, size=GIB, expires=t + kept) for t in times]

    assert estimate(shards, days=30)["forecast"][-1]["bytes"]["likely"] == pytest.approx(60 * GIB)


def test_a_new_dataset_is_the_top_grower_and_short_lived_tables_are_none():
    def tables(day, written):
        made = written - timedelta(days=day - 40)
        new = [table("new.t", made, created=made, size=5000 * GIB)] if day >= 40 else []
        passing = table(f"job_{day}x", written, created=written, size=90 * GIB)
        return [table("log", written, 9 + day, size=(500 + day) * GIB), passing, *new]

    found = estimate(tables)
    assert [t["table"] for t in found["fastest_growers"]] == ["p.new.t", "p.d.log"]
    assert [t["table"] for t in found["largest_tables"]] == ["p.new.t", "p.d.log", "p.d.job_44x"]
    assert found["growth_bytes"] == 5030 * GIB


def daily_gain(found):
    """In GiB over the next year: the low, the likely and the high."""
    return [(size - found["bytes"]) / GIB / 365 for size in found["forecast"][-1]["bytes"].values()]


def after_loads(loads, start=1000):
    sizes = start + np.cumsum([0, *loads])

    def tables(day, written):
        quiet = day - np.flatnonzero(np.append(1, loads[:day]))[-1]
        return [table("t", written - timedelta(days=int(quiet)), size=int(sizes[day] * GIB))]

    return estimate(tables, days=len(sizes))


@pytest.mark.parametrize(
    ("loads", "start", "pace"),
    [
        ([1] * 69 + [20] * 30, 100, 20),
        ([0] * 54 + [10] * 45, 0, 10),
        ([10] * 69 + [0] * 30, 100, 0),
        ([0] * 79 + [7, 7, 7, 7, 7, 0, 0] * 3, 100, 3.5),
    ],
    ids=["sped up", "began to fill", "stopped", "began on weekdays"],
)
def test_the_range_holds_the_pace_of_the_last_week_month_and_quarter(loads, start, pace):
    found = after_loads(loads, start)
    low, likely, high = daily_gain(found)
    assert all(low <= np.mean(loads[-days:]) <= high for days in (7, 30, 91))
    assert likely == pytest.approx(pace) and high < 1.3 * max(loads) and not found["notes"]


@pytest.mark.parametrize("jump", [[5000], [-900], [900, 1, 1, 700, 1000], [500] * 10])
def test_a_jump_is_left_out_of_the_range_only_when_it_is_over(jump):
    over = daily_gain(after_loads([1] * 80 + jump + [1] * 3))
    assert over == pytest.approx((0.75, 1, 1.25), rel=0.05)
    low, _, high = daily_gain(after_loads([1] * 80 + jump))
    assert high > sum(jump[-7:]) / 7 if jump[0] > 0 else low < 0


def test_a_jump_that_is_not_over_is_named_and_is_not_the_likely_pace():
    found = after_loads([1] * 80 + [5000])
    assert daily_gain(found)[1] == pytest.approx(1)
    assert "jump in the last days added 4.88 TiB" in found["notes"][0]


@pytest.mark.parametrize("name", ["sales_{:%Y%m}", "sales_{:%Y_%m}", "sales_{:%B}"])
@pytest.mark.parametrize(("days", "first_month"), [(100, 1), (20, 1), (35, 5)])
def test_monthly_tables_grow_as_one_after_a_months_turn(name, days, first_month):
    def tables(_, written):
        starts = [written.replace(month=m, day=1) for m in range(first_month, written.month + 1)]
        ends = [start - timedelta(days=1) for start in starts[1:]] + [written]
        return [
            table(name.format(start), end, end.day, created=start, size=end.day * 10 * GIB)
            for start, end in zip(starts, ends, strict=True)
        ]

    _, likely, high = daily_gain(estimate(tables, days=days))
    assert likely == pytest.approx(10, rel=0.1) and high < 15


@pytest.mark.parametrize(("is_rewritten", "long_term"), [(False, 210), (True, 0)])
def test_partitions_age_one_by_one_unless_each_load_rewrites_them(is_rewritten, long_term):
    def partitions(day, written):
        times = (written - (0 if is_rewritten else age * DAY) for age in range(200 + day))
        return {written // DAY - age: SliceState(9, GIB, at) for age, at in enumerate(times)}

    def tables(day, written):
        return [table("t", written, 9 * (200 + day), size=(200 + day) * GIB)]

    found = estimate(tables, days=101, partitions_at=partitions)
    assert found["long_term_bytes"] == pytest.approx(long_term * GIB, abs=GIB)
    more = price_in(12, found)["likely"] - found["usd_a_month"]
    assert more == pytest.approx(365 * (0.02 if is_rewritten else 0.01), abs=0.02)


def test_the_first_snapshot_prices_old_partitions_as_long_term(cli, scene):
    written = [NOW - timedelta(days=back, hours=5) for back in range(400)]
    days = [{"id": f"{at:%Y%m%d}", "rows": 9, "size": GIB, "modified": at} for at in written]
    table = {"rows": 3600, "size": 400 * GIB, "modified": written[0], "created": written[-1]}
    scene.tables([{"name": "p.d.t", "partitions": days, **table}])
    cli.policy()
    cli("snapshot", now=NOW)
    assert cli.json("cost", now=NOW)["usd_a_month"] == pytest.approx(90 * 0.02 + 310 * 0.01)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_range_holds_the_truth_for_each_shape(shape):
    trials = [trial for seed in range(95, 100) for trial in trials_of(shape, seed, (20, 70))]
    assert np.mean([trial.in_range for trial in trials]) >= 0.8
    assert np.median([trial.factor for trial in trials]) < 2


@pytest.mark.parametrize(("days_unwritten", "has_room"), [(22, True), (60, False)])
def test_the_range_has_room_for_a_monthly_load_that_was_not_seen_yet(days_unwritten, has_room):
    written, created = (NOW - timedelta(days=days) for days in (days_unwritten, 1000))
    found = estimate(lambda *_: [table("t", written, created=created, size=1000 * GIB)], days=20)
    year = found["forecast"][-1]["bytes"]
    assert (year["likely"], year["high"] > 1365 * GIB) == (1000 * GIB, has_room)


def test_monthly_loads_set_the_pace_once_two_are_seen():
    found = after_loads(([0] * 29 + [300]) * 2 + [0] * 10)
    assert daily_gain(found)[1] == pytest.approx(10, rel=0.2)


@given(st.lists(st.integers(0, 2**50), min_size=1, max_size=101), st.integers(0, 400))
def test_a_forecast_is_ordered_and_never_negative(sizes, age):
    forecast = Forecast()
    forecast.add(Series(np.array(sizes, float), age))
    assert (np.diff(outlook(sizes[-1], sizes[-1] + forecast.growth), prepend=0) >= 0).all()


def test_the_command_prints_what_the_report_holds(cli):
    cli.policy(**warehouse.POLICY)
    source = ("--history", warehouse.write_history(cli.folder / "h.csv", days=20))
    printed = cli.json("cost", *source)
    cli("report", *source)
    assert printed.pop("exit") == 0
    assert printed == data_of((cli.folder / "bqmeta-report.html").read_text())["storage"]
    text = cli("cost", *source).stdout
    for words in ("estimate of logical storage", "p.archive.orders_2024", "12 months", "2026-06"):
        assert words in text


def test_with_no_history_the_command_says_what_to_run(cli):
    result = cli("cost")
    assert result.exit_code == 2
    assert "bqmeta snapshot" in result.stderr
