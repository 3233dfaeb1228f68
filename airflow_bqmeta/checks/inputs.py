"""Inputs: a table was built before an input had that day's load, though it usually is after."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import date, datetime
from itertools import pairwise
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import INPUTS, Finding, Status
from airflow_bqmeta.model.job_log import Lineage
from airflow_bqmeta.model.jobs import LINEAGE_WINDOW
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import DAY, HOUR, ONE_DAY, WEEK, from_seconds, to_seconds
from airflow_bqmeta.model.wording import count, moment
from airflow_bqmeta.model.working_tables import real_table
from airflow_bqmeta.policy.scope import Scope

HALF_DAY = DAY // 2
FEWEST_DAYS = 3  # of builds that followed the load
USUALLY = 0.75  # of the days that had both a load and a build
SOON = 2 * HOUR  # a table that is rebuilt this often is repaired before anyone could act
SAME_TIME, ON_TIME = 5 * HOUR, 0.85  # a schedule has a load in such a span on that share of days
MOST_LOADS_A_DAY = 2  # an input that is written more often is left to freshness
DEEPEST = 50  # tables between a build and the load that it missed


class Early(NamedTuple):
    built: int
    source: TableRef  # whose load was missed
    loaded: int | None  # when that load came, if it has
    through: TableRef | None = None  # the input that passed the old data on


class _Turn(NamedTuple):
    """One build, against the loads of one input."""

    lag: int  # seconds since the load that it read
    days: int  # the same in local dates
    overtaken: bool  # a load came later on its day

    @property
    def is_after(self) -> bool:
        return self.days == 0 or self.lag < HALF_DAY


class BuildOrder:
    def __init__(self, lineage: Lineage, calendar: Calendar) -> None:
        self.lineage, self._calendar = lineage, calendar
        self._known: dict[tuple[TableRef, int], Early | None] = {}

    def too_early(self, table: TableRef, now: datetime) -> Early | None:
        """What the table's latest build missed, if anything."""
        builds = max(self.lineage.reads[table].values(), key=lambda times: (times[-1], len(times)))
        gaps = [later - earlier for earlier, later in pairwise(builds)]
        often = len(gaps) >= 24 and median(gaps) <= SOON
        if often and to_seconds(now) - builds[-1] <= SOON:
            return None
        return self._missed(table, builds[-1], 0)

    def has_order(self, table: TableRef) -> bool:
        """Whether it is usually built after an input that has a schedule."""
        for source, builds in self.lineage.reads[table].items():
            loads = self.lineage.writes.get(source)
            is_usual = loads and _usual_turns(self._earlier_turns(builds, loads))
            if loads and is_usual and self._has_schedule(loads):
                return True
        return False

    def _missed(self, table: TableRef, until: int, depth: int) -> Early | None:
        """Judges the table as it stood at `until`."""
        if (table, until) in self._known or depth > DEEPEST:
            return self._known.get((table, until))
        self._known[table, until] = None  # ends a cycle
        found = []
        for source, reads in self.lineage.reads.get(table, {}).items():
            builds = reads[: bisect_right(reads, until)]
            loads = self.lineage.writes.get(source)
            if not loads or not builds or until - builds[-1] > HALF_DAY:
                continue
            if early := self._against(source, builds, loads, depth):
                found.append(early)
        first = min(found, key=lambda e: (e.through is not None, e.source), default=None)
        self._known[table, until] = first
        return first

    def _against(
        self, source: TableRef, builds: Sequence[int], loads: Sequence[int], depth: int
    ) -> Early | None:
        built, read = builds[-1], bisect_right(loads, builds[-1])
        turn = self._turn(built, loads)
        if not turn:
            return None
        if turn.is_after:
            above = self._missed(source, loads[read - 1], depth + 1)
            if above and _usual_turns(self._earlier_turns(builds, loads)):
                return Early(built, above.source, above.loaded, through=source)
            return None
        earlier = self._earlier_turns(builds, loads)
        usual = _usual_turns(earlier)
        # Both measures must have slipped: a date alone slips when midnight comes between two jobs,
        # and a lag alone when someone rebuilds the table in the afternoon.
        if (
            not usual
            or turn.days <= median_low(t.days for t in usual)
            or turn.lag <= median(t.lag for t in usual) + HALF_DAY
            or not (turn.overtaken or self._was_due(self._day(built), earlier))
            or not self._has_schedule(loads[:read])
        ):
            return None
        return Early(built, source, loads[read] if read < len(loads) else None)

    def _turn(self, built: int, loads: Sequence[int]) -> _Turn | None:
        read = bisect_right(loads, built)
        if not read:
            return None
        day, last = self._day(built), loads[read - 1]
        overtaken = read < len(loads) and self._day(loads[read]) == day
        return _Turn(built - last, (day - self._day(last)).days, overtaken)

    def _earlier_turns(self, builds: Sequence[int], loads: Sequence[int]) -> dict[int, _Turn]:
        """By days back, the build nearest to the latest one's time of day."""
        turns = {}
        for back in range(1, LINEAGE_WINDOW.days + 1):
            aim = builds[-1] - back * DAY
            at = bisect_left(builds, aim)
            _, nearest = min((abs(b - aim), b) for b in builds[max(at - 1, 0) : at + 1])
            if abs(nearest - aim) < HALF_DAY and (turn := self._turn(nearest, loads)):
                turns[back] = turn
        return turns

    def _has_schedule(self, loads: Sequence[int]) -> bool:
        """Whether it is loaded at about one time of day, on business days or on set weekdays.

        An input that is written all day has no load that is that day's.
        """
        recent = np.array(loads[bisect_left(loads, loads[-1] - 4 * WEEK) :])
        wall = self._calendar.wall_seconds(recent)
        apart = wall[np.diff(wall, prepend=0) > HOUR // 2]
        if np.median(np.unique(apart // DAY, return_counts=True)[1]) > MOST_LOADS_A_DAY:
            return False
        first, last = (self._day(int(at)) for at in recent[[0, -1]])
        dates = (first + n * ONE_DAY for n in range((last - first).days + 1))
        needed = max(ON_TIME * sum(map(self._calendar.is_business_day, dates)), FEWEST_DAYS)
        for clock in range(0, DAY, HOUR):
            days, since = np.divmod(wall - clock, DAY)
            on_time = set(days[since < SAME_TIME].tolist())
            weekly = [day + 7 in on_time for day in on_time if day + 7 <= days[-1]]
            if len(on_time) >= needed or (len(weekly) > FEWEST_DAYS + 1 and all(weekly)):
                return True
        return False

    def _was_due(self, day: date, earlier: dict[int, _Turn]) -> bool:
        """Whether to expect a load that has not come. Many inputs are not loaded every day."""
        if any(map(self._calendar.is_holiday, (day, day - ONE_DAY))):  # it may bring yesterday's
            return False
        if week_ago := earlier.get(7):
            return week_ago.is_after or week_ago.overtaken
        return self._calendar.is_business_day(day) and all(t.is_after for t in earlier.values())

    def _day(self, seconds: int) -> date:
        return self._calendar.day_of(from_seconds(seconds))


def _usual_turns(earlier: dict[int, _Turn]) -> list[_Turn]:
    """The builds that followed their day's load, or none if that is not the usual order."""
    after = [turn for turn in earlier.values() if turn.is_after]
    with_load = sum(turn.is_after or turn.overtaken for turn in earlier.values())
    return after if len(after) >= max(FEWEST_DAYS, USUALLY * with_load) else []


def judge_inputs(batch: Batch) -> Judged:
    """Says nothing of a table that was too seldom built from another to have a usual order."""
    orders: dict[int, BuildOrder] = {}
    # Of a temporary table, the real one is judged.
    built = (t for t in batch.asking(INPUTS) if t.job_log and t.ref in t.job_log.lineage.reads)
    for target in (t for t in built if t.shows_data and not real_table(t.ref)):
        log, now = target.job_log, target.seconds
        if not (log and (span := log.span(target.ref.project)) and span.until >= now):
            continue  # it may have been rebuilt since
        if any(error[:2] == (target.ref.project, INPUTS) for error in log.errors):
            continue
        order = orders.setdefault(id(log), BuildOrder(log.lineage, target.calendar))
        inputs = order.lineage.reads.get(target.ref)
        since = now - LINEAGE_WINDOW.days * DAY
        if not inputs or all(
            len(t) - bisect_left(t, since) <= FEWEST_DAYS for t in inputs.values()
        ):
            continue
        if early := order.too_early(target.ref, target.now):
            yield target, _failure(early, target, batch.scope)
        elif not order.has_order(target.ref):
            message = "is not usually built after any input that has a schedule"
            yield target, target.finding(INPUTS, Status.OK, message, could_fail=False)
        else:
            message = f"was built in the usual order from its {count(len(inputs), 'input')}"
            yield target, target.finding(INPUTS, Status.OK, message, {"inputs": len(inputs)})


def _failure(early: Early, target: Target, scope: Scope) -> Finding:
    def when(seconds: int) -> str:
        return moment(from_seconds(seconds), target.now, target.calendar)

    def stamp(seconds: int | None) -> str | None:
        return target.calendar.local(from_seconds(seconds)).isoformat() if seconds else None

    def name(ref: TableRef) -> str:
        return scope.name_from(target.ref, ref)

    source = str(early.source) if scope.may_name(early.source) else None
    built = f"built {when(early.built)}"
    if early.through:
        built += f" from {name(early.through)}, whose data was read"
    else:
        built += ","
    if early.loaded:
        missed, remedy = f"was loaded {when(early.loaded)}", "rebuild it"
    else:
        missed, remedy = "had that day's load", "rebuild it once that has come"
    return target.finding(
        INPUTS,
        Status.FAIL,
        f"{built} before {name(early.source)} {missed}; it is usually built after, so {remedy}",
        {
            "built": stamp(early.built),
            "input": source,
            "input_loaded": stamp(early.loaded),
        },
        {"built_after": source},
    )
