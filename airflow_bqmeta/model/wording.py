"""How messages spell counts, durations and times."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from airflow_bqmeta.model.calendar import Calendar

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def count(number: float, noun: str) -> str:
    """`1 row`, `9,800 rows`."""
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def listed(names: Sequence[str], total: int | None = None, most: int = 5) -> str:
    """`a, b and 3 more`. `total` is for a list that was cut before."""
    rest = (total or len(names)) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest else "")


def by_tool(tables: Counter[str]) -> str:
    """`23 tables (Airbyte 20, dbt 3)`."""
    counts = ", ".join(f"{tool} {number:,}" for tool, number in tables.most_common())
    return f"{count(tables.total(), 'table')} ({counts})"


def duration(span: timedelta) -> str:
    """`45s`, `1h 30m`, `26h`, `3d 4h`: two units at most, and hours up to two days."""
    minutes, seconds = divmod(int(span.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24) if hours >= 48 else (0, hours)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while len(parts) > 1 and not parts[0][0]:
        del parts[0]
    return " ".join(f"{size}{unit}" for size, unit in parts[:2] if size) or "0s"


def moment(at: datetime, now: datetime, calendar: Calendar) -> str:
    """`Tue 9 Jun 06:08` in the policy's zone, with the year when it is not this one."""
    local = calendar.local(at)
    year = "" if local.year == calendar.local(now).year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year} {local:%H:%M}"


def about(number: float) -> str:
    """`33,700`: three digits are enough for a figure that is only typical."""
    return f"{float(f'{number:.3g}'):,.0f}"


def distance(value: float, typical: float) -> str:
    """`51% below`, `12 times`, or `the same as`."""
    if value >= 3 * typical:
        return f"{value / max(typical, 1):,.0f} times"
    percent = round(100 * abs(value / typical - 1))
    if value < typical:
        return f"{min(percent, 99)}% below" if percent else "the same as"
    return f"{percent}% above" if percent else "the same as"


def size_text(size: float) -> str:
    bits = int(abs(size) * 1024 / 1023.5).bit_length()  # what rounds to 1024 takes the next unit
    scale = min(max(bits - 1, 0) // 10, len(_UNITS) - 1)
    number = size / 1024**scale
    digits = 2 if abs(number) < 10 else 1 if abs(number) < 100 else 0
    return f"{round(number, digits):g} {_UNITS[scale]}"


def size_change(size: float) -> str:
    return f"{'+' if size > 0 else ''}{size_text(size)}"


def reach_in_words(
    counts: Mapping[str, Any], exposures: Sequence[str] = (), views: Sequence[str] = ()
) -> str:
    """`1 dbt exposure (Sales), 2 readers and 14 tables`, from a failure's context or a reach."""
    view_count = counts.get("view_count", 0)
    kinds = (
        ("dbt exposure", counts.get("exposure_count"), exposures),
        ("reader", counts.get("reader_count"), ()),
        ("view", view_count, views),
        ("other table" if view_count else "table", counts.get("table_count", 0) - view_count, ()),
    )
    parts = [
        count(total, noun) + (f" ({listed(names, total, 3)})" if names else "")
        for noun, total, names in kinds
        if total and total > 0
    ]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
