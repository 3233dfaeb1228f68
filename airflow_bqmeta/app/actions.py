"""What a person does about an incident: mute it, unmute it, or accept it as normal."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from airflow_bqmeta.app import checking
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.registry import traits_of
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.state import AlertState, Mute
from airflow_bqmeta.model.errors import InputError, ServiceError, suggest
from airflow_bqmeta.model.findings import ACCESS, HISTORY, POLICY, Cause, Finding, keep_all
from airflow_bqmeta.model.names import TableRef, split_name
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.policy.patterns import Pattern


def mute(
    session: Session, text: str, span: timedelta, reason: str, actor: str
) -> tuple[Mute, list[Incident]]:
    """Replaces a mute of the same pattern. Gives the open incidents that it covers."""
    pattern, policy = Pattern(text.strip()), session.policy
    if pattern.literal_project not in (None, *policy.projects, policy.history.project):
        hint = suggest(pattern.project, policy.projects)
        raise InputError(f"The project {pattern.project!r} is not in the policy. {hint}")
    events = EventLog(session)
    state = sound_state(events)
    events.append([state.mute(pattern.text, span, reason, actor)])
    made = Mute(pattern, state.now + span, reason, actor, state.now)
    return made, [incident for incident in state.incidents if state.silences(made, incident.ref)]


def unmute(session: Session, text: str, actor: str) -> list[Mute]:
    """Gives the mutes that it ended: those spelled alike, with or without a sole project."""
    events = EventLog(session)
    state = sound_state(events)
    wanted = _spelling(session, Pattern(text.strip()))
    ended = [mute for mute in state.mutes if _spelling(session, mute.pattern) == wanted]
    if not ended:
        patterns = [mute.pattern.text for mute in state.mutes]
        hint = suggest(text, patterns) if patterns else "Nothing is muted."
        raise InputError(f"No mute has the pattern {text!r}. {hint or 'See `bqmeta mute --list`.'}")
    events.append([state.unmute(mute.pattern.text, actor) for mute in ended])
    return ended


class Acceptance(NamedTuple):
    ref: TableRef
    ended: list[Finding]
    left: list[Finding]  # the problems that it has even so


def accept(session: Session, name: str, reason: str | None, actor: str) -> Acceptance:
    project, dataset, table = split_name(name)
    projects = [project] if project else session.policy.projects
    families = {TableRef(p, dataset, family_name(table)) for p in projects}
    refs = families | {TableRef(p, dataset, table) for p in projects}
    events = EventLog(session)
    state = sound_state(events)
    scope = [Pattern(str(ref)) for ref in sorted(families)]

    def judged(accepted: Mapping[TableRef, Sequence[int]]) -> list[Finding]:
        question = Question(session.policy, scope=scope, accepted=accepted)
        findings = checking.check(session, question, keep_all).findings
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
    missing = {f.ref for f in never_seen if not traits_of(f.check).can_accept(f)}
    found = sorted({finding.ref for finding in findings} - missing)
    if len(found) > 1:
        raise InputError(f"{name!r} is in several projects. Name one, as in {found[0]}.")
    if not found:
        raise InputError(
            f"{name!r} is not a watched table or shard family; names are case-sensitive. "
            "For several tables, use `bqmeta mute`."
        )
    return found[0]
