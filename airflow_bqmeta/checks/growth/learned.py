"""Growth by the learned baseline: a finding on each table's latest load."""

import math
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from airflow_bqmeta.checks.account.books import STANDS
from airflow_bqmeta.checks.growth.candidates import Expected
from airflow_bqmeta.checks.growth.verdicts import LoadJudge
from airflow_bqmeta.checks.growth.width import OddWidth, odd_widths
from airflow_bqmeta.checks.learning.dates import day_names
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, Fill
from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS, TODAY
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.stats import last_true
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.accounts import Move
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Grade, Lack, Need, Status
from airflow_bqmeta.model.states import ROWS, SIZE
from airflow_bqmeta.model.time import DAY, EPOCH_DAY, from_seconds
from airflow_bqmeta.model.wording import about, count, distance

_NEW_LEVEL = "that is now taken as its normal level"
_WHY_EXPECTED: dict[int, tuple[str, Cause | None]] = {
    Expected.OWED: ("that makes up for earlier days", None),
    Expected.HABIT: ("it does so at this time of the week or month", None),
    Expected.OTHER_LEVEL: ("that is a level which it has had, or which was accepted", None),
    Expected.NEW_LEVEL: (_NEW_LEVEL, Cause.NEW_LEVEL),
}


class Load(NamedTuple):
    """A table's latest load, in plain Python values."""

    table: int
    kind: int
    day: int  # as `date.toordinal()`
    written: int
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
    expected: int  # the nearest candidate
    drift: float
    was_drifting: bool


def _of_load(history: LoadHistory, load: Load) -> Finding:
    target, value, typical = history.targets[load.table], load.value, load.typical
    day, weekday, iso_day = day_names(load.day)
    observed: dict[str, Any] = {"rows": load.rows, "day": iso_day}
    written = history.calendar.local(from_seconds(load.written)).toordinal()
    when = "" if written == target.now.toordinal() else f" on {day_names(written)[0]}"
    if load.kind != Fill.SHARDED and written != load.day and not load.frequent:
        observed["day"], weekday = day_names(written)[2], "load"  # it came far from its usual hour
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
    if load.expected:
        why, cause = _WHY_EXPECTED[load.expected]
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
    finding.lacks = (Lack(Need.ROWS_BACK, target.seconds, value - typical, load.day),)
    if load.is_wrong and load.kind != Fill.ROLLING:
        finding.lacks += _if_tenfold(target, Need.LOAD_SIZE, value, typical)
    return replace(finding, grade=_grade(load.is_wrong), slices=target.ids_of_days([load.day]))


def _if_tenfold(target: Target, need: Need, now: float, before: float) -> tuple[Lack, ...]:
    is_tenfold = min(now, before) > 0 and not before / 10 < now < 10 * before
    return (Lack(need, target.seconds, before),) if is_tenfold else ()


def _grade(is_sure: bool) -> Grade:
    return Grade.SURE if is_sure else Grade.UNUSUAL


def _hours(history: LoadHistory, load: Load) -> str:
    until = from_seconds(int(history.timing.until[load.table]))
    local = history.calendar.local(until)
    if load.kind >= Fill.REPLACED:
        return f" by {local:%H:%M}"
    return f" in the 24 hours to {local:%a %H:%M}"


def _of_drift(target: Target, load: Load, now: int, before: float, held_on: int) -> Finding:
    what = "its size has" if load.kind == Fill.ROLLING else "its loads have"
    message = (
        f"{what} {'fallen' if load.drift < 0 else 'risen'} little by little to about "
        f"{about(now)} rows, {distance(now, before)} the level of {day_names(held_on)[0]} "
        f"(about {about(before)})"
    )
    observed, expected = {"rows": load.rows, "level": now}, {"typical": round(before)}
    cause = Cause.SHORT if load.drift < 0 else Cause.EXCESS
    finding = target.finding(GROWTH, Status.FAIL, message, observed, expected, cause)
    lacks = _if_tenfold(target, Need.LOAD_SIZE, max(now, 1), before)
    return replace(finding, grade=_grade(bool(lacks)), lacks=lacks * (load.kind != Fill.ROLLING))


def _as_new_level(finding: Finding) -> Finding:
    message = f"{finding.message}; {_NEW_LEVEL}"
    return replace(finding, status=Status.OK, message=message, cause=Cause.NEW_LEVEL)


def _of_width(target: Target, load: Load, odd: OddWidth) -> Finding:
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
    finding.lacks = _if_tenfold(target, Need.WIDTH, odd.width, odd.typical) * bool(odd.is_wrong)
    return (
        _as_new_level(finding) if odd.is_settled else replace(finding, grade=_grade(odd.is_wrong))
    )


def _without_loads(history: LoadHistory, load: Load) -> Finding:
    target, table, writes = history.targets[load.table], load.table, history.writes
    has, observed = f"has {count(load.rows, 'row')}", {"rows": load.rows}
    if not load.rows and writes.sharded[table] and _is_first_empty_shard(history, load):
        which = f"the {history.slice_word(table)} of {day_names(load.day)[0]}"
        message, expected = f"{which} is empty; those before it had rows", {"low": 1, "high": None}
        return target.finding(GROWTH, Status.FAIL, message, observed, expected, Cause.EMPTY)
    if writes.faulty[writes.last_change[table]] and load.kind > Fill.STEADY:
        return target.finding(GROWTH, Status.OK, has, observed)
    last = target.account.entries[-1:]
    if last and last[0].move is Move.REPAIR and last[0].seen == writes.seen[writes.last[table]]:
        return target.finding(GROWTH, Status.OK, has, observed)
    if load.kind == Fill.UNKNOWN:
        left = int(history.loads.days_left[table])
        message = f"{has}; it needs {count(left, 'more day')} of snapshots to judge its loads"
        return target.learning(GROWTH, message, left, observed)
    if load.kind == Fill.STEADY and not (load.rows or target.demands.floors):
        message = "is empty and has no regular loads, so it has no rows to lose"
        return target.finding(GROWTH, Status.OK, message, observed, could_fail=False)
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


