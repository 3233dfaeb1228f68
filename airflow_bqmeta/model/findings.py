"""What the checks conclude."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, IntEnum, StrEnum, auto
from typing import Any, NamedTuple

from airflow_bqmeta.model.names import TableRef

FRESHNESS, GROWTH, PRESENCE, SCHEMA = "freshness", "growth", "presence", "schema"
EXPIRY, INPUTS, LOAD, VIEW_CHECK = "expiry", "inputs", "load", "view"
CHECK_NAMES = (EXPIRY, FRESHNESS, GROWTH, INPUTS, LOAD, PRESENCE, SCHEMA, VIEW_CHECK)
# Findings about what could not be read or matched. No check makes them, and `--only` keeps them.
ACCESS, HISTORY, PARTITIONS, POLICY = "access", "history", "partitions", "policy"


class Status(StrEnum):
    OK = "ok"
    FAIL = "fail"
    LEARNING = "learning"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


class Cause(StrEnum):
    """The kind of fault, where something downstream acts on it."""

    STALLED = "stalled"  # no write when one was due
    EMPTY = "empty"  # written, but no rows came
    SHORT = "short"
    EXCESS = "excess"
    DOUBLED = "doubled"
    TRUNCATED = "truncated"
    GONE = "gone"
    EXPIRING = "expiring"
    BY_HAND = "by_hand"  # someone's own work, which is a notice and no fault
    NOT_REPAIRED = "not_repaired"  # on an `ok`: the rows are still wrong, which is no recovery
    NEW_LEVEL = "new_level"  # on an `ok`: the change is now taken as normal, which is no recovery


NO_NEW_DATA = frozenset({Cause.STALLED, Cause.EMPTY})
NO_WRITE = frozenset({Cause.STALLED, Cause.GONE, Cause.EXPIRING})  # so no job is to blame


class Grade(IntEnum):
    """How far a failure goes. Only a sure one can be an error."""

    UNUSUAL = 0  # by what was learned, so it may be chance
    EARLY_WARNING = 1  # by `warn_after`
    SURE = 2


class Symptom(Enum):
    """A failure upstream explains only failures with the same symptom."""

    LACK = auto()
    EXCESS = auto()
    SHAPE = auto()


class Harm(IntEnum):
    """How grave an error is. A group is urgent again only when it becomes graver."""

    NONE = 0
    UNKNOWN = 1
    LATE_OR_SHORT = 2  # or anything else that leaves the earlier rows as they were
    LOST_OR_DOUBLED = 3
    EMPTIED = 4
    GONE = 5


class Origin(NamedTuple):
    """What may have caused a failure. Failures with the same name and about that time share it."""

    name: str
    at: int = 0  # epoch seconds; 0 where the name says when
    words: str = ""  # a sentence that is true of all such failures
    is_stop: bool = False


class Loss(NamedTuple):
    """What a recovery needs to know."""

    last_good: datetime
    slice_id: str | None = None  # where only that slice is to be recovered


class Need(IntEnum):
    """What would end a failure."""

    WRITE = 0
    NEW_ROWS = 1
    ROWS_BACK = 2  # a short load is made up, or a large one taken back
    LOAD_SIZE = 3  # loads of about the size before
    WIDTH = 4  # rows of about as many bytes as before


class Lack(NamedTuple):
    need: Need
    since: int  # when it first failed
    amount: float = 0  # the rows too many in its worst load, or the size or width before
    day: int = 0  # of the first load that failed, as an ordinal
    is_late: bool = False  # the check that reports lateness has it
    passed_at: int = 0

    @classmethod
    def from_json(cls, item: list[Any]) -> Lack:
        need, since, amount, day, is_late, passed_at = item
        return cls(Need(need), int(since), float(amount), int(day), bool(is_late), int(passed_at))


class StartingCount(NamedTuple):
    """A table's figures before the period that a sensor waits in."""

    rows: int
    size: int
    is_from_first_look: bool = False  # nothing earlier was known
    period: int = 0  # when the period began, in epoch seconds; 0 if that was not stored


