"""Moves a history between a family and its shards.

A dated table is stored alone until it has a sibling, as all were in format 1. And a family's digits
can turn out to be ids.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from airflow_bqmeta.model.gathering import gathered
from airflow_bqmeta.model.history import TableHistory, table_state
from airflow_bqmeta.model.shards import number_in, period_of, readings
from airflow_bqmeta.model.slices import Partitioning, Slices
from airflow_bqmeta.model.snapshots import Snapshot
from airflow_bqmeta.model.states import CREATED, INFERRED, ROWS, SEEN, SIZE, SLICE, States


def regrouped(stored: Mapping[str, TableHistory]) -> dict[str, TableHistory]:
    """With each dated table's whole past under the name that it is judged by now."""
    tables = dict(stored)
    dated: dict[str, dict[str, TableHistory]] = defaultdict(dict)
    for name, table in stored.items():
        if families := [own.family for own in readings(name) if own.number is not None]:
            dated[next((own for own in families if own in stored), families[0])][name] = table
    for name, own in dated.items():
        if any(shard.gone_at is None for shard in own.values()):
            if known := tables.pop(name, None):
                tables |= {s: _after_family(shard_states(known, name, s), own[s]) for s in own}
        elif known := tables.get(name) or _dropped_family(name, own):
            first = {number_in(name, shard): tables.pop(shard) for shard in own}
            tables[name] = _with_first_shards(known, first)
    return tables


def shard_states(family: TableHistory, name: str, shard: str) -> States:
    """What the family's slices know of one shard, as the states of a plain table."""
    assert family.slices
    states = family.slices.states[family.slices.states[:, SLICE] == number_in(name, shard)]
    own: States = states[states[:, CREATED] > 0]
    own[:, SLICE] = 0
    return own


def _after_family(earlier: States, table: TableHistory) -> TableHistory:
    states = np.concatenate((earlier, table.states))
    states = states[states[:, SEEN].argsort(kind="stable")]
    is_new = np.append(True, (np.diff(states[:, SEEN + 1 : SLICE], axis=0) != 0).any(axis=1))
    since = min(table.present_since, int(states[0, SEEN]))
    return replace(table, states=states[is_new], present_since=since)


def _dropped_family(name: str, shards: Mapping[str, TableHistory]) -> TableHistory | None:
    """The family that they were, if all were dropped before it was stored as one."""
    last = {n: table_state(n, table.states[-1].tolist(), table) for n, table in shards.items()}
    if not (family := gathered(Snapshot("", "", tables=last)).families.get(name)):
        return None
    gone_at = max(table.gone_at or 0 for table in shards.values())
    newest = shards[family.newest.table_id]
    together = [table.states[-1] for table in shards.values() if table.gone_at == gone_at]
    states = np.concatenate([table.states[:1] for table in shards.values()] + [newest.states[-1:]])
    states = states[states[:, SEEN].argsort(kind="stable")]
    states[-1, [ROWS, SIZE]] = np.sum(together, axis=0)[[ROWS, SIZE]]
    since, slices = int(states[0, SEEN]), Slices(Partitioning(period_of(name)))
    return TableHistory(
        states, newest.type, since, gone_at, newest.expires, len(together), None, slices
    )


def _with_first_shards(
    family: TableHistory, first: Mapping[int | None, TableHistory]
) -> TableHistory:
    assert family.slices
    parts, kept = [], set(family.slices.latest[:, SLICE].tolist())
    for number, table in first.items():
        states = table.states[table.states[:, INFERRED] == 0]
        if table.gone_at not in (None, family.gone_at) and number not in kept:
            states = np.concatenate((states, states[-1:]))
            states[-1, [SEEN, ROWS, SIZE, CREATED]] = table.gone_at or 0, 0, 0, 0
        states[:, SLICE] = number
        parts.append(states)
    states = np.concatenate((*parts, family.slices.states))
    slices = replace(family.slices, states=states[np.lexsort(states[:, [SLICE, SEEN]].T)], memo={})
    schema = max((t.schema for t in first.values() if t.schema), key=lambda s: s.at, default=None)
    return replace(family, slices=slices, schema=family.schema or schema)
