"""What one run works with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import Connection, default_connection
from airflow_bqmeta.bigquery.datasets import list_datasets
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.model.snapshots import Snapshot
from airflow_bqmeta.policy.document import with_history
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.store.snapshots import SnapshotsTable

# Takes a label, how many more units are done, and how many there are (None when not known).
Progress = Callable[[str, int, int | None], None]


def no_progress(label: str, advance: int, total: int | None) -> None:
    pass


class Datasets(NamedTuple):
    """Those of a project that we may see, as yet unread."""

    visible: list[Snapshot]
    error: str | None = None  # why it may have more
    has_answered: bool = True


class Session:
    """Make one per run, or per poke: its clock stands still and its deadline counts down."""

    def __init__(
        self,
        policy: Policy,
        connect: Callable[[str], Connection] = default_connection,
        *,
        now: datetime | None = None,
        progress: Progress = no_progress,
        trocco_token: str | None = None,
        source: str = "",
    ) -> None:
        """`connect` is given the project that runs our jobs, when BigQuery is first needed.

        `source` names the task or file that the policy comes from.
        """
        self.source = source
        self.policy, self.progress, self.trocco_token = policy, progress, trocco_token
        self.now = policy.calendar.local(now or datetime.now(UTC))
        self.clock_is_set = now is not None
        self.locations: Counter[str] = Counter()  # of the monitored datasets, once they are listed
        self.listed: dict[str, Datasets] = {}  # by project
        self.answers: dict[Any, Any] = {}  # what `events` has answered, where it is only read
        self._connect = connect

    @cached_property
    def bigquery(self) -> BigQuery:
        return BigQuery(self._connect(self.policy.job_project), self.policy.timeout)

    @cached_property
    def snapshots_table(self) -> SnapshotsTable:
        return SnapshotsTable(self.bigquery, self.policy.history, self.policy.calendar.zone)

    def renew(self) -> Session:
        """Starts its deadline anew, for work that must follow a slow step."""
        self.bigquery = self.bigquery.renewed(self.policy.timeout)
        self.snapshots_table.bigquery = self.bigquery
        return self

    def datasets(self, project: str) -> Datasets:
        if project not in self.listed:
            try:
                visible, unreachable = list_datasets(self.bigquery, project)
                error = f"BigQuery could not list its datasets in {', '.join(unreachable)}"
                self.listed[project] = Datasets(visible, error if unreachable else None)
            except BigQueryError as fault:
                error = (
                    f"its datasets could not be listed: {fault.explain('bigquery.datasets.get')}"
                )
                self.listed[project] = Datasets([], error, has_answered=False)
        return self.listed[project]

    def widened(self, projects: Iterable[str]) -> Session:
        """The same run, which may also read these projects."""
        added = sorted(set(projects).difference(self.policy.projects))
        wider = copy(self)
        if added:
            policy = self.policy
            wider.policy = with_history(policy, policy.history, projects=[*policy.projects, *added])
        return wider

    def history_location(self) -> str:
        """Where our dataset is to be made: as the policy says, or where most datasets are."""
        if self.policy.history_location:
            return self.policy.history_location
        for project in () if self.locations else self.policy.projects:
            datasets, _ = list_datasets(self.bigquery, project)
            kept = (d for d in datasets if not self.policy.skips_dataset(project, d.dataset))
            self.locations.update(dataset.location for dataset in kept if dataset.location)
        return max(sorted(self.locations), key=self.locations.__getitem__, default="US")
