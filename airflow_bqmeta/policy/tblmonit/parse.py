"""Reads a tblmonit file, exact or of patterns. Keys match in any letter case."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from airflow_bqmeta.model.errors import InputError, suggest
from airflow_bqmeta.model.names import DATASET_ID
from airflow_bqmeta.policy.regexes import Regex
from airflow_bqmeta.policy.tblmonit.model import (
    SHARDS,
    Dataset,
    TableList,
    TablePattern,
    Thresholds,
)
from airflow_bqmeta.policy.values import parse_clock, parse_duration, parse_project

T = TypeVar("T")

MAX_BYTES = 5_000_000
MAX_DEPTH = 20
MAX_ENTRIES = 50_000
MAX_REGEXES = 1_000

_LIMITS = ("DateForShards", "TimeThreshold", "DurationThreshold")
_KEYS = {
    "": ("Project", "FlexProject"),
    "Project": ("ID", "Name", "Dataset"),
    "FlexProject": ("ID", "Name", "FlexDataset", "Dataset"),
    "Dataset": ("ID", "TableConfig"),
    "FlexDataset": ("ID", "FlexTableConfig", "TableConfig"),
    "TableConfig": ("Table", "FlexTable", *_LIMITS),
    "FlexTableConfig": ("Table", "FlexTable", *_LIMITS),
}
_SPELLINGS = {key.lower(): key for keys in _KEYS.values() for key in keys}
_HEADER = re.compile(r"^[ \t]*+\[\[[A-Za-z. \t]++\]\]", re.MULTILINE)
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^\\]|\\.?)*?(?:"{3,5}|\Z)|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''.*?(?:'{3,5}|\Z)|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_TABLE_ID = re.compile(r"[^\x00-\x1f\x7f.*?\[\]\\/`^$|]{1,1024}")


def parse_table_list(content: bytes, filename: str) -> TableList:
    root = _Section("", _load(content, filename), filename)
    projects = [*root.sections("Project"), *root.sections("FlexProject")]
    sections = [
        (project.value(project.first_of("ID", "Name"), parse_project), dataset)
        for project in projects
        for kind in ("FlexDataset", "Dataset")
        for dataset in project.sections(kind)
    ]
    exact, patterns = (
        sum(len(dataset.items(kind)) for _, dataset in sections)
        for kind in ("TableConfig", "FlexTableConfig")
    )
    misplaced = [own for _, dataset in sections for own in _misplaced_patterns(dataset)]
    regexes = patterns + len(misplaced) + sum(d.kind == "FlexDataset" for _, d in sections)
    if exact + len(sections) > MAX_ENTRIES or regexes > MAX_REGEXES:
        raise InputError(
            f"{filename}: a file may hold {MAX_ENTRIES:,} entries and {MAX_REGEXES:,} regexes "
            "at most. Use wider patterns, or split it."
        )
    if not exact + patterns:
        raise InputError(
            f"{filename}: it lists no table. Add a [[Project]] with a [[Project.Dataset]] "
            "and a [[Project.Dataset.TableConfig]]."
        )
    warnings = tuple(
        f"{own.place}: FlexTable is read as a pattern, though tblmonit ignores it here. "
        "To say so plainly, use a FlexDataset and a FlexTableConfig."
        for own in misplaced
    )
    return TableList(filename, tuple(d for pair in sections for d in _datasets(*pair)), warnings)


def _load(content: bytes, filename: str) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError(f"{filename}: a file may be {MAX_BYTES:,} bytes at most. Use patterns.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{filename}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None
    if _is_too_deep(_STRING_OR_COMMENT.sub("", text)):
        raise InputError(f"{filename}: a file may nest {MAX_DEPTH} deep; tblmonit's need only 3.")
    try:
        # To TOML, [[project.dataset]] would not belong to the [[Project]] above it.
        return tomllib.loads(_HEADER.sub(_respell, text))
    except ValueError as error:
        # The line is quoted, since what is wrong with it may be invisible, like a no-break space.
        at = re.search(r"\(at line (\d+),", str(error))
        shown = repr(text.split("\n")[int(at[1]) - 1].strip(" \r")[:80]) if at else "this"
        raise InputError(
            f"{filename}: {shown} is not valid TOML: {str(error)[:200]}. Write each line like "
            'Key = "value", and a regex with a backslash in single quotes.'
        ) from None


def _is_too_deep(bare: str) -> bool:
    """Measured first, since the TOML parser's work grows with the square of a key's length."""
    depth = 0
    for bracket in re.findall(r"[][{}]", bare):
        depth = max(depth + (1 if bracket in "[{" else -1), 0)
        if depth > MAX_DEPTH:
            return True
    return any(key.count(".") >= MAX_DEPTH for key in re.split(r"[\n=,]", bare))


def _respell(header: re.Match[str]) -> str:
    return re.sub("[A-Za-z]+", lambda word: _SPELLINGS.get(word[0].lower(), word[0]), header[0])


class _Section:
    """One TOML table, which knows where it is."""

    def __init__(self, kind: str, given: dict[str, Any], place: str) -> None:
        self.kind, self.place = kind, place
        self._values: dict[str, Any] = {}
        for written, value in given.items():
            key = _SPELLINGS.get(written.lower())
            if key is None or key not in _KEYS[kind]:
                raise self.error(f"Unknown key {written[:60]!r}. {suggest(written, _KEYS[kind])}")
            if key in self._values:
                raise self.error(f"{key} is given twice, in different letter cases. Keep one.")
            self._values[key] = value

    def error(self, text: str) -> InputError:
        return InputError(f"{self.place}: {text}")

    def first_of(self, *keys: str) -> str:
        return next((key for key in keys if self._values.get(key, "") != ""), keys[0])

    def value(self, key: str, parse: Callable[[Any], T]) -> T:
        if key not in self._values:
            raise self.error(f'{key} is missing. Add a line like {key} = "...".')
        try:
            return parse(self._values[key])
        except InputError as error:
            raise self.error(f"{key}: {error}") from None

    def optional(self, key: str, parse: Callable[[Any], T]) -> T | None:
        return self.value(key, parse) if key in self._values else None

    def items(self, kind: str) -> list[dict[str, Any]]:
        given = self._values.get(kind, [])
        items = given if isinstance(given, list) else [given]
        if not all(isinstance(item, dict) for item in items):
            raise self.error(f"{kind} is a section, not a value. Start it with a [[...]] line.")
        return items

    def sections(self, kind: str) -> Iterator[_Section]:
        for number, item in enumerate(self.items(kind), 1):
            names = (
                v for k, v in item.items() if k.lower() in ("id", "name", "table", "flextable")
            )
            label = next((f" ({str(name)[:100]})" for name in names), "")
            yield _Section(kind, item, f"{self.place}, {kind} {number}{label}")


def _misplaced_patterns(dataset: _Section) -> list[_Section]:
    """tblmonit's own README puts a FlexTable in a TableConfig."""
    return [table for table in dataset.sections("TableConfig") if _is_pattern(table)]


