"""Turns a tblmonit file into a policy, and says where the two differ in meaning."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from datetime import time
from typing import Any

import yaml

from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.policy import Listing, Policy
from airflow_bqmeta.policy.tblmonit.differences import differences
from airflow_bqmeta.policy.tblmonit.expand import go_duration
from airflow_bqmeta.policy.tblmonit.model import SHARDS, Dataset, TableList, Thresholds
from airflow_bqmeta.policy.tblmonit.regexes import pattern_for_name, pattern_for_regex

_Keys = dict[str, str | None]


def policy_of(tables: TableList, timezone: str | None = None) -> Policy:
    """As a `config`, a tblmonit file leaves alone the datasets and tables that it does not list."""
    source = policy_source(tables, timezone)
    datasets = dict.fromkeys((d.project, d.id if d.regex else f"^{d.id}$") for d in tables.datasets)
    listing = Listing(list(datasets), len(source["rules"]))
    return read_policy(source, lambda path: tables.filename, listing)


def to_yaml(tables: TableList, timezone: str) -> str:
    source = policy_source(tables, timezone)
    read_policy(source, lambda path: tables.filename)  # never print one that we would refuse
    notes = [
        textwrap.fill(
            note, 100, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False
        )
        for note in differences(tables)
    ]
    body = yaml.safe_dump(source, sort_keys=False, allow_unicode=True, width=1_000)
    return "\n".join(["# Converted from tblmonit. Where this policy differs:", *notes, body])


def policy_source(tables: TableList, timezone: str | None) -> dict[str, Any]:
    """Patterns come first, then shards, then plain tables, since a later rule overrides."""
    named = _named(tables)
    shards = [(pattern, keys) for pattern, keys in named if "shard" in keys]
    plain = [(pattern, keys) for pattern, keys in named if "shard" not in keys]
    rules = [rule for group in (list(_wide(tables)), shards, plain) for rule in _folded(group)]
    return {"projects": tables.projects, "timezone": timezone or "UTC", "rules": rules}


def _wide(tables: TableList) -> Iterator[tuple[str, _Keys]]:
    for dataset in (dataset for dataset in tables.datasets if dataset.regex):
        for regex, limits in dataset.patterns:
            if limits.date_for_shards and limits.by is None:
                # Its shards are due from midnight on, but its plain tables have no deadline.
                yield pattern_for_regex(dataset, regex.text), _keys(Thresholds("", *limits[1:]))
                yield pattern_for_regex(dataset, regex.text, only_families=True), _keys(limits)
            else:
                yield pattern_for_regex(dataset, regex.text), _keys(limits)
        for name, limits in dataset.tables:
            is_prefix = bool(limits.date_for_shards)
            yield pattern_for_name(dataset, name, is_prefix=is_prefix), _keys(limits)


def _named(tables: TableList) -> list[tuple[str, _Keys]]:
    """Each table that is named in full, held to the strictest of all that is said of it."""
    flexible = [dataset for dataset in tables.datasets if dataset.regex]
    said: dict[tuple[Dataset, str, bool], list[Thresholds]] = defaultdict(list)
    prefixes: dict[Dataset, set[str]] = defaultdict(set)
    for dataset in (dataset for dataset in tables.datasets if not dataset.regex):
        place = Dataset(dataset.project, dataset.id, ())
        for name, limits in dataset.tables:
            said[place, name, bool(limits.date_for_shards)].append(limits)
            prefixes[place].update([name] if limits.date_for_shards else ())
    wider = {place: [d for d in flexible if d.takes(place.project, place.id)] for place in prefixes}
    named = []
    for (place, name, is_prefix), own in said.items():
        if is_prefix:
            keys = _keys(
                _strictest([it for it in own if it.date_for_shards == own[-1].date_for_shards])
            )
        else:
            keys = _keys(_strictest([*own, *_limits_on(name, wider[place])]))
            if keys and any(name[:end] in prefixes[place] for end in range(len(name) + 1)):
                keys = {"by": None, "max_age": None} | keys  # the shards' rule takes it in too
        named.append((pattern_for_name(place, name, is_prefix=is_prefix), keys))
    return named


def _limits_on(table: str, datasets: list[Dataset]) -> Iterator[Thresholds]:
    for dataset in datasets:
        yield from (p.limits for p in dataset.patterns if p.regex.matches(table, whole=False))
        yield from (it for name, it in dataset.tables if name == table and not it.date_for_shards)


def _strictest(said: list[Thresholds]) -> Thresholds:
    shard = said[0].date_for_shards
    clocks = [limits.by or time() for limits in said if shard or limits.by is not None]
    ages = [limits.max_age for limits in said if limits.max_age]
    return Thresholds(shard, min(clocks, default=None), min(ages, default=None))


def _keys(limits: Thresholds) -> _Keys:
    keys: _Keys = {}
    if limits.by is not None or limits.date_for_shards:
        keys["by"] = (limits.by or time()).isoformat().removesuffix(":00")
    if limits.max_age:
        keys["max_age"] = re.sub(r"(?<=[hm])(0m|0s)+", "", go_duration(limits.max_age))
    if limits.date_for_shards:
        keys["shard"] = SHARDS[limits.date_for_shards]
    return keys


def _folded(patterns: list[tuple[str, _Keys]]) -> Iterator[dict[str, Any]]:
    alike: dict[tuple[tuple[str, str | None], ...], dict[str, None]] = defaultdict(dict)
    for pattern, keys in patterns:
        alike[tuple(keys.items())][pattern] = None
    # A table with no threshold need only exist, unless another rule says more.
    for items, names in sorted(alike.items(), key=lambda rule: bool(rule[0])):
        tables = list(names) if len(names) > 1 else next(iter(names))
        yield {"tables": tables, "freshness": dict(items) or "off"}
