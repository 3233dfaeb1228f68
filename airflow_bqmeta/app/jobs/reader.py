"""Reads the jobs that the `load` check needs: once, after the live metadata."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from airflow_bqmeta.app.jobs.search import MOST_PAGES, KeptCounts, LoadSearch, Wanted
from airflow_bqmeta.app.jobs.tables import LiveTables
from airflow_bqmeta.app.jobs.trocco import read_transfers
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import NO_PERMISSION, child_jobs, get_job
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.findings import LOAD
from airflow_bqmeta.model.job_loads import steady_name
from airflow_bqmeta.model.job_log import JobLog, JobsError
from airflow_bqmeta.model.jobs import SAME_WRITE, Job, JobKind, looks_temporary
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.scope import Scope
from airflow_bqmeta.trocco.api import TroccoError

TRANSFER_RETIRED = timedelta(days=2)

# A bare id, the console's `project:location.id`, or `project:location:id` as Airflow pushes it.
_JOB_ID = re.compile(r"(?:(.+):([A-Za-z0-9-]+)[.:])?([A-Za-z0-9_-]{1,1024})")


def read_loads(
    session: Session, plan: Plan, tables: LiveTables, job_id: str | None, *, stores: bool
) -> JobLog:
    """What could not be read is in the log's `errors`."""
    reader = _JobReader(session, plan.scope, tables, stores=stores)
    if LOAD in plan.checks and any(rule.load.enabled for rule in session.policy.rules):
        reader.log.has_loads = True
        reader.read_loads(job_id)
    return reader.log


