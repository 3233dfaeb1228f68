"""Makes the health page's overview: beside a live run, or from the history alone."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.recorded import CsvFile, latest_snapshots
from airflow_bqmeta.app.recoveries import fit_recoveries
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.app.storage import add_to_totals, patterns_of
from airflow_bqmeta.checks.dataset_targets import DatasetTargets, as_last_read
from airflow_bqmeta.checks.evaluate import Evaluation, evaluate
from airflow_bqmeta.checks.following.sources import Sources
from airflow_bqmeta.checks.protection import Unprotected, unprotected
from airflow_bqmeta.checks.replay import in_batches
from airflow_bqmeta.checks.tally import Tally
from airflow_bqmeta.checks.views.check import Views
from airflow_bqmeta.cost.storage import StorageTotals
from airflow_bqmeta.incidents.record import USUAL_PERIOD
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.lineage.causes import add_lineage
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import ACCESS, Finding, could_not_check
from airflow_bqmeta.model.history import MOST_AGE, allowed_age
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_problems
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import moment
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.changes import recent_changes
from airflow_bqmeta.report.explanations import explain_tables, without_charts
from airflow_bqmeta.report.health import Health, Source
from airflow_bqmeta.report.lineage import lineage_of
from airflow_bqmeta.report.overview import Overview
from airflow_bqmeta.report.unprotected import by_reach

MOST_NAMED = 5  # of each kind of reach; the page holds them for every table


class OverviewMaker:
    """Takes the datasets as they are judged, a batch at a time."""

    def __init__(self, plan: Plan, ends: datetime, most_charted: float) -> None:
        """Past `most_charted` tables, only those with a problem get charts."""
        policy = plan.policy
        self._overview = Overview(policy)
        self._plan, self._most_charted = plan, most_charted
        self._totals = StorageTotals(ends, policy.calendar, policy.prices)
        self._unprotected: list[Unprotected] = []
        self._charted: list[TableRef] = []
        self.last_seen: dict[TableRef, tuple[datetime, timedelta]] = {}  # with the allowed age

    def take(self, batch: Sequence[DatasetTargets], evaluation: Evaluation) -> None:
        plan, overview = self._plan, self._overview
        # The tables of a dataset that could not be read stay in the list.
        unread = {dataset.snapshot.ref for dataset in batch if dataset.snapshot.error}
        batch = [as_last_read(dataset, plan) for dataset in batch]
        unjudged = [t for d in batch if d.snapshot.ref in unread for t in d.targets]
        findings = {**evaluation.findings, **evaluate(unjudged, plan.scope).findings}
        has_room = len(overview.rows) < self._most_charted
        charted = {t: own for t, own in findings.items() if has_room or _has_problem(own)}
        explanations = explain_tables(charted, plan.policy)
        rest = [t for t in findings if t not in charted]
        targets = {target.ref: target for target in charted}
        for own in explanations:
            own.facts["changes"] = recent_changes(targets[own.ref])
        overview.add(explanations)
        self._charted += (own.ref for own in explanations)
        self._unprotected += unprotected(findings)
        overview.add(without_charts(t, findings[t], plan.policy.calendar) for t in rest if t.live)
        patterns = {own.ref: own.facts["growth"]["pattern"] for own in explanations}
        add_to_totals(self._totals, batch, patterns | patterns_of(rest))
        for dataset in batch:
            snapshot, times = dataset.snapshot, dataset.history.snapshot_times
            refs = (snapshot.ref._replace(table=name) for name, _ in snapshot.live())
            overview.excluded += sum(map(plan.policy.excludes, refs))
            if len(times):
                self.last_seen[snapshot.ref] = from_seconds(int(times[-1])), allowed_age(times)

    def finish(self, findings: list[Finding], graph: Graph) -> Overview:
        overview = self._overview
        overview.add_views()
        overview.unprotected = by_reach(self._unprotected, graph)
        overview.lineage = {str(ref): lineage_of(ref, graph, MOST_NAMED) for ref in self._charted}
        overview.at, overview.allowed_age = max(self.last_seen.values(), default=(None, MOST_AGE))
        overview.findings, overview.storage = findings, self._totals.estimate()
        return overview


def _has_problem(findings: Sequence[Finding]) -> bool:
    return any(finding.is_problem for finding in findings)


def overview_of_history(
    session: Session,
    plan: Plan,
    keep: Callable[[Finding], bool],
    file: CsvFile | None = None,
    most_charted: float = float("inf"),
    held: Sequence[DatasetTargets] = (),
) -> Overview:
    """The warehouse as the last snapshot saw it. Raises ServiceError."""
    latest, result = latest_snapshots(session, plan, file, held), RunResult(session.now, keep)
    maker = OverviewMaker(plan, latest.ends, most_charted)
    tally, views, gone, jobs = Tally(plan, result), Views(plan), set(), JobLog()
    sources = Sources(plan.policy)
    for batch in in_batches(latest.datasets, sources):
        targets = [target for dataset in batch for target in dataset.targets]
        evaluation = evaluate(targets, plan.scope, sources=sources)
        if not file:
            fit_recoveries(session.bigquery, evaluation)
        maker.take(batch, evaluation)
        for dataset in batch:
            tally.add(dataset, evaluation, latest.ends)
            views.add(dataset, evaluation)
            jobs = dataset.jobs or jobs
        gone |= {dataset.snapshot.ref for dataset in batch if dataset.snapshot.gone}
    if maker.last_seen:
        newest, _ = max(maker.last_seen.values())
        told, calendar = {finding.ref for finding in result.problems}, plan.policy.calendar
        # A dataset that the latest snapshots did not read must not look healthy.
        for ref, (last, allowed) in maker.last_seen.items():
            if newest - last > allowed and ref not in told and ref not in gone:
                message = f"no snapshot has read it since {moment(last, newest, calendar)}"
                result.add([could_not_check(ref, ACCESS, calendar.local(newest), message)])
        seen = {ref.project for ref in (*maker.last_seen, *told)}
        for project in (project for project in plan.policy.projects if project not in seen):
            tally.could_not_read(TableRef(project), "is in no snapshot", newest)
        tally.add_views(views.findings())
        tally.add_missing(newest)
        tally.close(newest)
    graph = Graph(plan.scope, views.inputs(), jobs, result.gone_tables)
    add_lineage(result.findings, graph)
    return maker.finish(result.findings, graph)


def health(session: Session, file: CsvFile | None = None) -> Health:
    """Judged from the history. Raises ServiceError when that cannot be read."""
    page = Health(session.now, [])
    if file:
        overview = overview_of_history(session, Plan(session.policy), keep_problems, file)
        page.sources.append(Source(overview))
        return page
    events = EventLog(session, looks_back=True)
    state = events.read()
    plan, open_now = Plan(session.policy, accepted=state.accepted), state.remembered
    overview = overview_of_history(session, plan, lambda f: (f.ref, f.check) in open_now)
    add_source(page, overview, events, state)
    return page


def add_source(
    page: Health, overview: Overview, events: EventLog, state: AlertState, name: str = ""
) -> None:
    page.sources.append(source := Source(overview, state, name=name))
    try:
        source.record = None if state.error else events.record(state, state.now - USUAL_PERIOD)
    except ServiceError as error:
        page.notices.append(f"Past incidents are not shown. {error}")
    if state.error:
        page.notices.append(f"Incidents and mutes are not shown. {state.error}")
