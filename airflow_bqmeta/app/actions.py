"""What a person does about incidents: list, mute, unmute, or accept as normal."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from airflow_bqmeta.app import checking
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.mutes import LONGEST_MUTE, Mute
from airflow_bqmeta.incidents.record import Record
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import InputError, ServiceError, suggest
from airflow_bqmeta.model.findings import ACCESS, HISTORY, POLICY, Cause, Finding, keep_all
from airflow_bqmeta.model.names import TableRef, split_name
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.model.wording import moment
from airflow_bqmeta.policy.document import amended
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan

LONGEST_TEXT = 500  # of a reason or a name


class Muting(NamedTuple):
    mute: Mute
    covered: list[Incident]  # those that are open now


def mute(session: Session, wanted: Mute) -> Muting:
    """Replaces a mute with the same pattern, checks and beginning."""
    pattern, policy = wanted.pattern, session.policy
    if pattern.literal_project not in (None, *policy.projects, policy.history.project):
        hint = suggest(pattern.project, policy.projects)
        raise InputError(f"The project {pattern.project!r} is not in the policy. {hint}")
    _refuse_bad_span(wanted, session)
    events = EventLog(session)
    state = sound_state(events)
    made = replace(wanted, projects=policy.projects, spares=state.namesakes())
    alike = _spelled_alike(session, state, pattern)
    replaced = [m for m in alike if (m.checks, m.begins) == (made.checks, made.begins)]
    events.append([*state.unmute(replaced, made.actor), state.mute(made)])
    open_now = state.incidents if made.spares else state.all_incidents
    at = made.begins or state.now
    return Muting(made, [i for i in open_now if made.silences(i, at, policy)])


def unmute(session: Session, text: str, actor: str, reason: str | None = None) -> list[Mute]:
    """Ends all of a pattern's mutes, and gives them."""
    events = EventLog(session)
    state = sound_state(events)
    if not (ended := _spelled_alike(session, state, Pattern(text.strip()))):
        patterns = [mute.pattern.text for mute in state.mutes if mute.subject]
        hint = suggest(text, patterns) if patterns else "Nothing is muted by a command."
        hint = hint or "See `bqmeta mute --list`."
        raise InputError(f"No mute has the pattern {text!r}. {hint}")
    events.append(state.unmute(ended, actor, reason))
    return ended


def read_record(session: Session, period: timedelta, tables: Sequence[Pattern] = ()) -> Record:
    events = EventLog(session)
    state = sound_state(events)
    record = events.record(state, state.now - period)
    asked = [i for i in record.incidents if not tables or any(p.matches(i.ref) for p in tables)]
    return replace(record, incidents=asked)


def _refuse_bad_span(mute: Mute, session: Session) -> None:
    now, calendar = session.now, session.policy.calendar
    start = max(mute.begins or now, now)
    if mute.until <= start:
        then = "its start" if start > now else "now"
        raise InputError(
            f"The mute would end {moment(mute.until, now, calendar)}, which is not after {then} "
            f"({moment(start, now, calendar)}). Give a later --until, or use --for."
        )
    if mute.until - now > LONGEST_MUTE:
        raise InputError(
            "A mute must end within a year. To stop watching a table permanently, "
            "add it to `exclude` in the policy."
        )


def _spelled_alike(session: Session, state: AlertState, pattern: Pattern) -> list[Mute]:
    """The mutes with this pattern, whether or not it names the only project. No `maintenance`."""
    wanted = _spelling(session, pattern)
    return [m for m in state.mutes if m.subject and _spelling(session, m.pattern) == wanted]


class Acceptance(NamedTuple):
    ref: TableRef
    ended: list[Finding]
    left: list[Finding]  # the problems that remain


def accept(session: Session, name: str, reason: str | None, actor: str) -> Acceptance:
    project, dataset, table = split_name(name)
    projects = [project] if project else session.policy.projects
    families = {TableRef(p, dataset, family_name(table)) for p in projects}
    refs = families | {TableRef(p, dataset, table) for p in projects}
    events = EventLog(session)
    state = sound_state(events)
    scope = [Pattern(str(ref)) for ref in sorted(families)]

    def judged(accepted: Mapping[TableRef, Sequence[int]]) -> list[Finding]:
        plan = Plan(session.policy, tables=scope, accepted=accepted)
        findings = checking.check(session, plan, keep_all).findings
        for finding in findings:
            if finding.check in (ACCESS, HISTORY):
                raise ServiceError(f"Nothing was accepted: {finding.table} {finding.message}")
        return [finding for finding in findings if finding.ref in refs]

    before = judged(state.accepted)
    # A shard stands for its family, unless it is judged on its own too.
    ref = _the_table(name, [f for f in before if f.ref.table == table] or before)
    after = judged({ref: [*state.accepted.get(ref, ()), to_seconds(state.now)]})
    events.append([state.accept(ref, reason, actor)])
    left = [finding for finding in after if finding.ref == ref and finding.is_problem]
    same = {(finding.check, finding.message) for finding in left}
    ended = [
        f for f in before if f.ref == ref and f.is_problem and (f.check, f.message) not in same
    ]
    return Acceptance(ref, ended, left)


def in_policy(session: Session, name: str | None) -> Session:
    """For a command that was copied from an alert, and may be run beside another policy's file."""
    if name in (None, session.policy.name):
        return session
    other = copy(session)
    other.policy, other.source = amended(session.policy, name=name), ""
    state = sound_state(EventLog(other))
    if not (state.runners or state.introduced):
        raise InputError(
            f"This policy is named {session.policy.name!r}, and its history has no run of one "
            f"named {name!r}. Give that policy's file with --config."
        )
    return other


def sound_state(events: EventLog) -> AlertState:
    state = events.read()
    if state.error:
        raise ServiceError(state.error)
    return state


def _spelling(session: Session, pattern: Pattern) -> tuple[str, ...]:
    if pattern.text.startswith("re:"):
        return (pattern.text,)
    is_only_project = (pattern.project,) == session.policy.projects
    return "*" if is_only_project else pattern.project, pattern.dataset, pattern.table


def _the_table(name: str, findings: list[Finding]) -> TableRef:
    never_seen = (f for f in findings if f.cause is Cause.GONE or f.check == POLICY)
    missing = {f.ref for f in never_seen if not f.can_accept}
    found = sorted({finding.ref for finding in findings} - missing)
    if len(found) > 1:
        raise InputError(f"{name!r} is in several projects. Name one, as in {found[0]}.")
    if not found:
        raise InputError(
            f"{name!r} is not a watched table or shard family; names are case-sensitive. "
            "For several tables, use `bqmeta mute`."
        )
    return found[0]
