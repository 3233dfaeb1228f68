"""Ends incidents, from the findings that a run has and from those that it lacks."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from airflow_bqmeta.incidents.addresses import PAGER, kind_of
from airflow_bqmeta.incidents.events import Event, EventKind
from airflow_bqmeta.incidents.evidence import Evidence, other_lateness_keys
from airflow_bqmeta.incidents.incident import LONGEST_MESSAGE, NOTICES, Ending, Incident
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import HISTORY, NO_NEW_DATA, POLICY, Cause, Finding, Status
from airflow_bqmeta.model.time import to_seconds

LONGEST_UNJUDGED = timedelta(days=7)


def end_incidents(state: AlertState, evidence: Evidence) -> Iterator[Event]:
    for incident in state.incidents:
        finding = evidence.findings.get(incident.key)
        if finding is None:
            ending = _ending_in_silence(incident, state, evidence)
        else:
            ending = _ending_by_finding(incident, finding, state, evidence)
        if ending is None:
            continue
        pagers = {address for address in incident.addresses if kind_of(address) == PAGER}
        is_own_work = incident.cause == incident.worst_cause == Cause.BY_HAND
        if is_own_work or (incident.check in NOTICES and incident.has_failed):
            ending, incident = Ending.LAPSED, incident.only_for({*incident.owed, *pagers})
        elif ending is Ending.SUPERSEDED:
            incident = incident.only_for(pagers)
        ended = replace(
            incident,
            resolved_at=state.now,
            news_at=incident.news_at if incident.owed else state.now,
            ending=ending,
            ending_message=finding.message[:LONGEST_MESSAGE] if finding else None,
            was_muted=incident.was_muted or bool(state.mute_for(incident)),
        )
        yield state.record(EventKind.RESOLVED, ended)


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
        return _ending_by_pass(incident, finding, state)
    opened = to_seconds(incident.opened_at)
    if any(at >= opened for at in state.accepted.get(incident.ref, ())):
        return Ending.NEW_LEVEL
    if not incident.has_failed:
        return Ending.READABLE
    if state.has_other_limits(incident):
        return Ending.RETIRED
    return _once_long_unjudged(incident, state)


def _ending_by_pass(incident: Incident, finding: Finding, state: AlertState) -> Ending:
    if finding.cause is Cause.NEW_LEVEL:
        return Ending.NEW_LEVEL
    if not incident.has_failed:
        return Ending.READABLE
    if finding.cause is Cause.NOT_REPAIRED:
        return Ending.NOT_REPAIRED
    return Ending.RULE_CHANGED if state.has_other_limits(incident) else Ending.RECOVERED


def _ending_with_no_demand(incident: Incident, finding: Finding, state: AlertState) -> Ending:
    """That nothing is asked of a table any more does not show that its data has come."""
    ending = _ending_by_pass(incident, finding, state)
    is_written = finding.progress and finding.progress[0] > to_seconds(incident.opened_at)
    is_unproved = ending is Ending.RECOVERED and incident.cause in NO_NEW_DATA and not is_written
    return Ending.RETIRED if is_unproved or ending is Ending.RULE_CHANGED else ending


def _once_long_unjudged(incident: Incident, state: AlertState) -> Ending | None:
    return Ending.RETIRED if state.now - incident.seen_at >= LONGEST_UNJUDGED else None


def _ending_in_silence(incident: Incident, state: AlertState, evidence: Evidence) -> Ending | None:
    policy = state.policy
    if not evidence.asked(incident.check):
        return None
    if policy.is_foreign(incident.ref):  # it left the policy, or a sibling mapped task has it
        return None if state.mute_for(incident) else _once_long_unjudged(incident, state)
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
    was_unreadable = incident.check == HISTORY or (
        incident.ref.table == "*" and incident.status is Status.UNKNOWN
    )
    if was_unreadable and not evidence.is_deleted(incident.ref):
        return Ending.READABLE
    return Ending.RETIRED
