"""Finds silences that are too long to be chance, of one table or of its connector.

Time counts only as fast as the table is usually written at that hour and on that weekday. So a
weekend is a short silence for a table that people write during office hours.
"""

from collections import defaultdict
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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

TOGETHER = HOUR // 4
SKIPPED_SHARE = 0.2  # a connector has tables that it leaves out of more of its runs than this
CONNECTOR_CHANCE = 1e-3  # more than a table's, since a warehouse has few connectors

SHORTEST = 5 * HOUR
LEAST_GAPS = 12
SPREADS = 4.5  # of the gaps' cube roots, which are near normally distributed in any table
PATIENCE = {"low": 2.0, "normal": 1.0, "high": 0.6}  # by sensitivity: multiplies each wait
IDLE_PACE = 0.03  # how fast time counts in an hour that has never had a write


class Connector(NamedTuple):
    tables: list[int]
    runs: Ints  # epoch seconds
    skips: bool = False  # it leaves out tables whose source has not changed

    def missed(self, times: Ints) -> Ints:
        """The connector's runs that left a table out, at the table's usual hours and weekdays."""
        runs = self.runs[(self.runs > times[0]) & (_near(times, self.runs, HOUR) == 0)]
        to_usual = _to_nearest_time_of_day(times, runs)
        # A table that came at its own usual time was not left out, however the run began.
        is_left_out = (abs(to_usual) < HOUR) & (_near(times, runs + to_usual, HOUR) == 0)
        weekdays = [*_weekdays(times)]
        if self.runs[-1] - times[0] < 2 * WEEK:  # too soon to know its usual weekdays
            weekdays += range(5)
        missed: Ints = runs[is_left_out & np.isin(_weekdays(runs), weekdays)]
        return missed

    def skipped_share(self, times: Ints) -> float:
        """How often it was left out before its last write. The first time may have been a fault."""
        return max(int(np.count_nonzero(self.missed(times) < times[-1])) - 1, 0) / len(times)


class Connectors:
    def __init__(self, history: LoadHistory) -> None:
        self._history, self._found = history, dict[object, Connector | None]()
        self._datasets: dict[object, list[int]] = defaultdict(list)
        for table, target in enumerate(history.targets):
            # A run would not have an excluded table, and dbt leaves no model out.
            if target.is_watched and not target.is_dbt_model:
                self._datasets[_key(target)].append(table)

    def of(self, table: int) -> Connector | None:
        loader = self.loader_of(table)
        return loader if loader and loader.skips else None

    def loader_of(self, table: int) -> Connector | None:
        """The tables that are written together with it, whether or not any is ever left out."""
        key = _key(self._history.targets[table])
        if key not in self._found:
            self._found[key] = self._find(self._datasets[key])
        connector = self._found[key]
        return connector if connector and table in connector.tables else None

    def _find(self, tables: list[int]) -> Connector | None:
        times = {t: own for t in tables if len(own := self._history.writes.change_times(t)) > 2}
        if len(times) < 2:
            return None
        # In a busy dataset some write is always near, but then one is half an hour later too.
        later = share_with_company([*times.values()], 2 * TOGETHER)
        if np.count_nonzero(later < 0.5) < 2:
            return None
        together = share_with_company([*times.values()], 0)
        times = dict(compress(times.items(), together - later > 0.5))
        if len(times) < 2:
            return None
        every = np.sort(np.concatenate(list(times.values())))
        found = Connector(list(times), every[np.diff(every, prepend=0) > 2 * TOGETHER])
        skipping = sum(found.skipped_share(own) > SKIPPED_SHARE for own in times.values())
        return found._replace(skips=skipping >= max(2, SKIPPED_SHARE * len(times)))


def connectors_of(batch: Batch) -> Connectors | None:
    history = batch.once(load_history)
    return Connectors(history) if history else None


def share_with_company(times: list[Ints], shift: int) -> NDArray[np.float64]:
    """For each table, the share of its writes with another table's write `shift` seconds later."""
    lengths, every = np.array([*map(len, times)]), np.concatenate(times)
    owners = np.repeat(np.arange(len(times)), lengths)
    order, apart = every.argsort(), every + (owners << 33)  # keeps the tables' times apart
    in_order, near = every[order], np.empty(len(every), np.int64)
    near[order] = _near(in_order, in_order + shift)
    has_company = near > _near(apart, apart + shift)
    shares: NDArray[np.float64] = np.bincount(owners, has_company) / lengths
    return shares


def _near(times: Ints, at: Ints, span: int = TOGETHER) -> Ints:
    return times.searchsorted(at + span) - times.searchsorted(at - span)


def _to_nearest_time_of_day(times: Ints, at: Ints) -> Ints:
    """The seconds from each of `at` to the nearest time of day among `times`, back or forth."""
    clocks = np.sort(np.concatenate([times % DAY + days * DAY for days in (-1, 0, 1)]))
    places = clocks.searchsorted(at % DAY)
    back, forth = clocks[places - 1] - at % DAY, clocks[places] - at % DAY
    return np.where(-back < forth, back, forth)


def _weekdays(times: Ints) -> Ints:
    """Monday is 0."""
    return (day_of(times) - 1) % 7


def _key(target: Target) -> object:
    return target.ref[:2], target.now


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
