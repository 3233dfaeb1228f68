"""tblmonit's use cases: expand a file's patterns, and check its tables. Nothing is written."""

import logging
from collections.abc import Sequence

from airflow_bqmeta.app.checking import judge
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.live.tables import NOTHING_VISIBLE, Depth
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.datasets import probe_dataset
from airflow_bqmeta.bigquery.tables import list_tables
from airflow_bqmeta.model.findings import ACCESS, PRESENCE, Cause, Finding, Status, could_not_check
from airflow_bqmeta.model.names import DATASET_ID, TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.snapshots import TABLE, Snapshot
from airflow_bqmeta.policy.tblmonit.expand import expand
from airflow_bqmeta.policy.tblmonit.model import Dataset, ListedTable, TableList
from airflow_bqmeta.policy.tblmonit.plan import ListedPlan

log = logging.getLogger(__name__)

Problems = dict[TableRef, str]  # what could not be read, and why


def expand_list(session: Session, tables: TableList) -> tuple[list[ListedTable], Problems]:
    """An exact file needs no request."""
    listing: dict[TableRef, Sequence[str] | None] = {}
    problems: Problems = {}
    wanted: dict[TableRef, Snapshot] = {}
    for dataset in (dataset for dataset in tables.datasets if dataset.regex):
        found = {own.ref: own for own in _datasets_of(session, dataset, problems)}
        listing |= dict.fromkeys(found)
        wanted |= found if dataset.patterns else {}
    if wanted:
        bigquery = session.bigquery
        for snapshot in bigquery.map(lambda it: list_tables(bigquery, it), wanted.values()):
            if snapshot.error:
                problems[snapshot.ref] = snapshot.error
            else:
                listing[snapshot.ref] = [s.table_id for s in snapshot.states() if s.type == TABLE]
    expansion = expand(tables, listing)
    for warning in () if problems else expansion.warnings:
        log.warning("%s: %s", tables.filename, warning)
    return expansion.entries, problems


def check_list(session: Session, tables: TableList) -> RunResult:
    """One finding for each table, in the file's order, and then what could not be read."""
    (entries, problems), now = expand_list(session, tables), session.now
    plan, result = ListedPlan(session.policy, entries, now), RunResult(now, keep_all)
    log.info("Checking %d tables, in %s", len(plan.tables), now.tzinfo)
    found = judge(Reading(session, plan, Depth.TABLES), keep_all).findings if entries else []
    worst = {f.ref: f for f in sorted(found, key=lambda finding: finding.rank, reverse=True)}
    problems |= {finding.ref: finding.message for finding in found if finding.check == ACCESS}
    for ref in plan.tables:
        finding = worst.get(ref) or Finding(
            ref, PRESENCE, Status.OK, "error", now, "is not due yet"
        )
        if finding.cause is Cause.GONE:
            finding.message = "Table doesn't exist"  # scripts look for these words
        is_unread = ref in problems or ref._replace(table="*") in problems
        is_unread |= ref not in worst and TableRef(ref.project) in problems
        result.add([] if is_unread else [finding])
    result.tables = len(result.findings)
    result.add(could_not_check(ref, ACCESS, now, why) for ref, why in problems.items())
    return result


def _datasets_of(session: Session, dataset: Dataset, problems: Problems) -> list[Snapshot]:
    project, (visible, error, _) = dataset.project, session.datasets(dataset.project)
    found = [
        own
        for own in visible
        if dataset.takes(project, own.dataset) and own.ref != session.policy.history
    ]
    if error or not visible:
        problems[TableRef(project)] = error or NOTHING_VISIBLE
    elif not found and DATASET_ID.fullmatch(name := dataset.id.strip("^$")):
        # A listing hides a dataset that we may not see.
        probed = probe_dataset(session.bigquery, TableRef(project, name))
        problems |= {probed.ref: probed.error} if probed.error else {}
    return found
