"""What a person does about incidents: list, mute or unmute."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime

from airflow_bqmeta.app import checking
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.mutes import LONGEST_MUTE, Mute
from airflow_bqmeta.incidents.record import Record
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import InputError, ServiceError, suggest
from airflow_bqmeta.model.findings import ACCESS, PRESENCE
from airflow_bqmeta.model.results import keep_all
from airflow_bqmeta.model.wording import moment
from airflow_bqmeta.policy.document import amended
from airflow_bqmeta.policy.patterns import Pattern, name_in
from airflow_bqmeta.policy.plan import Plan

LONGEST_TEXT = 500  # of a reason or a name
MAY_BE_SAVED = ". It may have been saved, so look before you try again"


def mute(session: Session, *wanted: Mute) -> list[Incident]:
    """Each replaces a mute with the same pattern, checks and beginning.

    Gives the open incidents that they cover.
    """
    policy, events = session.policy, EventLog(session)
    for own in wanted:
        _refuse_other_project(own.pattern, session)
        _refuse_bad_span(own, session)
    state = sound_state(events)
    made = [replace(own, projects=policy.projects) for own in wanted]
    then = replace(state, now=made[0].begins or state.now, mutes=[*made])
    covered = [i for i in state.incidents if (by := then.mute_for(i)) and not by.is_maintenance]
    if not covered:
        _refuse_no_match(session, [own.pattern for own in made])
    slots = {(_spelling(session, own.pattern), own.checks, own.begins) for own in made}
    stored = (own for own in state.mutes if not own.is_maintenance)
    replaced = [m for m in stored if (_spelling(session, m.pattern), m.checks, m.begins) in slots]
    events.append([*state.unmute(replaced, made[0].actor), *map(state.mute, made)], MAY_BE_SAVED)
    return covered


def unmute(
    session: Session, texts: Sequence[str], actor: str, reason: str | None = None
) -> list[Mute]:
    """Ends all mutes of these patterns, and gives them."""
    events = EventLog(session)
    state = sound_state(events)
    stored = [own for own in state.mutes if not own.is_maintenance]
    wanted = {_spelling(session, Pattern(text.strip())) for text in texts}
    if not (ended := [own for own in stored if _spelling(session, own.pattern) in wanted]):
        patterns = [own.pattern.text for own in stored]
        hint = suggest(texts[0], patterns) if patterns else "Nothing is muted by a command."
        hint = hint or "See `bqmeta mute --list`."
        raise InputError(f"No mute has the pattern {texts[0]!r}. {hint}")
    events.append(state.unmute(ended, actor, reason), MAY_BE_SAVED)
    return ended


def read_record(
    session: Session, since: datetime, until: datetime | None, tables: Sequence[Pattern] = ()
) -> Record:
    if (end := min(until or session.now, session.now)) <= since:
        start, stop = (moment(at, session.now, session.policy.calendar) for at in (since, end))
        raise InputError(
            f"The period would end {stop}, which is not after its start, {start}. "
            "Give an earlier --since, or a later --until."
        )
    events = EventLog(session, looks_back=True)
    record = events.record(sound_state(events), since, until)
    if not tables:
        return record
    record = record.only(lambda incident: any(own.matches(incident.ref) for own in tables))
    if not record.incidents:
        _refuse_no_match(session, tables)
    return replace(record, watched=0)  # that counts the other tables too


def _refuse_other_project(pattern: Pattern, session: Session) -> None:
    policy = session.policy
    if pattern.literal_project not in (None, *policy.projects, policy.history.project):
        hint = suggest(pattern.project, policy.projects)
        raise InputError(f"The project {pattern.project!r} is not in the policy. {hint}")


def _refuse_no_match(session: Session, patterns: Sequence[Pattern]) -> None:
    """Our own tables are never watched, and a dataset that cannot be read may hold a match."""
    history = session.policy.history
    if any(own.literal_dataset == history.dataset for own in patterns):
        return
    names = [Pattern(name_in(own.text)) for own in patterns]
    plan = Plan(session.policy, (PRESENCE,), names, accepted={})
    result = checking.check(session, plan, keep_all)
    if not (result.tables or any(f.can_accept or f.check == ACCESS for f in result.findings)):
        raise no_match(patterns[0].text)


def no_match(text: str) -> InputError:
    return InputError(
        f"{text!r} matches no watched table or shard family. Names are case-sensitive, and a "
        "pattern is written like 'raw.orders' or 'raw.*'."
    )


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


def in_policy(session: Session, name: str | None) -> Session:
    """For a command that was copied from an alert, and may be run beside another policy's file."""
    if name in (None, session.policy.name):
        return session
    other = copy(session)
    other.policy = amended(session.policy, name=name)
    state = sound_state(EventLog(other))
    if not (state.daily_runs or state.introduced):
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
    """The same whether or not it names the only project."""
    if pattern.text.startswith("re:"):
        return (pattern.text,)
    is_only_project = (pattern.project,) == session.policy.projects
    return "*" if is_only_project else pattern.project, pattern.dataset, pattern.table
