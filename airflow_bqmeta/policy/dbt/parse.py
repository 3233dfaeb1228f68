"""Reads a manifest of dbt 1.8 or later. It keeps disabled nodes apart, so they are never seen."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import DATASET_ID, PROJECT_ID, TableRef
from airflow_bqmeta.policy.dbt.model import Exposure, Manifest
from airflow_bqmeta.policy.values import LONGEST_OWNER

MAX_BYTES = 200_000_000

_MINUTES = {"second": 1 / 60, "minute": 1, "hour": 60, "day": 1440}
_LONGEST_MINUTES = 3650 * 1440
_TABLE_KINDS = ("source", "model", "seed", "snapshot")
_REWRITE = "Run `dbt parse`, and give the path of the target/manifest.json that it writes."


class _Threshold(BaseModel):
    count: int | None = None
    period: Literal["second", "minute", "hour", "day"] | None = None

    @property
    def minutes(self) -> int | None:
        if self.count is None or self.period is None:
            return None
        return min(max(round(self.count * _MINUTES[self.period]), 1), _LONGEST_MINUTES)


class _Freshness(BaseModel):
    warn_after: _Threshold | None = None
    error_after: _Threshold | None = None
    filter: str | None = None


class _NodeConfig(BaseModel):
    materialized: str | None = None
    meta: dict[str, Any] | None = None


class _Node(BaseModel):
    """A source, a model, an exposure or a group."""

    resource_type: str = ""
    name: str = ""
    database: str | None = None
    dataset: str | None = Field(default=None, alias="schema")
    identifier: str | None = None
    alias: str | None = None
    config: _NodeConfig | None = None
    depends_on: dict[str, Any] | None = None
    meta: dict[str, Any] | None = None
    source_meta: dict[str, Any] | None = None
    group: str | None = None
    owner: dict[str, Any] | None = None
    freshness: _Freshness | None = None
    loaded_at_field: str | None = None
    loaded_at_query: str | None = None
    label: str | None = None
    url: str | None = None

    @property
    def ref(self) -> TableRef | None:
        """None for a node that makes no table."""
        if self.resource_type not in _TABLE_KINDS or (
            self.config and self.config.materialized == "ephemeral"
        ):
            return None
        names = self.database, self.dataset, self.identifier or self.alias or self.name
        ref = TableRef(*((name or "").strip("`") for name in names))
        is_sound = PROJECT_ID.fullmatch(ref.project) and DATASET_ID.fullmatch(ref.dataset)
        is_name = 0 < len(ref.table) <= 1024 and not set(ref.table.rstrip("*")) & set(".*?[")
        return ref if is_sound and is_name else None

    @property
    def parents(self) -> list[str]:
        parents = (self.depends_on or {}).get("nodes")
        return [str(parent) for parent in parents] if isinstance(parents, list) else []


class _File(BaseModel):
    nodes: dict[str, _Node]
    sources: dict[str, _Node]
    exposures: dict[str, _Node] = {}
    groups: dict[str, _Node] = {}


_NODE_KEYS = [field.alias or name for name, field in _Node.model_fields.items()]


def refuse_oversized(size: int, path: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: a manifest may be {MAX_BYTES // 10**6} MB at most. Give one for each dbt "
            "project, or write the limits as rules."
        )


def parse_manifest(content: bytes, path: str) -> Manifest:
    file, version = _load(content, path)
    nodes = file.sources | file.nodes
    refs = {key: ref for key, node in nodes.items() if (ref := node.ref)}
    groups = {group.name: group.owner or {} for group in file.groups.values()}
    alike: dict[str, list[str]] = defaultdict(list)
    limited, by_column = [], []
    for key, ref in refs.items():
        node, settings = nodes[key], dict[str, Any]()
        if key in file.sources and (limits := _limits(node.freshness)):
            alike[json.dumps({"freshness": limits})].append(str(ref))
            limited.append(ref)
            filtered = node.freshness and node.freshness.filter
            by_column += [ref] if node.loaded_at_field or node.loaded_at_query or filtered else []
        elif key in file.sources and node.freshness is None and version.startswith("1."):
            settings["freshness"] = "off"  # dbt 2 also writes null where nothing was said
        if owner := _owner(node, groups):
            settings["owner"] = owner
        if settings:  # apart from the limit, which a wildcard gives only to its newest table
            alike[json.dumps(settings)].append(str(ref))
    rules = [{"tables": tables, **json.loads(settings)} for settings, tables in alike.items()]
    # One table can be a source twice. A limit then wins over `off`, by coming later.
    rules.sort(key=lambda rule: rule.get("freshness") != "off")
    inputs = {r: _reads(nodes[key], nodes, refs) for key, r in refs.items() if key in file.nodes}
    exposures = [
        Exposure(own.label or own.name, own.url, _reads(own, nodes, refs))
        for own in file.exposures.values()
    ]
    return Manifest(path, rules, inputs, exposures, limited, by_column)


def _load(content: bytes, path: str) -> tuple[_File, str]:
    try:
        whole = json.loads(content, object_hook=_slimmed)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON ({error}). {_REWRITE}") from None
    metadata = whole.get("metadata") if isinstance(whole, dict) else None
    metadata = metadata if isinstance(metadata, dict) else {}
    if "/manifest/" not in str(metadata.get("dbt_schema_version")):
        raise InputError(f"{path}: this is not a dbt manifest. {_REWRITE}")
    if (adapter := str(metadata.get("adapter_type"))) != "bigquery":
        raise InputError(
            f"{path}: this manifest is for {adapter[:60]!r}, not for BigQuery. Run `dbt parse` "
            "with a target of type bigquery, or take `dbt` out of the policy."
        )
    try:
        return _File.model_validate(whole), str(metadata.get("dbt_version"))
    except ValidationError as error:
        first = error.errors()[0]
        place = " > ".join(map(str, first["loc"]))
        raise InputError(f"{path}, {place[:300]}: {first['msg']}. {_REWRITE}") from None


def _slimmed(item: dict[str, Any]) -> dict[str, Any]:
    """Most of a manifest is SQL and descriptions. They are dropped as each node is read."""
    is_node = "unique_id" in item and "resource_type" in item
    return {key: item[key] for key in _NODE_KEYS if key in item} if is_node else item


def _limits(freshness: _Freshness | None) -> dict[str, str]:
    thresholds = (freshness.warn_after, freshness.error_after) if freshness else (None, None)
    warn, error = (threshold.minutes if threshold else None for threshold in thresholds)
    limits = {"warn_after": None if warn and error and warn >= error else warn, "max_age": error}
    return {key: f"{n}m" if n % 60 else f"{n // 60}h" for key, n in limits.items() if n}


def _owner(node: _Node, groups: Mapping[str, Mapping[str, Any]]) -> str | None:
    metas = (node.config and node.config.meta, node.meta, node.source_meta)
    said = [*(meta.get("owner") for meta in metas if meta), groups.get(node.group or "")]
    return next(filter(None, map(_as_text, said)), "")[:LONGEST_OWNER] or None


def _as_text(owner: Any) -> str:
    """dbt takes anything here. People write a name, a list, or `name` and `email`."""
    if isinstance(owner, dict):
        owner = owner.get("name") or owner.get("email")
    names: Iterable[Any] = owner if isinstance(owner, list) else [owner]
    return ", ".join(name.strip() for name in names if isinstance(name, str) and name.strip())


def _reads(node: _Node, nodes: Mapping[str, _Node], refs: Mapping[str, TableRef]) -> list[TableRef]:
    """An ephemeral model makes no table, so it is looked through."""
    seen = dict.fromkeys(node.parents)
    waiting = list(seen)
    while waiting:
        if (key := waiting.pop()) not in refs and key in nodes:
            new = [parent for parent in nodes[key].parents if parent not in seen]
            seen |= dict.fromkeys(new)
            waiting += new
    return [refs[key] for key in seen if key in refs]
