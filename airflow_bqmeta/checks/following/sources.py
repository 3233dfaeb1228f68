"""What is known of the tables that others are built from, and their rows at any time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.stats import Floats, Ints
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.lineage.graph import Inputs
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.loads import added_up
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SEEN, SIZE, SLICE, States
from airflow_bqmeta.model.time import HOUR
from airflow_bqmeta.policy.policy import Policy

MOST_INPUTS = 30
JUST_WRITTEN = HOUR // 2  # before most of the snapshots that saw a table which is written all day


class Counts(NamedTuple):
    """A count of rows over time. Each column has the time of a write, when it was seen, and it."""

    written: Ints
    seen: Ints
    rows: Ints

    @classmethod
    def of(cls, states: States) -> "Counts":
        """An edit of labels is no build, and must not be held to what the inputs gained."""
        states = states[np.diff(states[:, CREATED : SIZE + 1], axis=0, prepend=-1).any(axis=1)]
        seen = states[:, SEEN].copy()
        written = np.maximum.accumulate(np.minimum(states[:, MODIFIED], seen))
        return cls(written, seen, states[:, ROWS].copy())

    def place_at(self, times: Ints) -> Ints:
        """That of the last write by then; -1 before the first."""
        return self.written.searchsorted(times, "right") - 1


@dataclass
class Source:
    held: Counts
    loaded: Counts  # the rows that came, whatever retention has taken since
    looked: Ints  # the times of its snapshots
    is_written_all_day: bool
    failures: Sequence[Finding] = ()

    @classmethod
    def of(cls, target: Target) -> "Source":
        assert target.history
        held = loaded = Counts.of(target.history.states)
        if target.loads is not target.states or target.family:
            loses = target.account.has_retention or (
                target.slices and target.slices.partitioning.expiry
            )
            if loses or np.count_nonzero(held.seen) < len(target.loads) // 2:
                is_by_day = target.loads[-1, SLICE] > 0
                loaded = Counts.of(added_up(target.loads, 0) if is_by_day else target.loads)
        ages = np.sort((loaded.seen - loaded.written)[-24:])
        is_all_day = 0 < ages[3 * len(ages) // 4] < JUST_WRITTEN or (
            len(ages) == 24 and loaded.seen[-1] - loaded.seen[-24] < 72 * HOUR
        )
        return cls(held, loaded, target.snapshot_times, bool(is_all_day))

    def rows_at(self, counts: Counts, times: Ints, writes: Sequence[int]) -> Floats:
        """Three rows: the likeliest count at each time, the least and the most. NaN if unknown.

        Of a table that is written all day, a snapshot sees only the last of several writes.
        `writes` are the times of its jobs, which show when there were no others.
        """
        place = counts.place_at(times)
        before = np.where(place < 0, np.nan, counts.rows[place])
        if not self.is_written_all_day:
            return np.array([before, before, before])
        after = np.minimum(place + 1, len(counts.rows) - 1)
        was_so = self.looked[np.maximum(self.looked.searchsorted(counts.seen[after]) - 1, 0)]
        is_known = (after == place) | (times <= was_so)
        if len(writes):
            jobs = np.searchsorted(writes, [was_so, times, counts.written[after] + HOUR // 30])
            is_known |= (jobs[0] == jobs[1]) & (jobs[1] < jobs[2])
        moved = np.where(is_known, 0, counts.rows[after] - before)
        share = ((times - was_so) / np.maximum(counts.written[after] - was_so, 1)).clip(0, 1)
        return np.array([before + own for own in (share * moved, moved.clip(max=0), moved.clip(0))])


@dataclass
class Sources:
    """It outlasts a batch, since a table and its inputs may be judged in different ones."""

    policy: Policy
    tables: dict[TableRef, Source] = field(default_factory=dict)
    views: dict[TableRef, Sequence[TableRef]] = field(default_factory=dict)

    def inputs(self, ref: TableRef, jobs: JobLog | None) -> list[TableRef]:
        """Jobs show what was really read. Views are looked through, as far as they are known."""
        found: dict[TableRef, None] = {}
        seen, waiting = {ref}, list(self.direct(ref, jobs))
        while waiting and len(found) < MOST_INPUTS:
            if (source := waiting.pop(0)) not in seen:
                seen.add(source)
                if source in self.views:
                    waiting += self.views[source] or self.direct(source, None)
                else:
                    found[source] = None
        return sorted(found)

    def direct(self, ref: TableRef, jobs: JobLog | None) -> Iterable[TableRef]:
        if jobs and (read := jobs.lineage.reads.get(ref)):
            return read
        return [own for manifest in self.policy.manifests for own in manifest.inputs.get(ref, ())]

    def graphs(self, jobs: JobLog | None) -> list[Inputs]:
        return [jobs.lineage.reads if jobs else {}, *(m.inputs for m in self.policy.manifests)]

    def every_input(self, jobs: JobLog | None) -> set[TableRef]:
        graphs = self.graphs(jobs)
        found = {source for graph in graphs for inputs in graph.values() for source in inputs}
        return found.union(*self.views.values()) if found else found

    def add_views(self, targets: Iterable[Target]) -> None:
        for target in (target for target in targets if target.is_view):
            record = target.history and target.history.view
            self.views[target.ref] = record.reads if record else ()

    def unknown(self, refs: Iterable[TableRef], jobs: JobLog | None) -> Iterator[TableRef]:
        """The inputs of these tables that may be read, and have not been."""
        for source in (source for ref in refs for source in self.inputs(ref, jobs)):
            is_ours = source.project in self.policy.projects and not self.policy.excludes(source)
            if is_ours and source not in self.tables:
                yield source
