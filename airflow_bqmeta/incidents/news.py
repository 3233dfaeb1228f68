"""What each address is due to hear in this run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.incidents.addresses import (
    PAGER,
    Addressee,
    account_of,
    channel_of,
    kind_of,
    reaches,
)
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.evidence import Evidence
from airflow_bqmeta.incidents.incident import (
    DAILY,
    NEVER,
    NOTICES,
    NOW,
    SAID_ONCE,
    WATCHDOG,
    Ending,
    Incident,
)
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.incidents.runner import last_summary_time
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import Finding, RunResult
from airflow_bqmeta.model.names import TableRef


class IncidentUpdate(NamedTuple):
    incident: Incident
    finding: Finding  # this run's, or else the last one that was stored
    is_current: bool
    still_failing: tuple[str, ...] = ()  # of an ending: the table's other checks


@dataclass
class Digest:
    """One message's content."""

    address: str
    channel: str | None = None  # None for the destination's own
    opened: list[IncidentUpdate] = field(default_factory=list)  # also a notice that is told late
    reminders: list[IncidentUpdate] = field(default_factory=list)
    ended: list[IncidentUpdate] = field(default_factory=list)
    coverage: RunResult | None = None  # on the first run
    thread: str | None = None  # the post under which a bot tells these endings
    is_former: bool = False  # no rule names its channel any more, so that may be gone

    @property
    def updates(self) -> list[IncidentUpdate]:
        return [*self.opened, *self.reminders, *self.ended]

    @property
    def is_daily(self) -> bool:
        return bool(self.reminders) or any(u.incident.notify == DAILY for u in self.updates)

    def mark_delivered(self, state: AlertState, posts: Sequence[Post]) -> list[Event]:
        """`posts` are the message that a bot has sent, or those that it has updated."""
        events = [state.posted(post) for post in posts]
        sent = next((post.id for post in posts if not post.ended), None)
        ended = {update.incident.key for update in self.ended}
        for incident in (state.remembered[update.incident.key] for update in self.updates):
            if incident.is_open and incident.key not in ended:
                incident = incident.delivered(self.address, state.now, sent)
            else:
                incident = incident.closed_at(self.address, state.now)
            events.append(state.record(EventKind.NOTIFIED, incident))
        return [*events, state.introduce(self.address)] if self.coverage else events


class News:
    def __init__(self, state: AlertState, evidence: Evidence, daily_at: datetime) -> None:
        """`daily_at` is the time of the latest run that had a daily message to send."""
        self._state, self._evidence, self._daily_at = state, evidence, daily_at
        self._summary_time = last_summary_time(state.policy, state.now)
        self._failing: dict[TableRef, list[str]] = defaultdict(list)
        for incident in state.incidents:
            is_sure = incident.is_error or incident.notify == NOW
            if incident.has_failed and is_sure and incident.check not in NOTICES:
                self._failing[incident.ref].append(incident.check)

    def digests(self, destination: Addressee, *, introduce: bool) -> list[Digest]:
        """One for each of its addresses that has news, its own first and former ones last."""
        own = destination.address(None)
        found, in_use = {own: Digest(own)}, {own}
        for update in self._updates():
            channel = self._channel(update.incident)
            here = destination.address(channel)
            in_use.add(here)
            self._sort_in(found.setdefault(here, Digest(here, channel)), update)
            for former in () if update.incident.is_open else sorted(update.incident.addresses):
                if former != here and reaches(destination, former):
                    digest = found.setdefault(former, Digest(former, channel_of(former)))
                    digest.ended += [update] if self._is_due(update.incident) else []
        if introduce and own not in self._state.introduced and kind_of(own) != PAGER:
            found[own].coverage = self._evidence.result
        for address in found.keys() - in_use:
            found[address].is_former = True
        due = (digest for digest in found.values() if digest.updates or digest.coverage)
        return sorted(due, key=lambda digest: (digest.is_former, digest.channel or ""))

    def _sort_in(self, digest: Digest, update: IncidentUpdate) -> None:
        incident, address = update.incident, digest.address
        is_pager = kind_of(address) == PAGER
        if not incident.is_open:
            if self._is_owed_ending(incident, address) and self._is_due(incident):
                is_late_notice = incident.ending is Ending.LAPSED and not is_pager
                (digest.opened if is_late_notice else digest.ended).append(update)
        elif is_pager and not incident.is_error:
            digest.ended += [update] if address in incident.addresses else []
        elif incident.notify == NEVER or self._state.mute_for(incident):
            return
        elif address in incident.owed:
            digest.opened += [update] if self._is_due(incident) else []
        elif address in incident.told and not is_pager and self._needs_reminder(update, address):
            digest.reminders.append(update)

    def _is_due(self, incident: Incident) -> bool:
        return incident.notify != DAILY or (incident.news_at or self._daily_at) <= self._daily_at

    def _is_owed_ending(self, incident: Incident, address: str) -> bool:
        """The address that is owed it may have been replaced, so a similar address gets it."""
        if address in incident.addresses or self._state.policy.is_foreign(incident.ref):
            return address in incident.addresses
        return any(
            group(address) in map(group, incident.addresses)
            and group(address) not in map(group, incident.closed)
            for group in (account_of, kind_of)
        )

    def _needs_reminder(self, update: IncidentUpdate, address: str) -> bool:
        """There is none for a check that this run left out, or for a change of schema."""
        incident = update.incident
        is_said = incident.check in SAID_ONCE and incident.has_failed
        is_asked = update.is_current or self._evidence.asked(incident.check)
        return incident.told[address] < self._summary_time and is_asked and not is_said

    def _channel(self, incident: Incident) -> str | None:
        """As the rules have it now. An open incident takes it from each of its findings."""
        finding, policy = self._evidence.findings.get(incident.key), self._state.policy
        if incident.is_open or policy.is_foreign(incident.ref):
            return incident.channel
        return finding.channel if finding else policy.settings(incident.ref).channel

    def _updates(self) -> Iterator[IncidentUpdate]:
        is_watchdog = self._evidence.asked(WATCHDOG)
        for incident in self._state.remembered.values():
            is_foreign = incident.is_open and self._state.policy.is_foreign(incident.ref)
            if is_foreign or not incident.addresses or (incident.check == WATCHDOG) != is_watchdog:
                continue
            finding = self._evidence.findings.get(incident.key)
            if finding and finding.is_problem:
                yield IncidentUpdate(incident, finding, True)
            else:
                others = () if incident.is_open else tuple(self._failing.get(incident.ref, ()))
                yield IncidentUpdate(incident, incident.last_finding(), False, others)


def has_been_told(state: AlertState, finding: Finding, destination: Addressee | None) -> bool:
    """With no destination, any one will do.

    News that waits on purpose counts as told: a held relapse, and what `notify` keeps back.
    """
    incident = state.remembered.get((finding.ref, finding.check))
    if incident is None or not incident.is_open:
        return False
    told = incident.told.keys() - incident.owed
    if destination is None:
        return bool(told) or incident.is_held(state.now)
    address = destination.address(finding.channel)
    is_spared = kind_of(address) == PAGER and not incident.is_error
    is_held = incident.is_held(state.now) and address not in incident.owed
    return address in told or incident.notify != NOW or is_spared or is_held
