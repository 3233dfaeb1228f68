"""Inputs: a table was built before an input had that day's load, though it usually is after."""

from collections.abc import Iterator, Sequence

from airflow_bqmeta.checks.check import Batch, Check
from airflow_bqmeta.checks.inputs.build_order import FEWEST_DAYS, BuildOrder, Early
from airflow_bqmeta.checks.naming import may_name, name_from
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.jobs import INPUTS
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import count, moment
from airflow_bqmeta.model.working_tables import real_table


def judge_inputs(targets: Sequence[Target], batch: Batch) -> Iterator[Finding | None]:
    """Says nothing of a table that was too seldom built from another to have a usual order."""
    question = batch.question
    order = BuildOrder(question.jobs.lineage, question.calendar) if question.jobs else None
    for target in targets:
        inputs = order.lineage.reads.get(target.ref) if order else None
        if real_table(target.ref):  # its real table is judged
            inputs = None
        if not order or not inputs or max(map(len, inputs.values())) <= FEWEST_DAYS:
            yield None
        elif early := order.too_early(target.ref, target.now):
            yield _failure(early, target, question)
        else:
            message = f"was built in the usual order from its {count(len(inputs), 'input')}"
            yield target.finding(INPUTS, Status.OK, message, {"inputs": len(inputs)})


def _failure(early: Early, target: Target, question: Question) -> Finding:
    def when(seconds: int) -> str:
        return moment(from_seconds(seconds), target.now, question.calendar)

    def stamp(seconds: int | None) -> str | None:
        return question.calendar.local(from_seconds(seconds)).isoformat() if seconds else None

    def name(ref: TableRef) -> str:
        return name_from(target.ref, ref, question)

    source = str(early.source) if may_name(early.source, question) else None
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


CHECK = Check(
    INPUTS,
    judge_inputs,
    needs_jobs=lambda policy: policy.lineage,
    judge_run=lambda question, now: question.jobs.unread(INPUTS, now) if question.jobs else (),
)
