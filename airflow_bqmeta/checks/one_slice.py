"""One period's gate: only that slice is judged, whenever it was written."""

import math
from dataclasses import replace

import numpy as np

from airflow_bqmeta.checks.growth.baseline import ERROR, WARNING, WIDTH, margin
from airflow_bqmeta.checks.growth.damage import cause_of, owed_by
from airflow_bqmeta.checks.growth.series import PAD_ROWS
from airflow_bqmeta.checks.growth.verdicts import TENFOLD_RISE, is_double
from airflow_bqmeta.checks.learning.day_kinds import DayKinds
from airflow_bqmeta.checks.learning.stats import Ints
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.accounts import Move
from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, Cause, Finding, Grade, Status
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import ALIKE
from airflow_bqmeta.model.states import MODIFIED, SLICE
from airflow_bqmeta.model.time import DAY, EPOCH_DAY, HOUR
from airflow_bqmeta.model.wording import about, count, distance
from airflow_bqmeta.policy.demands import OneSlice

LEAST_ALIKE = 2
HOLIDAY_MARGIN = 1.5  # a holiday may be as quiet as a weekend
OTHER_WEEKDAYS = 1.0  # extra margin when a slice is compared with slices of other weekdays


def judge_slices(batch: Batch) -> Judged:
    for target in (t for t in batch.targets if t.is_asked and t.shows_data):
        if wanted := target.demands.slice:
            found = _of_slice(target, wanted, target.demands.rows_check)
            if found.is_problem or found.check in (FRESHNESS, GROWTH):
                yield target, replace(found, severity=target.demands.own_severity or "error")


def _of_slice(target: Target, wanted: OneSlice, check: str) -> Finding:
    slices, period, now = target.slices, target.period, target.now
    if slices is None:
        message = "is neither partitioned by time nor a shard family, so it has no `partition`"
        return target.finding(check, Status.FAIL, message)
    if not (target.family or target.has_partitions):
        return target.finding(check, Status.UNKNOWN, "its partitions could not be read")
    numbers = wanted.numbers(
        period, target.calendar.zone, target.ref, is_utc=slices.partitioning.is_utc
    )
    is_day = len(numbers) > 1
    day = Period.DAY.number(period.start(numbers[0]))
    name = Period.DAY.words(day, now) if is_day else period.words(numbers[0], now)
    rows, least = target.rows_in(numbers), wanted.min_rows
    observed = {"rows": rows, "partitions": [*period.ids(numbers)]}
    message, expected = (
        f"{name} has {count(rows, 'row') if rows else 'no rows'}",
        {"min_rows": least},
    )
    if rows >= least and rows and wanted.is_compared:
        return _compared(target, numbers, message, observed)
    if rows >= least:
        message += "" if least else "; `min_rows` is 0"
        return target.finding(check, Status.OK, message, observed, expected, could_fail=least > 0)
    day_after = min(period.start(numbers[-1] + 1).date(), now.date())  # a backfill is always due
    if wanted.by is not None and (due := target.calendar.at(day_after, wanted.by)) > now:
        message += f", and is due by {target.moment(due)}"
        return target.finding(check, Status.OK, message, observed, expected)
    message += f"; `min_rows` is {least:,}" if least > 1 else ""
    cause = Cause.SHORT if rows else Cause.EMPTY
    return target.finding(check, Status.FAIL, message, observed, expected, cause, progress=(rows,))


def _compared(target: Target, numbers: range, has: str, observed: dict[str, object]) -> Finding:
    """Compares it with nearby slices of the same weekday or hour, or else with the nearest."""
    slices, period = target.slices, target.period
    assert slices
    debts = [d for d in owed_by(target) if d.number in numbers and d.move is not Move.GAP]
    if debt := max(debts, key=lambda debt: debt.is_sure, default=None):
        message, expected = f"{has}, and had {debt.good:,}", {"rows": debt.good}
        finding = target.finding(GROWTH, Status.FAIL, message, observed, expected, cause_of(debt))
        return replace(finding, grade=Grade.SURE if debt.is_sure else Grade.UNUSUAL)
    if period.starts(np.array(numbers[-1] + 1)) > target.timestamp and _fills(target, numbers):
        return target.finding(GROWTH, Status.OK, f"{has}, and is still filling", observed)
    week = 7 * len(numbers) if len(numbers) > 1 else period.cycle
    for step, slack in ((week, 0), (len(numbers), OTHER_WEEKDAYS)):
        sizes = slices.rows_of(np.array(numbers) + step * ALIKE[:, None]).sum(axis=1)
        if len(sizes := sizes[sizes > 0]) >= LEAST_ALIKE:
            return _in_range(target, numbers, sizes, slack, has, observed)
    return target.learning(GROWTH, f"{has}; too few slices are near it", 0, observed)


def _fills(target: Target, numbers: range) -> bool:
    """Whether the slices before it were still written as their periods ended."""
    assert target.slices
    earlier = target.slices.latest[target.slices.latest[:, SLICE] < numbers[0]][-7:]
    ends = target.period.starts(earlier[:, SLICE] + 1)
    own = target.slices.latest[target.slices.latest[:, SLICE] <= numbers[-1]][-1]
    own_lag = own[MODIFIED] - target.period.starts(np.array(numbers[-1] + 1))
    return len(numbers) > 1 or bool(
        len(earlier) and np.median(earlier[:, MODIFIED] - ends) > own_lag + 3 * HOUR
    )


def _in_range(
    target: Target,
    numbers: range,
    sizes: Ints,
    slack: float,
    has: str,
    observed: dict[str, object],
) -> Finding:
    scores, rows = np.log(sizes + PAD_ROWS), target.rows_in(numbers)
    centre = np.median(scores)
    # A few slices may agree by chance.
    spread = np.median(np.abs(scores - centre)) * (1 + 4 / len(sizes))
    spread, width = np.maximum(spread, np.exp(-centre / 2)), WIDTH[target.settings.sensitivity]
    error, warning = (float(margin(kind, spread, width)) + slack for kind in (ERROR, WARNING))
    day = target.period.starts(np.array(numbers[:1])) // DAY + EPOCH_DAY
    quiet = HOLIDAY_MARGIN * DayKinds(target.calendar).is_holiday(day)[0]
    moves = {"typical": 0, "low": -error - quiet}
    moves |= {"warn_low": -warning - quiet, "warn_high": warning}
    expected = {key: max(round(math.exp(centre + m)) - PAD_ROWS, 1) for key, m in moves.items()}
    typical = expected["typical"]
    message = f"{has}, {distance(rows, typical)} the slices around it (about {about(typical)})"
    expected["high"] = max(TENFOLD_RISE * typical, expected["warn_high"])
    is_judged = target.settings.growth.judges(is_rise=rows > typical)
    if not is_judged or expected["warn_low"] <= rows <= expected["warn_high"]:
        return target.finding(GROWTH, Status.OK, message, observed, expected)
    cause = Cause.SHORT if rows < typical else Cause.EXCESS
    is_sure = not expected["low"] <= rows <= expected["high"] or is_double(rows, typical, spread)
    grade = Grade.SURE if is_sure else Grade.UNUSUAL
    return target.finding(GROWTH, Status.FAIL, message, observed, expected, cause, grade=grade)
