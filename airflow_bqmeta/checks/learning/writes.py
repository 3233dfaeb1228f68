"""The states of a batch of tables, laid end to end so that numpy can search them all at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.states import COLUMNS, MODIFIED, SEEN
from airflow_bqmeta.model.time import SKEW

_SPACING = 1 << 40  # seconds added per table or dataset, so that one sorted array holds them all


class Writes:
    """Each table has at least one state, at the positions from its `first` to its `last`."""

    def __init__(self, targets: Sequence[Target], columns: Ints, table: Ints) -> None:
        self.targets, self._columns, self.table = targets, columns, table
        self.seen, self.modified, self.created, self.rows, self.size, self.shard, inferred = columns
        self.inferred: Flags = inferred == 1
        self.tables = np.arange(len(targets))
        self.first: Ints = table.searchsorted(self.tables)
        self.last: Ints = table.searchsorted(self.tables, "right") - 1
        self.sharded: Flags = self.shard[self.last] > 0
        self.now: Ints = np.array([target.snapshot_times[-1] for target in targets])

    @classmethod
    def of(cls, targets: Sequence[Target], *, totals: bool = False) -> Writes:
        states = [target.states if totals else target.loads for target in targets]
        table = np.repeat(np.arange(len(targets)), [len(own) for own in states])
        columns = np.empty((COLUMNS, len(table)), np.int64)
        np.concatenate(states, out=columns.T)  # far quicker than transposing the whole array
        seen, modified = columns[SEEN], columns[MODIFIED]
        np.copyto(modified, seen, where=modified > seen + SKEW)
        return cls(targets, columns, table)

    def only(self, kept: Flags) -> Writes:
        if kept.all():
            return self
        return Writes(self.targets, self._columns.compress(kept, axis=1), self.table[kept])

    def count(self, flags: Flags) -> Ints:
        """How many of each table's states have the flag set."""
        counts: Ints = np.add.reduceat(flags, self.first, dtype=np.int64)
        return counts

    def latest(self, count: int) -> Ints:
        """The positions of each table's last states, oldest first, padded with its first."""
        return np.maximum(self.last + np.arange(1 - count, 1)[:, None], self.first)

    def differs(self, values: Ints) -> Flags:
        """Whether each state's value differs from that of its table's state before."""
        differs: Flags = np.append(False, values[1:] != values[:-1])
        differs[self.first] = False
        return differs

    @cached_property
    def changed(self) -> Flags:
        """Whether each state has other rows, or is a new shard."""
        return self.differs(self.rows) | self.differs(self.shard)

    @cached_property
    def faulty(self) -> Flags:
        """The changes that a table's account has as damage, a repair or a purge, and one-offs."""
        faulty = np.zeros(len(self.table), bool)
        for table, target in enumerate(self.targets):
            times = [entry.seen for entry in target.account.entries if not entry.is_in_load]
            if times := times + [one.seen for one in target.one_offs if one.is_apart]:
                own = slice(self.first[table], self.last[table] + 1)
                faulty[own] = np.isin(self.seen[own], times)
        return faulty & self.changed & (self.shard == 0)

    def change_times(self, table: int) -> Ints:
        own = slice(self.first[table], self.last[table] + 1)
        return self.modified[own][self.changed[own]]

    @cached_property
    def last_change(self) -> Ints:
        """The position of each table's latest change, or its first."""
        changes = np.where(self.changed, np.arange(len(self.table)), 0)
        return np.maximum(np.maximum.reduceat(changes, self.first), self.first)

    @cached_property
    def held_until(self) -> Ints:
        """When each state was last seen."""
        following = np.roll(self.seen, -1)
        last_seen = np.clip(self.snapshot_before(self.table, following), self.seen, following)
        held = np.where(self.inferred, following, last_seen)
        held[self.last] = self.now
        return held

    def snapshot_before(self, tables: Ints, times: Ints) -> Ints:
        """The time of the last snapshot before each time; far in the past if there is none."""
        keys, offsets = self._snapshots
        offset = offsets[tables]
        return keys[keys.searchsorted(times + offset) - 1] - offset

    def snapshots_since(self, times: Ints) -> Ints:
        """How many snapshots have seen each table, from its time until now."""
        keys, offsets = self._snapshots
        return keys.searchsorted(self.now + offsets, "right") - keys.searchsorted(times + offsets)

    @cached_property
    def _snapshots(self) -> tuple[Ints, Ints]:
        """Every dataset's snapshot times in one sorted array, and each table's offset in it."""
        distinct = {id(target.snapshot_times): target.snapshot_times for target in self.targets}
        offsets = {key: number * _SPACING for number, key in enumerate(distinct)}
        keys = np.concatenate([[-_SPACING], *(distinct[key] + offsets[key] for key in distinct)])
        return keys, np.array([offsets[id(target.snapshot_times)] for target in self.targets])


class Timeline:
    """A time for each state. A time that goes backwards is replaced by the one before it."""

    def __init__(self, writes: Writes, times: Ints) -> None:
        self.writes, offsets = writes, writes.table * _SPACING
        self._keys = np.maximum.accumulate(times + offsets)
        self.times: Ints = self._keys - offsets

    def state_at(self, tables: Ints, times: Ints) -> Ints:
        """The position of the latest state by then; one before the table's first if it has none."""
        # A search is faster when it goes through one table at a time.
        return self._keys.searchsorted((times + tables * _SPACING).T, "right").T - 1
