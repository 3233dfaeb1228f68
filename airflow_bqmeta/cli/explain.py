"""`bqmeta explain`."""

from pathlib import Path

import click

from airflow_bqmeta.app.explain import explain_table
from airflow_bqmeta.app.recorded import CsvFile
from airflow_bqmeta.cli.options import Options, common_options, csv_options, history_option
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.cli.terminal import print_parts
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.report.explain_text import explain_text


@click.command()
@click.argument("table")
@history_option
@common_options
@csv_options
def explain(options: Options, table: str, file: Path | None, csv: CsvOptions) -> None:
    """Show how TABLE is judged, who writes it, what depends on it, and its recent changes.

    TABLE is [project.]dataset.table. A shard stands for its family.
    """
    with options.session(offline=bool(file)) as session:
        told = explain_table(session, table, CsvFile(file, csv) if file else None)
    if options.as_json:
        print_json(told)
    else:
        print_parts(explain_text(told))
