"""Opens incidents from a run's findings, and notes which addresses are owed their news."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_bqmeta.incidents.addresses import PAGER, Addressee, kind_of
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.evidence import Evidence, other_lateness_keys
from airflow_bqmeta.incidents.incident import (
    DAILY,
    FLAP_WINDOW,
    NEVER,
    NOW,
    Ending,
    Incident,
    gravity_of,
)
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import NO_NEW_DATA, POLICY, Cause, Finding, Grade, Status
from airflow_bqmeta.model.time import ONE_DAY

MOST_FLAPS = 50
_GRAVITY_OF_CAUSE: dict[str | None, int] = {
    Cause.STALLED: 1,
    Cause.EXCESS: 2,
    Cause.SHORT: 2,
    Cause.EMPTY: 3,
    Cause.DOUBLED: 4,
    Cause.TRUNCATED: 4,
    Cause.GONE: 5,
}


def open_incidents(
    state: AlertState, evidence: Evidence, destinations: Sequence[Addressee]
) -> Iterator[Event]:
    for key, finding in evidence.findings.items():
        # Only a run over all tables can say that a pattern matches nothing.
        if not finding.is_problem or (finding.check == POLICY and not evidence.asked(POLICY)):
            continue
        before = state.remembered.get(key)
        before = before if before and before.is_open else None
        stall = None if before else _same_stall(state, evidence, finding)
        if stall and (latest := evidence.findings.get(stall.key)) and latest.is_problem:
            # Both checks go on reporting it. People know already, and each has its own page.
            people = {address for address in stall.told if kind_of(address) != PAGER}
            stall = replace(stall.only_for(people), check=key[1], first_check=None, posts={})
        elif stall:
            handed_on = replace(stall.only_for(set()), resolved_at=state.now)
            yield state.record(EventKind.RESOLVED, replace(handed_on, ending=Ending.SUPERSEDED))
            stall = replace(stall, check=key[1], first_check=stall.began_under)
        incident = _judged(before or stall or _new(state, finding), finding, state, destinations)
        if not before or incident.owed != before.owed:
            yield state.record(EventKind.OPENED, incident)
        elif _must_store(before, incident):
            yield state.record(EventKind.UPDATED, incident)
        else:
            state.remembered[key] = incident


def _new(state: AlertState, finding: Finding) -> Incident:
    new = replace(
        Incident.of(finding, state.now),
        notify=_urgency(finding, DAILY),
        sources=(state.source,),
        basis=state.basis((finding.ref, finding.check)),
        worst_cause=finding.cause,
        faults=finding.faults,
    )
    before = state.remembered.get(new.key)
    if before is None or before.resolved_at is None:
        return new
    ends = (*before.flaps, before.resolved_at)[-MOST_FLAPS:]
    flaps = tuple(end for end in ends if state.now - end < FLAP_WINDOW)
    # A notice tells of another change each time, so it never flaps.
    is_relapse = new.gravity <= before.gravity and before.ending is not Ending.LAPSED
    return replace(
        new,
        # An ending that was never recorded as sent may still have arrived, so tell them again.
        owed=tuple(sorted(before.addresses)),
        told=before.told,
        missed=before.missed_with_message(),
        posts=before.posts,
        sources=before.sources if before.addresses and before.sources else new.sources,
        first_check=before.first_check if before.addresses else None,
        heard_at=before.heard_at,
        flaps=flaps if is_relapse and not _is_graver(finding.cause, before) else (),
    )


def _same_stall(state: AlertState, evidence: Evidence, finding: Finding) -> Incident | None:
    """An open incident of another check, which this finding continues."""
    earlier = state.remembered.get((finding.ref, finding.check))
    for key in () if earlier and earlier.addresses else other_lateness_keys(finding):
        other, latest = state.remembered.get(key), evidence.findings.get(key)
        is_same = other and other.is_open and {other.cause, finding.cause} <= NO_NEW_DATA
        if is_same and (latest is None or not latest.passes):
            return other
    return None


def _judged(
    before: Incident, finding: Finding, state: AlertState, destinations: Sequence[Addressee]
) -> Incident:
    sources = tuple(sorted({*before.sources, state.source}))
    incident = replace(before.seeing(finding), sources=sources, basis=state.basis(before.key))
    if state.mute_for(finding):
        known = before.worst_cause or before.cause
        return replace(incident, was_muted=True, worst_cause=known)
    is_failure, notify = finding.status is Status.FAIL, _urgency(finding, before.notify)
    is_graver = _is_graver(finding.cause, before)
    # Format 1 listed the faults of few incidents, so there an empty list says nothing.
    has_new_fault = (before.sources or before.faults) and set(finding.faults) - set(before.faults)
    is_worse = bool(
        gravity_of(finding)
        > (before.gravity if before.told_gravity is None else before.told_gravity)
        or is_graver
        or has_new_fault
        or (is_failure and (before.notify, notify) == (DAILY, NOW) and not finding.notify)
    )
    is_milder = gravity_of(finding) < gravity_of(before.last_finding())
    has_lost_fault = is_milder or (is_failure and set(before.faults) - set(finding.faults))
    incident = replace(
        incident,
        notify=notify,
        told_gravity=None if is_worse else before.told_gravity,
        gravity=max(gravity_of(finding), before.gravity),
        worst_cause=finding.cause if is_graver else before.worst_cause or before.cause,
        faults=finding.faults if is_failure else before.faults,
        missed=before.missed_with_message() if has_lost_fault else before.missed,
        flaps=() if is_worse else before.flaps,
    )
    if notify == NEVER or incident.is_held(state.now):
        return incident
    here = {destination.address(finding.channel) for destination in destinations}
    due = {*here, *incident.told} if is_worse else here - incident.told.keys()
    due = {address for address in due if incident.is_error or kind_of(address) != PAGER}
    is_first_debt = bool(due) and not incident.owed
    return replace(
        incident,
        owed=tuple(sorted({*incident.owed, *due})),
        news_at=state.now if is_first_debt else incident.news_at,
    )


def _urgency(finding: Finding, so_far: str) -> str:
    """Only what a learned check finds unusual waits. Once an incident is urgent, it stays so."""
    is_unusual = finding.grade is Grade.UNUSUAL
    is_waiting = finding.status is Status.FAIL and is_unusual and so_far != NOW
    return finding.notify or (DAILY if is_waiting else NOW)


def _is_graver(cause: Cause | None, incident: Incident) -> bool:
    """Also true for another cause that is as bad, as when a truncated table is now doubled."""
    known = incident.worst_cause or incident.cause
    is_other = cause in _GRAVITY_OF_CAUSE and cause != known
    return is_other and _GRAVITY_OF_CAUSE[cause] >= _GRAVITY_OF_CAUSE.get(known, 0)


def _must_store(before: Incident, after: Incident) -> bool:
    """Its figures move in each run, so they are stored only once a day."""
    names = ("message", "observed", "expected", "context", "seen_at")
    figures = {name: getattr(before, name) for name in names}
    return replace(after, **figures) != before or after.seen_at - before.seen_at >= ONE_DAY
