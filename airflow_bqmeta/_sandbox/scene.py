"""Arranges datasets, tables and jobs in a running sandbox, in this process or another."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from airflow_bqmeta._sandbox.server import Json

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BYTES_PER_ROW = 100

Schema = Mapping[str, str] | Sequence[Any]
Partitions = Mapping[str, int] | Sequence[Mapping[str, Any]]


class SceneError(Exception):
    """The sandbox refused what was asked."""


class Scene:
    """Nothing done here is counted, delayed, denied or hit by an injected fault."""

    def __init__(self, url: str) -> None:
        self.url = url

    def dataset(self, name: str, location: str = "US", **resource: Any) -> None:
        """`resource` has more fields of a new one, such as `type="LINKED"`."""
        self.control("dataset", name=name, location=location, **resource)

    def table(self, name: str, *facts: Any, **named: Any) -> None:
        """Make or update a table, and its dataset if missing. Arguments: `_table_resource`."""
        self.control("tables", tables=[_table_resource(name, *facts, **named)])

    def tables(self, tables: Iterable[Mapping[str, Any]]) -> None:
        """Do `table(**arguments)` for each, in one request."""
        self.control("tables", tables=[_table_resource(**arguments) for arguments in tables])

    def edit(self, name: str, at: datetime) -> None:
        """Edit a table's description, which moves its modified time and writes no data."""
        edited = {"name": name, "description": f"Edited {at}", "lastModifiedTime": _ms_text(at)}
        self.control("tables", tables=[edited])

    def drop(self, name: str) -> None:
        self.control("drop", name=name)

    def job(self, resource: Json) -> Json:
        """Store a job as it is; by default it is `DONE`, and has a new id."""
        stored: Json = self.control("job", resource=resource)
        return stored

    def query(self, sql: str) -> list[Json]:
        result = self.control("query", sql=sql)
        return [_record(result["fields"], row) for row in result["rows"]]

    def set_clock(self, now: datetime | None) -> None:
        self.control("clock", ms=None if now is None else epoch_ms(now))

    def request_count(self) -> int:
        return int(self.control("stats")["requests"])

    def control(self, route: str, /, **arguments: Any) -> Any:
        """Call any `/_sandbox/` route, as in `control("inject", kind=503, times=2)`."""
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=600)
        try:
            connection.request("POST", f"/_sandbox/{route}", json.dumps(arguments).encode())
            response = connection.getresponse()
            content = response.read().decode()
        finally:
            connection.close()
        if response.status != 200:
            raise SceneError(content)
        return json.loads(content)


def epoch_ms(moment: datetime) -> int:
    if moment.tzinfo is None:
        raise ValueError(f"{moment} has no time zone; give the sandbox aware datetimes")
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def _ms_text(moment: datetime | None) -> str | None:
    return None if moment is None else str(epoch_ms(moment))


def _table_resource(
    name: str,
    rows: int = 0,
    modified: datetime | None = None,
    created: datetime | None = None,
    size: int | None = None,
    type: str = "TABLE",
    expires: datetime | None = None,
    streaming_rows: int | None = None,
    streaming_oldest: datetime | None = None,
    schema: Schema | None = None,
    partitions: Partitions | None = None,
    location: str = "US",
    partitioning: Json | None = None,
    sql: str | None = None,
    refreshed: datetime | None = None,
    refresh_error: str | None = None,
    max_staleness: str | None = None,
    **more: Any,
) -> Json:
    """What a scene can say of `project.dataset.table`.

    :param modified: By default, the sandbox's clock.
    :param created: By default what it was, or `modified` for a new table.
    :param size: By default 100 bytes a row.
    :param schema: `{"id": "INT64"}`, or fields as the API spells them. By default what it was.
    :param partitions: `{"20260601": rows}`, or dicts of `id`, `rows`, `modified` and `size`.
    :param partitioning: `timePartitioning`. By default by day of ingestion, or what it was.
    :param sql: Makes it a view. The SQL is stored, and neither run nor checked.
    :param refreshed, refresh_error: Make that view a materialized one.
    :param max_staleness: An interval as the API spells it, such as "0-0 0 4:0:0".
    :param location: Of the dataset, if that has to be made.
    :param more: Other fields, as the API spells them, such as `biglakeConfiguration`.
    """
    resource: Json = {
        "name": name,
        "location": location,
        "type": type,
        "numRows": str(rows),
        "numBytes": str(rows * _BYTES_PER_ROW if size is None else size),
        "expirationTime": _ms_text(expires),
        "streamingBuffer": None,
        **more,
    }
    if modified:
        resource["lastModifiedTime"] = _ms_text(modified)
    if created:
        resource["creationTime"] = _ms_text(created)
    if streaming_rows is not None or streaming_oldest:
        resource["streamingBuffer"] = {
            "estimatedRows": str(streaming_rows or 0),
            "estimatedBytes": str((streaming_rows or 0) * _BYTES_PER_ROW),
            "oldestEntryTime": _ms_text(streaming_oldest),
        }
    if partitioning:
        resource["timePartitioning"] = partitioning
    if sql is not None:
        resource |= _view(sql, refreshed, refresh_error) | {"maxStaleness": max_staleness}
    if schema is not None:
        resource["schema"] = {"fields": _fields(schema)}
    if isinstance(partitions, Mapping):
        partitions = [{"id": key, "rows": count} for key, count in partitions.items()]
    if partitions is not None:
        resource["partitions"] = [_partition(**partition) for partition in partitions]
    return resource


def _view(sql: str, refreshed: datetime | None, error: str | None) -> Json:
    if refreshed is None:
        return {"type": "VIEW", "view": {"query": sql, "useLegacySql": False}}
    failure = {"reason": "invalidQuery", "message": error} if error else None
    status = {"refreshWatermark": refreshed.isoformat(), "lastRefreshStatus": failure}
    return {
        "type": "MATERIALIZED_VIEW",
        "materializedView": {"query": sql, "lastRefreshTime": _ms_text(refreshed)},
        "materializedViewStatus": status,
    }


def _fields(schema: Schema) -> list[Json]:
    columns = schema.items() if isinstance(schema, Mapping) else schema
    return [
        column
        if isinstance(column, dict)
        else dict(zip(("name", "type", "mode"), column, strict=False))
        for column in columns
    ]


def _partition(
    id: str, rows: int = 0, modified: datetime | None = None, size: int | None = None
) -> Json:
    size = rows * _BYTES_PER_ROW if size is None else size
    return {"id": id, "rows": rows, "size": size, "modified": modified and epoch_ms(modified)}


_READERS: dict[str, Any] = {
    "INTEGER": int,
    "FLOAT": float,
    "BOOLEAN": lambda text: text == "true",
    "TIMESTAMP": lambda text: _EPOCH + timedelta(microseconds=int(text)),
    "DATE": date.fromisoformat,
    "DATETIME": datetime.fromisoformat,
    "JSON": json.loads,
}


def _record(fields: list[Json], row: Json) -> Json:
    pairs = zip(fields, row["f"], strict=True)
    return {field["name"]: _value(field, cell["v"]) for field, cell in pairs}


def _value(field: Json, value: Any) -> Any:
    if isinstance(value, list):
        return [_value(field, item["v"]) for item in value]
    if isinstance(value, dict):
        return _record(field["fields"], value)
    return None if value is None else _READERS.get(field["type"], str)(value)
