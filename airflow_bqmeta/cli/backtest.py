"""`bqmeta backtest`."""

from collections.abc import Sequence
from pathlib import Path

import click

from airflow_bqmeta.app.recorded import CsvFile, run_backtest
from airflow_bqmeta.app.session import no_progress
from airflow_bqmeta.checks.episodes import Episodes
from airflow_bqmeta.cli.options import (
    Options,
    all_option,
    common_options,
    csv_options,
    history_option,
    only_option,
)
from airflow_bqmeta.cli.progress import progress_lines
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.model.results import keep_all, keep_problems


@click.command()
@history_option
@only_option
@all_option
@common_options
@csv_options
def backtest(
    options: Options, file: Path | None, checks: Sequence[str], show_all: bool, csv: CsvOptions
) -> None:
    """Replay a history, and list what would have failed when.

    A line of the text is one episode. With --all, and in JSON, each snapshot has its own findings.
    """
    keep, episodes = keep_all if show_all else keep_problems, Episodes()
    with options.session(offline=bool(file)) as session:
        if session.progress is no_progress:
            session.progress = progress_lines()
        source = CsvFile(file, csv) if file else None
        result = run_backtest(session, source, checks, keep, episodes.note)
    findings = sorted(result.findings, key=lambda finding: (finding.at.timestamp(), finding.rank))
    if options.as_json:
        print_json({"findings": [f.to_json() for f in findings], "summary": result.summary()})
        return
    from airflow_bqmeta.cli.terminal import print_episodes
    from airflow_bqmeta.report.text import summary_line

    print_episodes([(f, f.at) for f in findings] if show_all else episodes.of(findings))
    click.echo(summary_line(result))
