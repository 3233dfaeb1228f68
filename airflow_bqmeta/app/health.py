"""The warehouse as the last snapshot saw it, evaluated from the history alone."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.recorded import CsvFile, latest_snapshots
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.app.storage import add_to_totals
from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import evaluate
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.replay import state_counts
from airflow_bqmeta.checks.tally import Tally
from airflow_bqmeta.checks.views.views import Views
from airflow_bqmeta.cost.storage import StorageTotals
from airflow_bqmeta.incidents.record import USUAL_PERIOD
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.lineage.causes import add_lineage
from airflow_bqmeta.model.batches import batches
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import ACCESS, RunResult, could_not_check
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.staleness import allowed_age
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import moment
from airflow_bqmeta.report.health import Health
from airflow_bqmeta.report.incidents import mute_json, with_incidents
from airflow_bqmeta.report.stories import tell


def health(session: Session, file: CsvFile | None = None) -> Health:
    """Raises ServiceError when the history cannot be read."""
    return _Review(session, file).run()


class _Review:
    def __init__(self, session: Session, file: CsvFile | None) -> None:
        policy = session.policy
        self._events = None if file else EventLog(session)
        self._alerts = self._events.read() if self._events else AlertState(session.now, policy)
        self._page = Health(policy, session.now)
        self._question = Question(policy, accepted=self._alerts.accepted)
        self._latest = latest_snapshots(session, self._question, file)
        self._result = RunResult(session.now, lambda f: (f.ref, f.check) in self._alerts.remembered)
        self._tally = Tally(self._question, self._result)
        self._views = Views(self._question)
        self._totals = StorageTotals(self._latest.ends, policy.calendar, policy.prices)
        self._last_seen: dict[TableRef, tuple[datetime, timedelta]] = {}  # with the allowed age
        self._gone: set[TableRef] = set()

    def run(self) -> Health:
        page, calendar = self._page, self._question.calendar
        for batch in batches(self._latest.datasets, state_counts):
            self._take(batch)
        if self._last_seen:
            page.last_snapshot, page.allowed_age = max(self._last_seen.values())
            self._add_left_behind(page.last_snapshot)
            self._tally.add_views(self._views.findings())
            self._tally.add_missing(page.last_snapshot)
            self._tally.close(page.last_snapshot)
        add_lineage(self._result.findings, self._views.inputs(), self._question)
        page.problems = with_incidents(self._result.findings, self._alerts, calendar)
        page.mutes = [mute_json(mute, calendar) for mute in self._alerts.mutes]
        self._add_record()
        page.storage = self._totals.estimate()
        return page

    def _add_record(self) -> None:
        state, page = self._alerts, self._page
        if state.error:
            page.notices.append(f"Incidents and mutes are not shown. {state.error}")
        elif self._events:
            try:
                page.record = self._events.record(state, state.now - USUAL_PERIOD)
            except ServiceError as error:
                page.notices.append(f"Past incidents are not shown. {error}")

    def _take(self, batch: Sequence[DatasetTargets]) -> None:
        question = self._question
        evaluation = evaluate([target for dataset in batch for target in dataset.targets], question)
        stories = tell(evaluation.findings, question)
        self._page.add(stories)
        add_to_totals(self._totals, batch, {s.ref: s.facts["growth"]["pattern"] for s in stories})
        for dataset in batch:
            snapshot, times = dataset.snapshot, dataset.history.snapshot_times
            self._tally.add(dataset, evaluation, self._latest.ends)
            self._views.add(dataset, evaluation)
            refs = (snapshot.ref._replace(table=name) for name, _ in snapshot.live())
            self._page.excluded += sum(map(question.policy.excludes, refs))
            if len(times):
                self._last_seen[snapshot.ref] = from_seconds(int(times[-1])), allowed_age(times)
            if snapshot.gone:
                self._gone.add(snapshot.ref)

    def _add_left_behind(self, newest: datetime) -> None:
        """A dataset that the latest snapshots passed over must not look healthy."""
        calendar = self._question.calendar
        told = {finding.ref for finding in self._result.problems}
        for ref, (last, allowed) in self._last_seen.items():
            if newest - last > allowed and ref not in told and ref not in self._gone:
                message = f"no snapshot has read it since {moment(last, newest, calendar)}"
                self._result.add([could_not_check(ref, ACCESS, calendar.local(newest), message)])
        for project in self._question.policy.projects:
            if not any(ref.project == project for ref in (*self._last_seen, *told)):
                self._tally.could_not_read(TableRef(project), "is in no snapshot", newest)
