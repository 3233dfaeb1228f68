"""The backtest: judges each earlier snapshot by what was known then."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from airflow_bqmeta.checks.dataset_targets import DatasetTargets, targets_of
from airflow_bqmeta.checks.evaluate import Accounts, evaluate
from airflow_bqmeta.checks.following.order import Needs, batches_after_inputs, needs_of
from airflow_bqmeta.checks.following.sources import Sources
from airflow_bqmeta.checks.presence import was_short_lived
from airflow_bqmeta.checks.tally import Tally
from airflow_bqmeta.checks.views.check import Views
from airflow_bqmeta.lineage.causes import name_causes
from airflow_bqmeta.lineage.graph import built_from
from airflow_bqmeta.model.batches import batches
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.history import (
    DatasetHistory,
    TableHistory,
    advance,
    forget_before,
    history_start,
)
from airflow_bqmeta.model.job_log import JobLog, with_jobs
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.snapshots import Snapshot, SnapshotSet
from airflow_bqmeta.model.states import COLUMNS
from airflow_bqmeta.model.time import HOUR, to_seconds
from airflow_bqmeta.policy.plan import Plan

JUDGED_EVERY = timedelta(days=31)


def state_counts(*datasets: DatasetTargets) -> list[int]:
    """A dataset's snapshot times count too, as the states that would take as much memory."""
    counts = [len(target.states) for dataset in datasets for target in dataset.targets]
    return counts + [len(dataset.history.snapshot_times) // COLUMNS for dataset in datasets]


def in_batches(
    datasets: Iterable[DatasetTargets], sources: Sources
) -> Iterator[list[DatasetTargets]]:
    """Of one moment. Each comes with the datasets that it is built from, or after them."""
    policy = sources.policy

    def is_watched(ref: TableRef) -> bool:
        return ref.project in policy.projects and not policy.skips_dataset(*ref[:2])

    def needs(first: DatasetTargets) -> Needs:
        jobs = next((target.job_log for target in first.targets), None)
        return needs_of(sources.graphs(jobs), is_watched)

    return batches_after_inputs(datasets, lambda own: own.snapshot, needs, state_counts)


class Histories:
    """Each dataset's history, as it grows from one snapshot to the next."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.jobs = plan, JobLog()
        self._current: dict[TableRef, DatasetHistory] = {}
        # Short-lived tables would be copied and judged at each later snapshot, to no effect.
        self._passed: dict[TableRef, dict[str, TableHistory]] = defaultdict(dict)
        self._named = {name for _, name in plan.scope.full_names()}

    def advance(self, taken: SnapshotSet) -> Iterator[tuple[Snapshot, DatasetHistory]]:
        start = history_start(taken.at, self._plan.policy.calendar)
        if taken.spans and self._plan.policy.lineage is not False:
            self.jobs = with_jobs(self.jobs, taken.jobs, taken.spans, to_seconds(taken.at))
        known = [ref for ref, h in self._current.items() if h.tables and (taken.whole or h.gone)]
        for snapshot in taken.with_gone(known):
            ref = snapshot.ref
            if self._plan.policy.skips_dataset(ref.project, ref.dataset):
                continue
            before = self._current.get(ref) or DatasetHistory(ref.project, ref.dataset)
            before = forget_before(self._without_passed(before, snapshot), start)
            own = gathered(snapshot, before.tables)
            self._current[ref] = advance(before, own, taken.at)
            yield own, self._current[ref]

    def targets(self, taken: SnapshotSet) -> list[DatasetTargets]:
        """Each table's account goes on from the snapshot before."""
        pairs = list(self.advance(taken))
        datasets = [targets_of(*pair, taken.at, self._plan, jobs=self.jobs) for pair in pairs]
        for dataset in datasets:
            dataset.history.accounts = dataset.history.accounts | dataset.accounts
        return datasets

    def whole(self, ref: TableRef) -> DatasetHistory:
        history = self._current[ref]
        first = history.snapshot_times[0] if len(history.snapshot_times) else 0
        passed = {name: t for name, t in self._passed[ref].items() if (t.gone_at or 0) > first}
        return replace(history, tables=passed | history.tables, passed={})

    def _without_passed(self, history: DatasetHistory, snapshot: Snapshot) -> DatasetHistory:
        """Sets aside short-lived tables that are gone. One that returns gets its history back."""
        passed = self._passed[history.ref]
        tables: dict[str, TableHistory] = {}
        last = int(history.snapshot_times[-1]) if len(history.snapshot_times) else 0
        for name, table in history.tables.items():
            is_old = table.gone_at is not None and last - table.gone_at > HOUR
            is_passed = is_old and was_short_lived(name, table) and name not in self._named
            (passed if is_passed else tables)[name] = table
        tables |= {name: passed.pop(name) for name in snapshot.tables if name in passed}
        return replace(history, tables=tables, passed=passed)


def moments(
    snapshot_sets: Iterable[SnapshotSet], plan: Plan
) -> Iterator[tuple[datetime, list[DatasetTargets]]]:
    """Each run's snapshots, oldest first, joined to those before them."""
    histories = Histories(plan)
    for taken in snapshot_sets:
        yield taken.at, histories.targets(taken)


def last_moment(
    snapshot_sets: Iterable[SnapshotSet], plan: Plan
) -> tuple[datetime | None, list[DatasetTargets]]:
    """The time of the last run, and each dataset as its own last snapshot left it.

    It judges a snapshot now and then on the way, so that a failure outlasts the window.
    """
    histories, at, judged = Histories(plan), None, None
    latest: dict[TableRef, tuple[Snapshot, datetime]] = {}
    for taken in snapshot_sets:
        at, judged = taken.at, judged or taken.at
        pairs = list(histories.advance(taken))
        latest |= {snapshot.ref: (snapshot, at) for snapshot, _ in pairs}
        if at - judged >= JUDGED_EVERY:
            judged = at
            for dataset in (targets_of(*pair, at, plan, jobs=histories.jobs) for pair in pairs):
                evaluate(dataset.targets, plan.scope)
                dataset.history.accounts = dataset.history.accounts | dataset.accounts
    return at, [
        targets_of(snapshot, histories.whole(ref), seen, plan, jobs=histories.jobs)
        for ref, (snapshot, seen) in sorted(latest.items())
    ]


def replay(snapshot_sets: Iterable[SnapshotSet], plan: Plan, result: RunResult) -> None:
    tables: set[TableRef] = set()
    tally, at, accounts, sources = Tally(plan, result), None, Accounts(), Sources(plan.policy)
    for batch in batches(moments(snapshot_sets, plan), lambda m: state_counts(*m[1])):
        targets = [t for _, datasets in batch for dataset in datasets for t in dataset.targets]
        jobs = targets[-1].job_log if targets else None
        evaluation = evaluate(targets, plan.scope, jobs, accounts, sources)
        tables.update(target.ref for target in evaluation.findings)
        for at, datasets in batch:
            first = len(result.findings)
            matched = tally.matched  # a pattern is idle if it never matched
            tally = Tally(plan, result)
            tally.matched = matched
            for dataset in datasets:
                tally.add(dataset, evaluation, at)
            tally.add_missing(at)
            if any(target.is_view for dataset in datasets for target in dataset.targets):
                views = Views(plan)
                for dataset in datasets:
                    views.add(dataset, evaluation)
                tally.add_views(views.findings())
            if len(failures := [f for f in result.findings[first:] if f.status is Status.FAIL]) > 1:
                jobs = next((t.job_log for dataset in datasets for t in dataset.targets), None)
                name_causes(failures, built_from([sources.views, *sources.graphs(jobs)]), {})
    if at:
        tally.close(at)
    result.tables = len(tables)
