"""Makes the targets of one dataset, from its snapshot and its history."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.families import family_history, find_families, live_family
from airflow_bqmeta.model.history import (
    DatasetHistory,
    TableHistory,
    last_snapshot,
    newest_line,
    state_row,
)
from airflow_bqmeta.model.inference import date_first_shards
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import GA4_INTRADAY, shard_name
from airflow_bqmeta.model.slice_loads import load_states, without_rewrites
from airflow_bqmeta.model.snapshots import TABLE, Family, Snapshot, TableState
from airflow_bqmeta.model.states import MODIFIED, SHARD, States
from airflow_bqmeta.model.successors import find_successors, handed_over
from airflow_bqmeta.model.time import EPOCH_DAY, from_seconds, to_seconds
from airflow_bqmeta.model.working_tables import is_staging_buffer
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan


class DatasetTargets(NamedTuple):
    snapshot: Snapshot
    history: DatasetHistory  # with the snapshot joined to it
    targets: list[Target]
    matched: set[Pattern]  # the patterns that matched an existing table
    working: Counter[str]  # how many existing working tables are skipped, by tool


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
        if self.history.totals is None:
            return None
        return shard_name(self.name, int(self.history.states[:, SHARD].max()) - EPOCH_DAY)


def targets_of(
    snapshot: Snapshot,
    history: DatasetHistory,
    now: datetime,
    plan: Plan,
    *,
    has_history: bool = True,
    is_recorded: bool = True,
) -> DatasetTargets:
    """The tables that were asked about, and their neighbours: the others that are watched."""
    policy, scope, now = plan.policy, plan.scope, plan.policy.calendar.local(now)
    seen = int(history.snapshot_times[-1]) if len(history.snapshot_times) else 0
    dataset = DatasetTargets(snapshot, history, [], set(), Counter())
    denied = {*snapshot.denied, *snapshot.denied_names}
    for table in () if snapshot.error else _tables(snapshot, history, now, plan):
        ref, shard = TableRef(snapshot.project, snapshot.dataset, table.name), table.shard
        matches, is_watched = policy.matches(ref, shard), not policy.excludes(ref, shard)
        shards = [state.table_id for state in table.family.shards.values()] if table.family else []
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
        )
        target.skip_reason = _why_ignored(target, table, patterns, dataset, plan)
        target.is_ignored = target.skip_reason is not None
        target.skip_reason = target.skip_reason or without_data(table.history.type)
        _add_loads(target, table)
        dataset.targets.append(target)
    for name in denied:
        ref = snapshot.ref._replace(table=name)
        dataset.matched.update(pattern for _, pattern in policy.matches(ref))
        dataset.matched.update(scope.asking(ref))
    return dataset


def as_last_read(dataset: DatasetTargets, plan: Plan) -> DatasetTargets:
    """For a dataset that could not be read, what its last good snapshot saw."""
    history, times = dataset.history, dataset.history.snapshot_times
    if not (dataset.snapshot.error and len(times)):
        return dataset
    snapshot = replace(last_snapshot(history), error=None)
    return targets_of(snapshot, history, from_seconds(int(times[-1])), plan)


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
    return None


def _add_loads(target: Target, table: _Table) -> None:
    live, family, history = table.live, table.family, table.history
    if history.slices and (target.settings.by_partition or target.demands.slice):
        target.slices = history.slices
    if history.totals is not None:
        newest = family.newest_number + EPOCH_DAY if family else int(history.states[:, SHARD].max())
        target.states = newest_line(history.states, newest)
    if family and family.period is Period.DAY:
        target.states = date_first_shards(target.states)
        target.shard_loads = without_rewrites(target.states)
    elif family and live:
        assert history.slices and history.totals is not None
        loads = load_states(history.slices, live, target.calendar)
        target.shard_loads = loads if loads is not None else _as_one_table(history.totals)
    elif live and target.slices and target.has_partitions:
        target.slice_loads = load_states(target.slices, live, target.calendar)


def _as_one_table(totals: States) -> States:
    states = totals.copy()
    states[:, SHARD] = 0
    return states


def _tables(
    snapshot: Snapshot, history: DatasetHistory, now: datetime, plan: Plan
) -> Iterator[_Table]:
    """A shard that is named in full is judged on its own too, like a plain table."""
    live, tables = dict(snapshot.live()), history.tables
    dated = (name for name in tables if name[-1].isdigit())
    families = find_families((name, int(tables[name].states[-1, MODIFIED])) for name in dated)
    shards = {shard for members in families.values() for shard in members.values()}
    successors = find_successors(snapshot.dataset, tables)
    heirs = handed_over(successors, tables)

    def is_named(name: str) -> bool:
        ref = snapshot.ref._replace(table=name)
        patterns = (*(pattern for _, pattern in plan.policy.matches(ref)), *plan.scope.patterns)
        return any(p.literal_table and p.matches(ref) for p in patterns)

    for name, table in tables.items():
        is_own = name not in shards or (name in plan.scope.named_shards and is_named(name))
        if is_own and name not in families:
            family, successor = snapshot.families.get(name), successors.get(name)
            yield _Table(name, heirs.get(name, table), live.get(name), family, successor)
    for name, members in families.items():
        family = live_family(name, members, snapshot.tables)
        own = family_history(name, members, tables)
        yield _Table(name, own, family.newest if family else None, family)
    for name in plan.scope.named_shards if snapshot.families else ():
        if name not in tables and (state := snapshot.state_of(name)) and is_named(name):
            seen = to_seconds(now)
            own = TableHistory(np.array([state_row(state, seen)]), state.type, seen)
            yield _Table(name, own, state)
