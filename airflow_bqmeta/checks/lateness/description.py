"""A table's schedule in words, for `bqmeta explain` and the pages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time

from airflow_bqmeta.checks.lateness.due import days_left, how_often
from airflow_bqmeta.checks.lateness.schedule import (
    ALL_DAY,
    Schedule,
    ScheduleKind,
    learn,
)
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.time import DAY
from airflow_bqmeta.model.wording import count, moment


@dataclass(frozen=True)
class ScheduleDescription:
    """Times are in the policy's zone."""

    kind: str  # a value of ScheduleKind, or "learning"
    summary: str
    next_due: datetime | None = None  # when the next write is overdue; it may be in the past
    deadline: time | None = None  # the time of day after which a load is late, if it has one


_NOTHING = ScheduleDescription("none", "No write to it can be seen.")


def describe_schedules(
    findings: Mapping[Target, Sequence[Finding]],
) -> dict[Target, ScheduleDescription]:
    """The schedule that a finding carries. For a table with none, it is learned here."""
    carried = ((t, f.baseline) for t, own in findings.items() for f in own)
    schedules = {target: found for target, found in carried if isinstance(found, Schedule)}
    others = [t for t in findings if t not in schedules and len(t.states) and not t.skip_reason]
    schedules.update(zip(others, learn(others), strict=True))
    return {
        t: _by_rule(_describe(t, schedules[t]) if t in schedules else _NOTHING, t) for t in findings
    }


def _by_rule(learned: ScheduleDescription, target: Target) -> ScheduleDescription:
    rule = target.settings.freshness
    if not rule.enabled:
        return ScheduleDescription(learned.kind, "A rule turns the freshness check off.")
    if rule.is_explicit:
        summary = "A rule says when it is late, in place of a learned schedule."
        if rule.max_age is None and learned.kind in ALL_DAY:
            summary = f"{learned.summary} A rule sets a deadline besides."
        return ScheduleDescription(learned.kind, summary, deadline=rule.by)
    return learned


def _describe(target: Target, found: Schedule) -> ScheduleDescription:
    now, zone = target.seconds, target.calendar.zone
    if found.kind is ScheduleKind.NONE:
        if left := days_left(found, now):
            summary = f"Learning its schedule takes about {count(left, 'more day')}."
            return ScheduleDescription("learning", summary)
        summary = "It keeps no schedule. Only a silence that is too long to be chance fails."
        return ScheduleDescription(ScheduleKind.NONE.value, summary)

    found = found.put_off(None)
    expected, due = (
        datetime.fromtimestamp(at // 60 * 60, zone) for at in (found.expected, found.due)
    )
    is_frequent = found.kind in ALL_DAY
    has_hour = not is_frequent and found.due - found.expected < DAY
    summary = (
        f"Written {how_often(found)}{f', around {expected:%H:%M}' if has_hour else ''}. "
        f"The next write {'is' if due > target.now else 'was'} due by "
        f"{moment(due, target.now, target.calendar)}."
    )
    deadline = due.time() if has_hour else None
    return ScheduleDescription(found.kind.value, summary, due, deadline)
