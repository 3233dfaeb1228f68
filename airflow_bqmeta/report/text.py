"""Findings as a table, for a terminal or a task's log."""

import io
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.wording import count, reach_in_words

NARROWEST_SENTENCE = 44  # with fewer columns left for it, a sentence goes under its row
_GAP, _INDENT = "  ", "    "
_HEADINGS = ("Status", "Table", "Check", "What was seen")
_STYLES = {Status.FAIL: "bold red", Status.UNKNOWN: "bold yellow", Status.OK: "green"}


def printable(text: str) -> Text:
    """Users' text, with no markup or terminal escapes."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text))


def findings_table(findings: Sequence[Finding], width: int | None = None) -> Text:
    return _table(_HEADINGS, map(_cells, findings), width)


def episodes_table(episodes: Sequence[tuple[Finding, datetime]], width: int | None) -> Text:
    """Takes each one's first finding, and when it was last seen."""
    rows = (
        [*(Text(f"{at:%Y-%m-%d %H:%M}") for at in (first.at, last)), *_cells(first)]
        for first, last in episodes
    )
    return _table(("First seen", "Last seen", *_HEADINGS), rows, width)


def _table(headings: Sequence[str], rows: Iterable[list[Text]], width: int | None) -> Text:
    return aligned([[Text(own, "bold") for own in headings], *rows], width, has_headings=True)


def aligned(
    rows: Sequence[Sequence[Text]], width: int | None, *, has_headings: bool = False
) -> Text:
    """Rows that each end in a sentence. No name or link is ever broken, so each can be copied.

    With no `width` a row is one line, which is what grep and log viewers want.
    """
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    indent = sum(widths[:-1]) + len(_GAP) * len(widths[:-1])
    if width and width - indent < min(widths[-1], NARROWEST_SENTENCE):
        return Text("\n").join(_stacked(row, width) for row in rows[has_headings:])
    lines = []
    for *cells, sentence in rows:
        padded = [cell + " " * (w - cell.cell_len) for cell, w in zip(cells, widths, strict=False)]
        lines.append(Text(_GAP).join([*padded, _hanging(sentence, indent, width)]))
    return Text("\n").join(lines)


def detail_lines(findings: Sequence[Finding]) -> list[Text]:
    """What each failure reaches, and its recovery statement on a separate line for copying."""
    lines = []
    for finding in findings:
        context = finding.context or {}
        if reach := reach_of(context):
            lines.append(f"{finding.table} reaches {reach}")
        if recovery := context.get("recovery"):
            until = f"{datetime.fromisoformat(recovery['until']):%a %Y-%m-%d %H:%M}"
            lines.append(f"To recover {finding.table}, until {until}:\n  {recovery['statement']}")
    return list(map(printable, dict.fromkeys(lines)))


def reach_of(context: Mapping[str, Any]) -> str:
    exposures = [exposure["name"] for exposure in context.get("exposures", ())]
    return reach_in_words(context, exposures, context.get("views", ()))


def summary_line(result: RunResult) -> str:
    counts = [f"{result.counts[s]:,} {s.value}" for s in Status if result.counts[s]]
    tables = f" of {count(result.tables, 'table')}" if result.tables else ""
    checks = count(sum(result.counts.values()), "check") + tables
    return f"{checks}: {', '.join(counts)}" if counts else checks


def findings_text(findings: Sequence[Finding]) -> str:
    """The table as plain text, for a log."""
    out = io.StringIO()
    parts = findings_table(findings), *detail_lines(findings)
    Console(file=out, color_system=None).print(*parts, sep="\n", soft_wrap=True)
    return out.getvalue().rstrip()


def _cells(finding: Finding) -> list[Text]:
    warns = finding.is_problem and finding.severity == "warn"
    status = f"{finding.status.value}{' (warn)' if warns else ''}"
    return [
        Text(status, "yellow" if warns else _STYLES.get(finding.status, "dim")),
        printable(finding.table),
        Text(finding.check),
        printable(finding.message),
    ]


def _stacked(row: Sequence[Text], width: int) -> Text:
    *cells, sentence = row
    return Text(_GAP).join(cells) + f"\n{_INDENT}" + _hanging(sentence, len(_INDENT), width)


def _hanging(sentence: Text, indent: int, width: int | None) -> Text:
    if not width:
        return sentence
    room = max(width - indent, 1)
    lines = textwrap.wrap(sentence.plain, room, break_long_words=False, break_on_hyphens=False)
    return Text(f"\n{' ' * indent}".join(lines), sentence.style)
