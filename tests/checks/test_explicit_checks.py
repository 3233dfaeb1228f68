from datetime import timedelta

import pytest

from airflow_bqmeta.model.findings import Cause, Finding
from tests.builders import backtest, latest, policy, snapshot, table, utc

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
MONDAY = utc("2026-06-01T00:00")
BAND = policy({"tables": "*.*", "growth": {"method": "band", "days": 7, "margin": 0.1}})


def freshness(keys, now, *tables, pattern="d.*", **top):
    rules = policy({"tables": pattern, "freshness": keys}, **top)
    return latest([snapshot(utc(now), *tables)], rules, ["freshness"])


@pytest.mark.parametrize(
    ("keys", "written", "now", "status"),
    [
        ({"by": "09:00"}, "06-01T08:00", "06-02T08:59", "ok"),
        ({"by": "09:00"}, "06-01T08:00", "06-02T09:00", "fail"),
        ({"by": "09:00"}, "06-01T08:00", "06-03T00:30", "fail"),  # midnight clears nothing
        ({"by": "09:00"}, "06-02T11:00", "06-02T12:00", "ok"),  # a late arrival does
        ({"by": "09:00"}, "06-01T23:00", "06-02T09:00", "fail"),
        ({"by": "09:00", "after": "22:00"}, "06-01T23:00", "06-02T09:00", "ok"),
        ({"by": "09:00", "after": "05:00"}, "06-02T04:00", "06-02T09:00", "fail"),
        ({"by": "09:00", "days": "business"}, "06-05T08:00", "06-08T08:00", "ok"),
        ({"by": "09:00", "days": "business"}, "06-05T08:00", "06-08T09:00", "fail"),
        ({"by": "09:00", "days": ["mon", "thu"]}, "06-01T08:00", "06-03T12:00", "ok"),
        ({"by": "09:00", "days": [1, 15]}, "06-01T08:00", "06-15T09:00", "fail"),
        ({"max_age": "26h"}, "06-01T08:00", "06-02T09:59", "ok"),
        ({"max_age": "26h"}, "06-01T08:00", "06-02T10:00", "fail"),
        ({"max_age": "26h", "days": "business"}, "06-05T08:00", "06-08T09:59", "ok"),
        ({"max_age": "26h", "days": "business"}, "06-05T08:00", "06-08T10:00", "fail"),
        ({"by": "09:00", "max_age": "2h"}, "06-01T08:00", "06-01T11:00", "fail"),
        ({"by": "09:00", "shard": "yesterday"}, "06-02T08:00", "06-02T10:00", "ok"),
    ],
)
def test_explicit_freshness(keys, written, now, status):
    [found] = freshness(keys, f"2026-{now}", table("t", utc(f"2026-{written}")))
    assert found.status == status


def test_deadlines_are_in_the_policys_zone_and_skip_its_holidays():
    friday = table("t", utc("2026-05-01T08:00+09:00"))
    keys, japan = {"by": "09:00", "days": "business"}, {"timezone": "Asia/Tokyo", "holidays": "JP"}
    assert freshness(keys, "2026-05-07T08:59+09:00", friday, **japan)[0].status == "ok"
    [late] = freshness(keys, "2026-05-07T09:00+09:00", friday, **japan)
    assert (
        late.message
        == "last written Fri 1 May 08:00, 6d 1h ago; a write was due by Thu 7 May 09:00"
    )
    assert late.to_json()["at"] == "2026-05-07T09:00:00+09:00"


def shard(stem, day, written=None):
    at = written or day + DAY + 6 * HOUR
    return table(f"{stem}{day:%Y%m%d}", at, created=at)


@pytest.mark.parametrize(
    ("keys", "now", "status"),
    [
        ({"by": "12:00", "shard": "yesterday"}, "06-05T11:00", "ok"),
        ({"by": "12:00", "shard": "yesterday"}, "06-05T12:00", "fail"),
        ({"by": "12:00", "shard": "yesterday"}, "06-06T01:00", "fail"),
        ({"by": "12:00", "shard": 2}, "06-05T12:00", "ok"),
        ({"by": "12:00", "shard": "today"}, "06-04T12:00", "fail"),
        ({"by": "12:00", "shard": "month_start"}, "06-20T12:00", "ok"),
        ({"by": "12:00", "shard": "month_start", "max_age": "4d"}, "06-06T11:00", "ok"),
        ({"by": "12:00", "shard": "month_start", "max_age": "4d"}, "06-06T12:00", "fail"),
    ],
)
def test_a_shard_must_exist_by_the_deadline(keys, now, status):
    [found] = freshness(keys, f"2026-{now}", *(shard("e_", MONDAY + i * DAY) for i in range(3)))
    assert (found.table, found.status) == ("p.d.e_*", status)


