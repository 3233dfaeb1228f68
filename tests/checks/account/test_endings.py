"""Each loss is explained or owed, and only evidence ends a failure."""

import pytest

from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import to_seconds
from tests.checks.account.tables import KINDS, SLICED, Table, at


def span(first, stop):
    return list(range(first, stop))


def accepted(*days):
    times = [to_seconds(at(day, 10)) for day in days]
    return {TableRef("p", "d", name): times for name in ("t", "t_*")}


@pytest.mark.parametrize(
    ("kind", "expiry"), [*((kind, None) for kind in KINDS), ("partitioned", 90)]
)
@pytest.mark.parametrize("first", [3, 30])
def test_a_table_that_each_load_truncates_fails_until_it_is_repaired(kind, expiry, first):
    t = Table(kind, past=80, expiry=expiry).days(0, first)
    lost = {}
    for day in range(first, 150):
        lost |= {old: t.rows(old) for old in t.slices}
        t.write(at(day), dict.fromkeys(t.slices))
        t.add(day)
        t.look(day)
    t.write(at(150), lost)
    told = t.days(150, 153).told()
    assert told.errors == span(first, 150)
    assert [end for end in told.endings if end[1] != "lapsed"] == [(150, "recovered")]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("left", [0, 12])
def test_a_table_that_doubles_and_is_then_emptied_has_not_recovered(kind, left):
    t = Table(kind).days(0, 30)
    t.scale(at(29, 12), 2)
    t.look(29, 13)
    t.write(at(29, 15), dict.fromkeys(t.slices, 0) | {28: left})
    t.look(29, 16)
    told = t.told()
    assert (told.on(29).cause, told.on(29).severity, told.endings) == (Cause.TRUNCATED, "error", [])
    if kind == "plain":
        assert told.on(29).message.startswith("shrank by 99%" if left else "was emptied")


def rebuilt(shares, days=40):
    t, rows = Table(past=0, load=700), 325_000
    for day in range(days):
        rows += t.usual()
        t.created = at(day)
        t.write(at(day), {0: rows * shares.get(day, 1)})
        t.look(day)
    return t


@pytest.mark.parametrize("share", [0.88, 0.97, 0.5, 2])
def test_a_mart_that_is_wrong_for_three_days_fails_on_those_days(share):
    t = rebuilt(dict.fromkeys((30, 31, 32), share))
    told = t.told()
    assert told.errors == told.failed == t.stopped_at_gate() == [30, 31, 32]
    assert told.endings == [(33, "recovered")]


