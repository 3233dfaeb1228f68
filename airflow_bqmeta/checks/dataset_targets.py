"""Makes the targets of one dataset, from its snapshot and its history."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.checks.account.update import updated
from airflow_bqmeta.checks.lateness.last_load import last_load
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.one_offs import one_offs
from airflow_bqmeta.checks.writers.scratch import mark_scratch
from airflow_bqmeta.model.accounts import NO_ACCOUNT, Account
from airflow_bqmeta.model.history import (
    DatasetHistory,
    TableHistory,
    last_snapshot,
    state_row,
    with_row,
)
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.loads import loads_of, newest_writes
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.regrouping import regrouped, shard_states
from airflow_bqmeta.model.shards import GA4_INTRADAY, shard_name
from airflow_bqmeta.model.slices import with_reading
from airflow_bqmeta.model.snapshots import TABLE, Family, Snapshot, TableState
from airflow_bqmeta.model.states import SEEN, SLICE
from airflow_bqmeta.model.successors import SQLMESH_DATASETS, find_successors, handed_over
from airflow_bqmeta.model.time import EPOCH_DAY, from_seconds, to_seconds
from airflow_bqmeta.model.working_tables import is_staging_buffer, made_for_one_use
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan


class DatasetTargets(NamedTuple):
    snapshot: Snapshot
    history: DatasetHistory  # with the snapshot joined to it
    targets: list[Target]
    matched: set[Pattern]  # the patterns that matched an existing table
    working: Counter[str]  # how many existing working tables are skipped, by tool

    @property
    def jobs(self) -> JobLog | None:
        return self.targets[0].job_log if self.targets else None

    @property
    def accounts(self) -> dict[str, Account]:
        return {target.ref.table: target.account for target in self.targets}


class _Table(NamedTuple):
    name: str
    history: TableHistory
    live: TableState | None
    family: Family | None = None
    successor: str | None = None

    @property
    def shard(self) -> str | None:
        """The name of a family's newest shard, or of the last one that it had."""
        if self.family and self.live:
            return self.live.table_id
        return None if self.newest is None else shard_name(self.name, self.newest)

    @property
    def newest(self) -> int | None:
        """That shard's number."""
        if self.family:
            return self.family.newest_number
        slices = self.history.slices if self.history.shard_count else None
        return int(slices.latest[-1, SLICE]) if slices and len(slices.states) else None


def targets_of(
    snapshot: Snapshot,
    history: DatasetHistory,
    now: datetime,
    plan: Plan,
    *,
    has_history: bool = True,
    is_recorded: bool = True,
    jobs: JobLog | None = None,
) -> DatasetTargets:
    """The tables that were asked about, and their neighbours: the others that are watched."""
    policy, scope, now = plan.policy, plan.scope, plan.policy.calendar.local(now)
    seen = int(history.snapshot_times[-1]) if len(history.snapshot_times) else 0
    dataset = DatasetTargets(snapshot, history, [], set(), Counter())
    has_patterns = bool(scope.patterns or policy.rules or policy.dbt_rules)
    denied = snapshot.denied_names
    for table in () if snapshot.error else _tables(snapshot, history, now, plan):
        ref, shard = TableRef(snapshot.project, snapshot.dataset, table.name), table.shard
        matches, is_watched = policy.matches(ref, shard), not policy.excludes(ref, shard)
        older = table.family.shards.values() if table.family and has_patterns else ()
        shards = [state.table_id for state in older]
        asking = [p for s in (shard, *shards) if scope.patterns for p in scope.asking(ref, s)]
        patterns = [*asking, *(pattern for _, pattern in matches)]
        if table.live:
            dataset.matched.update(patterns, (p for s in shards for _, p in policy.matches(ref, s)))
        is_named = any(pattern.literal_table for pattern in asking)
        is_asked = is_named or (is_watched and bool(asking or not scope.patterns))
        if table.name in denied or not (is_asked or (table.live and is_watched)):
            continue
        target = Target(
            ref,
            now,
            policy.calendar,
            plan.demands(ref, now, matches),
            table.live,
            table.family,
            table.history.states,
            history.snapshot_times,
            table.history,
            [at for at in plan.accepted.get(ref, ()) if at <= seen] if plan.accepted else (),
            is_asked=is_asked,
            is_watched=is_watched,
            has_history=has_history,
            is_recorded=is_recorded,
            last_run=history.last_run,
            job_log=jobs,
        )
        target.skip_reason = _why_ignored(target, table, patterns, dataset, plan)
        target.is_ignored = target.skip_reason is not None
        target.skip_reason = target.skip_reason or without_data(table.history.type)
        _add_loads(target, table)
        target.account = history.accounts.get(table.name, NO_ACCOUNT)
        target.is_in_manifest = ref in policy.dbt_tables
        is_labelled = any(own.last.invocation for own in target.jobs.written)
        target.is_dbt_model = policy.dbt_tables.get(ref, False) or is_labelled
        if target.shows_data:
            target.one_offs = one_offs(target)
            target.account = updated(target.account, target)
        dataset.targets.append(target)
    for name in denied:
        ref = snapshot.ref._replace(table=name)
        dataset.matched.update(pattern for _, pattern in policy.matches(ref))
        dataset.matched.update(scope.asking(ref))
    if policy.dbt_wildcards:
        _limit_only_the_newest(dataset.targets, plan)
    mark_scratch(dataset.targets, history, scope)
    return dataset


