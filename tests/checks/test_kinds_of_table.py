"""Dated names, other tools' tables and successors, over a month of snapshots."""

import re
from datetime import datetime
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import number_in, period_of, shard_name
from airflow_bqmeta.model.working_tables import WORKING_TABLES, working_table
from benchmarks.other_tools import Month, at, by_chance, dated, score, stops
from tests.builders import latest, policy

HEX = "0123456789abcdef" * 2
UUID = "0a1b2c3d_1111_2222_3333_444455556666"
SPELLINGS = """YYYY YYYYMM YYYY-MM YYYYMMDD YYYY_MM_DD YYYYMMDDHH YYYY_MM_DDTHH_00 YYYYMMDDHHMM
YYYYMMDD_HHMMSS YYYY-MM-DDTHH-MM-SS DDMMYYYY MM_DD_YYYY DD-MM-YYYY_HHMM UNIXTIME"""


def first_problems(month, every_hours=1, **keys):
    return {f.table.removeprefix("p."): f for f in reversed(month.problems(every_hours, **keys))}


def judged(month, *rules, check="freshness", **keys):
    found = latest(list(month.snapshots(6)), policy(*rules, **keys), [check])
    return {f.table.removeprefix("p."): f for f in found}


@given(
    st.sampled_from(SPELLINGS.split()),
    st.sampled_from(["", "log_", "log-", "v2_x"]),
    st.sampled_from(["", "_final", "x"]),
    st.datetimes(datetime(2015, 1, 1), datetime(2032, 12, 31)),  # noqa: DTZ001
)
def test_a_shards_name_leads_back_to_its_family_and_period(spelling, stem, tail, moment):
    family = stem + ("*" if stem and spelling + tail == "YYYYMMDD" else spelling + tail)
    number = period_of(family).number(moment)
    assert number_in(family, shard_name(family, number)) == number
    assert period_of(family).numbers(np.array([int(period_of(family).id(number))])) == [number]


@pytest.mark.parametrize(
    ("name", "family", "hours", "kept", "told_by"),
    [
        ("d.access_%Y_%m_%d", "d.access_YYYY_MM_DD", 24, 14, 7),
        ("d.%Y%m%d", "d.YYYYMMDD", 24, 14, 7),
        ("d.export-%Y-%m-%d", "d.export-YYYY-MM-DD", 24, 1, 7),
        ("d.app_%Y_%m_%dT%H_00", "d.app_YYYY_MM_DDTHH_00", 1, 48, 5),
        ("d.web_%Y%m", "d.web_YYYYMM", 720, 12, 7),
        ("d.%Y%m%d_orders", "d.YYYYMMDD_orders", 24, 14, 7),
        ("d.sent_%m_%d_%Y", "d.sent_MM_DD_YYYY", 24, 3, 7),
        ("d.sent_%d%m%Y_eu", "d.sent_DDMMYYYY_eu", 24, 3, 7),
    ],
)
def test_only_a_familys_stop_fails(name, family, hours, kept, told_by):
    month = Month(25)
    dated(month, name, hours, kept, 23)
    found = month.problems()
    assert {(f.table, f.check, f.severity) for f in found} == {
        (f"p.{family}", "freshness", "error")
    }
    assert at(23) < found[0].at < at(23, told_by)
    assert found[-1].at > at(24, 23)


@pytest.mark.parametrize("kept", [1, 7])
@pytest.mark.parametrize("hours", [24, 2])
@pytest.mark.parametrize("spelling", ["%Y%m%d_%H%M%S", "%Y%m%d%H%M", "%s"])
def test_tables_that_are_named_for_their_run_are_quiet_until_they_stop(spelling, hours, kept):
    month, names = Month(18), []
    for hour in range(-24 * 3, 24 * 16, hours):
        when = at(0, hour + 4 + month.rng.random() / 10)
        stamp = int(when.timestamp()) if spelling == "%s" else format(when, spelling)
        names.append(f"d.stock_{stamp}")
        month.write(names[-1], when, month.load())
        if len(names) > kept:
            month.drop(names.pop(0), when)
    found = month.problems(2)
    assert {(f.check, f.severity) for f in found} == {("freshness", "error")}
    assert len({f.table for f in found}) == 1
    assert at(16) < found[0].at < at(16, 12)


