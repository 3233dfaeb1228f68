"""What Slack is told when an Airflow task fails, or a DAG is late."""

from collections.abc import Sequence
from datetime import datetime

from airflow_bqmeta.destinations.finding_groups import fold
from airflow_bqmeta.destinations.finding_text import (
    counts_by_dataset,
    detail_lines,
    explains,
    finding_line,
    members_line,
    mentions,
    owners_of,
    some_of,
    stamp,
)
from airflow_bqmeta.destinations.message import Draft, Message, link, literal
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.wording import count

MOST_LISTED = 20
MOST_TASKS = 15
_FOR_THE_ENDING = 3_000  # characters


def failure_message(
    *,
    dag_id: str,
    task_id: str | None = None,
    run_id: str | None = None,
    log_url: str | None = None,
    findings: Sequence[Finding] = (),
    total: int | None = None,
    error: object = None,
    failed_tasks: Sequence[str] = (),
) -> Message:
    """`findings` come worst first, and `total` is their count before they were capped.

    `error` is shown only without findings, since a check's error just sums them up.
    """
    problems = [finding for finding in findings if finding.is_problem]
    total = max(total or 0, len(problems))
    what = f"DAG {literal(dag_id, 250)}"
    if task_id:
        what = f"Task {literal(f'{dag_id}.{task_id}', 250)}"
    warnings = sum(finding.severity == "warn" for finding in problems)
    numbers = {"problem": total - warnings if problems else 0, "warning": warnings}
    counted = ", ".join(count(number, noun) for noun, number in numbers.items() if number)
    headline = f"{what} failed{': ' + counted if counted else ''}"
    draft = Draft()
    draft.add(f"🚨 *{headline}*")
    if failed_tasks:
        draft.add(f"Failed tasks: {some_of(list(failed_tasks), MOST_TASKS)}", joins=True)
    if error and not problems:
        draft.add(f"Error: {literal(error, 1_200)}", joins=True)

    groups, shown = fold(problems), 0
    for group in groups[:MOST_LISTED]:
        cause = group.finding
        others = [owner for owner in owners_of(group.downstream) if owner != cause.owner]
        explained = members_line(explains(group), group.downstream, others)
        lines = finding_line(cause, cause.table), explained, *detail_lines(cause)
        if not draft.add(*lines, joins=bool(shown), spare=_FOR_THE_ENDING):
            break
        shown += 1
    rest = [finding for group in groups[shown:] for finding in group.findings]
    if problems and (left_out := len(rest) + total - len(problems)):
        where = f": {counts_by_dataset(rest)}" if left_out == len(rest) else ""
        owners = mentions(owners_of(rest), 1_000)
        draft.add(f"And {left_out:,} more{where}. The task's log lists them. {owners}")

    _add_footer(draft, run_id, log_url, "Open the log" if task_id else "Open the run")
    first = f". {literal(groups[0].finding.table, 150)}" if groups else ""
    seen = f" {literal(groups[0].finding.message, 200)}" if groups else ""
    return draft.message(headline + first + seen)


def sla_miss_message(
    *,
    dag_id: str,
    run_id: str | None = None,
    deadline: datetime,
    unfinished: Sequence[str] = (),
    url: str | None = None,
    is_of_next: bool = False,
    earlier: int = 0,
) -> Message:
    """With `is_of_next`, the late run does not exist yet, because an earlier run blocks it.

    `run_id`, `unfinished` and `url` then describe the earlier run.
    """
    headline = f"DAG {literal(dag_id, 250)} missed its SLA"
    due = f"It was due to finish by {stamp(deadline)}."
    if is_of_next:
        due += " It could not start, because an earlier run was still going."
    draft = Draft()
    draft.add(f"⏰ *{headline}*", due)
    if unfinished:
        where = " in the earlier run" if is_of_next else ""
        draft.add(f"Still unfinished{where}: {some_of(list(unfinished), MOST_TASKS)}", joins=True)
    if earlier:
        draft.add(f"The SLA was also missed by {count(earlier, 'run')} before it.", joins=True)
    _add_footer(draft, run_id, url, "Open the earlier run" if is_of_next else "Open the run")
    return draft.message(f"{headline}. {due}")


def _add_footer(draft: Draft, run_id: str | None, url: str | None, label: str) -> None:
    parts = [link(url, label) if url else "", f"Run {literal(run_id, 250)}" if run_id else ""]
    draft.add(" · ".join(part for part in parts if part != label and part), small=True)
