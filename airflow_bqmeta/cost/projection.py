"""Adds up where each table is heading, and so forecasts the size of them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.cost.forecast import (
    LEAST_DAYS,
    LONGEST_CYCLE,
    MONTH_DAYS,
    Floats,
    Outlook,
    forecast,
    trend_of,
)

LONG_TERM_DAYS = 90  # after this long with no write, BigQuery halves the price
MOST_UNSURE = 0.4  # the share of a forecast that may rest on growth that is too new to trust
JUMPS_VARY = 0.25  # the pace of weekly and monthly loads rests on only a few of them
LEAST_SHORT_LIVED = 3  # with this many short-lived tables, they are usual in a dataset


@dataclass(frozen=True)
class Life:
    """One table or family. Its days are places in `sizes`."""

    sizes: Floats  # at the end of each day, up to its dataset's last snapshot
    first: int  # the first day that a snapshot saw it
    is_new: bool  # it was made after its dataset's first snapshot
    gone: int | None = None
    days_before: float = 0  # its age on that first day
    is_family: bool = False
    days_kept: float | None = None  # the age at which its shards or partitions expire
    lifetime: float | None = None  # days from its making to its own expiry
    days_unwritten: float = 0  # on its first day; 0 if it has been written since

    @property
    def age(self) -> float:
        return self.days_before + (len(self.sizes) if self.gone is None else self.gone) - self.first


class Projected(NamedTuple):
    sizes: Outlook
    aged: float  # bytes of shards and kept tables that will have turned long-term by then
    aged_share: float  # of any further growth


class _Stream(NamedTuple):
    """What grows by new shards, tables or expiring partitions."""

    size: float
    pace: float
    most: float  # the size at which as much expires as comes
    ages: bool

    def long_term(self, size: float) -> float:
        return max(size - self.pace * LONG_TERM_DAYS, 0)


class Projection:
    def __init__(self, days: int) -> None:
        self.once = 0.0  # bytes of the loads that are taken not to come again
        self._changes = np.zeros(days - 1)
        self._by_jumps = 0.0
        self._swing = np.zeros(2)
        self._streams: list[_Stream] = []
        self._too_young = 0.0  # bytes a day that are counted, but may stop or be deleted
        self._maybe_monthly = 0.0  # bytes a day that are not counted, but may come

    def add(self, lives: Sequence[Life], first_day: int) -> list[bool]:
        """Adds one dataset. Returns for each table whether it is expected to last."""
        gone = (life for life in lives if life.gone is not None)
        passed = [life.age for life in gone if life.is_new or life.age <= LONGEST_CYCLE]
        usual_life = np.quantile(passed, 0.95) + 1 if len(passed) >= LEAST_SHORT_LIVED else 0
        stays = [life.gone is None and not _is_short_lived(life, usual_life) for life in lives]
        lasting = [life for life, own in zip(lives, stays, strict=True) if own]
        for life in lasting:
            self._add_table(life)
        if new := [life for life in lasting if life.is_new]:
            self._add_new_tables(new, first_day)
        if passing := [life for life in lives if _is_short_lived(life, usual_life)]:
            total = np.sum([life.sizes for life in passing], axis=0)
            recent = total[max(first_day, len(total) - LONGEST_CYCLE) :]
            self._swing += np.quantile(recent, (0.02, 0.98)) - total[-1]
        return stays

    def _add_table(self, life: Life) -> None:
        sizes = life.sizes[life.first :]
        if not np.ptp(sizes):
            self._maybe_monthly += _pace_of_unseen_loads(life)
            return
        trend, size = trend_of(sizes), float(sizes[-1])
        self._count(trend.changes, life.first, trend.by_jumps)
        self._swing += trend.swing
        self.once += trend.once
        self._maybe_monthly += trend.maybe_monthly / MONTH_DAYS
        if (pace := trend.pace) <= 0:
            return
        by_slices = life.is_family or life.days_kept
        # An older table that holds under a month of its loads may be emptied each month.
        was_emptied = not by_slices and size < pace * min(LONGEST_CYCLE, life.age / 2)
        if len(sizes) <= LEAST_DAYS or was_emptied:
            self._too_young += pace
        if by_slices:
            most = max(pace * life.days_kept, size) if life.days_kept else np.inf
            self._streams.append(_Stream(size, pace, most, ages=life.is_family))

    def _add_new_tables(self, new: Sequence[Life], first_day: int) -> None:
        """Tables that are made day after day, and kept, are growth of their own."""
        made = np.zeros(len(new[0].sizes))
        for life in new:
            made[life.first :] += life.sizes[life.first]
        trend = trend_of(made[first_day:])
        self._count(trend.changes, first_day, trend.by_jumps)
        if (pace := trend.pace) > 0:
            lifetime = float(np.median([life.lifetime or np.inf for life in new]))
            self._streams.append(_Stream(made[-1], pace, max(pace * lifetime, made[-1]), ages=True))
            self._too_young += pace if max(life.age for life in new) <= LONGEST_CYCLE else 0

    def _count(self, changes: Floats, first: int, by_jumps: float) -> None:
        """On the days that no snapshot saw it, it counts at its mean pace."""
        whole = np.full(len(self._changes), changes.mean())
        whole[first : first + len(changes)] = changes
        self._changes += whole
        self._by_jumps += by_jumps

    def project(self, size: float, first: int, last: int, days_ahead: float) -> Projected | None:
        """None where the history is too short to tell, even to within a factor of two."""
        changes = self._changes[first:last] + self._by_jumps
        steady = np.append(0, changes.cumsum())
        outlook = forecast(steady - steady[-1] + size, days_ahead)
        if outlook is None:
            return None
        grown = [(s, s.size + s.pace * days_ahead) for s in self._streams]
        expired = sum(max(unbounded - s.most, 0) for s, unbounded in grown)
        least, most = self._swing
        few_jumps = JUMPS_VARY * abs(self._by_jumps) * days_ahead
        low, likely, high = (
            max(float(case + swing - expired), 0)
            for case, swing in zip(outlook, (least, (least + most) / 2, most), strict=True)
        )
        young, monthly = self._too_young * days_ahead, self._maybe_monthly * days_ahead
        if min(young, likely - size) > MOST_UNSURE * likely or monthly > MOST_UNSURE * likely:
            return None
        low = max(min(low, likely - few_jumps, max(likely - young, min(size, likely))), 0)
        if_monthly = (1 + JUMPS_VARY) * monthly + self._maybe_monthly * MONTH_DAYS  # one is due
        high = max(high, likely + if_monthly + few_jumps)
        ageing = [(s, min(unbounded, s.most)) for s, unbounded in grown if s.ages]
        aged = sum(s.long_term(then) - s.long_term(s.size) for s, then in ageing)
        pace = float(changes.mean())
        share = min(sum(s.pace for s, _ in ageing) / pace, 1) if pace > 0 else 0
        return Projected(Outlook(low, likely, high), aged, share)


def _pace_of_unseen_loads(life: Life) -> float:
    """An old table that was written just before a short history may be loaded once a month."""
    silence = life.days_unwritten + len(life.sizes) - life.first
    is_monthly = life.days_unwritten and silence < LONGEST_CYCLE < life.age - silence
    return float(life.sizes[-1]) / life.age if is_monthly else 0


def _is_short_lived(life: Life, usual_life: float) -> bool:
    expires_soon = life.lifetime is not None and life.lifetime <= LONGEST_CYCLE
    return expires_soon or (life.age <= usual_life and (life.is_new or life.gone is not None))
