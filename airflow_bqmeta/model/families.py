"""Gathers dated tables, such as `access_2026_05_01`, into families.

They are stored as single tables. Whether they are a family depends on their past too, so its
history is put together from theirs each time that it is judged.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import date_format, period_of, shard_of
from airflow_bqmeta.model.slices import Partitioning, Slices
from airflow_bqmeta.model.snapshots import Family, Snapshot, TableState
from airflow_bqmeta.model.states import INFERRED, MODIFIED, ROWS, SEEN, SHARD, SIZE, States
from airflow_bqmeta.model.time import DAY, EPOCH_DAY, to_seconds

Members = dict[int, str]  # the shards' names, by their numbers

NEAR_SECONDS = 366 * DAY


def find_families(written: Iterable[tuple[str, int]]) -> dict[str, Members]:
    """From the names of a dataset's tables, present and past, and when each was last written."""
    dated: dict[str, dict[int | None, tuple[str, int]]] = defaultdict(dict)
    for name, at in written:
        if (shard := shard_of(name)) and not shard.family.endswith("*"):
            dated[shard.family][shard.number] = name, at
    return {
        family: {number: name for number, (name, _) in tables.items() if number is not None}
        for family, tables in dated.items()
        if len(tables.keys() - {None}) > 1 and not _are_ids(family, tables)
    }


def families_in(snapshot: Snapshot) -> dict[str, Members]:
    """For where the history is not at hand."""
    return find_families((name, to_seconds(own.modified)) for name, own in snapshot.tables.items())


def _are_ids(family: str, tables: Mapping[int | None, tuple[str, int]]) -> bool:
    """`customer_202401` is an id beside `customer_202413`, or if it is written years later."""
    if not (date_format(family) or "").isalpha():  # nobody writes an id as 2024_01
        return False
    if None in tables:
        return True
    starts = period_of(family).starts(np.array(list(tables)))
    return bool(np.abs(starts - [at for _, at in tables.values()]).min() > NEAR_SECONDS)


def live_family(name: str, members: Members, tables: Mapping[str, TableState]) -> Family | None:
    shards = {n: tables[shard] for n, shard in sorted(members.items()) if shard in tables}
    if not shards:
        return None
    family = Family(len(shards), 0, 0, shards, len(shards), period_of(name))
    family.add_up()
    return family


def family_history(name: str, members: Members, tables: Mapping[str, TableHistory]) -> TableHistory:
    shards = {number: tables[shard] for number, shard in sorted(members.items())}
    states = np.concatenate([shard.states for shard in shards.values()])
    states[:, SHARD] = np.repeat(list(shards), [len(shard.states) for shard in shards.values()])
    goings = states[np.diff(states[:, SHARD], append=states[-1, SHARD] + 1) != 0]
    goings[:, SEEN] = [shard.gone_at or 0 for shard in shards.values()]
    goings[:, [ROWS, SIZE, INFERRED]] = 0
    states, goings = states[states[:, INFERRED] == 0], goings[goings[:, SEEN] > 0]
    is_gone = len(goings) == len(shards)

    changes = _in_order(np.concatenate((states, goings)))
    totals = _totals(states, goings)
    schemas = (shard.schema for shard in shards.values() if shard.schema)
    states = _in_order(states)
    states[:, SHARD] += EPOCH_DAY
    return replace(
        shards[max(shards)],
        states=states,
        present_since=min(shard.present_since for shard in shards.values()),
        gone_at=int(goings[:, SEEN].max()) if is_gone else None,
        totals=totals[:-1] if is_gone else totals,
        schema=max(schemas, key=lambda record: record.at, default=None),
        slices=_as_slices(changes, period_of(name)),
    )


def _in_order(states: States) -> States:
    ordered: States = states[np.lexsort((states[:, SHARD], states[:, SEEN]))]
    return ordered


def _as_slices(changes: States, period: Period) -> Slices:
    slices = Slices(Partitioning(period), changes, int(changes[:, MODIFIED].max()))
    slices.total = int(slices.latest[:, ROWS].sum())
    return slices


def _totals(states: States, goings: States) -> States:
    """The rows, bytes and number of shards after each snapshot. `states` are by shard."""
    is_there = np.repeat([1, 0], [len(states), len(goings)])
    steps = np.concatenate((states, goings))
    order = np.argsort(steps[:, SHARD], kind="stable")
    steps, held = steps[order], np.column_stack((steps[:, [ROWS, SIZE]], is_there))[order]
    is_first = np.diff(steps[:, SHARD], prepend=steps[0, SHARD] - 1) != 0
    steps[:, [ROWS, SIZE, SHARD]] = held - np.roll(held, 1, axis=0) * ~is_first[:, None]
    totals = steps[np.argsort(steps[:, SEEN], kind="stable")]
    totals[:, [ROWS, SIZE, SHARD]] = totals[:, [ROWS, SIZE, SHARD]].cumsum(axis=0)
    totals[:, MODIFIED] = np.maximum.accumulate(totals[:, MODIFIED])
    ends: States = totals[np.diff(totals[:, SEEN], append=-1) != 0]
    return ends
