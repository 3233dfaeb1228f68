"""Work by hand is a warning that names the person. It is not learned from, and does not stand."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.changes import Changes, is_same_write
from airflow_bqmeta.model.accounts import Move
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Grade, Status, Symptom
from airflow_bqmeta.model.jobs import READERS_WINDOW, JobKind
from airflow_bqmeta.model.one_offs import Deed, OneOff
from airflow_bqmeta.model.states import CREATED, MODIFIED, ROWS, SIZE
from airflow_bqmeta.model.table_jobs import Act
from airflow_bqmeta.model.time import DAY, HOUR, from_seconds, to_seconds
from airflow_bqmeta.model.wording import count

KEPT = 0.9  # of its rows, by a rebuild
ORDINARY = 0.75, 1.25  # times a usual load
MENDED_LOADS = 7
BY_CHANCE = 3  # times as far from the usual as its loads mostly are
SAME_LOAD = 23 * HOUR
_BRINGS_ROWS = (JobKind.QUERY, JobKind.LOAD, JobKind.COPY)


def done_by_hand(changes: Changes) -> Iterator[OneOff]:
    for place, acts in changes.acts.items():
        if place and (found := _deed(changes, place, acts)):
            before, after = changes.rows[place - 1 : place + 1].tolist()
            usual, loads = _loads_due(changes, place)
            is_alone = changes.is_by_hand(place) and loads < 1
            is_apart = is_alone or not _is_ordinary(after - before, found[0], usual, loads)
            is_apart &= not _mends(changes, place)
            yield OneOff(*found, int(changes.seen[place]), before, after, is_apart, is_alone)


def _deed(changes: Changes, place: int, acts: list[Act]) -> tuple[Deed, Act] | None:
    """Any other loss by hand is judged as a pipeline's."""
    last_rebuild = max((n for n, act in enumerate(acts) if act.like.replaces), default=0)
    acts, moved = acts[last_rebuild:], changes.moved[place]
    own = [act for act in acts if act.is_by_hand and act.like.kind in _BRINGS_ROWS]
    deletes = any(act.like.kind is JobKind.EDIT or act.run.added < 0 for act in acts)
    if not own:
        return None
    # The view of jobs does not tell that a load or a copy replaced its table.
    if own[0].like.replaces or (moved < 0 and changes.is_by_hand(place)):
        is_kept = changes.rows[place] >= KEPT * changes.rows[place - 1]
        return (Deed.REBUILT, own[0]) if is_kept and not (deletes and moved < 0) else None
    return (Deed.ADDED, own[-1]) if moved > 0 else None


def _loads_due(changes: Changes, place: int) -> tuple[float, float]:
    """The rows of a usual load, and how many of them the time since the last one holds."""
    usual, gap = changes.usual(place)
    waited = changes.modified[place] - changes.modified[changes.before(place)[-1]] if gap else 0
    return usual, float(waited / (gap or 1))


def _is_ordinary(moved: int, deed: Deed, usual: float, loads: float) -> bool:
    """A person may run the load that was due, and a snapshot may see theirs with the pipeline's.

    A few rows by hand must not hide a short load.
    """
    is_small = deed is Deed.REBUILT and moved < ORDINARY[0] * usual
    return moved <= ORDINARY[1] * usual * max(round(loads), 1) and not is_small


def _mends(changes: Changes, place: int) -> bool:
    """Whether it made up for the loads before it, or brought a part of the next one early."""
    usual, moved = changes.usual(place)[0], changes.moved[place]
    misses = changes.moved[changes.before(place)[::-1]] - usual
    later = changes.moved[place + 1 :]
    recent, following = np.cumsum(misses[:MENDED_LOADS]), later[later != 0][:1] - usual
    off, loads = np.append(recent, following), [*range(1, len(recent) + 1), *[1] * len(following)]
    by_chance = BY_CHANCE * np.median(np.abs(misses)) * np.sqrt(loads) if usual else 0
    return bool(((2 * np.abs(off + moved) < np.abs(off)) & (np.abs(off) > by_chance)).any())


def is_hand_kept(target: Target) -> bool:
    """Whether it was made by hand, and so was every change since the oldest job that we read."""
    jobs, span = target.jobs, target.job_log and target.job_log.span(target.ref.project)
    if not (span and jobs.by_hand) or len(jobs.by_hand) < len(jobs.writes):
        return False
    changes = Changes(target)
    if not any(is_same_write(act, changes.states[-1, CREATED]) for act in jobs.by_hand):
        return False
    is_changed = np.diff(changes.states[:, [CREATED, ROWS, SIZE]], axis=0).any(axis=1)
    is_changed &= changes.modified[1:] > span.since
    return all(changes.is_by_hand(place + 1) for place in np.flatnonzero(is_changed).tolist())


