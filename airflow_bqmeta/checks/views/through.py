"""A view is as new as the newest table behind it, and fails when any of those fails its check."""

from dataclasses import replace

from airflow_bqmeta.checks.lateness.due import as_finding
from airflow_bqmeta.checks.lateness.limits import held_to
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.behind import Behind
from airflow_bqmeta.checks.views.check import broken
from airflow_bqmeta.checks.views.known import Gap, KnownTables
from airflow_bqmeta.model.findings import Cause, Finding, Status, gravest
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.policy.demands import Limits
from airflow_bqmeta.policy.scope import Scope


class Through:
    """One check on one view."""

    def __init__(
        self, view: Target, behind: Behind, check: str, known: KnownTables, scope: Scope
    ) -> None:
        self._view, self._behind, self._check = view, behind, check
        self._known, self._scope = known, scope

    def finding(self, *, with_limits: bool) -> Finding:
        """What is surely wrong comes first, then what could not be seen."""
        view, behind = self._view, self._behind
        if gone := behind.with_gap(Gap.GONE):
            return broken(view, gone, self._check, self._scope)
        if view.demands.counts_rows:
            status = Status.UNKNOWN if view.demands.is_named else Status.SKIPPED
            return self._said(status, "is a view, so no metadata counts its rows or periods")
        failure = self._of_tables(Status.FAIL) or self._of_emptied()
        by_age = self.by_age() if with_limits else None
        gap = self._of_gaps()
        if gap and not (failure and failure.is_sure):  # what was not seen may be the newest
            return gap
        found = (failure, self._of_tables(Status.UNKNOWN), by_age)
        worst = gravest(filter(None, found)) if any(found) else None
        return worst or self._of_tables(Status.LEARNING) or self._of_sound_tables()

    def by_age(self) -> Finding | None:
        """None where nothing says how new it must be."""
        view, behind, limits = self._view, self._behind, self._view.demands.limits
        if not ((limits or view.demands.since) and view.live and (newest := behind.newest)):
            return None
        state = view.live._replace(modified=newest.at)
        verb = "refreshed" if newest.is_refresh else "written"
        due = held_to(limits or Limits(), view, state, newest.at, verb)
        finding = as_finding(due, view, self._check)
        if newest.ref != view.ref:
            which = "the newest table behind it is" if len(behind.tables) > 1 else "reads"
            finding.message = f"{which} {self._name(newest.ref)}, {finding.message}"
        unread = [ref for ref, table in behind.tables.items() if table.live.error]
        if finding.status is Status.FAIL and (others := sorted({*behind.timeless, *unread})):
            finding.message += f"; but nothing tells whether {self._name(others[0])} is newer"
            severity = view.demands.severity(self._check, Status.UNKNOWN)
            return replace(finding, status=Status.UNKNOWN, severity=severity, cause=None)
        return finding

    def _of_tables(self, status: Status) -> Finding | None:
        found = [
            finding
            for table in self._behind.tables.values()
            for finding in table.findings
            if (finding.check, finding.status) == (self._check, status)
        ]
        if not found:
            return None
        worst = min(found, key=lambda finding: (not finding.is_sure, finding.ref))
        verdict = {Status.FAIL: "fails its own check", Status.UNKNOWN: "could not be checked"}
        message = f"reads {self._name(worst.ref)}, which {verdict.get(status, 'is still learning')}"
        finding = self._said(status, f"{message}: {worst.message}")
        if status is not Status.FAIL:
            return replace(finding, days_left=worst.days_left)
        return replace(
            finding,
            observed=worst.observed,
            expected=worst.expected,
            cause=worst.cause if worst.cause is Cause.STALLED else None,
            context={"upstream": worst.table} if self._scope.may_name(worst.ref) else None,
            grade=worst.grade,
            progress=worst.progress,
        )

    def _of_emptied(self) -> Finding | None:
        tables, demands = self._behind.tables, self._view.demands
        if all(floor.is_stated for floor in demands.floors) or not self._view.has_history:
            return None
        empty = [ref for ref, table in tables.items() if table.was_emptied]
        has_rows = self._behind.timeless or any(t.live.total_rows for t in tables.values())
        if not empty and demands.is_named and not (has_rows or self._of_gaps()):
            empty = list(tables)
        if not empty:
            return None
        message = (
            f"reads {self._name(min(empty))}, which is empty; if that is right, give `min_rows=0`"
        )
        return replace(self._said(Status.FAIL, message), cause=Cause.EMPTY)

    def _of_gaps(self) -> Finding | None:
        behind, scope = self._behind, self._scope
        for ref, problem in behind.problems.items():
            own = "" if ref == self._view.ref else f"reads {self._name(ref)}, which "
            return self._said(Status.UNKNOWN, own + scope.without_excluded(problem))
        for ref in behind.with_gap(Gap.UNREADABLE):
            error = scope.without_excluded(self._known.error_of(ref) or "")
            return self._said(Status.UNKNOWN, f"reads {self._name(ref)}, which {error}")
        for ref in behind.with_gap(Gap.UNSEEN, Gap.UNJUDGED):
            # A live run has asked for each. A backtest or a page has only the history.
            status = Status.UNKNOWN if ref in self._known.asked else Status.SKIPPED
            return self._said(status, f"reads {self._name(ref)}, which is not watched")
        if not behind.tables:
            what = (
                ", ".join(map(self._name, sorted(behind.timeless)[:3]))
                or "no table that can be seen"
            )
            status = (
                Status.UNKNOWN if self._view.demands.is_named or behind.timeless else Status.SKIPPED
            )
            return self._said(status, f"reads {what}, so no metadata tells how new its data is")
        return None

    def _of_sound_tables(self) -> Finding:
        tables = self._behind.tables.values()
        passed = sum(
            any((f.check, f.status) == (self._check, Status.OK) for f in table.findings)
            for table in tables
        )
        if passed:
            return self._said(Status.OK, f"{count(passed, 'table')} behind it passed this check")
        return self._said(Status.SKIPPED, "this check judges no table behind it")

    def _said(self, status: Status, message: str) -> Finding:
        return self._view.finding(self._check, status, message)

    def _name(self, ref: TableRef) -> str:
        return self._scope.name_from(self._view.ref, ref)
