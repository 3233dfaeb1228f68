"""Which tables a run is about, and which it may name."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import cached_property

from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.row_values import EXCLUDED
from airflow_bqmeta.model.shards import family_name, shard_of
from airflow_bqmeta.model.working_tables import WorkingTable, real_table, working_table
from airflow_bqmeta.policy.patterns import Pattern, PatternIndex
from airflow_bqmeta.policy.policy import Policy


class Scope:
    """With no `patterns`, it is every table that the policy watches."""

    def __init__(self, policy: Policy, patterns: Sequence[Pattern] = ()) -> None:
        self.policy, self.calendar, self.patterns = policy, policy.calendar, patterns
        self._index = PatternIndex((pattern, pattern) for pattern in patterns)

    def asking(self, ref: TableRef, shard: str | None = None) -> list[Pattern]:
        """Its patterns that match this table."""
        return [p for p in self._index.candidates(ref, shard) if p.matches(ref, shard)]

    def names(self, ref: TableRef) -> bool:
        return bool(self.patterns) and any(pattern.is_full_name for pattern in self.asking(ref))

    def covers(self, ref: TableRef, shard: str | None = None) -> bool:
        """A table that is asked about by name is judged even when the policy excludes it."""
        asking = self.asking(ref, shard)
        if self.patterns and not asking:
            return False
        return any(p.literal_table for p in asking) or not self.policy.excludes(ref, shard)

    def skips_as_working(
        self, ref: TableRef, neighbours: Container[str], shard: str | None = None
    ) -> WorkingTable | None:
        found = working_table(ref._replace(table=shard) if shard else ref, neighbours)
        return found if found and self.may_skip(ref, shard) else None

    def may_skip(self, ref: TableRef, shard: str | None = None) -> bool:
        """A working table is watched if it is named in full, or if the policy says so."""
        matches = self.policy.matches(ref, shard)
        is_named = self.names(ref) or any(rule.full_name(pattern) for rule, pattern in matches)
        choice = self.policy.merge(matches).working_tables or self.policy.working_tables
        return not is_named and choice == "skip"

    def full_names(self) -> Iterator[tuple[Pattern, str]]:
        """Each pattern, of a rule too, that names a table in full, with that table's id."""
        for rule, pattern in self.policy.patterns():
            if name := rule.full_name(pattern):
                yield pattern, name
        yield from ((pattern, pattern.table) for pattern in self.patterns if pattern.is_full_name)

    @cached_property
    def named_shards(self) -> set[str]:
        """A shard that is named in full is judged on its own, like a plain table."""
        return set().union(*self._shards_by_dataset.values())

    def shards_named_in(self, dataset: str) -> set[str]:
        """Those of `named_shards` that may be meant in this dataset."""
        return set().union(*(self._shards_by_dataset.get(key, ()) for key in (dataset, None)))

    @cached_property
    def _shards_by_dataset(self) -> dict[str | None, set[str]]:
        found: dict[str | None, set[str]] = {}
        for pattern in (*(pattern for _, pattern in self.policy.patterns()), *self.patterns):
            if pattern.literal_table and shard_of(pattern.table):
                found.setdefault(pattern.literal_dataset, set()).add(pattern.table)
        return found

    def may_name(self, ref: TableRef) -> bool:
        """No message names an excluded table, nor its shards or its temporary tables."""
        refs = (ref, ref._replace(table=family_name(ref.table)), real_table(ref) or ref)
        return any(map(self.names, refs)) or not any(map(self.policy.excludes, refs))

    def name_from(self, place: TableRef, ref: TableRef) -> str:
        """As a message about `place` spells it: without the project that they share."""
        return str(ref).removeprefix(f"{place.project}.") if self.may_name(ref) else EXCLUDED

    def without_excluded(self, error: str) -> str:
        """BigQuery's errors spell a table as `project:dataset.table`, or with two dots."""

        def shown(name: re.Match[str]) -> str:
            return name[0] if self.may_name(TableRef(*name.groups())) else f"({EXCLUDED})"

        projects = "|".join(map(re.escape, self.policy.projects))
        return re.sub(rf"(?<![\w/.-])({projects})[:.](\w+)\.([\w-]+\*?)", shown, error)
