"""The data of the health page and the report."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from airflow_bqmeta.incidents.record import Record
from airflow_bqmeta.model.findings import POLICY, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report.page import pack, render
from airflow_bqmeta.report.series import Json, sparkline
from airflow_bqmeta.report.stories import Story, problem_status
from airflow_bqmeta.report.titles import HEALTH_TITLE

PART_TABLES = 100
_STATUS = 2  # its place in a row
_WORST_FIRST = ("fail", "unknown", "warn")


@dataclass
class Health:
    """Takes the tables as they are judged, and keeps a row and a packed story of each."""

    policy: Policy
    now: datetime
    last_snapshot: datetime | None = None
    allowed_age: timedelta = timedelta()
    excluded: int = 0
    problems: list[Json] = field(default_factory=list)  # findings; an open incident has `since`
    mutes: list[Json] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    storage: Json | None = None
    record: Record | None = None
    _rows: dict[TableRef, list[object]] = field(default_factory=dict)
    _parts: list[str] = field(default_factory=list)
    _waiting: list[Json] = field(default_factory=list)

    def add(self, stories: Iterable[Story]) -> None:
        for story in stories:
            ref, facts = story.ref, story.to_json()
            self._rows[ref] = [
                f"{ref.project}.{ref.dataset}",
                ref.table,
                story.status,
                facts["rows"],
                facts["size_bytes"],
                facts["last_modified"],
                facts["growth"]["pattern"],
                facts["schedule"]["kind"],
                sparkline(story.charts["loads"]),
            ]
            findings = [_as_drawn(finding) for finding in facts["findings"]]
            self._waiting.append({**facts, "findings": findings, **story.charts})
            if len(self._waiting) == PART_TABLES:
                self._pack()

    def to_json(self) -> Json:
        rows = self._marked_rows()
        counts = Counter(row[_STATUS] for row in rows)
        last = self.last_snapshot and self.policy.calendar.local(self.last_snapshot)
        age = self.now.timestamp() - last.timestamp() if last else 0
        return {
            "view": "health",
            "title": HEALTH_TITLE,
            "policy": self.policy.name,
            "projects": self.policy.projects,
            "zone": self.policy.calendar.zone.key,
            "built": self.now.isoformat(timespec="seconds"),
            "at": last and last.isoformat(timespec="seconds"),
            "stale": age > self.allowed_age.total_seconds(),
            "notices": self.notices,
            "counts": counts,
            "excluded": self.excluded,
            "problems": [
                problem
                for problem in self.problems
                if problem["check"] == POLICY or not self._names_excluded(problem["table"])
            ],
            "mutes": [mute for mute in self.mutes if not self._names_excluded(mute["pattern"])],
            "record": self._record_json(),
            "part_size": PART_TABLES,
            "tables": rows,
            "storage": self.storage,
        }

    def to_html(self) -> str:
        self._pack()
        return render(self.to_json(), self._parts)

    def _record_json(self) -> Json | None:
        if self.record is None:
            return None
        shown = [i for i in self.record.incidents if not self._names_excluded(i.table)]
        return replace(self.record, incidents=shown).to_json(self.policy.calendar)

    def _names_excluded(self, name: str) -> bool:
        """An incident or a mute can date from before its table was excluded."""
        policy, pattern = self.policy, Pattern(name.replace("[*]", "*"))
        table = pattern.literal_dataset and (pattern.literal_table or pattern.family)
        refs = policy.places_of(pattern, table) if table else []
        return bool(refs) and all(policy.excludes(r) and not policy.is_own(r) for r in refs)

    def _marked_rows(self) -> list[list[object]]:
        """A table is no better than a problem of its own, or of its dataset's or project's."""
        worst: dict[str, int] = {}
        for problem in self.problems:
            name = problem["table"]
            if problem["check"] != POLICY:
                order = _WORST_FIRST.index(problem_status(problem["status"], problem["severity"]))
                worst[name] = min(order, worst.get(name, order))
        for ref, row in self._rows.items() if worst else ():
            wide = (f"{ref.project}.*.*", f"{row[0]}.*") if row[_STATUS] != Status.SKIPPED else ()
            orders = [worst[name] for name in (str(ref), *wide) if name in worst]
            if orders:
                row[_STATUS] = _WORST_FIRST[min(orders)]
        return list(self._rows.values())

    def _pack(self) -> None:
        if self._waiting:
            self._parts.append(pack(self._waiting))
            self._waiting = []


def _as_drawn(finding: Json) -> Json:
    """Of a check that passed, the page shows only the words."""
    if finding["status"] in _WORST_FIRST:
        return finding
    return {key: finding[key] for key in ("check", "status", "message")}
