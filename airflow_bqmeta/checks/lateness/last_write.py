"""When a table's data last changed. An edit of its labels moves its modified time too."""

from datetime import datetime
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.checks.learning.writes import Writes
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SLICE
from airflow_bqmeta.model.time import HOUR, from_seconds

LEAST_CHANGES = 3  # to show that a table's writes move its rows or bytes
CHANGES_PER_PAUSE = 10  # a table that is more often modified with no change does so by habit
LEAST_TIE_CHANCE = 1e-4  # that a write leaves the rows and bytes as they were


class LastWrite(NamedTuple):
    at: datetime
    is_sure: bool  # False when it may be the time of an edit


def last_write(target: Target) -> LastWrite:
    live, states = target.live, target.states
    assert live
    require_change = target.settings.freshness.require_change
    last_two = states[-2:, ROWS if require_change else CREATED : SLICE + 1].tolist()
    if require_change is False or last_two[0] != last_two[-1]:
        return LastWrite(live.written, True)
    at = live.written
    if len(states) > 1 and (found := edits(Writes.of([target], totals=True)))[-1]:
        last = int(np.flatnonzero(~found)[-1])
        at = from_seconds(int(states[last, MODIFIED]))
        if last:
            return LastWrite(at, True)
    if live.data_written:
        return LastWrite(
            min(at, max(live.data_written, live.streaming_oldest or live.data_written)), True
        )
    return LastWrite(at, False)


def edits(writes: Writes) -> Flags:
    """Marks the edits: states with no change, in a table whose writes change rows or bytes."""
    stated = [target.settings.freshness.require_change for target in writes.targets]
    changed = writes.changed | writes.differs(writes.size)
    unchanged = ~changed
    unchanged[writes.first] = False
    remade = writes.differs(writes.created)
    # Edits in a row count as one pause, and only once a change has ended it. So no silence,
    # however long, is ever learned as normal.
    pauses = writes.count(changed & np.roll(unchanged, 1))
    changes = writes.count(changed)
    always_changes = (changes >= LEAST_CHANGES) & (pauses * CHANGES_PER_PAUSE <= changes)
    by_history = always_changes & np.array([rule is None for rule in stated])
    by_rule = np.array([rule is True for rule in stated])
    is_edit = by_history[writes.table] & ~remade & ~_ties(writes, changed, unchanged)
    return unchanged & (by_rule[writes.table] | is_edit)


def _ties(writes: Writes, changed: Flags, unchanged: Flags) -> Flags:
    """Marks punctual writes that left the same size by chance, as with 1,450 to 1,480 rows."""
    ties = np.zeros_like(unchanged)
    for table in np.unique(writes.table[unchanged & np.roll(changed, 1)]).tolist():
        own = slice(writes.first[table], writes.last[table] + 1)
        rows, size = np.diff(writes.rows[own]), np.diff(writes.size[own])
        steps = np.where(rows, rows, size)[changed[own][1:]]
        chance = NormalDist(steps.mean(), max(steps.std(), 1)).pdf(0)
        gaps = np.diff(writes.modified[own], prepend=writes.modified[own][0])
        usual = gaps[changed[own]]
        on_time = (usual.min() - HOUR <= gaps) & (gaps <= usual.max() + HOUR)
        # Several ties in a row are less likely, and none can follow an edit.
        in_a_row = _since(changed[own])
        ties[own] = (in_a_row <= _since(~on_time)) & (chance**in_a_row >= LEAST_TIE_CHANCE)
    return ties & unchanged


def _since(flags: Flags) -> Ints:
    """How many places ago each flag was last true."""
    places = np.arange(len(flags))
    return places - np.maximum.accumulate(places * flags)
