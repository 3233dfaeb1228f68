"""What the sandbox knows of datasets and tables, its clock, and the caller's rights."""

from __future__ import annotations

import itertools
import re
import time
import unicodedata
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from airflow_bqmeta._sandbox import errors
from airflow_bqmeta._sandbox.columns import normalize_fields
from airflow_bqmeta._sandbox.server import Json

ID_FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}
RIGHTS = frozenset(
    f"bigquery.{kind}.{verb}"
    for kind, verbs in {
        "datasets": "create delete get update",
        "tables": "create delete get getData list update updateData",
        "jobs": "create get list listAll",
    }.items()
    for verb in verbs.split()
)
TABLE_TYPES = ("TABLE", "VIEW", "EXTERNAL", "MATERIALIZED_VIEW", "SNAPSHOT")
_NUMBERS = ("numRows", "numBytes", "creationTime", "lastModifiedTime", "expirationTime")
_serials = itertools.count(1)


def qualified(project: str, *names: str) -> str:
    """Spell a name as BigQuery's ids and messages do: `project:dataset.table`."""
    return f"{project}:{'.'.join(names)}"


def same_location(one: str, other: str) -> bool:
    return one.lower() == other.lower()


def merge_patch(target: Json, patch: Json) -> None:
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge_patch(target.setdefault(key, {}), value)
        else:
            target[key] = value


@dataclass(slots=True, eq=False)
class Table:
    dataset: StoredDataset
    name: str
    resource: Json
    version: int = 0
    storage: str | None = None  # its DuckDB table, made when rows are first read or written
    stored_rows: int = 0
    stored_bytes: int = 0
    partitions: list[Json] | None = None  # as a scene arranged them
    partition_times: dict[str, tuple[object, int]] = field(default_factory=dict)  # with a digest
    written: int = 0  # when its data last changed; an edit moves only `lastModifiedTime`

    @property
    def id(self) -> str:
        return qualified(self.dataset.project, self.dataset.name, self.name)

    @property
    def reference(self) -> Json:
        return {**self.dataset.reference, "tableId": self.name}

    @property
    def fields(self) -> list[Json]:
        fields: list[Json] = self.resource.get("schema", {}).get("fields", [])
        return fields

    def update(self, patch: Json, now: int) -> None:
        patch = {"lastModifiedTime": now, **patch}
        if patch.get("type", "TABLE") not in TABLE_TYPES:
            raise errors.invalid(f"Table type {patch['type']} is not one of {TABLE_TYPES}")
        for key in _NUMBERS:
            if patch.get(key) is not None:
                patch[key] = str(int(patch[key]))
        if patch.get("schema"):
            patch["schema"] = {"fields": normalize_fields(patch["schema"].get("fields", []))}
        merge_patch(self.resource, patch)
        if "numRows" in patch or not self.written:
            self.written = int(self.resource["lastModifiedTime"])
        self.version = next(_serials)

    def expire_partitions(self, now: int) -> None:
        """Drop the expired partitions, counting each one's lifetime from its end.

        This covers only partitions that a scene set, or that are by ingestion time.
        """
        partitioning = self.resource.get("timePartitioning", {})
        if not (self.partitions and (lifetime := int(partitioning.get("expirationMs") or 0))):
            return
        limit = datetime.fromtimestamp((now - lifetime) / 1000, UTC)
        oldest = f"{limit:{ID_FORMATS[partitioning.get('type', 'DAY')]}}"
        for part in [p for p in self.partitions if p["id"].isdigit() and p["id"] < oldest]:
            self.partitions.remove(part)
            self.subtract(part)

    def subtract(self, partition: Json) -> None:
        for key, own in (("numRows", "rows"), ("numBytes", "size")):
            self.resource[key] = str(int(self.resource[key]) - partition[own])

    def record_write(self, rows: int, size: int, now: int) -> None:
        """Move the counts by what a write added or removed."""
        self.stored_rows += rows
        self.stored_bytes += size
        rows += int(self.resource["numRows"])
        size += int(self.resource["numBytes"])
        self.update({"numRows": rows, "numBytes": size}, now)


@dataclass(slots=True, eq=False)
class StoredDataset:
    project: str
    name: str
    resource: Json
    tables: dict[str, Table] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return qualified(self.project, self.name)

    @property
    def reference(self) -> Json:
        return {"projectId": self.project, "datasetId": self.name}

    @property
    def location(self) -> str:
        return str(self.resource["location"])


@dataclass(frozen=True)
class ProjectSettings:
    time_zone: str = "UTC"
    needs_key_in: tuple[str, ...] = ()
    reserved_in: tuple[str, ...] = ()


