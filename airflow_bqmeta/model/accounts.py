"""A table's account: the rows that it owes, and what would end each of its open failures.

It is stored, so nothing in it depends on how far back the history is read.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

from airflow_bqmeta.model.findings import Cause, Lack
from airflow_bqmeta.model.time import DAY, HOUR

# Beside the numbers of slices, these name the rows that a debt is about.
WHOLE_TABLE, OUTSIDE_SLICES = -(2**40), 1 - 2**40
ENDING_STANDS = 2 * DAY  # a run that could not tell the team leaves the ending to the next
HALF_WRITE = HOUR // 2  # how long any delete may wait for its insert, once one has
LONGEST_DIP = 12 * HOUR


class Move(IntEnum):
    """How a write changed rows that were already there. Only moves of one kind make a habit."""

    LOSS = 0  # its size is a share of the table
    SLICE_LOSS = 1  # a share of the slice
    NEW_SLICE_LOSS = 2  # likewise, of one that is still being loaded
    PURGE = 3  # the number of the oldest slices that went
    DOUBLING = 4
    UNDATED_GAIN = 5  # a share of a usual day's rows
    GAP = 6  # a slice never came
    REPAIR = 7


class Entry(NamedTuple):
    seen: int
    at: int
    move: Move
    size: float
    is_habit: bool = False
    is_in_load: bool = False  # a habit of most days, which is judged as a part of the load

    @property
    def is_fault(self) -> bool:
        return not self.is_habit and self.move is not Move.REPAIR


class Debt(NamedTuple):
    """Damage that is not repaired."""

    number: int  # of the slice
    move: Move
    good: int  # the rows before it, or those that a missing slice would usually hold
    rows: int  # right after it; of a slice, as they are now
    owed: int  # negative for an excess
    at: int  # of the latest write that added to it
    seen: int  # the first snapshot that showed that write
    is_sure: bool = True
    slack: int = 0  # how far `owed` may be off, since a load came with the damage
    first_seen: int = 0  # the snapshot that showed its first write
    due: int = 0  # until then, it may be a loader's delete that waits for its insert

    @classmethod
    def from_json(cls, item: list[Any]) -> Debt:
        debt = cls._make(map(int, item))
        return debt._replace(move=Move(debt.move), is_sure=bool(debt.is_sure))

    @property
    def is_of_slice(self) -> bool:
        return self.number > OUTSIDE_SLICES


class Mismatch(NamedTuple):
    """How far a table is from what the inputs that it follows predict. Times are its builds'."""

    since: int
    latest: int  # of the builds that added to it
    until: int  # of those that changed it
    owed: int  # negative for an excess, and 0 once it is repaired
    slack: int  # how far `owed` may be off
    inputs: tuple[str, ...]

    @classmethod
    def from_json(cls, item: list[Any]) -> Mismatch:
        since, latest, until, owed, slack = map(int, item[:-1])
        return cls(since, latest, until, owed, slack, tuple(map(str, item[-1])))


class Account(NamedTuple):
    start: int = 0  # of the table's history
    until: int = 0  # the last snapshot that is in it
    debts: tuple[Debt, ...] = ()  # in the order of the slices
    entries: tuple[Entry, ...] = ()  # the latest faults, repairs and habits
    refill_seconds: int = 0  # how long a loader's delete may wait for its insert
    written_off: tuple[int, Cause] | None = None  # when a debt was closed with no repair, and why
    has_retention: bool = False  # its oldest slices have begun to go
    lacks: tuple[Lack, ...] = ()
    mismatch: Mismatch | None = None

    @property
    def is_blank(self) -> bool:
        return self[2:] == NO_ACCOUNT[2:]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value}

    @classmethod
    def from_json(cls, item: dict[str, Any]) -> Account:
        item = {key: value for key, value in item.items() if value is not None}
        ending = item.get("written_off")
        return cls(
            int(item.get("start", 0)),
            int(item.get("until", 0)),
            tuple(map(Debt.from_json, item.get("debts", ()))),
            tuple(
                Entry(int(seen), int(at), Move(move), float(size), bool(is_habit), bool(in_load))
                for seen, at, move, size, is_habit, in_load in item.get("entries", ())
            ),
            int(item.get("refill_seconds", 0)),
            (int(ending[0]), Cause(ending[1])) if ending else None,
            bool(item.get("has_retention")),
            tuple(map(Lack.from_json, item.get("lacks", ()))),
            Mismatch.from_json(item["mismatch"]) if item.get("mismatch") else None,
        )


NO_ACCOUNT = Account()
