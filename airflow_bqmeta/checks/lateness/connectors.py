"""Finds the tables of a dataset that one loader writes together, and those that it leaves out."""

from collections import defaultdict
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from airflow_bqmeta.checks.learning.day_kinds import day_of
from airflow_bqmeta.checks.learning.history import LoadHistory, load_history
from airflow_bqmeta.checks.learning.stats import Ints
from airflow_bqmeta.checks.targets import Batch, Target
from airflow_bqmeta.model.time import DAY, HOUR, WEEK

TOGETHER = HOUR // 4
SKIPPED_SHARE = 0.2  # a connector has tables that it leaves out of more of its runs than this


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
