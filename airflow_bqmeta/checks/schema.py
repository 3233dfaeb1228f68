"""Schema: a column was dropped, or changed its type or mode."""

from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import SCHEMA, Cause, Finding, Status, Symptom
from airflow_bqmeta.model.schemas import STANDS_SECONDS, Change
from airflow_bqmeta.model.shards import is_family
from airflow_bqmeta.model.snapshots import TABLE
from airflow_bqmeta.model.states import MODIFIED, SEEN, SIZE

MOST_NAMED = 5
MOST_LISTED = 50


def judge_schemas(batch: Batch) -> Judged:
    asked = (t for t in batch.asking(SCHEMA) if t.live and t.has_history and not t.is_ignored)
    return ((target, judge_schema(target)) for target in asked)


def judge_schema(target: Target) -> Finding | None:
    if became := became_view(target):
        return became
    if not (target.shows_data or target.is_view):
        status = Status.UNKNOWN if target.demands.is_named else Status.SKIPPED
        message = "is neither a table nor a view, so its schema is not recorded"
        return target.finding(SCHEMA, status, message) if needs_schema(target) else None
    record = target.history.schema if target.history else None
    if record is None:
        message = "has no recorded schema yet; the next snapshot records it"
        return target.learning(SCHEMA, message, 0) if needs_schema(target) else None
    standing = record.standing(target.seconds, target.last_run)
    if target.schema_is_unread and not standing:  # an earlier change still stands
        unread = target.finding(SCHEMA, Status.UNKNOWN, "its schema could not be read")
        return unread if target.demands.needs_evidence else None
    changes = [change for change in standing if change.before or target.settings.schema_.added]
    if not changes and _is_new(target):
        message = "has just appeared, so its columns are compared from now on"
        return target.finding(SCHEMA, Status.SKIPPED, message, could_fail=False)
    if not changes:
        return target.finding(SCHEMA, Status.OK, "has kept its columns in the last day")
    accepted = target.last_accepted
    if not (changes := [change for change in changes if _made_by(change, target) > accepted]):
        message = "has changed its columns, and that was accepted"
        return target.finding(SCHEMA, Status.OK, message, cause=Cause.NEW_LEVEL)
    changes.sort(key=lambda change: (change.before is None, change.after is not None))
    listed = changes[:MOST_LISTED]
    named = [_described(change) for change in changes[:MOST_NAMED]]
    if len(changes) > MOST_NAMED:
        named.append(f"and {len(changes) - MOST_NAMED:,} more")
    return target.finding(
        SCHEMA,
        Status.FAIL,
        "; ".join(named),
        {"columns": {change.path: change.after for change in listed}},
        {"columns": {change.path: change.before for change in listed}},
        faults=tuple(f"{change.path}: {change.after}" for change in listed),
        symptom=Symptom.SHAPE,
        can_accept=True,
    )


def _is_new(target: Target) -> bool:
    """A family's first columns are compared with those of the shard before."""
    assert target.history
    is_first_look = target.history.present_since == target.seconds
    return is_first_look and not is_family(target.ref.table)


def _made_by(change: Change, target: Target) -> int:
    """A change may be accepted before a run has recorded it."""
    seen = target.states[target.states[:, SEEN] <= change.at]
    return min(int(seen[-1, MODIFIED]), change.at) if len(seen) else change.at


def needs_schema(target: Target) -> bool:
    """Whether nothing else is demanded of it, so that silence would let it pass unchecked."""
    return target.demands.needs_evidence and target.demands.checks == {SCHEMA}


def became_view(target: Target) -> Finding | None:
    """Its rows and its schedule are no longer watched, which must not happen in silence."""
    if not target.live or target.live.type == TABLE or target.family:
        return None
    states, kind = target.states, target.live.type
    emptied = states[1:, SEEN][(states[:-1, SIZE] > 0) & (states[1:, SIZE] == 0)]
    if not len(emptied) or target.seconds - emptied[-1] >= STANDS_SECONDS:
        return None
    message = f"was a table, and now {target.skip_reason}; its loads are no longer watched"
    figures = {"type": kind}, {"type": TABLE}
    return target.finding(
        SCHEMA, Status.FAIL, message, *figures, faults=(kind,), symptom=Symptom.SHAPE
    )


def _described(change: Change) -> str:
    if change.after is None:
        return f"column {change.path} was dropped"
    if change.before is None:
        return f"column {change.path} was added"
    pairs = zip(change.before.split(), change.after.split(), strict=True)
    differing = [(before, after) for before, after in pairs if before != after]
    before, after = (" ".join(side) for side in zip(*differing, strict=True))
    return f"column {change.path} changed from {before} to {after}"
