"""Ends incidents, from the findings that a run has and from those that it lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from airflow_bqmeta.incidents.addresses import PAGER, Addressee, kind_of, reaches
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.evidence import Evidence, other_lateness_keys
from airflow_bqmeta.incidents.incident import LONGEST_MESSAGE, NOTICES, Ending, Incident
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import HISTORY, NO_NEW_DATA, POLICY, Cause, Finding, Status
from airflow_bqmeta.model.time import to_seconds

LONGEST_UNJUDGED = timedelta(days=7)


def end_incidents(
    state: AlertState, evidence: Evidence, destinations: Sequence[Addressee]
) -> Iterator[Event]:
    for incident in state.incidents:
        finding = evidence.findings.get(incident.key)
        is_reached = all(any(reaches(d, a) for d in destinations) for a in incident.addresses)
        if state.policy.is_foreign(incident.ref):  # its project has left, or another task has it
            is_ours = is_reached and evidence.asked(incident.check) and not state.mute_for(incident)
            ending = _once_long_unjudged(incident, state) if is_ours else None
        elif finding is None:
            ending = _ending_in_silence(incident, state, evidence)
        else:
            ending = _ending_by_finding(incident, finding, state, evidence)
        if ending in _BY_THE_RULE and not state.has_rule_of(incident):
            ending = _ending_under_another_rule(ending, incident, state, is_reached)
        if ending is None:
            continue
        pagers = [address for address in incident.addresses if kind_of(address) == PAGER]
        if incident.is_own_work or (incident.check in NOTICES and incident.has_failed):
            owed = [address for address, told in incident.told.items() if told.owed_since]
            ending, incident = Ending.LAPSED, incident.only_for({*owed, *pagers})
        elif ending is Ending.SUPERSEDED:
            incident = incident.only_for(pagers)
        mute = state.mute_for(incident)
        ended = replace(
            incident,
            resolved_at=state.now,
            ending=ending,
            ending_message=finding.message[:LONGEST_MESSAGE] if finding else None,
            muted=mute.decision if mute else incident.muted,
            accepted=state.acceptance_of(incident) if ending in _BY_ACCEPTING else None,
        )
        yield state.record(EventKind.RESOLVED, ended)


_BY_THE_RULE = (Ending.RECOVERED, Ending.RETIRED, Ending.READABLE, Ending.NOT_REPAIRED)
_BY_ACCEPTING = (Ending.NEW_LEVEL, Ending.LAPSED)


def _ending_under_another_rule(
    ending: Ending, incident: Incident, state: AlertState, is_reached: bool
) -> Ending | None:
    """The rule may have been edited, or this may be a trial, or a run that lacks it.

    It is an edit if this run says something else in its place, to all who know of the incident.
    """
    keys = set(state.rule(incident.key).keys)
    is_replaced = any(keys >= set(own) for own in incident.rules.values())
    is_replaced |= state.policy.excludes(incident.ref) and not state.policy.is_own(incident.ref)
    if not (is_replaced and is_reached):
        return _once_long_unjudged(incident, state)
    is_pass = ending is Ending.RECOVERED and incident.check != POLICY
    return Ending.RULE_CHANGED if is_pass else ending


def _ending_by_finding(
    incident: Incident, finding: Finding, state: AlertState, evidence: Evidence
) -> Ending | None:
    if finding.is_problem:
        return None
    if finding.passes and not finding.could_fail:
        return _ending_with_no_demand(incident, finding, state)
    if finding.status is Status.SKIPPED:
        if finding.cause is not Cause.STALLED:
            return Ending.RETIRED
        others = (evidence.findings.get(key) for key in other_lateness_keys(finding))
        is_carried_on = any(other and other.is_problem for other in others)
        return Ending.SUPERSEDED if is_carried_on and incident.cause in NO_NEW_DATA else None
    if finding.status is Status.OK:
        return _ending_by_pass(incident, finding)
    if state.acceptance_of(incident):
        return Ending.NEW_LEVEL
    if not incident.has_failed:
        return Ending.READABLE
    return _once_long_unjudged(incident, state) if state.has_rule_of(incident) else Ending.RETIRED


def _ending_by_pass(incident: Incident, finding: Finding) -> Ending:
    if finding.cause is Cause.NEW_LEVEL:
        return Ending.NEW_LEVEL
    if not incident.has_failed:
        return Ending.READABLE
    return Ending.NOT_REPAIRED if finding.cause is Cause.NOT_REPAIRED else Ending.RECOVERED


def _ending_with_no_demand(incident: Incident, finding: Finding, state: AlertState) -> Ending:
    """That nothing is asked of a table any more does not show that its data has come."""
    ending = _ending_by_pass(incident, finding)
    is_written = finding.progress and finding.progress[0] > to_seconds(incident.opened_at)
    if ending is Ending.RECOVERED and not state.has_rule_of(incident):
        return Ending.RETIRED
    is_unproved = ending is Ending.RECOVERED and incident.cause in NO_NEW_DATA and not is_written
    return Ending.NOT_DUE if is_unproved else ending


def _once_long_unjudged(incident: Incident, state: AlertState) -> Ending | None:
    return Ending.RETIRED if state.now - incident.seen_at >= LONGEST_UNJUDGED else None


def _ending_in_silence(incident: Incident, state: AlertState, evidence: Evidence) -> Ending | None:
    policy = state.policy
    if not evidence.asked(incident.check):
        return None
    if policy.excludes(incident.ref) and not policy.is_own(incident.ref):
        return Ending.RETIRED
    if evidence.dataset_passes(incident.key):
        return Ending.RECOVERED if incident.status is Status.FAIL else Ending.READABLE
    if evidence.is_blind(*incident.key):
        return None
    if evidence.is_gone(incident.ref):
        return Ending.SUPERSEDED
    if incident.check == POLICY:
        return Ending.RECOVERED
    if evidence.is_deleted(incident.ref):
        return Ending.NEW_LEVEL if state.acceptance_of(incident) else Ending.DROPPED
    was_unreadable = incident.check == HISTORY or (
        incident.ref.table == "*" and incident.status is Status.UNKNOWN
    )
    return Ending.READABLE if was_unreadable else Ending.RETIRED
