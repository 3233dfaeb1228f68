"""Tells the team at least once: store what is owed, send it, store that it was sent."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.destinations.protocol import Destination, DigestContext
from airflow_bqmeta.incidents.daily import DailyRun, last_summary_time
from airflow_bqmeta.incidents.endings import end_incidents
from airflow_bqmeta.incidents.events import Event
from airflow_bqmeta.incidents.evidence import Evidence
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.incidents.news import Digest, News, have_been_told
from airflow_bqmeta.incidents.openings import open_incidents
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.incidents.upkeep import keep_up, note_run
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import Finding

log = logging.getLogger(__name__)

# For each destination. What is not sent by then stays owed, and the next run sends it.
MOST_SECONDS = 300
MOST_SECONDS_FAILING = 15


@dataclass
class Delivery:
    """One run's dealings with the destinations and with `events`."""

    destinations: Sequence[Destination]  # the one that people read comes first
    events: EventLog
    state: AlertState
    sent: int = 0  # messages
    errors: list[str] = field(default_factory=list)
    events_problem: str | None = None
    warned_of_events: bool = False  # a message carried that problem

    @property
    def error(self) -> str | None:
        return "; ".join(dict.fromkeys(self.errors)) or None

    def tell(self, evidence: Evidence, *, is_whole: bool = False) -> None:
        """`is_whole` says that the run has looked at every table."""
        state, destinations = self.state, self.destinations
        if not destinations:
            log.warning("No destination is set, so nobody is told of anything.")
        self.events_problem = state.error
        daily, noted = note_run(state, destinations, evidence.result, is_whole=is_whole)
        self._store(
            [
                *(() if evidence.asked(WATCHDOG) else noted),
                *keep_up(state, destinations),
                *open_incidents(state, evidence, destinations),
                *end_incidents(state, evidence, destinations),
            ]
        )
        introduce, daily_at = is_whole, daily.daily_at
        if self.events_problem:
            # Only urgent failures go out. After a recovery that is not on record, a relapse would
            # look like the incident that the team already knows.
            state.remembered = {incident.key: incident for incident in state.incidents}
            introduce, daily_at = False, last_summary_time(state.policy, state.now)
        news = News(state, evidence, daily_at)
        for destination in destinations:
            digests = news.digests(destination, introduce=introduce)
            self._send_all(destination, digests, evidence, daily)

    def _send_all(
        self,
        destination: Destination,
        digests: Iterable[Digest],
        evidence: Evidence,
        daily: DailyRun,
    ) -> None:
        errors, began, failing = len(self.errors), time.monotonic(), 0.0
        for digest in digests:
            if digest.is_former and len(self.errors) > errors:
                break  # it could mark an ending as sent, though the new channel has not had it
            for part in destination.split(digest):
                start, sent = time.monotonic(), self.sent
                if start - began > MOST_SECONDS or failing > MOST_SECONDS_FAILING:
                    self.errors.append("Sending took too long, so some messages wait")
                    return
                self._send(destination, part, evidence, daily)
                failing += 0 if self.sent > sent else time.monotonic() - start

    def has_told(self, findings: Sequence[Finding]) -> bool:
        """People read the first destination, so it is not enough that another took the news."""
        first = self.destinations[0] if self.destinations else None
        return have_been_told(self.state, findings, first)

    def _send(
        self, destination: Destination, digest: Digest, evidence: Evidence, daily: DailyRun
    ) -> None:
        state, problem = self.state, self.events_problem
        groups = {incident.group for incident in state.remembered.values() if incident.is_open}
        context = DigestContext(
            state.policy, state.now, evidence.result, problem, daily, state.posts, groups
        )
        try:
            posts = destination.send(digest, context)
        except ServiceError as error:
            self.errors.append(str(error))
        else:
            self.sent += 1
            self.warned_of_events |= bool(problem)
            self._store(digest.mark_delivered(state, posts))

    def _store(self, events: Sequence[Event]) -> None:
        if self.state.error:  # they would replace a stored state that we could not read
            return
        try:
            self.events.append(events)
        except ServiceError as error:
            self.events_problem = str(error)
