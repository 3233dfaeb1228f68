"""`bqmeta mute`, `unmute` and `accept`."""

import getpass
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby

import click

from airflow_bqmeta.app import accepting, actions
from airflow_bqmeta.app.actions import LONGEST_TEXT
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.cli.options import Options, check_names, common_options, duration_of
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.cli.terminal import print_lines
from airflow_bqmeta.incidents.incident import Decision
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.wording import count, moment
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.values import parse_instant


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def _text(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value and len(value) > LONGEST_TEXT:
        raise click.BadParameter(f"Keep it to {LONGEST_TEXT} characters.")
    return value and value.strip()


by_option = click.option(
    "--by",
    default=_login,
    callback=_text,
    metavar="NAME",
    help="The name to record.  [default: your login]",
)
reason_option = click.option(
    "--reason", callback=_text, metavar="TEXT", help="The reason, which is recorded."
)
policy_option = click.option(
    "--policy",
    "policy_name",
    metavar="NAME",
    help="Act in the policy with this name. Fail if there is none.",
)


def describe_mute(mute: Mute, session: Session) -> str:
    now, calendar = session.now, session.policy.calendar
    only = f" (only {', '.join(mute.checks)})" if mute.checks else ""
    begins = f" from {moment(mute.begins, now, calendar)}" if mute.begins else ""
    until = moment(mute.until, now, calendar)
    return f"{mute.pattern.text}{only}{begins} until {until}, by {mute.actor}: {mute.reason}"


def print_mutes(options: Options, mutes: Sequence[Mute], lines: Sequence[str]) -> None:
    if options.as_json:
        listed = [mute.to_json() for mute in mutes]
        print_json({"findings": [], "summary": {"mutes": len(mutes)}, "mutes": listed})
    else:
        print_lines(lines)


@click.command()
@click.argument("pattern", required=False)
@click.option(
    "--for", "span", metavar="DURATION", help="How long, such as 6h or 2d. A year at most."
)
@click.option(
    "--from",
    "begins",
    metavar="TIME",
    help="When it begins, such as 2026-06-14T22:00.  [default: now]",
)
@click.option("--until", metavar="TIME", help="When it ends. Give this or --for.")
@click.option(
    "--only",
    multiple=True,
    metavar="CHECKS",
    help="Mute only these checks, such as freshness.  [default: all]",
)
@reason_option
@by_option
@policy_option
@click.option("--list", "only_list", is_flag=True, help="List the current and planned mutes.")
@common_options
def mute(
    options: Options,
    pattern: str | None,
    span: str | None,
    begins: str | None,
    until: str | None,
    only: Sequence[str],
    reason: str | None,
    by: str,
    policy_name: str | None,
    only_list: bool,
) -> None:
    """Stop the alerts on the tables that PATTERN matches, for a while.

    Their failures are still listed, and gates and sensors still block. A time with no offset is in
    the policy's zone.
    """
    if only_list:
        if pattern or span or begins or until or only or reason:
            raise click.UsageError("--list takes no pattern, time, --only or --reason.")
        with options.session() as session:
            mutes = actions.sound_state(EventLog(actions.in_policy(session, policy_name))).mutes
        lines = [describe_mute(own, session) for own in mutes]
        print_mutes(options, mutes, lines or ["Nothing is muted."])
        return
    if not (pattern and reason and bool(span) != bool(until)):
        raise click.UsageError(
            "A mute needs a pattern, one end (--for or --until) and a reason, as in: "
            "bqmeta mute 'raw.orders' --for 2d --reason 'backfill'"
        )
    checks = tuple(check_names(only))
    with options.session(writes=True) as session:
        start = _time_of("--from", begins, session)
        end = _time_of("--until", until, session) or (
            (start or session.now).astimezone(UTC) + duration_of("--for", span or "")
        )
        made = Mute(Pattern(pattern.strip()), end, reason, by, start, checks)
        covered = actions.mute(actions.in_policy(session, policy_name), made)
    lines = [f"Muted {describe_mute(made, session)}", _reach(made, len(covered))]
    print_mutes(options, [made], lines)


def _time_of(option: str, text: str | None, session: Session) -> datetime | None:
    try:
        return parse_instant(text, session.policy.timezone).astimezone(UTC) if text else None
    except InputError as error:
        raise InputError(f"{option}: {error}") from None


def _reach(mute: Mute, covered: int) -> str:
    if covered:
        return f"It {'will cover' if mute.begins else 'covers'} {count(covered, 'open incident')}."
    return "It covers no open incident now."


@click.command()
@click.argument("pattern")
@by_option
@policy_option
@common_options
def unmute(options: Options, pattern: str, by: str, policy_name: str | None) -> None:
    """End every mute of PATTERN. The next run posts what they held back."""
    with options.session(writes=True) as session:
        ended = actions.unmute(actions.in_policy(session, policy_name), [pattern], by)
    print_mutes(options, ended, [f"Unmuted {mute.pattern.text}." for mute in ended])


@click.command()
@click.argument("pattern")
@reason_option
@by_option
@policy_option
@common_options
def accept(
    options: Options, pattern: str, reason: str | None, by: str, policy_name: str | None
) -> None:
    """Say that the tables of PATTERN are fine as they are: new loads, other columns, or a drop.

    It lists the failures that it ends. If there are none, it stores nothing.
    """
    with options.session(writes=True) as session:
        session = actions.in_policy(session, policy_name)
        named, ended, left = accepting.accept(session, [pattern], Decision(by, reason or ""))
    if options.as_json:
        findings, accepted = ([f.to_json() for f in own] for own in (left, ended))
        print_json({"findings": findings, "accepted": accepted, "summary": {"accepted": named}})
        return
    lines = (
        [] if ended else [f"{named} has no failure that can be accepted, so nothing was stored."]
    )
    for table, own in groupby(ended, lambda finding: finding.table):
        lines += [f"Accepted for {table}:", *(f"  {f.check}: {f.message}" for f in own)]
    lines += map(accepting.still_failing, left)
    if left:
        lines.append(
            "`accept` cannot end a limit that a rule sets, a failed job or a denial. "
            "Fix the cause, change the rule, or use `bqmeta mute`."
        )
    print_lines(lines)
