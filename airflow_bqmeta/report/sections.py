"""The parts that `explain`, `log` and `cost` build their text from."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from airflow_bqmeta.report.text import printable


def section(
    heading: str, rows: Iterable[Sequence[str | Text]], columns: Sequence[str] = ()
) -> RenderableType:
    """A column whose name starts with `>` holds numbers."""
    table = Table(box=None, show_header=bool(columns), header_style="dim", padding=(0, 0, 0, 2))
    for name in columns:
        justify = "right" if name.startswith(">") else "left"
        table.add_column(name.lstrip(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(cell) for cell in row))
    return Padding(Group(Text(heading, "bold"), table), (1, 0, 0, 0), expand=False)


def full_moment(iso: str) -> str:
    at = datetime.fromisoformat(iso)
    return f"{at:%a} {at.day} {at:%b %Y %H:%M}"
