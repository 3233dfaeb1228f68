"""What the live read says of the tables that jobs name."""

from collections.abc import Iterable, Mapping

from airflow_bqmeta.model.job_loads import loads_by_table
from airflow_bqmeta.model.jobs import Job, looks_temporary, monitored
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import is_family
from airflow_bqmeta.model.snapshots import TABLE, Snapshot, TableState
from airflow_bqmeta.model.working_tables import real_table
from airflow_bqmeta.policy.scope import Scope


class LiveTables:
    def __init__(self, scope: Scope, snapshots: Mapping[TableRef, Snapshot]) -> None:
        self._scope, self._snapshots = scope, dict(snapshots)

    def monitored(self, ref: TableRef) -> TableRef:
        """The name that findings use: the family's for a shard, else the table's own."""
        snapshot = self._snapshots.get(TableRef(ref.project, ref.dataset))
        return ref._replace(table=snapshot.name_of(ref.table)) if snapshot else monitored(ref)

    def with_load_rule(self) -> list[TableRef]:
        """The tables whose loads are to be judged. One that is named in full need not be there."""
        scope, policy = self._scope, self._scope.policy
        refs = [
            self.monitored(snapshot.ref._replace(table=name))
            for snapshot in self._snapshots.values()
            for name, _ in snapshot.live()
            if not scope.skips_as_working(snapshot.ref._replace(table=name), snapshot.tables)
        ]
        for pattern, name in scope.full_names():
            places = policy.places_of(pattern, name)
            refs += [ref for ref in places if self.state(ref)] or places[:1]
        return [
            ref
            for ref in dict.fromkeys(refs)
            if self.has_load_rule(ref) and (not (state := self.state(ref)) or state.type == TABLE)
        ]

    def has_load_rule(self, ref: TableRef) -> bool:
        scope, state = self._scope, self.state(ref) if is_family(ref.table) else None
        shard = state.table_id if state else None
        return scope.policy.settings(ref, shard).load.enabled and scope.covers(ref, shard)

    def state(self, ref: TableRef) -> TableState | None:
        """Of a table, a shard, or a family's newest shard."""
        snapshot = self._snapshots.get(TableRef(ref.project, ref.dataset))
        return snapshot.state_of(ref.table) if snapshot else None

    def is_absent(self, ref: TableRef) -> bool:
        """Whether we looked for it, and it was not there."""
        snapshot = self._snapshots.get(TableRef(ref.project, ref.dataset))
        looked = snapshot and not snapshot.error and self._scope.covers(self.monitored(ref))
        return bool(looked) and not self.state(self.monitored(ref))

    def is_temporary(self, ref: TableRef) -> bool:
        """A table that is there counts as real, unless only a tool would name one so."""
        if self.state(ref):
            return real_table(ref) is not None
        return looks_temporary(ref) or self.is_absent(ref)

    def loads(self, jobs: Iterable[Job]) -> dict[TableRef, list[Job]]:
        return loads_by_table(jobs, self.is_temporary, self.monitored)

    def has_dataset(self, ref: TableRef) -> bool:
        return TableRef(ref.project, ref.dataset) in self._snapshots

    def datasets(self) -> list[str]:
        return sorted({ref.dataset for ref in self._snapshots})

    def matching(self, ref: TableRef) -> list[TableRef]:
        """The table itself, and for a wildcard the plain tables that it takes in."""
        snapshot = self._snapshots.get(TableRef(ref.project, ref.dataset))
        names = snapshot.tables if snapshot and ref.table.endswith("*") else ()
        return [ref, *(ref._replace(table=n) for n in names if n.startswith(ref.table[:-1]))]

    def location(self, ref: TableRef) -> str | None:
        snapshot = self._snapshots.get(TableRef(ref.project, ref.dataset))
        return snapshot.location if snapshot else None

    def places(self) -> list[tuple[str, str]]:
        """Each project and location that holds a dataset that was read."""
        return sorted({(r.project, r.location) for r in self._snapshots.values() if r.location})
