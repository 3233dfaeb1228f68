"""Opens incidents from a run's findings, groups them, and notes which addresses are owed news."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_bqmeta.incidents.addresses import PAGER, Addressee, event_key, kind_of
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.evidence import Evidence, other_lateness_keys
from airflow_bqmeta.incidents.groups import Grouping, first_to_mend
from airflow_bqmeta.incidents.incident import FLAP_WINDOW, Ending, Incident, Key
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.incidents.told import DAILY, NEVER, NOW, Told, gravity_of, is_graver
from airflow_bqmeta.model.findings import NO_NEW_DATA, POLICY, Finding, Grade, Status
from airflow_bqmeta.model.time import ONE_DAY

MOST_FLAPS = 50


def open_incidents(
    state: AlertState, evidence: Evidence, destinations: Sequence[Addressee]
) -> Iterator[Event]:
    # Only a run over all tables can say that a pattern matches nothing.
    asked = (f for f in evidence.findings.values() if f.check != POLICY or evidence.asked(POLICY))
    problems = sorted((finding for finding in asked if finding.is_problem), key=first_to_mend)
    stored = {incident.key: incident for incident in state.incidents}
    known: dict[Key, Incident] = {}
    for finding in problems:
        key = finding.ref, finding.check
        if key in stored:
            known[key] = stored[key]
        elif stall := _same_stall(state, evidence, finding):
            handed_on = replace(stall, told={}, resolved_at=state.now, ending=Ending.SUPERSEDED)
            yield state.record(EventKind.RESOLVED, handed_on)
            known[key] = replace(stall, check=key[1], first_check=stall.began_under, rules={})
    placed = {key for key, own in known.items() if _is_worse(evidence.findings[key], own)}
    unjudged = (i for i in state.incidents if i.key not in evidence.findings)
    staying = [*unjudged, *(own for key, own in known.items() if key not in placed)]
    grouping = Grouping(staying, state.policy.name, state.now)
    for finding in problems:
        key = finding.ref, finding.check
        incident = _seeing(known.get(key) or _new(state, finding), finding, state)
        if key in placed or key not in known:
            incident = _placed(replace(incident, origins=finding.origins), grouping)
        incident = _owing(incident, finding, state, destinations)
        if key not in stored or _owed(incident) != _owed(stored[key]):
            yield state.record(EventKind.OPENED, incident)
        elif _must_store(stored[key], incident):
            yield state.record(EventKind.UPDATED, incident)
        else:
            state.remembered[key] = incident


def _new(state: AlertState, finding: Finding) -> Incident:
    new = replace(Incident.of(finding, state.now), notify=_urgency(finding, DAILY))
    before = state.remembered.get(new.key)
    if before is None or before.resolved_at is None:
        return new
    ends = (*before.flaps, before.resolved_at)[-MOST_FLAPS:]
    flaps = tuple(end for end in ends if state.now - end < FLAP_WINDOW)
    # A notice tells of another change each time, so it never flaps.
    is_relapse = before.ending is not Ending.LAPSED and not _is_worse(finding, before)
    # An ending that was never recorded as sent may still have arrived, so tell them again.
    told = {a: before.told[a].missing(before.message).owed(state.now) for a in before.addresses}
    return replace(
        new,
        told={address: replace(own, harm=0) for address, own in told.items()},
        first_check=before.first_check if told else None,
        heard_at=before.heard_at,
        flaps=flaps if is_relapse else (),
    )


def _same_stall(state: AlertState, evidence: Evidence, finding: Finding) -> Incident | None:
    """An open incident of another check, which leaves it to this finding."""
    earlier = state.remembered.get((finding.ref, finding.check))
    for key in () if earlier and earlier.addresses else other_lateness_keys(finding):
        other, latest = state.remembered.get(key), evidence.findings.get(key)
        is_same = other and other.is_open and {other.cause, finding.cause} <= NO_NEW_DATA
        if is_same and not (latest and (latest.passes or latest.is_problem)):
            return other
    return None


def _is_worse(finding: Finding, before: Incident) -> bool:
    return (
        gravity_of(finding) > before.gravity
        or is_graver(finding.cause, before.cause)
        or not set(finding.faults) <= set(before.faults)
    )


def _seeing(before: Incident, finding: Finding, state: AlertState) -> Incident:
    incident, rule = before.seeing(finding), state.rule(before.key)
    told = before.told
    is_milder = gravity_of(finding) < gravity_of(before.last_finding())
    if is_milder or not set(before.faults) <= set(incident.faults):
        told = {address: own.missing(before.message) for address, own in told.items()}
    return replace(
        incident,
        told={address: _still_true(own, incident) for address, own in told.items()},
        rules=before.rules | {rule.id: rule.keys},
        notify=_urgency(finding, before.notify),
        flaps=() if _is_worse(finding, before) else before.flaps,
    )


def _still_true(told: Told, incident: Incident) -> Told:
    """A fault that was mended is news if it comes again."""
    faults = tuple(fault for fault in told.faults if fault in incident.faults)
    return told if faults == told.faults else replace(told, faults=faults)


def _placed(incident: Incident, grouping: Grouping) -> Incident:
    group = grouping.place(incident)
    if group == incident.group:
        return incident
    told = {address: replace(own, harm=0) for address, own in incident.told.items()}
    return replace(incident, group=group, told=told)


def _owing(
    incident: Incident, finding: Finding, state: AlertState, destinations: Sequence[Addressee]
) -> Incident:
    if mute := state.mute_for(finding):
        return replace(incident, muted=mute.decision)
    if incident.notify == NEVER or incident.is_held(state.now):
        return incident
    told = dict(incident.told)
    for address in (destination.address(finding.channel) for destination in destinations):
        own, is_pager = incident.told_to(address), kind_of(address) == PAGER
        if is_pager and finding.harm > own.harm:
            keys = dict.fromkeys((*own.keys, event_key(incident.group, finding.harm)))
            told[address] = replace(own.owed(state.now), keys=tuple(keys))
        elif not is_pager and (not own.at or own.lacks(finding, incident.notify)):
            told[address] = own.owed(state.now)
    return replace(incident, told=told)


def _owed(incident: Incident) -> set[str]:
    return {address for address, told in incident.told.items() if told.owed_since}


def _urgency(finding: Finding, so_far: str) -> str:
    """Only what a learned check finds unusual waits. Once an incident is urgent, it stays so."""
    is_unusual = finding.grade is Grade.UNUSUAL
    is_waiting = finding.status is Status.FAIL and is_unusual and so_far != NOW
    return finding.notify or (DAILY if is_waiting else NOW)


def _must_store(before: Incident, after: Incident) -> bool:
    """Its figures move in each run, so they are stored only once a day."""
    names = ("message", "observed", "expected", "context", "seen_at")
    figures = {name: getattr(before, name) for name in names}
    return replace(after, **figures) != before or after.seen_at - before.seen_at >= ONE_DAY
