"""Judges a reading of the live warehouse, and records it."""

from collections.abc import Callable, Iterator, Sequence

from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.live.tables import NOTHING_VISIBLE, Depth, Pair
from airflow_bqmeta.app.own_history import history_notices, unreadable_rows
from airflow_bqmeta.app.recoveries import fit_recoveries
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.dataset_targets import DatasetTargets, targets_of
from airflow_bqmeta.checks.evaluate import Doubt, Evaluation, Read, evaluate
from airflow_bqmeta.checks.following.builds import may_follow
from airflow_bqmeta.checks.lateness.last_write import last_write
from airflow_bqmeta.checks.tally import Tally
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.check import Views
from airflow_bqmeta.lineage.causes import add_lineage
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import (
    FRESHNESS,
    GROWTH,
    HISTORY,
    Finding,
    Status,
    could_not_check,
)
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_problems
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.evidence import WorstTables
from airflow_bqmeta.store.table import explain_fault

MOST_HELD = 10_000  # tables; their histories take about 200 MB

Keep = Callable[[Finding], bool]
# Is shown each batch. The findings on schemas and views join each target's list at the run's end.
Observer = Callable[[Sequence[DatasetTargets], Evaluation], None]


def check(session: Session, plan: Plan, keep: Keep = keep_problems) -> RunResult:
    """This writes nothing."""
    return judge(Reading(session, plan), keep)


def record_snapshot(session: Session, held: list[DatasetTargets] | None = None) -> RunResult:
    """Record without judging. The findings say only what could not be read or written.

    `held` gains the datasets as the history now has them, unless they are too many to hold.
    """
    reading = Reading(session, Plan(session.policy, checks=()), Depth.RECORD)
    found: list[DatasetTargets] = []
    holds = held is not None and reading.table_count <= MOST_HELD
    result = judge(reading, observer=(lambda batch, _: found.extend(batch)) if holds else None)
    record(reading, result)
    if held is not None and not result.lacks_history:
        for target in (target for dataset in found for target in dataset.targets):
            if target.history and (schema := reading.schemas.recorded.get(target.ref)):
                target.history.schema = schema
        held += found
    return result


def judge(
    reading: Reading,
    keep: Keep = keep_problems,
    observer: Observer | None = None,
    *,
    with_evidence: bool = False,
) -> RunResult:
    """What could not be read comes back as `unknown` findings."""
    plan, tables, now = reading.plan, reading.tables, reading.session.now
    result, worst = RunResult(now, keep), WorstTables(plan.policy)
    tally = Tally(plan, result, reading.jobs)
    views = Views(plan) if plan.checks and reading.has_views else None
    for project, error in tables.project_errors.items():
        tally.could_not_read(TableRef(project), error, now)
    for batch in reading.batches():
        datasets, evaluation = _settled(reading, batch)
        fit_recoveries(reading.session.bigquery, evaluation)
        if with_evidence:
            worst.add(evaluation.findings)
        if observer:
            observer(datasets, evaluation)
        for dataset in datasets:
            if dataset.snapshot.project not in tables.unlisted:
                tally.add(dataset, evaluation, now)
            if views:
                views.add(dataset, evaluation)
        del datasets, evaluation  # or they are held beside the next batch

    for project in sorted(tables.empty_projects):
        tally.could_not_read(TableRef(project), NOTHING_VISIBLE, now)
    result.add(schemas := list(reading.schemas.settle(plan)))
    result.add(reading.slices.findings(now))
    result.has_judged |= bool(schemas)
    if views:
        _read_behind(views, reading)
        tally.add_views(views.findings())
    if plan.checks:
        tally.add_missing(now)
        tally.close(now)
    if plan.checks and not reading.history_error and (not plan.gate or plan.gate.reports_stalls):
        tally.refuse_silence(now)
    graph = Graph(plan.scope, views.inputs() if views else {}, reading.jobs, result.gone_tables)
    add_lineage(result.findings, graph)
    result.graph = graph
    result.add(_on_history(reading, result))
    result.notes, result.off_since = list(reading.notes()), reading.off_since()
    result.evidence = worst.to_json() if with_evidence else None
    return result


def record(reading: Reading, result: RunResult) -> None:
    """It has time of its own, so that no slow read can cost a snapshot."""
    session, now = reading.session, result.at
    table = session.renew().snapshots_table
    is_new = table.created is None
    try:
        table.record(reading.rows, session.history_location)
    except ServiceError as error:
        if unread := next((f for f in result.findings if f.check == HISTORY), None):
            unread.message += "; nothing was recorded"
        else:
            message = f"could not be written: {explain_fault(error)}"
            result.add([could_not_check(table.ref, HISTORY, now, message)])
    if not result.lacks_history:
        result.add(unreadable_rows(table.ref, reading.unreadable_rows, now))
        result.add(history_notices(table, now, session.policy.calendar, is_new=is_new))


