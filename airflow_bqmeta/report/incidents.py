"""Joins what the history shows to the open incidents, which hold what only a live run can see."""

from collections.abc import Sequence
from dataclasses import replace

from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.report.series import Json


def with_incidents(
    findings: Sequence[Finding], state: AlertState, calendar: Calendar
) -> list[Json]:
    """The problems, worst first, each with `since`, `muted` and `recovered` where they apply."""
    judged = {(finding.ref, finding.check): finding for finding in findings}
    incidents = {incident.key: incident for incident in state.incidents}
    problems = [f for f in findings if f.is_problem and (f.ref, f.check) not in incidents]
    recovered = set()
    for key, incident in incidents.items():
        told, seen = incident.last_finding(), judged.get(key)
        if seen and seen.is_problem:
            problems.append(replace(seen, context={**(told.context or {}), **(seen.context or {})}))
            continue
        problems.append(replace(told, at=calendar.local(told.at)))
        if seen and seen.status is Status.OK and seen.at > told.at:
            recovered.add(key)

    listed = []
    for finding in sorted(problems, key=lambda finding: finding.rank):
        key, item = (finding.ref, finding.check), finding.to_json()
        if key in incidents:
            item["since"] = calendar.local(incidents[key].opened_at).isoformat(timespec="seconds")
        if key in recovered:
            item["recovered"] = True
        if mute := state.mute_for(finding):
            item["muted"] = mute_json(mute, calendar)
        listed.append(item)
    return listed


def mute_json(mute: Mute, calendar: Calendar) -> Json:
    begins = mute.begins and calendar.local(mute.begins)
    return replace(mute, begins=begins, until=calendar.local(mute.until)).to_json()
