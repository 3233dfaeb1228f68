"""An account while it is brought up to date, and the rule that tells a habit from a fault."""

from collections.abc import Sequence
from itertools import pairwise

from airflow_bqmeta.model.accounts import (
    HALF_WRITE,
    LONGEST_DIP,
    Account,
    Debt,
    Entry,
    Move,
)
from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.history import HISTORY_DAYS
from airflow_bqmeta.model.one_offs import OneOff
from airflow_bqmeta.model.time import DAY, HOUR

STANDS = 14 * DAY  # after its latest loss
SMALL_OF_TABLE, SMALL_OF_SLICE = 0.02, 0.1  # a smaller loss is only a warning
FIRST_WEEK, FIRST_WEEKS = 8 * DAY, 21 * DAY
SAME_DAY = 20 * HOUR
CALENDAR_GAPS = ((6, 8), (26, 35), (86, 96))  # in days: a week, a month, a quarter
NOW_AND_THEN = 5 * DAY
LATELY = 35 * DAY

MOST_HABITS, MOST_ENTRIES, MOST_DEBTS = 24, 400, 4000
OWED_DAYS = 400  # a sure debt stays known for so long, so that a late repair fails nothing


class Books:
    def __init__(
        self, account: Account, accepted: Sequence[int], one_offs: Sequence[OneOff] = ()
    ) -> None:
        self.one_offs = one_offs
        self._account, self._accepted, self.start = account, accepted, account.start
        self.debts = {debt.number: debt for debt in account.debts}
        self.entries = list(account.entries)
        self.has_retention = account.has_retention
        self._refill, self._written_off = account.refill_seconds, account.written_off

    def closed(self, until: int) -> Account:
        oldest, entries = until - HISTORY_DAYS * DAY, self.entries
        moves, long_ago = {entry.move for entry in entries}, until - OWED_DAYS * DAY
        habits = (e for move in moves for e in self.habits(move, long_ago)[-MOST_HABITS:])
        faults = [e for e in entries if not e.is_habit and e.seen > oldest][-MOST_ENTRIES:]
        debts = [
            debt
            for debt in sorted(self.debts.values())[-MOST_DEBTS:]
            if debt.seen > (long_ago if debt.is_sure else oldest) or not debt.rows
        ]
        written_off = self._written_off
        return self._account._replace(
            until=until,
            debts=tuple(debts),
            entries=tuple(sorted((*habits, *faults))),
            refill_seconds=self._refill,
            written_off=written_off if written_off and written_off[0] > oldest else None,
            has_retention=self.has_retention,
        )

    def owing(self, number: int, at: int) -> Debt | None:
        """The debt of a slice, unless it had been accepted by then."""
        debt = self.debts.get(number)
        is_accepted = debt and any(debt.at <= time < at for time in self._accepted)
        return None if is_accepted else debt

    def charge(self, debt: Debt, size: float) -> None:
        if any(one.explains(debt) for one in self.one_offs):
            return
        if not self.debts:
            self._written_off = None
        old = self.owing(debt.number, debt.at)
        due = debt.at + self._refill if self._refill and debt.owed > 0 else 0
        first_seen, due = (old.first_seen, old.due) if old else (debt.seen, due)
        is_sure = bool(debt.is_sure)  # it is stored as JSON
        self.debts[debt.number] = debt._replace(first_seen=first_seen, due=due, is_sure=is_sure)
        self.note(Entry(debt.seen, debt.at, debt.move, size))

    def repay(self, debt: Debt, seen: int, at: int, left: Debt | None = None) -> None:
        """A delete and its insert, with a snapshot between them, were one load."""
        self.debts.pop(debt.number, None)
        if left:
            self.debts[debt.number] = left
        elif self._written_off and self._written_off[1] is Cause.NOT_REPAIRED:
            self._written_off = None  # those rows would have gone by now
        is_dip = _is_dip(debt, at) and all(one.seen != seen for one in self.one_offs)
        if left or debt.owed < 0 or debt.move is Move.GAP or not is_dip:
            self.note(Entry(seen, at, Move.REPAIR, 0))
            return
        if not any(other.seen == debt.seen for other in self.debts.values()):
            self.entries = [e for e in self.entries if (e.seen, e.move) != (debt.seen, debt.move)]
        is_usual = debt.at - self.start <= FIRST_WEEK or self._is_accepted(debt.at)
        if is_usual or at - debt.at <= HALF_WRITE:
            self._refill = max(self._refill, int(1.5 * (at - debt.at)) * is_usual + HALF_WRITE)

    def write_off(self, debts: Sequence[Debt], seen: int, why: Cause) -> None:
        for debt in debts:
            del self.debts[debt.number]
            self._written_off = seen, why

    def note(self, new: Entry) -> None:
        """It keeps a snapshot's largest fault, and a day's largest habit."""
        span = SAME_DAY if new.is_habit else 1
        for place in reversed(range(len(self.entries))):
            old = self.entries[place]
            if new.seen - old.seen >= span:
                break
            if (old.move, old.is_habit) == (new.move, new.is_habit):
                self.entries[place] = old._replace(size=max(old.size, round(new.size, 4)))
                return
        self.entries.append(new._replace(size=round(new.size, 4)))

    def note_habit(self, new: Entry, *, is_usual: bool = False) -> None:
        """A purge that comes now and then is no load. What a table does on most days is."""
        earlier = [e.seen for e in self.habits(new.move) if new.seen - e.seen >= SAME_DAY]
        is_in_load = is_usual or not earlier or new.seen - earlier[-1] < NOW_AND_THEN
        self.note(new._replace(is_habit=True, is_in_load=bool(is_in_load)))

    def habits(self, move: Move, since: int = 0) -> list[Entry]:
        return [e for e in self.entries if e.is_habit and e.move is move and e.seen > since]

    def is_habit(self, new: Entry, *, is_small: bool = False, is_frequent: bool = False) -> bool:
        """Whether a move of about that size came at about that interval from the start.

        An accepted one counts too. Any other fault never does, however often it comes.
        """
        least = 1 if new.size == 1 else new.size / 2  # nothing but emptying is like emptying
        recent = (e for e in self.entries if new.seen - e.seen <= HISTORY_DAYS * DAY)
        like = [e for e in recent if e.move is new.move and e.size >= least]
        usual = [e.seen for e in like if e.is_habit or self._is_accepted(e.at, new.at)]
        is_new_table = new.seen - self.start <= FIRST_WEEKS
        if (is_small and (usual or is_new_table)) or (is_frequent and len(usual) >= 2):
            return True
        if _keeps_interval(usual, new.seen):
            return True
        like = [e for e in like if new.seen - e.seen >= SAME_DAY and e.size <= 3 * new.size]
        if not like:
            return False
        first, last, gap = like[0], like[-1], new.seen - like[-1].seen
        # Had slices always gone so, the first snapshot would not have found the older ones.
        is_gone = new.move is Move.PURGE or (new.move is Move.SLICE_LOSS and new.size > 0.9)
        if is_new_table and first.seen - self.start <= FIRST_WEEK and not is_gone:
            return self.learn(like, new)
        is_owed = any(debt.seen == last.seen for debt in self.debts.values())
        was_first = last.seen - self.start <= gap + DAY and is_owed and last.size != 1
        was_first &= new.move is not Move.DOUBLING  # no table doubles each month by design
        is_periodic = any(low * DAY <= gap <= high * DAY for low, high in CALENDAR_GAPS)
        return is_periodic and (last.seen in usual or was_first) and self.learn([last], new)

    def learn(self, faults: Sequence[Entry], new: Entry) -> bool:
        """What looked like faults were the habit's first times."""
        is_in_load = any(new.seen - entry.seen < NOW_AND_THEN for entry in faults)
        self.entries = [
            e._replace(is_habit=True, is_in_load=is_in_load) if e in faults else e
            for e in self.entries
        ]
        times = {entry.seen for entry in faults}
        debts = [d for d in self.debts.values() if d.move is new.move and d.first_seen in times]
        self.write_off(debts, new.seen, Cause.NEW_LEVEL)
        return True

    def _is_accepted(self, at: int, by: float = float("inf")) -> bool:
        return any(at <= time < min(at + STANDS, by) for time in self._accepted)


def _is_dip(debt: Debt, at: int) -> bool:
    return debt.seen == debt.first_seen and at - debt.at <= LONGEST_DIP


def _keeps_interval(times: Sequence[int], seen: int) -> bool:
    gaps = [later - time for time, later in pairwise(times) if later - time >= SAME_DAY]
    if not gaps:
        return False
    waited = max(seen - times[-1], DAY)  # more of the same day's belong to it
    return 0.75 * min(gaps) <= waited <= 1.5 * max(gaps) + 3 * DAY
