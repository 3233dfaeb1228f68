"""Compiles a policy and a task's arguments into the demands on each table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.errors import InputError, suggest
from airflow_bqmeta.model.findings import (
    CHECK_NAMES,
    EXPIRY,
    FRESHNESS,
    GROWTH,
    LOAD,
    PRESENCE,
    SCHEMA,
    VIEW_CHECK,
)
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import is_family
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.policy.demands import (
    Demands,
    Floor,
    GateArguments,
    Limits,
    NewRows,
    OneSlice,
    Wait,
)
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.policy import Match, Policy
from airflow_bqmeta.policy.scope import Scope
from airflow_bqmeta.policy.settings import FreshnessSettings, Settings

MOST_KEPT = 10_000  # compiled demands; a backtest has new ones at each snapshot
_WARN_BY_DEFAULT = (EXPIRY, SCHEMA, VIEW_CHECK)
# Keys that only tune a check. Any other that a task gives is a demand of its own.
_TUNING = {"sensitivity", "days", "require_change", "direction", "warn_after"}


def known_checks(names: Collection[str]) -> tuple[str, ...]:
    for name in sorted(set(names).difference(CHECK_NAMES)):
        raise InputError(f"There is no check named {name!r}. {suggest(name, CHECK_NAMES)}")
    return tuple(name for name in CHECK_NAMES if name in names)


class Plan:
    """Which checks judge which tables, and what each of those tables must meet."""

    def __init__(
        self,
        policy: Policy,
        checks: Collection[str] | None = None,
        tables: Sequence[Pattern] = (),
        gate: GateArguments | None = None,
        accepted: Mapping[TableRef, Sequence[int]] | None = None,
    ) -> None:
        """`accepted` says when `accept` was run. With None, a live run reads that if it must."""
        self.policy, self.scope = policy, Scope(policy, tables)
        self.checks = CHECK_NAMES if checks is None else known_checks(checks)
        self.gate, self.accepted = gate, accepted
        self._compiled: dict[object, Demands] = {}

    @property
    def looks_for_missing(self) -> bool:
        return bool(self.gate) or PRESENCE in self.checks

    def shard_days(self, now: datetime) -> set[date]:
        """The dates of the shards that may be due, or that a due one is compared with."""
        days, gate = self.policy.due_shard_days(now), self.gate
        if gate and gate.partition:
            at, zone = gate.wait.started if gate.wait else now, self.policy.timezone
            day = gate.partition.wall_time(at, zone, is_utc=False).date()
            days |= {day + n * ONE_DAY for n in range(-28, 29)}
        return days

    def demands(self, ref: TableRef, now: datetime, matches: list[Match] | None = None) -> Demands:
        """`matches` are the rules that take the table in, which may depend on its newest shard."""
        matches = self.policy.matches(ref) if matches is None else matches
        settings = self.policy.merge(matches)
        naming = [rule.is_from_dbt for rule, pattern in matches if rule.full_name(pattern)]
        is_asked_for, has_shards = self.scope.names(ref), is_family(ref.table)
        key = id(settings), *naming, is_asked_for, has_shards, now, now.fold
        if key not in self._compiled:
            if len(self._compiled) >= MOST_KEPT:
                self._compiled.clear()
            self._compiled[key] = replace(
                self._compile(settings, now, is_asked_for=is_asked_for, has_shards=has_shards),
                is_named=is_asked_for or bool(naming),
                is_required=bool(naming or (is_asked_for and self.gate)),
                is_only_declared=bool(naming) and all(naming) and not is_asked_for,
            )
        return self._compiled[key]

    def _compile(
        self, settings: Settings, now: datetime, *, is_asked_for: bool, has_shards: bool
    ) -> Demands:
        on, gate = set(CHECK_NAMES) - settings.switched_off, self.gate
        if gate and is_asked_for:  # no rule turns a check off for a table that a gate names
            on |= {PRESENCE, *self.checks} - {LOAD}
        keys = set(gate.keys if gate else ()) - (set() if has_shards else {"shard"})
        wait, checks = gate.wait if gate else None, frozenset(on.intersection(self.checks))
        own = Demands(
            settings,
            checks,
            dict.fromkeys(_WARN_BY_DEFAULT, "warn") | settings.severities,
            must_exist=PRESENCE in checks,
            judges_loads=GROWTH in checks,
            learns_loads=GROWTH in on and not settings.growth.uses_band,
            through=(FRESHNESS,) if FRESHNESS in checks and settings.freshness.has_limit else (),
        )
        is_left = bool(gate and not gate.reports_stalls and FRESHNESS in on)
        rule, calendar = settings.freshness, self.policy.calendar
        limits = _limits(rule, now, calendar, keys, wait) if FRESHNESS in on or wait else None
        if FRESHNESS in checks or (GROWTH in checks and (own.learns_loads or is_left or wait)):
            own = replace(
                own,
                late_check=FRESHNESS if FRESHNESS in checks else GROWTH,
                leaves_lateness=is_left,
                limits=limits,
                learns_schedule=FRESHNESS in on and not rule.max_age,
            )
        elif GROWTH in checks:
            own = replace(own, view_limits=limits)
        if gate:
            may_go = PRESENCE not in on or not (gate.reports_stalls or is_asked_for)
            own = _as_severe(replace(own, must_exist=not may_go), gate)
            own = _at_gate(own, gate, self.checks, now)
            if is_asked_for:  # naming it demands that it is there, not that it has rows
                severities = {**own.severities, PRESENCE: gate.severity or "error"}
                own = replace(own, severities=severities)
        if own.judges_loads and (least := settings.growth.min_rows):
            own = replace(own, floors=(*own.floors, Floor(least, own.severity(GROWTH))))
        return own


def _limits(
    rule: FreshnessSettings, now: datetime, calendar: Calendar, keys: set[str], wait: Wait | None
) -> Limits | None:
    """A check takes the latest deadline that has passed, and a sensor the one that it awaits."""
    day, at = None, wait.started if wait else now
    if wait or ("shard" in keys and "by" not in keys):
        day = awaited_day(rule, at, calendar)
    elif rule.by is not None:
        day = calendar.latest_due_day(now, rule.by, rule.days)
    if not (day or rule.has_limit):
        return None
    by = calendar.at(day, rule.by) if day and rule.by is not None else None
    start = period_start(rule, day, calendar) if day else None
    limits = Limits(by, start, max_age=rule.max_age, warn_after=rule.warn_after)
    if rule.due_slice is None:
        return limits
    if day:
        at = at if wait else by or now
        in_utc = day + (at.astimezone(UTC).date() - calendar.day_of(at))
        limits = limits._replace(slice_days=(rule.shard_for(day), rule.shard_for(in_utc)))
    is_yesterdays = not wait and by and calendar.day_of(by) < calendar.day_of(now)
    aged = None if is_yesterdays else rule.shard_for(day or calendar.day_of(now))
    return limits._replace(aged_shard=aged)


def _as_severe(own: Demands, gate: GateArguments) -> Demands:
    """What a task itself demands is an error, whatever the policy says."""
    severity = gate.severity or "error"
    is_demanded = gate.severity or gate.wait or not _TUNING.issuperset(gate.keys)
    severities = dict.fromkeys(CHECK_NAMES, severity) if is_demanded else own.severities
    return replace(
        own, severities=severities, own_severity=severity, needs_evidence=True, may_be_scratch=False
    )


def _at_gate(own: Demands, gate: GateArguments, asked: Sequence[str], now: datetime) -> Demands:
    """A gate's own limits are reported by its check, or by presence where that counts no rows."""
    settings, main = own.settings, [check for check in (FRESHNESS, GROWTH) if check in asked]
    if not (on := [check for check in main or asked if check in own.checks]):
        return own  # a rule has turned the gate's check off for this table
    reporters = on if main else [LOAD if LOAD in on else PRESENCE]
    counts_rows = bool(gate.partition or gate.min_rows or (gate.wait and gate.wait.new_rows))
    floors = []
    if gate.min_rows:
        floors = [Floor(gate.min_rows, gate.severity or "error")]
    elif gate.min_rows is None and 0 not in (settings.growth.min_rows, settings.load.min_rows):
        floors = [Floor(1, own.severity(reporters[-1]), is_stated=False)]
    has_limit = FRESHNESS in on and settings.freshness.has_limit
    own = replace(
        own,
        late_check=reporters[0],
        since=gate.since,
        may_be_late=gate.matches_any,
        needs_sure_write=bool(gate.since or gate.wait or has_limit),
        rows_check=reporters[-1],
        floors=tuple(floors),
        through=tuple(on if main else [FRESHNESS] if gate.since or counts_rows else []),
        counts_rows=counts_rows,
    )
    if gate.wait or gate.partition or not main:  # then nothing that was learned plays a part
        own = replace(own, learns_schedule=False, judges_loads=False, learns_loads=False)
    if gate.wait:
        own = _awaited(own, gate.wait)
    return _of_one_slice(own, gate, now) if gate.partition else own


