"""The findings of learned growth, in words."""

from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

from airflow_bqmeta.checks.growth.excuses import Excuse
from airflow_bqmeta.checks.growth.width import OddWidth
from airflow_bqmeta.checks.learning.dates import day_names
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.loads import FEWEST_ROWS, Fill
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Grade, Status
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import about, count, distance

_NEW_LEVEL = "that is now taken as its normal level"
_EXCUSES: dict[int, tuple[str, Cause | None]] = {
    Excuse.MAKES_UP: ("that makes up for earlier days", None),
    Excuse.HABIT: ("it does so at this time of the week or month", None),
    Excuse.OTHER_LEVEL: ("that is a level which it has had, or which was accepted", None),
    Excuse.NEW_LEVEL: (_NEW_LEVEL, Cause.NEW_LEVEL),
}


class Load(NamedTuple):
    """A table's latest load, in plain Python values."""

    table: int
    kind: int
    day: int  # as `date.toordinal()`
    rows: int
    value: int
    typical: int
    low: int
    high: int
    warn_low: int
    warn_high: int
    frequent: bool
    compared: bool
    is_unusual: bool
    is_wrong: bool
    excuse: int
    drift: float
    had_other_level: bool  # it was drifting, or its history held another level


def of_load(history: LoadHistory, load: Load) -> Finding:
    target, value, typical = history.targets[load.table], load.value, load.typical
    day, weekday, iso_day = day_names(load.day)
    observed: dict[str, Any] = {"rows": load.rows, "day": iso_day}
    when = "" if load.day == target.now.toordinal() else f" on {day}"
    if load.frequent:
        when = _hours(history, load)
    if load.kind == Fill.SHARDED:
        did = f"the {history.slice_word(load.table)} of {day} has {count(value, 'row')}"
        did += when if load.frequent else ""
    elif load.kind == Fill.REPLACED:
        did = f"was loaded with {count(value, 'row')}{when}"
    else:
        observed["growth"] = value
        did = f"{'lost' if value < 0 else 'added'} {count(abs(value), 'row')}{when}"
    expected = {
        "typical": typical,
        "low": load.low,
        "high": load.high,
        "warn_low": load.warn_low,
        "warn_high": load.warn_high,
    }
    if load.excuse:
        why, cause = _EXCUSES[load.excuse]
        return target.finding(GROWTH, Status.OK, f"{did}; {why}", observed, expected, cause)
    if value > 0 and typical > 0 and load.kind != Fill.ROLLING:
        message = f"{did}, {distance(value, typical)} a usual {weekday} (about {about(typical)})"
    else:
        verb = "has" if load.kind >= Fill.REPLACED else "loses" if typical < 0 else "adds"
        message = f"{did}; a usual {weekday} {verb} about {about(abs(typical))}"
    if not load.is_unusual:
        return target.finding(GROWTH, Status.OK, message, observed, expected)
    cause = Cause.EMPTY if value == 0 else Cause.SHORT if value < typical else Cause.EXCESS
    finding = target.finding(GROWTH, Status.FAIL, message, observed, expected, cause)
    return replace(finding, grade=_grade(load.is_wrong), slices=target.ids_of_days([load.day]))


def _grade(is_sure: bool) -> Grade:
    return Grade.SURE if is_sure else Grade.UNUSUAL


def _hours(history: LoadHistory, load: Load) -> str:
    until = from_seconds(int(history.timing.until[load.table]))
    local = history.calendar.local(until)
    if load.kind >= Fill.REPLACED:
        return f" by {local:%H:%M}"
    return f" in the 24 hours to {local:%a %H:%M}"


def of_drift(target: Target, load: Load, now: int, before: float, held_on: int) -> Finding:
    what = "its size has" if load.kind == Fill.ROLLING else "its loads have"
    message = (
        f"{what} {'fallen' if load.drift < 0 else 'risen'} little by little to about "
        f"{about(now)} rows, {distance(now, before)} the level of {day_names(held_on)[0]} "
        f"(about {about(before)})"
    )
    observed, expected = {"rows": load.rows, "level": now}, {"typical": round(before)}
    cause = Cause.SHORT if load.drift < 0 else Cause.EXCESS
    finding = target.finding(GROWTH, Status.FAIL, message, observed, expected, cause)
    return replace(finding, grade=_grade(not before / 10 < now < 10 * before))


def as_new_level(finding: Finding) -> Finding:
    message = f"{finding.message}; {_NEW_LEVEL}"
    return replace(finding, status=Status.OK, message=message, cause=Cause.NEW_LEVEL)


def of_width(target: Target, load: Load, odd: OddWidth) -> Finding:
    message = (
        f"its {'new ' * odd.is_of_load}rows have {about(odd.width)} bytes each, "
        f"{distance(odd.width, odd.typical)} the usual (about {about(odd.typical)})"
    )
    observed = {"rows": load.rows, "bytes_per_row": round(odd.width, 1)}
    expected = {"bytes_per_row": round(odd.typical, 1)}
    cause = Cause.SHORT if odd.width < odd.typical else Cause.EXCESS
    if cause is Cause.SHORT and not odd.is_settled:
        message += "; a column may have turned NULL"
    finding = target.finding(GROWTH, Status.FAIL, message, observed, expected, cause)
    return as_new_level(finding) if odd.is_settled else replace(finding, grade=_grade(odd.is_wrong))


def without_loads(history: LoadHistory, load: Load) -> Finding:
    target, table, writes = history.targets[load.table], load.table, history.writes
    has, observed = f"has {count(load.rows, 'row')}", {"rows": load.rows}
    if not load.rows and writes.sharded[table] and _is_first_empty_shard(history, load):
        which = f"the {history.slice_word(table)} of {day_names(load.day)[0]}"
        message, expected = f"{which} is empty; those before it had rows", {"low": 1, "high": None}
        return target.finding(GROWTH, Status.FAIL, message, observed, expected, Cause.EMPTY)
    if load.kind == Fill.UNKNOWN:
        left = int(history.loads.days_left[table])
        message = f"{has}; it needs {count(left, 'more day')} of snapshots to judge its loads"
        return target.learning(GROWTH, message, left, observed)
    if load.kind == Fill.STEADY:
        message = f"{has}; it has no regular loads, so only its size is watched"
        return target.finding(GROWTH, Status.OK, message, observed)
    message = f"{has}; no snapshot shows the same hours of an earlier day yet"
    return target.learning(GROWTH, message, 1, observed)


def _is_first_empty_shard(history: LoadHistory, load: Load) -> bool:
    """A shard may be empty on a day off, and one that fills all day starts so."""
    writes, table = history.writes, load.table
    earlier = writes.rows[writes.first[table] : writes.last[table]]
    is_accepted = history.accepted_at[table] >= history.timing.at[writes.last[table]]
    is_workday = history.calendar.is_business_day(date.fromordinal(load.day))
    had_rows = len(earlier) > 0 and earlier.min() >= 2 * FEWEST_ROWS
    return bool(had_rows and is_workday and not (load.frequent or is_accepted))
