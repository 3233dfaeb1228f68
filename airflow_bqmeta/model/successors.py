"""Tables that go on under another name, and hand over their history."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations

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

# A version, or a fingerprint: hexadecimal digits with a letter, a UUID, or digits after `__`.
_MARK = re.compile(
    r"""(?:^|[_-]+)(?:[vV](?P<version>[0-9]{1,3})
    |[0-9a-f]{8}(?:[_-][0-9a-f]{4}){3}[_-][0-9a-f]{12}
    |(?=[a-f]*[0-9])(?=[0-9]*[a-f])[0-9a-f]{7,64}
    |(?<=__)[0-9]{7,10})(?![^_-])""",
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def _unmarked(name: str) -> tuple[str, int] | None:
    """The name with no version or fingerprint, and its version. None if it has neither."""
    marks = list(_MARK.finditer(name))
    version = max((int(mark["version"] or 0) for mark in marks), default=None)
    return None if version is None else (_MARK.sub("", name).lstrip("_-"), version)


def find_successors(
    tables: Mapping[str, TableHistory], *, reuses_names: bool = False
) -> dict[str, str]:
    """For each table that has handed over, the one that goes on in its place."""
    versions: dict[str, dict[str, int]] = defaultdict(dict)
    for name, table in tables.items():
        if table.type == TABLE and (found := _unmarked(name)):
            versions[found[0]][name] = found[1]
    successors = {}
    for stem, own in versions.items():
        if stem in tables and tables[stem].type == TABLE and any(own.values()):
            own[stem] = 1  # `orders` came before `orders_v2`
        if len(own) > MOST_VERSIONS or (not reuses_names and _are_ids(own, tables)):
            continue
        for old in own:
            heirs = [
                new
                for new in own
                if own[new] >= own[old]
                and _took_turn(tables[new], tables[old])
                and (reuses_names or _came_late(tables[new], tables[old]))
            ]
            if heirs:
                successors[old] = min((_next_write(tables[n], tables[old]), n) for n in heirs)[1]
    return successors


def _are_ids(versions: Mapping[str, int], tables: Mapping[str, TableHistory]) -> bool:
    """Fingerprints follow each other. Tables that are written side by side belong to customers."""
    own = [tables[name] for name, version in versions.items() if not version]
    spans = sorted((int(table.states[:, CREATED].min()), _written(table)) for table in own)
    return any(min(a[1], b[1]) - b[0] > SIDE_BY_SIDE for a, b in combinations(spans, 2))


def take_turns(tables: Sequence[TableHistory]) -> bool:
    """Whether one pipeline writes now one of them and now another, and has swapped twice."""
    writes = sorted(
        {(at, n) for n, t in enumerate(tables) for at in t.states[:, MODIFIED].tolist()}
    )
    watched = min(int(table.states[0, SEEN]) for table in tables) - WEEK
    times, who = np.array([own for own in writes if own[0] >= watched] or writes[-1:]).T
    gaps, is_swap = np.diff(times), np.diff(who) != 0
    if np.count_nonzero(is_swap) < 2 or is_swap.all():
        return False
    step = np.median(gaps[~is_swap])
    # Two live tables each keep their own pace, whatever is written in between.
    is_beside = is_swap[1:] & (who[2:] == who[:-2]) & (times[2:] - times[:-2] < step / TURN)
    is_steady = np.mean((TURN * step < gaps) & (gaps < step / TURN)) > 0.5
    return bool(is_steady and 4 * np.count_nonzero(is_beside) < np.count_nonzero(is_swap))


def in_turns(tables: Sequence[TableHistory]) -> TableHistory:
    """The writes of tables that take turns, as the history of the one that was written last."""
    states = np.concatenate([table.states for table in tables])
    states = states[np.lexsort((states[:, SEEN], states[:, MODIFIED]))]
    states[:, SEEN] = np.maximum.accumulate(states[:, SEEN])
    return replace(max(tables, key=_written), states=states)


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
