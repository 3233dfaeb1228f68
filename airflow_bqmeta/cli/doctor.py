"""`bqmeta doctor`."""

import sys
from collections.abc import Iterator, Sequence

import click
from rich.console import Console
from rich.text import Text

from airflow_bqmeta.app.doctor import diagnose
from airflow_bqmeta.cli.options import Options, common_options
from airflow_bqmeta.cli.results import exit_code, print_result
from airflow_bqmeta.cli.terminal import print_lines
from airflow_bqmeta.destinations.environment import from_environment
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.wording import count, reach_in_words
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report.text import aligned, printable

MOST_LISTED = 20


@click.command()
@click.option("--send-test", is_flag=True, help="Also send a test message.")
@common_options
def doctor(options: Options, send_test: bool) -> None:
    """Check credentials, permissions, locations, the history, the rules and what they leave out."""
    destinations, _ = from_environment()
    with options.session() as session:
        result, unprotected = diagnose(session, destinations, send_test=send_test)
    if options.as_json:
        print_result(options, result, unprotected=unprotected)
    else:
        console = Console(soft_wrap=True)
        rows = [_row(finding, session.policy) for finding in result.findings]
        console.print(aligned(rows, console.width if console.is_terminal else None))
        print_lines([*_unprotected_lines(unprotected)])
        problems = sum(_label(finding)[0] == "problem" for finding in result.findings)
        click.echo(f"\n{count(problems, 'problem')} to fix." if problems else "\nReady to run.")
    sys.exit(exit_code(result.findings))


def _unprotected_lines(tables: Sequence[Json]) -> Iterator[str]:
    """They are YAML, so that they can be pasted as they are."""
    if tables:
        yield "\nNot protected, the greatest reach first. To protect one, add its line to `rules`."
        yield "Each `max_age` exceeds the table's longest silence, so shorten it if you can."
    for table in tables[:MOST_LISTED]:
        reasons = "; ".join(f"{check}: {why}" for check, why in table["checks"].items())
        reach = reach_in_words(table["reach"])
        yield f"  # {table['table']} ({reasons}){f' reaches {reach}' if reach else ''}"
        yield f"  - {table['rule']}"
    if rest := tables[MOST_LISTED:]:
        yield f"  # `--format json` lists {len(rest):,} more."


def _row(finding: Finding, policy: Policy) -> list[Text]:
    place = f"{finding.table}: "
    if finding.ref.dataset == "*" or finding.ref == policy.history:
        place = f"{finding.ref.project}: " if len(policy.projects) > 1 else ""
    return [Text(*_label(finding)), Text(finding.check), printable(place + finding.message)]


def _label(finding: Finding) -> tuple[str, str]:
    if not finding.is_problem:
        return "ok", "green"
    return ("note", "yellow") if finding.severity == "warn" else ("problem", "bold red")
