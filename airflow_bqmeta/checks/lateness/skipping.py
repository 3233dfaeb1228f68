"""How long a silence chance explains, in a table that is written many times a day.

A connector writes a table only when its source has changed. Such a table skips some of its usual
runs, and has a few writes at other times. So one missed run says little, and it is not late until
it has missed too many to be chance.
"""

import numpy as np

from airflow_bqmeta.checks.learning.day_kinds import DayKinds, day_of
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, count_true, median
from airflow_bqmeta.checks.learning.writes import Timeline
from airflow_bqmeta.model.time import DAY

DAYS_BACK, DAYS_AHEAD = 28, 7
RUNS_A_DAY = np.array([24, 12, 8, 6, 4, 3, 2])
LEAST_SURPRISES, SURPRISE_SHARE = 2, 0.02  # of its writes; fewer were outages, or loads by hand
LEAST_CHANCE = 1e-5  # of missing so many runs; that takes 5 to 16 office hours


def longest_by_chance(
    wall: Timeline, gaps: Floats, kinds: DayKinds, least: float = LEAST_CHANCE
) -> tuple[Ints, Flags]:
    """That silence, or 0 for a slower table; and whether the table skips runs."""
    usual = median(gaps)
    longest, skips = np.zeros(len(usual), np.int64), np.zeros(len(usual), bool)
    # The shortest step that holds the usual gap, which may be measured a little too long.
    steps = (DAY / RUNS_A_DAY).searchsorted(0.85 * usual)
    for step in np.unique(steps[steps < len(RUNS_A_DAY)]).tolist():
        tables = np.flatnonzero(steps == step)
        runs = int(RUNS_A_DAY[step])
        longest[tables], skips[tables] = _by_runs(wall, tables, runs, kinds, least)
    return longest, skips


def _by_runs(
    wall: Timeline, tables: Ints, runs: int, kinds: DayKinds, least: float
) -> tuple[Ints, Flags]:
    """Grids are of days, by runs, by tables. The last write ends the days that are past."""
    writes, step, shape = wall.writes, DAY // runs, (-1, runs, len(tables))
    last, steps = writes.last[tables], np.arange(1 - DAYS_BACK * runs, 1 + DAYS_AHEAD * runs)
    times, instants = (
        (own[last] + steps[:, None] * step).reshape(shape) for own in (wall.times, writes.modified)
    )
    is_business = kinds.is_business_day(day_of(times))
    times, instants = times[:DAYS_BACK], instants[:DAYS_BACK]
    watched = writes.snapshot_before(tables, instants + step + step // 2) >= instants
    watched &= instants >= writes.seen[writes.first[tables]]

    def within(span: int) -> tuple[Flags, Floats]:
        """Whether each run had a write, and how often that run has one on such a day."""
        before, after = (wall.state_at(tables, times + side * span) for side in (-1, 1))
        written, alike = watched & (after > before), is_business[:DAYS_BACK]
        # One more day with no write, since a few days cannot show that a run is sure.
        rates = [count_true(written & d) / (count_true(watched & d) + 1) for d in (alike, ~alike)]
        return written, np.where(is_business, *rates)

    # A write that only falls on the other side of the line between two runs is no surprise.
    (written, rate), (nearly, near_rate) = within(step // 2), within(step * 7 // 8)
    is_skipped = watched & ~nearly & (rate[:DAYS_BACK] > 0.5)
    surprises = (is_skipped | (written & (near_rate[:DAYS_BACK] < 0.5))).reshape(-1, len(tables))
    count = count_true(surprises[1:] & ~surprises[:-1])  # an outage counts once
    skips = count >= np.maximum(LEAST_SURPRISES, SURPRISE_SHARE * written.sum(axis=(0, 1)))
    chance = np.cumprod(1 - rate[DAYS_BACK:].reshape(-1, len(tables)), axis=0)
    return (count_true(chance > least) + 1) * step + step // 2, skips