@dataclass(slots=True)
class Finding:
    """One check on one target."""

    ref: TableRef
    check: str
    status: Status
    severity: str
    at: datetime
    message: str
    # These are only shown, and hold only what JSON can: no NaN, no datetime.
    observed: Mapping[str, Any] | None = None
    expected: Mapping[str, Any] | None = None
    cause: Cause | None = None
    context: Mapping[str, Any] | None = None  # the job, the upstream cause, the recovery statement
    owner: str | None = None
    channel: str | None = None
    runbook: str | None = None
    notify: str | None = None

    grade: Grade = Grade.SURE
    symptom: Symptom | None = Symptom.LACK  # None if it harms no table downstream
    is_own_fault: bool = False  # its inputs show that no failure upstream explains it
    is_emptied: bool = False
    origins: tuple[Origin, ...] = field(default=(), compare=False)
    can_accept: bool = False
    could_fail: bool = True  # or else nothing was asked of the table, which is no `ok`
    is_scratch: bool = False  # of a scratch table, so it is only counted
    faults: tuple[str, ...] = ()  # its separate faults, if several; each new one is reported
    slices: tuple[str, ...] = ()  # the ids of those that it is about
    loss: Loss | None = None
    lacks: tuple[Lack, ...] = ()
    days_left: int = 0  # of learning
    progress: tuple[float, ...] = ()  # what a write would change in it, and time alone would not
    starting_count: tuple[str, StartingCount] | None = None  # with the table's or shard's full id
    baseline: Any = field(default=None, compare=False, repr=False)  # what it was judged by
    following: Any = field(default=None, compare=False, repr=False)  # likewise, by its inputs

    def __post_init__(self) -> None:
        if self.grade in _UNSURE and self.status is Status.FAIL:
            self.severity = "warn"
        if self.cause in _EXCESSES:
            self.symptom = Symptom.EXCESS

    @property
    def is_sure(self) -> bool:
        return self.grade is Grade.SURE

    @property
    def table(self) -> str:
        return str(self.ref)

    @property
    def is_problem(self) -> bool:
        return self.status in _PROBLEMS

    @property
    def passes(self) -> bool:
        """The check looked, and found nothing wrong, whether or not it could have."""
        return self.status is Status.OK or (self.status is Status.SKIPPED and not self.could_fail)

    @property
    def is_sure_failure(self) -> bool:
        return self.status is Status.FAIL and self.is_sure

    @property
    def harm(self) -> Harm:
        if self.severity != "error" or not self.is_problem:
            return Harm.NONE
        if self.status is Status.UNKNOWN:
            return Harm.UNKNOWN
        if self.cause is Cause.GONE or self.is_emptied:
            return Harm.GONE if self.cause is Cause.GONE else Harm.EMPTIED
        is_damage = self.cause in (Cause.TRUNCATED, Cause.DOUBLED)
        return Harm.LOST_OR_DOUBLED if is_damage else Harm.LATE_OR_SHORT

    @property
    def upstream(self) -> str | None:
        """The failing source that explains it."""
        return (self.context or {}).get("upstream")

    @property
    def rank(self) -> tuple[bool, int, str, str]:
        """Sorts the worst first."""
        order = _WORST_FIRST.index(self.status)
        return self.severity != "error" or not self.is_problem, order, self.table, self.check

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> Finding:
        return cls(
            TableRef.parse(item["table"]),
            item["check"],
            Status(item["status"]),
            item["severity"],
            datetime.fromisoformat(item["at"]),
            item["message"],
            item["observed"],
            item["expected"],
            context=item.get("context"),
            can_accept=item.get("can_accept", False),
            is_scratch=item.get("scratch", False),
        )

    def to_json(self) -> dict[str, Any]:
        observed, expected = dict(self.observed or {}), dict(self.expected or {})
        if self.slices:
            observed["partitions"] = list(self.slices)
        if self.loss:
            key = "last_seen" if self.cause is Cause.GONE else "last_good"
            observed[key] = self.loss.last_good.isoformat()
        if self.days_left:
            expected["days_left"] = self.days_left
        return {
            "table": self.table,
            "check": self.check,
            "status": self.status.value,
            "severity": self.severity,
            "at": self.at.isoformat(timespec="seconds"),
            "message": self.message,
            "observed": observed,
            "expected": expected,
            **({"context": dict(self.context)} if self.context else {}),
            **({"scratch": True} if self.is_scratch else {}),
        }


# Python 3.11 is slow to look up the member of an enum, and these are asked of every finding.
_PROBLEMS, _EXCESSES = (Status.FAIL, Status.UNKNOWN), (Cause.EXCESS, Cause.DOUBLED)
_UNSURE = tuple(grade for grade in Grade if grade is not Grade.SURE)
_WORST_FIRST = (Status.FAIL, Status.UNKNOWN, Status.LEARNING, Status.OK, Status.SKIPPED)


def gravest(findings: Iterable[Finding]) -> Finding:
    """Of findings on one table. Between equals, the first."""

    def gravity(f: Finding) -> tuple[bool, bool, bool, bool, Grade, bool]:
        is_error = f.is_problem and f.severity == "error"
        grade = f.grade if f.is_problem else Grade.UNUSUAL
        is_worse = f.is_problem and f.cause is not Cause.STALLED  # than being late
        return (
            is_error,
            f.is_sure_failure,
            f.status is Status.UNKNOWN,
            f.is_problem,
            grade,
            is_worse,
        )

    return max(findings, key=gravity)


def could_not_check(
    ref: TableRef, check: str, at: datetime, message: str, severity: str = "error"
) -> Finding:
    return Finding(ref, check, Status.UNKNOWN, severity, at, message)
