"""When a write is due by what is stated: a rule's limits, a gate's `since`, a sensor's new rows."""

import math
from collections.abc import Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from airflow_bqmeta.checks.lateness.last_load import last_load
from airflow_bqmeta.checks.lateness.last_write import (
    EDIT_SECONDS,
    LastWrite,
    has_wrong_time,
    last_write,
    wrong_time_in_words,
)
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Cause, Grade, StartingCount
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import number_in, shard_name
from airflow_bqmeta.model.snapshots import TableState
from airflow_bqmeta.model.states import MODIFIED, ROWS, SIZE, SLICE
from airflow_bqmeta.model.time import EPOCH_DAY, SKEW, day_number, to_seconds
from airflow_bqmeta.model.wording import count, duration
from airflow_bqmeta.policy.demands import Limits, NewRows

MAY_BE_EDIT = (
    "that may have been only an edit of its labels, since INFORMATION_SCHEMA.PARTITIONS gave "
    "no answer"
)
NEVER, ALREADY = math.inf, -math.inf


class Due(NamedTuple):
    """When a table's next write is overdue, and why. Times are epoch seconds."""

    at: float
    written: float  # the last write that counts
    why: str
    expected: Mapping[str, Any] = {}
    observed: Mapping[str, Any] = {}
    is_stated: bool = False  # or else it was learned
    grade: Grade = Grade.SURE
    slices: tuple[str, ...] = ()  # the ids of those that have not come
    days_left: int = 0  # until it is known when a write is due
    cause: Cause | None = None  # why none is due any more
    starting_count: tuple[str, StartingCount] | None = None
    is_unknown: bool = False  # whether it is late, until `at`
    is_unscheduled: bool = False


def by_limits(target: Target, limits: Limits) -> Due:
    assert target.live
    shard = target.shard_of_day(limits.aged_shard) if limits.aged_shard else None
    state = shard or target.live
    has_age = limits.max_age or limits.warn_after
    if state is not target.live:
        write = LastWrite(state.written, True, state.written.timestamp() <= target.timestamp + SKEW)
    else:  # `since` alone asks for any write, as a backfill's is
        write = last_load(target) if has_age or limits.period_start else last_write(target)
    written, is_sure, is_known, may_be_edit = write
    due = held_to(limits, target, state, written)
    if may_be_edit and state.is_data_time_read and due.at > target.timestamp:
        due = due._replace(why=f"{due.why}; {MAY_BE_EDIT}")
    if not is_known and due.at > target.timestamp and (has_age or _since(target, limits)):
        why = (
            f"its modified time, {target.moment(state.written)}, is in the future, "
            "and no history shows when it was last written"
        )
        return due._replace(why=why, is_unknown=True)
    if new_rows := target.demands.new_rows:
        return _with_new_rows(due, new_rows, target, state, is_sure=is_sure)
    is_unproved = limits is target.demands.limits and not is_sure and due.at > target.timestamp
    if target.settings.freshness.require_change and is_unproved:
        why = "has no earlier state to show that rows or bytes moved; it needs 1 more load"
        return due._replace(why=why, days_left=1)
    return due


def held_to(
    limits: Limits, target: Target, state: TableState, written: datetime, verb: str = "written"
) -> Due:
    local, now = target.calendar.local, target.timestamp
    is_wrong = state is target.live and has_wrong_time(target)
    is_edited = not is_wrong and to_seconds(written) < to_seconds(state.written) - EDIT_SECONDS
    if is_edited:
        verb = "changed" if last_write(target).at <= written else "loaded"
    seen = f"last {verb}"
    if target.family:
        which = "newest shard" if state is target.live else "shard"
        seen = seen.replace("last", f"{which} {state.table_id}")
    age = timedelta(seconds=max(now - written.timestamp(), 0))
    seen += f" {target.moment(written)}, {duration(age)} ago"
    seen += wrong_time_in_words(target) if is_wrong else ""
    day = due_slice(target, limits)
    since = _since(target, limits)
    expected = {
        "by": limits.by and local(limits.by).isoformat(),
        "since": since and local(since).isoformat(),
        "shard": target.family and day and _shard_name(target, day),
        "max_age_seconds": limits.max_age and limits.max_age.total_seconds(),
        "warn_after_seconds": limits.warn_after and limits.warn_after.total_seconds(),
    }
    expected = {key: value for key, value in expected.items() if value}
    lacking = target.period.numbers_in(day) if day and not _has_slice(target, day) else range(0)
    times, grade = list(_times(limits, target, written)), Grade.SURE
    if limits.warn_after and all(at > now for at, _ in times):
        times = [_when_too_old(written, limits.warn_after, "the limit for a warning", target)]
        grade = Grade.EARLY_WARNING
    if missed := [why for at, why in times if at <= now]:
        seen += f"; {', and '.join(missed)}"
        if is_edited:
            what = "data" if verb == "changed" else "load"
            seen += f"; it was modified {target.moment(state.written)} with no new {what}"
    at, slices = min((at for at, _ in times), default=NEVER), target.period.ids(lacking)
    return Due(at, written.timestamp(), seen, expected, is_stated=True, grade=grade, slices=slices)