def test_a_short_shard_and_a_dropped_one_are_named():
    month = Month(20)
    dated(month, "d.access_%Y_%m_%d", 24, 99, 19)
    month.write("d.access_2026_05_02", at(19, 4), 900)
    month.drop("d.access_2026_04_28", at(19, 9))
    found = month.problems(3)
    assert (found[0].cause, found[0].slices) == ("short", ("20260502",))
    assert (found[-1].cause, found[-1].loss.slice_id) == ("truncated", "20260428")
    assert "p:d.access_2026_04_28@" in found[-1].context["recovery"]["statement"]


def test_a_family_that_is_dropped_whole_is_one_finding():
    month = Month(10)
    dated(month, "d.access_%Y_%m_%d", 24, 3, 9)
    month.daily("d.other")
    for day in (6, 7, 8):
        month.drop(f"d.access_{at(day):%Y_%m_%d}", at(8, 12))
    [(name, gone)] = first_problems(month, 6).items()
    assert (name, gone.check) == ("d.access_YYYY_MM_DD", "presence")
    assert 29_000 < gone.observed["last_rows"] < 31_000


@pytest.mark.parametrize(
    "others", [(), ("customer_202402",), ("customer_202603", "customer_202613")], ids=str
)
def test_digits_that_are_an_id_stay_watched(others):
    month = Month(16)
    month.daily("d.customer_202401", range(-1, 14))
    for name in others:
        month.daily(f"d.{name}")
    assert list(first_problems(month, 3)) == ["d.customer_202401"]


@pytest.mark.parametrize(
    "names",
    [
        ("store_2024", "store_2025"),
        ("ads_1503947712", "ads_1628840095"),
        ("log_3f9a0c41be", "log_77c2e01d9a"),
        ("orders", "orders_eu"),
    ],
    ids=str,
)
def test_two_live_tables_with_similar_names_stay_apart(names):
    month = Month(16)
    month.daily(f"d.{names[0]}", range(-2, 14))
    month.daily(f"d.{names[1]}")
    assert list(first_problems(month, 3)) == [f"d.{names[0]}"]


@pytest.mark.parametrize(
    "pattern", ["d.access_YYYY_MM_DD", "d.access_*", "d.access_2026_??_??", r"re:d\.access_[\d_]+"]
)
def test_a_pattern_that_matches_its_shards_matches_the_family(pattern):
    month = Month(2)
    dated(month, "d.access_%Y_%m_%d", 24, 14, 2)
    [found] = judged(month, {"tables": pattern, "freshness": {"max_age": "1h"}}).values()
    assert (found.table, found.status) == ("p.d.access_YYYY_MM_DD", Status.FAIL)
    assert not judged(month, exclude=[pattern])


def test_a_pattern_for_old_shards_leaves_the_family_alone():
    month = Month(2)
    dated(month, "d.access_%Y_%m_%d", 24, 30, 2)
    off = {"tables": "d.access_2026_03_*", "freshness": "off"}
    assert list(judged(month, off, exclude=["d.access_2026_03_*"])) == ["d.access_YYYY_MM_DD"]


def test_a_rule_on_one_shard_judges_that_shard():
    month = Month(2)
    dated(month, "d.access_%Y_%m_%d", 24, 14, 2)
    found = judged(month, {"tables": "d.access_2026_04_10", "freshness": {"max_age": "1d"}})
    assert found.pop("d.access_2026_04_10").status is Status.FAIL
    assert [f.is_problem for f in found.values()] == [False]


@pytest.mark.parametrize("pattern", ["d.access_*", "d.access_YYYY_MM_DD"])
def test_the_shard_that_is_due_is_spelled_as_its_family_is(pattern):
    month = Month(3)
    dated(month, "d.access_%Y_%m_%d", 24, 14, 2)
    rule = {"tables": pattern, "freshness": {"by": "09:00", "shard": "today"}}
    [found] = first_problems(month, 6, rules=[rule]).values()
    assert (found.cause, found.expected["shard"]) == ("stalled", "access_2026_04_15")


def example_of(entry):
    return TableRef.parse(entry.example.replace("<hex>", HEX).replace("<uuid>", UUID), "p")


