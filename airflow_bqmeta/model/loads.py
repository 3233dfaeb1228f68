"""The one adapter between a table's history and the checks: its loads, as states.

A plain table has one slice, so its states are its loads. Of a family or a partitioned table, only
the writes to the newest slice are. So a rewrite of earlier days, a repair or an expiry is never
taken for a load.
"""

import numpy as np

from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.history import HISTORY_DAYS, REMEMBERED_STATES, TableHistory
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import AHEAD, Slices, is_there
from airflow_bqmeta.model.snapshots import TableState
from airflow_bqmeta.model.states import (
    CREATED,
    INFERRED,
    MODIFIED,
    NO_STATES,
    ROWS,
    SEEN,
    SIZE,
    SLICE,
    States,
)
from airflow_bqmeta.model.time import DAY, EPOCH_DAY, HOUR, to_seconds

LEARNED_DAYS = HISTORY_DAYS - 4  # a slice is loaded some days after it begins
LEAST_EARLIER_LOADS = 3
ONE_BY_ONE = 0.85  # the share of daily slices that come with a load of their own
SITTING = 6 * HOUR  # writes closer than this were one load, or a backfill
FILLED = 21 * HOUR, 12 * HOUR  # a write so long after a slice's first, and its last, is a rewrite


def loads_of(
    table: TableHistory, live: TableState, calendar: Calendar, newest_shard: int | None = None
) -> States:
    """A table that gains a slice a day has that day's ordinal in SLICE, and that slice's rows.

    Any other is given as one that is appended to. If its writes do not follow the calendar, only
    its totals can be judged.
    """
    slices, key = table.slices, (loads_of, newest_shard)
    if slices is None or slices.table_modified < to_seconds(live.modified):
        return table.states
    if key not in slices.memo:
        slices.memo[key] = _loads(slices, newest_writes(slices, newest_shard), calendar)
    loads: States | None = slices.memo[key]
    if loads is None:
        return table.states
    # A shard has a streaming buffer of its own, which its slice counts.
    is_buffered = live.streaming_rows and newest_shard is None
    return _with_buffer(loads, live, slices, calendar) if is_buffered else loads


def newest_writes(slices: Slices, newest_shard: int | None) -> States:
    """Each write to the slice that was then the newest."""
    states = slices.loaded
    if newest_shard is None:
        starts = slices.partitioning.period.starts(states[:, SLICE])
        states = states[starts <= states[:, MODIFIED] + AHEAD]
    else:
        states = states[states[:, SLICE] <= newest_shard]
    line: States = states[states[:, SLICE] == np.maximum.accumulate(states[:, SLICE])]
    # Stray rows make a shard before its load does.
    has_strays = len(slices.loaded) < np.count_nonzero(is_there(slices.states))
    is_known = (line[:, CREATED] > 0) & (not has_strays)
    line[:, CREATED] = np.where(is_known, line[:, CREATED], line[:, MODIFIED])
    return line


def _loads(slices: Slices, line: States, calendar: Calendar) -> States | None:
    period = slices.partitioning.period
    if not len(line) or not _follows_calendar(slices.states, line):
        return None
    starts = period.starts(line[:, SLICE])
    remembered = starts[np.diff(starts, prepend=starts[0] - 1) > 0][-REMEMBERED_STATES:]
    line = line[starts >= min(starts[-1] - LEARNED_DAYS * DAY + 1, remembered[0])]
    found = np.count_nonzero(line[:, SEEN] == line[0, SEEN]) - 1  # the newest was really seen
    line = np.concatenate((_dated(line[: found + 1], period, calendar), line[found:]))
    if period is not Period.DAY:
        return added_up(line, slices.total)
    line = _without_rewrites(line)
    firsts = line[np.diff(line[:, SLICE], prepend=line[0, SLICE] - 1) > 0, MODIFIED]
    if np.count_nonzero(np.diff(firsts) > SITTING) < ONE_BY_ONE * (len(firsts) - 1) - 1:
        return added_up(line, slices.total)
    line[:, SLICE] += EPOCH_DAY
    return line


