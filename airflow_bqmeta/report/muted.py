"""A muted problem is still listed, and is marked: in a terminal, a task's log and JSON."""

from collections.abc import Callable
from dataclasses import replace

from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.counts import Counts
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.results import RunResult

MuteFor = Callable[[Finding], Mute | None]


def no_mute(finding: Finding) -> None:
    """Used by gates, which ignore mutes."""


def with_mark(finding: Finding, mute_for: MuteFor) -> Finding:
    """It has no owner, so that no callback mentions one."""
    if not finding.is_problem or not (mute := mute_for(finding)):
        return finding
    until = mute.until.astimezone(finding.at.tzinfo)
    mark = f"[muted until {until:%Y-%m-%d %H:%M} by {mute.actor}: {mute.reason}]"
    return replace(finding, message=f"{mark} {finding.message}", owner=None)


def json_with_mark(finding: Finding, mute_for: MuteFor) -> Json:
    mute = mute_for(finding) if finding.is_problem else None
    return finding.to_json() | ({"muted": mute.to_json()} if mute else {})


def counts_of(result: RunResult, mute_for: MuteFor) -> Counts:
    loud: list[Finding] = []
    muted: list[Finding] = []
    for finding in result.problems:
        (muted if mute_for(finding) else loud).append(finding)
    return Counts.of(loud, muted)
