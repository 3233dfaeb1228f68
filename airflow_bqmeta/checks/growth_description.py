"""A table's loads, as growth judged them, for `bqmeta explain` and the charts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

from airflow_bqmeta.checks.following.builds import Following
from airflow_bqmeta.checks.growth.band import band_of, day_ends
from airflow_bqmeta.checks.growth.candidates import Expected
from airflow_bqmeta.checks.growth.learned import LearnedGrowth
from airflow_bqmeta.checks.learning.fill import Fill
from airflow_bqmeta.checks.learning.grid import DAY_NUMBERS, TODAY
from airflow_bqmeta.checks.learning.history import LoadHistory
from airflow_bqmeta.checks.learning.stats import Flags, Floats, Ints
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Status
from airflow_bqmeta.model.one_offs import Deed
from airflow_bqmeta.model.time import DAY, from_seconds
from airflow_bqmeta.model.wording import count

_SIZE_ONLY = "Only a loss of rows and a doubling are caught."
_WORDS = {
    Fill.UNKNOWN: ("rows", f"There is too little history to tell how it is filled. {_SIZE_ONLY}"),
    Fill.STEADY: ("rows", f"It is static, updated in place or written irregularly. {_SIZE_ONLY}"),
    Fill.APPENDED: ("rows added", "Rows are appended. The rows that each day adds are judged."),
    Fill.REBUILT: ("rows added", "It is rebuilt whole, and grows. Each day's growth is judged."),
    Fill.ROLLING: ("change in rows", "Rows come and go. Each day's net change is judged."),
    Fill.REPLACED: ("rows", "Each load replaces the last. The rows that it holds are judged."),
    Fill.SHARDED: ("rows in the shard", "It has a shard a day. The rows of each are judged."),
}
_DAMAGE = "Earlier partitions are watched for damage."
_BY_PARTITION = f"It has a partition a day. Each is judged as it is first loaded. {_DAMAGE}"
_FREQUENT = " It is written many times a day, so each day counts up to the same time of day."

_NOTES = {
    Expected.OWED: "it makes up for earlier days",
    Expected.HABIT: "usual at this time of the week or month",
    Expected.OTHER_LEVEL: "a level that it has had, or that was accepted",
    Expected.NEW_LEVEL: "taken as its new level",
}


class DailyLoad(NamedTuple):
    day: int  # as `date.toordinal()`; a shard's own date
    value: int
    low: float = np.nan  # where the load was not judged
    high: float = np.nan
    failed: bool = False
    warn_low: float = np.nan
    warn_high: float = np.nan
    is_sure: bool = True
    note: str = ""  # why it passed or failed, where its range does not show that


# A warehouse has a great many of them, so they are kept in arrays with these fields.
DailyLoads = NDArray[np.void]
_FIELDS = np.dtype([*(get_type_hints(DailyLoad) | {"note": object}).items()])


class GrowthDescription(NamedTuple):
    pattern: str  # a `Fill` in lower case, such as "appended"
    summary: str
    quantity: str  # what `DailyLoad.value` counts
    loads: DailyLoads  # oldest first


_NOTHING = GrowthDescription(
    "unknown", "Its metadata says nothing of its rows.", "rows", np.empty(0, _FIELDS)
)


def describe_growth(
    findings: Mapping[Target, Sequence[Finding]], days: int
) -> dict[Target, GrowthDescription]:
    """Ranges come from the baseline that a finding carries. A table with none has no ranges."""
    groups: dict[LearnedGrowth | None, list[Target]] = defaultdict(list)
    for target, own in findings.items():
        if len(target.states) and not target.skip_reason:
            carried = (f.baseline for f in own if isinstance(f.baseline, LearnedGrowth))
            groups[next(carried, None)].append(target)
    described = dict.fromkeys(findings, _NOTHING)
    for baseline, targets in groups.items():
        history = baseline.history if baseline else LoadHistory(targets)
        tables = [baseline.latest[t].table if baseline else n for n, t in enumerate(targets)]
        fails_now = np.array([any(map(_is_of_latest_load, findings[t])) for t in targets])
        is_late = np.zeros(len(history.targets), bool)
        is_late[tables] = [any(f.cause is Cause.STALLED for f in findings[t]) for t in targets]
        missed = history.missed & ((history.days.latest > DAY_NUMBERS) | is_late) & bool(baseline)
        daily = _daily_loads(history, baseline, np.asarray(tables), days, fails_now, missed)
        for target, table, loads in zip(targets, tables, daily, strict=True):
            kind = Fill(history.loads.kind[table])
            pattern, (quantity, summary) = kind.name.lower(), _WORDS[kind]
            if target.loads_partitions and kind is Fill.SHARDED:
                pattern, quantity, summary = "partitioned", "rows loaded", _BY_PARTITION
            elif target.loads_partitions:
                summary = f"{summary} {_DAMAGE}"
            if len(loads) and (failure := next(filter(_is_of_latest_load, findings[target]), None)):
                loads[-1] = _with_reason(DailyLoad(*loads[-1].item()), failure)
            is_frequent = history.timing.frequent[table] and history.loads.judged[table]
            summary += _FREQUENT if is_frequent else ""
            if baseline and history.loads.judged[table]:
                summary += _spread_in_words(baseline, table)
            learned = GrowthDescription(pattern, summary, quantity, loads)
            described[target] = learned if baseline else _by_rule(learned, target, days)
            if follows := next((f.following for f in findings[target] if f.following), None):
                described[target] = _by_inputs(learned, target, follows, days)
    return described


def _spread_in_words(learned: LearnedGrowth, table: int) -> str:
    cell = learned.history.days.latest[table], table
    words = f" Its spread is {learned.judge.baseline.spread[cell]:.1%} of a load."
    if learned.judge.series.slack[cell] >= 1:
        return f"{words} Its writes come by chance, so its ranges are wider still."
    return f"{words} Outside the usual range a load is a warning, and further out an error."


def _is_of_latest_load(finding: Finding) -> bool:
    is_other = finding.cause is Cause.STALLED or finding.faults
    return finding.check == GROWTH and finding.status is Status.FAIL and not is_other


def _with_reason(load: DailyLoad, failure: Finding) -> DailyLoad:
    is_plain = not load.note and (load.value < load.warn_low or load.value > load.warn_high)
    return load if is_plain or not load.failed else load._replace(note=failure.message)


def _by_rule(learned: GrowthDescription, target: Target, days: int) -> GrowthDescription:
    rule = target.settings.growth
    if not rule.enabled:
        return learned._replace(summary="A rule turns the growth check off.")
    if not rule.uses_band:
        return learned
    summary = (
        f"A rule holds each day's growth rate within {rule.margin * 100:g} points of those "
        f"of the {count(rule.days, 'day')} before."
    )
    ends, loads = day_ends(target, target.calendar, days), []
    for day in [day for day in ends if day - 1 in ends][-days:]:
        before, band = ends[day - 1].rows, band_of(target, ends, day)
        load = DailyLoad(day, ends[day].rows - before)
        if band:  # it has one range
            low, high = band.low * before, band.high * before
            load = DailyLoad(load.day, load.value, low, high, not band.holds, low, high)
        loads.append(load)
    return GrowthDescription(learned.pattern, summary, "rows added", np.array(loads, _FIELDS))


def _by_inputs(
    learned: GrowthDescription, target: Target, follows: Following, days: int
) -> GrowthDescription:
    """Of a day with several builds, it shows one that failed, or else the last."""
    fit, loads = follows.fit, dict[int, DailyLoad]()
    for build in np.flatnonzero(~np.isnan(fit.predicted + fit.rows)).tolist():
        day = target.calendar.local(from_seconds(int(follows.written[build]))).toordinal()
        failed, limits = follows.is_mismatch(build), (fit.low[build], fit.high[build])
        if target.now.toordinal() - day < days and not (day in loads and loads[day].failed):
            loads[day] = DailyLoad(day, int(fit.rows[build]), *limits, failed, *limits)
    summary = (
        f"It follows {follows.names}, {follows.how}. The range of each build is what "
        f"{'those tables predict' if len(follows.inputs) > 1 else 'that table predicts'}, and "
        "outside it a build is an error."
    )
    quantity = "rows" if fit.counts_held else "rows added"
    return GrowthDescription(
        learned.pattern, summary, quantity, np.array([*loads.values()], _FIELDS)
    )


def _damage(history: LoadHistory, tables: Ints) -> Floats:
    """A grid of the rows that damage added. It is no load, but a chart must show it."""
    writes, added = history.writes, np.zeros(history.days.rows.shape)
    for state in np.flatnonzero(writes.faulty & np.isin(writes.table, tables)).tolist():
        table = writes.table[state]
        target, seen = history.targets[table], writes.seen[state]
        is_repeat = any(one.seen == seen and one.deed is Deed.REPEATED for one in target.one_offs)
        if is_repeat or any(e.seen == seen and e.is_fault for e in target.account.entries):
            day = min(history.timing.at[state] // DAY, TODAY)
            added[day, table] += writes.rows[state] - writes.rows[state - 1]
    return added


def _daily_loads(
    history: LoadHistory,
    learned: LearnedGrowth | None,
    tables: Ints,
    days: int,
    fails_now: Flags,
    missed: Flags,
) -> list[DailyLoads]:
    grid, loads, first = history.days, history.loads, history.dates.first
    value = np.where(loads.judged, loads.value, np.where(grid.written, grid.rows, np.nan))
    value[missed] = 0
    damage = _damage(history, tables) if learned else np.zeros_like(value)
    is_damaged = (damage != 0) & np.isnan(value)
    value, missed = np.where(is_damaged, damage, value), missed | is_damaged
    place, day = np.nonzero((~np.isnan(value) & (TODAY - days < DAY_NUMBERS))[:, tables].T)
    cells = day, tables[place]
    limits, failed = np.full((4, len(day)), np.nan), missed[cells]
    is_sure, notes = failed.copy(), np.full(len(day), "", object)
    notes[failed], notes[is_damaged[cells]] = "no load came", "rows were lost or doubled"
    if learned:
        is_judged = loads.judged[cells[1]] & ~is_damaged[cells]
        found = learned.judge.verdicts(day[is_judged], cells[1][is_judged])
        limits[:, is_judged] = found.ranges[1:]
        failed[is_judged] |= found.is_unusual
        is_sure[is_judged] |= found.is_wrong
        for why, note in _NOTES.items():
            notes[np.flatnonzero(is_judged)[found.expected == why]] = note
        is_drifting = learned.judge.drift.move[cells] != 0
        notes[is_drifting & ~failed] = "its level has moved little by little"
        failed |= is_drifting
        is_failing = (grid.latest[cells[1]] == day) & fails_now[place]
        is_sure |= is_failing & ~failed
        failed |= is_failing
    rows, dates = np.zeros(len(day), _FIELDS), first[cells[1]] + day
    columns = dates, value[cells], *limits[:2], failed, *limits[2:], is_sure, notes
    for name, column in zip(DailyLoad._fields, columns, strict=True):
        rows[name] = column
    return np.split(rows, np.bincount(place, minlength=len(tables)).cumsum()[:-1])