def _settled(
    reading: Reading, batch: Sequence[Pair], *, doubts_all: bool = False, reads_inputs: bool = True
) -> tuple[list[DatasetTargets], Evaluation]:
    """Evaluate, fetch the reads that it asks for, and evaluate again where they tell more."""
    datasets: dict[TableRef, DatasetTargets] = {}

    def evaluated(pairs: Sequence[Pair]) -> Evaluation:
        datasets.update((pair[0].ref, reading.targets(pair)) for pair in pairs)
        targets = [target for snapshot, _ in pairs for target in datasets[snapshot.ref].targets]
        evaluation = evaluate(targets, reading.plan.scope, reading.jobs, sources=reading.sources)
        evaluation.doubts.extend(_all_doubts(evaluation) if doubts_all else ())
        return evaluation

    evaluation, snapshots = evaluated(batch), {snapshot.ref: snapshot for snapshot, _ in batch}
    if reads_inputs and _read_inputs(reading, list(evaluation.findings)):
        evaluation = evaluated(batch)
    may_be_accepted = any(f.can_accept for own in evaluation.findings.values() for f in own)
    may_be_accepted |= any(t.account.debts for own in datasets.values() for t in own.targets)
    if may_be_accepted and reading.read_accepts():
        evaluation = evaluated(batch)

    def settle(read: Read, doubts: Sequence[Doubt]) -> bool:
        nonlocal evaluation
        if changed := reading.doubts.settle(read, doubts, snapshots):
            changed |= {twin for ref in changed for twin in reading.twins.get(ref, ())}
            again = evaluated([pair for pair in batch if pair[0].ref in changed])
            evaluation = evaluation.updated(again, changed)
        return bool(changed)

    # A table that PARTITIONS shows to be late may still have rows in its streaming buffer.
    for read in (Read.LAST_WRITE, Read.TABLE) if reading.depth >= Depth.CHECK else (Read.TABLE,):
        settle(read, evaluation.doubts)
    kept, doubts = (datasets, []) if reading.plan.checks else _with_lacks(reading, datasets)
    if settle(Read.TABLE, doubts):  # or a streamed table would be late in the history
        kept, _ = _with_lacks(reading, datasets)
    for snapshot, before in batch:
        reading.schemas.postpone(datasets[snapshot.ref], evaluation)
        reading.keep(before, kept[snapshot.ref])
    return list(datasets.values()), evaluation


def _read_inputs(outer: Reading, targets: Sequence[Target]) -> bool:
    """A run on some tables reads their inputs too. Whether there were any to read."""
    scope, sources, asked = outer.plan.scope, outer.sources, set[TableRef]()
    if not scope.patterns or outer.depth < Depth.CHECK:
        return False
    built = [t.ref for t in targets if t.shows_data and may_follow(t)]
    # An input may turn out to be a view, whose own inputs are then needed.
    while wanted := {r for r in sources.unknown(built, outer.jobs) if not scope.covers(r)} - asked:
        asked |= wanted
        tables = [Pattern(str(ref)) for ref in sorted(wanted)]
        plan = Plan(outer.plan.policy, (FRESHNESS, GROWTH), tables, accepted=outer.plan.accepted)
        reading = Reading(outer.session, plan, reads_jobs=False)
        reading.sources, reading.jobs = sources, outer.jobs
        for batch in reading.batches():
            _settled(reading, batch, reads_inputs=False)
    return bool(asked)


def _with_lacks(
    reading: Reading, datasets: dict[TableRef, DatasetTargets]
) -> tuple[dict[TableRef, DatasetTargets], list[Doubt]]:
    """A snapshot reports no failure, but stores what each lacks, so that gates know it."""
    session = reading.session
    plan = Plan(session.policy, (FRESHNESS, GROWTH), accepted=reading.plan.accepted)
    judged = {
        ref: targets_of(own.snapshot, own.history, session.now, plan, jobs=reading.jobs)
        for ref, own in datasets.items()
    }
    targets = [target for dataset in judged.values() for target in dataset.targets]
    doubts = evaluate(targets, plan.scope, sources=reading.sources).doubts
    if any(t.account.lacks or t.account.mismatch for t in targets) and reading.read_accepts():
        return _with_lacks(reading, datasets)
    return judged, doubts


def _all_doubts(evaluation: Evaluation) -> Iterator[Doubt]:
    for target in (target for target in evaluation.findings if target.shows_data):
        if not last_write(target).is_sure:
            yield Doubt(Read.LAST_WRITE, target)
        if target.live and not target.live.confirmed:
            yield Doubt(Read.TABLE, target)


def _read_behind(views: Views, outer: Reading) -> None:
    """The tables behind a view that this run has not judged, each with a time that is sure."""
    gate = outer.plan.gate
    checks = {FRESHNESS, GROWTH}.intersection(outer.plan.checks)
    checks |= {FRESHNESS} if gate and not gate.reports_stalls else set()  # so growth leaves them
    while wanted := views.doubts():
        session = outer.session.widened(ref.project for ref in wanted)
        tables = [Pattern(str(ref)) for ref in sorted(wanted)]
        plan = Plan(session.policy, checks, tables, accepted=outer.plan.accepted)
        reading = Reading(session, plan, min(outer.depth, Depth.CHECK))
        for batch in reading.batches():
            datasets, evaluation = _settled(reading, batch, doubts_all=True)
            for dataset in datasets:
                views.known.add(dataset, evaluation, is_whole=False)
        views.known.asked |= wanted


def _on_history(reading: Reading, result: RunResult) -> list[Finding]:
    """A denial is a problem only if it left something unjudged."""
    why, is_unjudged = reading.history_error, result.counts[Status.UNKNOWN] > 0
    if reading.plan.gate and reading.denial and reading.needs_history and is_unjudged:
        why = f"could not be read: {reading.denial}"
    table = reading.session.snapshots_table.ref
    return [could_not_check(table, HISTORY, result.at, why)] if why else []
