"""The account of a table with slices. Each slice should keep the rows that it has."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.account.books import (
    FIRST_WEEK,
    LATELY,
    SMALL_OF_SLICE,
    SMALL_OF_TABLE,
    Books,
)
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, SHRINKING_SHARE
from airflow_bqmeta.checks.learning.stats import Ints
from airflow_bqmeta.model.accounts import Debt, Entry, Move
from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.slices import Slices, is_trace
from airflow_bqmeta.model.states import MODIFIED, ROWS, SEEN, SLICE
from airflow_bqmeta.model.time import DAY, HOUR, WEEK, from_seconds

FILLING = 14 * HOUR  # after its period ends in UTC, a slice may still be filling in some zone
LATE_ROWS = 3 * DAY  # after its period ends, a slice may still gain a few rows
SAME_COUNT = 0.03
DOUBLED = 1.9, 2.4  # with late rows
ODD = 1.4  # a slice that differs from its usual size by this factor may be a bad load


class _Change(NamedTuple):
    seen: int
    at: int
    number: int
    before: int
    rows: int
    first: int  # the count before `before`, or 0
    age: int  # from the end of its period to this write
    sound: Callable[[], Slices] | None = None  # all slices before it, as they would be undamaged

    def usual(self, back: int = 0, least: int = 1) -> float:
        return self.sound().usual_rows(self.number - back, least) if self.sound else 0

    @property
    def lost(self) -> int:
        return self.before - self.rows


def follow_slices(books: Books, slices: Slices, since: int, looked: Ints) -> None:
    """Enters the changes that snapshots saw after `since`. `looked` has their times."""
    for seen, changes in groupby(_changes(books, slices, since), lambda change: change.seen):
        sound = cache(partial(_without_damage, slices, [*books.debts.values()], seen - 1))
        own = (change._replace(sound=sound) for change in changes)
        new = [left for change in own if (left := _after_repair(books, slices, change))]
        if not new:
            continue
        before = int(looked[max(looked.searchsorted(seen) - 1, 0)])
        new = [change._replace(at=min(max(change.at, before), seen)) for change in new]
        losses = [change for change in new if change.lost >= FEWEST_ROWS or not change.rows]
        if losses := _beyond_retention(books, slices, losses, seen - before):
            _enter_losses(books, slices, losses)
        for change in (change for change in new if change.rows >= DOUBLED[0] * change.before > 0):
            _enter_doubling(books, slices, change)


def _without_damage(slices: Slices, debts: Sequence[Debt], seen: int) -> Slices:
    states, good = slices.as_of(seen).latest.copy(), {debt.number: debt.good for debt in debts}
    states[:, ROWS] = [good.get(*own) for own in states[:, [SLICE, ROWS]].tolist()]
    return Slices(slices.partitioning, states)


def write_off_expired(books: Books, slices: Slices, now: int) -> None:
    period, _, expiry, _ = slices.partitioning
    if expiry and books.debts:
        last = period.number(from_seconds(now - expiry))
        expired = [
            debt for debt in books.debts.values() if debt.is_of_slice and debt.number <= last
        ]
        books.write_off(expired, now, Cause.NOT_REPAIRED)


def _changes(books: Books, slices: Slices, since: int) -> list[_Change]:
    """Those of the slices that are owed, lose rows or double, in the order of their snapshots."""
    states = slices.states[np.argsort(slices.states[:, SLICE], kind="stable")]
    numbers, rows, counts = states[:, SLICE], states[:, ROWS], np.zeros((2, len(states)), np.int64)
    for back, count in enumerate(counts, 1):
        count[back:] = rows[:-back] * (numbers[back:] == numbers[:-back])
    is_new, before = states[:, SEEN] > since, counts[0]
    is_doubled = (rows >= DOUBLED[0] * before) & (before >= FEWEST_ROWS)
    suspects = numbers[is_new & ((rows < before) | is_doubled)]
    if not (len(suspects) or books.debts):
        return []
    own = is_new & np.isin(numbers, [*suspects.tolist(), *books.debts])
    seen, at, numbers = states[own][:, [SEEN, MODIFIED, SLICE]].T
    age = np.minimum(at, seen) - slices.partitioning.period.starts(numbers + 1)
    columns = seen, at, numbers, before[own], rows[own], counts[1, own], age
    return sorted(map(_Change, *(column.tolist() for column in columns)), key=lambda c: c.seen)


def _after_repair(books: Books, slices: Slices, change: _Change) -> _Change | None:
    """What is left of the change, once it has paid what its slice owes."""
    debt = books.debts.get(change.number)
    if not debt or (debt.move is Move.GAP and is_trace(change.rows, debt.good)):
        return change if change.before else None
    rows, good = change.rows, debt.good
    if change.lost * debt.owed > 0 and not (debt.owed < 0 and rows > change.before):
        return change if change.lost > 0 else None  # it is worse
    near = min(SAME_COUNT * good, abs(debt.owed) / 5)
    if debt.move is Move.GAP:
        is_whole = 4 * rows > good
    elif debt.owed > 0:
        is_whole = rows >= good - near or _was_too_large(change._replace(before=good))
    else:
        is_young = change.age - (change.at - debt.at) < LATE_ROWS
        is_whole = rows <= good + near or (
            is_young and rows <= ODD * good and _gets_late_rows(slices, change)
        )
    left = None if is_whole else debt._replace(rows=rows, owed=good - rows)
    if change.lost * debt.owed < 0:
        books.repay(debt, change.seen, change.at, left)
    elif left:
        books.debts[debt.number] = left
    if debt.owed > 0 and rows == 2 * change.before > (1 + SMALL_OF_SLICE) * good:
        _charge(books, change, Move.DOUBLING, good, 0.5, is_sure=True)
        return None
    has_overshot = is_whole and (rows < good - near) == (debt.owed < 0) and debt.move != Move.GAP
    return change._replace(before=good, first=0) if has_overshot else None


def _gets_late_rows(slices: Slices, change: _Change) -> bool:
    """Whether the slices before this one mostly grew after their first count."""
    numbers, firsts = np.unique(slices.states[:, SLICE], return_index=True)
    own = firsts[(numbers < change.number) & (slices.states[firsts, SEEN] > slices.states[0, SEEN])]
    assert change.sound
    earlier = slices.states[own[-8:]]
    grew = change.sound().rows_of(earlier[:, SLICE]) > earlier[:, ROWS]
    return len(grew) < 3 or 2 * int(grew.sum()) >= len(grew)


def _beyond_retention(
    books: Books, slices: Slices, losses: list[_Change], waited: int
) -> list[_Change]:
    """Retention takes the slices that have expired, or the oldest as fast as new ones come.

    A slice that is owed counts among the oldest, so daily truncation is no retention.
    """
    gone = [change for change in losses if not change.rows]
    if not gone:
        return losses
    (period, _, expiry, _), seen, at = slices.partitioning, gone[0].seen, gone[0].at
    starts = period.starts(np.array([change.number for change in gone])).tolist()
    least_age = expiry or math.inf
    if seen - max(starts) < least_age:
        at_pace = _age_at_pace(books, slices, seen, at, waited)
        is_purge = any(at_pace > seen - start for start in starts) and _are_oldest(slices, gone)
        if not is_purge and (books.has_retention or _are_oldest(slices, gone[:1])):
            least_age = min(least_age, at_pace)
        if _are_oldest(slices, gone) and len(gone) <= _room_made(books, slices, seen, at):
            least_age = 0
    retired = [c.number for c, start in zip(gone, starts, strict=True) if seen - start >= least_age]
    if retired:
        books.has_retention = True
        older = [d for d in books.debts.values() if d.is_of_slice and d.number <= max(retired)]
        books.write_off(older, seen, Cause.NOT_REPAIRED)
    return [change for change in losses if change.number not in retired]


def _are_oldest(slices: Slices, gone: list[_Change]) -> bool:
    held = slices.as_of(gone[0].seen).held
    return not len(held) or max(change.number for change in gone) < held[0, SLICE]


def _room_made(books: Books, slices: Slices, seen: int, at: int) -> int:
    """A table that keeps its newest few slices drops one for each that comes, at any age."""
    if any(d.move is Move.PURGE and books.owing(d.number, at) for d in books.debts.values()):
        return 0
    before, after = (slices.as_of(time).latest for time in (seen - 1, seen))
    return len(after) - len(before) if books.has_retention else 0


def _age_at_pace(books: Books, slices: Slices, seen: int, at: int, waited: int) -> float:
    period, held = slices.partitioning.period, slices.as_of(seen - 1).held
    newest = slices.states[slices.states[:, SEEN] <= seen]
    if not len(held):
        return math.inf
    length = int(np.diff(period.starts(held[0, SLICE] + np.arange(2)))[0])
    came = newest[newest[:, SLICE] == newest[newest[:, ROWS] > 0, SLICE].max()][0, MODIFIED]
    if seen - came > waited + max(WEEK, length / 2):
        return math.inf  # no new ones come
    owed = [
        debt.seen - period.starts(np.array(debt.number))
        for debt in books.debts.values()
        if debt.move is Move.PURGE and books.owing(debt.number, at)
    ]
    if owed and slices.partitioning.expiry:
        return math.inf
    oldest = int(max([seen - period.starts(held[0, SLICE]), *owed]))
    return oldest - max(waited + min(3 * DAY, oldest // 10), length // 2)


def _enter_losses(books: Books, slices: Slices, losses: list[_Change]) -> None:
    seen, at, period = losses[0].seen, losses[0].at, slices.partitioning.period
    held = slices.as_of(seen).held
    oldest, total = held[0, SLICE] if len(held) else -math.inf, int(held[:, ROWS].sum())
    filling = min(FILLING, 2 * int(np.diff(period.starts(np.arange(2)))[0]))
    moves: dict[Move, list[_Change]] = {}
    for change in (c for c in losses if c.lost >= FEWEST_ROWS):
        if not change.rows and change.number < oldest:
            moves.setdefault(Move.PURGE, []).append(change)
        else:
            move = Move.NEW_SLICE_LOSS if change.age < filling else Move.SLICE_LOSS
            moves.setdefault(move, []).append(change)
    for move, own in moves.items():
        unusual = _beyond_habit(books, move, own)
        faults = [change for change in unusual if not _takes_back(slices, change)]
        if len(faults) < len(unusual):
            books.note(Entry(seen, at, Move.REPAIR, 0))
        owed = sum(c.lost for c in faults) + sum(max(d.owed, 0) for d in books.debts.values())
        for change in faults:
            debt = books.owing(change.number, change.at)
            good = debt.good if debt else change.before
            is_sure = good - change.rows >= SMALL_OF_SLICE * good
            is_sure |= owed >= SMALL_OF_TABLE * (total + owed)
            is_sure &= bool(debt) or len(faults) > 1 or not _may_take_back(change)
            _charge(books, change, move, good, _size(move, change, own), is_sure=is_sure)


def _size(move: Move, change: _Change, together: Sequence[_Change]) -> float:
    return len(together) if move is Move.PURGE else change.lost / change.before


def _beyond_habit(books: Books, move: Move, losses: list[_Change]) -> list[_Change]:
    """Old slices may shrink every day, as when a MERGE moves their rows to the newest."""
    seen = losses[0].seen
    watched = min(seen - books.start, LATELY) / DAY
    is_frequent = len(books.habits(move, seen - LATELY)) >= max(2, SHRINKING_SHARE * watched)
    in_part = sum(change.rows > 0 for change in losses)
    is_too_soon = seen - books.start < FIRST_WEEK and (in_part > 2 or move is Move.NEW_SLICE_LOSS)
    losses = sorted(losses, key=lambda change: -_size(move, change, losses))
    for place, change in enumerate(losses):
        entry = Entry(seen, change.at, move, _size(move, change, losses))
        is_small = entry.size < SMALL_OF_SLICE
        is_usual = (is_too_soon and change.rows > 0) or (is_frequent and is_small)
        if is_usual or books.is_habit(entry, is_small=is_small, is_frequent=is_frequent):
            books.note_habit(entry)
            return losses[:place]
        if move is Move.PURGE:
            break
    return losses


def _takes_back(slices: Slices, change: _Change) -> bool:
    """Whether the count before was the wrong one, as after a load that ran twice."""
    if not change.rows:
        return False
    earlier = slices.as_of(change.seen - 1).states
    had_it = change.rows in earlier[earlier[:, SLICE] == change.number, ROWS]
    if had_it or abs(change.rows - change.first) <= SAME_COUNT * change.rows < change.lost:
        return _is_nearer_usual(change) or not change.usual()  # or else a fault came again
    return not change.first and _was_too_large(change)


def _was_too_large(change: _Change) -> bool:
    """By its weekday, and by the slice before it, since a table may be on the rise."""
    assert change.sound
    if change.before <= 1.5 * change.rows:
        return False
    rise = change.sound().rows_of(np.array([change.number - 1]))[0] / (change.usual(1) or math.inf)
    return change.before > 1.6 * change.usual() * max(rise, 1) > 0 and _is_nearer_usual(change)


def _is_nearer_usual(change: _Change) -> bool:
    return change.lost > 0 and change.rows * change.before > change.usual() ** 2 > 0


def _may_take_back(change: _Change) -> bool:
    """Half of a first count, with some late rows, is what is left of a load that ran twice."""
    most = 0.52 if change.before < 1.15 * change.usual() else 0.65
    is_half = not change.first and 0.49 < change.rows / change.before < most
    return is_half or (change.before > ODD * change.rows and _is_nearer_usual(change))


def _enter_doubling(books: Books, slices: Slices, change: _Change) -> None:
    """A slice that was short and is made up has not doubled, nor has one that is filling."""
    before, rows = change.before, change.rows
    is_exact, known = rows % before == 0, slices.as_of(change.seen)
    if before < FEWEST_ROWS or not (is_exact or rows < DOUBLED[1] * before):
        return
    usual = change.usual(least=2 if change.age < FILLING else 1)
    was_whole = ODD * before >= usual > 0 and rows >= (DOUBLED[0] if not is_exact else ODD) * usual
    is_back = abs(rows - change.first) <= SAME_COUNT * rows
    if change.age < FILLING:
        if not was_whole or np.count_nonzero(known.states[:, SLICE] == change.number) > 3:
            return
    elif not (was_whole or rows == 2 * before) or (is_back and not was_whole):
        return
    entry = Entry(change.seen, change.at, Move.DOUBLING, 0.5)
    if books.is_habit(entry):
        books.note_habit(entry)
    else:
        is_twice = is_exact or change.age < LATE_ROWS or rows < 2 * before * (1 + SAME_COUNT)
        is_sure = is_twice and (was_whole or not usual)
        _charge(books, change, entry.move, before, entry.size, is_sure=is_sure)


def _charge(
    books: Books, change: _Change, move: Move, good: int, size: float, *, is_sure: bool
) -> None:
    figures = good, change.rows, good - change.rows, change.at, change.seen
    books.charge(Debt(change.number, move, *figures, is_sure), size)
