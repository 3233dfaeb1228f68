"""Reads histories from CSV files, or from BigQuery tables of the same layout."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from airflow_bqmeta.bigquery.client import BigQuery, sql_name
from airflow_bqmeta.files.cells import date_order_shown_by
from airflow_bqmeta.files.foreign_history import (
    COLUMNS,
    ForeignHistory,
    SourceRow,
    column_name,
    missing_columns,
)
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.policy import Policy

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_TIME_COLUMNS = ("snapshot_at", "insert_date", "creation_time", "last_modified_time")


@dataclass(frozen=True)
class CsvOptions:
    """The user's choices for a file that is ambiguous."""

    encoding: str = "utf-8-sig"
    date_order: str | None = None
    thousands: str | None = None


def read_csv(path: Path, policy: Policy, options: CsvOptions) -> ForeignHistory:
    @cache
    def date_order() -> str | None:
        _, columns = next(records := _records(path, options))
        places = [columns.index(name) for name in _TIME_COLUMNS if name in columns]
        times = (cells[place] for _, cells in records for place in places)
        return options.date_order or next(filter(None, map(date_order_shown_by, times)), None)

    records = _records(path, options)
    history = ForeignHistory(records, f"{path}, line", policy, date_order, options.thousands)
    if not history.rows:
        raise InputError(f"{path}: there are no rows under the header.")
    return history


def _records(path: Path, options: CsvOptions) -> Iterator[SourceRow]:
    try:
        # Undecodable bytes pass through as surrogates, so that the error can name their line.
        with path.open(encoding=options.encoding, errors="surrogateescape", newline="") as file:
            yield from _under_header(_checked_lines(file, path, options.encoding), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{path}: {error}. Pass its encoding, as in --encoding cp932.") from None


def _checked_lines(file: TextIO, path: Path, encoding: str) -> Iterator[str]:
    for number, line in enumerate(file, 1):
        if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
            raise InputError(
                f"{path}, line {number}: this is not {encoding.removesuffix('-sig')} text. Pass "
                "its encoding, as in --encoding cp932, cp1252 or utf-16, or save it as CSV UTF-8."
            )
        yield line


def _under_header(lines: Iterator[str], path: Path) -> Iterator[SourceRow]:
    header_line, delimiter, columns = _find_header(lines, path)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    needed = max(i for i, name in enumerate(columns) if name in COLUMNS) + 1
    yield header_line, columns
    try:
        for row in reader:
            line, cells = header_line + reader.line_num, [*map(str.strip, row)]
            if not any(cells) or (
                column_name(cells[0]) == columns[0] and "table_id" in map(column_name, cells)
            ):
                continue  # an empty row, or the header again where files were joined
            if len(cells) < needed or any(cells[len(columns) :]):
                raise InputError(
                    f"{path}, line {line}: the row has {len(cells)} cells and the header "
                    f"{len(columns)}. Complete or delete it, and quote any cell that holds "
                    f"{delimiter!r}."
                )
            yield line, cells
    except csv.Error as error:
        line = header_line + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    nearest = 1, missing_columns([])
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000].strip("\r\n")], delimiter=delimiter), [])
            columns = [column_name(cell) for cell in cells]
            if not (missing := missing_columns(columns)):
                for name in (name for name in COLUMNS if columns.count(name) > 1):
                    raise InputError(f"{path}, line {number}: {name} is there twice. Keep one.")
                return number, delimiter, columns
            nearest = min(nearest, (number, missing), key=lambda found: len(found[1]))
    raise InputError(
        f"{path}, line {nearest[0]}: the header lacks {', '.join(nearest[1])}. "
        "Add or rename the column."
    )


def read_table(bigquery: BigQuery, ref: TableRef, policy: Policy) -> ForeignHistory:
    name = sql_name(ref)
    if (resource := bigquery.find(ref)) is None:
        raise InputError(f"{ref} is neither a file nor a table. Names are case-sensitive.")
    fields = [field["name"] for field in resource.get("schema", {}).get("fields", ())]
    known = {column_name(f): f for f in fields if column_name(f) in COLUMNS and "`" not in f}
    if missing := missing_columns(list(known)):
        raise InputError(f"{ref} lacks {', '.join(missing)}. Import a view that adds the column.")
    columns = ", ".join(f"CAST(`{field}` AS STRING) AS {column}" for column, field in known.items())
    rows = bigquery.query(f"SELECT {columns} FROM {name}", resource.get("location"))
    texts = ([cell or "" for cell in row] for row in rows)
    return ForeignHistory(enumerate(chain([list(known)], texts)), f"{ref}, row", policy)
