"""Turns a batch's loads into the scores that their baseline is learned from."""

from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.growth.baseline import (
    WIDTH,
    Series,
    first_days,
)
from airflow_bqmeta.checks.learning.fill import Fill
from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS, DAYS, count_by_weekday, every_week
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints, median, quantile
from airflow_bqmeta.model.time import DAY, HOUR

# Added before the logarithm, so that a few rows more or less on a quiet day count for little.
PAD_ROWS, PAD_SHARE = 3, 0.12
TENFOLD = [[1.6], [2.15]]  # a fall and a rise, as padded scores
WINDOW_DAYS = 30  # a rolling table is taken to keep so many loads
LATE_ROWS = 0.25  # what the slices that a first snapshot finds may have gained since their loads


class Scale(NamedTuple):
    """A score is a load's logarithm. For a rolling table, it is the change in rows per `unit`."""

    is_rolling: Flags
    pad: Floats
    unit: Floats  # a grid: the rows of one of a rolling table's loads
    span: Floats  # a grid: the time that a load covers, over the usual time
    is_in_next: Flags  # a grid: no snapshot saw that day's load, so a later one's span covers it

    def rows(self, scores: Floats, days: Ints | int, tables: Ints | int) -> Floats:
        counted = np.maximum(np.exp(np.minimum(scores.astype(float), 40)) - self.pad[tables], 0)
        rows = np.where(self.is_rolling[tables], scores * self.unit[days, tables], counted)
        scaled: Floats = rows * self.span[days, tables]
        return scaled


def load_series(history: LoadHistory) -> tuple[Series, Scale]:
    loads, days, targets = history.loads, history.days, history.targets
    rolling, span = np.flatnonzero(loads.rolling), _spans(history)
    slack, (covered, is_in_next, is_known) = _slack(history, span), _missed_snapshots(history)
    span = span * covered
    value = np.where(loads.judged, loads.value.astype(np.float32), np.nan) / span
    positive = np.where(value > 0, value, np.nan)
    opening = first_days(loads.first, days.latest)
    pad = PAD_ROWS + PAD_SHARE * np.nan_to_num(median(positive[opening, history.writes.tables]))
    scores = np.log(positive + pad)
    unit, chance = np.ones((2, *scores.shape), np.float32)
    sizes = np.array([days.rows[np.maximum(DAY_NUMBERS - back, 1), rolling] for back in (1, 2, 3)])
    unit[:, rolling] = median(sizes) / WINDOW_DAYS + PAD_ROWS  # one bad day does not move it
    chance[:, rolling] = np.sqrt(1 / unit[:, rolling])
    scores[:, rolling] = value[:, rolling] / unit[:, rolling]
    scores[~is_known] = np.nan

    is_judged = [
        [t.settings.growth.judges(is_rise=rise) for t in targets] for rise in (False, True)
    ]
    series = Series(
        scores,
        chance,
        slack,
        history.dates.holiday,
        _accepted_loads(history),
        loads.first,
        days.latest,
        ~loads.rolling,
        np.array([WIDTH[target.settings.sensitivity] for target in targets], np.float32),
        np.where(is_judged, TENFOLD, np.inf),
    )
    return series, Scale(loads.rolling, pad, unit, span, is_in_next)


def _spans(history: LoadHistory) -> Floats:
    """What a snapshot finds in a table that is written all the time depends on when it looks."""
    writes, days = history.writes, history.days
    tables = np.flatnonzero(history.timing.continuous & (history.loads.kind != Fill.REPLACED))
    end, start = days.end[:, tables], days.start[:, tables]
    measured = days.written[:, tables] & (start >= writes.first[tables])
    # A slice counts from the time of day when slices usually begin, even if it began late.
    midnight = writes.modified[end] - history.timing.at[end] % DAY
    begins = np.nan_to_num(median(np.where(measured, writes.created[end] - midnight, np.nan)))
    begun = np.minimum(writes.created[end], midnight + begins)
    since = np.where(writes.sharded[tables], begun, writes.modified[start])
    elapsed = np.where(measured, np.maximum(writes.modified[end] - since, HOUR), np.nan)
    spans = np.ones(days.end.shape, np.float32)
    spans[:, tables] = np.nan_to_num(elapsed / median(elapsed), nan=1)
    return spans


