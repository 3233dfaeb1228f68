"""Expiry: a table that is still being written is about to be deleted by its expiration time."""

from datetime import timedelta

import numpy as np

from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import EXPIRY, Cause, Finding, Status
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SLICE
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.model.wording import duration, moment

NOTICE_SECONDS = 3 * DAY
WEEK_SECONDS, MONTH_SECONDS = 8 * DAY, 35 * DAY  # from one weekly or monthly load to the next
SCRATCH_SECONDS = 3 * DAY  # a table written only this soon after its creation is temporary


def judge_expiry(batch: Batch) -> Judged:
    return ((target, _notice(target)) for target in batch.asking(EXPIRY) if target.shows_data)


def _notice(target: Target) -> Finding | None:
    expires = target.history.expires if target.history else None
    if expires is None or target.family:
        return None
    left = max(expires - to_seconds(target.now), 0)
    if left > NOTICE_SECONDS or not is_in_use(target, to_seconds(target.now)):
        return None
    at = from_seconds(expires)
    return target.finding(
        EXPIRY,
        Status.FAIL,
        f"is still being written, but expires {moment(at, target.now, target.calendar)}, in "
        f"{duration(timedelta(seconds=left))}; remove or extend its expiration time to keep it",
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
