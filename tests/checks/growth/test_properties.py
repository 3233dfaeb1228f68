"""What holds for any history."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.growth_description import describe_growth
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.policy.plan import Plan
from tests.builders import backtest, last_targets, policy, snapshot, switching_off, table
from tests.checks.growth.scenes import (
    DAY,
    HOUR,
    START,
    WEEK,
    around,
    daily,
    hourly,
    judged,
    watch,
    writes,
)

quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)
DAYS = 24


@st.composite
def histories(draw, name="t"):
    loads = around(draw(st.sampled_from([8, 5000])), DAYS, WEEK, seed=draw(st.integers(0, 99)))
    faults = st.dictionaries(
        st.integers(2, DAYS - 1), st.sampled_from([None, 0, 0.2, 2, 30]), max_size=4
    )
    for day, share in draw(faults).items():
        loads[day] = share and int(loads[day] * share)
    how = draw(st.sampled_from(["appended", "rebuilt", "rolling", "replaced", "sharded"]))
    return writes(loads, how, name, at=draw(st.integers(1, 6)) * HOUR)


def evaluated(snapshots, rules=None):
    plan = Plan(switching_off("freshness", rules), ["growth"])
    return evaluate(last_targets(snapshots, plan), plan.scope).findings


def gist(finding):
    """Why a load passes depends on which failures the earlier runs saw."""
    return finding.status, finding.is_problem and finding.message, finding.expected


def described(findings, days=90, rules=None):
    return describe_growth(findings, days)


@quick
@given(histories("a"), histories("b"), histories("c"), st.integers(1, DAYS - 1))
def test_no_verdict_depends_on_later_data_or_on_the_batch(a, b, c, cut):
    states = a + b + c
    alone = evaluated(watch(states, daily(cut))).values()
    in_backtest = [f for f in judged(states, daily(DAYS)) if f.at == daily(cut)[-1]]
    assert [gist(finding) for findings in alone for finding in findings] == [
        *map(gist, in_backtest)
    ]


@quick
@given(histories(), st.integers(1, DAYS))
def test_recording_a_state_does_not_change_its_verdict(states, days):
    *_, live, recorded = judged(states, [*daily(days), daily(days)[-1]])
    assert live == recorded


@quick
@given(histories())
def test_hourly_and_daily_snapshots_agree_on_a_daily_load(states):
    times = daily(DAYS, 9.5 * HOUR)
    often = [f for f in judged(states, hourly(DAYS)[9:]) if f.at in times]
    assert list(map(gist, often)) == list(map(gist, judged(states, times)))


@quick
@given(histories())
def test_the_profile_ends_with_the_range_that_the_check_used(states):
    findings = evaluated(watch(states, daily(DAYS)))
    ((finding,),), (profile,) = findings.values(), described(findings).values()
    last = profile.loads[-1]
    if not finding.faults:  # which may be of an earlier day, such as a shard that never came
        assert last["failed"] == (finding.status is Status.FAIL)
    if finding.status is Status.OK and finding.expected:
        assert (last["low"], last["high"]) == (finding.expected["low"], finding.expected["high"])


@settings(quick, max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0.01, 1, 5, 24, 24, 24, 24, 200, 3000]),
            st.sampled_from([0, 0, 1, 30, -2, 50_000]),
            st.sampled_from([0, 1, 100, 101, 5000, 10**13]),
        ),
        min_size=1,
        max_size=30,
    ),
    st.booleans(),
    st.sampled_from(["UTC", "America/New_York", "Pacific/Kiritimati"]),
)
def test_any_history_gets_a_verdict_that_json_can_hold(reads, sharded, zone):
    """Even with clocks that run ahead or go backwards, and gaps longer than the window."""
    at, snapshots = START, []
    for hours, age, rows in reads:
        at += hours * HOUR
        name = f"t_{at - age * HOUR:%Y%m%d}" if sharded else "t"
        snapshots.append(snapshot(at, table(name, at - age * HOUR, rows, at - age * HOUR - DAY)))
    rules = policy(timezone=zone, holidays="US")
    found = backtest(snapshots, rules, ["growth"])
    assert len(found) == len(snapshots)
    json.dumps([finding.to_json() for finding in found], allow_nan=False)
    assert len(described(evaluated(snapshots, rules), rules=rules)) == 1


def test_the_profile_names_each_way_to_fill_a_table():
    loads = around(5000, 40, WEEK)
    loads[36], loads[38] = 500, None
    fills = ["appended", "rebuilt", "rolling", "replaced", "sharded"]
    states = [state for how in fills for state in writes(loads, how, how)]
    states += [table("steady", START), table("view", START, type="VIEW")]
    profiles = described(evaluated(watch(states, daily(40))), days=10)
    found = {target.ref.table.strip("_*"): own for target, own in profiles.items()}
    assert {name: p.pattern for name, p in found.items()} == {
        **{how: how for how in [*fills, "steady"]},
        "view": "unknown",
    }
    shown = found["appended"].loads
    assert shown["day"].tolist() == [(START + n * DAY).toordinal() for n in range(30, 40)]
    assert shown["value"].tolist() == [load or 0 for load in loads[30:]]
    assert [n for n, load in enumerate(shown, 30) if load["failed"]] == [36, 38]