def _is_pattern(table: _Section) -> bool:
    return table.first_of("Table", "FlexTable") == "FlexTable"


def _datasets(project: str, section: _Section) -> Iterator[Dataset]:
    tables = tuple(
        (table.value("Table", _table_id), _limits(table))
        for table in section.sections("TableConfig")
        if not _is_pattern(table)
    )
    patterns = tuple(
        map(_pattern, (*section.sections("FlexTableConfig"), *_misplaced_patterns(section)))
    )
    if section.kind == "FlexDataset":
        regex = section.optional("ID", _regex) or _regex("*")
        yield Dataset(project, regex.text, tables, regex, patterns)
        return
    name = section.value("ID", _dataset_id)
    if tables or not patterns:
        yield Dataset(project, name, tables)
    if patterns:
        yield Dataset(project, f"^{name}$", (), Regex(f"^{name}$"), patterns)


def _pattern(section: _Section) -> TablePattern:
    limits = _limits(section)
    if limits.by is None and limits.max_age is None:
        raise section.error('It needs a threshold. Add a line like DurationThreshold = "24h".')
    regex = section.optional(section.first_of("Table", "FlexTable"), _regex)
    return TablePattern(regex or _regex("*"), limits)


def _limits(section: _Section) -> Thresholds:
    return Thresholds(
        section.optional("DateForShards", _date_for_shards) or "",
        section.optional("TimeThreshold", lambda value: parse_clock(str(value))),
        section.optional("DurationThreshold", parse_duration),
    )


def _date_for_shards(value: Any) -> str:
    word = str(value).strip().upper()
    if word and word not in SHARDS:
        hint = "Did you mean 'ONE_DAY_AGO'?" if word == "YESTERDAY" else suggest(word, SHARDS)
        raise InputError(f"{value!r} is not allowed. {hint}")
    return word


def _regex(value: Any) -> Regex:
    if not isinstance(value, str):
        raise InputError(f"{value!r} is not a regex. Write it in quotes, like '^orders'.")
    try:
        return Regex(".*" if value in ("*", "") else value)
    except InputError as error:
        raise InputError(f"{error} Write .* for any text, and \\ before a literal sign.") from None


def _dataset_id(value: Any) -> str:
    if not isinstance(value, str) or not DATASET_ID.fullmatch(value):
        raise InputError(f"{value!r} is not a dataset id. A regex belongs in a FlexDataset.")
    return value


def _table_id(value: Any) -> str:
    if not isinstance(value, str) or not _TABLE_ID.fullmatch(value):
        raise InputError(
            f"{value!r} is not a table id. Give shards by their prefix, with DateForShards; "
            "a regex belongs in a FlexTableConfig."
        )
    return value
