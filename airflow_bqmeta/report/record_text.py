"""The record of incidents, for a terminal."""

import math
from datetime import timedelta

from rich.text import Text

from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.record import Record
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.wording import count, duration, moment
from airflow_bqmeta.report.text import aligned, printable


def record_text(record: Record, calendar: Calendar, width: int | None) -> Text:
    def table(headings: str, rows: list[list[str]]) -> Text:
        cells = [[Text(heading, "bold") for heading in headings.split(", ")]]
        return aligned(cells + [[*map(printable, row)] for row in rows], width, has_headings=True)

    listed, tables = record.listed, record.tables()
    since = moment(record.since, record.now, calendar)
    if not listed:
        return Text(
            "No incident is open." if record.is_only_open else f"No incident since {since}."
        )
    incidents = [
        [
            moment(incident.opened_at, record.now, calendar),
            duration(record.length_of(incident)),
            _state(incident),
            incident.table,
            f"{incident.check}{'' if incident.is_error else ' (warn)'}",
            incident.message,
        ]
        for incident in listed
    ]
    uptimes = [
        [
            own["table"],
            str(own["incidents"]),
            duration(timedelta(seconds=own["failing_seconds"])),
            f"{math.floor(own['uptime'] * 1000) / 10}%",  # never rounded up to 100
        ]
        for own in tables
    ]
    still_open = sum(incident.is_open for incident in listed)
    total = f"{count(len(listed), 'incident')} on {count(len(tables), 'table')} since {since}"
    parts = [
        table("Opened, Lasted, State, Table, Check, What was seen", incidents),
        table("Table, Incidents, Failing for, Uptime", uptimes),
        Text(f"{total}; {still_open:,} still open."),
    ]
    return Text("\n\n").join(parts)


def _state(incident: Incident) -> str:
    return (incident.ending or "open").replace("_", " ") + " (muted)" * incident.was_muted
