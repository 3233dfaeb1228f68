"""The account of a table without slices. Its usual loads go on beside any damage."""

from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.account.books import FIRST_WEEK, LATELY, SMALL_OF_TABLE, STANDS, Books
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, SHRINKING_SHARE, is_window
from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.model.accounts import (
    LONGEST_DIP,
    WHOLE_TABLE,
    Debt,
    Entry,
    Move,
)
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SEEN, States
from airflow_bqmeta.model.time import DAY

RECENT_CHANGES = 28
LEAST_CHANGES = 7  # to show how its size moves
LEAST_LOADS = 4  # in five weeks; a table with fewer has no regular loads
SMALL_OF_STATIC = 0.1
WINDOW_LOSS = 0.1, 0.25  # up to which a rolling table's loss is a load: if calm, and at the most
CALM = 0.03
NEAR = 0.02  # of a debt, or of a size that was doubled


class _Write(NamedTuple):
    """One change of the table's rows, with the sound ones before it."""

    seen: int
    at: int
    before: int
    rows: int
    earlier: States  # all its states so far
    changes: Ints
    sizes: Ints  # the rows before each of those changes
    times: Ints
    largest_gain: int  # in the whole window
    loads: int  # how many usual loads it may hold
    overdue: int  # or more, if the loader has caught up

    @property
    def change(self) -> int:
        return self.rows - self.before

    def usual_change(self, share: float) -> int:
        """A quantile of what a load adds; 0 if none can have come with this write."""
        if not (self.loads and len(self.changes)):
            return 0
        return int(np.sort(self.changes)[round(share * (len(self.changes) - 1))])

    @property
    def is_remade(self) -> bool:
        return bool(2 * np.count_nonzero(np.diff(self.earlier[:, CREATED])) >= len(self.earlier))


def follow_total(books: Books, states: States, first: int) -> None:
    """Enters the states from the place `first` on."""
    before, rows = states[first - 1 : -1, ROWS], states[first:, ROWS]
    is_suspect = (rows < before) | (rows > (1 + SMALL_OF_STATIC) * before)
    if WHOLE_TABLE not in books.debts and not is_suspect.any():
        return
    for place in np.flatnonzero(rows != before).tolist():
        if is_suspect[place] or WHOLE_TABLE in books.debts:
            _enter(books, _write_at(books, states, first + place))