def test_a_partial_repair_is_no_recovery_and_the_rest_of_it_fails_nothing():
    shares = dict.fromkeys(range(30, 33), 0.5) | dict.fromkeys(range(33, 200), 0.95)
    told = rebuilt(shares, 205).told()
    assert told.errors == span(30, 44)
    assert told.endings[0] == (44, "not_repaired")
    assert told.on(199).cause is Cause.NOT_REPAIRED
    assert (told.on(200).cause, 200 in told.failed) == (None, False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("taken_back", [None, 31, 36])
def test_a_day_that_is_loaded_twice_has_recovered_only_when_it_is_taken_back(kind, taken_back):
    t = Table(kind, noise=0.01).days(0, 30)
    t.add(30, 2 * (load := t.usual()))
    t.look(30)
    for day in range(31, 40):
        if day == taken_back:
            t.write(at(day, 2), {29: load})
            t.look(day, 3)
        t.days(day, day + 1)
    told = t.told()
    assert told.errors == [30]
    assert told.endings[0] == (31, "recovered" if taken_back == 31 else "not_repaired")


@pytest.mark.parametrize(("left", "severity"), [(910, "error"), (1250, "warn")])
def test_a_static_table_that_loses_rows_is_told_until_they_are_back(left, severity):
    t = Table(past=0)
    for day in range(40):
        t.write(at({0: -200}.get(day, day)), {0: left if day == 20 else 1300}) if day in (
            0,
            20,
            30,
        ) else None
        t.look(day)
    told = t.told()
    assert (told.failed, told.on(29).severity) == (span(20, 30), severity)
    assert told.endings == [(30, "recovered")]


@pytest.mark.parametrize("kind", SLICED)
def test_old_slices_that_fall_day_after_day_make_no_habit(kind):
    t = Table(kind).days(0, 30)
    for day in range(30, 60):
        t.write(at(day), {day - 20: 100})
        t.days(day, day + 1)
    told = t.told()
    assert (told.errors, told.endings) == (span(30, 60), [])


@pytest.mark.parametrize("noise", [0.002, 0.1])
@pytest.mark.parametrize("syncs", [(4,), (4, 16), (0, 6, 12, 18)])
def test_a_sync_that_often_leaves_the_table_empty_is_an_error_each_time(noise, syncs):
    t, empty = Table(past=0, noise=noise), []
    for number, (day, hour) in enumerate((d, h) for d in range(130) for h in syncs):
        is_empty = day >= 20 and number % 2
        t.write(at(day, hour), {0: 0 if is_empty else t.usual()})
        t.look(day, hour + 1)
        empty += [at(day, hour + 1)] if is_empty else []
    errors = {f.at for f in t.told().findings if f.is_problem and f.severity == "error"}
    assert errors == set(empty)
    assert t.stopped_at_gate() == sorted({(time - at(0, 0)).days for time in empty})


@pytest.mark.parametrize("kind", SLICED)
@pytest.mark.parametrize("lost", [range(-370, -120), range(-370, 28), [-90]])
def test_a_table_that_never_lost_a_slice_may_not_lose_old_ones(kind, lost):
    t = Table(kind, past=369).days(0, 30)
    t.write(at(30), dict.fromkeys(lost, 0 if len(lost) == 1 else None))
    told = t.days(30, 46).told()
    assert (told.errors, told.endings) == (span(30, 44), [(44, "not_repaired")])


@pytest.mark.parametrize("kind", SLICED)
@pytest.mark.parametrize("every", [1, 7, 30])
def test_retention_is_quiet_once_it_is_known(kind, every):
    t = Table(kind, past=100)
    for day in range(130):
        if day % every == 5 % every:
            t.write(at(day), {old: None for old in t.slices if old < day - 100 + every})
        t.days(day, day + 1)
    told = t.told()
    assert told.errors == (span(5, min(5 + every, 19)) if every > 1 else [])
    assert told.recovered == [] or every == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_monthly_purge_that_begins_later_is_a_habit_only_once_it_is_accepted(kind):
    t = Table(kind, past=100)
    for day in range(150):
        if day in (50, 80, 111, 141):
            t.write(at(day, 3), dict.fromkeys(sorted(t.slices)[:30]))
        t.days(day, day + 1)
    assert {50, 80, 111, 141} <= set(t.told().errors)
    assert t.told(accepted=accepted(50)).errors == [50]


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_loss_is_only_a_warning(kind):
    t = Table(kind).days(0, 30)
    t.write(at(29, 15), {5: t.rows(5) - 600})
    t.look(29, 16)
    told = t.days(30, 33).told()
    assert (told.failed, told.errors) == (span(29, 33), [])


@pytest.mark.parametrize("first", [0, 30])
def test_rows_with_no_date_show_unless_they_always_came(first):
    t = Table("partitioned")
    for day in range(40):
        t.undated += 30_000 * (day >= first)
        t.days(day, day + 1)
    told = t.told()
    assert [day for day in told.failed if day > 10] == (span(31, 40) if first else [])
    assert not first or "outside its dated partitions" in told.on(31).message


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["emptied", "no rows", "rebuilt with none", "stopped"])
def test_a_fault_that_nobody_mends_stays_one_incident(kind, fault):
    t = Table(kind).days(0, 30)
    if fault == "emptied":
        t.write(at(30), dict.fromkeys(t.slices, 0))
    for day in range(30, 260):
        if "no" in fault:
            t.created = at(day) if "rebuilt" in fault else t.created
            t.add(day, 0)
        t.look(day)
    told = t.told()
    assert told.errors == t.stopped_at_gate() == span(30, 260)
    assert set(told.opened) <= {30, 31}
    assert {ending for _, ending in told.endings} <= {"superseded"}
    assert t.told(accepted=accepted(250)).errors == span(30, 251)


def test_a_lateness_that_leaves_a_gap_has_not_recovered():
    t = Table("partitioned").days(0, 30)
    t.look(30)
    told = t.days(31, 33).told()
    assert (told.errors, told.recovered) == ([30, 31, 32], [])


@pytest.mark.parametrize("kind", SLICED)
@pytest.mark.parametrize("past", [0, 40, 200])
def test_retention_is_told_once_before_it_takes_the_first_rows(kind, past):
    told = Table(kind, past=past, expiry=60).days(0, 180).told()
    notices = [f for f in told.findings if f.check == "expiry"]
    assert told.errors == []
    assert len({f.observed["expires"] for f in notices}) == (past < 60)
    for notice in notices:
        assert at(55 - past) < notice.at < at(61 - past)
        assert "and none has expired so far; the oldest, of " in notice.message
