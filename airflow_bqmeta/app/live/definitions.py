"""Reads the definitions of the views that changed, and parses only those whose SQL did."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import BigQuery, TimeShare
from airflow_bqmeta.bigquery.datasets import probe_dataset
from airflow_bqmeta.bigquery.definitions import query_definitions, query_refreshes
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.tables import get_table
from airflow_bqmeta.lineage.view_sql import tables_read
from airflow_bqmeta.model.history import DatasetHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.schemas import RESTATE_SECONDS
from airflow_bqmeta.model.snapshots import VIEW, Snapshot, TableState
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.model.views import Definition, ViewRecord
from airflow_bqmeta.policy.scope import Scope

log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_GETS = 2  # for more views than this, a query is tried first
SHARE_OF_TIMEOUT = 0.25
_OUT_OF_TIME = "the run had no time left for it; the next run goes on"


class _View(NamedTuple):
    snapshot: Snapshot
    name: str  # a family's, where `live` is a shard
    live: TableState
    known: ViewRecord | None

    @property
    def ref(self) -> TableRef:
        return self.snapshot.ref._replace(table=self.live.table_id)

    @property
    def version(self) -> int:
        return to_seconds(self.live.modified)

    @property
    def has_changed(self) -> bool:
        return not self.known or self.known.version != self.version

    @property
    def is_materialized(self) -> bool:
        return bool(self.known and self.known.refresh)


class DefinitionReader:
    def __init__(self, session: Session, scope: Scope) -> None:
        self._session, self._scope, self._now = session, scope, to_seconds(session.now)
        self._share = TimeShare(session.policy.timeout * SHARE_OF_TIMEOUT)
        self._bigquery = session.bigquery  # while it reads, within its share

    def add_records(self, pairs: Sequence[tuple[Snapshot, DatasetHistory]]) -> None:
        by_region: dict[tuple[str, str | None], list[_View]] = defaultdict(list)
        for snapshot, history in pairs:
            by_region[snapshot.project, snapshot.location] += self._views(snapshot, history)
        with self._share.of(self._session.bigquery) as self._bigquery:
            for (_, location), views in by_region.items():
                self._read(location, views)

    def _views(self, snapshot: Snapshot, history: DatasetHistory) -> Iterator[_View]:
        scope = self._scope
        for name, live in (pair for pair in snapshot.live() if pair[1].type == VIEW):
            ref, table = snapshot.ref._replace(table=name), history.tables.get(name)
            if scope.covers(ref) and not scope.skips_as_working(ref, snapshot.tables):
                yield _View(snapshot, name, live, table.view if table else None)

    def _read(self, location: str | None, views: Sequence[_View]) -> None:
        unread = [view for view in views if not view.live.definition]
        changed = [view.ref for view in unread if view.has_changed and not view.is_materialized]
        sql = self._query(query_definitions, location, changed)
        # Only `tables.get` tells of `max_staleness`, and a change of that moves the version.
        materialized = [v.ref for v in unread if v.is_materialized and not v.has_changed]
        refreshes = self._query(query_refreshes, location, materialized)
        wanted = (view.ref for view in unread if view.has_changed or view.is_materialized)
        rest = [ref for ref in wanted if ref not in sql and ref not in refreshes]
        got = dict(zip(rest, self._bigquery.map(self._get, rest), strict=True))
        for view in views:
            found = Definition(sql[view.ref]) if view.ref in sql else got.get(view.ref)
            record = self._record(view, view.live.definition or found)
            if record.refresh and (last := refreshes.get(view.ref)):
                refresh = record.refresh._replace(at=last.at, error=last.error)
                record = record._replace(refresh=refresh)
            known = view.known
            if not known or record[1:] != known[1:] or self._now - known.at > RESTATE_SECONDS:
                view.snapshot.views[view.name] = record._replace(at=self._now)

    def _query(
        self,
        query: Callable[[BigQuery, str, Sequence[TableRef]], Iterable[tuple[TableRef, T]]],
        location: str | None,
        refs: Sequence[TableRef],
    ) -> Mapping[TableRef, T]:
        try:
            if len(refs) > MOST_GETS and self._session.policy.source != "api":
                location = location or probe_dataset(self._bigquery, refs[0]).location
                return dict(query(self._bigquery, location, refs)) if location else {}
        except BigQueryError as error:
            log.debug("Reading views one at a time in %s: %s", location, error)
        return {}

    def _get(self, ref: TableRef) -> Definition | str:
        """The definition, or why it could not be read."""
        state = get_table(self._bigquery, ref)
        if isinstance(state, BigQueryError):
            return state.explain("bigquery.tables.get")
        return (state and state.definition) or Definition("")

    def _record(self, view: _View, found: Definition | str | None) -> ViewRecord:
        known = view.known or ViewRecord(0, 0, "")
        if found is None:
            return known
        if isinstance(found, Definition):
            digest = hashlib.sha256(found.sql.encode(errors="replace")).hexdigest()[:16]
            if digest == known.digest:
                return known._replace(version=view.version, refresh=found.refresh)
            if self._bigquery.deadline.seconds_left() > 0:
                reads, problem, guesses = tables_read(found.sql, view.snapshot.project)
                said = digest, reads, problem, found.refresh, guesses
                return ViewRecord(self._now, view.version, *said)
        why = found if isinstance(found, str) else _OUT_OF_TIME
        problem = f"has a definition that could not be read: {why}"
        return known._replace(version=0, digest="", problem=problem)