def _missed_snapshots(history: LoadHistory) -> tuple[Floats, Flags, Flags]:
    """After a day with no snapshot, two loads look like one.

    Gives how many of its usual loads each day's covers, the days that it covers, and the loads
    that can be learned from. A weekday that never has a snapshot is simply part of the next.
    """
    days, loads, due = history.days, history.loads, history.weekdays.due
    is_past = (loads.first < DAY_NUMBERS) & (days.latest > DAY_NUMBERS) & ~loads.holds
    unseen = ~days.watched & is_past
    spans, is_known = np.ones(unseen.shape, np.float32), ~np.roll(unseen, 1, axis=0)
    is_in_next = np.zeros_like(unseen)
    is_daily = ~(loads.rolling | history.timing.frequent | history.timing.continuous)
    own = np.flatnonzero(unseen.any(axis=0) & is_daily)
    if not len(own):
        return spans, is_in_next, is_known
    unseen, due = unseen[:, own], due[:, own] & ~history.dates.may_be_off[:, own]
    never = every_week(2 * count_by_weekday(unseen) > count_by_weekday(is_past[:, own]))
    is_whole = np.roll(unseen == never, 1, axis=0)
    values = np.where(days.written[:, own], loads.value[:, own], 0)
    values = np.where(is_whole & is_past[:, own] & ~unseen, values, np.nan)
    usual = np.tile(median(values.reshape(DAYS // 7, 7, -1)), (DAYS // 7, 1))
    extra = np.where(never | (usual == 0), 0, np.where(due, usual, np.nan))
    owed = np.zeros(extra.shape)
    for day in np.flatnonzero(unseen.any(axis=1)).tolist():
        owed[day + 1] = np.where(unseen[day], owed[day] + extra[day], 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        covers = np.where(owed == 0, 1, 1 + owed / usual)
    is_known[:, own] = (covers >= 1) & (covers < np.inf) & ~np.roll(never & ~unseen, 1, axis=0)
    spans[:, own] = np.where(is_known[:, own] & ~unseen, covers, 1)
    following = np.minimum.accumulate(np.where(unseen, DAYS - 1, DAY_NUMBERS)[::-1])[::-1]
    is_in_next[:, own] = unseen & np.take_along_axis(is_known[:, own], following, axis=0)
    return spans, is_in_next, is_known


def _slack(history: LoadHistory, span: Floats) -> Floats:
    """A load is hard to compare if it was scaled, or is made of writes that come by chance.

    So are the first slices that snapshots saw arrive: the older ones already had their late rows.
    """
    writes, slack = history.writes, np.minimum(np.abs(np.log(span)), 1)
    tables = np.flatnonzero(history.timing.frequent & ~history.timing.continuous)
    written = (history.days.end - history.days.start)[:, tables]
    counts: Floats = np.where(np.isnan(history.loads.value[:, tables]), np.nan, written)
    varies = np.fmin(*(quantile(np.abs(counts[n:] - counts[:-n]), 0.7) for n in (1, 7)))
    slack[:, tables] += varies > median(counts) / 20
    tables = np.flatnonzero(writes.sharded & (history.days.last_inferred > 0))
    since = DAY_NUMBERS - history.days.last_inferred[tables]
    slack[:, tables] += LATE_ROWS * ((since > 0) & (since <= 3))
    return slack


def _accepted_loads(history: LoadHistory) -> Flags:
    """The loads that someone accepted as normal."""
    writes, rows = history.writes, history.days.rows
    accepted = np.zeros(rows.shape, bool)
    for table, target in enumerate(history.targets):
        for time in target.accepted:
            first, last = writes.first[table], writes.last[table]
            state = first + np.count_nonzero(writes.modified[first : last + 1] <= time) - 1
            if state < first:
                continue
            day, size = history.timing.at[state] // DAY, writes.rows[state]
            if history.timing.frequent[table]:  # its new level shows in full only on the next day
                accepted[day : day + 2, table] |= rows[day : day + 2, table] >= 0.75 * size
            else:
                accepted[day, table] |= rows[day, table] == size
    return accepted
