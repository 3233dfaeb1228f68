"""How a table is filled, which decides what its loads are measured by."""

from enum import IntEnum

import numpy as np

from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS, DayGrid, count_by_weekday
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, count_true, last_true, median
from airflow_bqmeta.model.time import DAY

LEAST_DAYS = 7  # of earlier loads, so that every weekday has been seen
LEAST_LOADS = 4
FEWEST_ROWS = 10  # a smaller load may be empty by chance
SHRINKING_SHARE = 0.1  # a table that shrinks more often than this does not just grow
SMOOTH = 0.045  # a window's size moves by less than this share a day; a replaced table's, by more


class Fill(IntEnum):
    UNKNOWN = 0  # too little history
    STEADY = 1  # static, updated in place, or written irregularly: only its size is judged
    APPENDED = 2
    REBUILT = 3  # made anew each time, and growing
    ROLLING = 4
    REPLACED = 5
    SHARDED = 6


class Loads:
    """`value` is the quantity that is judged: NaN on a day with no load, or none to compare."""

    def __init__(self, days: DayGrid) -> None:
        writes = days.writes
        change = np.where(days.written, days.rows - days.before, np.nan)
        earlier = days.written & (days.latest > DAY_NUMBERS)
        remade = writes.count(writes.differs(writes.created))
        self.recreated: Flags = 2 * remade > writes.last - writes.first
        kind = _kind(days, change, earlier & ~np.isnan(change), self.recreated)
        kind[writes.sharded] = Fill.SHARDED

        holds = kind >= Fill.REPLACED
        whole = np.where(np.isnan(days.clock) | ~days.written, np.nan, days.rows)
        self.value: Floats = np.where(holds, whole, change)
        known = earlier & ~np.isnan(self.value)
        moving = known & np.where(writes.sharded, self.value != 0, change != 0)
        self.first: Ints = np.where(known.any(axis=0), known.argmax(axis=0), days.latest)
        # Slices that were only seen when full tell nothing of one that fills all day.
        first_seen = (
            writes.first + writes.count(writes.inferred) * days.timing.frequent * writes.sharded
        )
        watched_for = (writes.now - writes.seen[first_seen]) // DAY
        enough = (days.latest - self.first >= LEAST_DAYS) & (count_true(moving) >= LEAST_LOADS)
        judged = enough & _is_regular(days, moving, self.first)
        young = ~enough & (watched_for <= LEAST_DAYS)
        self.days_left: Ints = np.maximum(LEAST_DAYS + 1 - watched_for, 1)
        self.kind: Ints = np.select([judged, young], [kind, Fill.UNKNOWN], Fill.STEADY)
        self.judged: Flags = judged
        self.compared: Flags = judged & ~np.isnan(self.value[days.latest, writes.tables])
        self.holds: Flags = holds & judged  # the rows that it holds are judged, not their change
        self.rolling: Flags = self.kind == Fill.ROLLING


def _kind(days: DayGrid, change: Floats, measured: Flags, recreated: Flags) -> Ints:
    moved, shrank = count_true(measured & (change != 0)), count_true(measured & (change < 0))
    grows = shrank <= np.where(moved < 10, 0, np.maximum(SHRINKING_SHARE * moved, 2))
    kind = np.where(recreated, Fill.REBUILT, Fill.APPENDED)
    tables = np.flatnonzero(~grows)
    sizes = np.maximum(np.maximum(days.rows[:, tables], days.before[:, tables]), 1)
    moves = np.abs(change[:, tables]) / sizes
    moves = np.where(measured[:, tables] & (moves > 0), moves, np.nan)
    kind[tables] = np.where(
        is_window(median(moves), recreated[tables]), Fill.ROLLING, Fill.REPLACED
    )
    return kind


def is_window(usual_move: Floats, is_recreated: Flags | bool) -> Flags:
    """Of a table that often shrinks: whether it is rolling, or else replaced."""
    return usual_move < np.where(is_recreated, SMOOTH / 3, SMOOTH * 2)


def _is_regular(days: DayGrid, moving: Flags, first: Ints) -> Flags:
    """Its rows change on most days, or on one weekday in nearly every week."""
    watched = days.watched & (first <= DAY_NUMBERS) & (last_true(moving) >= DAY_NUMBERS)
    loads, chances = count_by_weekday(moving), count_by_weekday(watched)
    weekly = ((loads >= LEAST_LOADS) & (loads >= 0.8 * chances)).any(axis=0)
    regular: Flags = weekly | (2 * loads.sum(axis=0) > chances.sum(axis=0))
    return regular
