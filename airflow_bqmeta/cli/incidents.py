"""`bqmeta incidents`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

import click
from rich.console import Console

from airflow_bqmeta.app import actions
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.cli.options import Options, common_options
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.values import parse_duration, parse_instant
from airflow_bqmeta.report.record_text import record_text


@click.command()
@click.option(
    "--since",
    default="7d",
    show_default=True,
    metavar="WHEN",
    help="The period's start: a date, a time, or how long ago, such as 30d.",
)
@click.option(
    "--until", metavar="WHEN", help="The period's end. A date is included.  [default: now]"
)
@click.option(
    "--severity",
    type=click.Choice(["error", "warn"], case_sensitive=False),
    help="Count only errors, or only warnings.",
)
@click.option(
    "--open", "only_open", is_flag=True, help="List only the incidents that are still open."
)
@click.option(
    "--tables", multiple=True, metavar="PATTERN", help="List only the incidents of these tables."
)
@common_options
def incidents(
    options: Options,
    since: str,
    until: str | None,
    severity: str | None,
    only_open: bool,
    tables: Sequence[str],
) -> None:
    """List the incidents that runs have recorded, by their cause, and the tables' uptime."""
    with options.session() as session:
        start = _time_of("--since", since, session)
        end = _time_of("--until", until, session, is_end=True) if until else None
        record = actions.read_record(session, start, end, [*map(Pattern, tables)])
    calendar = session.policy.calendar
    if severity:
        record = record.only(lambda incident: incident.is_error == (severity == "error"))
    record = record.only_open() if only_open else record
    if options.as_json:
        print_json(record.to_json(calendar))
    else:
        console = Console(soft_wrap=True)
        console.print(record_text(record, calendar, console.width if console.is_terminal else None))


def _time_of(option: str, text: str, session: Session, *, is_end: bool = False) -> datetime:
    calendar = session.policy.calendar
    with suppress(InputError, OverflowError):
        return session.now.astimezone(UTC) - parse_duration(text)
    try:
        at = parse_instant(text, calendar.zone)
    except InputError:
        raise InputError(
            f"{option}: {text!r} is not a date, a time or a duration. Write it like 2026-11-01, "
            "2026-11-01T09:00 or 30d."
        ) from None
    with suppress(ValueError):
        return calendar.at(date.fromisoformat(text.strip()) + is_end * ONE_DAY, time())
    return at
