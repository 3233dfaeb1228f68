"""A table's reach: the dbt exposures, readers and tables that depend on it, at any distance."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from airflow_bqmeta.lineage.graph import Inputs, Users, built_from
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef, is_under
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.policy.scope import Scope

MOST_LISTED = 20


class Reach(NamedTuple):
    """The greater reach sorts last."""

    exposure_count: int = 0
    reader_count: int = 0
    table_count: int = 0  # views too


class _Dependants:
    """Those of one kind. A set of them is an int, since thousands of such sets overlap."""

    def __init__(self, at: Mapping[TableRef, Collection[str]], users: Users) -> None:
        """`at` has those that depend directly on each table."""
        self._names = sorted({name for names in at.values() for name in names})
        self._bits = bits = {name: 1 << place for place, name in enumerate(self._names)}
        self._sets: dict[TableRef, int] = defaultdict(int)
        for ref, names in at.items():
            own = sum(bits[name] for name in set(names))
            self._sets[ref] |= own
            self._sets[ref._replace(table="*")] |= own
        sets, is_settled = self._sets, not bits
        while not is_settled:  # only a cycle needs a second pass that changes anything
            is_settled = True
            for ref, tables in users.items():
                before = sets[ref]
                for table in tables:
                    sets[ref] |= sets[table]
                is_settled &= sets[ref] == before
        # In a cycle a table depends on itself, which is no reach.
        for ref in sets:
            sets[ref] &= ~bits.get(str(ref), 0)

    def count(self, *refs: TableRef) -> int:
        """Of those that depend on any of these, and are none of them."""
        found = 0
        for ref in refs:
            found |= self._sets.get(ref, 0)
        own = sum(self._bits.get(str(ref), 0) for ref in set(refs))
        return (found & ~own).bit_count()

    def names(self, ref: TableRef) -> Iterator[str]:
        left = self._sets.get(ref, 0)
        while left:
            yield self._names[(left & -left).bit_length() - 1]
            left &= left - 1


class Graph:
    """What views, dbt and jobs show together. An excluded table passes reach on, unnamed."""

    def __init__(
        self, scope: Scope, views: Inputs, jobs: JobLog, gone: Collection[TableRef] = ()
    ) -> None:
        self.scope, self.views, self.jobs, self.gone = scope, views, jobs, gone
        self._manifests = scope.policy.manifests
        self._graphs = [views, jobs.lineage.reads, *(own.inputs for own in self._manifests)]

    def follow_wildcards(self, tables: Collection[TableRef]) -> None:
        """Before any other use: a model on the source `costs_*` reads those of these under it."""
        for manifest in self._manifests:
            wildcards = {r for own in manifest.inputs.values() for r in own if "*" in r.table}
            under = {own: [t for t in tables if is_under(t, own)] for own in wildcards}
            inputs = manifest.inputs.items() if any(under.values()) else ()
            self._graphs.append(
                {m: [t for r in own for t in under.get(r, ())] for m, own in inputs}
            )

    @cached_property
    def users(self) -> Users:
        return _users_first(built_from(self._graphs))

    def inputs(self, ref: TableRef) -> list[TableRef]:
        return sorted({source for graph in self._graphs for source in graph.get(ref, ())} - {ref})

    def reach(self, *refs: TableRef) -> Reach:
        return Reach(*(own.count(*refs) for own in (self._exposures, self._readers, self._tables)))

    def describe(self, ref: TableRef, most: int = MOST_LISTED) -> Json:
        """Its reach, with the first names of each kind."""
        return {
            **self.reach(ref)._asdict(),
            "exposures": self._links(ref, most),
            "readers": list(islice(self._readers.names(ref), most)),
            "tables": list(islice(self._tables.names(ref), most)),
        }

    def name_reach(self, findings: Iterable[Finding]) -> None:
        """A failure's `views` are those with only views between them and its table."""
        for finding in (f for f in findings if f.status is Status.FAIL and f.symptom):
            ref = finding.ref
            found = {
                **self.reach(ref)._asdict(),
                "exposures": self._links(ref, MOST_LISTED),
                "views": list(islice(self._views.names(ref), MOST_LISTED)),
                "view_count": self._views.count(ref),
            }
            found = {key: value for key, value in found.items() if value}
            finding.context = {**(finding.context or {}), **found} or None

    def _links(self, ref: TableRef, most: int) -> list[Json]:
        names = islice(self._exposures.names(ref), most)
        return [{"name": name, "url": self._urls[name]} for name in names]

    @cached_property
    def _urls(self) -> dict[str, str | None]:
        return {own.name: own.url for manifest in self._manifests for own in manifest.exposures}

    @cached_property
    def _exposures(self) -> _Dependants:
        shown: dict[TableRef, list[str]] = defaultdict(list)
        for exposure in (own for manifest in self._manifests for own in manifest.exposures):
            for ref in exposure.reads:
                shown[ref].append(exposure.name)
        return _Dependants(shown, self.users)

    @cached_property
    def _readers(self) -> _Dependants:
        now = from_seconds(max((span.until for span in self.jobs.spans.values()), default=0))
        readers = {ref: own.readers(now).keys() - {""} for ref, own in self.jobs.tables.items()}
        # A pipeline that builds from a table counts as the tables that it builds.
        for build in (series.last for own in self.jobs.tables.values() for series in own.written):
            for source in () if build.is_by_person else readers.keys() & build.sources:
                readers[source].discard(build.user or "")
        return _Dependants(readers, self.users)

    @cached_property
    def _tables(self) -> _Dependants:
        return self._built(self.users)

    @cached_property
    def _views(self) -> _Dependants:
        return self._built(_users_first(built_from([self.views])))

    def _built(self, users: Users) -> _Dependants:
        there = {table for tables in users.values() for table in tables}.difference(self.gone)
        names = {table: str(table) for table in there if self.scope.may_name(table)}
        at = {ref: [names[t] for t in tables if t in names] for ref, tables in users.items()}
        return _Dependants(at, users)


def _users_first(users: Users) -> Users:
    """In an order in which each table follows those that are built from it, but for cycles."""
    ordered, seen = {}, set()
    waiting = [(ref, False) for ref in users]
    while waiting:
        ref, is_done = waiting.pop()
        if is_done:
            ordered[ref] = users[ref]
        elif ref in users and ref not in seen:
            seen.add(ref)
            waiting.append((ref, True))
            waiting += ((table, False) for table in users[ref])
    return ordered
