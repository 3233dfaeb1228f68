"""Which tables follow their inputs, and what is said when one stops doing so."""

import math

import pytest

from airflow_bqmeta.model.findings import Cause, Status
from airflow_bqmeta.model.snapshots import VIEW
from airflow_bqmeta.model.time import to_seconds
from tests.builders import LONG_AGO, table
from tests.checks.account.tables import at
from tests.checks.following.warehouse import Warehouse, ref

SOURCE, MART = "raw.orders", "marts.fct"


def played(shape, faults=(), source_faults=(), days=60, seed=1, inputs=None):
    """A fault is the share of the day's rows that is kept."""
    w = Warehouse(inputs or {MART: [SOURCE, "raw.countries", "raw.refunds"]}, seed)
    w.hold("raw.countries", LONG_AGO, 250)
    faults, source_faults, sound = dict(faults), dict(source_faults), 500_000
    for day in range(days):
        new, refunds = int(w.busy(day) * source_faults.get(day, 1)), w.busy(day, 3000)
        (w.hold if shape == "from a landing table" else w.add)(SOURCE, at(day, 3), new)
        w.add("raw.refunds", at(day, 3.5), refunds)
        made = {
            "union": new + refunds,
            "filter": new * w.rng.gauss(0.6, 0.006),
            "explode": new * w.rng.gauss(3, 0.03),
            "summary": 900 * (1 - math.exp(-new / 2500)) * w.rng.gauss(1, 0.01),
            "lookup": w.busy(day, 700),
        }.get(shape, new)
        sound, kept = sound + made, made * faults.get(day, 1)
        if shape in ("rebuilt", "filter", "union"):
            w.hold(MART, at(day, 6), sound - made + kept, is_remade=True)
        else:
            (w.hold if shape == "yesterday only" else w.add)(MART, at(day, 6), kept)
        w.look(day)
    return w


REBUILT = ["rebuilt", "filter", "union", "yesterday only"]
APPENDED = ["appended", "explode", "from a landing table"]


@pytest.mark.parametrize("shape", REBUILT + APPENDED)
@pytest.mark.parametrize("share", [0.85, 1.2])
def test_a_join_that_loses_or_multiplies_rows_is_damage(shape, share):
    told = played(shape, {40: share}).told()
    finding = told.of(MART, 40)
    assert told.own_errors(MART) == ([40] if shape in REBUILT else list(range(40, 54)))
    assert ((41, "recovered") if shape in REBUILT else (54, "not_repaired")) in told.endings
    assert finding.cause is (Cause.SHORT if share < 1 else Cause.EXCESS)
    followed = [SOURCE, "raw.refunds"] if shape == "union" else [SOURCE]
    assert finding.expected["follows"] == [f"p.{name}" for name in followed]


@pytest.mark.parametrize("shape", ["rebuilt", "union"])
def test_a_large_copy_is_held_to_its_days_rows_also_after_earlier_faults(shape):
    faults = dict.fromkeys((20, 28, 36, 44, 52), 0.85)
    assert played(shape, faults).told().own_errors(MART) == [*faults]


def test_the_message_gives_both_figures():
    w = played("appended", {40: 0.7})
    source, mart = (
        [
            next(d for d in s.snapshots if d.dataset == n.split(".")[0])
            .tables[n.split(".")[1]]
            .rows
            for s in w.snapshots[39:41]
        ]
        for n in (SOURCE, MART)
    )
    read, added = source[1] - source[0], mart[1] - mart[0]
    told = w.told()
    assert told.of(MART, 40).message == (
        f"added {added:,} rows, but raw.orders, which it follows row for row, added {read:,}; "
        f"{read - added:,} are missing"
    )
    assert "too few for raw.orders, which it follows, since Sat 14 Feb" in told.of(MART, 42).message


@pytest.mark.parametrize("shape", ["summary", "lookup"])
def test_a_table_that_follows_nothing_is_judged_alone(shape):
    w = played(shape, {50: 0.05}, {30: 0.3, 40: 2.5})
    alone = played(shape, {50: 0.05}, {30: 0.3, 40: 2.5}, inputs={"marts.other": [SOURCE]})
    assert set(w.told().own_errors(MART)) <= set(alone.told().own_errors(MART))
    assert w.told().of(MART, 50).status is Status.FAIL
    assert "follows" not in w.told().of(MART, 45).expected


@pytest.mark.parametrize("shape", REBUILT + APPENDED)
@pytest.mark.parametrize("share", [0, 0.03, 15])
def test_a_model_that_passes_on_a_bad_day_names_its_source(shape, share):
    told = played(shape, (), {40: share}).told()
    assert 40 in told.own_errors(SOURCE) or told.of(SOURCE, 40).status is Status.FAIL
    assert told.own_errors(MART) == []


def test_a_model_passes_where_its_unusual_source_was_accepted():
    w = played("rebuilt", (), {40: 15})
    told = w.told(accepted={ref(SOURCE): [to_seconds(at(40, 5))]})
    finding = told.of(MART, 40)
    assert finding.status is Status.OK
    assert ", and raw.orders, which it follows row for row, added" in finding.message