def _write_at(books: Books, states: States, place: int) -> _Write:
    earlier, (seen, at, rows) = states[:place], states[place, [SEEN, MODIFIED, ROWS]].tolist()
    earlier = earlier[~_are_dips(earlier)]
    at, changes = min(max(at, int(earlier[-1, SEEN])), seen), np.diff(earlier[:, ROWS])
    faults = {entry.seen for entry in books.entries if not entry.is_in_load}
    faults.update(one.seen for one in books.one_offs if one.is_apart)
    sound = np.flatnonzero(changes)
    if faults:
        sound = sound[~np.isin(earlier[sound + 1, SEEN], [*faults])]
    largest, sound = int(changes[sound].max(initial=0)), sound[-RECENT_CHANGES:]
    times, loads, due = earlier[sound + 1, MODIFIED], 1, 1.0
    if len(times) > 2:
        gap = max(np.sort(np.diff(times))[len(times) // 2 - 1], 1)
        due, due_before = ((t - times[-1]) / gap + 0.15 for t in (at, earlier[-1, MODIFIED]))
        loads = max(int(due) - int(due_before), 0)
    before = int(earlier[-1, ROWS])
    sound_ones = changes[sound], earlier[sound, ROWS], times
    return _Write(seen, at, before, rows, earlier, *sound_ones, largest, loads, int(due))


def _are_dips(states: States) -> Flags:
    """The states that a snapshot saw between a loader's delete and its insert."""
    changes, waits = np.diff(states[:, ROWS]), np.diff(states[:, MODIFIED])
    dips = np.zeros(len(states), bool)
    is_deep = -changes[:-1] > WINDOW_LOSS[1] * states[:-2, ROWS]
    dips[1:-1] = is_deep & (2 * changes[1:] > -changes[:-1]) & (waits[1:] <= LONGEST_DIP)
    return dips


def _enter(books: Books, write: _Write) -> None:
    debt = books.debts.get(WHOLE_TABLE)
    if debt and debt.owed < 0 and not len(write.changes) and 0.5 < -write.change / debt.owed < 1.5:
        # Its first change that we saw was no doubling, since the next load is as large.
        books.learn(books.entries[-1:], Entry(write.seen, write.at, debt.move, 0))
        return
    if _is_lost_too(books, write):
        size = max(-write.change / write.before, 0)
        _charge(books, write, Entry(write.seen, write.at, Move.LOSS, size), is_sure=True)
        return
    if debt and write.change * debt.owed > 0:
        if not _repays(books, debt, write):
            return
        if not (beyond := _beyond_repair(books, debt, write)):
            return
        write = beyond
    if write.change < 0:
        _enter_loss(books, write)
    elif (is_sure := _has_doubled(books, write)) or (not debt and _was_constant(write)):
        entry = Entry(write.seen, write.at, Move.DOUBLING, write.change / write.rows)
        if books.is_habit(entry):
            books.note_habit(entry)
        else:
            _charge(books, write, entry, is_sure=is_sure)


def _beyond_repair(books: Books, debt: Debt, write: _Write) -> _Write | None:
    """What is left of a write that went too far, as when a table that doubled is then emptied."""
    whole = write.before + debt.owed
    beyond = write._replace(before=whole)
    if WHOLE_TABLE in books.debts:
        return None
    load = 1.25 * write.usual_change(0.9)
    is_twice = 0 <= write.rows - 2 * write.before <= load < write.before / 4
    if is_twice and beyond.change > SMALL_OF_STATIC * whole:
        _charge(books, beyond, Entry(write.seen, write.at, Move.DOUBLING, 0.5), is_sure=True)
        return None
    gained = abs(whole - debt.good)  # since the damage; these rows may have been wrong too
    is_far = abs(beyond.change) > NEAR * whole + debt.slack + min(gained, whole / 10)
    is_known = debt.owed < 0 or debt.first_seen == debt.seen
    return beyond if (is_far and is_known) or not write.rows else None


def _is_lost_too(books: Books, write: _Write) -> bool:
    """While a loss stands, a load that leaves next to nothing has been lost in the same way."""
    debt = books.owing(WHOLE_TABLE, write.at)
    if not (debt and debt.owed > 0 and debt.is_sure and write.seen - debt.seen < STANDS):
        return False
    least = write.usual_change(0) if write.before else 0
    return least >= 2 * FEWEST_ROWS and 2 * write.change < least and write.rows < 3 * least


def _repays(books: Books, debt: Debt, write: _Write) -> bool:
    """Only a change that no usual load could be is a repair, so loads never pay a debt."""
    if not write.before and (_is_replaced(books, write) or _is_like_before(write)):
        books.repay(debt, write.seen, write.at)
        return True
    way, changes = (1 if debt.owed > 0 else -1), write.changes
    largest = (way * changes).max(initial=0) * max(write.loads, 1)
    is_exact = write.change == debt.owed and write.change not in changes
    # After a long stop it could be the missed loads, but those would seldom fit so well.
    is_exact |= 0 <= write.change - debt.owed <= changes.max(initial=0) < NEAR * debt.owed
    if way * write.change <= 1.25 * largest and not is_exact:
        return False
    # It counts as whole if it would be so beside any usual load, or as a write of its own.
    least = 0 if way > 0 and write.rows >= debt.good else write.usual_change(0 if way > 0 else 0.9)
    least *= write.loads if way < 0 else 1
    left = way * (debt.owed - write.change + least)
    near = WINDOW_LOSS[1] if _often_shrinks(books, write) else NEAR  # a window moves meanwhile
    is_whole = left <= max(near * abs(debt.owed), FEWEST_ROWS - 1) + debt.slack
    if way < 0:  # the day's load may have come twice too
        load = 2 * max(write._replace(loads=1).usual_change(0.9), 0)
        most = changes.max(initial=0)
        is_whole |= left <= load * max(write.overdue / 2, 1)
        is_whole |= debt.seen == debt.first_seen and write.rows <= write.before / 2 + 2 * most
    owed = way * max(way * (debt.owed - write.change + write.usual_change(0.5)), 1)
    books.repay(debt, write.seen, write.at, None if is_whole else debt._replace(owed=owed))
    return True


def _is_like_before(write: _Write) -> bool:
    """Whether a table whose size goes up and down has about one of its recent sizes."""
    sizes = write.earlier[write.earlier[:, ROWS] > 0, ROWS][-2 * LEAST_CHANGES :]
    wavers = np.count_nonzero(write.changes[-2 * LEAST_CHANGES :] < 0) > 2
    return bool(wavers and write.rows >= sizes.min() - np.ptp(sizes) / 2)


def _enter_loss(books: Books, write: _Write) -> None:
    lost, debt = -write.change, books.owing(WHOLE_TABLE, write.at)
    is_emptied = not write.rows and write.before >= min(write.earlier[:, ROWS].max() / 2, 100)
    sizes = write.earlier[write.earlier[:, ROWS] > 0, ROWS][-RECENT_CHANGES:]
    is_tiny = sizes.min() < 2 * FEWEST_ROWS and (np.diff(sizes) < 0).any() and lost < 100
    if is_tiny if is_emptied else lost < FEWEST_ROWS:
        return
    entry = Entry(write.seen, write.at, Move.LOSS, lost / write.before)
    has_loads = np.count_nonzero(write.times > write.at - LATELY) >= LEAST_LOADS
    small = SMALL_OF_TABLE if has_loads else SMALL_OF_STATIC
    is_failing = bool(debt and debt.is_sure and write.seen - debt.seen < STANDS)
    is_frequent = _often_shrinks(books, write)
    is_usual = not is_emptied and (
        (_may_roll(books, write) or _is_replaced(books, write))
        if is_frequent
        else not is_failing and _may_be_usual(books, write)
    )
    is_small = entry.size < small and not is_failing
    if is_usual or books.is_habit(entry, is_small=is_small, is_frequent=is_frequent):
        books.note_habit(entry, is_usual=is_usual or is_frequent)
    elif not (is_emptied or is_frequent) and _takes_back(books, write):
        books.note(Entry(write.seen, write.at, Move.REPAIR, 0))
    else:
        owed = lost + (max(debt.owed, 0) if debt else 0)
        _charge(books, write, entry, is_sure=owed >= small * (write.rows + owed))


def _charge(books: Books, write: _Write, entry: Entry, *, is_sure: bool) -> None:
    load = write.usual_change(0.5) if write.rows else 0
    load = load if entry.move is Move.LOSS else min(load, write.change // 2)
    owed, good = max(load, 0) - write.change, write.before
    slack = (write.usual_change(1) - write.usual_change(0)) // 2 if write.rows else 0
    if (debt := books.owing(WHOLE_TABLE, write.at)) and debt.owed * owed > 0:
        owed, good, slack = owed + debt.owed, debt.good, max(slack, debt.slack)
    figures = good, write.rows, owed, write.at, write.seen
    books.charge(Debt(WHOLE_TABLE, entry.move, *figures, is_sure, slack), entry.size)


def _often_shrinks(books: Books, write: _Write) -> bool:
    """Whether its history shows a rolling or a replaced table, and not one that only grows."""
    since = min(write.seen - LATELY, write.times[-LEAST_CHANGES:].min(initial=write.seen))
    days = len(set((write.earlier[write.earlier[:, SEEN] > since, SEEN] // DAY).tolist()))
    losses = [entry.seen for entry in books.habits(Move.LOSS) if entry.is_in_load]
    is_fall = (write.changes < -CALM * write.sizes) & (write.times > since)  # even of a few rows
    lately = max(sum(seen > since for seen in losses), int(is_fall.sum()))
    return len(losses) > LEAST_CHANGES or lately >= max(2, SHRINKING_SHARE * days)


def _may_roll(books: Books, write: _Write) -> bool:
    """What came in at once leaves a window at once."""
    usual = max((entry.size for entry in books.habits(Move.LOSS)), default=1)
    share = min(max(10 * usual, WINDOW_LOSS[0]), WINDOW_LOSS[1])
    return -write.change < max(share * write.before, 1.5 * write.largest_gain)


def _is_replaced(books: Books, write: _Write) -> bool:
    moves = np.abs(write.changes) / np.maximum(write.sizes, write.sizes + write.changes)
    return (
        len(moves) > 0
        and _often_shrinks(books, write)
        and not is_window(np.median(moves), write.is_remade)
    )


def _may_be_usual(books: Books, write: _Write) -> bool:
    """Whether its past leaves room for this loss, as with a table that is too young to know."""
    changes, is_young = write.changes, write.at - books.start < FIRST_WEEK
    if np.count_nonzero(changes < 0) > 2 and write.change**2 < 9 * write.before:
        return True  # chance moves a small count by so much
    if len(changes) >= LEAST_CHANGES and not is_young:
        return bool(write.change >= changes.min() - np.ptp(changes) / 2)
    if not len(changes):
        return is_young and len(write.earlier) < 3
    largest = (
        np.abs(changes) / np.maximum(np.minimum(write.sizes, write.sizes + changes), 1)
    ).max()
    if largest < CALM and (len(changes) > 1 or not is_young):
        return bool(-write.change < 2 * largest * write.before)
    if len(changes) >= LEAST_LOADS and changes.min() > 0 and not write.is_remade and not is_young:
        return False
    smallest = write.earlier[write.earlier[:, ROWS] > 0, ROWS].min()
    return bool(10 * write.rows >= smallest)


def _takes_back(books: Books, write: _Write) -> bool:
    """Whether it removes what an earlier load had too much, as after one that ran twice."""
    changes = np.diff(write.earlier[:, ROWS])
    if len(write.changes) < LEAST_LOADS:
        is_recent = len(write.times) and write.at - write.times[-1] < STANDS
        return bool(is_recent and abs(write.changes[-1] + write.change) <= -NEAR * write.change)
    usual, spread = np.median(write.changes), np.ptp(np.quantile(write.changes, [0.2, 0.8]))
    repairs = (entry.seen for entry in books.entries if entry.move is Move.REPAIR)
    is_open = write.earlier[1:, SEEN] > max(repairs, default=0)
    large = np.flatnonzero(is_open & (changes > 1.4 * usual + spread))
    runs = np.split(changes[large] - usual, np.flatnonzero(np.diff(large) > 1) + 1)
    surpluses = np.concatenate((changes[large] - usual, changes[large], [*map(np.sum, runs)]))
    removed = np.array([[0], [write.usual_change(0.5)]]) - write.change
    return bool(
        (np.abs(surpluses - removed) <= np.minimum(0.1 * removed + spread, removed / 3)).any()
    )


def _was_constant(write: _Write) -> bool:
    """A table that is written again and again with the same rows is not expected to jump."""
    rows = write.earlier[:, ROWS]
    is_constant = len(rows) > LEAST_CHANGES and 2 * len(write.changes) < len(rows) - 1
    is_far = write.change > max(SMALL_OF_STATIC * write.before, FEWEST_ROWS)
    return bool(is_constant and is_far and np.ptp(rows) < CALM * write.before)


def _has_doubled(books: Books, write: _Write) -> bool:
    """Rows that were there came again. A young table that gains one more load has not doubled."""
    times, changes = round(write.rows / max(write.before, 1)), write.changes
    if write.before < 2 * FEWEST_ROWS or times not in (2, 3) or _is_replaced(books, write):
        return False
    largest = np.abs(changes).max(initial=0)
    if abs(write.rows / times - write.before) > min(
        NEAR * write.before + 2 * largest, write.before / 5
    ):
        return False
    repaired = max((e.seen for e in books.entries if e.move is Move.REPAIR), default=0)
    lately = write.earlier[-3:][write.earlier[-3:, SEEN] >= repaired, ROWS]
    if write.rows < 1.25 * lately.max(initial=0) or write.rows < 1.8 * write.before:
        return False  # it is back at a size that it just had
    if not len(changes):
        return bool(write.at - min(books.start, write.earlier[-1, CREATED]) > FIRST_WEEK)
    typical = np.median(np.abs(changes))
    return bool(write.before > 4 * largest or write.before > 10 * typical) and (
        write.change > 2 * typical * write.loads  # or the loader has caught up
    )
