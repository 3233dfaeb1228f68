"""One table, explained or with its changes: as it is now, or as a CSV's last snapshot has it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from airflow_bqmeta.app.checking import judge
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.recorded import CsvFile, latest_snapshots
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation, evaluate
from airflow_bqmeta.checks.following.sources import Sources
from airflow_bqmeta.checks.replay import in_batches
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.check import Views
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.changes import ChangeLog
from airflow_bqmeta.model.errors import InputError, ServiceError, suggest
from airflow_bqmeta.model.findings import ACCESS, HISTORY, Finding
from airflow_bqmeta.model.history import HISTORY_DAYS, TableHistory, with_row
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef, split_name
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.table_jobs import Act, run_of
from airflow_bqmeta.model.time import ONE_DAY, to_seconds
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.changes import RECENT, changes_json, recent_changes
from airflow_bqmeta.report.explanations import Explanation, explain_tables
from airflow_bqmeta.report.lineage import lineage_of
from airflow_bqmeta.store.facts import column_changes
from airflow_bqmeta.store.recent import read_recent

T = TypeVar("T")


def explain_table(session: Session, name: str, file: CsvFile | None = None) -> Json:
    """`name` is `[project.]dataset.table`. A shard stands for its family."""

    def explanation_of(target: Target, findings: list[Finding]) -> Explanation | None:
        return next(iter(explain_tables({target: findings}, session.policy)), None)

    search = _Search(session, name, explanation_of)
    target, explained = search.run(file)
    graph = search.graph if file else _whole_graph(session, search.graph)
    graph.name_reach(explained.findings)
    return {
        **explained.to_json(),
        **lineage_of(target.ref, graph),
        "changes": recent_changes(target, _changes(target, target.now - RECENT, search.reading)),
        "loads": explained.recent_loads(),
        "slices": explained.recent_slices(),
    }


def table_log(session: Session, name: str, period: timedelta, file: CsvFile | None = None) -> Json:
    """A table that is gone has a log too, as long as the history remembers it."""
    search = _Search(session, name, lambda target, _: target.history)
    target, _ = search.run(file)
    since = target.now - period
    changes = _changes(target, since, search.reading).since(to_seconds(since))
    return {
        "table": str(target.ref),
        "since": target.calendar.local(since).isoformat(timespec="seconds"),
        "has_jobs": search.graph.jobs.span(target.ref.project) is not None,
        "changes": changes_json(changes, target.calendar),
    }


def _changes(target: Target, since: datetime, reading: Reading | None) -> ChangeLog:
    """With each job and each schema, of which a check reads only the latest."""
    ref, history = target.ref, target.history
    assert history
    if not reading:
        return ChangeLog(history, (), ())
    session, columns = reading.session, []
    if session.snapshots_table.exists():
        columns = column_changes(session.snapshots_table, ref, since, session.now)
        if (session.now - since).days >= HISTORY_DAYS:
            history = _from(since, session, ref, history)
    # The jobs just before it may share a snapshot with the first ones in the period.
    jobs = (job for job in reading.writes_of(ref, since - ONE_DAY) if job.succeeded)
    acts = [Act(run_of(job), job, target.jobs.is_by_hand(job)) for job in jobs]
    return ChangeLog(history, acts, [*columns, *reading.schemas.changes.get(ref, ())])


class _Search(Generic[T]):
    """Reads the whole dataset, so that a mistyped name gets a suggestion."""

    def __init__(
        self, session: Session, name: str, take: Callable[[Target, list[Finding]], T | None]
    ) -> None:
        """`take` is called while the findings still have their baselines."""
        policy, (project, dataset, table) = session.policy, split_name(name)
        if project and project not in policy.projects:
            known = ", ".join(policy.projects)
            raise InputError(f"{name!r} is not in the policy's projects: {known}.")
        projects = [project] if project else policy.projects
        self._places = [TableRef(own, dataset, table) for own in projects]
        if all(policy.excludes(ref._replace(table=family_name(table))) for ref in self._places):
            raise InputError(f"{name!r} is not watched: the policy excludes it.")
        self._session, self._name, self._take = session, name, take
        self._plan = Plan(policy, tables=[Pattern(f"{project or '*'}.{dataset}.*")])
        self._found: list[tuple[Target, T]] = []
        self._names: list[str] = []
        self.reading: Reading | None = None
        self.graph = Graph(self._plan.scope, {}, JobLog())

    def run(self, file: CsvFile | None) -> tuple[Target, T]:
        session, plan, (_, dataset, table) = self._session, self._plan, self._places[0]
        if file:
            whole, sources = Plan(session.policy), Sources(session.policy)  # for its inputs
            for batch in in_batches(latest_snapshots(session, whole, file).datasets, sources):
                targets = [target for own in batch for target in own.targets]
                self._look(batch, evaluate(targets, whole.scope, sources=sources))
        else:
            self.reading = Reading(session, plan)
            result = judge(self.reading, observer=self._look)
            self.graph = result.graph
            for problem in result.problems:
                if problem.check == HISTORY or (problem.check == ACCESS and not self._found):
                    raise ServiceError(f"{problem.table} {problem.message}")
        if len(self._found) > 1:
            choices = " or ".join(str(target.ref) for target, _ in self._found)
            raise InputError(f"{self._name!r} is in more than one project. Write {choices}.")
        if not self._found:
            hint = suggest(table, self._names) if self._names else self._other_dataset(dataset)
            raise InputError(f"There is no table {self._name!r}. {hint}".strip())
        return self._found[0]

    def _look(self, _: Sequence[DatasetTargets], evaluation: Evaluation) -> None:
        findings = evaluation.findings
        targets = {t.ref: t for t in findings if t.ref.dataset == self._places[0].dataset}
        self._names += (ref.table for ref, own in targets.items() if own.live or findings[own])
        for ref in self._places:
            target = targets.get(ref) or targets.get(ref._replace(table=family_name(ref.table)))
            if target and (taken := self._take(target, findings[target])):
                self._found.append((target, taken))

    def _other_dataset(self, dataset: str) -> str:
        session, policy = self._session, self._session.policy
        projects = [ref.project for ref in self._places] if self.reading else []
        seen = (own for project in projects for own in session.datasets(project)[0])
        names = {own.dataset for own in seen if not policy.skips_dataset(own.project, own.dataset)}
        hint = suggest(dataset, sorted(names)) if names and dataset not in names else ""
        return f"Its dataset has no watched table; names are case-sensitive. {hint}"


def _whole_graph(session: Session, seen: Graph) -> Graph:
    """Reach crosses datasets. Only the history has the views of those that were not read."""
    plan = Plan(session.policy, checks=())
    views, gone = Views(plan), set(seen.gone)
    for dataset in latest_snapshots(session, plan, None).datasets:
        views.add(dataset, Evaluation({target: [] for target in dataset.targets}, []))
        gone.update(target.ref for target in dataset.targets if not target.live)
    return Graph(seen.scope, {**seen.views, **views.inputs()}, seen.jobs, gone)


def _from(since: datetime, session: Session, ref: TableRef, recent: TableHistory) -> TableHistory:
    """With the states from before the window that a check reads."""
    table, start = session.snapshots_table, since - ONE_DAY
    for dataset in read_recent(table, start, session.now, *([name] for name in ref)):
        if older := dataset.tables.get(ref.table):
            return replace(recent, states=with_row(older.states, recent.states[-1].tolist()))
    return recent
