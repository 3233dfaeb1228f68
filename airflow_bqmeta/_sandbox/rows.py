"""Reads uploaded files and query parameters into values that DuckDB takes as JSON."""

import base64
import csv
import gzip
import io
import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from airflow_bqmeta._sandbox import errors
from airflow_bqmeta._sandbox.columns import element, is_repeated
from airflow_bqmeta._sandbox.server import Json

_BAD_VALUE = (ValueError, TypeError, KeyError, ArithmeticError)
_BAD_ROW = {
    "CSV": "Error detected while parsing row starting at position: {}. Error: ",
    "NEWLINE_DELIMITED_JSON": "JSON parsing error in row starting at position {}: ",
}


def _integer(value: Any) -> int:
    number = int(value)
    if isinstance(value, bool) or (isinstance(value, float) and value != number):
        raise ValueError(value)
    if not -(2**63) <= number < 2**63:
        raise OverflowError(value)
    return number


def _float(value: Any) -> float | str:
    number = float(value)
    return number if math.isfinite(number) else str(number)


def _string(value: Any) -> str:
    if isinstance(value, dict | list):
        raise TypeError(value)
    return value if isinstance(value, str) else json.dumps(value)


@lru_cache(maxsize=1024)
def _timestamp(value: Any) -> str:
    if not isinstance(value, str) or re.fullmatch(r"-?[\d.]+", value):
        return datetime.fromtimestamp(float(value), UTC).isoformat()
    moment = datetime.fromisoformat(value.removesuffix(" UTC"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat()


def _datetime(value: str) -> str:
    moment = datetime.fromisoformat(value)
    if moment.tzinfo:
        raise ValueError(value)
    return moment.isoformat()


_READERS: dict[str, Callable[[Any], Any]] = {
    "INTEGER": _integer,
    "FLOAT": _float,
    "NUMERIC": lambda value: str(Decimal(str(value))),
    "BOOLEAN": lambda value: {"true": True, "1": True, "false": False, "0": False}[
        str(value).lower()
    ],
    "TIMESTAMP": _timestamp,
    "DATETIME": _datetime,
    "DATE": lambda value: date.fromisoformat(value).isoformat(),
    "TIME": lambda value: time.fromisoformat(value).isoformat(),
    "BYTES": lambda value: "".join(f"\\x{byte:02x}" for byte in base64.b64decode(value)),
    "JSON": lambda value: value,
}


def value_reader(field: Json, ignore_unknown: bool = False) -> Callable[[Any], Any]:
    """A function that checks and normalizes a value, or raises `ApiError` naming the field."""
    if is_repeated(field):
        read_item = value_reader({**element(field), "mode": "REQUIRED"}, ignore_unknown)
        convert: Callable[[Any], Any] = lambda items: [read_item(i) for i in _list(items)]  # noqa: E731
    elif field["type"] == "RECORD":
        convert = record_reader(field["fields"], ignore_unknown)
    else:
        convert = _READERS.get(field["type"], _string)
    required = field.get("mode") == "REQUIRED"

    def read(value: Any) -> Any:
        if value is None:
            if required:
                raise errors.invalid(f"Missing required field: {field['name']}.")
            return [] if is_repeated(field) else None
        try:
            return convert(value)
        except _BAD_VALUE:
            raise errors.invalid(
                f"Could not convert value {value!r} to {field['type']}. Field: {field['name']}"
            ) from None

    return read


def _list(items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise TypeError(items)
    return items


def record_reader(fields: list[Json], ignore_unknown: bool) -> Callable[[Any], Json]:
    readers = {field["name"]: value_reader(field, ignore_unknown) for field in fields}
    spellings = {name.lower(): name for name in readers}

    def read(record: Any) -> Json:
        if not isinstance(record, dict):
            raise errors.invalid(f"Expected an object, found {record!r}")
        if not record.keys() <= readers.keys():
            record = {spellings.get(key.lower(), key): value for key, value in record.items()}
            if (unknown := record.keys() - readers.keys()) and not ignore_unknown:
                raise errors.invalid(f"No such field: {min(unknown)}.")
        return {name: read_value(record.get(name)) for name, read_value in readers.items()}

    return read


def read_file(content: bytes, load: Json, fields: list[Json]) -> tuple[list[Json], list[Json], int]:
    """The fields (detected if need be), the good rows, and the number of bad ones."""
    text = (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode("utf-8-sig")
    source_format = load.get("sourceFormat", "CSV")
    lines: list[Any]
    if source_format == "NEWLINE_DELIMITED_JSON":
        lines = [line for line in text.split("\n") if line.strip()]
        parse: Callable[[Any], Any] = json.loads
        if not fields and load.get("autodetect"):
            fields = _detect([json.loads(line) for line in lines[:500]])
    elif source_format == "CSV":
        reader = csv.reader(io.StringIO(text), delimiter=load.get("fieldDelimiter", ","))
        lines = [cells for cells in reader if cells][int(load.get("skipLeadingRows", 0)) :]
        parse = lambda cells: _csv_record(cells, fields, load.get("nullMarker", ""))  # noqa: E731
    else:
        raise errors.invalid(f"The sandbox loads JSON and CSV, not {source_format}.")
    if not fields:
        raise errors.invalid("No schema specified on job or table.")
    read = record_reader(fields, bool(load.get("ignoreUnknownValues")))
    rows, bad = [], 0
    for line in lines:
        try:
            rows.append(read(parse(line)))
        except (errors.ApiError, ValueError) as error:
            bad += 1
            if bad > int(load.get("maxBadRecords", 0)):
                where = _BAD_ROW[source_format].format(
                    max(text.find(line if isinstance(line, str) else line[0]), 0)
                )
                raise errors.invalid(
                    f"Error while reading data, error message: {where}{error}"
                ) from None
    return fields, rows, bad


def _csv_record(cells: list[str], fields: list[Json], null_marker: str) -> Json:
    if len(cells) != len(fields):
        raise ValueError(f"Expected {len(fields)} columns, found {len(cells)}")
    return {
        field["name"]: json.loads(cell) if field["type"] == "JSON" else cell
        for field, cell in zip(fields, cells, strict=True)
        if cell != null_marker
    }


def _detect(records: list[Json]) -> list[Json]:
    fields = []
    for name in dict.fromkeys(key for record in records for key in record):
        values = [record[name] for record in records if record.get(name) is not None]
        field: Json = {"name": name, "type": "STRING", "mode": "NULLABLE"}
        if values and all(isinstance(value, list) for value in values):
            field["mode"], values = "REPEATED", [item for items in values for item in items]
        kinds = {type(value) for value in values}
        if kinds == {dict}:
            field.update(type="RECORD", fields=_detect(values))
        elif kinds == {bool}:
            field["type"] = "BOOLEAN"
        elif kinds and kinds <= {int, float}:
            field["type"] = "FLOAT" if float in kinds else "INTEGER"
        fields.append(field)
    return fields
