"""Presence: a table that existed for some days is gone, or one that was named is missing."""

from collections import defaultdict

from airflow_bqmeta.checks.expiry import is_in_use
from airflow_bqmeta.checks.lateness.schedule import accepted_while_late
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.checks.writers.by_hand import dropped_by_hand
from airflow_bqmeta.model.findings import PRESENCE, Cause, Finding, Loss, Status
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.jobs import looks_temporary
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SLICE
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.model.wording import count, moment

SETTLED_SECONDS = 3 * DAY  # a table that existed for less time was temporary
REPORTED_SECONDS = 7 * DAY
ALIKE = 0.1  # of its rows; a table that is built anew under another name has had a load since


def judge_presence(batch: Batch) -> Judged:
    for target in (t for t in batch.targets if t.is_asked and t.demands.must_exist):
        if not target.live:
            yield target, _of_missing(target, batch)
        elif PRESENCE in target.demands.checks:
            yield target, _of_present(target)


def _of_present(target: Target) -> Finding:
    there, message = {"exists": True}, "is there"
    could_fail = target.demands.is_named or _would_be_missed(target, target.seconds)
    if not could_fail and target.is_ignored:
        message += ", but may go, as nothing is expected of it"
    elif not could_fail:
        message += f", but is not missed until it is {count(SETTLED_SECONDS / DAY, 'day')} old"
    return target.finding(PRESENCE, Status.OK, message, there, there, could_fail=could_fail)


def _of_missing(target: Target, batch: Batch) -> Finding | None:
    history, demands = target.history, target.demands
    if history is None or history.gone_at is None:
        message = "is not there, though it is named in full; names are case-sensitive"
        return target.finding(
            PRESENCE, Status.FAIL, message, {"exists": False}, {"exists": True}, Cause.GONE
        )
    seen = target.snapshot_before(history.gone_at) or from_seconds(history.present_since)
    last_seen = to_seconds(seen)
    if not demands.is_named and not _is_missed(target, last_seen):
        return None
    if target.last_accepted > last_seen and not demands.is_required:
        message, absent = "is gone, and that was accepted", {"exists": False}
        return target.finding(PRESENCE, Status.OK, message, absent, absent, Cause.NEW_LEVEL)
    rows = int(history.states[-1, ROWS])
    held = "" if target.skip_reason else f" with {count(rows, 'row')}"
    message = f"is gone; it was last seen {moment(seen, target.now, target.calendar)}{held}"
    if history.expires and history.expires <= history.gone_at:
        message += (
            f", and expired {moment(from_seconds(history.expires), target.now, target.calendar)}"
        )
    if renamed := _new_name(target, batch):
        message += f"; it may have been renamed to {renamed}"
    if demands.needs_evidence and not demands.is_named:
        message += "; if it was dropped on purpose, run `bqmeta accept`"
    gone = target.finding(
        PRESENCE,
        Status.FAIL,
        message,
        {"exists": False, "last_rows": rows},
        {"exists": True},
        Cause.GONE,
        can_accept=True,
        loss=Loss(target.calendar.local(seen)),
    )
    return dropped_by_hand(gone, target, last_seen)


def was_short_lived(name: str, table: TableHistory) -> bool:
    """Whether a table that is gone existed too briefly for the monitor to report it."""
    assert table.gone_at
    there_since = min(table.present_since, int(table.states[-1, CREATED]))
    is_plain = not table.shard_count and family_name(name) == name
    return is_plain and table.gone_at - there_since < SETTLED_SECONDS


def _is_missed(target: Target, last_seen: int) -> bool:
    history, states = target.history, target.states
    assert history and history.gone_at
    shard_count = history.shard_count
    if shard_count and (
        target.skip_reason or (shard_count == 1 and states[0, SLICE] == states[-1, SLICE])
    ):
        return False
    expired = history.expires if history.expires and history.expires <= history.gone_at else None
    if expired and (shard_count or not is_in_use(target, expired)):
        return False  # it was meant to expire
    if len(states) > 1 and accepted_while_late(target, states) > states[-1, MODIFIED]:
        return False  # it was retired
    is_recent = target.seconds - history.gone_at < REPORTED_SECONDS
    is_news = is_recent or 0 < target.last_run < history.gone_at
    return is_news and _would_be_missed(target, last_seen)


def _would_be_missed(target: Target, last_seen: int) -> bool:
    history = target.history
    if target.is_ignored or not history:
        return False
    if last_seen - history.present_since >= SETTLED_SECONDS:
        return True
    made = int(target.states[-(history.shard_count or 1) :, CREATED].min())
    # A DAG may need a table from its first day, so then only a temporary table may go.
    is_needed = target.demands.needs_evidence and not looks_temporary(target.ref)
    return is_needed or last_seen - made >= SETTLED_SECONDS


def _new_name(gone: Target, batch: Batch) -> str | None:
    """A table of the same dataset that appeared when this one ended, with about as many rows."""
    assert gone.history and gone.history.gone_at
    last, schema, guesses = gone.states[-1], gone.history.schema, []
    for other in batch.once(_newcomers).get((gone.ref[:2], gone.now), ()):
        assert other.history
        first, own_schema = other.states[0], other.history.schema
        came = other.history.present_since
        came_then = last[MODIFIED] - DAY <= came <= gone.history.gone_at + DAY
        is_newer = came > gone.history.present_since
        off = abs(int(first[ROWS]) - int(last[ROWS])) / max(int(last[ROWS]), 1)
        has_its_columns = bool(schema and own_schema and schema.digest == own_schema.digest)
        is_alike = (last[ROWS] > 0 and off <= ALIKE) or (has_its_columns and off <= 5 * ALIKE)
        if came_then and is_newer and is_alike and other.history.type == gone.history.type:
            guesses.append((first[CREATED] != last[CREATED], not has_its_columns, off, other.ref))
    return min(guesses)[-1].table if guesses else None


def _newcomers(batch: Batch) -> dict[object, list[Target]]:
    """By dataset and moment: the watched tables that its first snapshot did not have."""
    found: dict[object, list[Target]] = defaultdict(list)
    for target in batch.targets:
        is_new = target.history and target.history.present_since > target.snapshot_times[0]
        if is_new and target.live and target.is_watched and not target.is_ignored:
            found[target.ref[:2], target.now].append(target)
    return found
