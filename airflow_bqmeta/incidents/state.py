"""The `events` table's meaning: each event holds all of its subject, so the latest one wins."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from airflow_bqmeta.incidents.incident import FLAP_WINDOW, Incident, Key
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.jobs import LOAD
from airflow_bqmeta.model.names import OWN_TABLES, TableRef
from airflow_bqmeta.model.row_values import mask_values
from airflow_bqmeta.model.shards import is_family, period_of, shard_name
from airflow_bqmeta.model.time import MICROSECOND, to_seconds
from airflow_bqmeta.policy.patterns import Pattern

MEMORY = timedelta(days=400)  # a run reads no older event
LONGEST_MUTE = timedelta(days=366)
UNSENT_ENDINGS_KEPT = timedelta(days=30)
_COVERAGE = "coverage:"
_FAILED_JOB = re.compile(r"(.*? failed .*? after [^:]*: )(.*?)( \(https?://\S+\))?", re.DOTALL)


class EventKind(StrEnum):
    OPENED = "opened"
    NOTIFIED = "notified"
    RESOLVED = "resolved"
    MUTED = "muted"
    UNMUTED = "unmuted"
    ACCEPTED = "accepted"


class Event(NamedTuple):
    at: datetime
    kind: str
    subject_id: str
    target: str
    check: str | None = None
    expires_at: datetime | None = None  # from then on, the subject can be forgotten
    actor: str | None = None
    detail: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Mute:
    pattern: Pattern
    until: datetime
    reason: str
    actor: str | None
    at: datetime

    def covers(self, ref: TableRef) -> bool:
        with suppress(InputError):  # a stored regex that is too slow must not stop every run
            return self.pattern.matches(ref)
        return False

    def to_json(self) -> dict[str, Any]:
        return {
            "pattern": self.pattern.text,
            "until": self.until.isoformat(timespec="seconds"),
            "reason": self.reason,
            "by": self.actor,
        }


@dataclass
class AlertState:
    """One policy's incidents, mutes and accepted levels, and the events that would change them."""

    now: datetime  # in UTC, where a difference of times is elapsed time
    remembered: dict[Key, Incident] = field(default_factory=dict)  # open, or lately ended
    mutes: list[Mute] = field(default_factory=list)  # in force
    accepted: dict[TableRef, list[int]] = field(default_factory=dict)  # epoch seconds
    introduced: dict[str, datetime] = field(default_factory=dict)  # who has had the first summary
    history: TableRef | None = None  # our own dataset
    error: str | None = None  # why `events` could not be read; the state is then empty
    _latest: dict[str, datetime] = field(default_factory=dict)

    @property
    def incidents(self) -> list[Incident]:
        """The open ones, oldest first."""
        still_open = (incident for incident in self.remembered.values() if incident.is_open)
        return sorted(still_open, key=lambda incident: (incident.opened_at, incident.key))

    def mute_for(self, ref: TableRef) -> Mute | None:
        """Of those that cover a table, the one that ends last."""
        covering = (mute for mute in self.mutes if self.silences(mute, ref))
        return max(covering, key=lambda mute: mute.until, default=None)

    def silences(self, mute: Mute, ref: TableRef) -> bool:
        """Muting every table must not let the monitor itself die unheard."""
        is_own = ref.table in OWN_TABLES and TableRef(*ref[:2]) == self.history
        covers = mute.covers(ref) or (is_family(ref.table) and mute.covers(self._shard_now(ref)))
        return covers and (not is_own or mute.pattern.literal_dataset is not None)

    def _shard_now(self, family: TableRef) -> TableRef:
        """A mute of the current period's shard is its family's, until that period ends."""
        number = period_of(family.table).number(self.now)
        return family._replace(table=shard_name(family.table, number))

    def unmuted(self, findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self.mute_for(finding.ref)]

    def load(self, latest: Iterable[Event]) -> None:
        """Take each subject's latest event. One that makes no sense counts as not written."""
        for event in latest:
            self._latest[event.subject_id] = event.at
            if event.expires_at is None or event.expires_at > self.now:
                with suppress(ValueError, LookupError, TypeError):
                    self._take(event, event.detail or {})
        self.mutes.sort(key=lambda mute: (mute.until, mute.pattern.text))

    def _take(self, event: Event, detail: Mapping[str, Any]) -> None:
        if event.subject_id.startswith(_COVERAGE):
            self.introduced[event.subject_id.removeprefix(_COVERAGE)] = event.at
        elif event.kind in (EventKind.OPENED, EventKind.NOTIFIED, EventKind.RESOLVED):
            incident = _incidents().validate_python(_without_nulls(detail))
            self.remembered[incident.key] = _without_row_values(incident)
        elif event.kind == EventKind.MUTED and event.expires_at:
            pattern, reason = Pattern(event.target), str(detail.get("reason", ""))
            self.mutes.append(Mute(pattern, event.expires_at, reason, event.actor, event.at))
        elif event.kind == EventKind.ACCEPTED:
            times = self.accepted.setdefault(TableRef.parse(event.target), [])
            times[:] = sorted([*times, to_seconds(event.at)])

    def record(self, kind: EventKind, incident: Incident) -> Event:
        self.remembered[incident.key] = incident
        kept = UNSENT_ENDINGS_KEPT if incident.destinations else FLAP_WINDOW
        return self._event(
            kind,
            _subject("incident", incident.table, incident.check),
            incident.table,
            check=incident.check,
            expires_at=incident.resolved_at and incident.resolved_at + kept,
            detail=_incidents().dump_python(incident, mode="json", exclude_defaults=True),
        )

    def introduce(self, destination: str) -> Event:
        self.introduced[destination] = self.now
        return self._event(EventKind.NOTIFIED, _COVERAGE + destination, "*")

    def mute(self, pattern: str, span: timedelta, reason: str, actor: str) -> Event:
        if span > LONGEST_MUTE:
            raise InputError(
                "A mute lasts a year at most. To stop watching a table for good, "
                "add it to `exclude` in the policy."
            )
        return self._event(
            EventKind.MUTED,
            _subject("mute", pattern),
            pattern,
            expires_at=self.now + span,
            actor=actor,
            detail={"reason": reason},
        )

    def unmute(self, pattern: str, actor: str) -> Event:
        subject = _subject("mute", pattern)
        return self._event(EventKind.UNMUTED, subject, pattern, expires_at=self.now, actor=actor)

    def accept(self, ref: TableRef, reason: str | None, actor: str) -> Event:
        subject = _subject("accept", str(ref), self.now.isoformat())
        return self._event(
            EventKind.ACCEPTED, subject, str(ref), actor=actor, detail={"reason": reason}
        )

    def _event(self, kind: EventKind, subject_id: str, target: str, **rest: Any) -> Event:
        """Stamped after the subject's last event, even by a clock that stands still or lags."""
        at = max(self.now, self._latest.get(subject_id, self.now - MICROSECOND) + MICROSECOND)
        self._latest[subject_id] = at
        return Event(at, kind, subject_id, target, **rest)


def _without_nulls(detail: Mapping[str, Any]) -> dict[str, Any]:
    present = ((key, value) for key, value in detail.items() if value is not None)
    return {k: _without_nulls(v) if isinstance(v, dict) else v for k, v in present}


def _without_row_values(incident: Incident) -> Incident:
    """An earlier release stored a job's error as it came."""
    if incident.check != LOAD or not (parts := _FAILED_JOB.fullmatch(incident.message)):
        return incident
    words, error, link = parts.groups("")
    return replace(incident, message=f"{words}{mask_values(error)}{link}")


def _subject(kind: str, *names: str) -> str:
    content = "\n".join(names).encode(errors="replace")
    return f"{kind}:{hashlib.sha256(content).hexdigest()[:24]}"


@functools.cache
def _incidents() -> TypeAdapter[Incident]:
    return TypeAdapter(Incident)
