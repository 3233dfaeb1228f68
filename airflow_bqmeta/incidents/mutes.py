"""Mutes: those that someone made, and those that the policy's `maintenance` gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

from airflow_bqmeta.incidents.events import Time
from airflow_bqmeta.incidents.incident import Decision
from airflow_bqmeta.model.findings import FRESHNESS, Cause
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import is_family, period_of, shard_name
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.policy import Policy

LONGEST_MUTE = timedelta(days=366)
_BY_THE_POLICY = "the policy"


class Silenceable(Protocol):
    """A finding or an incident."""

    @property
    def ref(self) -> TableRef: ...
    @property
    def check(self) -> str: ...
    @property
    def cause(self) -> str | None: ...


@dataclass(frozen=True)
class Mute:
    pattern: Pattern
    until: datetime
    reason: str
    actor: str | None
    begins: datetime | None = None  # None for one that began when it was made
    checks: tuple[str, ...] = ()  # empty for all
    projects: tuple[str, ...] = ()  # those of its policy; with none, it holds in all
    subject: str = ""

    @property
    def is_maintenance(self) -> bool:
        return self.actor == _BY_THE_POLICY and not self.subject

    @property
    def decision(self) -> Decision:
        return Decision(self.actor or "", self.reason)

    def silences(self, failure: Silenceable, now: datetime, policy: Policy) -> bool:
        ref = failure.ref
        is_own = policy.is_own(ref)
        if is_own and self.pattern.literal_dataset is None:
            return False  # muting every table must not hide a failure of the monitor itself
        in_project = is_own or not self.projects or ref.project in self.projects
        return (
            (self.begins or now) <= now < self.until
            and in_project
            and self._takes_check(failure)
            and self._takes_table(ref, now)
        )

    def _takes_check(self, failure: Silenceable) -> bool:
        """A late table is one fault, whichever check reports it."""
        is_late = failure.cause == Cause.STALLED and FRESHNESS in self.checks
        return not self.checks or failure.check in self.checks or is_late

    def _takes_table(self, ref: TableRef, now: datetime) -> bool:
        """A mute of the current period's shard covers its family, until that period ends."""
        names = filter(None, (ref.table, current_shard(ref, now)))
        return any(self.pattern.matches(ref._replace(table=name)) for name in names)

    def to_json(self) -> dict[str, Any]:
        return {
            "pattern": self.pattern.text,
            **({"from": self.begins.isoformat(timespec="seconds")} if self.begins else {}),
            "until": self.until.isoformat(timespec="seconds"),
            **({"only": list(self.checks)} if self.checks else {}),
            "reason": self.reason,
            "by": self.actor,
        }


@dataclass(frozen=True)
class MuteDetail:
    """What a mute's event holds in its `detail`."""

    reason: str = ""
    begins: Time | None = None
    checks: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()


def current_shard(ref: TableRef, now: datetime) -> str | None:
    return shard_name(ref.table, period_of(ref.table).number(now)) if is_family(ref.table) else None


def maintenance_mutes(policy: Policy, now: datetime) -> Iterator[Mute]:
    """Those that are in force."""
    calendar, today = policy.calendar, policy.calendar.day_of(now)
    for window in policy.maintenance:
        begins, until = window.span_on(today, calendar)
        if calendar.counts(today, window.days) and begins <= now < until:
            for pattern in window.tables:
                yield Mute(pattern, until, "maintenance", _BY_THE_POLICY, begins)
