"""Who writes and who reads one table. Times are epoch seconds, oldest first."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.model.history import HISTORY_DAYS
from airflow_bqmeta.model.jobs import LINEAGE_WINDOW, READERS_WINDOW, SAME_WRITE, Job, JobKind
from airflow_bqmeta.model.states import MODIFIED, States
from airflow_bqmeta.model.time import DAY, HOUR, to_seconds

LATEST_RUNS = 30  # a series keeps so many beside those of the lineage's window; a person's, all
LATEST_READS = 5  # of a person, to show a cron job. Of any other account, the last is enough
READ_RENEWAL = 3 * DAY  # a reader is stored again after so long
SAME_TIME_OF_DAY = HOUR // 2
NEAREST_DAYS = 4
MOST_DAYS_BY_HAND = 10  # in two weeks; nobody repeats a task by hand on more


class Run(NamedTuple):
    ended: int
    started: int
    added: int  # the change in the table's rows; 0 where the job gives no figure


class Series(NamedTuple):
    """The jobs of a table that differ only in their ids, times and figures."""

    last: Job
    runs: Sequence[Run]


class Act(NamedTuple):
    """One job of a series."""

    run: Run
    like: Job  # the series' last job
    is_by_hand: bool

    @property
    def job(self) -> Job | None:
        """Only the last of a series is known by its id."""
        return self.like if to_seconds(self.like.last_active) == self.run.ended else None

    def describe(self) -> dict[str, str]:
        """A finding's `context["job"]`."""
        said = self.like.describe()
        return said if self.job else {k: said[k] for k in ("user", "dag", "task") if k in said}


def series_key(job: Job) -> tuple[object, ...]:
    who = job.user, job.dag, job.task, bool(job.invocation), job.is_automated
    return *who, job.kind, job.replaces, job.sources, bool(job.error), job.repeats


def run_of(job: Job) -> Run:
    return Run(to_seconds(job.last_active), to_seconds(job.started), job.added or 0)