def test_rewriting_an_old_shard_does_not_refresh_the_family():
    now = MONDAY + 6 * DAY
    shards = shard("events_", MONDAY, written=now), shard("events_", MONDAY + DAY)
    [found] = freshness({"max_age": "26h"}, now.isoformat(), *shards)
    assert found.status == "fail"
    assert "events_20260602" in found.message


def test_ga4_is_three_families_and_the_intraday_one_may_go():
    rules = policy({"tables": "d.events_*", "freshness": {"by": "05:00", "shard": "yesterday"}})
    days = [MONDAY + i * DAY for i in range(6)]
    snapshots = [
        snapshot(
            day + DAY + 9 * HOUR,
            *(shard("events_", d) for d in days[: i + 1]),
            shard("events_fresh_", MONDAY),
            table("events", MONDAY),
            *([shard("events_intraday_", day + DAY, day + DAY)] if i < 5 else []),
        )
        for i, day in enumerate(days)
    ]
    found = backtest(snapshots, rules, ["freshness", "presence"])
    assert not [f for f in found if f.is_problem]
    assert len({f.table for f in found}) == 4
    assert {f.ref.table for f in found if "shard" in (f.expected or {})} == {"events_*"}
    intraday = [f for f in found if "intraday" in f.table and f.check == "freshness"]
    assert {f.status for f in intraday} == {"skipped"}


def test_a_name_that_ends_in_no_real_date_is_a_plain_table():
    names = ["a_20261301", "b_120260601", "c_12345678", "20260601"]
    found = freshness({"max_age": "1h"}, "2026-06-01", *(table(name, MONDAY) for name in names))
    assert [f.ref.table for f in found] == sorted(names, key=names.index)


@pytest.mark.parametrize("kind", ["VIEW", "EXTERNAL"])
def test_a_view_is_skipped_by_pattern_and_unknown_by_name(kind):
    view = table("v", MONDAY, type=kind)
    assert freshness({"max_age": "1h"}, "2026-06-01", view)[0].status == "skipped"
    [named] = freshness({"max_age": "1h"}, "2026-06-01", view, pattern="d.v")
    assert named.status == "unknown"
    assert kind.lower() in named.message


def test_require_change_sees_through_a_label_edit():
    rules = policy({"tables": "d.t", "freshness": {"by": "09:00", "require_change": True}})
    days = [MONDAY + i * DAY for i in range(4)]
    snapshots = [
        snapshot(day + 10 * HOUR, table("t", day + HOUR, rows))
        for day, rows in zip(days, [10, 20, 20, 30], strict=True)
    ]
    found = backtest(snapshots, rules, ["freshness"])
    assert [f.status for f in found] == ["learning", "ok", "fail", "ok"]


def test_since_demands_a_write():
    snapshots = [snapshot(MONDAY + 2 * HOUR, table("t", MONDAY))]
    for since, failed in ((MONDAY, 0), (MONDAY + HOUR, 1)):
        assert sum(f.status == "fail" for f in latest(snapshots, since=since)) == failed


def daily(sizes):
    days = (MONDAY + i * DAY for i in range(len(sizes)))
    return [
        snapshot(day + 9 * HOUR, table("t", day + 6 * HOUR, rows))
        for day, rows in zip(days, sizes, strict=True)
        if rows is not None
    ]


@pytest.mark.parametrize(
    ("sizes", "status"),
    [
        ([100], "learning"),
        ([100, 110], "learning"),
        ([100, 110, 132], "ok"),  # on the edge, with one earlier rate
        ([100, 110, 133], "fail"),
        ([100, 110, 109], "fail"),
        ([100, 110, 0, 500], "learning"),
        ([100, 110, 120, None, 900], "learning"),
        ([100, 200, *[200] * 6, 400], "ok"),  # the jump is one of the seven days before
        ([100, 200, *[200] * 7, 400], "fail"),
        ([*[250] * 30, 251], "ok"),
    ],
)
def test_band(sizes, status):
    assert latest(daily(sizes), BAND, ["growth"])[0].status == status


def test_band_reports_its_figures():
    [found] = latest(daily([1000, 1010, 1111, 2222]), BAND, ["growth"])
    assert found.observed.items() >= {"rows": 2222, "growth": 1111, "rate": 1.0}.items()
    assert found.expected == {"highest_rate": 0.1, "lowest_rate": 0.01, "margin": 0.1}


