"""Expiry: a table that is still being written, or its first slice, is about to be deleted."""

from datetime import timedelta

import numpy as np

from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import EXPIRY, Cause, Finding, Status
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SEEN, SLICE
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.model.wording import duration

NOTICE_SECONDS = 3 * DAY
WEEK_SECONDS, MONTH_SECONDS = 8 * DAY, 35 * DAY  # from one weekly or monthly load to the next
SCRATCH_SECONDS = 3 * DAY  # a table written only this soon after its creation is temporary


def judge_expiry(batch: Batch) -> Judged:
    targets = (target for target in batch.asking(EXPIRY) if target.shows_data)
    return ((target, _of_table(target) or _of_first_slice(target)) for target in targets)


def _of_table(target: Target) -> Finding | None:
    expires, now = target.history and target.history.expires, target.seconds
    if not expires or target.family or expires - now > NOTICE_SECONDS or not is_in_use(target, now):
        return None
    said = "is still being written, but expires {}; remove or extend its expiration time to keep it"
    return _notice(target, expires, said)


def _of_first_slice(target: Target) -> Finding | None:
    """Retention is told once, before it begins."""
    assert target.history
    slices, expires, now = target.slices, target.history.expires, target.seconds
    if not slices or target.account.has_retention:
        return None
    life = slices.partitioning.expiry
    if target.family and target.live and expires:
        life = expires - to_seconds(target.live.created)
    if not life or len(held := slices.held) < 2:
        return None
    starts = target.period.starts(held[:, SLICE])
    due = int(held[0, CREATED] if target.family else starts[0]) + life
    # Had it begun before our first snapshot, an older slice would have gone since.
    is_first = min(now, due) - slices.states[0, SEEN] > np.diff(starts).max() + DAY
    if not (is_first and -DAY < due - now <= NOTICE_SECONDS):
        return None
    oldest = target.period.words(int(held[0, SLICE]), target.now)
    word = "shard" if target.family else "partition"
    said = (
        f"keeps each {word} for {duration(timedelta(seconds=life))}, and none has expired so far; "
        f"the oldest, of {oldest}, reaches that age {{}}; "
        f"remove or extend the {word}s' expiration to keep them"
    )
    return _notice(target, due, said)


def _notice(target: Target, expires: int, said: str) -> Finding:
    at, left = from_seconds(expires), timedelta(seconds=max(expires - target.seconds, 0))
    return target.finding(
        EXPIRY,
        Status.FAIL,
        said.format(f"{target.moment(at)}, in {duration(left)}"),
        {"expires": target.calendar.local(at).isoformat()},
        {"notice_seconds": NOTICE_SECONDS},
        Cause.EXPIRING,
        symptom=None,
    )


def is_in_use(target: Target, at: int) -> bool:
    """Setting an expiration time moves the modified time too, so go by the last real change."""
    states = target.states
    changed = np.flatnonzero((states[1:, ROWS:SLICE] != states[:-1, ROWS:SLICE]).any(axis=1))
    writes = states[changed + 1 if len(changed) else [0], MODIFIED]
    longest_wait = np.diff(writes[-5:]).max() if len(writes) > 2 else MONTH_SECONDS
    is_recent = at - writes[-1] <= max(WEEK_SECONDS, min(1.2 * longest_wait, MONTH_SECONDS))
    return bool(is_recent and writes[-1] - states[-1, CREATED] >= SCRATCH_SECONDS)
