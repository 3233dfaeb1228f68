"""History on day one: a table's history, rebuilt from what BigQuery remembers.

A wrong history raises false alarms, so a source that contradicts itself is dropped whole.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from airflow_bqmeta.model.jobs import LONGEST_JOB
from airflow_bqmeta.model.past import Write
from airflow_bqmeta.model.snapshots import TableState

NEAR_WRITE = timedelta(hours=1)  # between a job's or partition's time and the table's own


def from_writes(live: TableState, writes: Sequence[Write]) -> list[TableState]:
    """The earlier states, found by undoing each write in turn."""
    writes = [write for write in writes if write.at <= live.modified + NEAR_WRITE]
    if not writes or abs(live.modified - writes[-1].at) > NEAR_WRITE:
        return []  # something other than a job writes it
    states: list[TableState] = []
    rows: int | None = live.rows
    for at, written, replaces in reversed(writes):
        rows = written if rows is None and replaces else rows
        if rows is None:
            break
        if replaces and written not in (None, rows):
            return []
        states.append(_earlier(live, at, rows))
        rows = None if replaces or written is None else rows - written
        if rows is not None and rows < 0:
            return []  # rows also leave it, by a way that jobs don't show
    return states[:0:-1]


def may_reach_further(
    first: TableState, writes: Sequence[Write], earlier: Sequence[TableState], reached: datetime
) -> bool:
    """Whether jobs from before `reached` could add to the states that these writes gave."""
    if not writes:
        return reached > first.modified - LONGEST_JOB
    if earlier:
        return earlier[0].modified == writes[0].at
    return len(writes) == 1 and abs(first.modified - writes[0].at) <= NEAR_WRITE


def _earlier(live: TableState, at: datetime, rows: int) -> TableState:
    size = live.size * rows // live.rows if live.rows else 0
    return TableState(live.table_id, min(live.created, at), at, rows, size)
