"""`bqmeta backtest`."""

from collections.abc import Sequence
from pathlib import Path

import click

from airflow_bqmeta.app.recorded import CsvFile, run_backtest
from airflow_bqmeta.cli.options import (
    Options,
    all_option,
    common_options,
    csv_options,
    history_option,
    only_option,
)
from airflow_bqmeta.cli.results import print_result
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.model.findings import keep_all, keep_problems


@click.command()
@history_option
@only_option
@all_option
@common_options
@csv_options
def backtest(
    options: Options, file: Path | None, checks: Sequence[str], show_all: bool, csv: CsvOptions
) -> None:
    """Replay a history, and list what would have failed when."""
    keep = keep_all if show_all else keep_problems
    with options.session(offline=bool(file)) as session:
        result = run_backtest(session, CsvFile(file, csv) if file else None, checks, keep)
    print_result(options, result, by_time=True)
