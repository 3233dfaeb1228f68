"""All that is said of one table: by `bqmeta explain`, on its page, and in a task's tab."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate

from airflow_bqmeta.checks.growth_description import describe_growth
from airflow_bqmeta.checks.lateness.description import describe_schedules
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import FRESHNESS, Finding, Status
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.time import EPOCH_DAY, from_seconds
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report import series
from airflow_bqmeta.report.series import CHART_DAYS, EXACT_LOADS, LIMITS

WARN = "warn"  # a table's status when it fails only checks of that severity
TROUBLED = ("fail", "unknown", WARN)  # the worst first


@dataclass(slots=True)
class Explanation:
    ref: TableRef
    findings: list[Finding]  # a run may add to this list until it ends
    facts: Json
    charts: Json  # see `series`
    shows_nothing: bool  # as with a view

    @property
    def status(self) -> str:
        status = table_status(self.findings)
        is_judged = any(f.check == FRESHNESS and f.status is Status.OK for f in self.findings)
        is_blank = self.shows_nothing and status == Status.OK and not is_judged
        return Status.SKIPPED.value if is_blank else status

    def to_json(self) -> Json:
        findings = [finding.to_json() for finding in sorted(self.findings, key=lambda f: f.rank)]
        return {"table": str(self.ref), "status": self.status, "findings": findings, **self.facts}

    def recent_slices(self) -> list[Json]:
        """The newest, and every one that is damaged."""
        slices = self.charts["slices"]
        starts = list(accumulate(slices.get("second_steps", ())))
        digits = Period[slices["period"].upper()].digits if starts else 0
        return [
            {
                "id": f"{from_seconds(start):%Y%m%d%H%M%S}"[:digits],
                "rows": slices["rows"][place],
                "failed": place in slices["failed"],
            }
            for place, start in enumerate(starts)
            if place in slices["failed"] or place >= len(starts) - EXACT_LOADS
        ]

    def recent_loads(self) -> list[Json]:
        loads = self.charts["loads"]
        days = list(accumulate(loads.get("day_steps", ())))
        return [
            {
                "day": date.fromordinal(day + EPOCH_DAY).isoformat(),
                "value": loads["value"][place],
                **{
                    key: None if place in loads["unjudged"] else loads[key][place] for key in LIMITS
                },
                "failed": place in loads["failed"],
                "warned": place in loads["warned"],
                "inferred": place in loads["inferred"],
                "note": loads["notes"].get(str(place)),
            }
            for place, day in list(enumerate(days))[-EXACT_LOADS:]
        ]


def explain_tables(findings: Mapping[Target, list[Finding]], policy: Policy) -> list[Explanation]:
    """One for each table that exists, or that is gone and has a finding."""
    findings = {target: own for target, own in findings.items() if target.live or own}
    growths = describe_growth(findings, CHART_DAYS)
    schedules, calendar, explanations = describe_schedules(findings), policy.calendar, []
    for target, own in findings.items():
        growth, schedule = growths[target], schedules[target]
        facts = {
            **_state(target, calendar),
            "growth": {key: getattr(growth, key) for key in ("pattern", "summary", "quantity")},
            "schedule": {
                "kind": schedule.kind,
                "summary": schedule.summary,
                "deadline": schedule.deadline and f"{schedule.deadline:%H:%M}",
                "next_due": schedule.next_due and schedule.next_due.isoformat(),
            },
            "rules": _rules(target, policy),
        }
        charts = {
            "loads": series.load_series(growth.loads, target, calendar),
            "arrivals": series.write_series(target, schedule.deadline, calendar),
            "slices": series.slice_series(target, own),
            "sizes": series.size_series(target, calendar),
        }
        explanations.append(Explanation(target.ref, own, facts, charts, bool(target.skip_reason)))
    return explanations


def without_charts(target: Target, findings: list[Finding], calendar: Calendar) -> Explanation:
    return Explanation(target.ref, findings, _state(target, calendar), {}, bool(target.skip_reason))


def table_status(findings: Sequence[Finding]) -> str:
    if problems := [finding for finding in findings if finding.is_problem]:
        worst = min(problems, key=lambda finding: finding.rank)
        return problem_status(worst.status, worst.severity)
    statuses = {finding.status for finding in findings}
    if not statuses - {Status.SKIPPED}:
        return Status.SKIPPED.value
    return (Status.LEARNING if Status.LEARNING in statuses else Status.OK).value


def problem_status(status: str, severity: str) -> str:
    return WARN if status == Status.FAIL and severity == WARN else str(status)


def _state(target: Target, calendar: Calendar) -> Json:
    live, family = target.live, target.family
    if not live:
        return {"type": None, "rows": None, "size_bytes": None, "last_modified": None}
    rows, size = (family.rows, family.size) if family else (live.total_rows, live.size)
    return {
        "type": live.type,
        "rows": rows,
        "size_bytes": None if rows and not size else size,  # a history file need not give it
        "last_modified": calendar.local(live.written).isoformat(timespec="seconds"),
        **({"shards": family.shard_count} if family else {}),
    }


def _rules(target: Target, policy: Policy) -> list[Json]:
    return [
        {
            "key": key,
            "value": _as_written(value),
            "rule": None if rule.is_from_dbt else rule.number,
            "origin": rule.origin,
        }
        for key, (value, rule) in policy.origins(target.ref, target.live_ref.table).items()
    ]


def _as_written(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_as_written, value))
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
