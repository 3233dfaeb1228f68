"""What one table's history shows of its storage and its loads."""

from collections.abc import Mapping

import numpy as np

from airflow_bqmeta.cost.forecast import LONG_TERM_DAYS, LONGEST_CYCLE, Floats, Series
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.states import CREATED, INFERRED, MODIFIED, ROWS, SIZE, SLICE, States
from airflow_bqmeta.model.time import DAY

LEAST_SHORT_LIVED = 3  # with this many short-lived tables, they are usual in a dataset


def seen_states(table: TableHistory) -> States:
    inferred = table.states[:, INFERRED]
    return table.states[inferred == 0] if np.count_nonzero(inferred) else table.states


def made_at(table: TableHistory) -> int:
    """A family is as old as its oldest shard."""
    states = [table.states, *([_last_of_each_shard(table)] if table.shard_count else [])]
    return min(int(own[:, CREATED].min()) for own in states if len(own))


def unwritten_bytes(table: TableHistory, since: int) -> float:
    """BigQuery ages each shard and each partition by itself, and any other table as a whole."""
    created, modified, total = table.states[-1, [CREATED, MODIFIED, SIZE]].tolist()
    if table.shard_count:
        return _unwritten_shards(table, since)
    if modified <= since:
        return float(total)
    if not table.slices or created > since:
        return 0.0
    latest = table.slices.latest
    return float(min(latest[latest[:, MODIFIED] <= since, SIZE].sum(), total))


def _unwritten_shards(table: TableHistory, since: int) -> float:
    total, shard_count = int(table.states[-1, SIZE]), table.shard_count
    shards = _last_of_each_shard(table)[-shard_count:]
    recent = shards[shards[:, MODIFIED] > since]
    active = float(recent[:, SIZE].sum())
    if len(recent) == len(shards) < shard_count:  # older ones were not read: take them to be alike
        days_apart = max(np.ptp(shards[:, SLICE]) / max(len(shards) - 1, 1), 1)
        active = max(active, total * min(LONG_TERM_DAYS / days_apart / shard_count, 1))
    return 0.0 if len(recent) == shard_count else max(float(total - active), 0.0)


def loaded_rows(table: TableHistory, first_read: int, reloaded: bool) -> tuple[States, States]:
    """When rows were loaded after the first read, and how many."""
    states = table.states
    if table.shard_count:
        states = _last_of_each_shard(table)
        times, rows = states[:, CREATED], states[:, ROWS]
    else:
        added = states[:, ROWS].copy()
        kept = states[1:, CREATED] == states[:-1, CREATED]
        if reloaded:
            kept &= states[1:, MODIFIED] == states[:-1, MODIFIED]
        added[1:] -= states[:-1, ROWS] * kept
        times, rows = states[:, MODIFIED], np.maximum(added, 0)
    after = times > first_read
    return times[after], rows[after]


def _last_of_each_shard(table: TableHistory) -> States:
    assert table.slices
    states = table.slices.states[table.slices.states[:, CREATED] > 0]
    latest: States = states[::-1][np.unique(states[::-1, SLICE], return_index=True)[1]]
    return latest


def series_of(
    tables: Mapping[str, TableHistory], sizes: Mapping[str, Floats], now: int
) -> tuple[dict[str, Series], Series | None]:
    """Of each table of a dataset that is likely to stay, and of the coming and going of tables."""
    gone = {name for name, table in tables.items() if table.gone_at is not None}
    lives = [np.count_nonzero(sizes[name]) for name in gone if not sizes[name][0]]
    short_life = np.quantile(lives, 0.95) + 1 if len(lives) >= LEAST_SHORT_LIVED else 0
    staying = {
        name: own
        for name, own in sizes.items()
        if name not in gone and (own[0] or np.count_nonzero(own) > short_life)
        if tables[name].shard_count or _lifetime(tables[name]) > LONGEST_CYCLE
    }
    parts = []  # each at one size while it is there, since a table that goes takes its growth along
    for name in sizes.keys() - staying.keys():
        if (family := family_name(name)) in staying:  # it was stored alone until it had a sibling
            staying[family] = staying[family] + sizes[name]
        else:
            parts.append((sizes[name] > 0) * float(seen_states(tables[name])[-1, SIZE]))
    found, lifetimes = {}, []
    passing = np.sum(parts, axis=0).max()  # none of these lasts until it is long-term
    for name, own in staying.items():
        if first := int((own > 0).argmax()):
            parts.append((np.arange(len(own)) >= first) * own[first])
            lifetimes.append(np.inf if tables[name].shard_count else _lifetime(tables[name]))
        found[name] = _series(tables[name], own, now)._replace(first=first)
    kept = float(np.median(lifetimes or np.inf))
    return found, Series(np.sum(parts, axis=0), 0, passing, True, kept) if parts else None


def _series(table: TableHistory, sizes: Floats, now: int) -> Series:
    made, kept = made_at(table), _lifetime(table) if table.shard_count else np.inf
    if not table.shard_count and table.slices and table.slices.partitioning.expiry:
        kept = table.slices.partitioning.expiry / DAY
    settled = now - min(LONGEST_CYCLE * DAY, (now - made) // 2)  # or each load rewrites them all
    in_parts = table.shard_count or (table.slices and unwritten_bytes(table, settled))
    active = sizes[-1] - unwritten_bytes(table, now - LONG_TERM_DAYS * DAY) if in_parts else np.inf
    is_written = now - table.states[-1, MODIFIED] < LONGEST_CYCLE * DAY
    return Series(sizes, (now - made) / DAY, active if is_written else 0, bool(in_parts), kept)


def _lifetime(table: TableHistory) -> float:
    """In days, by its expiry or its newest shard's."""
    created = int(table.states[-1, CREATED])
    return max((table.expires - created) / DAY, 1) if table.expires else np.inf
