"""Growth: a table has the rows that it should. Damage fails for two weeks, or until repaired."""

from collections.abc import Sequence
from dataclasses import replace

from airflow_bqmeta.checks.growth.band import judge_band
from airflow_bqmeta.checks.growth.damage import MOST_DOUBLED, STANDS_SECONDS, TOLD_SECONDS, Damage
from airflow_bqmeta.checks.growth.learned import LearnedGrowth
from airflow_bqmeta.checks.growth.resizes import DOUBLED
from airflow_bqmeta.checks.lateness.due import missed
from airflow_bqmeta.checks.lateness.silence import silences
from airflow_bqmeta.checks.learning.history import load_history
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import GROWTH, NO_NEW_DATA, Cause, Finding, Grade, Loss, Status
from airflow_bqmeta.model.time import from_seconds, to_seconds
from airflow_bqmeta.model.wording import count, moment

MOST_NAMED = 3
MOST_LISTED = 400


def judge_growth(batch: Batch) -> Judged:
    asked = [t for t in batch.asking(GROWTH) if t.demands.judges_loads]
    targets = [target for target in asked if target.shows_data and target.has_history]
    history = batch.once(load_history) if targets else None
    learned = LearnedGrowth(history) if history else None
    for target in targets:
        baseline = learned if target.demands.learns_loads else None
        own = _of_loads(target, baseline, batch) if baseline else judge_band(target)
        if _is_lateness(own, target, batch):
            message = "has no new load; freshness says whether that is late"
            own = target.finding(GROWTH, Status.SKIPPED, message, cause=Cause.STALLED)
        own, judges = _in_direction(own, target), target.settings.growth.judges
        found = baseline.damage(target) if baseline else ()
        if damage := [one for one in found if judges(is_rise=one.rows > one.good)]:
            own = with_damage(own, damage, target)
        is_acceptable = own.cause not in NO_NEW_DATA or bool(own.faults)
        own.baseline, own.can_accept = baseline, bool(baseline and own.is_problem and is_acceptable)
        yield target, own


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
    is_rise = own.cause in (Cause.EXCESS, Cause.DOUBLED)
    is_judged = own.cause is Cause.STALLED or target.settings.growth.judges(is_rise=is_rise)
    if own.status is not Status.FAIL or is_judged:
        return own
    message = f"{own.message}; `direction` lets {'rises' if is_rise else 'falls'} pass"
    return replace(own, status=Status.OK, message=message, cause=None)


def with_damage(own: Finding, found: Sequence[Damage], target: Target) -> Finding:
    """`own` is the finding on the latest load."""
    now, accepted = to_seconds(target.now), target.last_accepted
    recent = [damage for damage in found if _age(damage, now) < TOLD_SECONDS]
    unaccepted = [damage for damage in recent if damage.seen > accepted and damage.at > accepted]
    standing = [damage for damage in unaccepted if _age(damage, now) < STANDS_SECONDS]
    if standing := [damage for damage in standing if _is_kept(damage, target)]:
        return _failure(own, standing, target)
    if not recent or own.status is Status.FAIL or own.status is Status.SKIPPED:
        return own
    if unaccepted:
        message = f"{_all_in_words(unaccepted, target)}; it is too old to fail any more"
        return replace(own, status=Status.OK, message=message, cause=Cause.NOT_REPAIRED)
    return replace(own, cause=Cause.NEW_LEVEL) if now - accepted < STANDS_SECONDS / 7 else own


def _is_kept(damage: Damage, target: Target) -> bool:
    """A missing shard that is older than all of its family would have been dropped by now."""
    family = target.family
    if damage.was_there or damage.number is None or not family:
        return True
    is_whole = len(family.shards) >= family.shard_count
    return not is_whole or damage.number > min(family.shards)


def _age(damage: Damage, now: int) -> int:
    """A gap that the first snapshot finds may be old. A delete may leave an old time behind."""
    if damage.number is None and damage.rows == 0 and damage.is_latest:
        return 0  # a table that is still empty never becomes normal
    return now - (damage.seen if damage.was_there else damage.at)


def _failure(own: Finding, standing: list[Damage], target: Target) -> Finding:
    worst = max(standing, key=lambda damage: (damage.was_there, damage.seen))
    cause = (
        Cause.DOUBLED
        if worst.rows > worst.good
        else Cause.TRUNCATED
        if worst.was_there
        else Cause.EMPTY
    )
    message = _all_in_words(standing, target)
    observed: dict[str, object] = {"rows": worst.rows, "growth": worst.rows - worst.good}
    ids = [target.period.id(d.number) for d in standing[-MOST_LISTED:] if d.number is not None]
    if own.status is Status.FAIL:
        message += "" if own.slices and set(own.slices) <= set(ids) else f"; also, {own.message}"
        ids = sorted({*ids, *own.slices})
    worst_id = None if worst.number is None else target.period.id(worst.number)
    if worst_id:
        observed["partition"] = worst_id  # the one that the figures are of
    last_good = target.snapshot_before(worst.seen) if worst.was_there else None
    return target.finding(
        GROWTH,
        Status.FAIL,
        message,
        observed,
        {"rows": worst.good},
        cause,
        grade=Grade.SURE if worst.is_sure or own.is_sure_failure else Grade.UNUSUAL,
        faults=tuple(ids),
        slices=tuple(ids),
        loss=last_good and Loss(last_good, worst_id),
    )


def _all_in_words(found: Sequence[Damage], target: Target) -> str:
    named = [_in_words(damage, target) for damage in found[-MOST_NAMED:]]
    rest = len(found) - len(named)
    return "; ".join(named) + (f"; and {rest:,} earlier too" if rest else "")


def _in_words(damage: Damage, target: Target) -> str:
    at = from_seconds(damage.at)
    local, now = target.calendar.local(at), target.now
    when = (
        f"at {local:%H:%M}"
        if local.date() == now.date()
        else f"on {moment(at, now, target.calendar)}"
    )
    good, rows = damage.good, damage.rows
    if damage.number is None:
        off = f"{abs(rows - good):,} too {'many' if rows > good else 'few'}"
        still = "" if damage.is_latest else f", and it still has about {off}"
        return f"{_resized(good, rows)} {when}{still}"
    day = target.period.words(damage.number, now)
    if not damage.was_there:
        return f"{day} is missing, and would usually have about {count(good, 'row')}"
    if not rows:
        return f"{day} lost all its {count(good, 'row')} {when}"
    did = "fell" if rows < good else "doubled" if rows < MOST_DOUBLED * good else "jumped"
    return f"{day} {did} from {good:,} to {count(rows, 'row')} {when}"


def _resized(good: int, rows: int) -> str:
    figures = f"from {good:,} to {count(rows, 'row')}"
    if not rows:
        return f"was emptied of its {count(good, 'row')}"
    if rows < good:
        return f"shrank by {1 - rows / good:.0%}, {figures},"
    return f"doubled, {figures}," if DOUBLED < rows / good < MOST_DOUBLED else f"jumped {figures}"
