"""What each address is due to hear in this run. A group is urgent once, and has one ending."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.incidents.addresses import (
    PAGER,
    WEBHOOK,
    Addressee,
    account_of,
    channel_of,
    event_key,
    kind_of,
    reaches,
)
from airflow_bqmeta.incidents.daily import last_summary_time
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.evidence import Evidence
from airflow_bqmeta.incidents.incident import NOTICES, SAID_ONCE, WATCHDOG, Ending, Incident
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.incidents.told import DAILY, NEVER, NOW
from airflow_bqmeta.model.findings import Cause, Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult

Place = tuple[str, str]  # a group and an address


class IncidentUpdate(NamedTuple):
    incident: Incident
    finding: Finding  # this run's, or else the last one that was stored
    is_current: bool
    still_failing: tuple[str, ...] = ()  # of an ending: the table's other checks
    is_urgent: bool = False
    has_waited: bool = False  # for the daily message
    thread: str | None = None  # the bot's post under which it belongs


def by_group(updates: Iterable[IncidentUpdate]) -> dict[str, list[IncidentUpdate]]:
    found: dict[str, list[IncidentUpdate]] = defaultdict(list)
    for update in updates:
        found[update.incident.group].append(update)
    return found


@dataclass
class Digest:
    """One message's content."""

    address: str
    channel: str | None = None  # None for the destination's own
    opened: list[IncidentUpdate] = field(default_factory=list)  # also a warning that is told late
    reminders: list[IncidentUpdate] = field(default_factory=list)
    ended: list[IncidentUpdate] = field(default_factory=list)
    held: list[IncidentUpdate] = field(default_factory=list)  # ended before the rest of its group
    coverage: RunResult | None = None  # on the first run
    thread: str | None = None  # the post under which a bot tells it
    is_former: bool = False  # no rule names its channel any more, so that may be gone
    open_keys: set[str] = field(default_factory=set)  # that a paging service must keep open

    @property
    def updates(self) -> list[IncidentUpdate]:
        return [*self.opened, *self.reminders, *self.ended]

    @property
    def is_daily(self) -> bool:
        """A warning may also end with the errors of its group, at any hour."""
        sooner = {update.incident.group for update in self.ended if not update.has_waited}
        waited = (own for own in self.updates if own.has_waited)
        return bool(self.reminders) or any(own.incident.group not in sooner for own in waited)

    @property
    def is_urgent(self) -> bool:
        return any(update.is_urgent for update in self.opened)

    @property
    def event_key(self) -> str | None:
        """For a paging service, whose messages are each of one group."""
        if kind_of(self.address) != PAGER or not self.opened:
            return None
        harm = max(update.finding.harm for update in self.opened)
        return event_key(self.opened[0].incident.group, harm)

    def by_age(self) -> tuple[list[IncidentUpdate], list[IncidentUpdate]]:
        """What is new, and what is still open. A later member is listed with its group."""
        known = {update.incident.group for update in self.reminders}
        new, later = list[IncidentUpdate](), list[IncidentUpdate]()
        for update in self.opened:
            is_later = update.incident.group in known and update.incident.is_open
            (later if is_later and not update.is_urgent else new).append(update)
        return new, [*self.reminders, *later]

    def mark_delivered(self, state: AlertState, posts: Sequence[Post]) -> list[Event]:
        """`posts` are the message that a bot has sent, or those that it has updated."""
        events = [state.posted(post) for post in posts]
        sent = next((post.id for post in posts if not post.ended), None)
        ended, key = {update.incident.key for update in self.ended}, self.event_key
        for incident in (state.remembered[update.incident.key] for update in self.updates):
            if incident.is_open and incident.key not in ended:
                incident = incident.delivered(self.address, state.now, sent, key)
            else:
                incident = incident.closed_at(self.address, state.now)
            events.append(state.record(EventKind.NOTIFIED, incident))
        return [*events, state.introduce(self.address)] if self.coverage else events