def with_work_by_hand(own: Finding, target: Target) -> Finding:
    """`own` is the finding on the latest load. A fault of the pipeline's comes first."""
    done = next((one for one in reversed(target.one_offs) if one.is_by_hand), None)
    if not done or done.act.run.ended <= target.last_accepted:
        return own
    assert target.history
    written, now = int(target.history.states[-1, MODIFIED]), target.seconds
    if own.status is Status.FAIL:
        is_in_load = not done.is_apart or target.loads is not target.states
        is_its = own.cause is Cause.EXCESS or (
            done.deed is Deed.REBUILT and own.cause is Cause.SHORT
        )
        is_its &= is_in_load and written - done.act.run.ended < SAME_LOAD
        return _warning(done, target, own) if is_its else own
    is_latest = target.history.rows == done.after and now - done.seen < DAY
    is_repair = any(e.seen == done.seen and e.move is Move.REPAIR for e in target.account.entries)
    is_news = done.is_apart and is_latest and own.cause is None and not is_repair
    return _warning(done, target, own) if is_news and not is_hand_kept(target) else own


def _warning(done: OneOff, target: Target, own: Finding) -> Finding:
    act, moved = done.act, done.after - done.before
    who = f"by hand by {act.like.user} on {target.moment(from_seconds(act.run.ended))}"
    message = f"was rebuilt {who}, and went from {done.before:,} to {count(done.after, 'row')}"
    if done.deed is Deed.ADDED:
        message = f"had {count(act.run.added, 'row') if act.run.added > 0 else 'rows'} added {who}"
        message += "" if act.run.added > 0 else f", and grew by {moved:,}"
    return target.finding(
        GROWTH,
        Status.FAIL,
        message,
        {"rows": done.after, "growth": moved, "by": act.like.user},
        own.expected if own.status is Status.FAIL else None,
        Cause.BY_HAND,
        {"job": act.describe()},
        grade=Grade.UNUSUAL,
        symptom=Symptom.EXCESS if moved > 0 else None,
    )


def with_person(damage: Finding, target: Target, times: list[int]) -> Finding:
    """Names whoever made the writes of those times by hand."""
    acts = [act for act in target.jobs.by_hand if any(is_same_write(act, at) for at in times)]
    if not acts:  # a load may have followed before the snapshot
        removals = (act for act in target.jobs.by_hand if act.run.added < 0 or act.like.replaces)
        acts = [act for act in removals if any(_led_to(act, at, target) for at in times)]
    if acts:
        people = " and ".join(dict.fromkeys(act.like.user or "" for act in acts))
        damage.message += f"; {people} changed it by hand"
        damage.context = {**(damage.context or {}), "job": acts[-1].describe()}
    return damage


def _led_to(act: Act, at: int, target: Target) -> bool:
    earlier = target.snapshot_before(at)
    return earlier is not None and to_seconds(earlier) < act.run.ended <= at


def dropped_by_hand(gone: Finding, target: Target, last_seen: int) -> Finding:
    """A warning, where nothing is known to depend on the table."""
    drops = (act for act in target.jobs.by_hand if act.like.kind is JobKind.DROP)
    act = next((act for act in drops if act.run.ended >= last_seen), None)
    if not act or not target.job_log:
        return gone
    gone.message += f"; {act.like.user} dropped it by hand"
    gone.context = {"job": act.describe()}
    span, since = target.job_log.span(target.ref.project), to_seconds(target.now - READERS_WINDOW)
    others = set(target.jobs.readers(target.now)) - {act.like.user}
    is_needed = target.demands.is_named or target.is_in_manifest or others
    if (
        is_needed
        or not span
        or span.since > since
        or not all(r.is_by_hand for r in _own(target, act))
    ):
        return gone
    gone.message += f", and no other query in these projects read it in {READERS_WINDOW.days} days"
    return replace(gone, grade=Grade.UNUSUAL)


def _own(target: Target, drop: Act) -> list[Act]:
    """The reads of that person's account, which may be a scheduled query's or a dashboard's."""
    return [act for act in target.jobs.reads if act.like.user == drop.like.user]