class Store:
    def __init__(self) -> None:
        self.projects: dict[str, ProjectSettings] = {}
        self.datasets: dict[tuple[str, str], StoredDataset] = {}
        self.grants: dict[tuple[str, str | None, str], bool] = {}
        self.jobs: dict[tuple[str, str, str], Any] = {}  # by project, location and id
        self.unreachable: set[str] = set()
        self.clock: int | None = None
        self.page_size: int | None = None
        self.max_union: int | None = None
        self.time_travel = False
        self.past: dict[str, list[Table]] = {}  # by id, while `time_travel` is on
        self.deleted: list[StoredDataset] = []

    def now(self) -> int:
        return time.time_ns() // 1_000_000 if self.clock is None else self.clock

    def may(self, right: str, project: str, dataset: str | None = None) -> bool:
        right = f"bigquery.{right}"
        on_project = self.grants.get((project, None, right), True)
        return self.grants.get((project, dataset, right), on_project)

    def grant(self, project: str, dataset: str | None, right: str | None, allowed: bool) -> None:
        if right is not None and right not in RIGHTS:
            raise ValueError(f"Unknown right {right!r}; use one of {', '.join(sorted(RIGHTS))}")
        for name in RIGHTS if right is None else [right]:
            self.grants[project, dataset, name] = allowed

    def require(self, right: str, project: str, *names: str) -> None:
        is_withheld = not self.grants.get((project, ".".join(names), f"bigquery.{right}"), True)
        if self.may(right, project, *names[:1]) and not is_withheld:
            return
        if not names:
            raise errors.denied(
                f"Project {project}: User does not have bigquery.{right} permission "
                f"in project {project}."
            )
        kind, name = "table" if names[1:] else "dataset", qualified(project, *names)
        raise errors.denied(
            f"{kind.title()} {name}: Permission bigquery.{right} denied on {kind} {name} "
            "(or it may not exist)."
        )

    def reachable(self, location: str) -> bool:
        return not any(same_location(location, other) for other in self.unreachable)

    def dataset(self, project: str, name: str) -> StoredDataset:
        dataset = self.datasets.get((project, name))
        if dataset is None:
            raise errors.not_found(f"Dataset {qualified(project, name)}")
        if not self.reachable(dataset.location):
            raise errors.ApiError(503, "backendError", f"{dataset.location} is unavailable.")
        return dataset

    def _alive(self, table: Table) -> bool:
        # Tables expire only if the clock was set, as scenes of past weeks use the real clock.
        if self.clock is not None:
            table.expire_partitions(self.clock)
        expiry = table.resource.get("expirationTime")
        return self.clock is None or expiry is None or int(expiry) > self.clock

    def tables(self, dataset: StoredDataset) -> list[Table]:
        return [table for _, table in sorted(dataset.tables.items()) if self._alive(table)]

    def find(self, dataset: StoredDataset, name: str) -> Table | None:
        table = dataset.tables.get(name)
        return table if table and self._alive(table) else None

    def table(self, project: str, dataset: str, name: str) -> Table:
        table = self.find(self.dataset(project, dataset), name)
        if table is None:
            raise errors.not_found(f"Table {qualified(project, dataset, name)}")
        return table

    def add_dataset(self, project: str, name: str, resource: Json) -> StoredDataset:
        if not re.fullmatch(r"\w{1,1024}", name, re.ASCII):
            raise errors.invalid(
                f'Invalid dataset ID "{name}". Dataset IDs must be alphanumeric (plus '
                "underscores) and must be at most 1024 characters long."
            )
        if (project, name) in self.datasets:
            raise errors.duplicate(f"Dataset {qualified(project, name)}")
        now = str(self.now())
        stored = {"location": "US", "type": "DEFAULT", "creationTime": now, "lastModifiedTime": now}
        merge_patch(stored, resource)
        self.datasets[project, name] = StoredDataset(project, name, stored)
        return self.datasets[project, name]

    def new_table(self, dataset: StoredDataset, name: str, resource: Json) -> Table:
        """Build a table. It exists once the caller has put it in `dataset.tables`."""
        if not _is_table_name(name):
            raise errors.invalid(f'Invalid table ID "{name}".')
        created = int(resource.get("lastModifiedTime") or self.now())
        base: Json = {"type": "TABLE", "numRows": "0", "numBytes": "0"}
        base["creationTime"] = str(created)
        partition_lifetime = dataset.resource.get("defaultPartitionExpirationMs")
        if partition_lifetime and resource.get("timePartitioning"):
            base["timePartitioning"] = {"expirationMs": str(partition_lifetime)}
        elif lifetime := dataset.resource.get("defaultTableExpirationMs"):
            base["expirationTime"] = str(created + int(lifetime))
        table = Table(dataset, name, base)
        table.update(resource, self.now())
        return table


def _is_table_name(name: str) -> bool:
    return 0 < len(name.encode()) <= 1024 and (
        name.isidentifier()
        or all(re.match("[LMN]|P[cd]|Zs", unicodedata.category(letter)) for letter in name)
    )


def page(size_cap: int | None, params: Json, default_size: int) -> slice:
    """The part of a listing that a request's `pageToken` and `maxResults` ask for."""
    token = str(params.get("pageToken") or params.get("startIndex") or 0)
    if not token.isdecimal():
        raise errors.invalid(f"Invalid page token: {token}")
    size = int(params.get("maxResults", default_size))
    return slice(int(token), int(token) + min(size, size_cap or size))


def listing(kind: str, key: str, items: list[Json], part: slice, total: int) -> Json:
    """A page of a listing. As in BigQuery, an empty one has no list at all."""
    reply: Json = {"kind": f"bigquery#{kind}", "etag": str(next(_serials))}
    if items:
        reply[key] = items
    if part.stop < total:
        reply["nextPageToken"] = str(part.stop)
    return reply
