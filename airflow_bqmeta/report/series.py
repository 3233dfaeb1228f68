"""A table's history as the columns that the charts draw.

Days count from 1970-01-01, and minutes from its midnight, on the policy's wall clock, so that a
browser needs no time zone. A column whose name ends in `_steps` holds each number's difference
from the one before, which is shorter.
"""

from collections.abc import Sequence
from datetime import date, time
from itertools import compress

import numpy as np

from airflow_bqmeta.checks.growth_description import DailyLoads
from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.states import INFERRED, MODIFIED, ROWS, SEEN, SIZE, SLICE
from airflow_bqmeta.model.time import DAY, EPOCH_DAY

CHART_DAYS = 90
EXACT_LOADS = 14  # older ranges are rounded outward, by less than a chart can show
MOST_WRITES = 400
SIZE_LEVELS = 2_000  # in the smallest size
SPARK_LOADS = 30
LIMITS = ("low", "warn_low", "warn_high", "high")


def load_series(loads: DailyLoads, target: Target, calendar: Calendar) -> Json:
    if not len(loads):
        return {}
    ordinals, values, notes = loads["day"], loads["value"], loads["note"].tolist()
    bounds, failed = np.array([loads[name] for name in LIMITS]), _places(loads["failed"])
    low, high = bounds[1:3]
    width = high - low
    grain = 10 ** np.floor(np.log10(np.fmax(width / 20, 1)))
    grain[-EXACT_LOADS:] = 1
    for place in failed:
        grain[place] = 1
        if low[place] <= values[place] == 0 <= high[place]:
            width[place] = np.nan  # the load never came, so no range applies
    unjudged = ~np.isfinite(width)
    bounds[:2], bounds[2:] = np.floor(bounds[:2] / grain), np.ceil(bounds[2:] / grain)
    whole = np.where(unjudged, 0, bounds * grain).clip(-1e18, 1e18).astype(np.int64).tolist()
    return {
        "day_steps": _steps(ordinals - EPOCH_DAY),
        "value": values.tolist(),
        **dict(zip(LIMITS, whole, strict=True)),
        "unjudged": _places(unjudged),
        "failed": failed,
        "warned": [place for place in failed if not loads["is_sure"][place]],
        "notes": {str(place): note for place, note in compress(enumerate(notes), notes)},
        "inferred": _inferred(ordinals, target, calendar),
    }


def write_series(target: Target, deadline: time | None, calendar: Calendar) -> Json:
    own = target.loads if target.family and target.loads[-1, SLICE] else target.states
    written = own[:, MODIFIED]
    firsts = _run_starts(written // 60) & (written >= _chart_start(target))
    states = own[firsts.nonzero()[0][-MOST_WRITES:]]
    if target.skip_reason or not len(states):
        return {}
    minutes = calendar.wall_seconds(states[:, MODIFIED]) // 60
    return {
        "minute_steps": _steps(minutes),
        "deadline": None if deadline is None else deadline.hour * 60 + deadline.minute,
        "late": _late(target, minutes, calendar),
        "inferred": _places(states[:, INFERRED] == 1),
    }


def size_series(target: Target, calendar: Calendar) -> Json:
    """Bytes at the end of each day on which they changed, in multiples of `unit`."""
    states = target.history.states if target.history else target.states
    seen = states[:, INFERRED] == 0
    times, sizes = states[:, SEEN][seen], states[:, SIZE][seen]
    if target.skip_reason or not sizes.any():
        return {}
    days = calendar.wall_seconds(np.maximum(times, _chart_start(target))) // DAY
    ends = _run_starts(days[::-1])[::-1]
    unit = max(int(sizes[sizes > 0].min()) // SIZE_LEVELS, 1)
    return {
        "day_steps": _steps(days[ends]),
        "unit": unit,
        "size_steps": _steps((sizes[ends] + unit // 2) // unit),
    }


def slice_series(target: Target, findings: Sequence[Finding]) -> Json:
    """What each of the newest slices holds now. Those that a failure names are marked."""
    if not target.slices or not len(latest := target.slices.latest):
        return {}
    period, failures = target.period, (f for f in findings if f.status is Status.FAIL)
    named = [int(one) for f in failures for one in f.slices]
    failed = period.numbers(np.array(named, np.int64))
    is_near = period.starts(latest[:, SLICE]) <= target.seconds + 2 * DAY
    held = latest[is_near & (latest[:, ROWS] > 0), SLICE][-CHART_DAYS:]
    numbers = np.union1d(held, failed)
    return {
        "unit": "shard" if target.family else "partition",
        "period": period.name.lower(),
        "second_steps": _steps(period.starts(numbers)),
        "rows": target.slices.rows_of(numbers).tolist(),
        "failed": _places(np.isin(numbers, failed)),
    }


def sparkline(loads: Json) -> str:
    """The latest loads as letters, from `a` (none) to `z` (most). A capital marks a failure."""
    values = loads.get("value", [])[-SPARK_LOADS:]
    if not values:
        return ""
    hidden = len(loads["value"]) - len(values)
    failed = [place - hidden for place in loads["failed"] if place >= hidden]
    sound = [value for place, value in enumerate(values) if place not in failed] or values
    # One doubled load must not flatten the rest, so it is cut off at twice their height.
    floor, ceiling = min(*sound, 0), min(max(*values, 0), 2 * max(*sound, 0))
    heights = (np.array(values).clip(floor, ceiling) - floor) * (25 / (ceiling - floor or 1))
    letters = heights.round().astype(np.uint8) + ord("a")
    letters[failed] -= ord("a") - ord("A")
    return bytes(letters).decode()


def _inferred(days: Ints, target: Target, calendar: Calendar) -> list[int]:
    if not np.count_nonzero(target.loads[:, INFERRED]):
        return []
    states = target.loads[target.loads[:, INFERRED] == 1]
    own = states[:, SLICE] if states[0, SLICE] else calendar.day_numbers(states[:, MODIFIED])
    return _places(np.isin(days, own))


def _late(target: Target, minutes: Ints, calendar: Calendar) -> list[int]:
    """The days' first writes that came after a rule's `by`. A learned deadline moves."""
    rule = target.settings.freshness
    if rule.by is None or rule.after is not None or not rule.enabled:
        return []
    days, clocks = np.divmod(minutes, 1440)
    late = _run_starts(days) & (clocks > rule.by.hour * 60 + rule.by.minute)
    return [
        place
        for place in _places(late)
        if calendar.counts(date.fromordinal(int(days[place]) + EPOCH_DAY), rule.days)
    ]


def _chart_start(target: Target) -> int:
    return target.seconds - CHART_DAYS * DAY


def _run_starts(numbers: Ints) -> Flags:
    starts = np.empty(len(numbers), bool)
    starts[:1], starts[1:] = True, numbers[1:] != numbers[:-1]
    return starts


def _steps(numbers: Ints) -> list[int]:
    steps = numbers.copy()
    steps[1:] -= numbers[:-1]
    listed: list[int] = steps.tolist()
    return listed


def _places(flags: Flags) -> list[int]:
    places: list[int] = flags.nonzero()[0].tolist()
    return places
