"""A task leaves what it found in the history's dataset, for Airflow's health page to show."""

import logging
from collections.abc import Callable, Sequence

from airflow_bqmeta.app.event_log import LONGEST_TIMEOUT, EventLog
from airflow_bqmeta.app.overview import OverviewMaker, overview_of_history
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation
from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_problems
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report.overview import Overview
from airflow_bqmeta.store.pages import PageTable

MOST_CHARTED = 10_000

log = logging.getLogger(__name__)


def page_ref(source: str, policy: Policy) -> TableRef:
    name = fingerprint(source, policy.name, sorted(policy.projects))
    return policy.history._replace(table=f"task_{name}_page")


class PageWriter:
    """Its errors are only logged, because a page that is not written must not fail the run."""

    def __init__(self, session: Session) -> None:
        self.ref = page_ref(session.source, session.policy)
        self._session = session
        self._maker = OverviewMaker(Plan(session.policy), session.now, MOST_CHARTED)
        self._fault: Exception | None = None

    def take(self, batch: Sequence[DatasetTargets], evaluation: Evaluation) -> None:
        try:
            if not self._fault:
                self._maker.take(batch, evaluation)
        except Exception as error:
            self._fault = error

    def write_run(self, result: RunResult) -> None:
        def made() -> Overview:
            if self._fault:
                raise self._fault
            overview = self._maker.finish(result.problems, result.graph)
            overview.is_monitors, overview.at = True, result.at
            return overview

        self._write(made)

    def write_history(self, held: Sequence[DatasetTargets] = ()) -> None:
        """For a task that records, and judges nothing itself. `held` saves reading the history."""

        def made() -> Overview:
            session = self._session
            plan = Plan(session.policy, accepted=EventLog(session).read().accepted)
            overview = overview_of_history(session, plan, keep_problems, None, MOST_CHARTED, held)
            overview.at = overview.at or session.now
            return overview

        self._write(made)

    def _write(self, make: Callable[[], Overview]) -> None:
        session = self._session
        try:
            session.renew()
            overview = make()
            bigquery = session.bigquery.renewed(min(session.policy.timeout, LONGEST_TIMEOUT))
            parts = overview.to_text(), overview.parts()
            PageTable(bigquery, self.ref).replace(*parts, session.history_location)
        except Exception:
            log.exception("The health page keeps its last result: %s was not written", self.ref)
