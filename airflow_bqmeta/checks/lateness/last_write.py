"""When a table's data last changed.

An edit of its labels moves its modified time too. A time that was in the future when a snapshot
saw it is no evidence of a write: only the rows and bytes are, and the time of that snapshot.
"""

from datetime import datetime
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.checks.learning.writes import Writes
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.jobs import JobKind
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SEEN, SLICE
from airflow_bqmeta.model.time import EPOCH, HOUR, SKEW, from_seconds, to_seconds

EDIT_SECONDS = 60  # after one write, a table's and its data's times differ by less than this
LEAST_CHANGES = 3  # to show that a table's writes move its rows or bytes
CHANGES_PER_PAUSE = 10  # a table that is more often modified with no change does so by habit
LEAST_TIE_CHANCE = 1e-4  # that a write leaves the rows and bytes as they were


class LastWrite(NamedTuple):
    at: datetime
    is_sure: bool  # False when PARTITIONS may show an earlier or a later time
    is_known: bool = True  # False when it may have been at any time before `at`
    may_be_edit: bool = False


def last_write(target: Target) -> LastWrite:
    live, states = target.live, target.states
    assert live
    require_change, is_wrong = target.settings.freshness.require_change, has_wrong_time(target)
    last_two = states[-2:, ROWS if require_change else CREATED : SLICE + 1].tolist()
    if not is_wrong and (require_change is False or last_two[0] != last_two[-1]):
        return LastWrite(live.written, True)
    may_be_update = not (is_wrong or require_change)
    job = target.jobs.writer_at(live.modified) if may_be_update else None
    if (job and job.kind is not JobKind.DEFINE) or (may_be_update and _wrote_a_partition(target)):
        return LastWrite(live.written, True)
    at, is_known = live.written, True
    last = (
        int(np.flatnonzero(~edits(Writes.of([target], totals=True)))[-1]) if len(states) > 1 else 0
    )
    written = live.data_written and max(live.data_written, live.streaming_oldest or EPOCH)
    if is_wrong or last < len(states) - 1:
        seen, modified = states[last, [SEEN, MODIFIED]].tolist()
        is_known = modified <= seen + SKEW
        at = from_seconds(modified if is_known else seen)
        if last and may_be_update:
            return LastWrite(max(at, min(written or at, live.written)), live.is_data_time_read)
        if last:
            return LastWrite(at, True)
    if written:
        return LastWrite(min(at, written), True, is_known or written < at)
    return LastWrite(at, False, is_known, may_be_edit=True)


def _wrote_a_partition(target: Target) -> bool:
    """Whether the write that set its modified time did."""
    if not (target.has_partitions and target.slices and target.live):
        return False
    latest = target.slices.states[:, MODIFIED].max(initial=0)
    return bool(latest >= to_seconds(target.live.modified) - EDIT_SECONDS)


def has_wrong_time(target: Target) -> bool:
    """Whether its modified time was in the future when it was first seen."""
    seen, modified = target.states[-1].tolist()[SEEN : MODIFIED + 1]
    return bool(
        modified > seen + SKEW and target.live and to_seconds(target.live.written) >= modified
    )


def wrong_time_in_words(target: Target) -> str:
    """To follow the time of the last write."""
    if not (target.live and has_wrong_time(target)):
        return ""
    return (
        f" or earlier (its modified time, {target.moment(target.live.written)}, was in the future)"
    )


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
    is_ahead = writes.modified > writes.seen + SKEW
    return unchanged & (by_rule[writes.table] | is_edit | is_ahead)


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
