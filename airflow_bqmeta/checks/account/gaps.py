"""Slices that never came, where those of the same weekday, or hour, always have rows."""

import numpy as np

from airflow_bqmeta.checks.account.books import FIRST_WEEKS, Books
from airflow_bqmeta.checks.learning.day_kinds import DayKinds
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS
from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.model.accounts import Debt, Move
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import Slices
from airflow_bqmeta.model.states import MODIFIED, SEEN, SLICE
from airflow_bqmeta.model.time import DAY, EPOCH_DAY

CYCLES_BACK = np.arange(1, 9)[:, None]


def enter_gaps(books: Books, slices: Slices, since: int, calendar: Calendar) -> None:
    """A gap is entered when the slice after it comes. Until then the table is only late."""
    period, loaded = slices.partitioning.period, slices.loaded
    known, places = np.unique(loaded[:, SLICE], return_index=True)
    following = loaded[places[1:]]
    is_new = (following[:, SEEN] > since) & (np.diff(known) > 1)
    is_new &= following[:, MODIFIED] > slices.table_modified - FIRST_WEEKS
    if not is_new.any():
        return
    cycle, oldest = period.cycle, slices.held[:1, SLICE].min(initial=known[-1])
    for place in np.flatnonzero(is_new).tolist():
        numbers = np.arange(known[place] + 1, known[place + 1])[-100 * cycle :]
        earlier = numbers[0] + (numbers - numbers[0]) % cycle - cycle * CYCLES_BACK
        alike, was_kept = slices.rows_of(earlier), earlier >= oldest
        was_kept &= ~np.isin(earlier, [*books.debts])
        there = np.count_nonzero(alike, axis=0)
        is_due = (there >= 3) & (np.count_nonzero(was_kept, axis=0) - there <= there // 6)
        is_due &= np.where(alike > 0, alike, np.inf).min(axis=0) >= 2 * FEWEST_ROWS
        is_due &= ~_may_be_off(numbers, period, calendar)
        if not is_due.any() or _skips_by_habit(np.union1d(known[: place + 1], _owed(books)), cycle):
            continue
        at, seen = following[place, [MODIFIED, SEEN]].tolist()
        for number, before in zip(numbers[is_due].tolist(), alike.T[is_due], strict=True):
            usual = int(slices.usual_rows(number) or np.median(before[before > 0]))
            books.debts.setdefault(number, Debt(number, Move.GAP, usual, 0, usual, at, seen))


def _owed(books: Books) -> Ints:
    return np.array([d.number for d in books.debts.values() if d.move is Move.GAP], np.int64)


def _skips_by_habit(known: Ints, cycle: int) -> bool:
    """Whether the table often lacks a slice that it had one cycle before."""
    recent = known[known > known[-1] - 12 * cycle]
    skipped = np.setdiff1d(recent + cycle, recent)
    runs = np.count_nonzero(np.diff(skipped[skipped < known[-1]], prepend=-1 - known[-1]) > 1)
    return bool(runs > 3)


def _may_be_off(numbers: Ints, period: Period, calendar: Calendar) -> Flags:
    days = period.starts(numbers) // DAY + EPOCH_DAY
    return DayKinds(calendar).is_holiday(days) & (period.cycle > 1)
