"""Tries each thing that a run needs, and writes nothing to BigQuery."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from airflow_bqmeta.app.checking import judge
from airflow_bqmeta.app.jobs.trocco import connected
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery import permissions
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import LIST_ALL
from airflow_bqmeta.bigquery.permissions import Sample
from airflow_bqmeta.bigquery.tables import add_listing
from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation
from airflow_bqmeta.checks.protection import Unprotected, unprotected
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.destinations.environment import require_channels, require_one
from airflow_bqmeta.destinations.protocol import Destination
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import (
    FRESHNESS,
    GROWTH,
    POLICY,
    PRESENCE,
    Finding,
    Status,
    could_not_check,
)
from airflow_bqmeta.model.job_log import WITHOUT_JOBS
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.snapshots import Snapshot
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import by_tool, count, listed, moment
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.dbt_notes import notes_on, summary_of
from airflow_bqmeta.report.unprotected import by_reach
from airflow_bqmeta.store.permissions import can_append, can_create

_IDLE = "matches no table; names are case-sensitive"


class Diagnosis(NamedTuple):
    result: RunResult  # a problem is `unknown`; its severity is `warn` when a run can do without
    unprotected: list[Json]


def diagnose(
    session: Session, destinations: Sequence[Destination], *, send_test: bool
) -> Diagnosis:
    return _Doctor(session).run(destinations, send_test=send_test)


class _Seen(NamedTuple):
    ref: TableRef
    is_view: bool
    is_partitioned: bool


class _Doctor:
    def __init__(self, session: Session) -> None:
        self._session, self._policy = session, session.policy
        self._result = RunResult(session.now, keep_all)
        # By project and location.
        self._targets: dict[tuple[str, str], list[_Seen]] = defaultdict(list)
        self._last_read = 0
        self._unprotected: list[Json] = []

    def run(self, destinations: Sequence[Destination], *, send_test: bool) -> Diagnosis:
        here = TableRef(self._policy.job_project)
        if self._try(here, "credentials", self._credentials):
            self._read_tables()
            can_query = self._try(here, "jobs", self._queries, "bigquery.jobs.create")
            for (_, location), seen in self._targets.items():
                self._try_region(_sample_of(location, seen), can_query=can_query)
            if can_query:
                self._try(self._policy.history, "history", self._history)
                self._try(here, "bill", self._bill, without="our queries may not be nearly free")
            if self._policy.trocco:
                self._try(here, "trocco", self._trocco)
        self._alerts(here, destinations, send_test)
        return Diagnosis(self._result, self._unprotected)

    def _try(
        self,
        ref: TableRef,
        name: str,
        attempt: Callable[[], str],
        permission: str | None = None,
        without: str | None = None,
        location: str | None = None,
    ) -> bool:
        """`without` says what is lost when something optional is missing."""
        try:
            status, message = Status.OK, attempt()
        except ServiceError as error:
            why = error.explain(permission) if isinstance(error, BigQueryError) else str(error)
            status, message = Status.UNKNOWN, f"{without}: {why}" if without else why
        if location and len({place for _, place in self._targets}) > 1:
            message = f"in {location}: {message}"
        severity = "warn" if without else "error"
        self._result.add([Finding(ref, name, status, severity, self._session.now, message)])
        return status is Status.OK

    def _credentials(self) -> str:
        return permissions.whose_credentials(self._session.bigquery)

    def _queries(self) -> str:
        """Where the history is, since a project's default key is set for each location."""
        list(self._session.bigquery.query("SELECT 1 AS one", self._home))
        return f"can run jobs in {self._policy.job_project}, in {self._home}"

    @cached_property
    def _home(self) -> str:
        """The history's location."""
        try:
            dataset = self._session.bigquery.find(self._policy.history) or {}
            return dataset.get("location") or self._session.history_location()
        except BigQueryError:  # the line on the history says why
            return self._policy.history_location or "US"

    def _bill(self) -> str:
        locations = sorted({self._home, *(place for _, place in self._targets)})
        return permissions.billed_on_demand(self._session.bigquery, locations)

    def _read_tables(self) -> None:
        """A real read shows what is denied, and which rules match nothing."""
        types: dict[TableRef, str] = {}
        unparsed: list[str] = []
        exposed: list[Unprotected] = []
        matched: set[Pattern] = set()

        def note(datasets: Sequence[DatasetTargets], evaluation: Evaluation) -> None:
            self._add_listings([dataset.snapshot for dataset in datasets])
            snapshots = {dataset.snapshot.ref: dataset.snapshot for dataset in datasets}
            matched.update(*(dataset.matched for dataset in datasets))
            exposed.extend(unprotected(evaluation.findings))
            for target in evaluation.findings:
                if target.live:
                    types[target.ref] = target.live.type
                    self._note(target, snapshots[target.ref._replace(table="*")])
                if target.is_view and target.history and (record := target.history.view):
                    unparsed.extend([f"{target.ref} {record.problem}"] if record.problem else [])
                self._last_read = max(self._last_read, *target.snapshot_times[-2:-1].tolist(), 0)

        plan = Plan(self._policy, [PRESENCE, FRESHNESS, GROWTH])
        found = judge(Reading(self._session, plan), observer=note)
        self._result.tables = found.tables
        self._result.add(self._set_up_faults(found, matched))
        places = ", ".join(f"{n} in {place}" for place, n in self._session.locations.most_common())
        if found.datasets:
            seen = f"{count(found.tables, 'table')} in {count(found.datasets, 'dataset')}"
            self._say("locations", f"{seen}: {places}")
        if found.working:
            self._say("skipped", f"tools make these for their own use: {by_tool(found.working)}")
        if unparsed:
            message = f"the tables behind {count(len(unparsed), 'view')} are not all known"
            self._say("views", f"{message}: {listed(unparsed, most=1)}", is_note=True)
        self._dbt(types)
        self._unprotected = by_reach(exposed, found.graph)
        self._protection(found)

    def _set_up_faults(self, found: RunResult, matched: set[Pattern]) -> Iterator[Finding]:
        """A run only warns of a rule that matches nothing, or tells of its table as missing."""
        policy, is_blind = self._policy, found.blind_spots()
        named = set()
        for rule in policy.rules:
            for pattern in (own for own in rule.tables if own not in matched):
                name = rule.full_name(pattern)
                places = policy.places_of(pattern, name) if name else []
                is_told = all(map(policy.excludes, places))  # by the run, as is a wildcard
                if not (is_told or any(is_blind(ref, PRESENCE) for ref in places)):
                    named.update(places)
                    message = f"{pattern.text!r} in rule {rule.number} ({rule.origin}) {_IDLE}"
                    yield could_not_check(places[0], POLICY, found.at, message)
        for finding in found.problems:
            if finding.check == POLICY:
                yield replace(finding, severity="error")
            elif not (finding.loss or finding.check in (FRESHNESS, GROWTH) or finding.ref in named):
                yield finding

    def _protection(self, found: RunResult) -> None:
        parts = {
            "not protected": len(self._unprotected),
            "with too little history for a learned check": len(found.learning),
        }
        if said := [f"{count(tables, 'table')} {what}" for what, tables in parts.items() if tables]:
            self._say("protection", "; ".join(said), is_note=bool(self._unprotected))

    def _add_listings(self, snapshots: Sequence[Snapshot]) -> None:
        """Only a listing shows which tables are partitioned."""
        bigquery = self._session.bigquery
        unlisted = [one for one in snapshots if one.table_count and not one.listed]
        bigquery.map(partial(add_listing, bigquery), unlisted)

    def _note(self, target: Target, snapshot: Snapshot) -> None:
        state = snapshot.state_of(target.live_ref.table)
        if state and snapshot.location:
            seen = _Seen(target.live_ref, target.is_view, state.partitioning is not None)
            self._targets[snapshot.project, snapshot.location].append(seen)

    def _dbt(self, types: Mapping[TableRef, str]) -> None:
        for manifest in self._policy.manifests:
            self._say("dbt", summary_of(manifest))
            for note in notes_on(manifest, self._policy, types):
                self._say("dbt", note, is_note=True)

    def _say(self, name: str, message: str, *, is_note: bool = False) -> None:
        status, severity = (Status.UNKNOWN, "warn") if is_note else (Status.OK, "error")
        project = TableRef(self._policy.projects[0])
        self._result.add([Finding(project, name, status, severity, self._session.now, message)])

    def _try_region(self, sample: Sample, *, can_query: bool) -> None:
        bigquery, policy = self._session.bigquery, self._policy

        def attempt(name: str, work: Callable[[], str], permission: str, lost: str | None) -> None:
            place = TableRef(sample.table.project)
            self._try(place, name, work, permission, lost, location=sample.location)

        read = partial(permissions.read_metadata, bigquery, sample.table)
        attempt("metadata", read, "bigquery.tables.get", None)
        queries = permissions.OPTIONAL_QUERIES
        if policy.source == "api":
            queries = (permissions.PARTITIONS,) if sample.partitioned else ()
        for name, query, permission, without in queries if can_query else ():
            attempt(name, partial(query, bigquery, sample), permission, without)
        for_loads = any(rule.load.enabled for rule in policy.rules)
        jobs = partial(permissions.see_all_jobs, bigquery, sample, self._session.now)
        lost = f"new tables learn nothing from past jobs, and {WITHOUT_JOBS}"
        see = partial(jobs, can_query=can_query, for_loads=for_loads)
        if for_loads or policy.lineage is not False:
            attempt("job history", see, LIST_ALL, None if for_loads else lost)

    def _history(self) -> str:
        session, table = self._session, self._session.snapshots_table
        if not table.exists():
            location = can_create(table, session.history_location)
            return f"{table.ref} will be made by the first snapshot, in {location}"
        can_append(table)
        last = moment(from_seconds(self._last_read), session.now, self._policy.calendar)
        age = f"last snapshot {last}" if self._last_read else "no recent snapshot"
        return f"{table.ref} in {table.location} can be written; {age}"

    def _trocco(self) -> str:
        with connected(self._session) as trocco:
            transfers = trocco.transfers()
        return f"the key works, and shows {count(len(transfers), 'transfer')} to BigQuery"

    def _alerts(self, here: TableRef, destinations: Sequence[Destination], send_test: bool) -> None:
        channels = sorted({rule.channel for rule in self._policy.rules if rule.channel})
        if send_test and destinations:
            text = f"bqmeta test: alerts for {', '.join(self._policy.projects)} will arrive here."
            for destination in destinations:
                for place, send in destination.test_messages(text, channels).items():
                    self._try(here, "alerts", partial(_delivered, place, send))
        else:
            lost = None if send_test else "`run` would tell nobody"
            self._try(here, "alerts", partial(require_one, destinations), without=lost)
        if channels:
            lost = "rules' channels are ignored"
            self._try(here, "routing", partial(require_channels, destinations), without=lost)


def _sample_of(location: str, seen: Sequence[_Seen]) -> Sample:
    table = min(seen, key=lambda one: one.is_view).ref
    views = [one.ref for one in seen if one.is_view]
    partitioned = [one.ref for one in seen if one.is_partitioned]
    return Sample(location, table, views[:1], partitioned, sorted({s.ref.dataset for s in seen}))


def _delivered(name: str, send: Callable[[], None]) -> str:
    send()
    return f"a test message was delivered to {name}"
