"""`bqmeta run` and `watchdog`, the two commands that post."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from airflow_bqmeta.app.run import AlertedRun, run_and_tell
from airflow_bqmeta.app.watchdog import watch
from airflow_bqmeta.cli import EXIT_UNKNOWN
from airflow_bqmeta.cli.options import (
    Options,
    all_option,
    common_options,
    duration_of,
    only_option,
    tables_option,
)
from airflow_bqmeta.cli.results import exit_code, print_with_mutes
from airflow_bqmeta.destinations.environment import from_environment
from airflow_bqmeta.destinations.protocol import Destination
from airflow_bqmeta.model.results import keep_all, keep_problems
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.policy.patterns import Pattern

_NO_DESTINATION = (
    "Nobody was told: set BQMETA_SLACK_WEBHOOK_URL, or BQMETA_SLACK_TOKEN with "
    "BQMETA_SLACK_CHANNEL, or BQMETA_WEBHOOK_URL, or BQMETA_APPRISE_URL."
)


@click.command()
@only_option
@tables_option
@all_option
@common_options
def run(options: Options, checks: Sequence[str], tables: Sequence[str], show_all: bool) -> None:
    """Take a snapshot, check it, and post what is new.

    Posts to BQMETA_SLACK_WEBHOOK_URL, or with BQMETA_SLACK_TOKEN to BQMETA_SLACK_CHANNEL; as
    JSON to BQMETA_WEBHOOK_URL; and through Apprise to BQMETA_APPRISE_URL. Then pings
    BQMETA_HEARTBEAT_URL. With --tables, it takes no snapshot.
    """
    destinations, heartbeat = from_environment()
    keep = keep_all if show_all else keep_problems
    with options.session(writes=True) as session:
        patterns = [*map(Pattern, tables)]
        alerted = run_and_tell(session, destinations, heartbeat, checks, patterns, keep)
    finish(options, destinations, alerted)


@click.command()
@click.option(
    "--max-age",
    default="3h",
    show_default=True,
    metavar="DURATION",
    help="How old the last run may be.",
)
@common_options
def watchdog(options: Options, max_age: str) -> None:
    """Fail and post when this policy has had no recent run. Run it from outside Airflow.

    Posts where `bqmeta run` does, but never pings the heartbeat.
    """
    limit = duration_of("--max-age", max_age)
    destinations, _ = from_environment()
    with options.session(writes=True) as session:
        alerted = watch(session, destinations, limit)
    if options.as_json:
        alerted.result.findings = alerted.result.problems
    finish(options, destinations, alerted)


def finish(options: Options, destinations: Sequence[Destination], alerted: AlertedRun) -> NoReturn:
    alerts = {"sent": alerted.sent, "error": alerted.delivery_error}
    print_with_mutes(options, alerted.result, alerted.state, alerts=alerts)
    if not destinations:
        click.echo(_NO_DESTINATION, err=True)
    elif alerted.delivery_error:
        click.echo(f"Error: {alerted.delivery_error}. The next run tries again.", err=True)
    elif not options.as_json:
        click.echo(
            f"Sent {count(alerted.sent, 'message')}." if alerted.sent else "Nothing to post."
        )
    sys.exit(exit_code(alerted.blocking) or (EXIT_UNKNOWN if alerted.delivery_error else 0))
