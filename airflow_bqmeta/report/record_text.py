"""The record of incidents, for a terminal."""

import math
from collections.abc import Iterator
from datetime import timedelta

from rich.text import Text

from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.record import Record
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.wording import count, duration, listed, moment
from airflow_bqmeta.report.text import aligned, printable


def record_text(record: Record, calendar: Calendar, width: int | None) -> Text:
    def table(headings: str, rows: list[list[str]]) -> Text:
        cells = [[Text(heading, "bold") for heading in headings.split(", ")]]
        return aligned(cells + [[*map(printable, row)] for row in rows], width, has_headings=True)

    shown = record.to_json(calendar)
    period = f"since {moment(record.since, record.now, calendar)}"
    if record.until < record.now:
        period = f"from {period[6:]} to {moment(record.until, record.now, calendar)}"
    if not record.listed:
        return Text("No incident is open." if record.is_only_open else f"No incident {period}.")
    groups = [
        [
            moment(min(own.opened_at for own in members), record.now, calendar),
            duration(record.length_of(*members)),
            _state(next((own for own in members if own.is_open), members[0])),
            listed([members[0].table], len(group["tables"])),
            " and ".join(dict.fromkeys(own.check for own in members))
            + " (warn)" * (group["severity"] == "warn"),
            group["cause"] or members[0].message,
        ]
        for members, group in zip(record.groups(), shown["groups"], strict=True)
    ]
    uptimes = [
        [own["table"], str(own["incidents"]), _span(own["failing_seconds"]), _share(own["uptime"])]
        for own in shown["tables"]
    ]
    parts = [
        table("Opened, Lasted, State, Table, Check, What was seen", groups),
        table("Table, Incidents, Failing for, Uptime", uptimes),
        Text("\n".join(_totals(shown["summary"], period))),
    ]
    return Text("\n\n").join(parts)


def _totals(summary: Json, period: str) -> Iterator[str]:
    incidents, groups = count(summary["incidents"], "incident"), count(summary["groups"], "group")
    tables = count(summary["tables"], "table")
    yield f"{incidents} in {groups}, on {tables}, {period}; {summary['open']:,} still open."
    if (seconds := summary["median_seconds_to_end"]) is not None:
        yield f"The median time to a group's end was {_span(seconds)}."
    if summary["uptime"] is not None:
        watched = count(summary["watched"], "watched table")
        yield f"Uptime of {watched}: {_share(summary['uptime'])}."


def _span(seconds: int) -> str:
    return duration(timedelta(seconds=seconds))


def _share(share: float) -> str:
    return f"{math.floor(share * 1000) / 10}%"  # never rounded up to 100


def _state(incident: Incident) -> str:
    state = (incident.ending or "open").replace("_", " ")
    state = incident.accepted.in_words("accepted") if incident.accepted else state
    return f"{state} ({incident.muted.in_words('muted')})" if incident.muted else state
