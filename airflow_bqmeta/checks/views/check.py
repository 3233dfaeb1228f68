"""Gathers a run's views as its batches pass, and judges them at its end.

A view is as new as the newest table behind it, and fails when any of those fails its check.
"""

from collections.abc import Iterator
from dataclasses import replace

from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation, add, lack_of_evidence
from airflow_bqmeta.checks.lateness.due import as_finding
from airflow_bqmeta.checks.lateness.limits import held_to
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.behind import Behind, Follower, Gap, KnownTables
from airflow_bqmeta.model.findings import VIEW_CHECK, Cause, Finding, Status, gravest
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import NO_STATES
from airflow_bqmeta.model.wording import count, listed
from airflow_bqmeta.policy.demands import Limits
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.scope import Scope


class Views:
    def __init__(self, plan: Plan) -> None:
        self._scope, self.known = plan.scope, KnownTables(plan)
        self._views: list[tuple[Target, list[Finding]]] = []  # each with its batch's list for it

    def add(self, dataset: DatasetTargets, evaluation: Evaluation) -> None:
        self.known.add(dataset, evaluation, is_whole=not self._scope.patterns)
        for view in dataset.targets:
            if view.is_asked and view.is_view and view.history and view.history.view:
                slim = view.without_history(TableHistory(NO_STATES, view=view.history.view))
                self._views.append((slim, evaluation.findings[view]))

    def doubts(self) -> set[TableRef]:
        """The tables to read by name before `findings`. Reading them may add more doubts."""
        follower, wanted = Follower(self.known), set[TableRef]()
        for view, _ in self._views:
            checks = () if view.demands.counts_rows else view.demands.through
            if checks or (self._scope.patterns and VIEW_CHECK in view.demands.checks):
                behind = follower.behind(view.ref)
                wanted.update(behind.with_gap(Gap.UNSEEN, Gap.UNJUDGED))
                wanted.update(self._in_doubt(view, behind, checks[0]) if checks else ())
        return wanted - self.known.asked

    def _in_doubt(self, view: Target, behind: Behind, check: str) -> list[TableRef]:
        """A streaming buffer may hold newer rows, and a new modified time may be only an edit."""
        by_age = Through(view, behind, check, self.known, self._scope).by_age()
        if by_age and by_age.is_problem:
            return [ref for ref, table in behind.tables.items() if not table.live.confirmed]
        if by_age and view.demands.needs_evidence and view.has_history:
            return [r for r, t in behind.tables.items() if t.written and not t.written.is_sure]
        return []

    def findings(self) -> Iterator[Finding]:
        scope, follower = self._scope, Follower(self.known)
        for view, own_list in self._views:
            behind = follower.behind(view.ref)
            found = [
                Through(view, behind, check, self.known, scope).finding(with_limits=not place)
                for place, check in enumerate(view.demands.through)
            ]
            if VIEW_CHECK in view.demands.checks and (own := judge_view(view, behind, scope)):
                found.append(own)
            view.is_recorded = all(table.is_recorded for table in behind.tables.values())
            for finding in list(lack_of_evidence(view, found)):
                add(found, finding)
            own_list += found
            yield from found

    def inputs(self) -> dict[TableRef, list[TableRef]]:
        """What each view reads, under the names that findings use."""
        records = ((ref, table.view) for ref, table in self.known.tables.items() if table.view)
        return {
            ref: [own for name in record.reads for own in self.known.names_for(name) or [name]]
            for ref, record in records
        }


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
        failure = _gravest_of(self._of_tables(Status.FAIL), self._of_emptied())
        by_age = self.by_age() if with_limits else None
        gap = self._of_gaps()
        if gap and not (failure and failure.is_sure):  # what was not seen may be the newest
            return gap
        worst = _gravest_of(failure, self._of_tables(Status.UNKNOWN), by_age)
        return worst or self._of_tables(Status.LEARNING) or self._of_sound_tables()

    def by_age(self) -> Finding | None:
        """None where nothing says how new it must be."""
        view, behind = self._view, self._behind
        limits = view.demands.limits or view.demands.view_limits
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
        if all(floor.is_stated for floor in demands.floors):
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
        own = [f for table in tables for f in table.findings if f.check == self._check and f.passes]
        if passed := sum(finding.could_fail for finding in own):
            return self._said(Status.OK, f"{count(passed, 'table')} behind it passed this check")
        if own:
            message = "no table behind it could fail this check"
            return replace(self._said(Status.SKIPPED, message), could_fail=False)
        return self._said(Status.SKIPPED, "this check judges no table behind it")

    def _said(self, status: Status, message: str) -> Finding:
        return self._view.finding(self._check, status, message)

    def _name(self, ref: TableRef) -> str:
        return self._scope.name_from(self._view.ref, ref)


def _gravest_of(*found: Finding | None) -> Finding | None:
    return gravest(filter(None, found)) if any(found) else None


def judge_view(view: Target, behind: Behind, scope: Scope) -> Finding | None:
    """It says nothing where some of what the view reads was not seen."""
    assert view.history and view.history.view
    reads, refresh = view.history.view.reads, view.history.view.refresh
    if gone := behind.with_gap(Gap.GONE):
        return broken(view, gone, VIEW_CHECK, scope)
    if refresh and refresh.error:
        message = f"its last automatic refresh failed: {scope.without_excluded(refresh.error)}"
        return view.finding(
            VIEW_CHECK, Status.FAIL, message, {"refresh_failed": True}, symptom=None
        )
    if not reads or behind.problems or behind.with_gap(Gap.UNREADABLE, Gap.UNSEEN):
        return None
    return view.finding(VIEW_CHECK, Status.OK, "no table behind it is gone")


def broken(view: Target, gone: list[TableRef], check: str, scope: Scope) -> Finding:
    names = listed([scope.name_from(view.ref, ref) for ref in gone])
    message = f"reads {names}, which {'is' if len(gone) == 1 else 'are'} not there"
    return view.finding(
        check, Status.FAIL, f"{message}, so queries on it fail", {"tables_gone": len(gone)}
    )
