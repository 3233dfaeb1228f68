"""What a gate asks for, and what one table must then meet. A check sees only the latter."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, SCHEMA, StartingCount, Status
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.policy.period_asked import PeriodAsked
from airflow_bqmeta.policy.settings import Settings


class Wait(NamedTuple):
    """A sensor repeats a gate with its period frozen, so midnight changes nothing."""

    started: datetime
    new_rows: int | None = None  # None waits for any write
    age_is_enough: bool = False  # `max_age` stands in for the period
    counts: Mapping[str, StartingCount] = {}
    settle: timedelta | None = None  # also until none of its tables has been written for so long


class GateArguments(NamedTuple):
    keys: Collection[str] = ()  # those of a rule that it gives, such as `max_age`
    severity: str | None = None
    min_rows: int | None = None  # that each table must hold
    since: datetime | None = None
    partition: PeriodAsked | None = None
    wait: Wait | None = None
    reports_stalls: bool = True  # or another task reports the late and the missing tables
    matches_any: bool = False  # one table that is on time is enough


class Limits(NamedTuple):
    """What is stated of its last write."""

    by: datetime | None = None  # the deadline for the period that is due
    period_start: datetime | None = None  # a write counts for that period from this time on
    # Of a table that has slices, the one that is due instead: by local days, and by UTC days.
    slice_days: tuple[date, date] | None = None
    max_age: timedelta | None = None
    warn_after: timedelta | None = None
    aged_shard: date | None = None  # the shard whose age counts, if it is there
    is_awaited: bool = False  # by a sensor, whose `since` is then about that shard too

    @property
    def replace_schedule(self) -> bool:
        return bool(self.by or self.period_start or self.slice_days or self.max_age)


class NewRows(NamedTuple):
    since: datetime
    least: int | None  # None for any change of its rows or bytes
    counts: Mapping[str, StartingCount]  # those found so far, by a table's full id


class Floor(NamedTuple):
    """The fewest rows that it may hold."""

    rows: int
    severity: str
    is_stated: bool = True  # or else it does not hold for a table that is often empty


class OneSlice(NamedTuple):
    """Only this slice is judged, whenever it was written."""

    asked: PeriodAsked
    at: datetime  # from which `today` and `yesterday` count
    min_rows: int
    by: time | None  # on the day after its period; None if it is due now
    is_compared: bool  # with the slices around it

    def numbers(self, period: Period, zone: tzinfo, table: object, *, is_utc: bool | None) -> range:
        wall = self.asked.wall_time(self.at, zone, is_utc=bool(is_utc))
        return self.asked.numbers(period, wall, table)


@dataclass(frozen=True, slots=True)
class Demands:
    settings: Settings  # how the rules tune its checks, and where its findings go
    checks: frozenset[str]  # those that give a finding on it

    # How severe.
    severities: Mapping[str, str] = field(default_factory=dict)  # by check, where not `error`
    own_severity: str | None = None  # of `since`, of `slice`, and of what could not be checked
    needs_evidence: bool = False  # it does not pass for lack of a history
    may_be_scratch: bool = True  # and its failures then are only warnings

    # That it is there.
    must_exist: bool = False
    is_named: bool = False  # in full
    is_required: bool = False  # not even `accept` lets it go
    is_only_declared: bool = False  # only a dbt manifest names it

    # When it was written.
    late_check: str | None = None  # the check that reports lateness
    leaves_lateness: bool = False  # to another task, except for `since`
    may_be_late: bool = False  # if another table of its gate, or behind it, is on time
    limits: Limits | None = None
    since: datetime | None = None  # a write at or after this time
    new_rows: NewRows | None = None
    learns_schedule: bool = False
    needs_sure_write: bool = False  # a modified time will not do, if it may be an edit's

    # What it holds.
    rows_check: str = GROWTH  # the check that reports `floors` and `slice`
    floors: tuple[Floor, ...] = ()
    slice: OneSlice | None = None
    judges_loads: bool = False
    learns_loads: bool = False  # also as evidence for lateness, its own or a neighbour's

    # Of a view.
    through: tuple[str, ...] = ()  # the checks that look at the tables behind it
    counts_rows: bool = False  # which no metadata can
    view_limits: Limits | None = None  # a rule's, where the check holds no table to them

    def severity(self, check: str, status: Status = Status.FAIL) -> str:
        is_own = self.own_severity and status is Status.UNKNOWN
        return (is_own and self.own_severity) or self.severities.get(check, "error")

    @property
    def learns(self) -> bool:
        by_schedule = FRESHNESS in self.checks and self.learns_schedule
        return by_schedule or (self.judges_loads and self.learns_loads)

    @property
    def needs_history(self) -> bool:
        by_schedule = FRESHNESS in self.checks and not (self.limits or self.slice)
        return by_schedule or self.judges_loads or SCHEMA in self.checks

    @property
    def needs_neighbours(self) -> bool:
        is_stated = self.limits is not None and self.limits.replace_schedule
        return self.learns and (self.judges_loads or not is_stated)

    @property
    def needs_listing(self) -> bool:
        """Whether it cannot be judged without knowing if it is partitioned."""
        return self.learns or bool(self.slice or (self.limits and self.limits.slice_days))

    @property
    def needs_slices(self) -> bool:
        """They also tell a load from a write to old slices."""
        counts_loads = self.limits and self.settings.freshness.require_change is not False
        return self.needs_listing or bool(counts_loads)
