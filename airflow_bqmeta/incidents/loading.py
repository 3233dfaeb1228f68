"""Adds stored events up to the alert state."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from airflow_bqmeta.incidents.daily import DailyRun
from airflow_bqmeta.incidents.events import COVERAGE, OF_INCIDENTS, Event, EventKind, from_detail
from airflow_bqmeta.incidents.incident import Decision, Incident
from airflow_bqmeta.incidents.mutes import Mute, MuteDetail
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.incidents.state import AlertState, subject_of_incident
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.policy import Policy


def load_state(latest: Iterable[Event], now: datetime, policy: Policy) -> AlertState:
    """Takes each subject's latest event. One that makes no sense is set aside."""
    state = AlertState(now, policy)
    for event in latest:
        state.latest[event.subject_id] = event.at
        if event.expires_at is None or event.expires_at > now:
            try:
                _take(state, event)
            except (ValueError, LookupError, TypeError):
                state.unreadable.append(f"{event.subject_id} of {event.at:%Y-%m-%d %H:%M} UTC")
    state.mutes.sort(key=lambda mute: (mute.until, mute.pattern.text))
    return state


def _take(state: AlertState, event: Event) -> None:
    if event.subject_id.startswith(COVERAGE):
        state.introduced[event.subject_id.removeprefix(COVERAGE)] = event.at
    elif event.kind in OF_INCIDENTS:
        _take_incident(state, event.subject_id, from_detail(Incident, event.detail))
    elif event.kind == EventKind.MUTED and event.expires_at:
        _take_mute(state, event, event.expires_at)
    elif event.kind == EventKind.ACCEPTED:
        ref, at = TableRef.parse(event.target), to_seconds(event.at)
        times = state.accepted[ref] = sorted([*state.accepted.get(ref, ()), at])
        if at == times[-1]:
            reason = (event.detail or {}).get("reason")
            state.acceptances[ref] = Decision(event.actor or "", str(reason or ""))
    elif event.kind == EventKind.RAN:
        state.daily_runs[event.subject_id] = from_detail(DailyRun, event.detail)
    elif event.kind == EventKind.POSTED:
        post = from_detail(Post, event.detail)
        state.posts[post.id] = post


def _take_incident(state: AlertState, subject: str, incident: Incident) -> None:
    """Versions of it under other subjects become one, which all their addresses know."""
    if subject != subject_of_incident(incident.key):
        state.strays[subject] = incident.key
    if known := state.remembered.get(incident.key):
        older, newer = sorted((known, incident), key=lambda own: (own.is_open, own.seen_at))
        told = {address: older.told[address] for address in older.addresses} | newer.told
        rules = older.rules | newer.rules if older.is_open else newer.rules
        incident = replace(newer, told=told, rules=rules)
    state.remembered[incident.key] = incident


def _take_mute(state: AlertState, event: Event, until: datetime) -> None:
    detail = from_detail(MuteDetail, event.detail)
    if not detail.projects or set(detail.projects) & set(state.policy.projects):
        pattern, subject = Pattern(event.target), event.subject_id
        state.mutes.append(Mute(pattern, until, actor=event.actor, subject=subject, **vars(detail)))
