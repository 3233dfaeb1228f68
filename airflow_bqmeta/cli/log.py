"""`bqmeta log`."""

from pathlib import Path

import click

from airflow_bqmeta.app.explain import table_log
from airflow_bqmeta.app.recorded import CsvFile
from airflow_bqmeta.cli.options import (
    Options,
    common_options,
    csv_options,
    duration_of,
    history_option,
)
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.cli.terminal import print_parts
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.report.log_text import log_text


@click.command()
@click.argument("table")
@click.option(
    "--since", default="30d", show_default=True, metavar="DURATION", help="How far back to look."
)
@history_option
@common_options
@csv_options
def log(options: Options, table: str, since: str, file: Path | None, csv: CsvOptions) -> None:
    """List the changes to TABLE, newest first: when, by how much, by whom and with which job.

    TABLE is [project.]dataset.table. A shard stands for its family.
    """
    period = duration_of("--since", since)
    with options.session(offline=bool(file)) as session:
        told = table_log(session, table, period, CsvFile(file, csv) if file else None)
    if options.as_json:
        print_json(told)
    else:
        print_parts(log_text(told))
