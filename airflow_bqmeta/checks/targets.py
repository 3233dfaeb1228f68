"""What a check judges: one table or family at one moment, with its history and its demands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from airflow_bqmeta.model.accounts import NO_ACCOUNT, Account
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import Cause, Finding, Status
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.one_offs import OneOff
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import Slices
from airflow_bqmeta.model.snapshots import VIEW, Family, TableState
from airflow_bqmeta.model.states import NO_STATES, SLICE, States
from airflow_bqmeta.model.table_jobs import NO_JOBS, TableJobs
from airflow_bqmeta.model.time import EPOCH_DAY, from_seconds, to_seconds
from airflow_bqmeta.model.wording import moment
from airflow_bqmeta.policy.demands import Demands
from airflow_bqmeta.policy.scope import Scope
from airflow_bqmeta.policy.settings import Settings

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Target:
    ref: TableRef
    now: datetime  # in the policy's zone
    calendar: Calendar
    demands: Demands
    live: TableState | None  # a family's newest shard; None when the table is not there
    family: Family | None
    states: States  # they end with `live`, so a family's are the writes to its newest shard
    snapshot_times: NDArray[np.int64]  # of its dataset, in epoch seconds, ending with `now`
    history: TableHistory | None  # None for a table that was named but never seen
    accepted: Sequence[int] = ()  # when someone has accepted it as normal so far
    skip_reason: str | None = None  # why its metadata says nothing of its data, as with a view
    is_ignored: bool = False  # nothing is expected of it, as with a working table
    is_asked: bool = True  # False for a neighbour, which is only evidence for other tables
    is_watched: bool = True  # False for an excluded table that was asked about by name
    has_history: bool = True  # False when the history was not read
    is_recorded: bool = True  # False when the history has no snapshot of its dataset
    last_run: int = 0  # when a run of this policy last judged its dataset; 0 if unknown
    schema_is_unread: bool = False  # this run tried to read it, and could not
    slices: Slices | None = None  # unless a rule says that only its totals count
    loads: States = field(default_factory=lambda: NO_STATES)  # see `model/loads.py`
    account: Account = NO_ACCOUNT  # up to date; `evaluate` adds what its failures lack
    job_log: JobLog | None = None  # as it was at its moment, with the lineage of all tables
    one_offs: Sequence[OneOff] = ()  # oldest first
    is_in_manifest: bool = False  # dbt builds it or reads it
    is_dbt_model: bool = False  # by a manifest, or by its jobs' labels
    is_scratch: bool = False
    timestamp: float = field(init=False)  # of `now`; it is slow to work out
    seconds: int = field(init=False)  # the same, in whole seconds
    jobs: TableJobs = field(init=False)

    def __post_init__(self) -> None:
        self.timestamp = self.now.timestamp()
        self.seconds = int(self.timestamp)
        self.jobs = self.job_log.of(self.ref) if self.job_log else NO_JOBS

    @property
    def settings(self) -> Settings:
        return self.demands.settings

    @property
    def last_accepted(self) -> int:
        return max(self.accepted, default=0)

    @property
    def period(self) -> Period:
        if self.family:
            return self.family.period
        return self.slices.partitioning.period if self.slices else Period.DAY

    @property
    def live_ref(self) -> TableRef:
        """The table itself, or a family's newest shard."""
        return self.ref._replace(table=self.live.table_id) if self.live else self.ref

    @property
    def is_view(self) -> bool:
        return self.live is not None and self.live.type == VIEW and not self.is_ignored

    def shard_of_day(self, day: date) -> TableState | None:
        """Of an hourly family, the latest of that day's."""
        if not self.family:
            return None
        shards, newest = self.family.shards, self.family.newest_number
        numbers = self.period.numbers_in(day)
        number = max((n for n in shards if n in numbers and n <= newest), default=None)
        return None if number is None else shards[number]

    @property
    def has_partitions(self) -> bool:
        """Whether its partitions are known as they are now."""
        if not (self.slices and self.live) or self.family:
            return False
        return self.slices.table_modified >= to_seconds(self.live.modified)

    @property
    def loads_partitions(self) -> bool:
        return not self.family and self.loads is not self.states

    def rows_in(self, numbers: range) -> int:
        """Of some slices. Rows in the streaming buffer count for the current partition."""
        if not (self.slices and self.live):
            return 0
        loaded = np.intersect1d(numbers, self.slices.loaded[:, SLICE])
        rows = int(self.slices.rows_of(loaded).sum())
        now = self.now.astimezone(UTC) if self.slices.partitioning.is_utc else self.now
        is_current = not self.family and self.period.number(now) in numbers
        return rows + (self.live.streaming_rows or 0) * is_current

    def snapshot_before(self, seen: int) -> datetime | None:
        """The time of the last snapshot before the one that saw a change."""
        earlier = self.snapshot_times[self.snapshot_times < seen]
        return from_seconds(int(earlier[-1])).astimezone(self.now.tzinfo) if len(earlier) else None

    def ids_of_days(self, days: Iterable[int]) -> tuple[str, ...]:
        """None, unless its loads are daily slices. Days are ordinals."""
        return tuple(Period.DAY.id(day - EPOCH_DAY) for day in days if self.loads[-1, SLICE])

    def moment(self, at: datetime) -> str:
        return moment(at, self.now, self.calendar)

    @property
    def shows_data(self) -> bool:
        return self.live is not None and not self.skip_reason

    def finding(
        self,
        check: str,
        status: Status,
        message: str,
        observed: Mapping[str, Any] | None = None,
        expected: Mapping[str, Any] | None = None,
        cause: Cause | None = None,
        context: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Finding:
        settings = self.demands.settings
        return Finding(
            self.ref,
            check,
            status,
            more.pop("severity", None) or self.demands.severity(check, status),
            self.now,
            message,
            observed,
            expected,
            cause,
            context,
            settings.owner,
            settings.channel,
            settings.runbook,
            settings.notify,
            **more,
        )

    def learning(
        self, check: str, message: str, days_left: int, observed: Mapping[str, Any] | None = None
    ) -> Finding:
        if self.demands.needs_evidence and not self.is_recorded:  # so waiting would not help
            message = "has no history, so only the limits that were given are checked"
        return self.finding(check, Status.LEARNING, message, observed, days_left=days_left)

    def without_history(self, history: TableHistory, states: States = NO_STATES) -> Target:
        """For a judgement at the end of the run. Every table's states would fill the memory."""
        place = self.ref, self.now, self.calendar, self.demands
        slim = Target(*place, self.live, None, states, self.snapshot_times, history, self.accepted)
        slim.skip_reason, slim.last_run = self.skip_reason, self.last_run
        slim.has_history, slim.is_recorded = self.has_history, self.is_recorded
        slim.is_scratch = self.is_scratch
        return slim


def missing_target(ref: TableRef, now: datetime, calendar: Calendar, demands: Demands) -> Target:
    """A table that neither the snapshot nor the history has."""
    times = np.array([to_seconds(now)])
    return Target(ref, calendar.local(now), calendar, demands, None, None, NO_STATES, times, None)


@dataclass
class Batch:
    """Targets that numpy judges together. It holds all the targets of a dataset and moment.

    Their `now` can differ, since a backtest puts many snapshots in one batch.
    """

    targets: Sequence[Target]
    scope: Scope  # says which other tables a message may name
    jobs: JobLog | None = None
    _results: dict[object, Any] = field(default_factory=dict)

    def asking(self, check: str) -> list[Target]:
        return [t for t in self.targets if t.is_asked and check in t.demands.checks]

    def once(self, work: Callable[[Batch], T]) -> T:
        """Computes a result once, and shares it between the checks of this batch."""
        if work not in self._results:
            self._results[work] = work(self)
        result: T = self._results[work]
        return result


Judged = Iterable[tuple[Target, Finding | None]]