class _JobReader:
    def __init__(self, session: Session, scope: Scope, tables: LiveTables, *, stores: bool) -> None:
        self._session, self._scope, self._stores = session, scope, stores
        self._tables, self._monitored = tables, tables.monitored
        self._policy, self._now = session.policy, session.now
        self.log = JobLog()

    def read_loads(self, job_id: str | None) -> None:
        wanted, log = {ref: self._want(ref) for ref in self._tables.with_load_rule()}, self.log
        if job_id is not None:
            self._read_one(job_id.strip(), wanted)
        elif wanted:
            if self._policy.trocco:
                self._read_trocco(wanted)
            self._search({ref: t for ref, t in wanted.items() if not self._is_troccos(ref, t)})
        loaded = {steady_name(r) for r, own in log.loads.items() if any(j.succeeded for j in own)}
        for ref, loads in list(log.loads.items()):
            loads[:] = sorted(map(self._without_excluded, loads), key=lambda job: job.last_active)
            for job in loads:
                self._note_writer(ref, job)
            was_retried = steady_name(ref) != ref and steady_name(ref) in loaded
            is_temporary = was_retried or looks_temporary(ref)
            if ref not in wanted and self._tables.is_absent(ref) and not is_temporary:
                log.never_made.append(ref)
        for ref in wanted:  # a shard that is named in full is judged on its own
            if (family := self._monitored(ref)) != ref:
                log.loads[ref] = [job for job in log.loads.get(family, ()) if job.table == ref]

    def _without_excluded(self, job: Job) -> Job:
        return replace(job, error=self._scope.without_excluded(job.error)) if job.error else job

    def _want(self, ref: TableRef) -> Wanted:
        state, limit = self._tables.state(ref), self._policy.settings(ref).load.max_duration
        return Wanted(state.written if state else None, limit is not None)

    def _read_trocco(self, wanted: Mapping[TableRef, Wanted]) -> None:
        project = min(ref.project for ref in wanted)
        try:
            if warning := read_transfers(self._session, self._scope, wanted, self.log):
                self._error(project, LOAD, warning, "warn")
        except TroccoError as error:
            self.log.silent.update(wanted)  # any of them may be a transfer's
            for project in sorted({ref.project for ref in wanted}):
                self._error(project, LOAD, f"TROCCO's jobs could not be read: {error}")

    def _is_troccos(self, ref: TableRef, table: Wanted) -> bool:
        """A transfer no longer counts for a table that has long been written without it."""
        loads = self.log.loads.get(ref, ())
        if ref in self.log.unseen or (loads and self._policy.settings(ref).load.trocco_id):
            return True
        return not _written_since(table, loads, TRANSFER_RETIRED)

    def _search(self, wanted: Mapping[TableRef, Wanted]) -> None:
        """A job runs in its table's project or, failing that, in another of the policy's."""
        jobs: list[Job] = []
        loads: dict[TableRef, list[Job]] = {}
        owners, searched = {ref.project for ref in wanted}, set()
        bigquery, kept = self._session.bigquery, KeptCounts(self._session)
        for project in sorted(self._policy.projects, key=lambda project: project not in owners):
            sought = {
                self._monitored(ref): table
                for ref, table in wanted.items()
                if ref.project == project
                or (
                    ref.project in searched
                    and ref not in self.log.silent
                    and _written_since(table, loads.get(self._monitored(ref), ()), SAME_WRITE)
                )
            }
            searched.add(project)
            if not sought:
                continue
            search = LoadSearch(bigquery, project, self._now, sought, self._tables, kept)
            try:
                jobs += search.run()
            except BigQueryError as error:
                self.log.silent.update(ref for ref in wanted if self._monitored(ref) in sought)
                why = NO_PERMISSION if error.is_denied else error
                self._error(project, LOAD, f"its loads could not be checked: {why}")
            self.log.unseen |= search.unseen
            loads = self._tables.loads(jobs)
        if self._stores:
            kept.store()
        for ref, own in loads.items():
            transfers = self.log.loads.get(ref, ())
            if all(own[-1].last_active - job.last_active > TRANSFER_RETIRED for job in transfers):
                self.log.loads[ref] = own

    def _read_one(self, job_id: str, wanted: Mapping[TableRef, Wanted]) -> None:
        log, project = self.log, self._policy.projects[0]
        try:
            jobs = self._job_and_children(job_id)
        except BigQueryError as error:
            log.silent.update(wanted)
            why = error.explain("bigquery.jobs.get")
            self._error(project, LOAD, f"job {job_id} could not be read: {why}")
            return
        log.loads = self._tables.loads(jobs)
        if jobs and not jobs[0].succeeded and (jobs[0].kind is JobKind.SCRIPT or not jobs[0].table):
            # It may have failed before it named its table, and a script may have rolled back.
            hit = [ref for ref in wanted if ref in log.loads] or wanted
            log.loads |= {ref: [jobs[0]] for ref in hit}
        named = {name for _, name in self._scope.full_names()}
        for ref in (ref for ref in wanted if self._monitored(ref) not in log.loads):
            log.unseen[ref] = f"job {job_id} did not load this table"
            if ref.table not in named:
                log.silent.add(ref)
        if log.silent.issuperset(wanted):
            self._error(project, LOAD, f"job {job_id} loaded none of the tables to be checked")

    def _job_and_children(self, job_id: str) -> list[Job]:
        parts = _JOB_ID.fullmatch(job_id)
        if not parts:
            raise InputError(f"{job_id[:100]!r} is not a job id. Give ID or PROJECT:LOCATION.ID.")
        projects = dict.fromkeys((*self._policy.projects, self._policy.job_project))
        locations = sorted({location for _, location in self._tables.places()}) or ["US"]
        places = (
            [(parts[1], parts[2])] if parts[1] else [(p, at) for p in projects for at in locations]
        )
        bigquery = self._session.bigquery
        for project, location in places:
            try:
                job = get_job(bigquery, project, location, parts[3])
            except BigQueryError as error:
                if error.is_missing:
                    continue
                raise
            if job and job.kind is JobKind.SCRIPT:
                return [job, *child_jobs(bigquery, project, job, self._now, MOST_PAGES)]
            return [job] if job else []
        raise BigQueryError("notFound", "there is no such job; give it as PROJECT:LOCATION.ID")

    def _note_writer(self, ref: TableRef, job: Job) -> None:
        """Blame a job only for the state that it left."""
        state = self._tables.state(self._monitored(ref))
        if state and job.succeeded and abs(state.written - job.last_active) <= SAME_WRITE:
            self.log.writers[self._monitored(ref)] = job

    def _error(self, project: str, check: str, message: str, severity: str = "error") -> None:
        self.log.errors.append(JobsError(project, check, message, severity))


def _written_since(table: Wanted, loads: Sequence[Job], margin: timedelta) -> bool:
    """Whether these loads leave the table's last write unexplained."""
    latest = max((job.last_active for job in loads), default=None)
    return latest is None or (table.written is not None and table.written - latest > margin)