def test_band_waits_for_the_usual_time_and_a_failure_stands_until_then():
    for sizes, early in (([100, 150, 225], "ok"), ([100, 150, 600], "fail")):
        past = daily(sizes)
        for hour, status in ((5.5, early), (6.5, "fail")):
            now = past[-1]._replace(at=MONDAY + 3 * DAY + hour * HOUR)
            assert latest([*past, now], BAND, ["growth"])[0].status == status


def test_a_stall_is_one_finding():
    past = daily([100, 150, 225])
    stalled = [*past, past[-1]._replace(at=past[-1].at + DAY)]
    rules = policy({"tables": "*.*", "growth": "band", "freshness": {"by": "08:00"}})
    failed = [f for f in latest(stalled, rules) if f.status == "fail"]
    assert [(f.check, f.cause) for f in failed] == [("freshness", Cause.STALLED)]


def stay(days_there, days_after, name="t", step=DAY, **facts):
    times = [MONDAY + i * step for i in range(days_there + days_after)]
    there = table(name, MONDAY, created=MONDAY, **facts)
    keeper = table("keeper", MONDAY)
    return [snapshot(at, keeper, *[there] * (i < days_there)) for i, at in enumerate(times)]


def gone(snapshots, rules=None):
    return [f for f in backtest(snapshots, rules, ["presence"]) if f.is_problem]


def test_a_gone_table_is_reported_for_seven_days():
    found = gone(stay(4, 10))
    assert [f.at.day for f in found] == [5, 6, 7, 8, 9, 10, 11]
    assert found[0].message == "is gone; it was last seen Thu 4 Jun 00:00 with 1,000 rows"


def test_temporary_and_expired_tables_and_single_shards_may_go():
    assert not gone(stay(12, 5, "orders__dbt_tmp", HOUR))
    assert not gone(stay(5, 2, expires=MONDAY + 4.5 * DAY))
    assert not gone(stay(5, 2, "backup_20260101"))


def test_a_temporary_table_that_comes_daily_never_settles():
    times = [MONDAY + i * 12 * HOUR for i in range(20)]
    snapshots = [
        snapshot(at, table("keeper", MONDAY), *[table("tmp", at, created=at)] * (i % 2))
        for i, at in enumerate(times)
    ]
    assert not gone(snapshots)


def test_a_gone_family_and_a_gone_dataset_are_one_finding_each():
    shards = [shard("e_", MONDAY - i * DAY) for i in range(2, 9)]
    others = [table(f"x.t{i}", MONDAY) for i in range(5)]
    found = gone([snapshot(MONDAY, *shards, *others), snapshot(MONDAY + HOUR)])
    assert sorted(f.table for f in found) == ["p.d.e_*", "p.x.*"]


def test_a_table_named_in_full_must_be_there_and_a_vain_rule_is_reported():
    rules = policy({"tables": ["d.Keeper", "nowhere.*", "d.k*"], "severity": "error"})
    found = gone(stay(0, 1), rules)
    assert [(f.table, f.check, f.status) for f in found] == [
        ("p.d.Keeper", "presence", "fail"),
        ("p.nowhere.*", "policy", "unknown"),
    ]


def test_excluded_tables_are_not_judged_unless_asked_for_by_name():
    snapshots, rules = stay(1, 0), policy(exclude=["*.keep*"])
    assert {f.ref.table for f in latest(snapshots, rules)} == {"t"}
    assert {f.ref.table for f in latest(snapshots, rules, None, "d.keeper")} == {"keeper"}


@pytest.mark.parametrize("days_later", [[1], [1, 2, 3], [4], list(range(1, 20))])
def test_an_emptied_table_fails_the_band_until_it_changes(days_later):
    past = daily([100, 110, 121, 0])
    past += [past[-1]._replace(at=past[-1].at + days * DAY) for days in days_later]
    [found] = latest(past, BAND, ["growth"])
    assert (found.status, found.cause) == ("fail", Cause.TRUNCATED)
    assert "on 2026-06-04" in found.message
    reloaded = snapshot(past[-1].at + DAY, table("t", past[-1].at + DAY, rows=130))
    assert latest([*past, reloaded], BAND, ["growth"])[0].status == "learning"


def test_a_gap_in_the_snapshots_keeps_a_band_failure_but_makes_none():
    for sizes, status in (([100, 110, 121, 242], "fail"), ([100, 110, 121, 133], "learning")):
        past = daily(sizes)
        after_a_gap = past[-1]._replace(at=past[-1].at + 3 * DAY)
        assert latest([*past, after_a_gap], BAND, ["growth"])[0].status == status


def test_a_finding_comes_back_from_its_json():
    [found] = latest(daily([1000, 1010, 1111, 2222]), BAND, ["growth"])
    assert Finding.from_json(found.to_json()).to_json() == found.to_json()
