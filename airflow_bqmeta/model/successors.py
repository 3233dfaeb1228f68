"""Tables that go on under another name, and hand over their history."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.slices import Slices
from airflow_bqmeta.model.snapshots import TABLE
from airflow_bqmeta.model.states import CREATED, INFERRED, MODIFIED, SEEN
from airflow_bqmeta.model.time import WEEK

SIDE_BY_SIDE = WEEK  # two versions that are both written for longer are two tables
TURN = 0.75  # of the usual time between writes; one that comes sooner may be only a trial
MOST_VERSIONS = 100  # with more tables of one stem, the digits are ids
SQLMESH_DATASETS = "sqlmesh__"  # there, any fingerprint can be put in use again

_SUFFIX = re.compile(r"(?:(?<=__)[0-9]{7,10}|(?<=_[vV])(?P<version>[0-9]{1,3}))\Z")


def find_successors(dataset: str, tables: Mapping[str, TableHistory]) -> dict[str, str]:
    """For each table that has handed over, the one that goes on in its place."""
    versions: dict[str, dict[str, int]] = defaultdict(dict)
    for name, table in tables.items():
        if table.type == TABLE and name[-1].isdigit() and (suffix := _SUFFIX.search(name)):
            versions[name[: suffix.start()]][name] = int(suffix["version"] or 0)
    successors = {}
    for own in (own for own in versions.values() if len(own) <= MOST_VERSIONS):
        for old in own:
            heirs = [
                new
                for new in own
                if own[new] >= own[old]
                and _took_turn(tables[new], tables[old])
                and (dataset.startswith(SQLMESH_DATASETS) or _came_late(tables[new], tables[old]))
            ]
            if heirs:
                successors[old] = min((_next_write(tables[n], tables[old]), n) for n in heirs)[1]
    return successors


def _written(table: TableHistory) -> int:
    return int(table.states[-1, MODIFIED])


def _next_write(new: TableHistory, old: TableHistory) -> int:
    times = new.states[:, MODIFIED]
    return int(times[times > _written(old)].min())


def _took_turn(new: TableHistory, old: TableHistory) -> bool:
    """The new one was written when the old one's next write was due, or the old one is gone."""
    if _written(new) <= _written(old):
        return False
    if old.gone_at is not None or new.gone_at is not None:
        return old.gone_at is not None
    gaps = np.diff(np.unique(old.states[-15:, MODIFIED]))
    return bool(_written(new) - _written(old) > TURN * (np.median(gaps) if len(gaps) else 0))


def _came_late(new: TableHistory, old: TableHistory) -> bool:
    made = int(new.states[:, CREATED].min())
    return made > max(int(old.states[:, CREATED].min()), _written(old) - SIDE_BY_SIDE)


def handed_over(
    successors: Mapping[str, str], tables: Mapping[str, TableHistory]
) -> dict[str, TableHistory]:
    """Each successor's history, after those of the tables before it."""
    joined = {new: tables[new] for new in successors.values()}
    for old in sorted(successors, key=lambda name: _written(tables[name])):
        joined[successors[old]] = _after(joined.get(old, tables[old]), joined[successors[old]])
    return joined


def _after(old: TableHistory, new: TableHistory) -> TableHistory:
    first = new.states[0]
    earlier = old.states[old.states[:, MODIFIED] < first[MODIFIED]]
    earlier = earlier[(earlier[:, SEEN] < first[SEEN]) | (earlier[:, INFERRED] == 1)]
    if len(earlier) < 2:  # a table that was built once was a trial
        return new
    slices = new.slices
    if slices and old.slices and old.slices.partitioning.period is slices.partitioning.period:
        before = old.slices.states[old.slices.states[:, SEEN] < first[SEEN]]
        states = np.concatenate((before, slices.states))
        slices = Slices(slices.partitioning, states, slices.table_modified, slices.total)
    states, since = np.concatenate((earlier, new.states)), min(old.present_since, new.present_since)
    return replace(new, states=states, present_since=since, slices=slices)
