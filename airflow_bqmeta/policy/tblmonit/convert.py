"""Turns a tblmonit file into a policy, and says where the two differ in meaning."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import time
from typing import Any

import yaml

from airflow_bqmeta.model.wording import listed
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.policy import Listing, Policy
from airflow_bqmeta.policy.tblmonit.expand import go_duration
from airflow_bqmeta.policy.tblmonit.model import SHARDS, Dataset, TableList, Thresholds
from airflow_bqmeta.policy.tblmonit.regexes import as_glob, pattern_for_name, pattern_for_regex

_Keys = dict[str, str | None]

_EXAMPLES = 3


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


def differences(tables: TableList) -> Iterator[str]:
    """A sentence for each difference that this file runs into, with the entries that do."""
    yield (
        "Every other table of these projects gets the learned checks, and the listed ones get "
        "growth and presence too. Use `exclude`, or turn a check `off`, to watch only the list."
    )
    for text, names in _cases(tables):
        if found := list(dict.fromkeys(names)):
            shown = listed(found, most=_EXAMPLES)
            yield f"{text} ({''.join(filter(str.isprintable, shown))})."


def _cases(tables: TableList) -> Iterator[tuple[str, Iterable[str]]]:
    exact = [
        (d, f"{d.id.strip('^$')}.{name}", it) for d in tables.datasets for name, it in d.tables
    ]
    regexes = [(d, f"'{r.text}' in '{d.id}'", it) for d in tables.datasets for r, it in d.patterns]
    both = exact + regexes
    yield (
        "`by` remembers a miss: it fails past midnight until the table is written, where "
        "tblmonit passes until that day's TimeThreshold",
        (name for _, name, it in both if it.by is not None),
    )
    yield (
        "A table that is named in full and missing fails `presence`, even before its deadline",
        (name for _, name, it in exact if it.by is not None and not it.date_for_shards),
    )
    yield (
        "While the day's shard is not due, or is missing, `max_age` looks at the newest shard",
        (name for _, name, it in both if it.date_for_shards and it.max_age),
    )
    yield (
        "`prefix_*` also takes in plain tables whose names start with that prefix",
        (name for _, name, it in exact if it.date_for_shards and not name[-1].isalnum()),
    )
    yield (
        "A prefix that ends in a digit makes no family here, so these shards are NOT checked",
        (name for _, name, it in exact if it.date_for_shards and name[-1].isdigit()),
    )
    yield (
        "These fail for never having existed only in tblmonit; here a pattern that matches no "
        "table is a warning",
        (name for dataset, name, it in exact if not _is_named_in_full(dataset, name, it)),
    )
    yield (
        "Shards under a pattern with no DateForShards are judged by the newest one, where "
        "tblmonit looks for the bare prefix",
        (name for _, name, it in regexes if not it.date_for_shards),
    )
    yield (
        "A regex that picks shards by their date takes in their family while it picks the newest",
        (r.text for d in tables.datasets for r, _ in d.patterns if _names_digits(r.text)),
    )
    yield (
        "Where two patterns give a table the same key, the later rule wins; tblmonit applies both",
        _overlaps(tables),
    )
    yield (
        "A family has one `shard`, so only the last DateForShards given for it is kept",
        _twice_dated(exact),
    )


def _names_digits(regex: str) -> bool:
    """Beyond the usual spellings of any date, which are rewritten."""
    rest = re.sub(r"(?:20)?(?:\\d|\[0-9\])(?:\{[68]\}|\+)", "", regex)
    return re.search(r"\\d|\d", rest) is not None


def _is_named_in_full(dataset: Dataset, name: str, limits: Thresholds) -> bool:
    one_dataset = not dataset.regex or "*" not in (as_glob(dataset.id) or "*")
    return one_dataset and not (limits.date_for_shards and name[-1].isalnum())


def _overlaps(tables: TableList) -> Iterator[str]:
    """The projects in which a pattern may meet a table that has other limits too."""
    by_project: dict[str, set[Thresholds]] = defaultdict(set)
    for dataset in tables.datasets:
        named = (it for _, it in dataset.tables if dataset.regex or it.date_for_shards)
        by_project[dataset.project].update(named, (it for _, it in dataset.patterns))
    flexible = dict.fromkeys(dataset.project for dataset in tables.datasets if dataset.regex)
    return (project for project in flexible if len(by_project[project]) > 1)


def _twice_dated(exact: list[tuple[Dataset, str, Thresholds]]) -> Iterator[str]:
    first: dict[tuple[str, str], str] = {}
    for dataset, name, (shard, *_) in exact:
        if shard and first.setdefault((dataset.project, name), shard) != shard:
            yield name
