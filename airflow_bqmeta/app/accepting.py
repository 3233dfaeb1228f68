"""Accepts tables as they are. It ends the failures that it shows, and stores nothing else."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_bqmeta.app import checking
from airflow_bqmeta.app.actions import MAY_BE_SAVED, no_match, sound_state
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.incident import Decision
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.findings import ACCESS, HISTORY, POLICY, Cause, Finding
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan

USUAL_GROWTH = 0.05  # of its rows, since a card was drawn


class Acceptance(NamedTuple):
    name: str  # of the table, or else the pattern
    ended: list[Finding]
    left: list[Finding]  # the problems that remain


def accept(
    session: Session, texts: Sequence[str], decision: Decision, seen: Sequence[Json] | None = None
) -> Acceptance:
    """With `seen`, the findings on a card, it refuses a failure that is not as that showed it."""
    patterns, events = [Pattern(text.strip()) for text in texts], EventLog(session)
    state = sound_state(events)
    before = _judged(session, patterns, state.accepted)
    known = {f.ref for f in before.findings if not _was_never_seen(f)}
    refs = {ref for pattern in patterns for ref in _meant(pattern, known)}
    problems = sorted((f for f in before.problems if f.ref in refs), key=lambda f: f.ref)
    # The finding on a dataset that is gone stands for its tables.
    gone = [ref for ref in before.gone_tables if ref._replace(table="*") in refs]
    failing, now = {*gone, *(finding.ref for finding in problems)}, to_seconds(state.now)
    left = problems
    if problems:
        tried = {ref: [*state.accepted.get(ref, ()), now] for ref in failing}
        after = _judged(session, patterns, state.accepted | tried)
        left = [finding for finding in after.problems if finding.ref in refs]
    same = {(f.ref, f.check, f.message) for f in left}
    ended = [f for f in problems if (f.ref, f.check, f.message) not in same]
    if seen is not None:
        _refuse_unseen(ended, seen)
    changed = {finding.ref for finding in ended}
    changed.update(ref for ref in gone if ref._replace(table="*") in changed)
    stored = [state.accept(ref, decision.reason or None, decision.by) for ref in sorted(changed)]
    events.append(stored, MAY_BE_SAVED)
    return Acceptance(str(*refs) if len(refs) == 1 else texts[0], ended, left)


def still_failing(finding: Finding) -> str:
    return f"The {finding.check} check of {finding.table} still says: {finding.message}"


def _judged(
    session: Session, patterns: Sequence[Pattern], accepted: Mapping[TableRef, Sequence[int]]
) -> RunResult:
    plan = Plan(session.policy, tables=[*map(_with_family, patterns)], accepted=accepted)
    result = checking.check(session, plan, keep_all)
    for finding in result.findings:
        if finding.check in (ACCESS, HISTORY):
            raise ServiceError(f"Nothing was accepted: {finding.table} {finding.message}")
    return result


def _with_family(pattern: Pattern) -> Pattern:
    if not (table := pattern.literal_table):
        return pattern
    return Pattern(pattern.text.removesuffix(table) + family_name(table))


def _was_never_seen(finding: Finding) -> bool:
    is_missing = finding.cause is Cause.GONE and finding.ref.table != "*"
    return finding.check == POLICY or (is_missing and not finding.can_accept)


def _meant(pattern: Pattern, known: set[TableRef]) -> list[TableRef]:
    """A family's name means only that family, and a shard's too unless it is judged on its own."""
    near = [ref for ref in sorted(known) if pattern.reaches(ref.project, ref.dataset)]
    names = (pattern.table, family_name(pattern.table)) if pattern.table != "*" else ()
    for name in names:
        named = [ref for ref in near if ref.table == name]
        if len(named) > 1 and pattern.literal_dataset:
            raise InputError(
                f"{pattern.text!r} is in several projects. Name one, as in {named[0]}."
            )
        if named and pattern.literal_dataset:
            return named
    if found := [ref for ref in near if pattern.matches(ref)]:
        return found
    raise no_match(pattern.text)


def _refuse_unseen(ended: Sequence[Finding], seen: Sequence[Json]) -> None:
    cards = {(str(own.get("table")), str(own.get("check"))): own.get("observed") for own in seen}
    for finding in ended:
        then = cards.get((finding.table, finding.check))
        if not (isinstance(then, dict) and _is_alike(then, finding.to_json()["observed"])):
            raise InputError(
                f"Nothing was accepted, since {finding.table} has changed. Its {finding.check} "
                f"check now says: {finding.message}. Look again after the next run."
            )


def _is_alike(then: Json, now: Json) -> bool:
    """A table may have gone on growing."""
    if then == now or then.get("last_modified", 0) == now.get("last_modified"):
        return True
    before, rows = then.get("rows"), now.get("rows")
    if not (isinstance(before, int) and isinstance(rows, int)):
        return False
    is_near = before <= rows <= (1 + USUAL_GROWTH) * before
    return is_near and then.get("partitions") == now.get("partitions")
