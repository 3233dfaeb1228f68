"""Learns which inputs a table follows, and by what ratio.

Either side may be counted by the rows that a build added, or by those that it holds. Every way of
pairing them is a candidate, and the one that predicts the table most narrowly counts.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.learning.fill import FEWEST_ROWS
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints
from airflow_bqmeta.model.time import DAY, WEEK

LEAST_BUILDS, LEAST_DAYS = 7, 6  # with rows; twice as many builds unless it follows row for row
MOST_SUMMED = 5  # of so many inputs, every sum is tried; of more, each alone and all together
RECENT = 14  # builds, whose ratio is the usual one
WIDEST = 0.12  # a ratio with a larger spread is not steady
ROW_FOR_ROW = 0.002
SPREADS = 4.9  # a margin, with a long history
FEW_BUILDS = 6  # with this many the margin is doubled
BETTER = 0.8  # than its own median, must an input predict it
OFTEN = 0.2  # of its builds
DOUBT = 0.3  # how far a ratio may bend beyond the loads seen, if it has held through large swings
SLIGHT = 0.03  # of a day's rows; a smaller mismatch is none


class Fit(NamedTuple):
    """The arrays have a value for each build."""

    inputs: tuple[int, ...]  # the places of those whose sum it follows
    counts_held: bool  # or else its rows are those that each build added
    input_counts_held: bool
    ratio: float
    is_exact: bool
    rows: Floats
    read: Floats
    predicted: Floats
    low: Floats
    high: Floats

    def beyond(self, build: int) -> float:
        """The rows that it has too many, or too few; 0 within its range."""
        is_outside = self.rows[build] < self.low[build] or self.rows[build] > self.high[build]
        return float(self.rows[build] - self.predicted[build]) * bool(is_outside)


def best_fit(own: Floats, inputs: Floats, times: Ints, is_sound: Flags, width: float) -> Fit | None:
    """`own` has the rows added and the rows held, for each build.

    `inputs` has both for each input, each as the likeliest, the least and the most.
    """
    sums = _sums(len(inputs))
    summed = np.array([inputs[list(places)].sum(axis=0) for places in sums])
    read = summed[:, :, 0][None, :, :, :]  # own measure, sum, input's measure, build
    rows = own[:, None, None, :]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(rows / read)
    is_counted = is_sound & (np.abs(read) >= FEWEST_ROWS) & ~np.isnan(rows)
    ratios = np.where(is_counted, np.nan_to_num(ratios, nan=9, posinf=9, neginf=9), np.nan)
    (centres,) = _quantile(ratios, 0.5)
    spreads, worst = _quantile(np.abs(ratios - centres[..., None]), 0.75, 0.95)
    errors = spreads * _quantile(np.where(is_counted, np.abs(rows), np.nan), 0.5)[0]
    counts = is_counted.sum(axis=-1)
    is_steady = (spreads < WIDEST) & (counts >= LEAST_BUILDS * (1 + (spreads > ROW_FOR_ROW)))
    is_steady &= centres < 9
    # The sizes of two tables that only grow change too slowly to show anything.
    often_shrinks = np.count_nonzero(own[0, is_sound] <= 0) >= OFTEN * np.count_nonzero(is_sound)
    if not often_shrinks:
        is_steady[1] &= spreads[1] == 0
    if not is_steady.any():
        return None
    best = np.unravel_index(np.where(is_steady, errors + worst, np.inf).argmin(), errors.shape)
    held, places, input_held = map(int, best)
    is_used = is_counted[best]
    if np.ptp(times[is_used]) < LEAST_DAYS * DAY:
        return None
    is_equal = centres[best] == spreads[best] == 0
    has_moved = not spreads[best] and len(set(read[0, places, input_held, is_used].tolist())) > 2
    if not (is_equal or has_moved or _tells_more(own, times, is_sound, float(errors[best]))):
        return None
    figures = own[held], summed[places, input_held], ratios[best], times
    # A table that only grows is large beside its day's rows, however it is counted.
    day = np.nanmean(np.abs(own[int(held and often_shrinks), is_used])) * counts[best] * DAY
    least = SLIGHT * day / (np.ptp(times[is_used]) + DAY)
    fit = Fit(sums[places], bool(held), bool(input_held), *_ranges(*figures, width, least))
    # It may change with no input too, as by a nightly clean-up.
    is_idle = np.abs(fit.read) < FEWEST_ROWS
    if len(moves := np.abs(fit.rows[is_idle & is_sound])) > 2:
        room = is_idle * 2 * np.sort(moves)[3 * (len(moves) - 1) // 4]
        return fit._replace(low=fit.low - room, high=fit.high + room)
    return fit


def _sums(count: int) -> Sequence[tuple[int, ...]]:
    sizes = range(1, count + 1) if count <= MOST_SUMMED else (1, count)
    return [places for size in sizes for places in combinations(range(count), size)]


def _quantile(values: Floats, *shares: float) -> list[Floats]:
    """Along the last axis, of those that are known."""
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=-1) - 1, 0)
    places = np.rint(last[..., None] * shares).astype(np.int64)
    return list(np.moveaxis(np.take_along_axis(np.sort(values), places, axis=-1), -1, 0))


def _tells_more(own: Floats, times: Ints, is_sound: Flags, error: float) -> bool:
    """Two tables that grow calmly, or that rest on the same days, keep a ratio by chance.

    So the input must predict the table better than its own last build, last week or median does.
    """
    week_ago = np.minimum(times.searchsorted(times - WEEK - DAY // 4), len(times) - 1)
    sound = np.where(is_sound, own, np.nan)
    misses = np.abs(np.concatenate((sound - sound[:, week_ago], np.diff(sound, prepend=np.nan))))
    misses[:2, times - times[week_ago] < WEEK - DAY // 4] = np.nan
    from_median = np.abs(sound - _quantile(sound, 0.5)[0][:, None])
    (alone,) = _quantile(np.append(misses, BETTER * from_median, axis=0), 0.75)
    return bool(error < np.fmin.reduce(alone))


def _ranges(
    rows: Floats, read: Floats, ratios: Floats, times: Ints, width: float, least: float
) -> tuple[float, bool, Floats, Floats, Floats, Floats, Floats]:
    is_used = ~np.isnan(ratios)
    used, weekdays = ratios[is_used], times // DAY % 7
    residuals = ratios - np.median(used)
    scale = np.quantile(np.abs(residuals[is_used]), 0.75)
    is_exact = bool(scale <= ROW_FOR_ROW)
    ratio, moves = float(np.exp(np.median(used[-RECENT:]))), np.zeros(len(times))
    size = np.median(np.abs(rows[is_used]))
    spread = float(scale)  # rounding, where it is exact
    if not is_exact:
        is_usual = np.abs(residuals) < 4 * scale
        counts = np.bincount(weekdays[is_usual], minlength=7)
        moves = (np.bincount(weekdays[is_usual], residuals[is_usual], 7) / (counts + 2))[weekdays]
        level = np.clip(ratios - moves, *(np.median(used) + np.array([-4, 4]) * scale))
        ratio = float(np.exp(np.mean(level[is_usual][-RECENT:])))
        # Chance is added below, so it is taken out here.
        chance = np.mean(1 / np.maximum(np.abs(rows[is_usual]), 1))
        variance = np.mean((residuals - moves)[is_usual] ** 2)
        spread = float(np.sqrt(max(variance - chance / 2, variance / 4)))
    predicted = read * ratio * np.exp(moves)
    likely = predicted[0]
    spreads = SPREADS * (1 + FEW_BUILDS / len(used)) * width
    margin = spreads * np.sqrt((spread * likely) ** 2 + np.abs(likely) / 2 * (not is_exact))
    margin = np.maximum(margin, max(FEWEST_ROWS, min(SLIGHT * np.abs(likely[-1]), least)))
    if not is_exact:  # the ratio is known only for loads like the earlier ones
        sizes = np.sort(likely[is_used])
        nearest = likely.clip(sizes[1], sizes[-2])
        doubt = DOUBT if np.ptp(sizes[1:-1]) > 8 * scale * size else 1
        predicted = np.append(predicted, [likely + doubt * (nearest - likely)], axis=0)
    low, high = predicted.min(axis=0) - margin, predicted.max(axis=0) + margin
    return ratio, is_exact, rows, read[0], likely, np.floor(low), np.ceil(high)
