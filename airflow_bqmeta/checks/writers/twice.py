"""A load that ran twice: two jobs appended the same rows and bytes, one soon after the other."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np

from airflow_bqmeta.checks.account.books import STANDS
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.changes import Changes
from airflow_bqmeta.model.accounts import ENDING_STANDS
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Loss, Status
from airflow_bqmeta.model.jobs import JobKind
from airflow_bqmeta.model.one_offs import Deed, OneOff
from airflow_bqmeta.model.states import ROWS, SLICE
from airflow_bqmeta.model.table_jobs import Act
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import count, duration

FAR_CLOSER = 4
BY_CHANCE = 0.1  # where more of its loads have had that many rows
NEARLY = 0.9


def loaded_twice(changes: Changes, target: Target) -> Iterator[OneOff]:
    for act in (act for act in target.jobs.writes if act.like.repeats):
        first = _load_before(act, target)
        if first and _is_sure(changes, first, act, target):
            (place,) = changes.places(act)
            yield _one_off(Deed.REPEATED, act, changes, min(place, len(changes.rows) - 1))
            later = range(place + 1, len(changes.rows))
            if back := next((n for n in later if _takes_back(changes, place, n, act)), None):
                yield _one_off(Deed.TOOK_BACK, act, changes, back)


def _one_off(deed: Deed, act: Act, changes: Changes, place: int) -> OneOff:
    after = int(changes.rows[place])
    return OneOff(deed, act, int(changes.seen[place]), after - int(changes.moved[place]), after)


def _load_before(act: Act, target: Target) -> Act | None:
    """Unless another job came between them, such as the delete of a loader that can be rerun."""
    earlier = [other for other in target.jobs.writes if other.run < act.run]
    return earlier[-1] if earlier and earlier[-1].like.kind is JobKind.LOAD else None


def _is_sure(changes: Changes, first: Act, second: Act, target: Target) -> bool:
    (start, end), rows = changes.places(first, second), second.run.added
    loads = [a.run.ended for a in target.jobs.writes if a.like.kind is JobKind.LOAD]
    gaps = np.diff([at for at in loads if at <= first.run.ended])
    gap = np.median(gaps) if len(gaps) > 2 else changes.usual(start)[1]
    if rows < FEWEST_ROWS or gap < FAR_CLOSER * max(second.run.ended - first.run.ended, 1):
        return False
    earlier = changes.moved[changes.before(start)]
    if np.count_nonzero(earlier == rows) > max(BY_CHANCE * len(earlier), 1):
        return False
    if target.slices and len(target.slices.states):
        return _gain_of_slices(target, first, second) >= 2 * NEARLY * rows
    if not start or end >= len(changes.rows):
        return not start and end < len(changes.rows) and changes.rows[end] >= 2 * rows
    # A window that moves loses rows beside its load.
    removed = sum(min(a.run.added, 0) for a in changes.acts[start] if a.run < first.run)
    return bool(changes.rows[end] - changes.rows[start - 1] - removed >= 2 * NEARLY * rows)


def _gain_of_slices(target: Target, first: Act, second: Act) -> int:
    assert target.slices
    times = target.snapshot_times
    seen = times[min(int(times.searchsorted(second.run.ended)), len(times) - 1)]
    before, after = target.slices.as_of(first.run.started), target.slices.as_of(int(seen)).latest
    return int(np.maximum(after[:, ROWS] - before.rows_of(after[:, SLICE]), 0).sum())


def _takes_back(changes: Changes, repeated: int, place: int, twice: Act) -> bool:
    """The next load may have come with the repair, and a short load is none."""
    rows, moved, acts = twice.run.added, changes.moved[place], changes.acts.get(place, ())
    deletes = [(n, a.run.added) for n, own in changes.acts.items() for a in own if a.run.added < 0]
    is_habit = sum(n <= repeated for n, _ in deletes) > 2
    if not is_habit and -sum(d for n, d in deletes if repeated < n <= place) >= NEARLY * rows:
        return True
    may_remove = len(acts) > 1 or any(act.like.replaces or act.run.added < 0 for act in acts)
    is_fewer = moved <= changes.usual(repeated)[0] - 0.7 * rows
    return bool(is_fewer and (may_remove or moved <= -NEARLY * rows))


def with_repeats(own: Finding, target: Target) -> Finding:
    """It stands as damage does."""
    if not target.one_offs:
        return own
    back = {one.act.run for one in target.one_offs if one.deed is Deed.TOOK_BACK}
    left = [o.act for o in target.one_offs if o.deed is Deed.REPEATED and o.act.run not in back]
    if not left or not target.settings.growth.judges(is_rise=True):
        return own
    act, now = left[-1], target.seconds
    rows, first = act.run.added, _load_before(act, target)
    assert first
    said = f"was loaded twice on {target.moment(from_seconds(act.run.ended))}"
    if act.run.ended <= target.last_accepted:
        is_news = now - target.last_accepted < ENDING_STANDS and own.status is Status.OK
        return replace(own, cause=own.cause or Cause.NEW_LEVEL) if is_news else own
    if now - act.run.ended >= STANDS:
        message = f"{own.message}; but it {said}, and that is not repaired"
        is_passing = own.status is Status.OK
        return replace(own, message=message, cause=Cause.NOT_REPAIRED) if is_passing else own
    gap = duration(timedelta(minutes=round((act.run.ended - first.run.ended) / 60) or 1))
    message = (
        f"{said}: the jobs {act.like.repeats} and {act.like.id}, {gap} apart, each added "
        f"{count(rows, 'row')} of the same size"
    )
    is_other = own.is_sure_failure and own.cause not in (Cause.EXCESS, Cause.DOUBLED)
    if is_other:
        return replace(own, message=f"{own.message}; also, it {message}")
    assert target.history
    return target.finding(
        GROWTH,
        Status.FAIL,
        message,
        {"rows": target.history.rows, "growth": 2 * rows, "jobs": [act.like.repeats, act.like.id]},
        {"typical": rows},
        Cause.DOUBLED,
        {"job": act.describe()},
        faults=tuple(other.like.id for other in left),
        slices=own.slices,
        loss=None if target.slices else Loss(target.calendar.local(act.like.started)),
    )
