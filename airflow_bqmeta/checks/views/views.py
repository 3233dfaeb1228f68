"""Gathers a run's views as its batches pass, and judges them at its end."""

from collections.abc import Iterator

from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation, add, lack_of_evidence
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.behind import Behind, Follower
from airflow_bqmeta.checks.views.check import judge_view
from airflow_bqmeta.checks.views.known import Gap, KnownTables
from airflow_bqmeta.checks.views.through import Through
from airflow_bqmeta.model.findings import VIEW_CHECK, Finding
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import NO_STATES
from airflow_bqmeta.policy.plan import Plan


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
        for view, listed in self._views:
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
            listed += found
            yield from found

    def inputs(self) -> dict[TableRef, list[TableRef]]:
        """What each view reads, under the names that findings use."""
        records = ((ref, table.view) for ref, table in self.known.tables.items() if table.view)
        return {
            ref: [own for name in record.reads for own in self.known.names_for(name) or [name]]
            for ref, record in records
        }
