"""What one address was last told of one incident. News is the difference from that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime

from airflow_bqmeta.incidents.events import Time
from airflow_bqmeta.model.findings import Cause, Finding, Status

NOW, DAILY, NEVER = "now", "daily", "never"  # the values of `notify`
MOST_MISSED = 5
_GRAVITY_OF_CAUSE: dict[str | None, int] = {
    Cause.STALLED: 1,
    Cause.EXCESS: 2,
    Cause.SHORT: 2,
    Cause.EMPTY: 3,
    Cause.DOUBLED: 4,
    Cause.TRUNCATED: 4,
    Cause.GONE: 5,
}


@dataclass(frozen=True, slots=True)
class Told:
    """It is stored, so these names are part of the format."""

    at: Time | None = None  # of the last message that gave the incident as open
    gravity: int = 0
    cause: str | None = None
    faults: tuple[str, ...] = ()
    notify: str = NOW
    harm: int = 0  # the gravest that any message gave

    owed_since: Time | None = None  # it is due news, and may not have had it
    missed: tuple[str, ...] = ()  # earlier news that it is still owed
    posts: tuple[str, ...] = ()  # a bot's first and last message
    keys: tuple[str, ...] = ()  # of the events that a paging service may have open
    has_ending: bool = False

    @property
    def is_behind(self) -> bool:
        return bool(self.owed_since or not self.at)

    def lacks(self, finding: Finding, notify: str) -> bool:
        """Whether the finding is worse than what it was told."""
        is_now_sure = (self.notify, notify) == (DAILY, NOW) and not finding.notify
        return (
            gravity_of(finding) > self.gravity
            or finding.harm > self.harm
            or self.lacks_fault(finding)
            or (is_now_sure and finding.status is Status.FAIL and not self.harm)
        )

    def lacks_fault(self, finding: Finding) -> bool:
        return is_graver(finding.cause, self.cause) or not set(finding.faults) <= set(self.faults)

    def owed(self, now: datetime) -> Told:
        return replace(self, owed_since=self.owed_since or now, has_ending=False)

    def missing(self, message: str) -> Told:
        """For a message that is about to be replaced, while this address has not had it."""
        missed = tuple(dict.fromkeys((*self.missed, message)))[-MOST_MISSED:]
        return replace(self, missed=missed) if self.owed_since else self


def gravity_of(finding: Finding) -> int:
    return 2 * (finding.status is Status.FAIL) + (finding.severity == "error")


def is_graver(cause: str | None, known: str | None) -> bool:
    """Also true for another cause that is as bad, as when a truncated table is now doubled."""
    is_other = cause in _GRAVITY_OF_CAUSE and cause != known
    return is_other and _GRAVITY_OF_CAUSE[cause] >= _GRAVITY_OF_CAUSE.get(known, 0)
