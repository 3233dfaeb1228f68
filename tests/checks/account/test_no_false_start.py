"""What is harmless is quiet, teaches the baseline nothing, and hides no real fault."""

import pytest

from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.periods import Period
from tests.checks.account.tables import DAY, KINDS, SLICED, START, Table, at


def ranges(told, days):
    keys = ("low", "warn_low", "typical", "warn_high")
    return [told.on(day).expected[key] for day in days for key in keys]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("noise", [0.02, 0.08])
@pytest.mark.parametrize("rise", [1.6, 3])
def test_a_promotion_is_no_error_and_leaves_the_ranges_as_they_were(kind, noise, rise):
    plain, busy = (Table(kind, load=2400, noise=noise).days(0, 30) for _ in range(2))
    for day in range(30, 34):
        busy.add(day, int(rise * busy.usual()))
        busy.look(day)
    before, told = plain.days(30, 45).told(), busy.days(34, 45).told()
    assert told.errors == []
    assert set(told.failed) - set(before.failed) <= {30, 31, 32, 33}
    # A noisy table follows a rise within days, so its ranges stay a little wider for a while.
    off = 0.06 if noise < 0.05 else 0.4
    assert ranges(told, range(36, 45)) == pytest.approx(
        ranges(before, range(36, 45)), abs=2400 * off
    )
    assert told.on(35).expected["typical"] == pytest.approx(2400, rel=noise)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_that_was_halved_for_two_days_has_its_ranges_as_before(kind):
    plain, hurt = (Table(kind, load=2400).days(0, 30) for _ in range(2))
    good = {day: hurt.rows(day) for day in hurt.slices}
    hurt.scale(at(30, 3), 0.5)
    hurt.days(30, 32).write(at(32, 3), good)
    before, told = plain.days(30, 45).told(), hurt.days(32, 45).told()
    assert (told.errors, told.recovered[:1]) == ([30, 31], [32])
    assert ranges(told, range(33, 45)) == pytest.approx(ranges(before, range(33, 45)), rel=0.05)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("every", [1, 7])
def test_a_new_table_has_not_doubled(kind, noise, every):
    t = Table(kind, past=0, load=170, noise=noise)
    t.created = at(0)
    for day in range(30):
        t.add(day) if day % every == 0 else None
        t.look(day)
    assert t.told().errors == []


@pytest.mark.parametrize("kind", [*KINDS, "monthly"])
@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(("past", "first_hour"), [(0, 0), (0, 22), (20, 1), (20, 14)])
def test_a_table_that_fills_hour_by_hour_is_quiet_from_any_first_run(kind, noise, past, first_hour):
    t = Table("partitioned" if kind == "monthly" else kind, past=0, load=400, noise=noise)
    t.created, t.period = at(22 - past, 0), Period.MONTH if kind == "monthly" else Period.DAY
    for hours in range(24 * (22 - past) + first_hour * (not past), 24 * 32):
        day, hour = divmod(hours, 24)
        own = (at(day).replace(day=1) - START).days if kind == "monthly" else day
        t.write(at(day, hour + 0.2), {own: t.rows(own) + t.usual()})
        if hours >= 24 * 22 + first_hour:
            t.look(day, hour + 0.5)
    assert t.told().errors == []


@pytest.mark.parametrize("kind", SLICED)
@pytest.mark.parametrize("fault", [None, "short", "stop"])
@pytest.mark.parametrize("seed", [1, 2])
def test_stray_rows_that_are_dated_ahead_are_not_the_newest_slice(kind, fault, seed):
    t = Table(kind, past=0, seed=seed)
    for day in range(-30, 41):
        if day < 40 or fault != "stop":
            t.add(day, 1300 if day == 40 and fault else None)
        if t.rng.random() < 0.6 or day == 40:
            ahead = day + t.rng.randint(0, 9)
            t.write(at(day, 4.1), {ahead: t.rows(ahead) + t.rng.randint(1, 3)})
        t.look(day) if day >= 0 else None
    assert t.told().errors == ([40] if fault else [])


@pytest.mark.parametrize("kind", SLICED)
@pytest.mark.parametrize("catches_up", [False, True])
def test_a_sink_that_was_down_overnight_is_late_and_then_short_or_sound(kind, catches_up):
    t, waiting = Table(kind, past=0, load=400, noise=0.05), 0
    for hours in range(24 * 20):
        day, hour = divmod(hours, 24)
        if 24 * 16 + 18 <= hours < 24 * 17 + 12:
            waiting += t.usual() * (catches_up and day == 17)
        else:
            t.write(at(day, hour + 0.4), {day: t.rows(day) + t.usual() + waiting})
            waiting = 0
        t.look(day, hour + 0.5)
    told = t.told()
    causes = {f.cause for f in told.findings if f.is_problem and f.at > at(16)}
    assert Cause.STALLED in causes and causes <= {Cause.STALLED, Cause.SHORT}
    assert max(told.errors) == 17


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("noise", [0.005, 0.04])
@pytest.mark.parametrize(
    "missed", [range(6, 70, 7), [*range(5, 70, 7), *range(6, 70, 7)], [20, 55]]
)
@pytest.mark.parametrize("is_lost", [False, True])
def test_the_loads_around_a_missed_snapshot_are_judged_as_two(kind, noise, missed, is_lost):
    t = Table(kind, noise=noise)
    for day in range(57):
        t.add(day) if day != 55 or not is_lost else None
        t.look(day) if day not in missed else None
    told = t.told()
    assert set(told.errors) <= ({56} if is_lost else set())
    assert 56 in told.failed or not is_lost


@pytest.mark.parametrize("hour", [1, 4])
def test_a_backfill_in_the_afternoon_is_dated_on_its_own_day(hour):
    t = Table()
    for day in range(36):
        t.add(day, hour=hour)
        t.look(day)
    t.add(35, 30_000, hour=15)
    t.look(35, 16)
    t.look(36, 0.5)
    told = t.told()
    assert at(35).weekday() == 0 and "Tue" not in told.on(35).message + told.on(36).message
    assert "on Mon 9 Feb" in told.on(36).message
    assert told.on(36).observed["day"] == (at(36) - DAY).date().isoformat()