def _since(target: Target, limits: Limits) -> datetime | None:
    return target.demands.since or (None if due_slice(target, limits) else limits.period_start)


def due_slice(target: Target, limits: Limits | None) -> date | None:
    """A table that is partitioned by a TIMESTAMP or by ingestion time counts in UTC days."""
    if not (limits and limits.slice_days and (target.family or target.has_partitions)):
        return None
    return limits.slice_days[bool(target.slices and target.slices.partitioning.is_utc)]


def _times(limits: Limits, target: Target, written: datetime) -> Iterator[tuple[float, str]]:
    """For each limit that a write has yet to meet: when it is missed, and that in words."""
    day, since, by = due_slice(target, limits), target.demands.since, limits.by
    was_due = f"was due by {target.moment(by)}" if by and by <= target.now else None
    if day and not _has_slice(target, day):
        words = Period.DAY.words(day_number(day), target.now)
        name = _shard_name(target, day) if target.family else f"the partition of {words}"
        yield ALREADY, f"{name} {was_due or 'is not there yet'}"
    is_of_family = since and target.family and limits.aged_shard and not limits.is_awaited
    latest = last_write(target).at if is_of_family else written
    period_start = None if day else limits.period_start
    for at, start, said in ((written, period_start, was_due), (latest, since, None)):
        if start and at < start:
            yield ALREADY, f"a write {said or f'is expected at or after {target.moment(start)}'}"
    if limits.max_age:
        yield _when_too_old(written, limits.max_age, "the limit", target)


def _when_too_old(
    written: datetime, limit: timedelta, words: str, target: Target
) -> tuple[float, str]:
    days = target.settings.freshness.days
    age = target.calendar.age(written, target.now, days)
    counted = "" if days.kind == "all" else f" ({duration(age)} on days that count)"
    return target.timestamp + (
        limit - age
    ).total_seconds(), f"{words} is {duration(limit)}{counted}"


def _shard_name(target: Target, day: date) -> str:
    return shard_name(target.ref.table, target.period.numbers_in(day)[0])


def _has_slice(target: Target, day: date) -> bool:
    if target.family:
        return target.shard_of_day(day) is not None
    return target.rows_in(target.period.numbers_in(day)) > 0


def _with_new_rows(
    due: Due, wanted: NewRows, target: Target, state: TableState, *, is_sure: bool
) -> Due:
    """`is_sure` says that the last write was no edit."""
    table_id, period = str(target.ref._replace(table=state.table_id)), to_seconds(wanted.since)
    known = wanted.counts.get(table_id)
    known = known if known and known.period in (0, period) else None
    before = _starting_count(target, state, wanted.since, known)
    due = due._replace(starting_count=before and (table_id, before._replace(period=period)))
    if due.at <= target.timestamp:
        return due
    may_be_edit = wanted.least is None and not (is_sure or state.is_data_time_read)
    if before is None or (before.is_from_first_look and may_be_edit):
        return due._replace(days_left=1)  # the history or PARTITIONS can tell
    added, why, expected = state.total_rows - before.rows, due.why, due.expected
    if wanted.least is None:
        is_met = added != 0 or state.size != before.size or (before.is_from_first_look and is_sure)
        why += "" if is_met else "; its rows and bytes have not moved"
    else:
        is_met, expected = added >= wanted.least, {**expected, "min_rows": wanted.least}
        why += f"; it has {count(max(added, 0), 'new row')} of {wanted.least:,} awaited"
    if before.is_from_first_look and not is_met:
        why += ", counted from the first look, since no snapshot is from before the period"
    observed = {"rows": state.total_rows, "added_rows": added}
    return due._replace(
        at=due.at if is_met else ALREADY, why=why, expected=expected, observed=observed
    )


def _starting_count(
    target: Target, state: TableState, start: datetime, known: StartingCount | None
) -> StartingCount | None:
    is_due_shard = target.settings.freshness.due_slice is not None
    if target.family and (is_due_shard or state.created >= start):
        return StartingCount(0, 0)
    if state.written < start:
        return StartingCount(state.total_rows, state.size)
    if known or not target.has_history:
        return known
    number = number_in(target.ref.table, state.table_id) if target.family else None
    own = 0 if number is None else number + EPOCH_DAY
    states = target.states[target.states[:, SLICE] == own]
    earlier = states[states[:, MODIFIED] < to_seconds(start)]
    if len(earlier):
        return StartingCount(int(earlier[-1, ROWS]), int(earlier[-1, SIZE]))
    if state.created >= start:
        return StartingCount(0, 0)
    return StartingCount(state.total_rows, state.size, is_from_first_look=True)