@dataclass(frozen=True)
class TableJobs:
    series: Sequence[Series] = ()

    def joined(self, more: Iterable[Series], now: int) -> TableJobs:
        """With these too, as a read of the history would give them at that time."""
        found = {series_key(own.last): own for own in self.series}
        for new in more:
            if old := found.get(key := series_key(new.last)):
                last = max(old.last, new.last, key=lambda job: job.last_active)
                found[key] = Series(last, [*old.runs, *new.runs])
            else:
                found[key] = new
        kept = (_kept(own, now) for own in found.values())
        return TableJobs(sorted((own for own in kept if own.runs), key=_order))

    def with_jobs(self, jobs: Iterable[Job], now: int) -> TableJobs:
        return self.joined((Series(job, [run_of(job)]) for job in jobs), now)

    def knows(self, job: Job) -> bool:
        """Whether storing it would add nothing. One read in a few days stands for the others."""
        ended = to_seconds(job.last_active)
        if job.kind is JobKind.READ:
            alike = (own for own in self.series if series_key(own.last) == series_key(job))
            return any(ended - own.runs[-1].ended < READ_RENEWAL for own in alike)
        # What was found out beside the view, such as that it is a repeat, is not found again.
        same = (own for own in self.series if _as_viewed(own.last) == _as_viewed(job))
        return any(run.ended == ended for own in same for run in reversed(own.runs))

    @cached_property
    def written(self) -> list[Series]:
        """Those of its successful writes, the one with the latest job last."""
        return [s for s in self.series if s.last.kind is not JobKind.READ and not s.last.error]

    @cached_property
    def writes(self) -> list[Act]:
        return self._acts(self.written)

    @cached_property
    def reads(self) -> list[Act]:
        return self._acts([own for own in self.series if own.last.kind is JobKind.READ])

    @cached_property
    def by_hand(self) -> list[Act]:
        """Its writes that a person's account ran at no regular time."""
        has_people = any(own.last.is_by_person for own in self.written)
        return [act for act in self.writes if act.is_by_hand] if has_people else []

    @property
    def usual_writer(self) -> Job | None:
        """The latest job of the pipeline that has made most of its latest writes."""
        acts = [act for act in self.writes if not act.is_by_hand][-LATEST_RUNS // 3 :]
        writers = [writer_of(act.like) for act in reversed(acts)]
        usual = max(writers, key=writers.count, default=None)
        return next((act.like for act in reversed(acts) if writer_of(act.like) == usual), None)

    def is_by_hand(self, job: Job) -> bool:
        """For any of its writes, also one that is not the last of its series."""
        ended = to_seconds(job.last_active)
        return any(a.run.ended == ended and a.like.user == job.user for a in self.by_hand)

    def readers(self, now: datetime) -> dict[str, int]:
        """The accounts that queried it in the readers' window, with a time at which each did.

        That time may be up to `READ_RENEWAL` before the account's last query.
        """
        since = to_seconds(now - READERS_WINDOW) - READ_RENEWAL
        reads = (own for own in self.series if own.last.kind is JobKind.READ)
        return {s.last.user or "": s.runs[-1].ended for s in reads if s.runs[-1].ended > since}

    def writer_at(self, written: datetime) -> Job | None:
        """The job that left the table with this modified time, if that was its latest job."""
        last = self.written[-1].last if self.written else None
        return last if last and abs(written - last.last_active) <= SAME_WRITE else None

    @staticmethod
    def _acts(series: Sequence[Series]) -> list[Act]:
        times: dict[str | None, list[int]] = defaultdict(list)
        for own in (own for own in series if own.last.is_by_person):
            times[own.last.user] += (run.ended for run in own.runs)
        by_hand = {user: set(own) - regular_times(sorted(own)) for user, own in times.items()}
        acts: list[Act] = []
        for job, runs in series:
            by_person = by_hand[job.user] if job.is_by_person else set()
            acts += (Act(run, job, run.ended in by_person) for run in runs)
        return sorted(acts, key=lambda act: act.run)


NO_JOBS = TableJobs()


def places_in(states: States, ends: Sequence[int]) -> list[int]:
    """For each job's end, the first state that holds its write; `len(states)` if none does."""
    slack = int(SAME_WRITE.total_seconds())
    # A job ends a moment after its table's modified time.
    until = states[:, MODIFIED] + slack
    until[:-1] = np.minimum(until[:-1], (states[:-1, MODIFIED] + states[1:, MODIFIED]) // 2)
    places: list[int] = np.maximum.accumulate(until).searchsorted(ends).tolist()
    return places


def writer_of(job: Job) -> tuple[str | None, ...]:
    return job.user, job.dag, job.task


def _as_viewed(job: Job) -> tuple[object, ...]:
    return *writer_of(job), job.kind, bool(job.error)


def _order(series: Series) -> tuple[datetime, str]:
    return series.last.last_active, series.last.id


def _kept(series: Series, now: int) -> Series:
    runs = sorted({run.ended: run for run in series.runs}.values())
    first = bisect_left(runs, (now - HISTORY_DAYS * DAY,))
    if series.last.kind is JobKind.READ:
        first = max(first, len(runs) - (LATEST_READS if series.last.is_by_person else 1))
    elif not series.last.is_by_person:
        recent = bisect_left(runs, (now - LINEAGE_WINDOW.days * DAY,))
        first = max(first, min(recent, len(runs) - LATEST_RUNS))
    return Series(series.last, runs[first:])


def regular_times(times: Sequence[int], *, by_days: bool = True) -> set[int]:
    """Those that came at one time of day, or `by_days` on nearly every day."""
    days = sorted(counts := Counter(time // DAY for time in times))
    found, timed = set(), set()
    for at in times:
        place = bisect_left(days, day := at // DAY)
        before, after = place - bisect_left(days, day - 14), bisect_left(days, day + 15) - place - 1
        if by_days and max(before, after) >= MOST_DAYS_BY_HAND:
            found.add(at)
            continue
        around = days[max(place - NEAREST_DAYS, 0) : place + NEAREST_DAYS + 1]
        nearest = sorted(around, key=lambda other: abs(other - day))[1 : NEAREST_DAYS + 1]
        # Among many jobs in a day, one is near by chance.
        near = max(SAME_TIME_OF_DAY // counts[day], SAME_TIME_OF_DAY // 10)
        same = [other for other in nearest if _has_near(times, at + (other - day) * DAY, near)]
        if len(same) >= max(2, len(nearest) - 1) and _are_evenly_spaced([day, *same]):
            timed.add(at)
    return found | timed if 3 * len(found | timed) >= len(times) else found


def _are_evenly_spaced(days: Sequence[int]) -> bool:
    """A person may work at one time of day by chance, but weeks apart no schedule is so uneven."""
    gaps = np.diff(sorted(days))
    cycles = gaps / gaps.min()
    return bool(gaps.max() <= 8 or (np.abs(cycles - np.rint(cycles)) <= 0.12).all())


def _has_near(times: Sequence[int], at: int, near: int) -> bool:
    return bisect_left(times, at - near) < bisect_left(times, at + near + 1)
