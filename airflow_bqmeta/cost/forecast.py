"""Where stored bytes are heading: what goes on in a series of sizes, and a line at that pace."""

from math import exp, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

JUMP = 8  # times the usual change of a day
LONGEST_CYCLE = 35  # days; a monthly load or sweep (a regular deletion) comes within that
QUIET_DAYS = 14  # with no change for so long, a table that changed daily has stopped

LEAST_DAYS = 14
MONTH_DAYS = 365 / 12
# How far the pace itself may change, as a log ratio: in the first month, and with unsteady weeks.
DRIFT = 0.1
UNSTEADINESS = 1.0


class Trend(NamedTuple):
    changes: Floats  # of each day, without the jumps
    by_jumps: float = 0  # bytes a day from jumps that recur, such as weekly loads
    swing: tuple[float, float] = (0, 0)  # from the line to the least and most of a cycle
    once: float = 0  # bytes of the loads that are taken not to come again
    maybe_monthly: float = 0  # bytes of its only load, where it is too soon to know of the next

    @property
    def pace(self) -> float:
        return float(self.changes.mean()) + self.by_jumps


class _Jump(NamedTuple):
    day: int
    size: float


def trend_of(sizes: Floats) -> Trend:
    """`sizes` has two days or more."""
    changes = np.diff(sizes)
    is_jump = np.abs(changes) > JUMP * np.median(np.abs(changes))
    usual = float(changes[~is_jump].mean())
    steady = np.where(is_jump, usual, changes)
    if usual and len(changes) > QUIET_DAYS and not changes[-QUIET_DAYS:].any():
        return Trend(np.zeros(len(changes)))
    rises = _jumps(changes - usual, is_jump & (changes > 0))
    falls = _jumps(changes - usual, is_jump & (changes < 0))
    by_rises, days = _pace_of(rises, len(changes)), len(changes)
    gain, by_falls = usual + by_rises, _pace_of(falls, days)
    if _is_swept(falls, gain, by_falls, days):
        least, swept = float(sizes[falls[-1].day + 1] - sizes[-1]), -falls[-1].size
        return Trend(np.zeros(days), swing=(least, least + swept))
    once = 0 if by_rises else sum(jump.size for jump in rises)
    is_too_soon = len(rises) == 1 and max(rises[0].day, days - rises[0].day) < LONGEST_CYCLE
    monthly = once if is_too_soon and not usual and not falls else 0
    swing = _between_loads(rises, by_rises, days) if by_rises else (0, 0)
    return Trend(steady, by_rises + by_falls, swing, once, monthly)


def _between_loads(loads: list[_Jump], pace: float, days: int) -> tuple[float, float]:
    """Its size moves in steps, so it is below a straight line before a load, and above it after."""
    gap = (loads[-1].day - loads[0].day) / (len(loads) - 1)
    since = min(days - 1 - loads[-1].day, gap)
    return pace * (since - gap), pace * since


def _jumps(changes: Floats, is_jump: NDArray[np.bool_]) -> list[_Jump]:
    """Days in a row are one jump, as when a backfill takes three days."""
    jumps: list[_Jump] = []
    for day in np.flatnonzero(is_jump).tolist():
        earlier = jumps.pop().size if jumps and jumps[-1].day == day - 1 else 0
        jumps.append(_Jump(day, earlier + float(changes[day])))
    return jumps


def _pace_of(jumps: list[_Jump], days: int) -> float:
    """Bytes a day, if they have come all through the history and are still coming. Else 0."""
    if len(jumps) < 2:
        return 0
    gaps, sizes = np.diff([jump.day for jump in jumps]), np.array([jump.size for jump in jumps])
    edges = jumps[0].day + 1, days - 1 - jumps[-1].day
    typical = float(np.sort(np.abs(sizes))[(len(sizes) - 1) // 2])
    if len(jumps) == 2:  # two loads are a habit only if a week or a month lies between them
        recurs = gaps[0] in (7, 14, 28, 29, 30, 31) and max(edges) <= gaps[0]
    else:
        recurs = edges[1] <= 2 * gaps.max()
    return float(sizes.clip(-3 * typical, 3 * typical).mean() / gaps.mean()) if recurs else 0


def _is_swept(falls: list[_Jump], gain: float, by_falls: float, days: int) -> bool:
    """Whether its falls take away about what it gains between them."""
    if not falls or gain <= 0:
        return False
    if by_falls:
        return 0.75 <= -by_falls / gain <= 1.25
    cycle = -falls[-1].size / gain
    unswept = max(falls[-1].day, days - falls[-1].day)
    return 0.75 * unswept <= cycle <= 1.25 * LONGEST_CYCLE


class Outlook(NamedTuple):
    low: float
    likely: float
    high: float


def daily_pace(sizes: NDArray[np.float64]) -> float:
    """Bytes a day, from one size a day. The median leaves out one backfill or one purge."""
    days = len(sizes) - 1
    span = 28 if days >= 84 else 7 if days >= 7 else days
    return float(np.median(sizes[span:] - sizes[:-span])) / span if span > 0 else 0.0


def forecast(sizes: NDArray[np.float64], days_ahead: float) -> Outlook | None:
    """None with under LEAST_DAYS of history. The range is meant to hold four outcomes in five."""
    if len(sizes) <= LEAST_DAYS:
        return None
    pace, weeks = daily_pace(sizes), np.diff(sizes[::-7][::-1]) / 7
    recent, growth = float(np.median(weeks[-3:])), pace * days_ahead
    scatter = float(np.median(np.abs(weeks - pace))) * 1.4826
    factor = exp(DRIFT * sqrt(days_ahead / MONTH_DAYS))
    spread = UNSTEADINESS * (scatter + abs(recent - pace) / 2) * days_ahead
    slow, fast = sorted((growth / factor, growth * factor))
    low = max(slow - spread, min(0, weeks.min() * days_ahead, slow))
    high = max(fast + spread, weeks.mean() * days_ahead)
    now = float(sizes[-1])
    return Outlook(*(max(now + float(change), 0.0) for change in (low, growth, high)))
