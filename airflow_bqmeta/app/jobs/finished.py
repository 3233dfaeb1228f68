"""Adds the jobs that have finished since the last run to those that the history has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_bqmeta.app.jobs.repeats import with_repeats
from airflow_bqmeta.app.jobs.tables import LiveTables
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import NO_PERMISSION
from airflow_bqmeta.bigquery.jobs_view import finished_jobs
from airflow_bqmeta.lineage.staging import without_staging
from airflow_bqmeta.model.findings import INPUTS
from airflow_bqmeta.model.job_log import JobLog, JobsError, lineage_of, with_jobs
from airflow_bqmeta.model.jobs import LINEAGE_WINDOW, READERS_WINDOW, Job, JobKind, Span
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.table_jobs import writer_of
from airflow_bqmeta.model.time import HOUR, from_seconds, to_seconds
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.store.jobs import StoredJobs

SHARE_OF_TIMEOUT = 0.15
# The view may show a job late, and a build may have begun with a temporary table before the last
# run. Whole hours are read, since the view's query keeps each hour's first job.
REREAD = HOUR

Place = tuple[str, str]


class FinishedJobs:
    """Fills the run's log once the history's rows have come, and before any table is judged."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        tables: LiveTables,
        log: JobLog,
        stored: StoredJobs,
        *,
        records: bool,
    ) -> None:
        self._session, self._plan, self._tables, self._log = session, plan, tables, log
        self._records, self._now, self.stored = records, session.now, stored
        self.new: list[Job] = []
        self.spans: dict[Place, Span] = {}

    def read(self) -> None:
        log, policy, stored = self._log, self._session.policy, self.stored
        log.tables = stored.tables(self._now)
        # Another policy may leave out datasets that this one watches, so each has its own span.
        log.spans = stored.spans[policy.name] if self._records else stored.latest_spans()
        bigquery = self._session.bigquery.limited(policy.timeout * SHARE_OF_TIMEOUT)
        places = self._tables.places()
        answers = bigquery.map(lambda place: self._read(bigquery, place), places)
        found = sorted((job for own in answers for job in own), key=lambda job: job.last_active)
        self.new = with_repeats(bigquery, self._unknown(found), log, self._is_judged, self._now)
        log.lineage = lineage_of(log.tables)
        whole = with_jobs(log, self.new, self.spans, to_seconds(self._now))
        log.tables, log.spans, log.lineage = whole.tables, whole.spans, whole.lineage
        for ref, own in log.tables.items():
            state = self._tables.state(ref)
            if job := state and own.writer_at(state.written):
                log.writers.setdefault(ref, job)

    def _read(self, bigquery: BigQuery, place: Place) -> list[Job]:
        now, known, datasets = self._now, self._log.spans.get(place), []
        has_readers = self.stored.is_whole and not self._plan.gate
        since = now - (READERS_WINDOW if has_readers else LINEAGE_WINDOW)
        if known and known.until > to_seconds(now - READERS_WINDOW):
            since = from_seconds((known.until - REREAD) // HOUR * HOUR)
        else:
            known, datasets = None, [] if self.stored.is_whole else self._tables.datasets()
        try:
            jobs, reached = finished_jobs(bigquery, place, since, now, datasets)
        except BigQueryError as error:
            self._could_not_read(place, error)
            return []
        first = to_seconds(reached)
        first = known.since if known and first <= known.until else first
        self.spans[place] = Span(first, to_seconds(now))
        return jobs

    def _could_not_read(self, place: Place, error: BigQueryError) -> None:
        """The other checks are whole without jobs, so by default a denial is no problem."""
        (project, location), is_demanded = place, self._session.policy.lineage
        if error.is_denied and not is_demanded:
            self._log.denied += {project}.difference(self._log.denied)
        elif error.is_denied:
            why = JobsError(project, INPUTS, f"has no lineage: {NO_PERMISSION}", "warn")
            self._log.errors += {why}.difference(self._log.errors)
        else:
            message = f"its jobs in {location} could not be read: {error}"
            severity = "error" if is_demanded and INPUTS in self._plan.checks else "warn"
            self._log.errors.append(JobsError(project, INPUTS, message, severity))

    def _unknown(self, found: Sequence[Job]) -> list[Job]:
        """Those that the history lacks, of the tables that are watched and of their inputs."""
        tables, log = self._tables, self._log
        spread = (own for job in found for own in self._by_table(job))
        staged = list(without_staging(spread, tables.is_temporary, tables.monitored))
        jobs = [job for job in staged if job.table]
        jobs += self._failed_early([job for job in staged if not job.table], jobs)
        inputs = {source for job in jobs if self._is_watched(job) for source in job.sources}
        inputs.update(s for own in log.tables.values() for n in own.written for s in n.last.sources)
        projects = self._session.policy.projects
        wanted = (
            job
            for job in jobs
            if self._is_watched(job) or (job.table in inputs and job.table.project in projects)
        )
        return [job for job in wanted if job.table and not log.of(job.table).knows(job)]

    def _by_table(self, job: Job) -> Iterator[Job]:
        """A wildcard query reads each table that it matches."""
        if job.kind is not JobKind.READ or not job.table:
            yield job
        else:
            yield from (replace(job, table=ref) for ref in self._tables.matching(job.table))

    def _failed_early(self, failed: Sequence[Job], others: Sequence[Job]) -> list[Job]:
        """A query that does not compile names no table. It is for those that its task writes."""
        tasks: dict[object, set[TableRef | None]] = {writer_of(job): set() for job in failed}
        known = (own.last for jobs in self._log.tables.values() for own in jobs.written)
        for job in (*known, *others) if failed else ():
            if job.succeeded and job.kind is not JobKind.READ and writer_of(job) in tasks:
                tasks[writer_of(job)].add(job.table)
        return [replace(job, table=ref) for job in failed for ref in tasks[writer_of(job)]]

    def _is_watched(self, job: Job) -> bool:
        ref, policy = job.table, self._session.policy
        assert ref
        if self._tables.has_dataset(ref):
            return not policy.is_own(ref)
        is_skipped = ref.dataset.startswith("_") or policy.skips_dataset(*ref[:2])
        return ref.project in policy.projects and not (is_skipped or policy.is_own(ref))

    def _is_judged(self, ref: TableRef) -> bool:
        return self._tables.state(ref) is not None and self._plan.scope.covers(ref)
