"""Drift: loads that move away, little by little, from a level that the table held."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from airflow_bqmeta.checks.growth.baseline import (
    JUMP,
    NOISY,
    Baseline,
    Series,
    is_within,
    walk,
)
from airflow_bqmeta.checks.growth.series import Scale
from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints

THIRD, THREEFOLD = 0.85, 1.1  # a fall and a rise, as scores
HELD_DAYS = 21
HELD = 0.12  # a level is held if it moves by less in three weeks, and the table is not noisy


class Drift(NamedTuple):
    """Grids."""

    move: Floats  # from the level that it held, as a score; 0 where that is no drift
    since: Ints  # the day on which it held that level


def walk_with_drift(history: LoadHistory, series: Series, scale: Scale) -> tuple[Baseline, Drift]:
    """A load that returns to the stable level is a repair, so the baseline is learned again."""
    baseline = walk(series)
    drift = _drift_of(history, series, scale, baseline)
    move = np.roll(drift.move, 1, axis=0) * series.is_count
    returns = (move != 0) & (np.abs(series.scores - baseline.centre + move) < JUMP)
    if returns.any():
        baseline = walk(series, returns)
        drift = _drift_of(history, series, scale, baseline)
    return baseline, drift


def _drift_of(history: LoadHistory, series: Series, scale: Scale, baseline: Baseline) -> Drift:
    """A new stable level becomes normal, unless it is ten times larger or smaller."""
    trend = baseline.trend.copy()
    trend[:, scale.is_rolling] = np.log(scale.unit[:, scale.is_rolling])
    move, since = np.zeros_like(trend), np.zeros(trend.shape, np.int64)
    tables = np.flatnonzero(np.ptp(trend, axis=0) > THIRD * series.width)
    trend, start = trend[:, tables], np.maximum(DAY_NUMBERS[:, 0] - HELD_DAYS, 0)
    weeks = sliding_window_view(np.pad(trend, ((HELD_DAYS, 0), (0, 0))), HELD_DAYS + 1, 0)
    held: Flags = (np.ptp(weeks, axis=2) < HELD) & (baseline.spread[:, tables] < NOISY)
    # Old slices may have changed since their loads, so inferred states cannot show drift.
    held &= np.maximum(series.first, history.days.last_inferred)[tables] <= start[:, None]
    for day, table in np.argwhere(series.accepted[:, tables]).tolist():
        held[day : day + HELD_DAYS, table] = False
    accepted, own = series.accepted[:, tables], np.arange(len(tables))
    anchor, limits = np.full(len(tables), -1), series.limits[:, tables]
    for day in range(held.any(axis=1).argmax(), len(trend)) if held.any() else ():
        is_near = (anchor < 0) | (is_within(trend[day] - trend[anchor, own], limits))
        anchor = np.where(accepted[day], -1, np.where(held[day] & is_near, start[day], anchor))
        moved = np.where(anchor < 0, 0, trend[day] - trend[anchor, own])
        is_far = np.abs(moved) > np.where(moved < 0, THIRD, THREEFOLD) * series.width[tables]
        move[day, tables] = moved * (is_far & np.isfinite(np.where(moved < 0, *limits)))
        since[day, tables] = anchor
    return Drift(move, since)
