"""Finds silences that are too long to be chance, of one table or of its connector.

Time counts only as fast as the table is usually written at that hour and on that weekday. So a
weekend is a short silence for a table that people write during office hours.
"""

from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.lateness.connectors import TOGETHER, Connector, connectors_of
from airflow_bqmeta.checks.lateness.schedule import schedules
from airflow_bqmeta.checks.lateness.skipping import longest_by_chance
from airflow_bqmeta.checks.lateness.waits import BUSY, WEEKS, recent_gaps
from airflow_bqmeta.checks.learning.day_kinds import day_of
from airflow_bqmeta.checks.learning.fill import Fill
from airflow_bqmeta.checks.learning.grid import TODAY
from airflow_bqmeta.checks.learning.history import LoadHistory, load_history
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, count_true
from airflow_bqmeta.checks.learning.writes import Timeline, Writes
from airflow_bqmeta.checks.targets import Batch, Target
from airflow_bqmeta.model.states import COLUMNS
from airflow_bqmeta.model.time import DAY, HOUR, WEEK, from_seconds
from airflow_bqmeta.model.wording import count, duration

CONNECTOR_CHANCE = 1e-3  # more than a table's, since a warehouse has few connectors

SHORTEST = 5 * HOUR
LEAST_GAPS = 12  # so a table that is edited by hand now and then never fails
SPREADS = 4.5  # of the gaps' cube roots, which are near normally distributed in any table
PATIENCE = {"low": 2.0, "normal": 1.0, "high": 0.6}  # by sensitivity: multiplies each wait
IDLE_PACE = 0.03  # how fast time counts in an hour that has never had a write


class Silence(NamedTuple):
    since: int  # epoch seconds
    is_still_written: bool  # but with no new rows
    others: int = 0  # the tables that are written with it, and are silent too

    def in_words(self, target: Target) -> str:
        said = f"has had no new rows for {duration(target.now - from_seconds(self.since))}"
        if self.others:
            others = count(self.others, "other table")
            return f"{said}; the loader that writes it and {others} seems to have stopped"
        said += ", though it is still written" if self.is_still_written else ""
        return f"{said}; by its past gaps, that is too long to be chance"


def silences(batch: Batch) -> dict[Target, Silence]:
    history, connectors = batch.once(load_history), batch.once(connectors_of)
    if history is None or connectors is None:
        return {}
    w, targets = history.writes, history.targets
    patience = np.array([PATIENCE[target.settings.sensitivity] for target in targets])
    since = w.modified[w.last_change]
    is_quiet = w.now - since >= SHORTEST * patience
    too_long_at = history.timing.at[w.last_change] + SHORTEST * patience
    is_quiet &= history.accepted_at < too_long_at
    writes, watched = w.count(w.changed), since - np.maximum(w.modified, w.seen)[w.first]
    is_long = (w.now - since) * writes > 1.5 * watched  # longer than its mean gap, by a half
    is_long &= history.loads.kind != Fill.REPLACED  # it may have equal rows by chance
    learned = batch.once(schedules)
    # A punctual table is judged by its schedule instead, unless a connector may leave it out.
    punctual = {t for t, own in learned.items() if own.is_punctual}
    is_long &= w.now - since > [learned[t].by_chance if t in learned else 0 for t in targets]
    # Writes by hand over many months are no habit that can stop.
    is_long &= w.count(w.changed & (w.modified > since[w.table] - WEEKS * WEEK)) > LEAST_GAPS
    others = {
        table: 0
        for table in np.flatnonzero(is_quiet & is_long).tolist()
        if (targets[table] not in punctual or connectors.of(table))
        and _is_unlikely(history, table, w.change_times(table), patience[table])
    }
    is_irregular = history.timing.frequent | ~(history.loads.judged & history.weekdays.flawless)
    asked = np.flatnonzero(is_quiet & is_irregular & (writes > 2)).tolist()
    is_written = 2 * (w.modified[w.last] - since) > w.now - since
    for loader in {id(c): c for t in asked if (c := connectors.loader_of(t))}.values():
        tables = loader.tables
        if is_quiet[tables].all() and _has_stopped(history, loader, patience[tables].max()):
            others |= dict.fromkeys(tables, len(tables) - 1)
            is_written[tables] &= w.modified[w.last[tables]] > loader.runs[-1] + 2 * TOGETHER
    streams = np.flatnonzero(is_quiet & history.timing.continuous & ~history.timing.frequent)
    stopped = streams[_usually_fresh_by_now(history, streams, patience[streams])]
    others |= dict.fromkeys(stopped.tolist(), 0)
    return {targets[t]: Silence(int(since[t]), bool(is_written[t]), n) for t, n in others.items()}


