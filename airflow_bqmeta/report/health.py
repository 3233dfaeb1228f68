"""The data of the health page and the report: one history's overviews, as things stand now."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from airflow_bqmeta.incidents.record import Record
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.lineage.reach import Reach
from airflow_bqmeta.model.counts import Counts
from airflow_bqmeta.model.findings import POLICY, Finding, Status
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.wording import moment
from airflow_bqmeta.policy.patterns import Pattern, name_in
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report.explanations import TROUBLED, problem_status
from airflow_bqmeta.report.incidents import Problem, in_groups, mute_json, problems_now
from airflow_bqmeta.report.overview import Overview, Row
from airflow_bqmeta.report.page import render
from airflow_bqmeta.report.titles import HEALTH_TITLE

_ACCEPTED = "accepted"
_WORST_FIRST = (*TROUBLED, _ACCEPTED)


@dataclass
class Source:
    """One task's share of the page. A saved report has one, with no name."""

    overview: Overview
    alerts: AlertState | None = None  # a history file has none
    record: Record | None = None
    name: str = ""


@dataclass
class Health:
    now: datetime
    sources: list[Source]  # if two have the same table, the first one is shown
    notices: list[str] = field(default_factory=list)

    def to_html(self) -> str:
        return render(self.to_json(), self.sources[0].overview.parts())

    def to_json(self) -> Json:
        overviews = [source.overview for source in self.sources]
        first, calendar = overviews[0], overviews[0].policy.calendar
        problems, ended = self._problems()
        rows = [*_marked(self._rows(), problems, ended)]
        muted = [problem.finding for problem in problems if problem.mute]
        loud = [p.finding for p in problems if not (p.mute or p.is_accepted)]
        return {
            "view": "health",
            "title": HEALTH_TITLE,
            "projects": sorted({p for overview in overviews for p in overview.policy.projects}),
            "zone": str(calendar.zone),
            "built": calendar.local(self.now).isoformat(timespec="seconds"),
            "at": first.at and calendar.local(first.at).isoformat(timespec="seconds"),
            "is_monitors": first.is_monitors,
            "allowed_seconds": first.allowed_age.total_seconds(),
            "stale": first.is_old(self.now),
            "stopped": first.stopped,
            "notices": [*self.notices, *self._old_sources()],
            "sources": [source.name for source in self.sources],
            "counts": Counter(row[2] for row in rows),
            "problem_counts": Counts.of(loud, muted)._asdict(),
            "excluded": max(overview.excluded for overview in overviews),
            "problems": [problem.to_json() for problem in problems],
            "ended": [finding.to_json() for finding in ended],
            "mutes": self._mutes(),
            "record": self._record(),
            "tables": rows,
            "unprotected": self._unprotected(rows),
            "lineage": {name: own for o in reversed(overviews) for name, own in o.lineage.items()},
            "storage": first.storage,
            "more_storage": [overview.storage for overview in overviews[1:] if overview.storage],
        }

    def _problems(self) -> tuple[list[Problem], list[Finding]]:
        by_key: dict[object, Problem] = {}
        ended = []
        for number, source in enumerate(self.sources):
            policy = source.overview.policy
            closed = source.record.incidents if source.record else ()
            state = source.alerts or AlertState(self.now, policy)
            problems, over = problems_now(source.overview.findings, state, closed)
            ended += over
            for problem in problems:
                finding = problem.finding
                problem.marks |= {"source": number} | ({} if source.alerts else {"commands": {}})
                is_shown = finding.check == POLICY or not _names_excluded(finding.table, policy)
                if is_shown and not policy.is_foreign(finding.ref):
                    by_key.setdefault((finding.ref, finding.check, policy.name), problem)
        return in_groups([*by_key.values()]), ended

    def _rows(self) -> list[tuple[Row, int]]:
        rows: dict[str, tuple[Row, int]] = {}
        has_fresh = not self.sources[0].overview.is_old(self.now)
        for number, source in enumerate(self.sources):
            is_behind = has_fresh and source.overview.is_old(self.now)
            for row in source.overview.rows:
                was_ok = is_behind and row.status == Status.OK
                rows.setdefault(row.name, (row._replace(status="old") if was_ok else row, number))
        return list(rows.values())

    def _unprotected(self, rows: Sequence[Sequence[object]]) -> list[Json]:
        """Of a table that two tasks watch, only the one that is shown speaks."""
        shown = {(f"{row[0]}.{row[1]}", row[-1]) for row in rows}
        found = [
            table
            for number, source in enumerate(self.sources)
            for table in source.overview.unprotected
            if (table["table"], number) in shown
        ]
        return sorted(found, key=lambda table: Reach(**table["reach"]), reverse=True)

    def _old_sources(self) -> Iterator[str]:
        """When the first is old, the whole page says so."""
        for source in () if self.sources[0].overview.is_old(self.now) else self.sources:
            if (overview := source.overview).at and overview.is_old(self.now):
                when = moment(overview.at, self.now, overview.policy.calendar)
                why = f" {overview.stopped}" if overview.stopped else ""
                yield f"{source.name} has stopped. Its last result is of {when}.{why}"

    def _mutes(self) -> list[Json]:
        mutes: dict[object, Json] = {}
        for number, source in enumerate(self.sources):
            state = source.alerts
            for mute in state.mutes if state else ():
                if state and not _names_excluded(mute.pattern.text, state.policy):
                    key = state.policy.name, mute.subject, mute.pattern.text, mute.until
                    mutes.setdefault(key, mute_json(mute, state) | {"source": number})
        return list(mutes.values())

    def _record(self) -> Json | None:
        records = [(s.record, s.overview.policy) for s in self.sources if s.record]
        if not records:
            return None
        shown = {
            (incident.key, incident.opened_at): incident
            for record, policy in records
            for incident in record.incidents
            if not (_names_excluded(incident.table, policy) or policy.is_foreign(incident.ref))
        }
        record, policy = records[0]
        newest_first = sorted(shown.values(), key=lambda i: i.opened_at, reverse=True)
        watched = sum({own.projects: each.watched for each, own in records}.values())
        return replace(record, incidents=newest_first, watched=watched).to_json(policy.calendar)


def _names_excluded(name: str, policy: Policy) -> bool:
    """An incident or a mute can date from before its table was excluded."""
    pattern = Pattern(name_in(name))
    table = pattern.literal_dataset and (pattern.literal_table or pattern.family)
    refs = policy.places_of(pattern, table) if table else []
    return bool(refs) and all(policy.excludes(r) and not policy.is_own(r) for r in refs)


def _marked(
    rows: Sequence[tuple[Row, int]], problems: Sequence[Problem], ended: Sequence[Finding]
) -> Iterator[list[object]]:
    """A table's status is the worst among its own problems, its dataset's and its project's."""
    worst: dict[str, int] = {}
    for problem in problems:
        if (finding := problem.finding).check != POLICY:
            status = problem_status(finding.status, finding.severity)
            order = _WORST_FIRST.index(_ACCEPTED if problem.is_accepted else status)
            worst[finding.table] = min(order, worst.get(finding.table, order))
    recovered = {finding.table for finding in ended}
    for row, source in rows:
        project = row.dataset.rpartition(".")[0]
        wide = (f"{project}.*.*", f"{row.dataset}.*") if row.status != Status.SKIPPED else ()
        if orders := [worst[name] for name in (row.name, *wide) if name in worst]:
            row = row._replace(status=_WORST_FIRST[min(orders)])
        elif row.name in recovered:
            row = row._replace(status=Status.OK.value)
        yield [*row, source]
