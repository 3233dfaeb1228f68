"""A built table's latest builds, beside what its inputs held when each began."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.following.fit import LEAST_BUILDS, Fit, best_fit
from airflow_bqmeta.checks.following.sources import Source
from airflow_bqmeta.checks.growth.baseline import WIDTH
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import GROWTH
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import MODIFIED
from airflow_bqmeta.model.time import DAY, HOUR

LEARNED_DAYS, MOST_BUILDS = 70, 240
MADE_UP_WITHIN = 3  # builds
LONGEST_BUILD = 6 * HOUR


class Following(NamedTuple):
    inputs: Sequence[TableRef]  # it follows their sum
    fit: Fit
    written: Ints  # for each build
    seen: Ints
    is_apart: Flags  # it is judged by another rule, as a purge by habit or a person's work is
    is_behind: bool  # the latest build came before an input's load, and not long before

    def is_mismatch(self, build: int) -> bool:
        """A build that puts right what those just before it had wrong is none."""
        fit = self.fit
        if self.is_apart[build] or not fit.beyond(build):
            return False
        misses = np.nan_to_num(fit.rows - fit.predicted)[build::-1]
        sums = np.cumsum(misses[: MADE_UP_WITHIN + 1])[1:]
        near = min(fit.high[build] - fit.low[build], abs(misses[0])) / 2
        return fit.counts_held or not (np.abs(sums) <= near).any()

    @property
    def names(self) -> str:
        return " and ".join(f"{ref.dataset}.{ref.table}" for ref in self.inputs)

    @property
    def how(self) -> str:
        if self.fit.is_exact and abs(self.fit.ratio - 1) < 0.002:
            return "row for row"
        return f"with {'about ' * (not self.fit.is_exact)}{self.fit.ratio:.3g} rows for each row"


def may_follow(target: Target) -> bool:
    is_learned = target.demands.judges_loads and target.demands.learns_loads and target.has_history
    return is_learned and GROWTH in target.demands.checks and len(target.loads) > LEAST_BUILDS


def following(target: Target, own: Source, inputs: dict[TableRef, Source]) -> Following | None:
    """None if it follows nothing, or if its inputs at its latest build are not known."""
    builds = own.loaded
    first = builds.written.searchsorted(builds.written[-1] - LEARNED_DAYS * DAY)
    first = max(int(first), len(builds.written) - MOST_BUILDS)
    written, seen = builds.written[first:], builds.seen[first:]
    refs = [ref for ref, source in inputs.items() if source.looked[-1] >= written[-1]]
    if len(written) < LEAST_BUILDS + 2 or not refs:
        return None
    read = np.array([_read(target, ref, inputs[ref], written) for ref in refs])
    rows = own.held.place_at(written[1:])
    counts = np.array(
        [np.diff(builds.rows[first:]), np.where(rows < 0, np.nan, own.held.rows[rows])]
    )
    written, seen = written[1:], seen[1:]
    is_apart = np.isin(seen, _times_apart(target))
    is_apart[1:] |= is_apart[:-1].copy()  # the input's rows may have come before that write
    is_sound = ~is_apart & _is_sound(target, written)
    fit = best_fit(counts, read, written, is_sound, WIDTH[target.settings.sensitivity])
    if fit is None or np.isnan(fit.predicted[-1]):
        return None
    followed = [refs[place] for place in fit.inputs]
    sources = (inputs[ref] for ref in followed)
    was_idle = target.loads[-1, MODIFIED] > written[-1] + HOUR  # a later write changed nothing
    soon = written[-1] + (np.inf if was_idle else np.median(np.diff(written)) / 2)
    is_behind = any(
        ((written[-1] < source.held.written) & (source.held.written < soon)).any()
        and (was_idle or not source.is_written_all_day)
        for source in sources
    )
    return Following(followed, fit, written, seen, is_apart, is_behind)


def _read(target: Target, ref: TableRef, source: Source, written: Ints) -> Floats:
    """A build reads its input as that was when it began, which only a job tells."""
    lineage, times = target.job_log.lineage if target.job_log else None, written
    if lineage and (starts := lineage.reads.get(target.ref, {}).get(ref)):
        began = np.asarray(starts)[np.maximum(np.searchsorted(starts, written, "right") - 1, 0)]
        times = np.where((began <= written) & (written - began < LONGEST_BUILD), began, written)
    writes = lineage.writes.get(ref, ()) if lineage else ()
    loaded = held = source.rows_at(source.loaded, times, writes)
    if source.held is not source.loaded:
        held = source.rows_at(source.held, times, writes)
    return np.array([loaded[:, 1:] - loaded[[0, 2, 1], :-1], held[:, 1:]])


def _times_apart(target: Target) -> list[int]:
    account, now = target.account, target.timestamp
    return [
        *(entry.seen for entry in account.entries if entry.is_habit and not entry.is_in_load),
        *(debt.seen for debt in account.debts if debt.due > now),
        *(one.seen for one in target.one_offs if one.is_apart),
    ]


def _is_sound(target: Target, written: Ints) -> Flags:
    """Nothing is learned from a mismatch. An accepted one may be the start of a new ratio."""
    is_sound: Flags = written < written[-1]
    mismatch = target.account.mismatch
    if mismatch and mismatch.latest <= target.last_accepted:
        is_sound &= written >= mismatch.since
    elif mismatch:
        is_sound &= (written < mismatch.since) | (written > mismatch.latest)
    return is_sound
