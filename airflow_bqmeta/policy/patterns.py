"""Patterns over table names: `[project.]dataset.table` globs, and `re:` regexes."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef, split_name
from airflow_bqmeta.model.shards import is_family, number_in, stem_of
from airflow_bqmeta.policy.regexes import MAX_PATTERN_LENGTH, Regex, RegexSet

T = TypeVar("T")

FEW = 8  # so many are quicker to try one by one


def exactly(name: str) -> str:
    """The pattern of one table or family. As it is, `events_*` would take in `events_payments`."""
    return name.replace("*", "[*]")


def name_in(pattern: str) -> str:
    """Undoes `exactly`."""
    return pattern.replace("[*]", "*")


def _is_literal(glob: str) -> bool:
    return not ("*" in glob or "?" in glob or "[" in glob)


@lru_cache(1024)
def _matcher(glob: str) -> Callable[[str], object]:
    return glob.__eq__ if _is_literal(glob) else re.compile(fnmatch.translate(glob)).match


class Pattern:
    """Case-sensitive. A regex must match all of `dataset.table` or `project.dataset.table`."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > MAX_PATTERN_LENGTH:
            raise InputError(f"A pattern may have {MAX_PATTERN_LENGTH:,} characters at most.")
        self._regex = Regex(text[3:]) if text.startswith("re:") else None
        project, self.dataset, self.table = (
            (None, "*", "*") if self._regex or text == "*" else split_name(text)
        )
        self.project = project or "*"
        self._project, self._dataset, self._table = map(
            _matcher, (self.project, self.dataset, self.table)
        )
        is_one_name = _is_literal(self.table) and not is_family(self.table)
        self.literal_table = self.table if is_one_name else None

    def __repr__(self) -> str:
        return f"Pattern({self.text!r})"

    @property
    def literal_project(self) -> str | None:
        return self.project if _is_literal(self.project) else None

    @property
    def literal_dataset(self) -> str | None:
        return self.dataset if _is_literal(self.dataset) else None

    @property
    def is_full_name(self) -> bool:
        return self.literal_table is not None and _is_literal(self.dataset)

    @cached_property
    def family(self) -> str | None:
        """The family that this pattern spells out, as `events_*` and `web_YYYYMM` do."""
        stem = self.table.removesuffix("*")
        is_spelled = is_family(self.table) and _is_literal(stem)
        return self.table if is_spelled and (stem == self.table or not stem[-1].isalnum()) else None

    def reaches(self, project: str, dataset: str) -> bool:
        """Whether it could match a table of this dataset."""
        return bool(self._project(project) and self._dataset(dataset))

    def takes_whole(self, project: str, dataset: str) -> bool:
        return self._regex is None and self.table == "*" and self.reaches(project, dataset)

    def matches(self, ref: TableRef, shard: str | None = None) -> bool:
        """A family is also taken in through `shard`, unless the pattern names only that shard."""
        if shard and not self.literal_table and self.matches(ref._replace(table=shard)):
            return True
        if self._regex:
            return any(map(self._regex.matches, (f"{ref.dataset}.{ref.table}", str(ref))))
        is_shard = self.family and number_in(self.family, ref.table) is not None
        return bool(is_shard or self._table(ref.table)) and self.reaches(ref.project, ref.dataset)


class PatternIndex(Generic[T]):
    def __init__(self, entries: Iterable[tuple[Pattern, T]]) -> None:
        self._values: list[T] = []
        self._exact: dict[tuple[str | None, str], list[int]] = defaultdict(list)
        wide: dict[str | None, dict[int, Pattern]] = defaultdict(dict)
        for place, (pattern, value) in enumerate(entries):
            self._values.append(value)
            if pattern.literal_table:
                self._exact[pattern.literal_dataset, pattern.literal_table].append(place)
            else:
                wide[pattern.literal_dataset][place] = pattern
        self._wide = {dataset: _Wide(patterns) for dataset, patterns in wide.items()}

    def candidates(self, ref: TableRef, shard: str | None = None) -> Sequence[T]:
        """In order: each whose pattern matches the table or its shard, and perhaps others."""
        if len(self._values) <= FEW:
            return self._values
        places: set[int] = set()
        for table in (ref.table, shard) if shard else (ref.table,):
            for dataset in (ref.dataset, None):
                places.update(self._exact.get((dataset, table), ()))
                if dataset in self._wide:
                    places.update(self._wide[dataset].candidates(ref._replace(table=table)))
        return [self._values[place] for place in sorted(places)]


class _Wide:
    """Globs and regexes."""

    def __init__(self, patterns: dict[int, Pattern]) -> None:
        self._places = list(patterns)
        is_many = len(patterns) > FEW
        self._set = RegexSet([*map(_as_regex, patterns.values())]) if is_many else None

    def candidates(self, ref: TableRef) -> Iterable[int]:
        if self._set is None:
            return self._places
        names = f"{ref.dataset}.{ref.table}", str(ref)
        return (self._places[n] for name in names for n in self._set.candidates(name))


def _as_regex(pattern: Pattern) -> str:
    """It matches whatever the pattern does, and perhaps more."""
    if pattern.text.startswith("re:"):
        return pattern.text[3:]
    table = f"{stem_of(pattern.family)}*" if pattern.family else pattern.table
    glob = ".".join(re.sub(r"\[.*", "*", part) for part in (pattern.dataset, table))
    return "".join({"*": ".*", "?": "."}.get(letter) or re.escape(letter) for letter in glob)
