"""The storage estimate, from the sizes in the history."""

from collections.abc import Iterable, Mapping
from typing import Any

from airflow_bqmeta.app.recorded import CsvFile, latest_snapshots
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.dataset_targets import DatasetTargets, as_last_read
from airflow_bqmeta.checks.growth_description import describe_growth
from airflow_bqmeta.checks.replay import state_counts
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.cost.storage import StorageTotals
from airflow_bqmeta.model.batches import batches
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.policy.plan import Plan


def estimate_storage(session: Session, file: CsvFile | None = None) -> dict[str, Any]:
    policy, plan = session.policy, Plan(session.policy)
    latest = latest_snapshots(session, plan, file)
    totals = StorageTotals(latest.ends, policy.calendar, policy.prices)
    for batch in batches(latest.datasets, state_counts):
        batch = [as_last_read(dataset, plan) for dataset in batch]
        add_to_totals(totals, batch, patterns_of(t for d in batch for t in d.targets))
    if estimate := totals.estimate():
        return estimate
    raise InputError(
        f"There is no snapshot in {file.path if file else session.snapshots_table.ref}. "
        "Run `bqmeta snapshot` or `bqmeta history import` first."
    )


def patterns_of(targets: Iterable[Target]) -> dict[TableRef, str]:
    described = describe_growth(dict.fromkeys(targets, ()), days=1)
    return {target.ref: growth.pattern for target, growth in described.items()}


def add_to_totals(
    totals: StorageTotals, datasets: Iterable[DatasetTargets], patterns: Mapping[TableRef, str]
) -> None:
    """`patterns` says how each table is filled."""
    for dataset in datasets:
        replaced = {t.ref.table for t in dataset.targets if patterns.get(t.ref) == "replaced"}
        watched = {t.ref.table for t in dataset.targets if t.is_watched}
        excluded = {n for n in dataset.history.tables if watched.isdisjoint({n, family_name(n)})}
        totals.add(dataset.history, replaced, excluded, dataset.jobs)
