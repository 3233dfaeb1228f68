"""Damage to a table without slices: it was truncated or doubled, and loads do not mend that."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.growth.damage import (
    LEAST_FALL,
    MOST_DOUBLED,
    REPAIRED,
    TOLD_SECONDS,
    Damage,
)
from airflow_bqmeta.checks.growth.verdicts import LoadJudge
from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS, LEAST_DAYS, Fill
from airflow_bqmeta.checks.learning.stats import Flags, Ints
from airflow_bqmeta.model.time import DAY

LOST_SHARE = 0.25  # a table that loses more of its rows than this was truncated
DOUBLED = 1.8
CALM_SHARE = 0.03  # a table whose size never moved by more than this is not expected to
WRITES_PER_FAULT = 14  # one jump in this many writes was a fault, not a habit


class Resize(NamedTuple):
    damage: Damage
    place: int  # of the state that did it
    repair: int  # the place of the state that repaired it, or else 0


def resizes(judge: LoadJudge) -> Iterator[tuple[int, Resize]]:
    """Each table's latest damage. A table that each load replaces has none: loads repair it."""
    w, suspects = judge.history.writes, _suspects(judge)
    for table in np.unique(w.table[suspects]).tolist():
        found: Resize | None = None
        is_rolling = judge.history.loads.rolling[table]
        for place in suspects[w.table[suspects] == table].tolist():
            if found and found.damage.is_sure and not 0 < found.repair < place:
                continue
            if (not found or found.repair != place) and (damage := _damage_at(judge, place)):
                later = w.rows[place : w.last[table] + 1].tolist()
                found = Resize(damage, place, _repair_of(damage, place, later, is_rolling))
        if found:
            yield table, found


def _suspects(judge: LoadJudge) -> Ints:
    """The places of the recent writes that moved a table's size by much."""
    w, loads = judge.history.writes, judge.history.loads
    before = np.roll(w.rows, 1)
    places = np.flatnonzero(w.changed & (np.abs(w.rows - before) > LEAST_FALL * before))
    table, rows, before = w.table[places], w.rows[places], before[places]
    is_recent = w.seen[places] > w.now[table] - TOLD_SECONDS
    is_recent &= before >= 2 * FEWEST_ROWS  # a smaller table can halve by chance
    is_still_empty = (rows == 0) & (places == w.last_change[table])
    is_still_empty &= before >= np.minimum(np.maximum.reduceat(w.rows, w.first)[table] / 2, 100)
    keep = (is_recent | is_still_empty) & ~loads.holds[table] & ~w.sharded[table]
    places, is_far = places[keep], _is_far(before[keep], rows[keep])

    # Where loads are judged, the baseline says whether this one was out of the ordinary.
    days, table = judge.history.timing.at[places] // DAY, w.table[places]
    is_judged = loads.judged[table] & ~np.isnan(loads.value[days, table])
    asked = is_judged & is_far
    is_suspect = ~is_judged & (is_far | ~loads.judged[table])
    found = judge.verdicts(days[asked], table[asked])
    is_suspect[asked] = found.is_wrong | (found.is_unusual & ~loads.rolling[table[asked]])
    suspects: Ints = places[is_suspect]
    return suspects


def _is_far(before: Ints, rows: Ints | int) -> Flags:
    return (rows < (1 - LOST_SHARE) * before) | (rows > DOUBLED * before)


def _damage_at(judge: LoadJudge, place: int) -> Damage | None:
    w, loads = judge.history.writes, judge.history.loads
    table = w.table[place]
    earlier, rows = w.rows[w.first[table] : place], int(w.rows[place])
    damage = Damage(None, int(earlier[-1]), rows, int(w.modified[place]), int(w.seen[place]))
    damage = damage._replace(is_latest=place == w.last_change[table])
    if len(earlier) > 1 and _is_far(earlier[-2], earlier[-1]) and not _is_far(earlier[-2], rows):
        return None  # it is back at the size before a jump
    if loads.judged[table]:
        return damage
    moves = np.diff(earlier) / np.maximum(earlier[:-1], 1)
    if _is_far(earlier[-1], w.rows[place]) and rows < MOST_DOUBLED * earlier[-1]:
        young = loads.kind[table] == Fill.UNKNOWN
        return damage if _is_unlike(earlier, rows, young, loads.recreated[table]) else None
    # It is written again and again with the same rows, so even a smaller change is unusual.
    is_constant = len(moves) >= LEAST_DAYS and np.abs(moves).max() < CALM_SHARE
    is_rewritten = 2 * np.count_nonzero(moves) < len(moves)
    return damage._replace(is_sure=False) if is_constant and is_rewritten else None


def _is_unlike(earlier: Ints, rows: int, young: bool, recreated: bool) -> bool:
    """Whether this size is unexpected, given the table's earlier sizes."""
    if rows == 0:
        return int(np.count_nonzero((earlier[1:] == 0) & (earlier[:-1] > 0))) < 2
    moves = np.diff(earlier) / np.maximum(earlier[:-1], 1)
    faults = len(moves) // WRITES_PER_FAULT
    if len(moves) >= 2 and np.count_nonzero(np.abs(moves) > CALM_SHARE) <= 2 * faults:
        return True
    if rows == 2 * earlier[0] == 2 * earlier[-1] and not moves.any():
        return True  # the same load, run again
    if rows > earlier[-1]:
        return not recreated and len(moves) >= 2 and 0 <= moves.min() <= moves.max() < LOST_SHARE
    if 10 * rows < earlier.min() and (len(moves) or not young):
        return bool(moves.min(initial=0) > -LOST_SHARE)
    only_grew = int(np.count_nonzero(moves < 0)) <= faults
    return only_grew and not recreated and len(moves) >= (2 if young else 4)


def _repair_of(damage: Damage, place: int, rows: list[int], is_rolling: bool) -> int:
    """The position of the first state that undoes most of the damage, or 0 if none does."""
    extra = damage.rows - damage.good
    for later in range(1, len(rows)):
        undone = max((rows[later] - rows[n]) / -extra for n in (0, later - 1))
        if undone >= (0.5 if is_rolling else REPAIRED):  # a window's size moves meanwhile
            return place + later
    return 0
