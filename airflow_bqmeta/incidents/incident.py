"""An incident: one check failing on one table."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from airflow_bqmeta.incidents.addresses import account_of
from airflow_bqmeta.incidents.events import CLOCK_SKEW, Time
from airflow_bqmeta.incidents.told import DAILY, NOW, Told, gravity_of
from airflow_bqmeta.model.findings import (
    EXPIRY,
    HISTORY,
    SCHEMA,
    VIEW_CHECK,
    Cause,
    Finding,
    Origin,
    Status,
)
from airflow_bqmeta.model.names import TableRef

Key = tuple[TableRef, str]  # the table and the check

WATCHDOG = "watchdog"  # the check on the monitor itself
NOTICES = (EXPIRY, HISTORY, SCHEMA)  # tell of a past or coming change, and end with no recovery
SAID_ONCE = (HISTORY, SCHEMA, VIEW_CHECK)  # no reminder follows
FLAP_WINDOW = timedelta(hours=24)
FLAPS_TO_HOLD = 2  # so a first relapse is told at once
HOLD = timedelta(hours=3)
LONGEST_MESSAGE = 1_000


class Ending(StrEnum):
    RECOVERED = "recovered"
    NEW_LEVEL = "new_level"  # the change is now taken as normal
    NOT_REPAIRED = "not_repaired"  # it loads as usual again, or its damage is two weeks old
    RULE_CHANGED = "rule_changed"  # it passes another limit than the one that it failed
    READABLE = "readable"  # what could not be checked now can be
    NOT_DUE = "not_due"  # it was late with its loader, and has no schedule of its own
    RETIRED = "retired"  # the check no longer applies
    DROPPED = "dropped"  # the table is no longer there, and is not missed
    LAPSED = "lapsed"  # a notice has ended; this is sent only to whoever missed the notice
    SUPERSEDED = "superseded"  # another incident continues the fault; only a pager is told


class Decision(NamedTuple):
    """Who muted or accepted, and why."""

    by: str = ""
    reason: str = ""

    def in_words(self, verb: str) -> str:
        return f"{verb}{self.by and f' by {self.by}'}{self.reason and f': {self.reason}'}"


@dataclass(frozen=True, slots=True)
class Incident:
    """Stored whole in each of its events, so these names are part of the format."""

    ref: TableRef
    check: str
    status: Status
    severity: str
    message: str
    opened_at: Time
    seen_at: Time  # when its finding, which the fields down to `runbook` hold, was true
    cause: str | None = None
    observed: dict[str, Any] | None = None
    expected: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    faults: tuple[str, ...] = ()
    is_emptied: bool = False
    can_accept: bool = False
    owner: str | None = None
    channel: str | None = None
    runbook: str | None = None

    notify: str = NOW
    gravity: int = 0  # the worst that it has been
    rules: dict[str, tuple[str, ...]] = field(default_factory=dict)  # those that it has failed
    first_check: str | None = None  # where it began under another check
    group: str = ""
    origins: tuple[Origin, ...] = ()  # as they were when it joined its group
    upstream: str | None = None  # the source that explained it, also once that has been mended
    flaps: tuple[Time, ...] = ()  # when the incidents just before this one ended
    heard_at: Time | None = None  # when the last message on this table and check was sent
    told: dict[str, Told] = field(default_factory=dict)  # by address
    muted: Decision | None = None
    accepted: Decision | None = None

    resolved_at: Time | None = None
    ending: Ending | None = None
    ending_message: str | None = None

    @classmethod
    def of(cls, finding: Finding, now: datetime) -> Incident:
        new = cls(finding.ref, finding.check, finding.status, finding.severity, "", now, now)
        return new.seeing(finding)

    @property
    def key(self) -> Key:
        return self.ref, self.check

    @property
    def table(self) -> str:
        return str(self.ref)

    @property
    def began_under(self) -> str:
        """The check that first reported it. Its first message is under that name."""
        return self.first_check or self.check

    @property
    def is_open(self) -> bool:
        return self.resolved_at is None

    @property
    def has_failed(self) -> bool:
        """Whether it has ever failed, and was not only `unknown`."""
        return self.gravity >= 2

    @property
    def is_error(self) -> bool:
        """Whether its severity is `error` now, or it has failed with that severity before."""
        return self.severity == "error" or self.gravity == 3

    @property
    def is_own_work(self) -> bool:
        """Someone did it by hand, and it harms nothing. It is told once, and has no ending."""
        is_by_hand = self.cause == Cause.BY_HAND or (self.cause, self.notify) == (Cause.GONE, DAILY)
        return is_by_hand and not self.is_error

    @property
    def addresses(self) -> list[str]:
        """Those that may think it is open, and so must be told of its end."""
        return [address for address, told in self.told.items() if not told.has_ending]

    def told_to(self, address: str) -> Told:
        return self.told.get(address) or _NOTHING

    def is_held(self, now: datetime) -> bool:
        """A flapping table's relapse waits until it lasts, or for a day since the last message."""
        return (
            len(self.flaps) >= FLAPS_TO_HOLD
            and now - self.opened_at < HOLD
            and self.heard_at is not None
            and now - self.heard_at < FLAP_WINDOW
        )

    def seeing(self, finding: Finding) -> Incident:
        shown = finding.to_json()
        is_same_fault = finding.cause in (None, self.cause)
        return replace(
            self,
            status=finding.status,
            severity=finding.severity,
            message=finding.message[:LONGEST_MESSAGE],
            seen_at=finding.at.astimezone(UTC),
            cause=finding.cause or self.cause,
            observed=shown["observed"] or None,
            expected=shown["expected"] or None,
            context=dict(finding.context) if finding.context else None,
            faults=finding.faults if finding.status is Status.FAIL else self.faults,
            is_emptied=finding.is_emptied,
            can_accept=finding.can_accept,
            owner=finding.owner,
            channel=finding.channel,
            runbook=finding.runbook,
            gravity=max(self.gravity, gravity_of(finding)),
            upstream=finding.upstream or (self.upstream if is_same_fault else None),
        )

    def missed_by(self, address: str) -> tuple[str, ...]:
        """When a rule changes its channel, the new one gets what the old one has missed."""
        own = self.told_to(address)
        alike = (t.missed for a, t in self.told.items() if account_of(a) == account_of(address))
        return own.missed or (() if own.at else next(filter(None, alike), ()))

    def only_for(self, addresses: Collection[str]) -> Incident:
        """Forgets what any other address has heard, or is owed."""
        return replace(self, told={a: told for a, told in self.told.items() if a in addresses})

    def delivered(
        self, address: str, now: datetime, post: str | None = None, key: str | None = None
    ) -> Incident:
        """The address now knows how it stands. That it cannot be checked takes nothing back."""
        before, finding = self.told_to(address), self.last_finding()
        gravity = max(gravity_of(finding), before.gravity * (self.status is not Status.FAIL))
        harm = max(before.harm, int(finding.harm))
        posts = (*before.posts[:1], post) if post else before.posts
        told = Told(now, gravity, self.cause, self.faults, self.notify, harm)
        keys = (*before.keys, key) if key else before.keys
        told = replace(told, posts=posts, keys=tuple(dict.fromkeys(keys)))
        return replace(self, told=self.told | {address: told}, heard_at=now)

    def closed_at(self, address: str, now: datetime) -> Incident:
        return replace(self, told=self.told | {address: Told(has_ending=True)}, heard_at=now)

    def not_after(self, now: datetime) -> Incident:
        """Caps its times at `now`, since a clock that was ahead would delay its reminders."""

        def capped(at: datetime) -> datetime:
            return now if at > now + CLOCK_SKEW else at

        def mended(told: Told) -> Told:
            owed_since = told.owed_since and capped(told.owed_since)
            return replace(told, at=told.at and capped(told.at), owed_since=owed_since)

        return replace(
            self,
            opened_at=capped(self.opened_at),
            seen_at=capped(self.seen_at),
            heard_at=self.heard_at and capped(self.heard_at),
            resolved_at=self.resolved_at and capped(self.resolved_at),
            flaps=tuple(at for at in self.flaps if capped(at) == at),
            told={address: mended(told) for address, told in self.told.items()},
        )

    def last_finding(self) -> Finding:
        """For a run that has no finding of its own on it."""
        return Finding(
            self.ref,
            self.check,
            self.status,
            self.severity,
            self.seen_at,
            self.message,
            self.observed,
            self.expected,
            cause=_CAUSES.get(self.cause or ""),
            context=self.context,
            owner=self.owner,
            channel=self.channel,
            runbook=self.runbook,
            is_emptied=self.is_emptied,
            origins=self.origins,
            can_accept=self.can_accept,
            faults=self.faults,
        )


_NOTHING = Told()
_CAUSES = {cause.value: cause for cause in Cause}
