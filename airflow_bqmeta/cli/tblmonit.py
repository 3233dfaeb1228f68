"""`bqmeta freshness`, `config expand` and `config convert`, with the flags of tblmonit."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from airflow_bqmeta.app.policies import load_table_list
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.app.tblmonit import check_list, expand_list
from airflow_bqmeta.app.zones import load_zone
from airflow_bqmeta.cli import EXIT_FAILED, EXIT_UNKNOWN
from airflow_bqmeta.cli.options import Command, format_option
from airflow_bqmeta.cli.progress import log_to_stderr, progress_bars
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.tblmonit.convert import to_yaml
from airflow_bqmeta.policy.tblmonit.expand import to_toml
from airflow_bqmeta.policy.tblmonit.model import TableList
from airflow_bqmeta.policy.values import parse_instant, parse_zone_name

file_argument = click.argument("file", type=click.Path(path_type=Path), metavar="FILE.toml")

log = logging.getLogger(__name__)


def _remember(ctx: click.Context, param: click.Parameter, value: Any) -> None:
    if value:
        ctx.meta[f"tblmonit.{param.name}"] = value


def _flag(name: str) -> Any:
    return click.get_current_context().meta.get(f"tblmonit.{name}")


def shared_flags(command: Command) -> Command:
    """tblmonit takes these on either side of `expand`, so they are kept in the context."""
    settings = "tblmonit's settings, with timeZone.  [default: ~/.tblmonit.yaml]"
    flags: dict[tuple[str, ...], dict[str, Any]] = {
        ("--config",): {"type": click.Path(path_type=Path), "metavar": "FILE", "help": settings},
        ("--timezone",): {"metavar": "ZONE", "help": "Overrides the settings and the system."},
        ("--now",): {"metavar": "TIME", "help": "Set the clock, in ISO 8601."},
        ("-v", "--verbose"): {"is_flag": True, "help": "Log more, on stderr."},
        ("--debug",): {"is_flag": True, "help": "The same as --verbose."},
    }
    for names, details in reversed(flags.items()):
        command = click.option(*names, callback=_remember, expose_value=False, **details)(command)
    return command


def chosen_zone() -> ZoneInfo:
    return parse_zone_name(_flag("timezone")) if _flag("timezone") else load_zone(_flag("config"))


@contextmanager
def opened(file: Path) -> Iterator[tuple[Session, TableList]]:
    log_to_stderr(verbose=bool(_flag("verbose") or _flag("debug")))
    tables, zone = load_table_list(file), chosen_zone()
    # The system's zone may have no name to write in a document.
    policy = read_policy({"projects": tables.projects}).model_copy(update={"timezone": zone})
    now = parse_instant(_flag("now"), zone) if _flag("now") else None
    with progress_bars() as progress:
        yield Session(policy, now=now, progress=progress), tables


@click.command()
@file_argument
@click.option("-d", "--detail", is_flag=True, help="Add the reasons after each name.")
@click.option("--exit-code", is_flag=True, help="Exit 1 when a table is stale.")
@format_option
@click.option("--all", "show_all", is_flag=True, help="In JSON, list healthy findings too.")
@shared_flags
def freshness(
    file: Path, detail: bool, exit_code: bool, output_format: str, show_all: bool
) -> None:
    """Print the stale tables of a tblmonit file, which may have names or patterns.

    For a policy, or for dbt's source freshness, use `bqmeta check`.

    Like tblmonit, it exits 0 whether or not it prints any. It exits 3 when a table could not be
    checked, and says why on stderr.
    """
    with opened(file) as (session, tables):
        result = check_list(session, tables)
    if output_format == "json":
        shown = [f.to_json() for f in result.findings if show_all or f.is_problem]
        print_json({"findings": shown, "summary": result.summary()})
    for finding in result.findings:
        if finding.status is Status.UNKNOWN:
            click.echo(f"Could not check {finding.table}: {finding.message}", err=True)
        elif finding.status is Status.FAIL and output_format == "text":
            click.echo(f"{finding.table} ({finding.message})" if detail else finding.table)
    log.info("Tables: %d; stale: %d", result.tables, result.counts[Status.FAIL])
    if exit_code and result.counts[Status.FAIL]:
        sys.exit(EXIT_FAILED)
    sys.exit(EXIT_UNKNOWN if result.counts[Status.UNKNOWN] else 0)


@click.command()
@file_argument
@shared_flags
def expand(file: Path) -> None:
    """Print a tblmonit file with table names in place of its patterns."""
    with opened(file) as (session, tables):
        entries, problems = expand_list(session, tables)
    if problems:  # half a list would pass for the whole
        lines = (f"Could not expand {ref}: {why}" for ref, why in problems.items())
        raise ServiceError("\n".join(lines))
    click.echo(to_toml(entries), nl=False)


@click.command()
@file_argument
@shared_flags
def convert(file: Path) -> None:
    """Print a tblmonit file as a policy, with comments on where they differ. Needs no BigQuery."""
    tables, zone = load_table_list(file), chosen_zone()
    if not zone.key:
        raise InputError("This system's time zone has no name. Give one with --timezone.")
    click.echo(to_yaml(tables, zone.key), nl=False)
