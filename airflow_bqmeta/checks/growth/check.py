"""Growth: a table has the rows that it should, by its latest load and by its account."""

from dataclasses import replace

from airflow_bqmeta.checks.growth.band import judge_band
from airflow_bqmeta.checks.growth.damage import standing, with_damage
from airflow_bqmeta.checks.growth.learned import LearnedGrowth
from airflow_bqmeta.checks.lateness.due import missed
from airflow_bqmeta.checks.lateness.silence import silences
from airflow_bqmeta.checks.learning.history import load_history
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.checks.writers.by_hand import with_person, with_work_by_hand
from airflow_bqmeta.checks.writers.twice import with_repeats
from airflow_bqmeta.model.findings import (
    GROWTH,
    NO_NEW_DATA,
    Cause,
    Finding,
    Grade,
    Lack,
    Need,
    Status,
)


def judge_growth(batch: Batch) -> Judged:
    asked = [t for t in batch.asking(GROWTH) if t.demands.judges_loads]
    targets = [target for target in asked if target.shows_data and target.has_history]
    history = batch.once(load_history) if targets else None
    learned = LearnedGrowth(history) if history else None
    for target in targets:
        baseline = learned if target.demands.learns_loads else None
        own = _of_loads(target, baseline, batch) if baseline else judge_band(target)
        if _is_lateness(own, target, batch):
            own = left_to_freshness(target, own)
        own = _in_direction(own, target)
        own = with_work_by_hand(own, target) if baseline else own
        if baseline and own.status is Status.FAIL and own.cause is Cause.EMPTY:
            own.lacks += (Lack(Need.NEW_ROWS, target.seconds),)
        if baseline and (debts := standing(target)) and not baseline.came_empty(target, own):
            own = with_person(with_damage(own, debts, target), target, [d.at for d in debts])
        own = with_repeats(own, target) if baseline else own
        is_acceptable = own.cause not in NO_NEW_DATA or bool(own.faults)
        own.baseline, own.can_accept = baseline, bool(baseline and own.is_problem and is_acceptable)
        yield target, own


def left_to_freshness(target: Target, own: Finding) -> Finding:
    message = "has no new load; freshness says whether that is late"
    return target.finding(
        GROWTH, Status.SKIPPED, message, None, None, Cause.STALLED, baseline=own.baseline
    )


def _is_lateness(own: Finding, target: Target, batch: Batch) -> bool:
    """A late table is one fault. While its usual load has not come, there is none to judge."""
    due = missed(target, batch)
    if due is None or due.grade is Grade.EARLY_WARNING:
        return False
    is_missing = target.demands.learns_loads and due.grade is Grade.SURE and not due.is_stated
    return is_missing or own.cause in NO_NEW_DATA


def _of_loads(target: Target, learned: LearnedGrowth, batch: Batch) -> Finding:
    silence = batch.once(silences).get(target)
    if not (silence and silence.is_still_written):
        return learned.finding(target)
    observed = {"rows": learned.latest[target].rows, "growth": 0}
    expected = {"low": 1, "high": None}
    message = silence.in_words(target)
    return target.finding(GROWTH, Status.FAIL, message, observed, expected, Cause.EMPTY)


def _in_direction(own: Finding, target: Target) -> Finding:
    if own.status is not Status.FAIL:
        return own
    is_rise = own.cause in (Cause.EXCESS, Cause.DOUBLED)
    if own.cause is Cause.STALLED or target.settings.growth.judges(is_rise=is_rise):
        return own
    message = f"{own.message}; `direction` lets {'rises' if is_rise else 'falls'} pass"
    return replace(own, status=Status.OK, message=message, cause=None)
