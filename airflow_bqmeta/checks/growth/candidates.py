"""The loads that a table may be expected to have, beside the usual one. The nearest one counts."""

from collections.abc import Iterable, Iterator
from datetime import date
from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.stats import Flags, Floats

RETENTIONS = (7, 14, 28, 30, 31, 60, 90)  # days that rolling tables often keep
MONTH = 30  # days
ALIKE = 0.6, 1.7  # an earlier surplus, as a share of one that repeats it


class Expected(IntEnum):
    """Which load was the one to expect."""

    USUAL = 0
    OWED = 1
    HABIT = 2
    OTHER_LEVEL = 3
    NEW_LEVEL = 4


class Candidate(NamedTuple):
    """A range of surpluses: the rows above those of the usual load."""

    why: Expected
    low: float
    high: float


class Past(NamedTuple):
    """One table's days before the load that is judged."""

    surplus: Floats  # a load that never came lacks all the usual rows
    is_odd: Flags
    is_usual: Flags
    was_skipped: Flags  # a load usually comes, and none was seen


def nearest(candidates: Iterable[Candidate], surplus: float) -> Expected:
    """Of those whose range holds the load. With none, it is held to the usual one."""
    holding = (own for own in candidates if own.low <= surplus <= own.high)
    found = min(holding, key=lambda own: abs(own.low + own.high - 2 * surplus), default=None)
    return found.why if found else Expected.USUAL


def with_what_is_owed(past: Past, below: float, above: float, typical: float) -> Candidate:
    """All or part of the rows that are wrong since the last usual load, within its margins."""
    since = np.flatnonzero(past.is_usual).max(initial=0) + 1
    owed = -float(past.surplus[since:][(past.is_odd | past.was_skipped)[since:]].sum())
    owed *= 1 + above / max(abs(typical), above, 1)  # the missing rows are only an estimate too
    return Candidate(Expected.OWED, min(owed, 0) - below, max(owed, 0) + above)


def earlier_debts(past: Past, typical: float, above: float) -> Iterator[Candidate]:
    """The rows of any one run of wrong loads, or all those that are missing."""
    wrong = np.flatnonzero(past.is_odd | past.was_skipped)
    runs = np.split(past.surplus[wrong], np.flatnonzero(np.diff(wrong) > 1) + 1)
    for owed in (-float(run.sum()) for run in runs if len(run)):
        if abs(owed) > 0.8 * typical:
            yield Candidate(Expected.OWED, owed - 0.1 * abs(owed), owed + 0.1 * abs(owed))
    if (missing := -float(past.surplus[wrong].clip(max=0).sum())) > 4 * above:
        yield Candidate(Expected.OWED, 4 * above, 1.1 * missing + above)


def leaving_the_window(
    past: Past, margin: float, rows: float, typical: float
) -> Iterator[Candidate]:
    """An odd day moves a rolling table once more, the other way, as it leaves the window."""
    if past.was_skipped[-1]:  # the load covers several days
        yield Candidate(Expected.OWED, -rows / 4 - typical, rows / 4 - typical)
    surplus = past.surplus + past.was_skipped * np.roll(past.surplus, -1)  # a gap hides two days
    for leaving in surplus[[-days for days in RETENTIONS if days <= len(surplus)]].tolist():
        reach = min(0.7 * abs(leaving), margin)
        yield Candidate(Expected.OWED, -leaving - reach, -leaving + reach)


def habits(past: Past, day: date) -> Iterator[Candidate]:
    """What it did on this day in each of the last two weeks, or months.

    For a spike around the end of a month, one in the month before is enough.
    """

    def like(days_ago: int, give_or_take: int) -> list[Candidate]:
        place = len(past.surplus) - days_ago
        near = slice(max(place - give_or_take, 0), max(place + give_or_take + 1, 0))
        surpluses = past.surplus[near][past.is_odd[near]].tolist()
        return [Candidate(Expected.HABIT, *sorted(s / share for share in ALIKE)) for s in surpluses]

    if not past.is_usual[-7:].any():
        return  # a fault that lasts is no habit
    if not 4 < day.day < 28:
        yield from (spike for spike in like(MONTH, 3) if spike.low > 0)
    weeks, months = (
        product(like(7, 0), like(14, 0)),
        product(like(MONTH, 2), like(2 * MONTH + 1, 2)),
    )
    for last, before in (*weeks, *months):
        yield Candidate(Expected.HABIT, max(last.low, before.low), min(last.high, before.high))