def _awaited(own: Demands, wait: Wait) -> Demands:
    limits, is_counted = own.limits, wait.new_rows is not None
    assert limits and limits.period_start
    by_age = wait.started - limits.max_age if wait.age_is_enough and limits.max_age else None
    new_rows = NewRows(own.since or by_age or limits.period_start, wait.new_rows, wait.counts)
    return replace(
        own,
        limits=limits._replace(
            period_start=None if own.since or wait.age_is_enough else limits.period_start,
            max_age=None if is_counted else limits.max_age,
            warn_after=None,
            is_awaited=True,
        ),
        new_rows=new_rows if is_counted or own.settings.freshness.require_change else None,
        needs_sure_write=not is_counted,
    )


def _of_one_slice(own: Demands, gate: GateArguments, now: datetime) -> Demands:
    settings, wait = own.settings, gate.wait
    assert gate.partition
    by_rule = settings.growth.min_rows if GROWTH in own.checks else None
    stated = (wait.new_rows if wait else None, gate.min_rows, by_rule)
    one = OneSlice(
        gate.partition,
        wait.started if wait else now,
        next((rows for rows in stated if rows is not None), 1),
        settings.freshness.by if "by" in gate.keys and not wait else None,
        is_compared=own.rows_check == GROWTH and not wait,
    )
    return replace(own, slice=one, late_check=None, floors=(), needs_sure_write=False)


def period_start(rule: FreshnessSettings, day: date, calendar: Calendar) -> datetime:
    """The earliest write that counts toward `day`'s deadline."""
    if rule.after is None:
        return calendar.at(day)
    evening_before = rule.by is not None and rule.after >= rule.by
    return calendar.at(day - ONE_DAY if evening_before else day, rule.after)


def awaited_day(rule: FreshnessSettings, at: datetime, calendar: Calendar) -> date:
    """The day whose load is awaited at `at`. On a day with none, it is the latest before."""
    day = calendar.day_of(at)
    if period_start(rule, day + ONE_DAY, calendar) <= at:  # tomorrow's begins this evening
        day += ONE_DAY
    earlier = (day - timedelta(days=n) for n in range(366))
    return next((d for d in earlier if calendar.counts(d, rule.days)), day)
