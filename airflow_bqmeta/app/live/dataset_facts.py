"""What only a dataset's own resource tells, such as how far back a recovery can reach."""

from collections.abc import Sequence

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.datasets import time_travel_hours
from airflow_bqmeta.model.history import DatasetHistory
from airflow_bqmeta.model.snapshots import DatasetFacts, Snapshot
from airflow_bqmeta.model.time import WEEK


def add_facts(
    bigquery: BigQuery, pairs: Sequence[tuple[Snapshot, DatasetHistory]], now: int
) -> None:
    """They are recorded because a dataset that has been dropped can no longer be asked."""

    def add(pair: tuple[Snapshot, DatasetHistory]) -> None:
        snapshot, known = pair[0], pair[1].facts
        hours, asked_at = known.time_travel_hours, known.asked_at
        if now - asked_at >= WEEK and (read := time_travel_hours(bigquery, snapshot.ref)):
            hours, asked_at = read, now
        copies = [name for name, state in snapshot.live() if state.is_copy]
        snapshot.facts = DatasetFacts(
            snapshot.location, snapshot.is_linked, hours, asked_at, copies
        )

    bigquery.map(add, [pair for pair in pairs if pair[0].location and not pair[0].error])
