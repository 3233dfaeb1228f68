"""The history of a batch of tables, as one load per table and day."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from airflow_bqmeta.checks.learning.dates import Dates, learn_weekdays
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, Loads
from airflow_bqmeta.checks.learning.grid import (
    DAY_NUMBERS,
    DAYS,
    DayGrid,
    Timing,
    count_by_weekday,
    every_week,
)
from airflow_bqmeta.checks.learning.stats import Flags, Ints, quantile
from airflow_bqmeta.checks.learning.writes import Writes
from airflow_bqmeta.checks.targets import Batch, Target
from airflow_bqmeta.model.accounts import HALF_WRITE, LONGEST_DIP
from airflow_bqmeta.model.states import ROWS


class LoadHistory:
    """What is known of a table here does not depend on the other tables of the batch."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets, self.calendar = targets, targets[0].calendar
        self.places = {target: table for table, target in enumerate(targets)}
        every = Writes.of(targets)
        self.writes = writes = every.only(~(_half_writes(every) | _latest_by_hand(every)))
        self.timing = timing = Timing(writes, self.calendar)
        self.days = DayGrid(writes, timing)
        self.loads = Loads(self.days)
        self.dates = Dates(self.days, self.loads, self.calendar)
        self.weekdays = learn_weekdays(self.days, self.dates, self.loads.first, self.days.written)
        # A table that has days off may also take those around a holiday.
        has_days_off = (count_by_weekday(self.loads.value >= FEWEST_ROWS) == 0).any(axis=0)
        self.may_be_off = (self.dates.holiday_weight > 0) & has_days_off
        latest = np.array([target.last_accepted for target in targets])
        self.accepted_at: Ints = np.maximum(latest - writes.now + timing.now_at, -1)  # -1: never

    @cached_property
    def missed(self) -> Flags:
        """A grid: the days with no load, on a weekday that reliably has one."""
        days, loads, weekdays = self.days, self.loads, self.weekdays
        weeks = np.where(loads.value > 0, loads.value, np.nan).reshape(DAYS // 7, 7, -1)
        has_rows = every_week(quantile(weeks, 0.1) >= FEWEST_ROWS)  # too many to be none by chance
        is_due = weekdays.due & (has_rows | loads.rolling | weekdays.flawless)
        is_daily = loads.judged & ~self.timing.frequent
        return is_due & is_daily & days.watched & ~days.written & (loads.first < DAY_NUMBERS)

    def rows_of(self, table: int) -> int:
        """What the table holds, or its newest daily slice."""
        target, writes = self.targets[table], self.writes
        is_added_up = target.loads is not target.states and not writes.sharded[table]
        return int(target.states[-1, ROWS] if is_added_up else writes.rows[writes.last[table]])

    def slice_word(self, table: int) -> str:
        return "shard" if self.targets[table].family else "partition"


def load_history(batch: Batch) -> LoadHistory | None:
    """Of the batch's tables whose loads are learned, neighbours included."""
    targets = [
        t for t in batch.targets if t.demands.learns_loads and t.shows_data and t.has_history
    ]
    return LoadHistory(targets) if targets else None


def _latest_by_hand(writes: Writes) -> Flags:
    """The states by hand since the last load, which is still the one to judge."""
    found = np.zeros(len(writes.table), bool)
    for table, target in enumerate(writes.targets):
        if target.one_offs and target.loads is target.states:
            alone = {one.seen for one in target.one_offs if one.is_apart and one.is_alone}
            place = writes.last[table]
            while place > writes.first[table] and writes.seen[place] in alone:
                found[place], place = True, place - 1
    return found


def _half_writes(writes: Writes) -> Flags:
    """The states that a snapshot saw between a delete and its insert, or its repair.

    The latest state counts too, until it has lasted longer than earlier drops of that size did.
    """
    rows, modified = writes.rows, writes.modified
    dips = np.flatnonzero(writes.changed[1:] & (rows[1:] < rows[:-1])) + 1
    dips = dips[(writes.shard[dips] == 0) | (rows[dips] == 0)]
    table, before = writes.table[dips], rows[dips - 1]
    depth, is_latest = 1 - rows[dips] / before, dips == writes.last[table]
    after = np.where(is_latest, dips, dips + 1)
    lasted = np.where(is_latest, writes.now[table], modified[after]) - modified[dips]
    is_back = (rows[after] - rows[dips]) / before > depth / 2
    is_back &= writes.shard[after] == writes.shard[dips]
    is_half = is_back & (lasted <= np.where(depth > 0.25, LONGEST_DIP, HALF_WRITE))
    for n in np.flatnonzero(is_latest & (lasted <= LONGEST_DIP)).tolist():
        own = slice(table.searchsorted(table[n]), n)
        earlier = np.sort(lasted[own][is_half[own] & (depth[n] <= 1.5 * depth[own])])
        usual = earlier[-2] if len(earlier) > 1 else 0  # one long dip was a fault
        is_half[n] = len(earlier) > 0 and lasted[n] <= usual + HALF_WRITE
    found = np.zeros(len(rows), bool)
    found[dips] = is_half
    return found