def _limit_only_the_newest(targets: list[Target], plan: Plan) -> None:
    """A dbt source such as `costs_*` reads all its tables as one, which is as new as the newest."""
    policy, lifted = plan.policy, defaultdict[Target, set[Pattern]](set)
    for pattern in policy.dbt_wildcards:
        under = [t for t in targets if t.shows_data and pattern.matches(t.ref, t.live_ref.table)]
        newest = max(under, key=lambda target: last_load(target).at, default=None)
        # A gate on one of its tables has not read the others.
        for target in (t for t in under if t is not newest or plan.scope.names(t.ref)):
            lifted[target].add(pattern)
    for target, patterns in lifted.items():
        matches = policy.matches(target.ref, target.live_ref.table if target.family else None)
        left = [match for match in matches if match[1] not in patterns]
        target.demands = plan.demands(target.ref, target.now, left)


def as_last_read(dataset: DatasetTargets, plan: Plan) -> DatasetTargets:
    """For a dataset that could not be read, what its last good snapshot saw."""
    history, times = dataset.history, dataset.history.snapshot_times
    if not (dataset.snapshot.error and len(times)):
        return dataset
    snapshot = replace(last_snapshot(history), error=None)
    return targets_of(snapshot, history, from_seconds(int(times[-1])), plan)


def named_shards(snapshot: Snapshot, plan: Plan) -> dict[str, TableState]:
    """A shard that is named in full is judged on its own too, like a plain table."""
    names, found = plan.scope.named_shards, {}
    shards = (s for family in snapshot.families.values() for s in family.shards.values())
    for shard in (s for s in shards if s.table_id in names) if names else ():
        ref = snapshot.ref._replace(table=shard.table_id)
        patterns = (*(pattern for _, pattern in plan.policy.matches(ref)), *plan.scope.asking(ref))
        if any(pattern.literal_table for pattern in patterns):
            found[shard.table_id] = shard
    return found


def without_data(table_type: str) -> str | None:
    if table_type == TABLE:
        return None
    kind = "an external table" if table_type == "EXTERNAL" else f"a {table_type.lower()}"
    return f"is {kind.replace('_', ' ')}, whose metadata says nothing of its data"


def _why_ignored(
    target: Target,
    table: _Table,
    patterns: list[Pattern],
    dataset: DatasetTargets,
    plan: Plan,
) -> str | None:
    if table.name == GA4_INTRADAY and not any("intraday" in p.text for p in patterns):
        return "is GA4's intraday export, whose shards come and go by design"
    if table.successor and not target.demands.is_named:
        return f"has handed over to {table.successor}"
    if working := plan.scope.skips_as_working(target.ref, dataset.history.tables, table.shard):
        dataset.working[working.tool] += target.is_asked and target.live is not None
        return f"is a working table of {working.tool} (a {working.kind})"
    is_buffer = is_staging_buffer(target.ref.dataset, target.states, target.snapshot_times)
    if is_buffer and not table.shard and plan.scope.may_skip(target.ref):
        return "is a load buffer, since it is in a staging dataset and is usually empty"
    what = made_for_one_use(table.name, target.states, dataset.history.tables)
    if what and plan.scope.may_skip(target.ref):
        return f"is {what}, and is not written again"
    return None


def _add_loads(target: Target, table: _Table) -> None:
    live, history, newest = table.live, table.history, table.newest
    if target.settings.by_partition or target.demands.slice:
        target.slices = history.slices
    if history.slices and newest is not None:
        target.states = newest_writes(history.slices, newest)
        target.states[:, SLICE] += EPOCH_DAY
    if live and newest is not None:
        now = state_row(live, target.seconds, newest + EPOCH_DAY)
        target.states = with_row(target.states, now)
    is_sliced = live and (table.family or target.slices)
    target.loads = (
        loads_of(history, live, target.calendar, newest) if live and is_sliced else target.states
    )


def _tables(
    snapshot: Snapshot, history: DatasetHistory, now: datetime, plan: Plan
) -> Iterator[_Table]:
    live, tables = dict(snapshot.live()), regrouped(history.tables)
    successors = find_successors(tables, reuses_names=snapshot.dataset.startswith(SQLMESH_DATASETS))
    for name, table in (tables | handed_over(successors, tables)).items():
        yield _Table(name, table, live.get(name), snapshot.families.get(name), successors.get(name))
    for name, shard in named_shards(snapshot, plan).items():
        family = snapshot.name_of(name)
        earlier = shard_states(tables[family], family, name)
        states = with_row(earlier, state_row(shard, to_seconds(now)))
        alone = TableHistory(states, shard.type, int(states[0, SEEN]))
        alone.schema = tables[family].schema if shard is live[family] else None
        alone.slices = with_reading(None, snapshot.slices.get(name), to_seconds(now))
        yield _Table(name, alone, shard)