def test_a_mismatch_is_its_own_fault_even_while_its_source_fails():
    told = played("appended", {40: 0.5}, {40: 0.1}).told()
    assert told.of(SOURCE, 40).status is Status.FAIL
    assert 40 in told.own_errors(MART)


def test_a_botched_repair_is_no_recovery_and_the_whole_one_fails_nothing():
    w = Warehouse({MART: [SOURCE]})
    for day in range(70):
        w.add(SOURCE, at(day, 3), w.busy(day))
        missing = 0 if day < 40 or day >= 60 else 3000 if day < 42 else 1200
        w.hold(MART, at(day, 6), w.rows(SOURCE) - missing, is_remade=True)
        w.look(day)
    told = w.told()
    assert told.own_errors(MART) == list(range(40, 54))
    assert "about 1,200 rows too few" in told.of(MART, 43).message
    assert (told.of(MART, 59).cause, told.of(MART, 61).cause) == (Cause.NOT_REPAIRED, None)


def test_a_new_ratio_fails_until_it_is_accepted_and_is_then_learned():
    w = played("explode", dict.fromkeys(range(30, 90), 0.7) | {80: 0.5}, days=82)
    assert w.told().own_errors(MART) == list(range(30, 82))
    accepted = {ref(MART): [to_seconds(at(32, 12))]}
    assert w.told(accepted=accepted).own_errors(MART) == [30, 31, 32, 80, 81]


@pytest.mark.parametrize("look_every", [1, 24])
@pytest.mark.parametrize("build_every", [6, 24])
def test_an_input_that_is_written_all_day(look_every, build_every):
    w = Warehouse({MART: [SOURCE]})
    for hours in range(24 * 26):
        day, hour = divmod(hours, 24)
        w.add(SOURCE, at(day, hour + 0.2), w.busy(day, 200))
        if hour % build_every == 5:
            lost = 0.6 * w.busy(day, 400 * build_every) * (day == 24 and hour == 5)
            w.hold(MART, at(day, hour + 0.4), w.rows(SOURCE) - lost, is_remade=True)
        w.add(SOURCE, at(day, hour + 0.7), w.busy(day, 200))
        if hour % look_every == 9 % look_every:
            w.look(day, hour + 0.8)
    errors = w.told().own_errors(MART)
    assert set(errors) <= {24, 25}
    assert 24 in errors or look_every == 24


def test_edits_and_a_nightly_clean_up_are_no_mismatch():
    w = Warehouse({MART: [SOURCE]})
    for day in range(50):
        w.add(SOURCE, at(day, 3), new := w.busy(day))
        if day in (30, 40):
            w.hold(MART, at(day, 4), w.rows(MART))
            w.look(day, 5)
        w.add(MART, at(day, 6), new * (0.8 if day == 48 else 1))
        w.look(day, 9)
        w.add(MART, at(day, 14), -w.rng.randint(300, 500))
        w.look(day, 15)
    assert w.told().own_errors(MART) == [48, 49]


def test_a_mart_that_was_built_before_its_source_came_does_not_pass_by_it():
    w = played("rebuilt", days=40)
    w.hold(MART, at(40, 6), w.rows(MART), is_remade=True)
    w.add(SOURCE, at(40, 7), w.busy(40))
    w.add("raw.refunds", at(40, 3), 3000)
    w.look(40)
    assert w.told().own_errors(MART) == [40]


def test_a_mart_that_passed_on_a_repair_is_quiet_until_its_next_build():
    w = Warehouse({MART: [SOURCE]})
    for day in range(50):
        w.add(SOURCE, at(day, 3), w.busy(day) + {40: 9000, 43: -9000}.get(day, 0))
        w.look(day, 4)
        w.hold(MART, at(day, 6), w.rows(SOURCE), is_remade=True)
        w.look(day)
    assert w.told().own_errors(MART) == []


def test_it_follows_through_views_and_around_a_cycle():
    inputs = {MART: ["staging.v", "marts.kpi"], "staging.v": [SOURCE], "marts.kpi": [MART]}
    w = Warehouse(inputs)
    w.tables["staging.v"] = table("staging.v", LONG_AGO, 0, type=VIEW)
    for day in range(32):
        w.add(SOURCE, at(day, 3), new := w.busy(day))
        w.add(MART, at(day, 6), made := new * (0.8 if day == 30 else 1))
        w.add("marts.kpi", at(day, 7), made)
        w.look(day)
    told = w.told()
    assert (told.own_errors(MART), told.own_errors("marts.kpi")) == ([30, 31], [])


@pytest.mark.parametrize(
    "rules", [{"exclude": [SOURCE]}, {"exclude": ["raw.*"]}], ids=["table", "dataset"]
)
def test_with_its_input_excluded_a_table_is_judged_alone(rules):
    told = played("appended", {40: 0.85}).told(**rules)
    assert told.own_errors(MART) == []
    assert "follows" not in told.of(MART, 40).expected


def test_direction_and_a_band_rule_still_decide():
    w = played("appended", {40: 1.2})
    for growth in ({"direction": "down"}, "band"):
        assert w.told({"tables": MART, "growth": growth}).own_errors(MART) == []