def _has_stopped(history: LoadHistory, loader: Connector, patience: float) -> bool:
    """A loader that runs all day is judged by the usual runs that it has missed."""
    (table, *_), runs, skips = loader
    target, longest = history.targets[table], 0
    if runs[-1] - runs[0] >= WEEK and target.settings.freshness.days.kind == "all":
        columns = np.tile(runs, (COLUMNS, 1))  # only the times are read
        writes = Writes([target], columns, np.zeros_like(runs))
        wall = Timeline(writes, history.calendar.wall_seconds(runs))
        gaps, kinds = recent_gaps(wall), history.dates.kinds
        (longest,), _ = longest_by_chance(wall, gaps, kinds, CONNECTOR_CHANCE)
        if 0 < patience * longest < writes.now[0] - runs[-1]:
            return True
    is_hourly = longest and np.median(np.diff(runs)) < BUSY
    return skips and not is_hourly and _is_unlikely(history, table, runs, patience)


def _is_unlikely(history: LoadHistory, table: int, times: Ints, patience: float) -> bool:
    wall = history.calendar.wall_seconds(np.append(times, history.writes.now[table]))
    if len(times) <= LEAST_GAPS or wall[-2] - wall[0] < WEEK:
        return False
    *gaps, silence = np.diff(_busy_time(history, table, wall))
    roots = np.cbrt(np.sort(np.maximum(gaps, 0))[:-1])  # the longest may have been an outage
    unlikely = (roots.mean() + SPREADS * (1 + LEAST_GAPS / len(roots)) * roots.std()) ** 3
    patience *= max(2 * WEEK / (wall[-2] - wall[0]), 1)  # one week may have had no idle day
    return bool(silence > patience * max(unlikely, 2.5 * roots[-1] ** 3))


def _busy_time(history: LoadHistory, table: int, wall: Ints) -> Floats:
    """A clock that runs at the table's usual pace, read at these local times."""
    hours = np.arange(wall.min() // HOUR, wall.max() // HOUR + 2)
    written, watched = wall[:-1] // HOUR, hours[hours <= wall[-2] // HOUR]

    def pace(size: int, step: int) -> Floats:
        writes, chances = (np.bincount(h // step % size, None, size) for h in (written, watched))
        rate: Floats = writes / np.maximum(chances, 1) * len(watched) / len(written)
        return rate

    days, kinds, weekdays = day_of(hours * HOUR), history.dates.kinds, pace(7, 24)
    by_day = np.where(kinds.is_holiday(days), weekdays.min(), weekdays[hours // 24 % 7])
    counts = kinds.counts(days, history.targets[table].settings.freshness.days)
    speed = (by_day * pace(24, 1)[hours % 24] + IDLE_PACE) * counts
    clock: Floats = np.interp(wall / HOUR, hours, np.cumsum(speed) - speed)
    return clock


def _usually_fresh_by_now(history: LoadHistory, tables: Ints, patience: Floats) -> Flags:
    """With one snapshot a day, the only sign of a stream is a recent write at each snapshot."""
    clocks = history.days.clock[:, tables]
    last, now = history.timing.at[history.writes.last[tables]], history.timing.now_at[tables]
    well_after_last = last % DAY + (SHORTEST - HOUR) * patience
    fresh = count_true((clocks >= well_after_last) & (clocks <= now % DAY))
    other_days = count_true(history.days.watched[:, tables]) - fresh - 1
    # One other day may have been an outage, but not where a day off is as likely.
    forgiven = history.dates.kinds.is_business_day(history.timing.first_date + TODAY)[tables]
    usual: Flags = (last // DAY == now // DAY) & (other_days <= forgiven) & (fresh >= 7)
    return usual
