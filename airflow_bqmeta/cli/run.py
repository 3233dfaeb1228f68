"""`bqmeta run`."""

from collections.abc import Sequence

import click

from airflow_bqmeta.app.run import run_and_tell
from airflow_bqmeta.cli.alerted import finish
from airflow_bqmeta.cli.options import (
    Options,
    all_option,
    common_options,
    only_option,
    tables_option,
)
from airflow_bqmeta.destinations.environment import from_environment
from airflow_bqmeta.model.findings import keep_all, keep_problems
from airflow_bqmeta.policy.patterns import Pattern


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
