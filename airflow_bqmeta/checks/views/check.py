"""Gathers a run's views as its batches pass, and judges them at its end."""

from collections.abc import Iterator

from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation, add, lack_of_evidence
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.behind import Behind, Follower, Gap, KnownTables
from airflow_bqmeta.checks.views.through import Through, broken
from airflow_bqmeta.model.findings import VIEW_CHECK, Finding, Status
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import NO_STATES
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
        tables = behind.tables.items()
        if by_age and by_age.is_problem:
            return [r for r, t in tables if not t.live.confirmed or t.is_unsure]
        is_needed = by_age and view.demands.needs_evidence and view.has_history
        return [ref for ref, table in tables if table.is_unsure] if is_needed else []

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
            ref: [
                own
                for name in record.reads
                for own in self.known.names_for(name) or [name] * (name not in record.guesses)
            ]
            for ref, record in records
        }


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
