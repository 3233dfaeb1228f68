"""The alert state: what one runner knows of its policy's incidents. Each change gives its event."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from airflow_bqmeta.incidents.events import (
    COVERAGE,
    Event,
    EventKind,
    subject_of,
    to_detail,
)
from airflow_bqmeta.incidents.incident import FLAP_WINDOW, Basis, Incident, Key
from airflow_bqmeta.incidents.mutes import (
    Mute,
    MuteDetail,
    Silenceable,
    current_shard,
    maintenance_mutes,
)
from airflow_bqmeta.incidents.posts import POST_KEPT, Post
from airflow_bqmeta.incidents.runner import (
    RUNNER_KEPT,
    Runner,
    basis_of,
    policy_fingerprint,
)
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import MICROSECOND
from airflow_bqmeta.policy.patterns import PatternIndex
from airflow_bqmeta.policy.policy import Policy

_STILL_JUDGED = timedelta(days=3)


@dataclass
class AlertState:
    now: datetime  # in UTC, where a difference of times is elapsed time
    policy: Policy
    source: str = ""  # this runner's
    remembered: dict[Key, Incident] = field(default_factory=dict)  # open, or lately ended
    # By subject: the incidents of other runners, whose policies demand something else.
    others: dict[str, Incident] = field(default_factory=dict)
    mutes: list[Mute] = field(default_factory=list)  # in force, or yet to begin
    accepted: dict[TableRef, list[int]] = field(default_factory=dict)  # epoch seconds
    introduced: dict[str, datetime] = field(default_factory=dict)  # who has had the first summary
    runners: dict[str, Runner] = field(default_factory=dict)  # by subject
    posts: dict[str, Post] = field(default_factory=dict)
    latest: dict[str, datetime] = field(default_factory=dict)  # each subject's last event
    unreadable: list[str] = field(default_factory=list)  # rows, in words
    error: str | None = None  # why `events` could not be read; the state is then empty
    _subjects: dict[Key, str] = field(default_factory=dict)
    _bases: dict[Key, Basis] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.mutes += maintenance_mutes(self.policy, self.now)

    @property
    def incidents(self) -> list[Incident]:
        """The open ones, oldest first."""
        still_open = (incident for incident in self.remembered.values() if incident.is_open)
        return sorted(still_open, key=lambda incident: (incident.opened_at, incident.key))

    @property
    def all_incidents(self) -> list[Incident]:
        """Also those that other runners have open in this policy's projects, and still judge."""
        judged = (i for i in self.others.values() if self.now - i.seen_at < _STILL_JUDGED)
        every = [*judged, *self.incidents]
        return [i for i in every if i.is_open and not self.policy.is_foreign(i.ref)]

    def mute_for(self, failure: Silenceable) -> Mute | None:
        """Of those that silence it, the one that ends last."""
        near = self._mute_index.candidates(failure.ref, current_shard(failure.ref, self.now))
        found = (mute for mute in near if mute.silences(failure, self.now, self.policy))
        return max(found, key=lambda mute: mute.until, default=None)

    @cached_property
    def _mute_index(self) -> PatternIndex[Mute]:
        """It is built at first use, so `mutes` must be complete by then."""
        return PatternIndex((mute.pattern, mute) for mute in self.mutes)

    def unmuted(self, findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self.mute_for(finding)]

    def namesakes(self) -> tuple[str, ...]:
        """The sources of other policies with this name and a project in common.

        Empty where this policy has made no run, as when someone mutes with `--project`.
        """
        runners, policy = self.runners.values(), policy_fingerprint(self.policy)
        own = {r.source for r in runners if r.source == self.source or r.policy == policy}
        near = {r.source for r in runners if not set(r.projects).isdisjoint(self.policy.projects)}
        return tuple(sorted(near - own)) if own else ()

    def has_other_basis(self, incident: Incident) -> bool:
        return incident.basis not in (None, self.basis(incident.key))

    def has_other_limits(self, incident: Incident) -> bool:
        return bool(incident.basis and incident.basis.limits != self.basis(incident.key).limits)

    def basis(self, key: Key) -> Basis:
        if key not in self._bases:
            self._bases[key] = basis_of(self.policy, *key)
        return self._bases[key]

    def leave(self, incident: Incident) -> Event:
        """Stores it for other runners. What this one next records of its table is a new subject."""
        event = self.record(EventKind.UPDATED, incident)
        self.others[self._subjects.pop(incident.key)] = self.remembered.pop(incident.key)
        return event

    def adopt(self, subject: str) -> None:
        incident = self.others.pop(subject)
        self.remembered[incident.key], self._subjects[incident.key] = incident, subject

    def record(self, kind: EventKind, incident: Incident) -> Event:
        """An ending is kept for as long as an address is owed it."""
        self.remembered[incident.key] = incident
        names = [incident.table, incident.check]
        while (subject := subject_of("incident", *names)) in self.others:
            names.append(self.source)
        is_settled = not (incident.is_open or incident.addresses)
        return self._event(
            kind,
            self._subjects.setdefault(incident.key, subject),
            incident.table,
            check=incident.check,
            expires_at=self.now + FLAP_WINDOW if is_settled else None,
            detail=to_detail(incident),
        )

    def introduce(self, address: str) -> Event:
        self.introduced[address] = self.now
        return self._event(EventKind.NOTIFIED, COVERAGE + address, "*")

    def forget_introduction(self, address: str) -> Event:
        del self.introduced[address]
        return self._event(EventKind.NOTIFIED, COVERAGE + address, "*", expires_at=self.now)

    def ran(self, subject: str, runner: Runner) -> Event:
        self.runners[subject] = runner
        expires, detail = self.now + RUNNER_KEPT, to_detail(runner)
        return self._event(EventKind.RAN, subject, "*", expires_at=expires, detail=detail)

    def posted(self, post: Post) -> Event:
        self.posts[post.id] = post
        return self._event(
            EventKind.POSTED,
            subject_of("post", post.id),
            "*",
            expires_at=self.now if post.is_done else self.now + POST_KEPT,
            detail=to_detail(replace(post, blocks=()) if post.is_done else post),
        )

    def mute(self, mute: Mute) -> Event:
        detail = MuteDetail(mute.reason, mute.begins, mute.checks, mute.projects, mute.spares)
        which = replace(detail, reason="")
        return self._event(
            EventKind.MUTED,
            subject_of("mute", mute.pattern.text, str(to_detail(which))),
            mute.pattern.text,
            expires_at=mute.until,
            actor=mute.actor,
            detail=to_detail(detail),
        )

    def unmute(
        self, mutes: Sequence[Mute], actor: str | None, reason: str | None = None
    ) -> list[Event]:
        rest = {"expires_at": self.now, "actor": actor, "detail": reason and {"reason": reason}}
        return [self._event(EventKind.UNMUTED, m.subject, m.pattern.text, **rest) for m in mutes]

    def accept(self, ref: TableRef, reason: str | None, actor: str) -> Event:
        subject = subject_of("accept", str(ref), self.now.isoformat())
        return self._event(
            EventKind.ACCEPTED, subject, str(ref), actor=actor, detail={"reason": reason}
        )

    def _event(self, kind: EventKind, subject_id: str, target: str, **rest: Any) -> Event:
        """Stamped after the subject's last event, even by a clock that stands still or lags."""
        at = max(self.now, self.latest.get(subject_id, self.now - MICROSECOND) + MICROSECOND)
        self.latest[subject_id] = at
        return Event(at, kind, subject_id, target, **rest)
