"""What guards other tasks: a gate's check, and one look of a sensor. Mutes play no part in it."""

from collections.abc import Sequence
from copy import copy
from datetime import datetime
from typing import NamedTuple

from airflow_bqmeta.app.checking import judge
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.live.tables import Depth
from airflow_bqmeta.app.session import Datasets, Session
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.findings import (
    ACCESS,
    FRESHNESS,
    GROWTH,
    POLICY,
    Finding,
    StartingCount,
    Status,
)
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_first
from airflow_bqmeta.model.snapshots import Snapshot
from airflow_bqmeta.model.time import EPOCH
from airflow_bqmeta.policy.demands import GateArguments, Wait
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan

MOST_HEALTHY_KEPT = 200


class Look(NamedTuple):
    result: RunResult
    awaited: list[Finding]  # what has not arrived yet
    faults: list[Finding]  # what could not be checked
    deadline: datetime | None  # the earliest `by` among the awaited
    counts: dict[str, StartingCount]  # those that this look has found


def check_gate(reading: Reading, *, with_evidence: bool = True) -> RunResult:
    return judge(reading, keep_first(MOST_HEALTHY_KEPT), with_evidence=with_evidence)


def look(
    session: Session,
    tables: Sequence[Pattern],
    gate: GateArguments,
    *,
    with_evidence: bool = False,
    is_last: bool = False,
) -> Look:
    """The same whether the sensor pokes, is rescheduled or is deferred."""
    assert gate.wait
    checks = [FRESHNESS if gate.wait.new_rows is None else GROWTH]
    # Only the history tells whether a table is often empty, so a glance lets an empty one be.
    at_a_glance = gate if gate.min_rows or gate.partition else gate._replace(min_rows=0)
    # While a table is plainly late, the history and PARTITIONS are not worth their cost.
    for depth, asked in ((Depth.GLANCE, at_a_glance), (Depth.CHECK, gate)):
        plan = Plan(session.policy, checks, tables, asked)
        if gate.matches_any and depth is Depth.GLANCE and not is_last:
            reading = Reading(_with_dataset_listed(session, tables), plan, depth)
            reading.doubts.reads_tables = False  # that would take a request for each late table
        else:
            reading = Reading(session, plan, depth)
        result = check_gate(reading, with_evidence=with_evidence)
        problems = [finding for finding in result.problems if finding.is_sure]
        awaited = [finding for finding in problems if _is_awaited(finding)]
        faults = [finding for finding in problems if not _is_awaited(finding)]
        is_plain = all(f.check == ACCESS for f in faults) and not result.counts[Status.LEARNING]
        if problems and is_plain:
            break
    limits = (plan.demands(finding.ref, session.now).limits for finding in awaited)
    deadline = min((own.by for own in limits if own and own.by), default=None)
    counts = dict(finding.starting_count for finding in result.findings if finding.starting_count)
    return Look(result, awaited, faults, deadline, counts)


def _with_dataset_listed(session: Session, tables: Sequence[Pattern]) -> Session:
    """A query on one dataset finds its location by itself, so nothing need be asked before it."""
    places = {ref for p in tables for ref in session.policy.places_of(p, "*")}
    if len(places) != 1 or not all(pattern.literal_dataset for pattern in tables):
        return session
    (project, dataset, _), own = places.pop(), copy(session)
    own.bigquery = session.bigquery
    own.listed = {project: Datasets([Snapshot(project, dataset)])}
    return own


def _is_awaited(finding: Finding) -> bool:
    """A pattern that matches nothing yet is a table that is still to be made."""
    is_unmade = finding.check == POLICY and finding.ref != TableRef(finding.ref.project)
    return finding.status is Status.FAIL or is_unmade


def live_targets(
    session: Session, tables: Sequence[Pattern], *, settles_edits: bool
) -> list[Target]:
    """The matching tables now. To tell an edit from a write, it reads as a sensor does."""
    plan, depth = Plan(session.policy, (), tables), Depth.TABLES
    if settles_edits:
        any_write = GateArguments(min_rows=0, wait=Wait(EPOCH))
        plan, depth = Plan(session.policy, [FRESHNESS], tables, any_write), Depth.CHECK
    targets: list[Target] = []
    result = judge(Reading(session, plan, depth), observer=lambda _, e: targets.extend(e.findings))
    for target in (t for t in targets if t.live and t.demands.is_named and t.skip_reason):
        raise InputError(f"{target.ref} {target.skip_reason}. Name a table behind it.")
    for problem in (f for f in result.problems if f.check == ACCESS):
        raise ServiceError(f"{problem.table}: {problem.message}")
    return [target for target in targets if target.shows_data]
