"""Decides which live metadata a run needs, and reads it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

import numpy as np

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.catalog import Catalog
from airflow_bqmeta.bigquery.datasets import probe_dataset
from airflow_bqmeta.bigquery.tables import add_listing, read_named
from airflow_bqmeta.model.findings import EXPIRY, FRESHNESS, GROWTH
from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.history import DatasetHistory, TableHistory
from airflow_bqmeta.model.names import DATASET_ID, OWN_TABLE, TableRef
from airflow_bqmeta.model.shards import MOST_SHARDS, family_name, split_shard
from airflow_bqmeta.model.snapshots import Family, Snapshot
from airflow_bqmeta.model.states import ROWS
from airflow_bqmeta.model.time import day_number
from airflow_bqmeta.policy.demands import Demands
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan

MOST_NAMED_GETS = 20  # for more tables than this, one query is quicker than a request each
MOST_PROBED = 3  # datasets that a gate asks for by name, rather than list them
MOST_LISTED_BY_A_CHECK = 10  # datasets; a run that records lists them all, once a day
NOTHING_VISIBLE = (
    "shows no dataset: it has none, or the permission bigquery.datasets.get is missing, "
    "which roles/bigquery.metadataViewer grants"
)


Pair = tuple[Snapshot, DatasetHistory]  # the history is from before the snapshot


class Depth(IntEnum):
    """How much a run reads."""

    TABLES = 0  # their metadata alone
    GLANCE = 1  # and what views read
    CHECK = 2  # and the history, and all else that a check needs
    RECORD = 3  # and what a later check will need, of excluded tables too


class TableReader:
    def __init__(self, session: Session, plan: Plan, depth: Depth) -> None:
        self._session, self._plan, self._depth = session, plan, depth
        self._bigquery, self._policy, self._scope = session.bigquery, session.policy, plan.scope
        named = {shard[1] for name in plan.scope.named_shards if (shard := split_shard(name))}
        self._catalog = Catalog(
            self._bigquery,
            use_api=self._policy.source == "api",
            shard_days={*named, *map(day_number, plan.shard_days(session.now))},
        )
        uses_listing = plan.looks_for_missing or not {EXPIRY, FRESHNESS}.isdisjoint(plan.checks)
        may_list = uses_listing and depth >= Depth.CHECK
        self._listings_left = MOST_LISTED_BY_A_CHECK if may_list else 0
        self.only_tables: list[str] = []  # the ids, when no other table was read
        self.project_errors: dict[str, str] = {}
        self.unlisted: set[str] = set()  # the projects of which nothing could be read
        self.empty_projects: set[str] = set()

    def read(self) -> dict[TableRef, Snapshot]:
        named = self._named_tables()
        snapshots = self._read_named(named) if named else self._read_datasets()
        found = {snapshot.ref: gathered(snapshot) for snapshot in snapshots}
        own = found.get(self._policy.history)
        if own and not named and not self._without_own_tables(own).table_count:
            del found[own.ref]  # it is watched only if it has other tables
        return found

    def covers(self, dataset: TableRef) -> bool:
        scope, place = self._scope.patterns, dataset[:2]
        if self._policy.skips_dataset(*place):
            return any(pattern.is_full_name and pattern.reaches(*place) for pattern in scope)
        return not scope or any(pattern.reaches(*place) for pattern in scope)

    def demands_in(self, *snapshots: Snapshot) -> Iterator[Demands]:
        """On each of their tables that will be judged."""
        for snapshot in snapshots:
            named = self._scope.shards_named_in(snapshot.dataset) if snapshot.families else ()
            for name in (*snapshot.tables, *snapshot.families, *named):
                ref, state = snapshot.ref._replace(table=name), snapshot.state_of(name)
                shard = state.table_id if state and name in snapshot.families else None
                if state and self._scope.covers(ref, shard):
                    matches = self._policy.matches(ref, shard)
                    yield self._plan.demands(ref, self._session.now, matches)

    def vanished(self, history: DatasetHistory) -> Snapshot:
        """A dataset that the history has, but that was not listed."""
        if history.project in self.unlisted:
            return Snapshot(*history.ref[:2], error=self.project_errors[history.project])
        if history.gone and history.project not in self.project_errors:
            return Snapshot(*history.ref[:2], gone=True)
        probed = probe_dataset(self._bigquery, history.ref)
        return self._without_own_tables(
            gathered(self._catalog.read([probed], wants=self._wants)[0])
        )

    def _without_own_tables(self, snapshot: Snapshot) -> Snapshot:
        if snapshot.ref == self._policy.history:
            for name in [*filter(OWN_TABLE.fullmatch, snapshot.tables)]:
                if not self._scope.names(snapshot.ref._replace(table=name)):
                    snapshot.remove(name)
        return snapshot

    def add_older_shards(self, pairs: Sequence[Pair]) -> None:
        """A family that is new to the history brings its older shards, to learn from at once.

        So does one whose totals show that an older shard has changed.
        """
        new = {
            snapshot.ref._replace(table=name): family
            for snapshot, history in pairs
            for name, family in snapshot.families.items()
            if len(family.shards) < family.shard_count
            and (name not in history.tables or _moved_unseen(family, history.tables[name]))
        }
        places = {ref[:2] for ref in new if self._wants(ref)}
        datasets = [snapshot for snapshot, _ in pairs if snapshot.ref[:2] in places]
        for found in self._catalog.read(datasets, depth=MOST_SHARDS, wants=new.__contains__):
            for name, deeper in found.families.items():
                if family := new.get(found.ref._replace(table=name)):
                    older = {d: s for d, s in deeper.shards.items() if d < family.newest_number}
                    family.shards, family.depth = older | family.shards, deeper.depth

    def add_listings(self, pairs: Sequence[Pair], *, is_needed: bool) -> None:
        """Only a listing tells when tables expire, and which are partitioned."""
        if self._depth < Depth.CHECK and not is_needed:
            return
        unlisted = [pair for pair in pairs if not pair[0].listed and pair[0].table_count]
        if is_needed or self._depth is Depth.RECORD or len(unlisted) <= self._listings_left:
            self._listings_left -= len(unlisted)
        else:
            unlisted = [
                (snapshot, history)
                for snapshot, history in unlisted
                if not history.tables
                and any(own.needs_listing for own in self.demands_in(snapshot))
            ]
        self._bigquery.map(lambda pair: add_listing(self._bigquery, pair[0]), unlisted)

    def _wants(self, ref: TableRef) -> bool:
        is_wanted = (
            self._depth is Depth.RECORD or self._scope.covers(ref) or self._is_neighbour(ref)
        )
        return is_wanted and (not self._policy.is_own(ref) or self._scope.names(ref))

    def _is_neighbour(self, ref: TableRef) -> bool:
        """Whether a check may take this table as evidence for others of its dataset."""
        is_evidence = self._plan.demands(ref, self._session.now).learns_loads
        is_used = not {FRESHNESS, GROWTH}.isdisjoint(self._plan.checks)
        return is_evidence and is_used and not self._policy.excludes(ref)

    def _named_tables(self) -> list[TableRef]:
        """The tables to ask for one by one: none, unless the caller names only a few in full."""
        scope = self._scope.patterns
        if len(scope) > MOST_NAMED_GETS or not all(pattern.is_full_name for pattern in scope):
            return []
        refs = (ref for pattern in scope for ref in self._policy.places_of(pattern, pattern.table))
        return list(dict.fromkeys(refs))

    def _read_named(self, named: Sequence[TableRef]) -> list[Snapshot]:
        """Also reads the neighbours that a check needs, so that a gate agrees with a run."""
        snapshots = {snapshot.ref: snapshot for snapshot in read_named(self._bigquery, named)}
        wider = [
            snapshot
            for snapshot in snapshots.values()
            if not self._policy.skips_dataset(*snapshot.ref[:2])
            and any(own.needs_neighbours for own in self.demands_in(snapshot))
        ]
        self.only_tables = (
            [] if wider else [n for r in named for n in {r.table, family_name(r.table)}]
        )
        for whole in self._catalog.read(wider, wants=self._wants):
            if not (whole.error or whole.gone):
                for state in snapshots[whole.ref].states():
                    whole.update(state)
                whole.denied |= snapshots[whole.ref].denied
                whole.listed, snapshots[whole.ref] = True, whole
        return list(snapshots.values())

    def _read_datasets(self) -> list[Snapshot]:
        """Only asking by name tells a dataset that we may not see from one that is not there.

        That is not needed once each table that is named has been found in some project.
        """
        listings = self._bigquery.map(self._list, self._policy.projects)
        found = {s.ref: s for s in self._read([d for own in listings for d in own])}
        hidden = sorted(self._named_datasets(found) - found.keys())
        probed = self._bigquery.map(lambda ref: probe_dataset(self._bigquery, ref), hidden)
        return [*found.values(), *self._read([d for d in probed if not d.gone])]

    def _read(self, datasets: Sequence[Snapshot]) -> list[Snapshot]:
        self._session.locations.update(
            d.location for d in datasets if d.location and d.ref != self._policy.history
        )
        return self._catalog.read(
            datasets,
            wants=self._wants,
            done=lambda count: self._session.progress("Reading datasets", count, len(datasets)),
        )

    def _list(self, project: str) -> list[Snapshot]:
        scope = [p for p in self._scope.patterns if p.literal_project in (None, project)]
        named = {pattern.literal_dataset for pattern in scope}
        can_probe = bool(self._scope.patterns) and None not in named
        if can_probe and len(named) <= MOST_PROBED and project not in self._session.listed:
            return []
        datasets, error, has_answered = self._session.datasets(project)
        if error and not can_probe:  # or else each dataset that it left out is asked for by name
            self.project_errors[project] = error
            self.unlisted |= set() if has_answered else {project}
        elif not error and all(dataset.ref == self._policy.history for dataset in datasets):
            self.empty_projects.add(project)
        return [dataset for dataset in datasets if self.covers(dataset.ref)]

    def _named_datasets(self, found: Mapping[TableRef, Snapshot]) -> set[TableRef]:
        by_name: dict[str, list[Snapshot]] = defaultdict(list)
        for snapshot in found.values():
            by_name[snapshot.dataset].append(snapshot)

        def is_found(pattern: Pattern, table: str) -> bool:
            near = (s for s in by_name[pattern.dataset] if pattern.reaches(s.project, s.dataset))
            return any(snapshot.state_of(table) for snapshot in near)

        scope = self._scope.patterns
        names = [(p, p.table) for p in scope] if scope else self._scope.full_names()
        named = (
            p for p, name in names if DATASET_ID.fullmatch(p.dataset) and not is_found(p, name)
        )
        places = (ref for pattern in named for ref in self._policy.places_of(pattern, "*"))
        return {ref for ref in places if ref.project not in self.unlisted and self.covers(ref)}


def _moved_unseen(family: Family, table: TableHistory) -> bool:
    """Whether the shards that are known do not add up to its total.

    By the API route that total is only an estimate, and tells nothing.
    """
    if table.slices is None or family.newest.confirmed:
        return False
    changes = table.slices.changes(family.reading())
    before = table.slices.rows_of(np.array(list(changes), np.int64)).sum()
    seen = sum(state.rows for state in changes.values()) - before
    return bool(family.rows != table.slices.latest[:, ROWS].sum() + seen)
