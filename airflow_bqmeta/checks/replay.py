"""The backtest: judges each earlier snapshot by what was known then."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from airflow_bqmeta.checks.dataset_targets import DatasetTargets, targets_of
from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.tally import Tally
from airflow_bqmeta.checks.views.views import Views
from airflow_bqmeta.model.batches import batches
from airflow_bqmeta.model.findings import RunResult
from airflow_bqmeta.model.history import DatasetHistory, advance, forget_before, history_start
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import SnapshotSet


def state_counts(*datasets: DatasetTargets) -> list[int]:
    return [len(target.states) for dataset in datasets for target in dataset.targets]


def moments(
    snapshot_sets: Iterable[SnapshotSet], question: Question
) -> Iterator[tuple[datetime, list[DatasetTargets]]]:
    """Each run's snapshots, oldest first, joined to those before them."""
    histories: dict[TableRef, DatasetHistory] = {}
    for taken in snapshot_sets:
        start, datasets = history_start(taken.at, question.calendar), []
        known = [ref for ref, h in histories.items() if h.tables and (taken.whole or h.gone)]
        for snapshot in taken.with_gone(known):
            ref = snapshot.ref
            if question.policy.skips_dataset(ref.project, ref.dataset):
                continue
            before = histories.get(ref) or DatasetHistory(ref.project, ref.dataset)
            histories[ref] = advance(forget_before(before, start), snapshot, taken.at)
            datasets.append(targets_of(snapshot, histories[ref], taken.at, question))
        yield taken.at, datasets


def replay(snapshot_sets: Iterable[SnapshotSet], question: Question, result: RunResult) -> None:
    tables: set[TableRef] = set()
    tally, at = Tally(question, result), None
    for batch in batches(moments(snapshot_sets, question), lambda m: state_counts(*m[1])):
        targets = [t for _, datasets in batch for dataset in datasets for t in dataset.targets]
        evaluation = evaluate(targets, question)
        tables.update(target.ref for target in evaluation.findings)
        for at, datasets in batch:
            matched = tally.matched  # a pattern is idle if it never matched
            tally = Tally(question, result)
            tally.matched = matched
            for dataset in datasets:
                tally.add(dataset, evaluation, at)
            tally.add_missing(at)
            if any(target.is_view for dataset in datasets for target in dataset.targets):
                views = Views(question)
                for dataset in datasets:
                    views.add(dataset, evaluation)
                tally.add_views(views.findings())
    if at:
        tally.close(at)
    result.tables = len(tables)