class ToldOfGroups:
    """What each address has been told of each group."""

    def __init__(self, state: AlertState) -> None:
        self._harm: Counter[Place] = Counter()
        self._members: Counter[Place] = Counter()
        self.threads: dict[Place, str] = {}
        for incident in sorted(state.remembered.values(), key=lambda own: own.opened_at):
            for address, told in incident.told.items():
                place = incident.group, address
                self._harm[place] = max(self._harm[place], told.harm)
                self._members[place] += bool(told.at)
                if told.posts:
                    self.threads.setdefault(place, told.posts[0])

    def is_urgent(self, incident: Incident, finding: Finding, address: str) -> bool:
        return finding.harm > self._harm[incident.group, address]

    def has_heard_enough(self, incident: Incident, finding: Finding, address: str) -> bool:
        """Whether its news can wait, since the address knows of its cause from other members."""
        told = incident.told_to(address)
        is_late = finding.cause is Cause.STALLED  # it only gets later
        has_own_news = told.at and not (
            finding.upstream or (is_late and not told.lacks_fault(finding))
        )
        is_known = self._members[incident.group, address] > bool(told.at)
        return is_known and not (has_own_news or self.is_urgent(incident, finding, address))


class News:
    def __init__(self, state: AlertState, evidence: Evidence, daily_at: datetime) -> None:
        """`daily_at` is the time of the latest run that had a daily message to send."""
        self._state, self._evidence, self._daily_at = state, evidence, daily_at
        self._summary_time = last_summary_time(state.policy, state.now)
        self._groups = ToldOfGroups(state)
        self._failing: dict[TableRef, list[str]] = defaultdict(list)
        self._still_open: dict[Place, bool] = {}  # whether any such member is an error
        for incident in (own for own in state.incidents if own.check not in NOTICES):
            if incident.has_failed and (incident.is_error or incident.notify == NOW):
                self._failing[incident.ref].append(incident.check)
            is_heard_of = not self._is_silent(incident) and state.has_rule_of(incident)
            for place in ((incident.group, address) for address in incident.addresses):
                if is_heard_of and (incident.is_error or kind_of(place[1]) != PAGER):
                    self._still_open[place] = self._still_open.get(place) or incident.is_error

    def digests(self, destination: Addressee, *, introduce: bool) -> list[Digest]:
        """One for each of its addresses that has news, its own first and former ones last."""
        own = destination.address(None)
        found, in_use = {own: Digest(own)}, {own}
        for update in self._updates():
            incident, channel = update.incident, self._channel(update.incident)
            here = destination.address(channel)
            in_use.add(here)
            self._sort_in(found.setdefault(here, Digest(here, channel)), update)
            for former in () if incident.is_open else sorted(incident.addresses):
                if former != here and reaches(destination, former):
                    digest = found.setdefault(former, Digest(former, channel_of(former)))
                    digest.ended += [self._ending(update, former)] * self._is_due(incident, former)
        if introduce and own not in self._state.introduced and kind_of(own) != PAGER:
            found[own].coverage = self._evidence.result
        for address in found.keys() - in_use:
            found[address].is_former = True
        due = (digest for digest in found.values() if digest.updates or digest.coverage)
        return sorted(due, key=lambda digest: (digest.is_former, digest.channel or ""))

    def _sort_in(self, digest: Digest, update: IncidentUpdate) -> None:
        incident, address = update.incident, digest.address
        told, is_pager = incident.told_to(address), kind_of(address) == PAGER
        digest.open_keys.update(told.keys * (incident.is_open and incident.is_error))
        if not incident.is_open:
            if self._is_owed_ending(incident, address) and self._is_due(incident, address):
                self._sort_in_ending(digest, update)
        elif is_pager and not incident.is_error:
            digest.ended += [update] * (address in incident.addresses)
        elif self._is_silent(incident):
            return
        elif told.owed_since:
            digest.opened += self._opening(update, address)
        elif told.at and not is_pager and self._needs_reminder(update, told.at):
            digest.reminders.append(update)

    def _opening(self, update: IncidentUpdate, address: str) -> list[IncidentUpdate]:
        """A later member of a group goes in its thread, or else waits. A program gets each one."""
        incident, finding, kind = update.incident, update.finding, kind_of(address)
        is_urgent = self._groups.is_urgent(incident, finding, address)
        is_later = kind != WEBHOOK and self._groups.has_heard_enough(incident, finding, address)
        if kind == PAGER and not is_urgent:
            return []
        thread = self._groups.threads.get((incident.group, address)) if is_later else None
        if thread and incident.notify != DAILY:
            return [update._replace(thread=thread)]
        waits = is_later or incident.notify == DAILY
        is_due = not waits or self._has_waited(incident, address)
        return [update._replace(is_urgent=is_urgent, has_waited=waits)] * is_due

    def _sort_in_ending(self, digest: Digest, update: IncidentUpdate) -> None:
        incident, address = update.incident, digest.address
        told, kind = incident.told_to(address), kind_of(address)
        is_unheard = not told.at and not incident.is_error and incident.ending != Ending.SUPERSEDED
        if kind != PAGER and (incident.ending is Ending.LAPSED or is_unheard):
            digest.opened.append(update._replace(has_waited=incident.notify == DAILY))
            return
        has_error = self._still_open.get((incident.group, address))
        is_held = has_error or (has_error is not None and not incident.is_error)
        is_known = not told.owed_since or self._groups.has_heard_enough(*update[:2], address)
        if is_held and is_known and kind != WEBHOOK:
            digest.held.append(update)
        else:
            digest.ended.append(self._ending(update, address))

    def _ending(self, update: IncidentUpdate, address: str) -> IncidentUpdate:
        incident = update.incident
        thread = self._groups.threads.get((incident.group, address))
        thread = thread or next(iter(incident.told_to(address).posts), None)
        return update._replace(has_waited=incident.notify == DAILY, thread=thread)

    def _is_silent(self, incident: Incident) -> bool:
        return incident.notify == NEVER or bool(self._state.mute_for(incident))

    def _is_due(self, incident: Incident, address: str) -> bool:
        return incident.notify != DAILY or self._has_waited(incident, address)

    def _has_waited(self, incident: Incident, address: str) -> bool:
        since = incident.told_to(address).owed_since or incident.resolved_at
        return (since or self._daily_at) <= self._daily_at

    def _is_owed_ending(self, incident: Incident, address: str) -> bool:
        """The address that is owed it may have been replaced, so a similar address gets it."""
        if address in incident.addresses or self._state.policy.is_foreign(incident.ref):
            return address in incident.addresses
        closed = incident.told.keys() - incident.addresses
        return any(
            alike(address) in map(alike, incident.addresses)
            and alike(address) not in map(alike, closed)
            for alike in (account_of, kind_of)
        )

    def _needs_reminder(self, update: IncidentUpdate, told_at: datetime) -> bool:
        """There is none for a check or a rule that this run lacks, or for a change of schema."""
        incident = update.incident
        is_said = (incident.check in SAID_ONCE and incident.has_failed) or incident.is_own_work
        is_asked = self._evidence.asked(incident.check) and self._state.has_rule_of(incident)
        return told_at < self._summary_time and (update.is_current or is_asked) and not is_said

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


def have_been_told(
    state: AlertState, findings: Sequence[Finding], destination: Addressee | None
) -> bool:
    """With no destination, any one will do.

    News that waits on purpose counts as told: a held relapse, a later member of a group, and what
    `notify` keeps back.
    """
    groups = ToldOfGroups(state)

    def is_told(finding: Finding) -> bool:
        incident = state.remembered.get((finding.ref, finding.check))
        if incident is None or not incident.is_open:
            return False

        def knows(address: str) -> bool:
            is_behind = incident.told_to(address).is_behind
            return not is_behind or groups.has_heard_enough(incident, finding, address)

        if destination is None:
            return any(map(knows, incident.told)) or incident.is_held(state.now)
        address = destination.address(finding.channel)
        is_spared = kind_of(address) == PAGER and not finding.harm
        is_held = incident.is_held(state.now) and not incident.told_to(address).owed_since
        return knows(address) or incident.notify != NOW or is_spared or is_held

    return all(map(is_told, findings))
