"""The write that a limit counts from. Removing rows, or touching only old slices, is no load."""

from statistics import NormalDist

import numpy as np

from airflow_bqmeta.checks.lateness.last_write import (
    EDIT_SECONDS,
    LEAST_CHANGES,
    LEAST_TIE_CHANCE,
    LastWrite,
    last_write,
)
from airflow_bqmeta.checks.learning.stats import Flags
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.jobs import JobKind
from airflow_bqmeta.model.loads import FILLED, newest_writes
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SLICE, States
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds

SMALL_FALL = 0.1  # of a usual rise; so small a fall is a delete, and not part of a load's spread
RECENT_SLICES = 15


def last_load(target: Target) -> LastWrite:
    write, live = last_write(target), target.live
    assert live
    if target.settings.freshness.require_change is False or live.streaming_rows:
        return write
    slices = target.slices if target.loads_partitions else None
    line = newest_writes(slices, None) if slices else target.states
    at = to_seconds(write.at)
    line = line[line[:, MODIFIED] <= at + EDIT_SECONDS]
    if not len(line):
        return write
    is_load = ~(_only_removed(line) | _came_after_the_next_was_due(line, target))
    if not slices:
        job = target.jobs.writer_at(write.at)
        is_loaded_by_job = job and (job.replaces or job.kind in (JobKind.LOAD, JobKind.COPY))
        if is_load[-1] or is_loaded_by_job or line[-1, MODIFIED] < at - EDIT_SECONDS:
            return write
    loaded = int(line[is_load, MODIFIED][-1]) if is_load.any() else int(line[0, MODIFIED])
    return write if loaded >= at - EDIT_SECONDS else LastWrite(from_seconds(loaded), True)


def _only_removed(line: States) -> Flags:
    """Marks the falls since the last rise, once they are too many to have been loads.

    The loads of a replaced or rolling table go both ways, so its falls stay loads.
    """
    rows, removed = line[:, ROWS], np.zeros(len(line), bool)
    is_new = np.diff(line[:, SLICE], prepend=line[0, SLICE]) != 0
    steps = np.where(is_new, rows, np.diff(rows, prepend=rows[0]))
    is_remade = (np.diff(line[:, CREATED], prepend=line[0, CREATED]) != 0) & ~line[:, SLICE].any()
    last = int(np.flatnonzero((steps > 0) | is_new | is_remade).max(initial=0))
    falls = np.cumsum(steps[last + 1 :] < 0)
    earlier = steps[1 : last + 1]
    if not falls.any() or np.count_nonzero(earlier > 0) < LEAST_CHANGES:
        return removed
    loads = earlier[(earlier > 0) | (earlier < -SMALL_FALL * np.median(earlier[earlier > 0]))]
    # A slice's load only ever adds to it.
    chance = 0 if is_new.any() else NormalDist(loads.mean(), max(loads.std(), 1)).cdf(0)
    removed[last + 1 :] = chance ** falls.astype(float) < LEAST_TIE_CHANCE
    return removed


def _came_after_the_next_was_due(line: States, target: Target) -> Flags:
    """Where slices come by the day, the newest is an old one once the next should have come."""
    loads = target.loads
    days = np.unique(loads[:, SLICE])[-RECENT_SLICES:]
    if len(days) <= LEAST_CHANGES:
        return np.zeros(len(line), bool)
    rest = (np.diff(days).max() - 1) * DAY
    is_after: Flags = line[:, MODIFIED] > loads[-1, MODIFIED] + rest + FILLED[1]
    return is_after
