"""Finds the latest load of many tables among one project's jobs, in few requests.

The newest jobs are listed. Where they do not reach far enough, INFORMATION_SCHEMA.JOBS tells which
jobs matter, and only the stretches of the list that hold those are read, for their counts.
Where those are many, the counts are kept for the next run.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from airflow_bqmeta.app.jobs.tables import LiveTables
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import PAGE_ITEMS, BigQuery, TimeShare
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import child_jobs, get_job, list_jobs
from airflow_bqmeta.bigquery.jobs_view import Indexed, latest_loads
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.job_loads import HANDOVER, PARTITION_STANDS, as_committed
from airflow_bqmeta.model.jobs import LOAD_WINDOW, LONGEST_JOB, Job, JobKind
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.model.working_tables import real_table
from airflow_bqmeta.store.load_counts import LoadCountsTable
from airflow_bqmeta.store.table import explain_fault

log = logging.getLogger(__name__)

SHARE_OF_TIMEOUT = 0.1

LISTED_PAGES = 3
LISTED_SCRIPTS = 4
FEW_STRETCHES = 4  # to keep their counts would take as many requests as to list them again
MOST_STRETCHES = 100
STRETCH_PAGES = 3
MOST_PAGES = 40  # of the running jobs, or of the statements of a script that is named by its id
SHORTEST_SEARCH = timedelta(days=8)

_NO_VIEW = (
    "its latest load is older than the jobs that can be listed in one run, and "
    "INFORMATION_SCHEMA.JOBS could not be read"
)
_TOO_MANY = (
    "the counts of its latest load could not be read within one run's limit on requests; "
    "if that lasts beyond the monitor's next runs, give `load` to fewer tables"
)
_TOO_MANY_RUNNING = "too many jobs are running to tell whether a load of it has run for too long"


class KeptCounts:
    def __init__(self, session: Session) -> None:
        self._session, self._share = session, TimeShare(session.policy.timeout * SHARE_OF_TIMEOUT)
        self._new: list[tuple[str, str, Job]] = []

    def counted(self, project: str, location: str, jobs: Sequence[Job]) -> list[Job]:
        """Those of the jobs whose counts an earlier run has read."""
        found: list[Job] = []
        with self._table("read") as table:
            found += table.counted(project, location, jobs)
        return found

    def add(self, project: str, location: str, jobs: Iterable[Job]) -> None:
        self._new += ((project, location, job) for job in jobs)

    def store(self) -> None:
        with self._table("written") as table:
            table.add(self._new, self._session.history_location)

    @contextmanager
    def _table(self, done: str) -> Iterator[LoadCountsTable]:
        with self._share.of(self._session.bigquery) as bigquery:
            table = LoadCountsTable(bigquery, self._session.policy.history)
            try:
                yield table
            except ServiceError as error:
                log.info("%s could not be %s: %s", table.ref, done, explain_fault(error))


class Wanted(NamedTuple):
    written: datetime | None  # None for a table that is not there
    timed: bool  # has a `max_duration`


class LoadSearch:
    def __init__(
        self,
        bigquery: BigQuery,
        project: str,
        now: datetime,
        wanted: Mapping[TableRef, Wanted],
        tables: LiveTables,
        kept: KeptCounts,
    ) -> None:
        self._bigquery, self._project, self._now = bigquery, project, now
        self._wanted, self._tables, self._kept = wanted, tables, kept
        self._scripts: dict[str, Job] = {}
        self._standing = now - PARTITION_STANDS - ONE_DAY
        self._jobs: dict[str, Job] = {}
        self._counted: set[str] = set()  # the ids of those that did not come from the view
        self._stretches_left = MOST_STRETCHES
        self._uncounted: set[TableRef] = set()
        self.unseen: dict[TableRef, str] = {}

    def run(self) -> list[Job]:
        """Raises BigQueryError when the project's jobs cannot be listed."""
        reached = self._list()
        unsettled = self._read_scripts() + (self._unsettled(reached) if reached else [])
        may_hide = reached and reached > self._standing
        by_partition = self._loaded_by_partition() if may_hide else set()
        refs = {*unsettled, *by_partition}
        for location in sorted(filter(None, set(map(self._tables.location, refs)))):
            here = {ref for ref in refs if self._tables.location(ref) == location}
            try:
                self._look_up(location, here, by_partition)
            except BigQueryError as error:
                self.unseen |= dict.fromkeys(here.intersection(unsettled), f"{_NO_VIEW}: {error}")
        if reached and (timed := [ref for ref, table in self._wanted.items() if table.timed]):
            self._list_running(timed)
        return as_committed(list(self._jobs.values()), self._now)

    def _list_running(self, timed: Sequence[TableRef]) -> None:
        """A load that hangs may be older than all the jobs that were listed."""
        running = list_jobs(self._bigquery, self._project, None, self._now, stateFilter="running")
        pages = list(islice(running, MOST_PAGES))
        self._keep([job for page in pages for job in page.jobs])
        if pages[-1].oldest:
            self.unseen |= dict.fromkeys(timed, _TOO_MANY_RUNNING)

    def _list(self) -> datetime | None:
        """List while that is likely to help. Gives the time reached, or None for the whole list."""
        pages = list_jobs(self._bigquery, self._project, self._now - LOAD_WINDOW, self._now)
        reached = self._now
        for pages_left, page in zip(reversed(range(LISTED_PAGES)), pages, strict=False):
            self._keep_counted(page.jobs)
            self._give_up_on(page.unreachable)
            if not page.oldest:
                return None
            span, reached = reached - page.oldest, page.oldest
            writes = [self._wanted[ref].written or reached for ref in self._unsettled(reached)]
            if not writes or min(writes) < reached - pages_left * span:
                break
        return reached

    def _give_up_on(self, locations: Sequence[str]) -> None:
        for location in locations:
            places = {ref: self._tables.location(ref) or "" for ref in self._wanted}
            there = (ref for ref, place in places.items() if place.lower() == location.lower())
            self.unseen |= dict.fromkeys(there, f"BigQuery could not list the jobs in {location}")
        if locations:
            self._wanted = {r: own for r, own in self._wanted.items() if r not in self.unseen}

    def _read_scripts(self) -> list[TableRef]:
        """A script can hide a later load than those we know. Gives the tables left in doubt."""
        scripts = sorted(self._scripts.values(), key=self._ends, reverse=True)
        for count, script in enumerate(scripts):
            doubtful = self._unsettled(self._ends(script), timedelta())
            if not doubtful or count == LISTED_SCRIPTS:
                return doubtful
            children = child_jobs(self._bigquery, self._project, script, self._now, LISTED_PAGES)
            self._keep_counted(children)
        return []

    def _ends(self, job: Job) -> datetime:
        return job.ended or self._now

    def _keep(self, jobs: Sequence[Job]) -> None:
        for job in reversed(jobs):
            (self._scripts if job.kind is JobKind.SCRIPT else self._jobs)[job.id] = job

    def _keep_counted(self, jobs: Iterable[Job]) -> None:
        self._keep(whole := list(jobs))
        self._counted.update(job.id for job in whole)

    def _unsettled(self, after: datetime, margin: timedelta = HANDOVER) -> list[TableRef]:
        """The tables with no finished load that began well after that time."""
        loads = self._tables.loads(self._jobs.values())
        return [
            ref
            for ref in self._wanted
            if not any(job.ended and job.started - margin >= after for job in loads.get(ref, ()))
        ]

    def _loaded_by_partition(self) -> set[TableRef]:
        """In these tables, an older load's failure can still count after a later load."""
        loads = self._tables.loads(self._jobs.values())
        return {ref for ref in self._wanted if any(job.partition for job in loads.get(ref, ()))}

    def _look_up(self, location: str, refs: set[TableRef], by_partition: set[TableRef]) -> None:
        since = min(self._since(self._wanted[ref].written) for ref in refs)
        since = since if by_partition.isdisjoint(refs) else min(since, self._standing)
        datasets = sorted({ref.dataset for ref in refs})
        index = [*latest_loads(self._bigquery, self._project, location, datasets, since, self._now)]
        latest = list(self._latest(index, refs))
        self._take(location, latest)
        # Only now is it known what the copies copied.
        copies = (self._jobs[entry.job.id] for entry in latest if entry.job.kind is JobKind.COPY)
        copy_of = {source: job for job in copies for source in job.sources}
        staging = [
            entry
            for entry in index
            if entry.job.table in copy_of
            and copy_of[entry.job.table].started - self._ends(entry.job) <= HANDOVER
        ]
        self._take(location, staging)
        for source in self._uncounted & copy_of.keys():
            self._uncounted.add(self._owner(copy_of[source]))
        self.unseen |= dict.fromkeys(self._uncounted & refs, _TOO_MANY)

    def _take(self, location: str, entries: Sequence[Indexed]) -> None:
        """Keep these jobs, with the counts that the view lacks."""
        self._keep([entry.job for entry in entries if entry.job.id not in self._jobs])
        lacking = [
            e for e in entries if e.job.succeeded and e.job.rows is None and not e.job.replaces
        ]
        is_many = len([*_stretches(lacking)]) > FEW_STRETCHES
        if is_many:
            kept = self._kept.counted(self._project, location, [entry.job for entry in lacking])
            self._keep_counted(job for job in kept if job.id not in self._counted)
            ids = {job.id for job in kept}
            lacking = [entry for entry in lacking if entry.job.id not in ids]
        left = self._count(lacking)
        self._uncounted.update(self._owner(entry.job) for entry in left)
        if is_many:
            found = (self._jobs[e.job.id] for e in lacking if e.job.id in self._counted)
            self._kept.add(self._project, location, (job for job in found if job.succeeded))

    def _count(self, entries: Sequence[Indexed]) -> list[Indexed]:
        """Gives those left. Where other locations' jobs fill a stretch, its rest is a new one."""
        before = None
        while (left := [e for e in entries if e.job.id not in self._counted]) != before:
            before, stretches = left, list(islice(_stretches(left), self._stretches_left))
            self._stretches_left -= len(stretches)
            for jobs in self._bigquery.map(self._read_stretch, stretches):
                self._keep_counted(job for job in jobs if job.table and not job.transaction)
        return left

    def _since(self, written: datetime | None) -> datetime:
        """A table's latest load is no older than its last write, unless that was a label edit."""
        if written is None or written < self._now - LOAD_WINDOW:
            return self._now - SHORTEST_SEARCH
        return max(min(written - LONGEST_JOB, self._now - SHORTEST_SEARCH), self._now - LOAD_WINDOW)

    def _read_stretch(self, stretch: Sequence[Indexed]) -> list[Job]:
        newest, oldest = stretch[0], stretch[-1]
        if newest.place is None:
            job = get_job(self._bigquery, self._project, newest.location, newest.job.id)
            return [job] if job else []
        pages = list_jobs(self._bigquery, self._project, oldest.created, newest.created)
        return [job for page in islice(pages, STRETCH_PAGES) for job in page.jobs]

    def _owner(self, job: Job) -> TableRef:
        assert job.table
        return self._tables.monitored(real_table(job.table) or job.table)

    def _latest(self, entries: list[Indexed], refs: set[TableRef]) -> Iterator[Indexed]:
        """Of a family's shards and a table's temporary tables, only the latest matter."""
        by_table: dict[TableRef, list[Indexed]] = {}
        for entry in entries:
            if (ref := self._owner(entry.job)) in refs:
                by_table.setdefault(ref, []).append(entry)
        for own in by_table.values():
            latest = max((e.job.started for e in own if e.job.ended), default=own[0].job.started)
            newest = max(real_table(e.job.table) or e.job.table for e in own if e.job.table)
            for entry in own:
                job = entry.job
                may_stand = job.table == newest or job.partition
                if not job.ended or may_stand or latest - job.ended <= HANDOVER:
                    yield entry


def _stretches(entries: list[Indexed]) -> Iterator[list[Indexed]]:
    """Groups of jobs that one page of the list can hold, newest first."""
    stretch: list[Indexed] = []
    for entry in sorted(entries, key=lambda e: (e.location, -e.created.timestamp())):
        if entry.place is None:
            yield [entry]
            continue
        first = stretch[0] if stretch else entry
        if first.location != entry.location or entry.place - (first.place or 0) >= PAGE_ITEMS:
            yield stretch
            stretch = []
        stretch.append(entry)
    if stretch:
        yield stretch
