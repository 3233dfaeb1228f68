"""The alert state: a policy's incidents, mutes and accepts. Each change gives its event."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from airflow_bqmeta.incidents.daily import DAILY_RUN_KEPT, DailyRun
from airflow_bqmeta.incidents.events import COVERAGE, Event, EventKind, subject_of, to_detail
from airflow_bqmeta.incidents.incident import FLAP_WINDOW, Decision, Incident, Key
from airflow_bqmeta.incidents.mutes import (
    Mute,
    MuteDetail,
    current_shard,
    maintenance_mutes,
)
from airflow_bqmeta.incidents.posts import POST_KEPT, Post
from airflow_bqmeta.incidents.rules import Rule, rule_of
from airflow_bqmeta.model.findings import CHECK_NAMES, Finding, Harm
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import MICROSECOND, to_seconds
from airflow_bqmeta.policy.patterns import PatternIndex
from airflow_bqmeta.policy.policy import Policy


def subject_of_incident(key: Key) -> str:
    return subject_of("incident", str(key[0]), key[1])


@dataclass
class AlertState:
    now: datetime  # in UTC, where a difference of times is elapsed time
    policy: Policy
    remembered: dict[Key, Incident] = field(default_factory=dict)  # open, or lately ended
    mutes: list[Mute] = field(default_factory=list)  # in force, or yet to begin
    accepted: dict[TableRef, list[int]] = field(default_factory=dict)  # epoch seconds
    acceptances: dict[TableRef, Decision] = field(default_factory=dict)  # the latest of each
    introduced: dict[str, datetime] = field(default_factory=dict)  # who has had the first summary
    daily_runs: dict[str, DailyRun] = field(default_factory=dict)  # by subject
    posts: dict[str, Post] = field(default_factory=dict)
    latest: dict[str, datetime] = field(default_factory=dict)  # each subject's last event
    strays: dict[str, Key] = field(default_factory=dict)  # incidents under a subject not their own
    unreadable: list[str] = field(default_factory=list)  # rows, in words
    error: str | None = None  # why `events` could not be read; the state is then empty
    _rules: dict[Key, Rule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.mutes += maintenance_mutes(self.policy, self.now)

    @property
    def incidents(self) -> list[Incident]:
        """The open ones, oldest first."""
        still_open = (incident for incident in self.remembered.values() if incident.is_open)
        return sorted(still_open, key=lambda incident: (incident.opened_at, incident.key))

    @property
    def watched(self) -> int:
        """The number of tables, by the latest runs. Tasks may share a policy's projects."""
        runs = sorted(self.daily_runs.values(), key=lambda run: run.daily_at)
        latest = {run.projects: run.watched for run in runs if run.watched}
        parts = (n for own, n in latest.items() if set(own) <= set(self.policy.projects))
        return latest.get(self.policy.projects) or sum(parts)

    def mute_for(self, failure: Finding | Incident) -> Mute | None:
        """Its own, or else that of the source which explains it and is at least as grave."""
        if not self.mutes:
            return None
        incident = self.remembered.get((failure.ref, failure.check))
        was_explained = incident and incident.is_open and incident.cause == failure.cause
        upstream = failure.upstream or (incident.upstream if incident and was_explained else None)
        if (own := self._own_mute(failure)) or not upstream:
            return own
        finding = failure if isinstance(failure, Finding) else failure.last_finding()
        ref = TableRef.parse(upstream)
        for source in filter(None, (self.remembered.get((ref, check)) for check in CHECK_NAMES)):
            harm = max(source.last_finding().harm, Harm.LATE_OR_SHORT)
            if finding.harm <= harm and (mute := self._own_mute(source)):
                return mute
        return None

    def _own_mute(self, failure: Finding | Incident) -> Mute | None:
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

    def acceptance_of(self, incident: Incident) -> Decision | None:
        times = self.accepted.get(incident.ref, [0])
        return (
            self.acceptances[incident.ref] if times[-1] >= to_seconds(incident.opened_at) else None
        )

    def rule(self, key: Key) -> Rule:
        if key not in self._rules:
            self._rules[key] = rule_of(self.policy, *key)
        return self._rules[key]

    def has_rule_of(self, incident: Incident) -> bool:
        """Whether this policy demands what the incident has failed."""
        return not incident.rules or self.rule(incident.key).id in incident.rules

    def record(self, kind: EventKind, incident: Incident) -> Event:
        """An ending is kept for as long as an address is owed it."""
        self.remembered[incident.key] = incident
        is_settled = not (incident.is_open or incident.addresses)
        return self._event(
            kind,
            subject_of_incident(incident.key),
            incident.table,
            check=incident.check,
            expires_at=self.now + FLAP_WINDOW if is_settled else None,
            detail=to_detail(incident),
        )

    def forget_strays(self) -> list[Event]:
        strays, self.strays = self.strays, {}
        return [self._event(EventKind.UPDATED, own, "*", expires_at=self.now) for own in strays]

    def introduce(self, address: str) -> Event:
        self.introduced[address] = self.now
        return self._event(EventKind.NOTIFIED, COVERAGE + address, "*")

    def forget_introduction(self, address: str) -> Event:
        del self.introduced[address]
        return self._event(EventKind.NOTIFIED, COVERAGE + address, "*", expires_at=self.now)

    def ran(self, subject: str, run: DailyRun) -> Event:
        self.daily_runs[subject] = run
        expires, detail = self.now + DAILY_RUN_KEPT, to_detail(run)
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
        detail = MuteDetail(mute.reason, mute.begins, mute.checks, mute.projects)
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