@pytest.mark.parametrize("entry", WORKING_TABLES, ids=lambda entry: entry.example)
def test_each_pattern_takes_its_example_and_is_published(entry):
    assert working_table(example_of(entry), {"orders", "_dlt_version"}) == entry
    page = (Path(__file__).parents[2] / "docs/how-it-works/skipped.md").read_text(encoding="utf-8")
    assert re.search(rf"^\| {entry.tool} \|.*`{re.escape(entry.example)}`", page, re.M)


@pytest.mark.parametrize(
    "name",
    """
    staging.orders crm_staging.accounts d.tmp_rates d.orders_tmp d.orders_temp d.stg_orders
    d.t_orders d.audit_log d.payment_error_records d._airbyte_raw_orders d.LR_MODEL_scores
    airbyte_internal.raw_raw__stream_orders sqlmesh__mart.mart__orders__3175520981
    fivetran_salesforce_staging.account fivetran_google_ads_staging.stg_ads dbt_cloud.orders
    dbt_cloud_prod.orders looker_scratch.my_upload d.rejected d.LOAD_TEMP_orders d.test_results
    d.rudder_events d.deadlines d.letters
    """.split(),  # noqa: SIM905
)
def test_a_look_alike_is_no_working_table(name):
    assert working_table(TableRef.parse(name, "p"), {"orders"}) is None


def test_a_staging_dataset_that_dlt_loads_into_is_the_users_own():
    assert not working_table(TableRef("p", "crm_staging", "a"), {"_dlt_version", "_dlt_loads"})


