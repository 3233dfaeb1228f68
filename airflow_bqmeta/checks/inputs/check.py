"""Inputs: a table was built before an input had that day's load, though it usually is after."""

from airflow_bqmeta.checks.inputs.build_order import FEWEST_DAYS, BuildOrder, Early
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.model.findings import INPUTS, Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import count, moment
from airflow_bqmeta.model.working_tables import real_table
from airflow_bqmeta.policy.scope import Scope


def judge_inputs(batch: Batch) -> Judged:
    """Says nothing of a table that was too seldom built from another to have a usual order."""
    if not batch.jobs:
        return
    order = BuildOrder(batch.jobs.lineage, batch.scope.calendar)
    # Of a temporary table, the real one is judged.
    for target in (t for t in batch.asking(INPUTS) if t.shows_data and not real_table(t.ref)):
        inputs = order.lineage.reads.get(target.ref)
        if not inputs or max(map(len, inputs.values())) <= FEWEST_DAYS:
            continue
        if early := order.too_early(target.ref, target.now):
            yield target, _failure(early, target, batch.scope)
        else:
            message = f"was built in the usual order from its {count(len(inputs), 'input')}"
            yield target, target.finding(INPUTS, Status.OK, message, {"inputs": len(inputs)})


def _failure(early: Early, target: Target, scope: Scope) -> Finding:
    def when(seconds: int) -> str:
        return moment(from_seconds(seconds), target.now, target.calendar)

    def stamp(seconds: int | None) -> str | None:
        return target.calendar.local(from_seconds(seconds)).isoformat() if seconds else None

    def name(ref: TableRef) -> str:
        return scope.name_from(target.ref, ref)

    source = str(early.source) if scope.may_name(early.source) else None
    built = f"built {when(early.built)}"
    if early.through:
        built += f" from {name(early.through)}, whose data was read"
    else:
        built += ","
    if early.loaded:
        missed, remedy = f"was loaded {when(early.loaded)}", "rebuild it"
    else:
        missed, remedy = "had that day's load", "rebuild it once that has come"
    return target.finding(
        INPUTS,
        Status.FAIL,
        f"{built} before {name(early.source)} {missed}; it is usually built after, so {remedy}",
        {
            "built": stamp(early.built),
            "input": source,
            "input_loaded": stamp(early.loaded),
        },
        {"built_after": source},
    )
