"""Where storage is heading, if each table goes on as in the last week, month or quarter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

HORIZON_MONTHS = (3, 6, 12)
DAYS_AHEAD = np.array(HORIZON_MONTHS) * 365 / 12
WEEK, MONTH = 7, 30
WINDOWS = (WEEK, MONTH, 91)
LEAST_DAYS = 15  # of snapshots; they show a weekly load twice
LONGEST_CYCLE = 35  # days; a monthly load or deletion comes within that
TWO_MONTHS = 62  # days; a shorter history may not show a monthly load or deletion twice
LONG_TERM_DAYS = 90  # after this long with no write, BigQuery halves the price
JUMP = 3  # times any other day's change
PAUSE = 3  # days; a jump may rest over a weekend
LONGEST_JUMP = 14  # days
MARGIN = 0.25  # of the growth; no pace stays as it was


class Series(NamedTuple):
    """One table or family. Sizes are in bytes, and times in days."""

    sizes: Floats  # at the end of each day since its dataset's first snapshot; 0 while not there
    age: float = 0
    active: float = 0  # the most that is billed as active if it grows no more
    ages_in_parts: bool = True  # by shards, partitions or tables
    days_kept: float = np.inf  # the age at which those expire
    first: int = 0  # the first day that a snapshot saw it


class Forecast:
    """Sums what each series will hold. A row is one case, and a column one horizon.

    The cases are the three WINDOWS with no jumps, the same with the jumps that are not over, and
    the least and the most that a month could bring besides.
    """

    def __init__(self) -> None:
        self.growth = np.zeros((2 * len(WINDOWS) + 2, len(DAYS_AHEAD)))
        self.active = np.zeros_like(self.growth)
        self.paces = np.zeros(len(WINDOWS))  # bytes a day
        self.ended_jumps = self.open_jumps = 0.0  # the bytes that they added

    def add(self, series: Series) -> None:
        size, changes = series.sizes[-1], series.sizes[1:] - series.sizes[:-1]
        changes[: series.first] = 0
        offsets, paces = self._cases(series, changes)[:, :, None]
        growing_days = np.clip(series.days_kept - size / paces.clip(1e-9), 0, DAYS_AHEAD)
        sizes = (size + offsets + paces * np.where(paces > 0, growing_days, DAYS_AHEAD)).clip(0)
        written = paces * LONG_TERM_DAYS if series.ages_in_parts else np.where(paces > 0, sizes, 0)
        self.growth += sizes - size
        self.active += np.minimum(np.maximum(written, series.active), sizes)
        self.paces += paces[: len(WINDOWS), 0]

    def _cases(self, series: Series, changes: Floats) -> Floats:
        """For each case, the bytes that come at once, and those that come each day."""
        offsets, paces = cases = np.zeros((2, len(self.growth)))
        is_ended, is_open = _jumps(changes)
        self.ended_jumps += changes[is_ended].clip(0).sum()
        self.open_jumps += changes[is_open].clip(0).sum()
        usual = _mean(changes[~(is_ended | is_open)])
        may_recur = (-usual * LONGEST_CYCLE < changes) & (changes < 0)  # as a monthly deletion does
        steady = np.where((is_ended | is_open) & ~may_recur, usual, changes)
        is_still = not steady.any()
        if _swings(steady):
            levels = (steady.cumsum() - steady.sum())[-TWO_MONTHS:]
            offsets[:], offsets[-2:] = levels.mean(), (levels.min(), levels.max())
            steady[:] = 0
        both = steady, np.where(is_open, changes, steady)
        paces[:-2] = [_mean(own[-days:]) for own in both for days in WINDOWS]
        paces[-2:] = pace = paces[1]
        if len(changes) < TWO_MONTHS:  # its mean pace since it was made shows what was not seen
            lifelong = series.sizes[-1] / series.age if series.age > TWO_MONTHS else 0
            offsets[-2] -= max(pace - lifelong, 0) * MONTH
            paces[-2:] = min(pace, lifelong), lifelong if series.active and is_still else pace
        return cases


def outlook(now: float, cases: Floats) -> Floats:
    """For each horizon, the low, the likely and the high size or price."""
    low, high = cases.min(axis=0), cases.max(axis=0)
    low, high = low - MARGIN * abs(low - now), high + MARGIN * abs(high - now)
    return np.transpose([low, np.median(cases[: len(WINDOWS)], axis=0), high]).clip(0)


def _jumps(changes: Floats) -> tuple[Mask, Mask]:
    """The days whose rise or fall dwarfs all others: of jumps that are over, and of the rest."""
    is_ended, is_open = np.zeros((2, len(changes)), bool)
    for rest in (changes.copy(), -changes):
        while (largest := rest.max(initial=0)) > 0:
            days = np.flatnonzero(rest > largest / JUMP)
            is_over = days[-1] + PAUSE < len(changes)
            is_seen_whole = is_over and days[0] > 0
            is_long = days[-1] - days[0] >= (LONGEST_JUMP if is_seen_whole else WEEK)
            if is_long or np.diff(days).max(initial=0) > PAUSE:
                break
            (is_ended if is_over else is_open)[days], rest[days] = True, 0
    return is_ended, is_open


def _swings(changes: Floats) -> bool:
    """Whether a size goes up and down again and again, and gets no further than in one fall."""
    if changes.min(initial=0) >= 0:
        return False
    sizes = np.append(0, changes.cumsum())
    crossings = np.count_nonzero(np.diff(sizes > sizes.mean()))
    fall = (np.maximum.accumulate(sizes) - sizes).max()
    rise = (sizes - np.minimum.accumulate(sizes)).max()
    return bool(crossings > 2 and abs(sizes[-1]) <= min(rise, fall))


def _mean(values: Floats) -> float:
    return float(values.sum()) / max(len(values), 1)
