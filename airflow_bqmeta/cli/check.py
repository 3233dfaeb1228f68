"""`bqmeta check` and `snapshot`: the two halves of a run, which post nothing."""

import sys
from collections.abc import Sequence

import click

from airflow_bqmeta.app import checking
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.cli.options import (
    Options,
    all_option,
    common_options,
    only_option,
    tables_option,
)
from airflow_bqmeta.cli.results import exit_code, print_result, print_with_mutes
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.results import keep_all, keep_problems
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.policy.arguments import Arguments
from airflow_bqmeta.policy.demands import GateArguments
from airflow_bqmeta.policy.plan import Plan


@click.command()
@only_option
@tables_option
@click.option(
    "--min-rows",
    type=click.IntRange(0),
    metavar="N",
    help="With --tables: each table must have at least N rows.",
)
@click.option("--partition", metavar="DATE", help="With --tables: judge only this period.")
@click.option(
    "--match",
    type=click.Choice(["all", "any"], case_sensitive=False),
    help="With --tables: with any, one table that is on time is enough.  [default: all]",
)
@all_option
@common_options
def check(
    options: Options,
    checks: Sequence[str],
    tables: Sequence[str],
    min_rows: int | None,
    partition: str | None,
    match: str | None,
    show_all: bool,
) -> None:
    """Check the tables as they are now. This writes nothing.

    With --tables it is a gate: it ignores mutes, and does not pass what it cannot judge.
    """
    if (min_rows is not None or partition or match) and not tables:
        raise click.UsageError(
            "--min-rows, --partition and --match apply only with --tables. Name them."
        )
    asked = Arguments(tables=tables or None, partition=partition, min_rows=min_rows, match=match)
    matches_any = asked.matches_any()
    with options.session() as session:
        if tables:
            state = AlertState(session.now, session.policy)
            state.mutes = []  # not even `maintenance` opens a gate
            gate = GateArguments(
                min_rows=min_rows, partition=asked.period(), matches_any=matches_any
            )
            plan = Plan(session.policy, checks, asked.patterns, gate)
        else:
            state = EventLog(session).read_before_checks()
            plan = Plan(session.policy, checks, accepted=state.accepted)
        result = checking.check(session, plan, keep_all if show_all else keep_problems)
    print_with_mutes(options, result, state)
    if state.error and result.problems:
        click.echo(f"Mutes and accepted levels were not applied: {state.error}", err=True)
    sys.exit(exit_code(state.unmuted(result.problems)))


@click.command()
@common_options
def snapshot(options: Options) -> None:
    """Record every table's metadata in the history."""
    with options.session(writes=True) as session:
        result = checking.record_snapshot(session)
    if options.as_json or result.findings:
        print_result(options, result)
    else:
        tables, datasets = count(result.tables, "table"), count(result.datasets, "dataset")
        click.echo(f"Recorded {tables} of {datasets} in {session.snapshots_table.ref}.")
    sys.exit(exit_code(result.findings))
