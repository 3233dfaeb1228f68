"""When each table's next write is due and why, and the one place that reports a late table."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from math import ceil

import numpy as np

from airflow_bqmeta.checks.lateness.connectors import connectors_of
from airflow_bqmeta.checks.lateness.failed_job import with_failed_job
from airflow_bqmeta.checks.lateness.last_write import wrong_time_in_words
from airflow_bqmeta.checks.lateness.limits import ALREADY, NEVER, Due, by_limits
from airflow_bqmeta.checks.lateness.schedule import (
    ALL_DAY,
    Schedule,
    ScheduleKind,
    schedules,
)
from airflow_bqmeta.checks.lateness.silence import silences
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS
from airflow_bqmeta.checks.learning.history import load_history
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import FRESHNESS, Cause, Finding, Grade, Status
from airflow_bqmeta.model.states import ROWS, SLICE
from airflow_bqmeta.model.time import DAY, HOUR, WEEK, to_seconds
from airflow_bqmeta.model.wording import count, duration, moment
from airflow_bqmeta.policy.demands import Limits

LEAST_HISTORY = WEEK  # until each weekday has been seen
WEEKLY_HISTORY = 3 * WEEK  # until a weekly load has shown itself

_HOW_OFTEN = {
    ScheduleKind.HOURLY: "every hour",
    ScheduleKind.INTRADAY: "several times a day",
    ScheduleKind.DAILY: "daily",
    ScheduleKind.BUSINESS: "on business days",
    ScheduleKind.WEEKDAYS: "on set weekdays",
    ScheduleKind.WEEKLY: "weekly",
    ScheduleKind.MONTHLY: "monthly",
    ScheduleKind.QUARTERLY: "quarterly",
    ScheduleKind.HALF_YEARLY: "twice a year",
    ScheduleKind.YEARLY: "yearly",
}


def judge_lateness(batch: Batch) -> Judged:
    for target, due in batch.once(due_times).items():
        demands = target.demands
        assert demands.late_check
        own = by_limits(target, Limits()) if demands.leaves_lateness and demands.since else due
        finding = as_finding(own, target, demands.late_check)
        finding.baseline = batch.once(schedules).get(target)
        is_said = finding.is_problem or demands.late_check == FRESHNESS or demands.new_rows
        if is_said and (own is not due or not demands.leaves_lateness):
            yield target, finding


def as_finding(due: Due, target: Target, check: str) -> Finding:
    now, since = target.timestamp, target.demands.since
    observed = {
        "last_modified": datetime.fromtimestamp(due.written, target.calendar.zone).isoformat(),
        "age_seconds": round(max(now - due.written, 0)),
        **due.observed,
    }
    if due.at <= now:
        misses_since = since and due.written < since.timestamp()
        finding = target.finding(
            check,
            Status.FAIL,
            due.why,
            observed,
            due.expected,
            Cause.STALLED,
            grade=due.grade,
            slices=due.slices,
            severity=misses_since and target.demands.own_severity,
            progress=(due.written, target.live.total_rows if target.live else 0),
        )
    elif due.is_unknown:
        finding = target.finding(check, Status.UNKNOWN, due.why)
    elif due.days_left:
        finding = target.learning(check, due.why, due.days_left, observed)
    else:
        finding = target.finding(check, Status.OK, due.why, observed, due.expected, due.cause)
        finding.could_fail, finding.progress = bool(since or not due.is_unscheduled), (due.written,)
    finding.starting_count = due.starting_count
    return finding


def due_times(batch: Batch) -> dict[Target, Due]:
    judged = (t for t in batch.targets if t.is_asked and t.shows_data and t.demands.late_check)
    return {target: due for target in judged if (due := next_due(target, batch))}


def next_due(target: Target, batch: Batch) -> Due | None:
    """The gravest of the times that it has missed, or else the first that applies to it.

    A limit replaces what was learned. But one deadline a day is not enough for a table that is
    written all day, and `warn_after` alone would never make a stop an error.
    """
    limits, schedule = target.demands.limits, batch.once(schedules).get(target)
    now, stated = target.timestamp, [by_limits(target, limits)] if limits else []
    if target.demands.since and not limits:
        since = by_limits(target, Limits())
        stated = [since] if since.at <= now or since.is_unknown else []
    is_all_day = schedule and schedule.kind in ALL_DAY and target.demands.learns_schedule
    is_replaced = limits and limits.replace_schedule and not is_all_day
    dues = [*stated, *(_learned(target, schedule, batch) if schedule and not is_replaced else ())]
    passed = [due for due in dues if due.at <= now]
    due = max(passed, key=lambda due: due.grade) if passed else next(iter(dues), None)
    is_learned = not is_replaced and target.demands.learns_schedule
    return due and with_failed_job(due, schedule if is_learned else None, target, batch)


def missed(target: Target, batch: Batch) -> Due | None:
    due = batch.once(due_times).get(target)
    return due if due and due.at <= target.timestamp else None


def _learned(target: Target, schedule: Schedule, batch: Batch) -> Iterator[Due]:
    silence = batch.once(silences).get(target)
    # With freshness off, growth still misses a day's load.
    needs_proof = schedule.may_idle or not target.demands.learns_schedule
    found = _first_missed(target, schedule, batch) if needs_proof else None
    if found or target.demands.learns_schedule:
        days, grade = found or (None, Grade.SURE)
        grade = Grade.UNUSUAL if _may_have_had_no_rows(target, schedule) else grade
        due = _by_schedule(target, schedule.put_off(days), grade)
        is_missed = due.at <= target.timestamp
        yield _unless_left_out(due, target, batch) if is_missed and not silence else due
    if silence and not silence.is_still_written:
        yield Due(ALREADY, silence.since, silence.in_words(target))


def _may_have_had_no_rows(target: Target, schedule: Schedule) -> bool:
    """dbt ran and wrote nothing, or its loader made no partition where loads can be tiny."""
    is_recent = target.seconds < schedule.due + 2 * schedule.cycle
    since = max(schedule.written + schedule.cycle // 2, target.seconds - schedule.cycle)
    if any(own.last.invocation and own.runs[-1].ended > since for own in target.jobs.written):
        return is_recent
    if not (target.loads_partitions and target.live):
        return False
    has_run = to_seconds(target.live.written) > schedule.written + schedule.cycle // 2
    return bool(has_run and is_recent and target.loads[-7:, ROWS].min() < FEWEST_ROWS)


def _first_missed(target: Target, schedule: Schedule, batch: Batch) -> tuple[int, Grade] | None:
    """The days from the expected write to the first day that surely should have had a load."""
    history = batch.once(load_history)
    table = history.places.get(target) if history and schedule.is_punctual else None
    if history is None or table is None or schedule.due > target.seconds:
        return None
    latest = history.days.latest[table]
    days = latest + np.flatnonzero(history.missed[latest:, table])
    if not len(days):
        return None
    expected = (history.timing.now_at[table] + schedule.expected - target.seconds) // DAY
    grade = Grade.UNUSUAL if history.may_be_off[days, table].all() else Grade.SURE
    return max(int(days[0] - expected), 0), grade


def _unless_left_out(due: Due, target: Target, batch: Batch) -> Due:
    """A connector that ran, and leaves out tables whose source did not change, is not late."""
    history, found = batch.once(load_history), batch.once(connectors_of)
    table = history.places.get(target) if history else None
    if history is None or found is None or table is None:
        return due
    connector, times = found.of(table), history.writes.change_times(table)
    if not (connector and (connector.missed(times) > times[-1]).any()):
        return due
    if connector.skipped_share(times):
        why = "was left out of the latest load of its dataset, as it has been before"
        return due._replace(at=NEVER, why=why)
    return due._replace(why=f"{due.why}; other tables were loaded", grade=Grade.UNUSUAL)


def _by_schedule(target: Target, schedule: Schedule, grade: Grade) -> Due:
    now, year, calendar = target.seconds, target.now.year, target.calendar
    is_edited = target.live and schedule.written < min(target.live.written.timestamp(), now) - 1
    verb = "changed" if is_edited else "written"
    shard = f"newest shard {target.live.table_id} " if target.family and target.live else "last "
    if target.loads_partitions:
        shard, verb = "its newest partition was ", "loaded"
    when = _spell(schedule.written // 60, year, calendar)[0]
    seen = f"{shard}{verb} {when}, {_span(max(now - schedule.written, 0) // 60)} ago"
    seen += wrong_time_in_words(target)
    if schedule.kind is ScheduleKind.NONE:
        return _unscheduled(schedule, seen, now)

    usual, usual_iso = _spell(schedule.expected // 60, year, calendar)
    due, due_iso = _spell(schedule.due // 60, year, calendar)
    expected = {"schedule": schedule.kind.value, "usually_at": usual_iso, "by": due_iso}
    seen = f"{seen}; it is usually written {how_often(schedule)}, and the next write"
    if now < (at := schedule.due // 60 * 60):
        return Due(at, schedule.written, f"{seen} is due by {due}", expected)
    first = int(target.loads[-1, SLICE]) + max(
        round((schedule.expected - schedule.written) / DAY), 1
    )
    days = 1 + (now - at) // DAY * (schedule.kind is ScheduleKind.DAILY)
    slices = target.ids_of_days(range(first, first + days)) if schedule.is_punctual else ()
    return Due(
        at, schedule.written, f"{seen} was due around {usual}", expected, grade=grade, slices=slices
    )


def _unscheduled(schedule: Schedule, seen: str, now: int) -> Due:
    why, cause, left = "it keeps no schedule and has no limit, so no write is due", None, 0
    if schedule.accepted and now - schedule.accepted < LEAST_HISTORY:
        why = "that was accepted as normal, and its schedule is being learned again"
        cause = Cause.NEW_LEVEL
    elif left := days_left(schedule, now):
        why = f"learning its schedule takes about {count(left, 'more day')}"
    expected = {"schedule": ScheduleKind.NONE.value}
    due = Due(NEVER, schedule.written, f"{seen}; {why}", expected, days_left=left, cause=cause)
    return due._replace(is_unscheduled=True)


def how_often(schedule: Schedule) -> str:
    if schedule.kind is ScheduleKind.INTERVAL:
        return f"every {duration(timedelta(hours=round(schedule.cycle / HOUR)))}"
    if schedule.kind is ScheduleKind.BUSINESS and schedule.lag:
        return f"{'after' if schedule.lag > 0 else 'before'} each business day"
    return _HOW_OFTEN[schedule.kind]


def days_left(schedule: Schedule, now: int) -> int:
    """How much longer to watch a table that shows no schedule, before saying that it has none."""
    was_written = schedule.written > schedule.watched_since
    watched = now - schedule.watched_since
    needed = WEEKLY_HISTORY if was_written and watched >= LEAST_HISTORY else LEAST_HISTORY
    return max(ceil((needed - watched) / DAY), 0)


@lru_cache(maxsize=16384)
def _spell(minute: int, year: int, calendar: Calendar) -> tuple[str, str]:
    """A time for people and for JSON. Tables share their minutes, and spelling one is slow."""
    at = datetime.fromtimestamp(minute * 60, calendar.zone)
    return moment(at, datetime(year, 7, 1, tzinfo=calendar.zone), calendar), at.isoformat()


@lru_cache(maxsize=16384)
def _span(minutes: int) -> str:
    return duration(timedelta(minutes=minutes)) if minutes else "under a minute"
