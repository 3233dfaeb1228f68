"""Growth by `band`: today's rate against the range of the days before."""

from datetime import date
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Loss, Status
from airflow_bqmeta.model.states import INFERRED, MODIFIED, ROWS, SEEN
from airflow_bqmeta.model.time import DAY, HOUR, from_seconds
from airflow_bqmeta.model.wording import count

_ROUNDING = 1e-12  # a rate exactly on the band's edge passes


class DayEnd(NamedTuple):
    """A table at a local day's last snapshot."""

    rows: int
    written_at: int | None  # seconds into that day; None when it was not written that day
    read_at: int


class Band(NamedTuple):
    """One day's growth rate, and the rates that the days before it allow."""

    rate: float
    lowest: float
    highest: float
    low: float
    high: float

    @property
    def holds(self) -> bool:
        return self.low - _ROUNDING <= self.rate <= self.high + _ROUNDING


def band_of(target: Target, ends: dict[int, DayEnd], day: int) -> Band | None:
    growth, rate = target.settings.growth, _rate(ends, day)
    earlier = [r for d in range(day - growth.days, day) if (r := _rate(ends, d)) is not None]
    if rate is None or not earlier:
        return None
    lowest, highest = min(earlier), max(earlier)
    return Band(rate, lowest, highest, lowest - growth.margin, highest + growth.margin)


def judge_band(target: Target) -> Finding:
    growth, calendar = target.settings.growth, target.calendar
    ends = day_ends(target, calendar)
    day = today = target.now.toordinal()
    clock = target.now.hour * HOUR + target.now.minute * 60 + target.now.second
    usual = [ends[d].written_at for d in range(today - growth.days, today) if d in ends]
    waiting = ends[today].written_at is None and clock <= max(filter(None, usual), default=-1)
    if waiting and (before := [d for d in ends if d < today]):
        day = max(before)  # its finding stands until today's load is due

    finding = _judge_day(target, calendar, ends, day)
    return finding or _standing_failure(target, calendar, day) or _without_rates(target, ends, day)


def _standing_failure(target: Target, calendar: Calendar, day: int) -> Finding | None:
    """An emptied table has no growth rate on the next day, so its earlier failure continues."""
    changed = int(calendar.day_numbers(target.states[-1:, SEEN])[0])
    if changed >= day:
        return None
    ends = day_ends(target, calendar, target.now.toordinal() - changed)
    findings = (_judge_day(target, calendar, ends, d) for d in range(day - 1, changed - 1, -1))
    latest = next(filter(None, findings), None)
    return latest if latest and latest.status is Status.FAIL else None


def _judge_day(
    target: Target, calendar: Calendar, ends: dict[int, DayEnd], day: int
) -> Finding | None:
    growth, band = target.settings.growth, band_of(target, ends, day)
    if band is None:
        return None
    rate, lowest, highest, low, high = band
    rows, added, passed = ends[day].rows, ends[day].rows - ends[day - 1].rows, band.holds
    when = "today" if day == target.now.toordinal() else f"on {date.fromordinal(day)}"
    change = f"{'grew' if added >= 0 else 'shrank'} by {count(abs(added), 'row')}"
    message = (
        f"{change} ({rate:+.1%}) {when}, to {rows:,}; the {count(growth.days, 'day')} before "
        f"ranged from {lowest:+.1%} to {highest:+.1%}, which allows {low:+.1%} to {high:+.1%}"
    )
    return target.finding(
        GROWTH,
        Status.OK if passed else Status.FAIL,
        message,
        {"rows": rows, "growth": added, "rate": rate},
        {"highest_rate": highest, "lowest_rate": lowest, "margin": growth.margin},
        None if passed else _cause(rate, rate > high, ends[day]),
        loss=None if passed else Loss(calendar.local(from_seconds(ends[day - 1].read_at))),
    )


def day_ends(target: Target, calendar: Calendar, more_days: int = 0) -> dict[int, DayEnd]:
    states = target.states[target.states[:, INFERRED] == 0]
    reads = target.snapshot_times[target.snapshot_times >= states[0, SEEN]]
    days = calendar.day_numbers(reads)
    last = np.flatnonzero(np.diff(days, append=0))[-(target.settings.growth.days + 3 + more_days) :]
    at_end = states[states[:, SEEN].searchsorted(reads[last], "right") - 1]
    written_days = calendar.day_numbers(at_end[:, MODIFIED]).tolist()
    clocks = (calendar.wall_seconds(at_end[:, MODIFIED]) % DAY).tolist()
    times = [
        c if on >= d else None for c, on, d in zip(clocks, written_days, days[last], strict=True)
    ]
    ends = map(DayEnd, at_end[:, ROWS].tolist(), times, reads[last].tolist())
    return dict(zip(days[last].tolist(), ends, strict=True))


def _rate(ends: dict[int, DayEnd], day: int) -> float | None:
    if day not in ends or day - 1 not in ends or not ends[day - 1].rows:
        return None
    return (ends[day].rows - ends[day - 1].rows) / ends[day - 1].rows


def _without_rates(target: Target, ends: dict[int, DayEnd], day: int) -> Finding:
    rate = _rate(ends, day)
    has_earlier_rate = any(_rate(ends, d) is not None for d in ends if d <= day)
    days_left = 1 if has_earlier_rate else 2
    if rate is not None:
        why = "has no earlier growth rate to compare with"
    elif day - 1 in ends:
        why = "has no growth rate, since it was empty the day before"
    else:
        why = "has no growth rate, since the day before has no snapshot"
    message = f"{why}; it needs {count(days_left, 'more day')} of snapshots"
    return target.learning(GROWTH, message, days_left, {"rows": ends[day].rows, "rate": rate})


def _cause(rate: float, too_high: bool, end: DayEnd) -> Cause:
    if too_high:
        return Cause.DOUBLED if 0.9 <= rate <= 1.2 else Cause.EXCESS
    if rate == 0:
        return Cause.STALLED if end.written_at is None else Cause.EMPTY
    return Cause.TRUNCATED if rate < 0 else Cause.SHORT
