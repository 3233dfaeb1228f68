"""Bytes per row, which fall when a column turns NULL. The baseline learns them as it does loads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.growth.baseline import ERROR, Series, Verdict, margin, walk
from airflow_bqmeta.checks.growth.drift import THREEFOLD
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, Fill
from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.stats import Floats, Ints, last_true

LEAST_SPREAD = 0.03


class OddWidth(NamedTuple):
    is_of_load: bool  # of the rows that were added, and not of all
    width: float
    typical: float
    is_wrong: bool
    is_settled: bool
    day: int


def odd_widths(history: LoadHistory, loads: Series) -> Iterator[tuple[int, OddWidth]]:
    """A new column makes rows wider, so only a threefold rise is reported, as a warning."""
    w, days = history.writes, history.days
    width = (w.size / np.maximum(w.rows, 1)).astype(np.float32)
    grown = np.diff(w.size, prepend=0)
    moved = np.abs(grown - np.diff(w.rows, prepend=0) * np.roll(width, 1))
    is_moved = moved > np.abs(grown) * LEAST_SPREAD * 2 + w.size * 1e-6
    is_moved &= (w.rows > 0) & (np.roll(w.rows, 1) > 0)
    is_moved[w.first] = False
    tables = np.flatnonzero(w.count(is_moved) > 0)
    if not len(tables):
        return
    end, start = np.maximum(days.end[:, tables], w.first[tables]), days.start[:, tables]
    is_seen = (end > start) | (np.roll(days.watched[:, tables], -1, axis=0) & (DAY_NUMBERS == 0))
    yield from _judged(loads, tables, w.size[end] * is_seen, w.rows[end], False)
    adds = (history.loads.kind[tables] == Fill.APPENDED) & (start >= w.first[tables])
    adds &= w.size[start] > 0  # an imported history may have no sizes
    added = (w.size[end] - w.size[start]) * adds
    yield from _judged(loads, tables, added, w.rows[end] - w.rows[start], True)


def _judged(
    loads: Series, tables: Ints, size: Ints, rows: Ints, is_of_load: bool
) -> Iterator[tuple[int, OddWidth]]:
    is_measured = (size > 0) & (rows >= FEWEST_ROWS)
    scores: Floats = np.log(np.where(is_measured, size / np.maximum(rows, 1), np.nan), dtype="f")
    first, latest = is_measured.argmax(axis=0), last_true(is_measured)
    chance = np.maximum(1 / np.sqrt(np.maximum(rows, 1), dtype="f"), LEAST_SPREAD)
    none = np.zeros_like(is_measured)
    limits = np.repeat([[np.log(10)], [np.inf]], len(tables), axis=1)
    series = Series(
        scores,
        chance,
        np.zeros_like(scores),
        none,
        loads.accepted[:, tables],
        first,
        latest,
        none[0],
        loads.width[tables],
        limits,
        has_weekdays=False,
    )
    baseline, own = walk(series), np.arange(len(tables))
    verdict, centre = baseline.verdict[latest, own], baseline.centre[latest, own]
    residual = scores[latest, own] - centre
    is_wrong = -residual > margin(ERROR, baseline.spread[latest, own], series.width)
    is_odd = np.isin(verdict, (Verdict.ODD, Verdict.NEW_LEVEL)) & (
        (residual < 0) | (residual > THREEFOLD)
    )
    for n in np.flatnonzero(is_odd & (latest > first)).tolist():
        width, typical = np.exp([centre[n] + residual[n], centre[n]]).tolist()
        is_settled = verdict[n] == Verdict.NEW_LEVEL
        yield tables[n], OddWidth(is_of_load, width, typical, is_wrong[n], is_settled, latest[n])
