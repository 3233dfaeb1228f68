"""The minimum number of rows in a table: `min_rows`, or one row at a gate."""

from datetime import timedelta
from statistics import median

import numpy as np

from airflow_bqmeta.checks.lateness.limits import due_slice
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import Cause, Finding, Loss, Status
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.snapshots import TableState
from airflow_bqmeta.model.states import ROWS, SEEN, SLICE
from airflow_bqmeta.model.time import DAY
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.policy.demands import Floor

OFTEN = 0.1  # of the snapshots, or of the shards
ALWAYS_SECONDS = 3 * DAY  # a table named in full counts as always empty after this long
FILLING = timedelta(hours=6)  # a shard that is written for longer fills up through its day


def judge_rows(batch: Batch) -> Judged:
    for target in (t for t in batch.targets if t.demands.floors and t.is_asked and t.shows_data):
        state = full_state(target)
        for floor in target.demands.floors:
            if state and state.total_rows < floor.rows and _holds(floor, target):
                yield target, _too_few(target, state, floor)


def _holds(floor: Floor, target: Target) -> bool:
    """With no history, a pattern may match tables that are always empty."""
    return floor.is_stated or not is_often_empty(target, named=target.demands.is_named)


def _too_few(target: Target, state: TableState, floor: Floor) -> Finding:
    rows, states, loss = state.total_rows, target.states, None
    message = f"has {count(rows, 'row')}" if rows else "is empty"
    cause = Cause.SHORT if rows else Cause.EMPTY
    good = np.flatnonzero(states[:-1, ROWS] >= floor.rows)
    if target.family:
        message = f"shard {state.table_id} {message}"
    elif len(good):
        message += f", and had {count(states[good[-1], ROWS], 'row')}"
        last_good = target.snapshot_before(states[good[-1] + 1, SEEN])
        cause, loss = Cause.TRUNCATED, last_good and Loss(last_good)
    advice = if_empty_is_right(target)
    return target.finding(
        target.demands.rows_check,
        Status.FAIL,
        f"{message}; {f'`min_rows` is {floor.rows:,}' if floor.is_stated else advice}",
        {"rows": rows},
        {"min_rows": floor.rows},
        cause,
        severity=floor.severity,
        loss=loss,
        progress=(rows,),
    )


def if_empty_is_right(target: Target) -> str:
    by_rule = "its rule `growth: {min_rows: 0}`"  # a gate with `match="any"` takes no `min_rows`
    return f"if that is right, give {by_rule if target.demands.may_be_late else '`min_rows=0`'}"


def is_often_empty(target: Target, *, named: bool) -> bool:
    """Looks only at the time before it last became empty, so a long fault is never a habit."""
    states, times = target.states, target.snapshot_times
    filled = np.flatnonzero(states[:, ROWS])
    if not len(filled):
        return not named or times[-1] - states[0, SEEN] >= ALWAYS_SECONDS
    if filled[-1] == len(states) - 1:
        return False
    earlier = states[: filled[-1] + 1]
    if target.family:  # each shard as it ended
        rows = earlier[np.diff(earlier[:, SLICE], append=0) != 0, ROWS]
    else:
        times = times[(times >= states[0, SEEN]) & (times < states[filled[-1] + 1, SEEN])]
        rows = earlier[earlier[:, SEEN].searchsorted(times, "right") - 1, ROWS]
    refills = np.count_nonzero((rows[:-1] == 0) & (rows[1:] > 0))
    return bool(refills >= 2 and np.mean(rows == 0) >= OFTEN)


def full_state(target: Target) -> TableState | None:
    """Of a family, the shard that is due, or else the newest that is no longer filling."""
    if not target.family:
        return target.live
    shards, newest = target.family.shards, target.family.newest_number
    if due := due_slice(target, target.demands.limits):
        return target.shard_of_day(due)
    earlier = [shards[number] for number in sorted(shards) if number < newest]
    filling = FILLING / (24 if target.period.digits > Period.DAY.digits else 1)
    fills = earlier and median((s.modified - s.created) / filling for s in earlier) > 1
    return earlier[-1] if fills and newest >= target.period.number(target.now) else target.live
