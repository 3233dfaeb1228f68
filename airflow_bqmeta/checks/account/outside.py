"""A table's partitions must add up to its total. What is left over is outside them.

Those are the rows of `__NULL__` and `__UNPARTITIONED__`, and of partitions that are not known.
"""

import numpy as np

from airflow_bqmeta.checks.account.books import SMALL_OF_SLICE, SMALL_OF_TABLE, Books
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS
from airflow_bqmeta.checks.learning.stats import Ints
from airflow_bqmeta.model.accounts import OUTSIDE_SLICES, Debt, Entry, Move
from airflow_bqmeta.model.slices import Slices
from airflow_bqmeta.model.states import INFERRED, MODIFIED, ROWS, SEEN, SLICE, States
from airflow_bqmeta.model.time import DAY, HOUR

LASTS = 23 * HOUR  # streamed rows find their partition sooner
LEAST_GAIN = 0.5  # of a usual day's rows
FAR = 0.1  # of the table; such a move shows even while its partitions cannot be read


def follow_outside(books: Books, states: States, slices: Slices, since: int) -> None:
    states = states[(states[:, INFERRED] == 0) & (states[:, SEEN] >= slices.states[0, SEEN])]
    if len(states) < 2 or states[-1, SEEN] <= since:
        return
    states, outside = _in_step(states, slices)
    if OUTSIDE_SLICES not in books.debts and np.ptp(outside) < FEWEST_ROWS:
        return
    seen = states[:, SEEN]
    day_ago = np.maximum(seen.searchsorted(seen - LASTS, "right") - 1, 0)
    days = (seen[-1] - slices.partitioning.period.starts(slices.held[:1, SLICE])).sum() / DAY
    daily = float(max(slices.held[:, ROWS].sum() / max(days, 1), 2 * FEWEST_ROWS))

    def lasting(place: int) -> int:
        return int(outside[day_ago[place] : place + 1].min())

    for place in range(max(int(seen.searchsorted(since, "right")), 1), len(seen)):
        rows, (now, at) = int(outside[place]), states[place, [SEEN, MODIFIED]].tolist()
        before, total = lasting(place - 1), int(states[place - 1, ROWS])
        level = lasting(day_ago[place])
        debt = _after_repair(books, rows, now, at)
        if before - rows >= FEWEST_ROWS and not (debt and debt.owed < 0 and rows >= debt.good):
            good = debt.good if debt and OUTSIDE_SLICES in books.debts else before
            is_sure = good - rows >= min(SMALL_OF_TABLE * total, SMALL_OF_SLICE * daily)
            entry = Entry(now, at, Move.LOSS, (before - rows) / max(total, 1))
            is_small = entry.size < SMALL_OF_TABLE
        elif rows - outside[place - 1] >= (1 - FAR) * total >= 2 * daily:
            good, entry, is_sure, is_small = before, Entry(now, at, Move.DOUBLING, 0.5), True, False
        elif lasting(place) - level >= LEAST_GAIN * daily and lasting(place) > before:
            good, is_sure, is_small = debt.good if debt else level, False, False
            entry = Entry(now, at, Move.UNDATED_GAIN, (lasting(place) - level) / daily)
        else:
            continue
        if debt and debt.owed > 0 and entry.move is not Move.LOSS:
            continue
        if books.is_habit(entry, is_small=is_small):
            books.note_habit(entry)
        elif good != rows:
            figures = good, rows, good - rows, at, now
            books.charge(Debt(OUTSIDE_SLICES, entry.move, *figures, is_sure), entry.size)


def _after_repair(books: Books, rows: int, seen: int, at: int) -> Debt | None:
    """The debt as it was before this write."""
    debt = books.debts.get(OUTSIDE_SLICES)
    if debt and (debt.good - rows) / debt.owed <= SMALL_OF_TABLE:
        books.repay(debt, seen, at)
    elif debt:
        books.debts[OUTSIDE_SLICES] = debt._replace(rows=rows, owed=debt.good - rows)
    return debt


def _in_step(states: States, slices: Slices) -> tuple[States, Ints]:
    """The states at which the total and the partitions are of one moment, and their difference."""
    changes = slices.states
    order = np.argsort(changes[:, SLICE], kind="stable")
    added, is_first = np.zeros((2, len(changes)), np.int64)
    is_first[order] = np.diff(changes[order, SLICE], prepend=changes[order[0], SLICE] - 1) > 0
    added[order] = np.diff(changes[order, ROWS], prepend=0)
    added = np.where(is_first, changes[:, ROWS], added)
    # A partition that was written before the first snapshot was there then, known or not.
    was_there = (is_first > 0) & (changes[:, MODIFIED] < states[0, SEEN])
    sums = np.cumsum(added * ~was_there) + added[was_there].sum()
    last = changes[:, SEEN].searchsorted(states[:, SEEN], "right") - 1
    is_read = changes[last, SEEN] == states[:, SEEN]
    period, _, expiry, _ = slices.partitioning  # an expiry does not move the modified time
    has_expired = (
        expiry and (period.starts(slices.held[:, SLICE]) + expiry <= states[-1, SEEN]).any()
    )
    is_read[-1] |= slices.table_modified >= states[-1, MODIFIED] and not has_expired
    is_read &= np.maximum.accumulate(changes[:, MODIFIED])[last] <= states[:, MODIFIED] + 60
    is_read[1:] |= np.abs(np.diff(states[:, ROWS])) > FAR * states[:-1, ROWS] + np.abs(
        np.diff(sums[last])
    )
    is_read[0] = True
    return states[is_read], (states[:, ROWS] - sums[last])[is_read]
