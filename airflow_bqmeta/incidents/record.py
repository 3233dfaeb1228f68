"""The record: the incidents of a period, their groups, and how long each table had one open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import median

from airflow_bqmeta.incidents.events import Event, from_detail
from airflow_bqmeta.incidents.groups import first_to_mend, shared_origin
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.json_types import Json

USUAL_PERIOD = timedelta(days=7)


@dataclass(frozen=True)
class Record:
    since: datetime
    until: datetime
    now: datetime
    incidents: Sequence[Incident]  # the newest first
    watched: int = 0  # tables; 0 if no run has said
    is_only_open: bool = False

    def only(self, is_wanted: Callable[[Incident], bool]) -> Record:
        return replace(self, incidents=[*filter(is_wanted, self.incidents)])

    def only_open(self) -> Record:
        """A table's figures still count all its incidents."""
        tables = {incident.ref for incident in self.incidents if incident.is_open}
        return replace(self.only(lambda incident: incident.ref in tables), is_only_open=True)

    @property
    def listed(self) -> list[Incident]:
        return [i for i in self.incidents if i.is_open or not self.is_only_open]

    def groups(self) -> list[list[Incident]]:
        """The newest first, each with its cause as its first member."""
        found: dict[str, list[Incident]] = defaultdict(list)
        for incident in reversed(self.listed):
            found[incident.group].append(incident)
        return [sorted(members, key=_cause_first) for members in reversed(found.values())]

    def length_of(self, *members: Incident) -> timedelta:
        ended = max(incident.resolved_at or self.now for incident in members)
        return ended - min(incident.opened_at for incident in members)

    def tables(self) -> list[Json]:
        """Those that had an incident, the longest failing first."""
        by_table: dict[str, list[Incident]] = defaultdict(list)
        for incident in reversed(self.incidents):
            by_table[incident.table].append(incident)
        failing = {table: self._failing(own) for table, own in by_table.items()}
        return [
            {
                "table": table,
                "incidents": len(by_table[table]),
                "failing_seconds": int(failing[table].total_seconds()),
                "uptime": 1 - failing[table] / (self.until - self.since),
            }
            for table in sorted(failing, key=lambda table: (-failing[table], table))
        ]

    def _failing(self, oldest_first: Iterable[Incident]) -> timedelta:
        """Time in which two were open counts once."""
        total, counted_to = timedelta(), self.since
        for incident in oldest_first:
            start = max(incident.opened_at, counted_to)
            end = min(incident.resolved_at or self.until, self.until)
            if end > start:
                total, counted_to = total + (end - start), end
        return total

    def to_json(self, calendar: Calendar) -> Json:
        def local(at: datetime | None) -> str | None:
            return calendar.local(at).isoformat(timespec="seconds") if at else None

        def span(*members: Incident) -> Json:
            ends = [incident.resolved_at for incident in members if incident.resolved_at]
            return {
                "severity": "error" if any(own.is_error for own in members) else "warn",
                "opened_at": local(min(incident.opened_at for incident in members)),
                "resolved_at": local(max(ends) if len(ends) == len(members) else None),
                "duration_seconds": int(self.length_of(*members).total_seconds()),
            }

        incidents = [
            {
                "table": incident.table,
                "check": incident.check,
                "group": incident.group,
                "message": incident.message,
                **span(incident),
                "ending": incident.ending,
                "muted": bool(incident.muted),
                "mute": incident.muted and incident.muted._asdict(),
                "accepted": incident.accepted and incident.accepted._asdict(),
            }
            for incident in self.listed
        ]
        groups = [
            {
                "group": members[0].group,
                "cause": origin.words if (origin := shared_origin(members)) else None,
                "tables": [*dict.fromkeys(incident.table for incident in members)],
                **span(*members),
            }
            for members in self.groups()
        ]
        tables = self.tables()
        lasted = [group["duration_seconds"] for group in groups if group["resolved_at"]]
        watched = self.watched and max(self.watched, len(tables))
        summary = {
            "since": local(self.since),
            "until": local(self.until),
            "incidents": len(incidents),
            "open": sum(incident.is_open for incident in self.incidents),
            "tables": len(tables),
            "groups": len(groups),
            "median_seconds_to_end": round(median(lasted)) if lasted else None,
            "watched": watched or None,
            "uptime": 1 - sum(1 - own["uptime"] for own in tables) / watched if watched else None,
        }
        return {"incidents": incidents, "groups": groups, "tables": tables, "summary": summary}


def _cause_first(incident: Incident) -> tuple[object, ...]:
    return bool(incident.upstream), incident.opened_at, first_to_mend(incident.last_finding())


def record_of(
    state: AlertState, endings: Iterable[Event], since: datetime, until: datetime
) -> Record:
    """`endings` are the `resolved` events from `since` on, oldest first."""
    ended = []
    for event in endings:
        with suppress(ValueError):  # a run reports the unreadable row
            ended.append(from_detail(Incident, event.detail))
    mutes = ((incident, state.mute_for(incident)) for incident in state.incidents)
    still_open = [replace(own, muted=mute.decision if mute else None) for own, mute in mutes]
    # One that passed to another check is still one, and its latest version counts.
    versions = sorted(
        (*ended, *still_open),
        key=lambda i: (i.resolved_at or state.now, i.is_open, bool(i.first_check)),
    )
    latest = {
        (i.ref, i.began_under, i.opened_at): i.not_after(state.now)
        for i in versions
        if not state.policy.is_foreign(i.ref) and (i.resolved_at or since) >= since
    }
    within = (i for i in latest.values() if i.opened_at < until or until == state.now)
    newest_first = sorted(within, key=lambda i: (-i.opened_at.timestamp(), i.key))
    return Record(since, until, state.now, newest_first, state.watched)
