"""Reads and adds to what Airflow and the CLI share: incidents, mutes and accepted levels."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import begin
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.loading import load_state
from airflow_bqmeta.incidents.record import Record, record_of
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.store.events import (
    EVENTS,
    endings_since,
    event_rows,
    keep_incidents_view,
    latest_events,
)
from airflow_bqmeta.store.table import StoredTable, explain_fault

# Each read or write has its own time: a run that used up its own must still be able to say so.
SHORTEST_TIMEOUT, LONGEST_TIMEOUT = timedelta(seconds=10), timedelta(minutes=3)
_ONE_RUN = timedelta(seconds=1)  # a run's events are stamped microseconds apart
_FOR_EVER = datetime(9999, 1, 1, tzinfo=UTC)

log = logging.getLogger(__name__)

Query = Callable[[StoredTable, str, datetime, datetime], Iterable[Event]]
Answers = dict[tuple[Query, str], list[Event]]  # by the query and the policy's name


class EventLog:
    def __init__(
        self, session: Session, answers: Answers | None = None, *, looks_back: bool = False
    ) -> None:
        """Logs of one history that share `answers` make each query only once between them.

        One that `looks_back` from a time that the user gave knows only what was stored by then.
        """
        is_past = looks_back and session.clock_is_set
        self._until = session.now + _ONE_RUN if is_past else _FOR_EVER
        self._session, self._answers = session, answers
        self._table: StoredTable | None = None
        self.ref = session.policy.history._replace(table=EVENTS.name)

    def read(self) -> AlertState:
        policy = self._session.policy
        now = self._session.now.astimezone(UTC)
        try:
            return load_state(self._ask(latest_events, now), now, policy)
        except ServiceError as error:
            why = explain_fault(error)
            return AlertState(now, policy, error=f"{self.ref} could not be read: {why}")

    def read_only(self) -> AlertState:
        """For a log that is not written. It takes one request, which the session remembers."""
        session, snapshots = self._session, self._session.snapshots_table
        with suppress(ServiceError):  # then `read` says why
            if snapshots.exists():
                self._renewed(session.policy.timeout).assume_beside(snapshots)
        self._answers = session.answers
        return self.read()

    def record(self, state: AlertState, since: datetime, until: datetime | None = None) -> Record:
        """Raises ServiceError."""
        period = since.astimezone(UTC), min(until or state.now, state.now).astimezone(UTC)
        try:
            return record_of(state, self._ask(endings_since, since), *period)
        except ServiceError as error:
            raise ServiceError(f"{self.ref} could not be read: {explain_fault(error)}") from None

    def begin_reading(self) -> Future[AlertState]:
        self._renewed(self._session.policy.timeout)  # only the task's own thread may connect
        return begin(self.read)

    def read_before_checks(self) -> AlertState:
        """A read that hangs takes no time from them."""
        with self._session.bigquery.deadline.paused():
            return self.read()

    def append(self, events: Sequence[Event], in_doubt: str = "") -> None:
        """All of them or none. Raises ServiceError, with `in_doubt` if they may be stored."""
        if not events:
            return
        policy = self._session.policy
        try:
            table = self._renewed(max(policy.timeout, SHORTEST_TIMEOUT))
            table.write(event_rows(events, policy.name), self._session.history_location)
        except ServiceError as error:
            is_refused = isinstance(error, BigQueryError) and error.is_denied
            why = explain_fault(error) + in_doubt * (not is_refused)
            raise ServiceError(f"{self.ref} could not be written: {why}") from None
        if any(event.kind == EventKind.RAN for event in events):
            try:
                keep_incidents_view(table)
            except ServiceError as error:  # no alert may wait for it
                log.warning("The view `incidents` could not be made: %s", explain_fault(error))

    def _ask(self, query: Query, at: datetime) -> Iterable[Event]:
        policy, answers = self._session.policy, {} if self._answers is None else self._answers
        if (query, policy.name) not in answers:
            table = self._renewed(policy.timeout)
            answers[query, policy.name] = [*query(table, policy.name, at, self._until)]
        return answers[query, policy.name]

    def _renewed(self, timeout: timedelta) -> StoredTable:
        bigquery = self._session.bigquery.renewed(min(timeout, LONGEST_TIMEOUT))
        self._table = self._table or StoredTable(bigquery, self._session.policy.history, EVENTS)
        self._table.bigquery = bigquery
        return self._table
