"""`bqmeta demo`."""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from airflow_bqmeta.cli import EXIT_FAILED
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.wording import count

if TYPE_CHECKING:
    from rich.console import Console

    from airflow_bqmeta._demo.running import Demo, Outcome

_NEEDED = ("duckdb", "sqlglot", "psutil", "airflow")


@click.command()
@click.option("--serve", is_flag=True, help="Stay up, with Airflow's web UI, until Ctrl-C.")
def demo(serve: bool) -> None:
    """Watch a made-up shop on real Airflow, with no Google or Slack account.

    Exits 1 if a planted fault was not reported, or a healthy table was.
    """
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise InputError(
            f"The demo needs {', '.join(missing)}: run pip install '.[sandbox]' in a checkout."
        )
    from rich.console import Console

    from airflow_bqmeta._demo.running import running_demo

    # Lines are left whole, so that a statement can be copied.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    starting = running_demo(serve=serve, say=lambda text: click.echo(text, err=True))
    if serve:
        with suppress(KeyboardInterrupt), starting as running:
            _serve(console, running)
        click.echo("Stopped.", err=True)
        return
    with starting as running:
        outcome, report = running.outcome(), running.write_report()
    _print_outcome(console, outcome)
    click.echo(f"\nThe report, with a chart for each table: {report}")
    for mistake in outcome.mistakes:
        click.echo(f"Error: {mistake}", err=True)
    sys.exit(EXIT_FAILED if outcome.mistakes else 0)


def _print_outcome(console: Console, outcome: Outcome) -> None:
    from airflow_bqmeta._demo.shop import FAULTS, TABLES, PlantedFault

    for sender, text in outcome.messages:
        _print_message(console, f"Slack: {sender}", text)
    _print_title(console, "What was planted, and what was found")
    for fault in (*PlantedFault, None):
        found = [finding for finding in outcome.problems if FAULTS.get(finding.table) is fault]
        if fault or found:
            console.print(fault.words.capitalize() if fault else "Nothing", style="bold")
        for finding in found:
            console.print(f"  {finding.check}: {'.'.join(finding.ref[1:])} {finding.message}")
    band = outcome.band
    console.print(f"\nTo the band rule, the half-sized load is {band.status.value}", style="bold")
    console.print(f"  {'.'.join(band.ref[1:])} {band.message}")
    if not outcome.mistakes:
        quiet = count(len(TABLES) - len(FAULTS), "healthy table")
        summary = f"All {len(FAULTS)} faulty tables were reported, and none of the {quiet}."
        console.print(f"\n{summary}", style="bold green")


def _print_title(console: Console, title: str) -> None:
    console.print()
    console.rule(title, align="left")


def _print_message(console: Console, title: str, text: str) -> None:
    _print_title(console, title)
    console.print(text)


def _serve(console: Console, running: Demo) -> None:
    home, slack = running.airflow.home, running.slack
    click.echo(
        f"\nAirflow:  {home.url}\n"
        f"Login:    {home.admin.name} / {home.admin.password}\n"
        f"DAGs:     {home.dags}\n"
        f"The CLI:  {running.cli_line()}\n"
        "Slack's messages appear below. Nothing is saved. Press Ctrl-C to stop."
    )
    shown = 0

    def keep_going() -> None:
        nonlocal shown
        for message in slack.messages[shown:]:
            _print_message(console, "Slack", slack.render(message))
            shown += 1
        running.go_on()

    running.airflow.watch(keep_going)
