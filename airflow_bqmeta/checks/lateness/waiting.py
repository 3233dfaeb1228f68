"""What a sensor counts: the rows and bytes that came since its period began."""

from dataclasses import replace
from datetime import datetime

from airflow_bqmeta.checks.question import Question, StartingCount
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Cause, Finding, Status
from airflow_bqmeta.model.shards import shard_of
from airflow_bqmeta.model.snapshots import TableState
from airflow_bqmeta.model.states import MODIFIED, ROWS, SHARD, SIZE
from airflow_bqmeta.model.time import EPOCH_DAY, to_seconds
from airflow_bqmeta.model.wording import count

STARTING_COUNT = "starting_count"  # in a finding's context, for the next look to count from


def with_new_rows(
    finding: Finding,
    target: Target,
    state: TableState,
    start: datetime,
    question: Question,
    *,
    is_sure: bool,
) -> Finding:
    """Adds the count to a finding on the time of a write. `is_sure`: that write was no edit."""
    wait, table_id = question.wait, str(target.ref._replace(table=state.table_id))
    assert wait
    known, period = wait.counts.get(table_id), to_seconds(start)
    known = known if known and known.period in (0, period) else None
    before = _starting_count(target, state, start, known, question)
    if before:
        finding.context = {STARTING_COUNT: {table_id: list(before._replace(period=period))}}
    if finding.status is Status.FAIL:
        return finding
    may_be_edit = wait.min_rows is None and not (is_sure or state.is_data_time_read)
    if before is None or (before.is_from_first_look and may_be_edit):
        return replace(finding, status=Status.LEARNING)  # the history or PARTITIONS can tell
    added = state.total_rows - before.rows
    finding.observed = {**(finding.observed or {}), "rows": state.total_rows, "added_rows": added}
    if wait.min_rows is None:
        is_met = added != 0 or state.size != before.size or (before.is_from_first_look and is_sure)
        finding.message += "" if is_met else "; its rows and bytes have not moved"
    else:
        is_met = added >= wait.min_rows
        finding.expected = {**(finding.expected or {}), "min_rows": wait.min_rows}
        finding.message += (
            f"; it has {count(max(added, 0), 'new row')} of {wait.min_rows:,} awaited"
        )
    if is_met:
        return finding
    if before.is_from_first_look:
        finding.message += (
            ", counted from the first look, since no snapshot is from before the period"
        )
    return replace(finding, status=Status.FAIL, cause=Cause.STALLED)


def _starting_count(
    target: Target,
    state: TableState,
    start: datetime,
    known: StartingCount | None,
    question: Question,
) -> StartingCount | None:
    if target.family and (
        target.settings.freshness.due_slice is not None or state.created >= start
    ):
        return StartingCount(0, 0)
    if state.written < start:
        return StartingCount(state.total_rows, state.size)
    if known or question.is_first_glance:
        return known
    shard = shard_of(state.table_id) if target.family else None
    own = shard.number + EPOCH_DAY if shard and shard.number is not None else 0
    states = target.states[target.states[:, SHARD] == own]
    earlier = states[states[:, MODIFIED] < to_seconds(start)]
    if len(earlier):
        return StartingCount(int(earlier[-1, ROWS]), int(earlier[-1, SIZE]))
    if state.created >= start:
        return StartingCount(0, 0)
    return StartingCount(state.total_rows, state.size, is_from_first_look=True)
