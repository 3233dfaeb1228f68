"""Reads what a run judges: the tables as they are now, and their history, a batch at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from operator import itemgetter

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.jobs.finished import FinishedJobs
from airflow_bqmeta.app.jobs.reader import read_loads
from airflow_bqmeta.app.jobs.tables import LiveTables
from airflow_bqmeta.app.live.dataset_facts import add_facts
from airflow_bqmeta.app.live.day_one import DayOne
from airflow_bqmeta.app.live.definitions import DefinitionReader
from airflow_bqmeta.app.live.doubts import DoubtReader
from airflow_bqmeta.app.live.schemas import SchemaReader
from airflow_bqmeta.app.live.slices import SliceReader
from airflow_bqmeta.app.live.tables import Depth, Pair, TableReader
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import begin, begun
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.checks.dataset_targets import DatasetTargets, targets_of
from airflow_bqmeta.checks.following.order import Needs, batches_after_inputs, needs_of
from airflow_bqmeta.checks.following.sources import Sources
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.findings import CHECK_NAMES, INPUTS, NO_NEW_DATA, PRESENCE, Status
from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.history import DatasetHistory, advance, keep_denied
from airflow_bqmeta.model.jobs import Job, JobKind
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import VIEW
from airflow_bqmeta.model.time import from_seconds, to_seconds
from airflow_bqmeta.model.twins import twin_datasets
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.store.jobs import StoredJobs, job_rows, stored_writes
from airflow_bqmeta.store.recent import read_recent
from airflow_bqmeta.store.rows import Taker, changed_rows, needs_full_snapshot
from airflow_bqmeta.store.table import RowBatch, explain_fault
from airflow_bqmeta.store.times import last_snapshot_before

LONGEST_REST = timedelta(days=3, hours=1)  # between two runs; a weekend is no pause


class Reading:
    """What could not be read is noted here, and is never raised."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        depth: Depth = Depth.CHECK,
        *,
        alerts: Future[AlertState] | None = None,
        job_id: str | None = None,
        reads_jobs: bool = True,
    ) -> None:
        """`alerts` are read meanwhile, with a deadline of their own. `job_id` names one load."""
        for pattern in plan.scope.patterns:
            assert depth is not Depth.RECORD, "a snapshot reads whole datasets"
            if pattern.literal_project not in (None, *session.policy.projects):
                raise InputError(f"{pattern.text!r} is not in the policy's `projects`. Add it.")
        self.session, self.plan, self.depth = session, copy(plan), depth
        self.rows = RowBatch()  # what is to be recorded
        self.tables, self.doubts = TableReader(session, plan, depth), DoubtReader(session)
        self.schemas = SchemaReader(session, self.rows if depth is Depth.RECORD else None)
        self.slices, self._day_one = SliceReader(session, plan, depth), DayOne(session, plan, depth)
        self._definitions = DefinitionReader(session, plan.scope)
        self.sources = Sources(plan.policy)
        self.history_error: str | None = None
        self.denial: str | None = None  # of the history, where the run can do without it
        self.unreadable_rows: list[str] = []
        self._last_run = 0
        self._unrecorded: set[TableRef] = set()

        records, self._stored_jobs = depth is Depth.RECORD, None
        has_jobs = reads_jobs and depth >= Depth.CHECK and session.policy.lineage is not False
        if has_jobs:
            self._stored_jobs = StoredJobs(
                is_whole=not plan.scope.patterns or INPUTS in plan.checks
            )
        # Only a run that records knows what history it needs before it has seen the tables.
        self._stored = begun(self._histories()) if records else iter(())
        self._snapshots = snapshots = self.tables.read()
        self.table_count = sum(snapshot.table_count for snapshot in snapshots.values())
        self.twins = twin_datasets(snapshots.values())
        self.has_views = any(s.type == VIEW for own in snapshots.values() for _, s in own.live())
        demands = partial(self.tables.demands_in, *snapshots.values())
        self._learns = records or any(own.learns for own in demands())
        self.needs_history = records or any(own.needs_history for own in demands())
        if not (self._learns or INPUTS in plan.checks):
            self._stored_jobs = None
        if depth is Depth.CHECK:
            self._stored = begun(self._histories())
        self._first_reads = alerts and self._take_alerts(alerts)
        live = LiveTables(plan.scope, snapshots)
        self.jobs = read_loads(session, plan, live, job_id, stores=records)
        self._finished, self._new_jobs = None, list[Job]()
        if stored := self._stored_jobs:
            self._finished = FinishedJobs(session, plan, live, self.jobs, stored, records=records)
        if plan.checks and (self._learns or self.needs_history):
            self.read_accepts()

    def batches(self) -> Iterator[list[Pair]]:
        """Each dataset's snapshot, with its history from before that."""
        total, datasets = self.table_count, set(self._snapshots)

        def needs(_: Pair) -> Needs:
            self._add_jobs()
            if self._first_reads:
                self._first_reads.result()
            return needs_of([*self.sources.graphs(self.jobs), self.twins], datasets.__contains__)

        for batch in batches_after_inputs(self._pairs(), itemgetter(0), needs, _state_counts):
            self._add_details(batch)
            yield batch
            self.session.progress("Checking tables", sum(s.table_count for s, _ in batch), total)

    def targets(self, pair: Pair) -> DatasetTargets:
        (snapshot, before), now = pair, self.session.now
        is_recorded = snapshot.ref not in self._unrecorded
        return targets_of(
            snapshot,
            advance(before, snapshot, now),
            now,
            self.plan,
            has_history=is_recorded or (self.depth >= Depth.CHECK and not self.history_error),
            is_recorded=is_recorded,
            jobs=self.jobs,
        )

    def read_accepts(self) -> bool:
        """Whether it found any that the run did not know. They are read at most once."""
        try:
            if self.plan.accepted is None and self.depth >= Depth.CHECK:
                self.plan.accepted = EventLog(self.session).read_only().accepted
                return bool(self.plan.accepted)
        except ServiceError:  # reading the history says why
            pass
        return False

    def keep(self, before: DatasetHistory, dataset: DatasetTargets) -> None:
        """Adds what has changed to `rows`, if the run records."""
        if self.depth is Depth.RECORD:
            checks = self.plan.checks
            is_whole = (
                checks == CHECK_NAMES and not self.history_error
            )  # or the next run catches up
            taker = Taker(
                self.plan.policy.name, "all" if is_whole else "some" if checks else "none"
            )
            after = replace(dataset.history, accounts=before.accounts | dataset.accounts)
            now, is_full = self.session.now, self._is_first_today(before)
            self.rows.add(changed_rows(before, after, dataset.snapshot, now, taker, full=is_full))

    def writes_of(self, ref: TableRef, since: datetime) -> list[Job]:
        """After its batch: each job that wrote a table or failed to, oldest first."""
        if not self.jobs.of(ref).series:
            return []
        stored = stored_writes(self.session.snapshots_table, ref, since, self.session.now)
        new = (job for job in self._new_jobs if job.table == ref and job.kind is not JobKind.READ)
        jobs = {job.id: job for job in (*stored, *new) if job.last_active >= since}
        return sorted(jobs.values(), key=lambda job: job.last_active)

    def off_since(self) -> datetime | None:
        """The last run's time, if that was long ago."""
        last = from_seconds(self._last_run)
        return last if self._last_run and self.session.now - last > LONGEST_REST else None

    def notes(self) -> Iterator[str]:
        """What the run could not see, where that is no problem."""
        gate, table = self.plan.gate, self.session.snapshots_table.ref
        if gate and self._unrecorded and self.depth is Depth.CHECK:
            why = f"could not be read ({self.denial})" if self.denial else "has no snapshot of them"
            if not (self.history_error or gate.partition):
                yield (
                    f"These tables were judged with no history: {table} {why}. So this gate "
                    "cannot see that a table under a pattern was dropped or emptied."
                )
        yield from self._day_one.notes()

    def _take_alerts(self, alerts: Future[AlertState]) -> Future[None]:
        """Begins to read the tables that were left unread, and those that still look late."""
        with self.session.bigquery.deadline.paused():
            state = alerts.result()
        self.plan.accepted, snapshots = state.accepted, dict(self._snapshots)
        first = [own.ref for own in state.incidents if own.status is Status.UNKNOWN]
        for late in (own for own in state.incidents if own.cause in NO_NEW_DATA):
            snapshot = snapshots.get(late.ref._replace(table="*"))
            live = snapshot and snapshot.state_of(late.ref.table)
            first += [late.ref] if live and live.modified <= late.seen_at else []
        return begin(partial(self.doubts.read_first, dict.fromkeys(first), snapshots))

    def _add_jobs(self) -> None:
        """Once. The history gives its jobs before its first dataset."""
        finished, self._finished, session = self._finished, None, self.session
        if finished and (session.policy.lineage or not self.history_error):
            finished.read()
            self._new_jobs = finished.new
            self.unreadable_rows += finished.stored.unreadable_rows
            if self.depth is Depth.RECORD and not self.history_error:  # or it may have them
                name = session.policy.name
                self.rows.add(job_rows(finished.new, finished.spans, name, session.now))

    def _is_first_today(self, before: DatasetHistory) -> bool:
        return needs_full_snapshot(before, self.session.now, self.plan.policy.calendar)

    def _add_details(self, batch: Sequence[Pair]) -> None:
        is_one_slice = bool(self.plan.gate and self.plan.gate.partition)
        firsts = [pair for pair in batch if is_one_slice or self._is_first_today(pair[1])]
        self.tables.add_listings(firsts, is_needed=is_one_slice)
        if self.depth is Depth.RECORD:
            add_facts(self.session.bigquery, firsts, to_seconds(self.session.now))
        if self._learns and self.depth >= Depth.CHECK and not self.history_error:
            self.tables.add_older_shards(batch)
            self._day_one.add_histories(batch)
        self.session.bigquery.together(
            partial(
                self.slices.add_readings, batch if is_one_slice or not self.history_error else ()
            ),
            partial(self._definitions.add_records, batch if self.depth > Depth.TABLES else ()),
        )
        for snapshot, history in (pair for pair in batch if pair[0].denied):
            keep_denied(snapshot, history)

    def _pairs(self) -> Iterator[Pair]:
        tables, snapshots = self.tables, self._snapshots
        for history in self._stored:
            self._last_run = max(self._last_run, history.last_attempt)
            self.unreadable_rows += history.unreadable_rows
            if self.plan.gate:  # it is no run of the policy, and has no last one to catch up on
                history.last_run = 0
            is_listed = history.ref in snapshots
            was_read = len(history.snapshot_times) or history.error
            if tables.covers(history.ref) and (is_listed or was_read):
                tables.empty_projects.discard(history.project)
                snapshot = snapshots.pop(history.ref) if is_listed else tables.vanished(history)
                yield gathered(snapshot, history.tables), history
        for ref in sorted(snapshots):
            tables.empty_projects.discard(ref.project)
            self._unrecorded.add(ref)
            yield snapshots.pop(ref), DatasetHistory(ref.project, ref.dataset)

    def _histories(self) -> Iterator[DatasetHistory]:
        session, table, is_empty = self.session, self.session.snapshots_table, True
        try:
            for history in self._window():
                is_empty = False
                yield history
            if is_empty and self.depth is Depth.RECORD and table.exists():
                start = table.window_start(session.now, session.policy.calendar)
                if last := last_snapshot_before(table, session.policy.projects, start):
                    table.note_pause(last, session.now)
                    yield from self._window()
        except ServiceError as error:
            is_needed = self.depth is Depth.RECORD or self.needs_history
            is_needed |= PRESENCE in self.plan.checks
            is_denied = isinstance(error, BigQueryError) and error.is_denied
            if is_denied and (self.plan.gate or not is_needed):
                self.denial = explain_fault(error)  # explicit limits need no permission to it
            else:
                so = ", so only explicit limits were checked" if self.plan.checks else ""
                self.history_error = f"could not be read{so}: {explain_fault(error)}"

    def _window(self) -> Iterator[DatasetHistory]:
        session, policy, patterns = self.session, self.session.policy, self.plan.scope.patterns
        if (table := session.snapshots_table).exists():
            yield from read_recent(
                table,
                table.window_start(session.now, policy.calendar),
                session.now,
                policy.projects,
                [p.dataset for p in patterns] if all(p.literal_dataset for p in patterns) else [],
                self.tables.only_tables,
                cuts=lambda: (
                    d.dataset for p in policy.projects for d in session.datasets(p).visible
                ),
                policy=policy.name,
                jobs=self._stored_jobs,
            )


def _state_counts(pair: Pair) -> list[int]:
    snapshot, history = pair
    known = [len(table.states) for table in history.tables.values()]
    return known + [1] * (snapshot.table_count - len(known))
