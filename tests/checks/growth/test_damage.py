"""Damage to a table without slices stands until it is repaired."""

import pytest

from airflow_bqmeta.model.findings import Cause, Status
from tests.builders import table
from tests.checks.growth.scenes import HOUR, around, daily, day_by_day, failures, judged

LOADS = around(5000, 50)


def appended(jumps):
    """A daily table of a million rows, which these days move by so many more."""
    rows, states = 1_000_000, []
    for day, at in enumerate(daily(len(LOADS), 6 * HOUR)):
        rows += LOADS[day] + jumps.get(day, 0)
        states.append(table("t", at, rows))
    return judged(states, daily(len(LOADS)))


@pytest.mark.parametrize(
    ("jump", "cause", "words"),
    [(-1_140_000, Cause.TRUNCATED, "too few"), (1_150_000, Cause.DOUBLED, "too many")],
)
def test_the_next_load_does_not_repair_it(jump, cause, words):
    found = appended({30: jump})
    assert failures(found) == dict.fromkeys(range(30, 44), cause)
    assert words in found[31].message
    assert (found[44].status, found[44].cause) == (Status.OK, Cause.NOT_REPAIRED)


@pytest.mark.parametrize("jump", [-690_000, 1_150_000])
def test_a_repair_ends_it_on_that_day_and_fails_nothing(jump):
    found = appended({30: jump, 33: -jump})
    assert list(failures(found)) == [30, 31, 32]
    assert {finding.cause for finding in found[33:]} == {None}


def test_a_short_load_ends_with_the_next_but_is_not_called_recovered():
    found = day_by_day([*LOADS[:30], 2000, 5000])
    assert found[31].message.endswith(" rows of Wed 4 Feb are still missing")
    assert (found[31].status, found[31].cause) == (Status.OK, Cause.NOT_REPAIRED)
    assert day_by_day([*LOADS[:30], 2000, 8000])[31].cause is None
