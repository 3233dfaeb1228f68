"""Airflow's health page: what the last runs stored, the events as they are now, and its buttons."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, StringConstraints

from airflow_bqmeta._deadline import THREADS
from airflow_bqmeta.app import accepting, actions
from airflow_bqmeta.app.event_log import Answers, EventLog
from airflow_bqmeta.app.overview import add_source
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import Connection
from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.incidents.incident import Decision
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import listed, moment
from airflow_bqmeta.policy.patterns import Pattern, exactly
from airflow_bqmeta.policy.values import parse_duration
from airflow_bqmeta.report.health import Health
from airflow_bqmeta.report.overview import Overview
from airflow_bqmeta.store.events import EVENTS
from airflow_bqmeta.store.pages import PageTable
from airflow_bqmeta.store.table import StoredTable, explain_fault

TIMEOUT = timedelta(seconds=30)  # a web server's worker is waiting


class StoredPage:
    """What one task stored for the health page. Its methods raise ServiceError."""

    def __init__(
        self,
        name: str,
        source: str,
        ref: TableRef,
        connection: Connection,
        stopped: str | None = None,
    ) -> None:
        """`source` is that of the task's sessions. `stopped` says why it stores no more, if so."""
        self.stopped = stopped
        self.name, self._source, self._connection = name, source, connection
        self.table = PageTable(BigQuery(connection, TIMEOUT), ref)

    @cached_property
    def overview(self) -> Overview:
        try:
            text = self.table.overview()
        except ServiceError as error:
            why = explain_fault(error)
            raise ServiceError(f"{self.table.ref} could not be read: {why}") from None
        if text is None:
            raise ServiceError(f"{self.name} has not stored its result. Its log says why.")
        return replace(Overview.from_text(text), stopped=self.stopped)

    def session(self) -> Session:
        policy = self.overview.policy.model_copy(update={"timeout": TIMEOUT})
        return Session(policy, lambda project: self._connection, source=self._source)


def version_of(pages: Sequence[StoredPage]) -> str:
    """Changes when a run or an action has written anything. It takes no query."""
    first = pages[0].table
    tables = [*(page.table for page in pages), StoredTable(first.bigquery, first.ref, EVENTS)]
    modified = _each(lambda table: table.exists() and table.modified, tables)
    return fingerprint(modified, [page.stopped for page in pages])


def stored_health(pages: Sequence[StoredPage]) -> Health:
    """The health page of one history's tasks. Raises ServiceError if no page can be read."""
    health = Health(datetime.now(UTC), [])
    found = dict(zip(pages, _each(lambda page: page.overview, pages), strict=True))
    health.notices += [str(own) for own in found.values() if isinstance(own, ServiceError)]
    readable = [page for page, own in found.items() if isinstance(own, Overview)]
    if not readable:
        raise ServiceError(health.notices[0])
    answers: Answers = {}
    for page in _worth_showing(readable, health.now):
        events = EventLog(page.session(), answers)
        add_source(health, page.overview, events, events.read(), page.name)
    health.notices = list(dict.fromkeys(health.notices))
    return health


def _worth_showing(pages: Sequence[StoredPage], now: datetime) -> list[StoredPage]:
    """Every monitor that runs. Any other task adds only projects that those do not watch."""

    def rank(page: StoredPage) -> tuple[object, ...]:
        return not page.overview.is_old(now), page.overview.is_monitors, page.overview.at

    shown: list[StoredPage] = []
    watched: set[str] = set()
    monitored: set[str] = set()
    for page in sorted(pages, key=rank, reverse=True):
        overview, projects = page.overview, set(page.overview.policy.projects)
        is_running = overview.is_monitors and not overview.is_old(now)
        # A snapshot task must not hide that the monitor has stopped.
        if is_running or not projects <= (monitored if overview.is_monitors else watched):
            shown.append(page)
            watched |= projects
            monitored |= projects if overview.is_monitors else set()
    return shown


def _each(read: Callable[..., object], items: Sequence[object]) -> list[object]:
    """Read the items in parallel. An item that cannot be read gives its error instead."""

    def attempt(item: object) -> object:
        try:
            return read(item)
        except ServiceError as error:
            return error

    with ThreadPoolExecutor(THREADS, "bqmeta") as pool:
        return list(pool.map(attempt, items))


class Action(BaseModel):
    verb: Literal["mute", "unmute", "accept"]
    source: str  # the task whose policy it is done in
    target: str  # a table; for `unmute`, a mute's pattern
    others: list[str] = []  # the same for the rest of its group
    seen: list[Json] = []  # the findings on the card
    reason: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=actions.LONGEST_TEXT)
    ]
    span: str = "2d"


def act(session: Session, action: Action, actor: str) -> str:
    """Gives what was done, in a sentence."""
    policy, targets = session.policy, [action.target, *action.others]
    named = listed(targets, most=3)
    if action.verb == "unmute":
        actions.unmute(session, targets, actor, action.reason)
        return f"Unmuted {named}. The next run posts what the mute held back."
    for ref in map(TableRef.parse, targets):
        if policy.is_foreign(ref) or (ref.table != "*" and policy.excludes(ref)):
            raise InputError(f"{action.source} does not watch {ref}.")
    if action.verb == "mute":
        until = session.now.astimezone(UTC) + parse_duration(action.span)
        patterns = (Pattern(exactly(target)) for target in targets)
        actions.mute(session, *(Mute(own, until, action.reason, actor) for own in patterns))
        return f"Muted {named} until {moment(until, session.now, policy.calendar)}."
    _, ended, left = accepting.accept(session, targets, Decision(actor, action.reason), action.seen)
    tables = listed([*dict.fromkeys(finding.table for finding in ended)], most=3) if ended else ""
    said = f"Accepted {tables}." if ended else f"{named} has no failure that can be accepted."
    return " ".join([said, *(f"{accepting.still_failing(finding)}." for finding in left[:3])])
