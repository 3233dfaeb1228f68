"""Reads the schemas that `evaluate` asked for: once for a whole run, with one query a region."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.schemas import get_columns, query_columns
from airflow_bqmeta.checks.check import Read
from airflow_bqmeta.checks.evaluate import Evaluation, run_checks
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.registry import select_checks
from airflow_bqmeta.checks.schema import shard_to_compare, states_of_changes
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.schemas import (
    RESTATE_SECONDS,
    Columns,
    SchemaRecord,
    changes_between,
    digest_of,
)
from airflow_bqmeta.model.shards import is_family, stored_name
from airflow_bqmeta.model.states import NO_STATES
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.store.rows import schema_row
from airflow_bqmeta.store.schemas import recorded_columns
from airflow_bqmeta.store.table import RowBatch

log = logging.getLogger(__name__)

MAX_GETS = 500  # a run, where the one query for a region is not allowed


class _Postponed(NamedTuple):
    target: Target  # without its states, which would fill the memory
    findings: list[Finding]  # the list in its batch's evaluation
    shard_before: TableRef | None


class SchemaReader:
    def __init__(self, session: Session, rows: RowBatch | None) -> None:
        """New schemas are added to `rows`, when the run records."""
        self._session, self._rows, self._now = session, rows, to_seconds(session.now)
        self._gets_left = MAX_GETS
        self._checks: set[str] = set()
        # By project and location, then by the table or newest shard whose columns are wanted.
        self._due: dict[tuple[str, str | None], dict[TableRef, _Postponed]] = defaultdict(dict)

    def postpone(self, evaluation: Evaluation, locations: Mapping[TableRef, str | None]) -> None:
        """Take the findings that wait for a schema out of a batch's evaluation."""
        for _, target, check in (d for d in evaluation.doubts if d.read is Read.SCHEMA):
            assert target.live and target.history
            findings = evaluation.findings[target]
            findings[:] = [finding for finding in findings if finding.check != check]
            self._checks.add(check)
            shard = shard_to_compare(target)
            before = target.ref._replace(table=shard.table_id) if shard else None
            history = TableHistory(NO_STATES, schema=target.history.schema)
            states = states_of_changes(target)
            slim = replace(
                target, states=states, history=history, family=None, schema_was_read=False
            )
            ref = target.live_ref
            place = ref.project, locations[ref._replace(table="*")]
            # A run that records reads every table, and all their findings would fill the memory.
            joined = findings if self._rows is None else []
            self._due[place][ref] = _Postponed(slim, joined, before)

    def settle(self, question: Question) -> Iterator[Finding]:
        """Read the schemas, and evaluate again the checks that waited for them."""
        self._read()
        postponed = [one for due in self._due.values() for one in due.values()]
        checks = select_checks(filter(question.asks, self._checks))
        evaluation = run_checks(checks, [one.target for one in postponed], question)
        for target, findings, _ in postponed:
            findings += evaluation.findings[target]
            yield from evaluation.findings[target]

    def _read(self) -> None:
        changed: list[tuple[Target, Columns]] = []
        earlier: dict[TableRef, Columns] = {}
        for (_, location), due in self._due.items():
            families = {
                one.shard_before: one.target.ref for one in due.values() if one.shard_before
            }
            lives = ((ref, one.target.live) for ref, one in due.items())
            known = {ref: live.columns for ref, live in lives if live and live.columns}
            unknown = [ref for ref in (*due, *families) if ref not in known]
            for ref, columns in chain(known.items(), self._columns(location, unknown)):
                if ref in families:
                    earlier[families[ref]] = columns
                    continue
                target, record = due[ref].target, _record_of(due[ref].target)
                if due[ref].shard_before or (record and record.digest != digest_of(columns)):
                    changed.append((target, columns))
                elif record is None or self._now - record.at > RESTATE_SECONDS:
                    self._take(target, columns, columns)
                else:
                    target.schema_was_read = True

        session = self._session
        digests = {t.ref: record.digest for t, _ in changed if (record := _record_of(t))}
        try:
            start = session.snapshots_table.window_start(session.now, session.policy.calendar)
            earlier |= recorded_columns(session.snapshots_table, digests, start, session.now)
        except BigQueryError as error:
            log.warning("Schema changes wait for the next daily read: %s", error)
            return
        for target, columns in changed:
            self._take(target, columns, earlier.get(target.ref, columns))

    def _take(self, target: Target, columns: Columns, before: Columns) -> None:
        assert target.history
        standing = old.standing(self._now) if (old := target.history.schema) else []
        changes = changes_between(before, columns, self._now, standing)
        if old:
            changes = [*old.past(self._now, changes), *changes]
        record = SchemaRecord(self._now, digest_of(columns), changes)
        target.history.schema, target.schema_was_read = record, True
        if self._rows is not None:
            ref = target.ref._replace(table=stored_name(target.live_ref.table))
            ref = ref if is_family(target.ref.table) else target.ref
            self._rows.add([schema_row(ref, self._session.now, record, columns)])

    def _columns(
        self, location: str | None, tables: list[TableRef]
    ) -> Iterator[tuple[TableRef, Columns]]:
        bigquery, unread = self._session.bigquery, dict.fromkeys(tables)
        # The routes may spell a nested field's mode differently, so a snapshot keeps to one.
        by_query = len(tables) > 1 or (tables and self._rows is not None)
        if location and by_query and self._session.policy.source != "api":
            try:
                for ref, columns in query_columns(bigquery, location, tables):
                    unread.pop(ref, None)
                    yield ref, columns
                return
            except BigQueryError as error:
                log.debug("Reading schemas a table at a time in %s: %s", location, error)
        allowed = list(unread)[: self._gets_left]
        self._gets_left -= len(allowed)
        yield from get_columns(bigquery, allowed)


def _record_of(target: Target) -> SchemaRecord | None:
    return target.history.schema if target.history else None
