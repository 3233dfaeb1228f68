"""Prints text for people. JSON output does without this module, as rich is slow to import."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import click
from rich.console import Console, Group, RenderableType
from rich.text import Text

from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.report.text import detail_lines, episodes_table, findings_table, printable

UNWRAPPED_COLUMNS = 2_000  # in a pipe or a file, a sentence stays on one line


def print_findings(findings: Sequence[Finding]) -> None:
    console = Console(soft_wrap=True)
    if findings:
        console.print(findings_table(findings, _width(console)), end="\n\n")
    for detail in detail_lines(findings):
        console.print(detail, end="\n\n")


def print_episodes(episodes: Sequence[tuple[Finding, datetime]]) -> None:
    console = Console(soft_wrap=True)
    if episodes:
        console.print(episodes_table(episodes, _width(console)), end="\n\n")


def _width(console: Console) -> int | None:
    return console.width if console.is_terminal else None


def print_parts(parts: Iterable[RenderableType]) -> None:
    console = Console()
    if console.is_terminal:
        for part in parts:  # the terminal wraps plain text, so that a command can be copied whole
            console.print(part, soft_wrap=isinstance(part, Text))
        return
    console.width = UNWRAPPED_COLUMNS
    with console.capture() as text:
        console.print(Group(*parts))
    click.echo("\n".join(line.rstrip() for line in text.get().splitlines()))


def print_lines(lines: Sequence[str]) -> None:
    for line in lines:
        click.echo(printable(line).plain)