def test_of_the_tables_that_are_deleted_only_the_real_one_is_missed():
    month = Month(8)
    month.daily("d.orders")
    for name in ("refunds", *(f"_airbyte_tmp_ka{letter}_orders" for letter in "abcdefghij")):
        month.write(f"d.{name}", at(-30), 500)
        month.drop(f"d.{name}", at(6))
    assert list(first_problems(month, 12)) == ["d.refunds"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_marked", [True, False])
def test_a_table_that_is_filled_and_emptied_each_night_is_quiet(is_marked, seed):
    month = Month(30, seed)
    if is_marked:
        month.write("crm_staging._dlt_version", at(-9), 1)
    for day in range(-1, 30):
        month.write("crm_staging.accounts", at(day, 3.4), month.load())
        month.write("crm_staging.accounts", at(day, month.rng.uniform(3.42, 3.6)), 0)
    assert first_problems(month) == {}


def test_a_users_staging_table_that_was_emptied_never_becomes_a_buffer():
    month = Month(20)
    month.daily("crm_staging.accounts", range(-1, 5))
    for day in range(5, 20):
        month.write("crm_staging.accounts", at(day, 4), 0)
    assert month.problems(6)[-1].at > at(19)


def test_a_working_table_is_skipped_with_the_reason_unless_the_policy_wants_it():
    month = Month(16)
    month.daily("d._sdc_rejected", range(-1, 14))
    skipped = judged(month)["d._sdc_rejected"]
    assert skipped.status is Status.SKIPPED
    assert skipped.message == "is a working table of Stitch (a log of rejected rows)"
    for wanted in (
        judged(month, working_tables="watch"),
        judged(month, {"tables": "d.*", "working_tables": "watch"}),
        judged(month, {"tables": "d._sdc_rejected", "severity": "warn"}),
    ):
        assert wanted["d._sdc_rejected"].status is Status.FAIL


HANDOVERS = [
    ("sqlmesh__mart.mart__orders__3175520981", "sqlmesh__mart.mart__orders__884213067"),
    ("d.mart__orders__3175520981", "d.mart__orders__884213067"),
    ("d.orders_v1", "d.orders_v2"),
    ("d.orders", "d.orders_v2"),
    ("d.v1_orders", "d.v2_orders"),
    ("d.sales_3f9a0c41be_daily", "d.sales_77c2e01d9a_daily"),
    ("mart.orders", "mart_v2.orders"),
]


@pytest.mark.parametrize(("old", "new"), HANDOVERS)
def test_a_successor_takes_over_and_its_own_stop_fails_at_once(old, new):
    month = Month(24)
    month.daily(new, range(14, 23), month.daily(old, range(-1, 14)))
    month.drop(old, at(21))
    [(name, late)] = first_problems(month, 3).items()
    assert name == new
    assert at(23) < late.at < at(23, 8)


def test_a_successors_first_loads_are_judged_by_the_history_that_it_was_handed():
    month = Month(16)
    rows = month.daily("d.orders_v2", range(14, 15), month.daily("d.orders_v1", range(-1, 14)))
    month.write("d.orders_v2", at(15, 4), rows + 1000)
    assert "added 1,000 rows" in first_problems(month, 3)["d.orders_v2"].message


def test_versions_that_run_side_by_side_are_two_tables():
    month = Month(16)
    month.daily("d.orders_v1", range(-2, 14))
    month.daily("d.orders_v2")
    assert list(first_problems(month, 3)) == ["d.orders_v1"]


@pytest.mark.parametrize("stays", [(5, 3, 9, 2, 6), (4, 1, 1, 8, 1, 10)], ids=str)
def test_datasets_that_swap_are_quiet_after_two_swaps_and_a_stop_of_both_is_caught(stays):
    month, rows, day = Month(27), 1_000_000, 0
    for colour, days in zip(cycle(("blue", "green")), stays):
        rows = month.daily(last := f"mart_{colour}.orders", range(day, day := day + days), rows)
    found = [f for f in month.problems(3) if f.at > at(stays[0] + stays[1], 5)]
    assert {(f.table, f.check) for f in found} == {(f"p.{last}", "freshness")}
    assert at(25) < found[0].at < at(25, 10)


@pytest.mark.parametrize("hours_apart", [1, 12])
def test_live_tables_of_one_name_in_similar_datasets_stay_apart(hours_apart):
    def problems(other):
        month = Month(40)
        rows = month.daily("shop_eu.orders", range(-1, 8))
        month.daily("shop_eu.orders", range(11, 16), rows + 30_000)  # after an outage
        for day in range(-1, 40):
            month.write(other, at(day, 4 + hours_apart), 10_000 * (99 + day))
        return [(f.at, f.table, f.message) for f in month.problems(6)]

    found = problems("shop_us.orders")
    assert found == problems("unrelated.orders") and found[-1][0] > at(39)


def test_what_tools_leave_behind_is_quiet():
    month = Month(30)
    by_chance(month, "scratch.snowplow_web_page_views_this_run", 5_000)
    for name in ("app.rudder_discards", "raw.orders_dlq", "raw.events_dead_letter"):
        stops(month, name)
    for first, last in ((-1, 12), (12, 30)):
        name = f"elementary.test_{month.hex()[:10]}_volume_anomalies_orders__metrics"
        month.daily(name, range(first, last))
        month.drop(name, at(last + 9))
    assert first_problems(month, 6) == {}


def test_a_recovered_copy_may_go_but_a_table_of_recovered_carts_is_watched():
    month = Month(12)
    month.daily("d.carts")
    month.daily("d.recovered_carts", range(-1, 10))
    dated(month, "d.events_%Y%m%d", 24, 99, 12)
    month.daily("d.orders")
    for name in ("recovered_orders", "recovered_events_20260410", "recovered_events_20260411"):
        month.write(f"d.{name}", at(2, 11), 500)
        month.drop(f"d.{name}", at(8))
    assert list(first_problems(month, 6)) == ["d.recovered_carts"]


def test_a_trial_build_does_not_excuse_a_stop():
    month = Month(16)
    month.daily(HANDOVERS[0][0], range(-1, 14))
    month.write(HANDOVERS[0][1], at(13, 15), 500)
    assert list(first_problems(month, 3)) == [HANDOVERS[0][0]]


def test_a_renamed_table_is_gone_and_its_new_name_is_suggested():
    month = Month(8)
    rows = month.daily("d.customers", range(-1, 6))
    month.drop("d.customers", at(5, 12))
    month.write("d.dim_customer", at(5, 12), rows)
    month.write("d.unrelated", at(5, 12), 40)
    assert first_problems(month, 6)["d.customers"].message.endswith("renamed to dim_customer")
    assert "renamed" not in first_problems(month, 6, exclude="d.dim_*")["d.customers"].message


@pytest.mark.slow
def test_a_month_of_every_tool_is_quiet_and_each_fault_is_caught():
    healthy, caught = score(days=31, seed=2, every_hours=2)
    assert [f.message for f in healthy if f.severity == "error"] == []
    assert all(caught.values()), caught
