"""Reads the schemas that may have changed: once for a whole run, with one query a region."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.catalog import QUERY_THREADS
from airflow_bqmeta.bigquery.client import TimeShare
from airflow_bqmeta.bigquery.definitions import get_columns, query_columns
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation
from airflow_bqmeta.checks.schema import became_view, judge_schema, needs_schema
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.scratch import spared
from airflow_bqmeta.model.findings import SCHEMA, Finding, could_not_check
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.schemas import (
    RESTATE_SECONDS,
    STANDS_SECONDS,
    Change,
    Columns,
    SchemaRecord,
    changes_between,
    digest_of,
)
from airflow_bqmeta.model.snapshots import TableState
from airflow_bqmeta.model.states import NO_STATES, SEEN, States
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.model.wording import count, listed
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.store.facts import recorded_columns
from airflow_bqmeta.store.rows import schema_row
from airflow_bqmeta.store.table import RowBatch

log = logging.getLogger(__name__)

SHARE_OF_TIMEOUT = 0.25


class _Postponed(NamedTuple):
    target: Target  # without its states, which would fill the memory
    findings: list[Finding]  # the list in its batch's evaluation
    shard_before: TableRef | None


class SchemaReader:
    def __init__(self, session: Session, rows: RowBatch | None) -> None:
        """New schemas are added to `rows`, when the run records."""
        self._session, self._rows, self._now = session, rows, to_seconds(session.now)
        self._share = TimeShare(session.policy.timeout * SHARE_OF_TIMEOUT)
        self._getting = threading.Lock()  # one region at a time fills the API's rate limit
        self._unread: dict[TableRef, str] = {}  # why
        self.changes: dict[TableRef, list[Change]] = {}  # since each schema was last recorded
        self.recorded: dict[TableRef, SchemaRecord] = {}  # by this run
        # By project and location, then by the table or newest shard whose columns are wanted.
        self._due: dict[tuple[str, str | None], dict[TableRef, _Postponed]] = defaultdict(dict)

    def postpone(self, dataset: DatasetTargets, evaluation: Evaluation) -> None:
        """Take the findings that wait for a schema out of a batch's evaluation."""
        snapshot = dataset.snapshot
        for target in (t for t in dataset.targets if t.is_asked and self._is_due(t, dataset)):
            assert target.history
            findings = evaluation.findings[target]
            findings[:] = [finding for finding in findings if finding.check != SCHEMA]
            shard = _shard_to_compare(target)
            before = target.ref._replace(table=shard.table_id) if shard else None
            record, is_unread = target.history.schema, target.history.schema_is_unread
            history = TableHistory(NO_STATES, schema=record, schema_is_unread=is_unread)
            history.present_since = target.history.present_since
            slim = target.without_history(history, _states_of_changes(target))
            slim.schema_is_unread = True
            # A run that records reads every table, and all their findings would fill the memory.
            joined = findings if self._rows is None else []
            due = self._due[snapshot.project, snapshot.location]
            due[target.live_ref] = _Postponed(slim, joined, before)

    def settle(self, plan: Plan) -> Iterator[Finding]:
        """Read the schemas, and judge the tables that waited for them."""
        self._read()
        for target, findings, _ in (one for due in self._due.values() for one in due.values()):
            if SCHEMA in target.demands.checks and (finding := judge_schema(target)):
                findings += spared([finding], target)
                yield findings[-1]
        if SCHEMA in plan.checks and not plan.gate:
            yield from self._unread_findings()

    def _is_due(self, target: Target, dataset: DatasetTargets) -> bool:
        """Schemas are read only where they may have changed, or where none is recorded yet."""
        live, history, last_full = target.live, target.history, dataset.history.last_full
        # A shard's schema is its family's to record.
        records = self._rows is not None and not dataset.snapshot.shard_in(target.ref.table)
        is_on = records and SCHEMA not in target.settings.switched_off
        if not (live and history and target.has_history and (target.shows_data or target.is_view)):
            return False
        if not (is_on or SCHEMA in target.demands.checks) or became_view(target):
            return False
        if history.schema_is_unread and (history.schema or records or target.family):
            return True
        now, midnight = self._now, to_seconds(target.calendar.at(target.now.date()))
        is_days_first = min(last_full, target.last_run or now) < midnight
        if history.schema:
            # The day's first run makes up for one that saw a change but could not read schemas.
            is_recent = now - to_seconds(live.modified) < 2 * STANDS_SECONDS
            is_ageing = now - history.schema.at > RESTATE_SECONDS
            may_differ = _has_moved(target) or (is_days_first and (is_recent or is_ageing))
            return may_differ or needs_schema(target)
        # An import records no schemas, so the run after it asks too.
        follows_full = last_full in target.snapshot_times[-2:]
        is_wanted = records and (_has_moved(target) or is_days_first or follows_full)
        return is_wanted or _shard_to_compare(target) is not None

    def _unread_findings(self) -> Iterator[Finding]:
        """One warning for each project. A gate says so of each table."""
        for project, group in groupby(sorted(self._unread), lambda ref: ref.project):
            refs = list(group)
            names = listed([f"{ref.dataset}.{ref.table}" for ref in refs])
            message = (
                f"the columns of {count(len(refs), 'table')} were not checked ({names}): "
                f"{self._unread[refs[0]]}; the next run begins with them"
            )
            yield could_not_check(TableRef(project), SCHEMA, self._session.now, message, "warn")

    def _read(self) -> None:
        session, earlier = self._session, dict[TableRef, Columns]()

        def changed_in(place: tuple[str, str | None]) -> list[tuple[Target, Columns]]:
            changed, due, location = [], self._due[place], place[1]
            families = {
                one.shard_before: one.target.ref for one in due.values() if one.shard_before
            }
            lives = ((ref, one.target.live) for ref, one in due.items())
            known = {ref: live.columns for ref, live in lives if live and live.columns}
            waited_first = sorted(due, key=lambda ref: not _has_waited(due[ref].target))
            unknown = [ref for ref in (*waited_first, *families) if ref not in known]
            for ref, columns in chain(known.items(), self._columns(location, unknown)):
                if ref in families:
                    if not isinstance(columns, BigQueryError):
                        earlier[families[ref]] = columns
                elif isinstance(columns, BigQueryError):
                    self._leave(due[ref].target, columns)
                elif self._compare(due[ref], columns):
                    changed.append((due[ref].target, columns))
            return changed

        found = session.bigquery.map(changed_in, list(self._due), QUERY_THREADS)
        changed = [pair for own in found for pair in own]
        digests = {t.ref: record.digest for t, _ in changed if (record := _record_of(t))}
        try:
            start = session.snapshots_table.window_start(session.now, session.policy.calendar)
            earlier |= recorded_columns(session.snapshots_table, digests, start, session.now)
        except BigQueryError as error:
            for target, _ in changed:
                self._leave(target, error)
            return
        for target, columns in changed:
            before = earlier.get(target.ref, columns)
            self._take(target, columns, before)
            self.changes[target.ref] = changes_between(before, columns, self._now)

    def _compare(self, one: _Postponed, columns: Columns) -> bool:
        """Whether the earlier columns are needed, to say what has changed."""
        target, record = one.target, _record_of(one.target)
        if columns and (one.shard_before or (record and record.digest != digest_of(columns))):
            return True
        is_due = record is None or self._now - record.at > RESTATE_SECONDS or _has_waited(target)
        if columns and is_due:
            self._take(target, columns, columns)
        target.schema_is_unread = not columns
        return False

    def _leave(self, target: Target, error: BigQueryError) -> None:
        self._unread[target.ref] = error.explain("bigquery.tables.get")
        if not _has_waited(target):
            self._store(target, _record_of(target) or SchemaRecord(self._now, ""), None)

    def _take(self, target: Target, columns: Columns, before: Columns) -> None:
        assert target.history
        standing = old.standing(self._now) if (old := target.history.schema) else []
        changes = changes_between(before, columns, self._now, standing)
        if old:
            changes = [*old.past(self._now, changes), *changes]
        record = SchemaRecord(self._now, digest_of(columns), changes)
        target.history.schema, target.schema_is_unread = record, False
        self.recorded[target.ref] = record
        self._store(target, record, columns)

    def _store(self, target: Target, record: SchemaRecord, columns: Columns | None) -> None:
        if self._rows is not None:
            self._rows.add([schema_row(target.ref, self._session.now, record, columns)])

    def _columns(
        self, location: str | None, tables: list[TableRef]
    ) -> Iterator[tuple[TableRef, Columns | BigQueryError]]:
        """INFORMATION_SCHEMA leaves out linked and hidden datasets, so those are read by table."""
        unread = dict.fromkeys(tables)
        # The routes may spell a nested field's mode differently, so a snapshot uses only one.
        by_query = len(tables) > 1 or (tables and self._rows is not None)
        if location and by_query and self._session.policy.source != "api":
            try:
                for ref, columns in query_columns(self._session.bigquery, location, tables):
                    unread.pop(ref, None)
                    yield ref, columns
            except BigQueryError as error:
                log.debug("Reading schemas a table at a time in %s: %s", location, error)
        with self._getting, self._share.of(self._session.bigquery) as bigquery:
            answers = get_columns(bigquery, list(unread))
        yield from zip(unread, answers, strict=True)


def _states_of_changes(target: Target) -> States:
    """All that is needed of its states, once its schema has been read."""
    record, now = target.history and target.history.schema, target.seconds
    standing = record.standing(now, target.last_run) if record else ()
    times = [*(change.at for change in standing), now]
    places = np.unique(target.states[:, SEEN].searchsorted(times, "right") - 1)
    return target.states.take(places.clip(0), axis=0)


def _shard_to_compare(target: Target) -> TableState | None:
    """A family with no recorded schema is compared with the shard before its new one."""
    assert target.live and target.history
    if target.history.schema or not target.family or len(target.family.shards) < 2:
        return None
    is_new = target.seconds - to_seconds(target.live.modified) < STANDS_SECONDS
    shards = target.family.shards
    return shards[sorted(shards)[-2]] if is_new and _has_moved(target) else None


def _has_moved(target: Target) -> bool:
    """Since this policy's last run: a bare snapshot records a table's state, but no schema."""
    seen = int(target.states[-1, SEEN])
    return seen == target.seconds or 0 < target.last_run < seen


def _has_waited(target: Target) -> bool:
    return bool(target.history and target.history.schema_is_unread)


def _record_of(target: Target) -> SchemaRecord | None:
    return target.history.schema if target.history else None