def _follows_calendar(states: States, line: States) -> bool:
    """Most of the days on which it was written reached its newest slice."""
    written = states[states[:, SEEN] <= line[-1, SEEN], SEEN] // DAY
    return 2 * len(set((line[:, SEEN] // DAY).tolist())) >= len(set(written.tolist()))


def _dated(found: States, period: Period, calendar: Calendar) -> States:
    """The slices that the first snapshot found, but the newest, at the times they were loaded."""
    newest = found[-1]
    older: States = found[:-1].copy()
    if len(older) < LEAST_EARLIER_LOADS:
        return NO_STATES
    if period is Period.DAY:
        was_rewritten = older[:, MODIFIED] - older[:, CREATED] > DAY + SITTING
        older[was_rewritten, MODIFIED] = older[was_rewritten, CREATED]
        older = _at_first_write(older, newest, calendar)
    in_order = older[:, MODIFIED] <= np.minimum.accumulate(older[::-1, MODIFIED])[::-1]
    older = older[in_order & (older[:, MODIFIED] <= newest[MODIFIED])]
    older[:, SEEN], older[:, INFERRED] = older[:, MODIFIED], 1
    has_routine = len(set((older[:, MODIFIED] // HOUR).tolist())) >= LEAST_EARLIER_LOADS
    return older if has_routine else NO_STATES


def _at_first_write(older: States, newest: States, calendar: Calendar) -> States:
    """A loader that rewrites its last days leaves on each the time of its last rewrite."""
    times = older[:, MODIFIED]
    lag, clocks = times - older[:, SLICE] * DAY, (times, calendar.wall_seconds(times))
    at_midnight = max(np.count_nonzero((own + 1.5 * HOUR) % DAY < 2 * HOUR) for own in clocks)
    if 2 * at_midnight > len(times) and abs(np.median(lag) - DAY) < 15 * HOUR:
        older[:, CREATED] = times - DAY + 3 * HOUR // 2  # it fills up until its day ends
        return older.compress(np.abs(lag - np.median(lag)) < DAY / 2, axis=0)
    days_later = np.rint((lag - (newest[MODIFIED] - newest[SLICE] * DAY)) / DAY).astype(np.int64)
    values, counts = np.unique(days_later, return_counts=True)
    if 2 * counts.max() < len(older):
        return older  # it is loaded in batches, or rewritten whole
    is_usual = days_later == values[counts.argmax()]
    if values[counts.argmax()] < 0:  # the newest came late
        days_later = days_later - values[counts.argmax()]
    lag = lag - days_later * DAY
    if not is_usual.all():
        lag[~is_usual] = np.median(lag[is_usual])
    older[:, MODIFIED] = older[:, CREATED] = older[:, SLICE] * DAY + lag
    return older


def _without_rewrites(line: States) -> States:
    """Late rows for the newest slice are not the next slice. They only mend its count."""
    times, is_new = line[:, MODIFIED], np.diff(line[:, SLICE], prepend=line[0, SLICE] - 1) > 0
    first = np.maximum.accumulate(np.where(is_new, np.arange(len(line)), 0))
    with_next = np.append((np.diff(line[:, SEEN]) == 0) & is_new[1:], False) & ~is_new
    is_late = (times - times[first] >= FILLED[0]) | with_next
    is_late &= np.diff(times, prepend=times[0]) >= FILLED[1]
    kept: States = line[~is_late]
    kept[:, CREATED] = line[first, CREATED][~is_late]
    if is_late[-1]:
        kept[-1, [ROWS, SIZE]] = line[-1, [ROWS, SIZE]]
    return kept


def added_up(line: States, total: int) -> States:
    """As the states of a table that holds `total` rows at first, and never loses any."""
    rows, is_same = line[:, ROWS], np.diff(line[:, SLICE], prepend=line[0, SLICE] - 1) == 0
    added = np.where(is_same, np.diff(rows, prepend=0), rows)
    loads = line.copy()
    loads[:, ROWS], loads[:, SLICE], loads[:, CREATED] = total + np.cumsum(added), 0, 0
    added = np.where(is_same, np.diff(line[:, SIZE], prepend=0), line[:, SIZE])
    loads[:, SIZE] = total * (line[0, SIZE] // max(rows[0], 1)) + np.cumsum(added)
    loads[:, MODIFIED] = np.maximum.accumulate(loads[:, MODIFIED])
    ends: States = loads[np.diff(loads[:, SEEN], append=-1) != 0]  # one state for each snapshot
    return ends


def _with_buffer(loads: States, live: TableState, slices: Slices, calendar: Calendar) -> States:
    """Rows in the streaming buffer count for the current period."""
    state = loads[-1].copy()
    today = (
        live.written if slices.partitioning.is_utc else calendar.local(live.written)
    ).toordinal()
    if 0 < state[SLICE] < today:
        state[SLICE], state[ROWS], state[CREATED] = today, 0, to_seconds(live.written)
    state[MODIFIED] = max(to_seconds(live.written), state[MODIFIED])
    state[SEEN], state[ROWS] = (
        max(state[SEEN], state[MODIFIED]),
        state[ROWS] + (live.streaming_rows or 0),
    )
    return np.concatenate((loads, [state]))
