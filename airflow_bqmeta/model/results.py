"""The result of a whole run, and which of its findings are kept."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from airflow_bqmeta.model.findings import ACCESS, HISTORY, Finding, Status
from airflow_bqmeta.model.names import TableRef


def keep_all(finding: Finding) -> bool:
    return True


def keep_first(number: int) -> Callable[[Finding], bool]:
    counter = itertools.count()
    return lambda finding: next(counter) < number


def keep_problems(finding: Finding) -> bool:
    return finding.is_problem


@dataclass
class RunResult:
    """A run's findings. It counts them all, but holds only the problems and those `keep` wants."""

    at: datetime
    keep: Callable[[Finding], bool] = keep_problems
    findings: list[Finding] = field(default_factory=list)
    counts: Counter[Status] = field(default_factory=Counter)
    tables: int = 0
    datasets: int = 0
    gone_datasets: set[TableRef] = field(default_factory=set)
    gone_tables: set[TableRef] = field(default_factory=set)
    off_since: datetime | None = None  # the policy's last run, if that was long ago
    working: Counter[str] = field(default_factory=Counter)  # skipped tables among them, by tool
    learning: dict[TableRef, int] = field(default_factory=dict)  # days until each is judged
    without_jobs: list[str] = field(default_factory=list)  # the projects where they are denied
    has_judged: bool = False  # whether any check applied to any table
    # What the run could not see, where that is no problem.
    notes: list[str] = field(default_factory=list)
    evidence: dict[str, Any] | None = None  # the worst tables' charts, where they were asked for
    graph: Any = None  # what it saw of inputs and reach; see `lineage/reach.py`

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            finding.baseline = finding.following = None  # they would hold a batch's arrays
            self.counts[finding.status] += 1
            if finding.status is Status.LEARNING:
                days = self.learning.get(finding.ref, 0)
                self.learning[finding.ref] = max(finding.days_left, days)
            if finding.is_problem or self.keep(finding):
                self.findings.append(finding)

    @property
    def problems(self) -> list[Finding]:
        """What failed or could not be checked, the worst first."""
        return sorted((f for f in self.findings if f.is_problem), key=lambda f: f.rank)

    @property
    def watched(self) -> int:
        return self.tables - self.working.total()

    @property
    def lacks_history(self) -> bool:
        return any(f.check == HISTORY and f.status is Status.UNKNOWN for f in self.findings)

    def summary(self) -> dict[str, int]:
        return {"tables": self.tables, **{status.value: self.counts[status] for status in Status}}

    def blind_spots(self) -> Callable[[TableRef, str], bool]:
        """Tells whether this run's silence on a table and check means "could not look"."""
        unknown = (finding for finding in self.findings if finding.status is Status.UNKNOWN)
        wide = [f for f in unknown if f.ref.table == "*" or f.check == ACCESS]
        spots = {(f.ref, None if f.check == ACCESS else f.check) for f in wide}
        no_history = self.lacks_history

        def is_blind(ref: TableRef, check: str) -> bool:
            places = (TableRef(ref.project), TableRef(ref.project, ref.dataset), ref)
            return no_history or any((at, it) in spots for at in places for it in (None, check))

        return is_blind


def outcome(findings: Iterable[Finding]) -> Status:
    """FAIL, else UNKNOWN, else OK, as the findings of severity `error` have it."""
    found = {finding.status for finding in findings if finding.severity == "error"}
    return next((s for s in (Status.FAIL, Status.UNKNOWN) if s in found), Status.OK)