class LearnedGrowth:
    def __init__(self, history: LoadHistory) -> None:
        self.history, self.judge = history, LoadJudge(history)
        self.latest = dict(zip(history.targets, self._latest_loads(), strict=True))
        self._widths = dict(reversed(list(odd_widths(history, self.judge.series))))

    def finding(self, target: Target) -> Finding:
        """The worst of the findings on its latest load, its drift and its bytes per row."""
        load = self.latest[target]
        found = (_of_load if load.compared else _without_loads)(self.history, load)
        for other in (self._of_width(target, load), self._of_drift(target, load)):
            if other and _gravity(other) > _gravity(found):
                found = other
        if load.was_drifting and found.status is Status.OK and not (load.expected or found.cause):
            return _as_new_level(found)
        return found

    def _latest_loads(self) -> list[Load]:
        history, judge = self.history, self.judge
        days, tables = history.days.latest, history.writes.tables
        found, is_earlier = (
            judge.verdicts(days, tables),
            ~np.isnan(judge.value) & (days > DAY_NUMBERS),
        )
        numbers = np.nan_to_num([found.value, *found.ranges]).clip(-1e18, 1e18).astype(np.int64)
        columns = (
            tables,
            history.loads.kind,
            history.dates.first + days,
            np.minimum(history.writes.modified[history.days.end[days, tables]], history.writes.now),
            np.array([history.rows_of(table) for table in tables.tolist()]),
            *numbers,
            history.timing.frequent,
            history.loads.compared,
            found.is_unusual,
            found.is_wrong,
            found.expected,
            judge.drift.move[days, tables],
            judge.drift.move[last_true(is_earlier), tables] != 0,
        )
        return list(map(Load._make, zip(*(column.tolist() for column in columns), strict=True)))

    def came_empty(self, target: Target, own: Finding) -> bool:
        """Each load empties a table that it replaces, so there the load is what failed."""
        return self.latest[target].kind == Fill.REPLACED and own.is_sure_failure

    def level(self, target: Target, need: Need) -> float | None:
        """The rows of its latest load, or the bytes in each of its new rows."""
        load = self.latest[target]
        if need is Need.LOAD_SIZE:
            return load.value if load.compared and load.value > 0 else None
        last = target.loads[-2:, [ROWS, SIZE]]
        is_added = load.kind == Fill.APPENDED and 0 < last[-1, 0] - last[0, 0] < last[0, 0]
        rows, size = (last[-1] - last[0] * (is_added and last[-1, 1] > last[0, 1])).tolist()
        return size / rows if rows else None

    def still_wrong(self, target: Target, lack: Lack) -> str | None:
        """Describes the rows that failing loads left wrong, unless they were put right."""
        load, history = self.latest[target], self.history
        repairs = (entry for entry in target.account.entries if entry.move is Move.REPAIR)
        is_rewritten = load.kind == Fill.REBUILT or (lack.amount > 0 and load.kind != Fill.SHARDED)
        if load.kind == Fill.REPLACED or (
            is_rewritten and any(e.seen > lack.since for e in repairs)
        ):
            return None
        days, left = range(lack.day, load.day), lack.amount
        if load.kind == Fill.SHARDED and target.slices and days:
            numbers = [day - EPOCH_DAY for day in days]
            rows = target.slices.rows_of(np.array(numbers))
            usual = [target.slices.usual_rows(number) for number in numbers]
            surplus = np.where(usual, rows - usual, lack.amount * (rows == 0))
            left = surplus[(surplus * lack.amount).argmax()]
        elif load.compared:
            first = lack.day - history.dates.first[load.table] - (load.frequent and bool(days))
            past, own = self.judge.past(history.days.latest[load.table], load.table)
            is_counted = (past.is_odd | past.is_usual * load.frequent)[max(first, 0) :]
            wrong = past.surplus[max(first, 0) :][is_counted]
            left = wrong.sum() + own
            left *= abs(left) > 0.1 * np.abs(wrong).sum()
        if left / lack.amount < 0.5:
            return None
        which = (
            f"since {day_names(lack.day)[0]}" if len(days) > 1 else f"of {day_names(lack.day)[0]}"
        )
        what = "are still missing" if left < 0 else "more than usual are still there"
        return f"about {about(abs(left))} rows {which} {what}"

    def _of_drift(self, target: Target, load: Load) -> Finding | None:
        if not load.drift:
            return None
        judge, cell = self.judge, (self.history.days.latest[load.table], load.table)
        if load.kind == Fill.ROLLING:
            now, held = load.rows, load.rows / math.exp(load.drift)
        else:
            centre = judge.baseline.centre[cell] - load.drift
            now, held = load.typical, float(judge.scale.rows(centre, *cell))
        held_on = int(self.history.dates.first[load.table] + judge.drift.since[cell])
        return _of_drift(target, load, now, held, held_on)

    def _of_width(self, target: Target, load: Load) -> Finding | None:
        odd = self._widths.get(load.table)
        if odd is None or (target.live and target.live.streaming_rows):
            return None  # the rows of a streaming buffer have no bytes yet
        is_tenfold = 10 * odd.width <= odd.typical
        has_lapsed = (TODAY - odd.day) * DAY >= STANDS and not is_tenfold
        return _of_width(target, load, odd._replace(is_settled=odd.is_settled or has_lapsed))


def _gravity(finding: Finding) -> tuple[bool, bool, bool]:
    return finding.status is Status.FAIL, finding.is_sure_failure, finding.cause is not None
