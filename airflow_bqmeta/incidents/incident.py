"""An incident: one check failing on one table, and what each address has heard of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from airflow_bqmeta.incidents.addresses import account_of
from airflow_bqmeta.incidents.events import CLOCK_SKEW, Event, Time, from_detail
from airflow_bqmeta.model.findings import (
    EXPIRY,
    HISTORY,
    LOAD,
    SCHEMA,
    VIEW_CHECK,
    Cause,
    Finding,
    Status,
)
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.row_values import mask_values

Key = tuple[TableRef, str]  # the table and the check

WATCHDOG = "watchdog"  # the check on the monitor itself
NOTICES = (EXPIRY, HISTORY, SCHEMA)  # tell of a past or coming change, and end with no recovery
SAID_ONCE = (HISTORY, SCHEMA, VIEW_CHECK)  # no reminder follows
FLAP_WINDOW = timedelta(hours=24)
FLAPS_TO_HOLD = 2  # so a first relapse is told at once
HOLD = timedelta(hours=3)
LONGEST_MESSAGE = 1_000
MOST_MISSED = 5
NOW, DAILY, NEVER = "now", "daily", "never"  # the values of `notify`
_FAILED_JOB = re.compile(r"(.*? failed .*? after [^:]*: )(.*?)( \(https?://\S+\))?", re.DOTALL)


class Ending(StrEnum):
    RECOVERED = "recovered"
    NEW_LEVEL = "new_level"  # the change is now taken as normal
    NOT_REPAIRED = "not_repaired"  # it loads as usual again, or its damage is two weeks old
    RULE_CHANGED = "rule_changed"  # it passes another limit than the one that it failed
    READABLE = "readable"  # what could not be checked now can be
    RETIRED = "retired"  # the check no longer applies
    LAPSED = "lapsed"  # a notice has ended; this is sent only to whoever missed the notice
    SUPERSEDED = "superseded"  # another incident continues the fault; only a pager is told


class Basis(NamedTuple):
    """Fingerprints of what a policy says of one check on one table."""

    limits: str
    telling: str = ""  # how severe a failure is, and when and where it is told


@dataclass(frozen=True, slots=True)
class Incident:
    """Stored whole in each of its events, so these names are part of the format."""

    ref: TableRef
    check: str
    status: Status
    severity: str
    message: str
    opened_at: Time
    seen_at: Time  # when the status and the message were true
    cause: str | None = None
    observed: dict[str, Any] | None = None
    expected: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    can_accept: bool = False
    upstream: str | None = None  # the source that explained it, also once that has been mended
    owner: str | None = None
    channel: str | None = None
    runbook: str | None = None
    notify: str = NOW
    sources: tuple[str, ...] = ()  # of the runners that have judged it; format 1 lists none
    basis: Basis | None = None
    first_check: str | None = None  # where it began under another check
    flaps: tuple[Time, ...] = ()  # when the incidents just before this one ended
    was_muted: bool = False

    # From its last run without a mute. Anything worse than these is news.
    gravity: int = 0  # the worst that it has been
    told_gravity: int | None = None  # as the last message gave it, if that was less
    worst_cause: str | None = None  # since the last message
    faults: tuple[str, ...] = ()

    # By address.
    owed: tuple[str, ...] = ()  # those that are due its news, and may not have had it
    news_at: Time | None = None  # when that news came, or the ending
    missed: dict[str, tuple[str, ...]] = field(default_factory=dict)  # earlier news, still owed
    told: dict[str, Time] = field(default_factory=dict)  # who knows it as open, and when told
    posts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # a bot's messages about it
    closed: tuple[str, ...] = ()  # those that have had its ending
    heard_at: Time | None = None  # when the last message on this table and check was sent

    resolved_at: Time | None = None
    ending: Ending | None = None
    ending_message: str | None = None

    @classmethod
    def of(cls, finding: Finding, now: datetime) -> Incident:
        new = cls(finding.ref, finding.check, finding.status, finding.severity, "", now, now)
        return replace(new.seeing(finding), gravity=gravity_of(finding), news_at=now)

    @classmethod
    def stored_in(cls, event: Event) -> Incident:
        """Raises ValueError. Format 1 stored a job's error as it came, with a row's values."""
        incident = from_detail(cls, event.detail)
        if incident.check != LOAD or not (parts := _FAILED_JOB.fullmatch(incident.message)):
            return incident
        words, error, link = parts.groups("")
        return replace(incident, message=f"{words}{mask_values(error)}{link}")

    @property
    def key(self) -> Key:
        return self.ref, self.check

    @property
    def table(self) -> str:
        return str(self.ref)

    @property
    def began_under(self) -> str:
        """The check that first reported it. Its page and its first message are under that name."""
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
    def addresses(self) -> set[str]:
        """The addresses that may think it is open, and so must be told of its end."""
        return {*self.owed, *self.told}

    def is_held(self, now: datetime) -> bool:
        """A flapping table's relapse waits until it lasts, or for a day since the last message."""
        return (
            len(self.flaps) >= FLAPS_TO_HOLD
            and now - self.opened_at < HOLD
            and self.heard_at is not None
            and now - self.heard_at < FLAP_WINDOW
        )

    @property
    def last_upstream(self) -> str | None:
        """Format 1 has it only in the context."""
        return self.upstream or (self.context or {}).get("upstream")

    def seeing(self, finding: Finding) -> Incident:
        shown = finding.to_json()
        is_same_fault = finding.cause in (None, self.cause)
        upstream = (finding.context or {}).get("upstream")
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
            can_accept=finding.can_accept,
            upstream=upstream or (self.last_upstream if is_same_fault else None),
            owner=finding.owner,
            channel=finding.channel,
            runbook=finding.runbook,
        )

    def is_news_to(self, address: str) -> bool:
        return address in self.owed or address not in self.told

    def missed_by(self, address: str) -> tuple[str, ...]:
        """When a rule changes its channel, the new one gets what the old one has missed."""
        alike = (own for a, own in self.missed.items() if account_of(a) == account_of(address))
        return self.missed.get(address) or (() if address in self.told else next(alike, ()))

    def missed_with_message(self) -> dict[str, tuple[str, ...]]:
        """For when its message is about to be replaced, while some have not had it."""
        return self.missed | {
            address: tuple(dict.fromkeys((*self.missed.get(address, ()), self.message)))[
                -MOST_MISSED:
            ]
            for address in self.owed
        }

    def only_for(self, addresses: set[str]) -> Incident:
        """Forgets what any other address has heard, or is owed."""
        return replace(
            self,
            owed=tuple(address for address in self.owed if address in addresses),
            told={a: at for a, at in self.told.items() if a in addresses},
            missed={a: own for a, own in self.missed.items() if a in addresses},
            posts={a: own for a, own in self.posts.items() if a in addresses},
        )

    def delivered(self, address: str, now: datetime, post: str | None = None) -> Incident:
        """The address now knows it is open. Of a bot's messages, the first and last are kept."""
        posts = self.posts.get(address, ())
        posts = (*posts[:1], post) if post else posts
        rest = self.only_for(self.addresses - {address})
        gravity = gravity_of(self.last_finding())
        is_milder = self.status is Status.FAIL and gravity < self.gravity
        return replace(
            rest,
            told_gravity=gravity if is_milder else self.told_gravity,
            worst_cause=self.cause,
            told=rest.told | {address: now},
            posts=rest.posts | ({address: posts} if posts else {}),
            heard_at=now,
        )

    def closed_at(self, address: str, now: datetime) -> Incident:
        rest = self.only_for(self.addresses - {address})
        return replace(rest, closed=tuple(sorted({*self.closed, address})), heard_at=now)

    def not_after(self, now: datetime) -> Incident:
        """Caps its times at `now`, since a clock that was ahead would delay its reminders."""

        def capped(at: datetime) -> datetime:
            return now if at > now + CLOCK_SKEW else at

        return replace(
            self,
            opened_at=capped(self.opened_at),
            seen_at=capped(self.seen_at),
            news_at=self.news_at and capped(self.news_at),
            heard_at=self.heard_at and capped(self.heard_at),
            resolved_at=self.resolved_at and capped(self.resolved_at),
            flaps=tuple(at for at in self.flaps if capped(at) == at),
            told={address: capped(at) for address, at in self.told.items()},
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
            cause=next((cause for cause in Cause if cause == self.cause), None),
            context=self.context,
            owner=self.owner,
            channel=self.channel,
            runbook=self.runbook,
            can_accept=self.can_accept,
        )


def gravity_of(finding: Finding) -> int:
    return 2 * (finding.status is Status.FAIL) + (finding.severity == "error")
