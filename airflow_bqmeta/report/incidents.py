"""Brings a run's findings up to date with the incidents, mutes and accepts as they are now."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from airflow_bqmeta.incidents import commands
from airflow_bqmeta.incidents.groups import first_to_mend, shared_origin, worst_first
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.time import from_seconds


@dataclass
class Problem:
    finding: Finding
    mute: Mute | None = None
    is_accepted: bool = False  # accepted after it was found, so the next run ends it
    marks: Json = field(default_factory=dict)
    incident: Incident | None = None

    def to_json(self) -> Json:
        return self.finding.to_json() | self.marks


def problems_now(
    findings: Sequence[Finding], state: AlertState, ended: Sequence[Incident] = ()
) -> tuple[list[Problem], list[Finding]]:
    """The problems, worst first; and as an `ok` finding, each that has ended since it was found."""
    judged = {(finding.ref, finding.check): finding for finding in findings}
    still_open = {incident.key: incident for incident in state.incidents}
    endings = {i.key: i for i in (*ended, *state.remembered.values()) if i.resolved_at}
    standing, over = [], []
    for finding in findings:
        key = finding.ref, finding.check
        if finding.is_problem and key not in still_open:
            ending = endings.get(key)
            if ending and ending.resolved_at and ending.resolved_at >= finding.at:
                message = ending.ending_message or "its incident has ended"
                over.append(replace(finding, status=Status.OK, message=message, context=None))
            else:
                standing.append(finding)
    standing += [_newest(incident, judged.get(key), state) for key, incident in still_open.items()]

    failing = {finding.table for finding in standing if finding.status is Status.FAIL}
    problems = []
    for finding in sorted(standing, key=lambda finding: finding.rank):
        key = finding.ref, finding.check
        problem = _with_actions(finding, state)
        if incident := still_open.get(key):
            problem.marks["since"] = _stamp(incident.opened_at, state)
            problem.incident = incident
            if (seen := judged.get(key)) and seen.passes and seen.at > finding.at:
                problem.marks["recovered"] = True
        context = dict(finding.context or {})
        if source := context.pop("upstream", None) or (incident and incident.upstream):
            context["upstream" if source in failing else "mended"] = source
            problem.finding = replace(finding, context=context)
        problems.append(problem)
    return problems, over


def in_groups(problems: Sequence[Problem]) -> list[Problem]:
    """In Slack's order. Each member of a group is marked with the table that leads it."""
    groups: dict[object, list[Problem]] = defaultdict(list)
    for problem in sorted(problems, key=lambda own: first_to_mend(own.finding)):
        key = problem.incident.group if problem.incident else problem.finding.table
        groups[key, bool(problem.mute)].append(problem)
    ordered = sorted(groups.values(), key=lambda own: worst_first([p.finding for p in own]))
    for first, *rest in ordered:
        for problem in (own for own in rest if own.finding.ref != first.finding.ref):
            problem.marks["under"] = first.finding.table
        if origin := shared_origin([own.incident for own in (first, *rest) if own.incident]):
            first.marks["cause"] = origin.words
    return [problem for group in ordered for problem in group]


def _newest(incident: Incident, seen: Finding | None, state: AlertState) -> Finding:
    told = incident.last_finding()
    if seen and seen.is_problem and seen.at >= told.at.replace(microsecond=0):
        return replace(
            seen,
            cause=seen.cause or told.cause,
            context={**(told.context or {}), **(seen.context or {})},
        )
    return replace(told, at=state.policy.calendar.local(told.at))


def _with_actions(finding: Finding, state: AlertState) -> Problem:
    problem, policy = Problem(finding, state.mute_for(finding)), state.policy
    offered = {}
    if problem.mute:
        problem.marks["muted"] = mute_json(problem.mute, state)
    elif commands.can_mute(finding):
        offered["mute"] = commands.mute_command(finding, policy)
    if commands.can_accept(finding):
        accepted = from_seconds(max(state.accepted.get(finding.ref, ()), default=0))
        if accepted > finding.at:
            problem.is_accepted, problem.marks["accepted"] = True, _stamp(accepted, state)
            problem.marks["acceptance"] = state.acceptances[finding.ref]._asdict()
        else:
            offered["accept"] = commands.accept_command(finding, policy)
    problem.marks["commands"] = offered
    return problem


def mute_json(mute: Mute, state: AlertState) -> Json:
    calendar = state.policy.calendar
    begins = mute.begins and calendar.local(mute.begins)
    listed = replace(mute, begins=begins, until=calendar.local(mute.until)).to_json()
    if not mute.is_maintenance:  # that can be ended only in the policy
        listed["commands"] = {"unmute": commands.unmute_command(mute.pattern.text, state.policy)}
    return listed


def _stamp(at: datetime, state: AlertState) -> str:
    return state.policy.calendar.local(at).isoformat(timespec="seconds")
