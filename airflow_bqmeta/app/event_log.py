"""Reads and adds to what Airflow and the CLI share: incidents, mutes and accepted levels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.incidents.events import Event
from airflow_bqmeta.incidents.loading import load_state
from airflow_bqmeta.incidents.record import Record, record_of
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.store.events import EVENTS, endings_since, event_rows, latest_events
from airflow_bqmeta.store.table import StoredTable, explain_fault

# Each read or write has its own time: a run that used up its own must still be able to say so.
SHORTEST_TIMEOUT, LONGEST_TIMEOUT = timedelta(seconds=10), timedelta(minutes=3)

Query = Callable[[StoredTable, str, datetime], Iterable[Event]]
Answers = dict[tuple[Query, str], list[Event]]  # by the query and the policy's name


class EventLog:
    def __init__(self, session: Session, answers: Answers | None = None) -> None:
        """Logs of one history that share `answers` make each query only once between them."""
        self._session, self._answers = session, answers
        self._table: StoredTable | None = None
        self.ref = session.policy.history._replace(table=EVENTS.name)

    def read(self) -> AlertState:
        policy = self._session.policy
        now, source = self._session.now.astimezone(UTC), fingerprint(self._session.source)
        try:
            return load_state(self._ask(latest_events, now), now, policy, source)
        except ServiceError as error:
            why = explain_fault(error)
            return AlertState(now, policy, source, error=f"{self.ref} could not be read: {why}")

    def accepts(self) -> Mapping[TableRef, Sequence[int]]:
        """For a log that is only read. It takes one request, and gives none after a fault."""
        snapshots = self._session.snapshots_table
        if not snapshots.exists():
            return {}
        self._renewed(self._session.policy.timeout).assume_beside(snapshots)
        return self.read().accepted

    def record(self, state: AlertState, since: datetime) -> Record:
        """Raises ServiceError."""
        try:
            return record_of(state, self._ask(endings_since, since), since.astimezone(UTC))
        except ServiceError as error:
            raise ServiceError(f"{self.ref} could not be read: {explain_fault(error)}") from None

    def read_before_checks(self) -> AlertState:
        """The run's deadline starts anew, so that a read that hung takes no time from them."""
        state = self.read()
        self._session.renew()
        return state

    def append(self, events: Sequence[Event]) -> None:
        """All of them or none. Raises ServiceError."""
        if not events:
            return
        policy = self._session.policy
        try:
            table = self._renewed(max(policy.timeout, SHORTEST_TIMEOUT))
            table.write(event_rows(events, policy.name), self._session.history_location)
        except ServiceError as error:
            why = explain_fault(error)
            raise ServiceError(f"{self.ref} could not be written: {why}") from None

    def _ask(self, query: Query, at: datetime) -> Iterable[Event]:
        policy, answers = self._session.policy, {} if self._answers is None else self._answers
        if (query, policy.name) not in answers:
            answers[query, policy.name] = [*query(self._renewed(policy.timeout), policy.name, at)]
        return answers[query, policy.name]

    def _renewed(self, timeout: timedelta) -> StoredTable:
        bigquery = self._session.bigquery.renewed(min(timeout, LONGEST_TIMEOUT))
        self._table = self._table or StoredTable(bigquery, self._session.policy.history, EVENTS)
        self._table.bigquery = bigquery
        return self._table
