"""What one run found: a row for each table, the problems, the storage, and packed charts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow_bqmeta.model.findings import Cause, Finding
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.snapshots import VIEW
from airflow_bqmeta.policy.document import deserialise, serialise
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report.explanations import TROUBLED, Explanation
from airflow_bqmeta.report.page import pack, unpack
from airflow_bqmeta.report.series import sparkline

PART_TABLES = 100


class Row(NamedTuple):
    dataset: str  # with its project
    table: str
    status: str
    rows: int | None
    size: int | None
    written: str | None
    pattern: str = "unknown"
    schedule: str = "learning"
    sparkline: str = ""
    part: int | None = None  # of the charts; None for a table that has none

    @property
    def name(self) -> str:
        return f"{self.dataset}.{self.table}"


@dataclass
class Overview:
    policy: Policy
    is_monitors: bool = False  # made by a monitor's run, not from the history alone
    at: datetime | None = None
    allowed_age: timedelta = timedelta()
    excluded: int = 0
    findings: list[Finding] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    storage: Json | None = None
    unprotected: list[Json] = field(default_factory=list)  # the greatest reach first
    lineage: Json = field(default_factory=dict)  # by table; it is known only after the last batch
    stopped: str | None = None  # why its task gives no newer one; only Airflow knows that
    # Tables with problems have parts of their own, so that the first screen needs only one.
    _parts: list[str | list[Json]] = field(default_factory=list)
    _filling: dict[bool, int] = field(default_factory=dict)
    _views: list[Explanation] = field(default_factory=list)

    def add(self, explanations: Iterable[Explanation]) -> None:
        for own in explanations:
            if own.facts["type"] == VIEW:
                self._views.append(own)
            else:
                self.rows.append(self._row(own))

    def add_views(self) -> None:
        """They are judged only after the last batch."""
        self.rows += map(self._row, self._views)
        self._views.clear()

    def parts(self) -> list[str]:
        return [part if isinstance(part, str) else pack(part) for part in self._parts]

    def is_old(self, now: datetime) -> bool:
        age = now.timestamp() - self.at.timestamp() if self.at else 0
        return bool(self.stopped) or age > self.allowed_age.total_seconds()

    def to_text(self) -> str:
        """Without the charts."""
        assert self.at
        findings = [
            [f.to_json() | {"can_accept": f.can_accept}, f.cause, f.faults] for f in self.findings
        ]
        times = self.at.isoformat(), self.allowed_age.total_seconds()
        rest = self.excluded, findings, self.rows, self.storage, self.unprotected, self.lineage
        return pack([serialise(self.policy), self.is_monitors, *times, *rest])

    @classmethod
    def from_text(cls, text: str) -> Overview:
        policy, is_monitors, at, allowed, excluded, stored, rows, *rest = unpack(text)
        findings = [
            replace(Finding.from_json(item), cause=cause and Cause(cause), faults=tuple(faults))
            for item, cause, faults in stored
        ]
        times = datetime.fromisoformat(at), timedelta(seconds=allowed)
        rows = [Row(*row) for row in rows]
        return cls(deserialise(policy), is_monitors, *times, excluded, findings, rows, *rest)

    def _row(self, own: Explanation) -> Row:
        ref, facts = own.ref, own.to_json()
        rows, size = (None, None) if facts["type"] == VIEW else (facts["rows"], facts["size_bytes"])
        dataset = f"{ref.project}.{ref.dataset}"
        row = Row(dataset, ref.table, own.status, rows, size, facts["last_modified"])
        if not own.charts:
            return row
        return row._replace(
            pattern=facts["growth"]["pattern"],
            schedule=facts["schedule"]["kind"],
            sparkline=sparkline(own.charts["loads"]),
            part=self._put(own, facts),
        )

    def _put(self, own: Explanation, facts: Json) -> int:
        is_troubled = own.status in TROUBLED
        if is_troubled not in self._filling:
            self._filling[is_troubled] = len(self._parts)
            self._parts.append([])
        number = self._filling[is_troubled]
        part = self._parts[number]
        assert isinstance(part, list)
        part.append({**facts, "findings": [*map(_as_drawn, facts["findings"])], **own.charts})
        if len(part) == PART_TABLES:
            self._parts[self._filling.pop(is_troubled)] = pack(part)
        return number


def _as_drawn(finding: Json) -> Json:
    """For a check that passed, the page shows only the message."""
    if finding["status"] in TROUBLED:
        return finding
    return {key: finding[key] for key in ("check", "status", "message")}
