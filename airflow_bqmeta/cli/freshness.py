"""`bqmeta freshness`: tblmonit's check, with its flags and exit codes."""

import logging
import sys
from pathlib import Path

import click

from airflow_bqmeta.app.tblmonit import check_list
from airflow_bqmeta.cli import EXIT_FAILED, EXIT_UNKNOWN
from airflow_bqmeta.cli.options import format_option
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.cli.tblmonit import file_argument, opened, shared_flags
from airflow_bqmeta.model.findings import Status

log = logging.getLogger(__name__)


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
