"""`bqmeta report`."""

from pathlib import Path

import click

from airflow_bqmeta.app.overview import health
from airflow_bqmeta.app.recorded import CsvFile
from airflow_bqmeta.cli.options import (
    DEFAULT_CONFIG,
    Options,
    common_options,
    csv_options,
    history_option,
)
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.report.page import HEAD_BYTES, is_report


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, writable=True),
    default="bqmeta-report.html",
    show_default=True,
    metavar="FILE.html",
    help="The file to write. It replaces only an earlier report.",
)
@history_option
@common_options
@csv_options
def report(options: Options, output: Path, file: Path | None, csv: CsvOptions) -> None:
    """Write the health pages as one HTML file that works offline."""
    inputs = (path for path in (file, options.config or DEFAULT_CONFIG) if path)
    if output.resolve() in (path.resolve() for path in inputs):
        raise InputError(f"{output} is an input of this command. Give --output another name.")
    _refuse_to_overwrite(output)
    with options.session(offline=bool(file)) as session:
        page = health(session, CsvFile(file, csv) if file else None)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page.to_html(), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}.") from None
    data = page.to_json()
    if options.as_json:
        summary = {"tables": len(data["tables"]), **data["counts"]}
        print_json(
            {
                "output": str(output.resolve()),
                "last_snapshot": data["at"],
                "stale": data["stale"],
                "findings": data["problems"],
                "summary": summary,
            }
        )
        return
    contents = f"{count(len(data['tables']), 'table')}, {count(len(data['problems']), 'problem')}"
    click.echo(f"Wrote {output.resolve()} ({contents if data['at'] else 'no snapshot yet'}).")


def _refuse_to_overwrite(output: Path) -> None:
    path = output.resolve()  # `new/../a.yaml` is there only once `new` has been made
    try:
        if not path.is_file():
            return
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}. Give --output another name.") from None
    if head and not is_report(head):
        raise InputError(
            f"{output} is already there, and is not a bqmeta report. Give --output another name, "
            "or delete that file. To read a policy, use --config."
        )
