"""View: a table behind a view is gone, or a materialized view could not be refreshed."""

from airflow_bqmeta.checks.check import Check, Symptom
from airflow_bqmeta.checks.naming import name_from, without_excluded
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.behind import Behind
from airflow_bqmeta.checks.views.known import Gap
from airflow_bqmeta.model.findings import VIEW_CHECK, Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import listed


def judge_view(view: Target, behind: Behind, question: Question) -> Finding | None:
    """It says nothing where some of what the view reads was not seen."""
    assert view.history and view.history.view
    reads, refresh = view.history.view.reads, view.history.view.refresh
    if gone := behind.with_gap(Gap.GONE):
        return broken(view, gone, VIEW_CHECK, question)
    if refresh and refresh.error:
        message = f"its last automatic refresh failed: {without_excluded(refresh.error, question)}"
        return view.finding(VIEW_CHECK, Status.FAIL, message, {"refresh_failed": True})
    if not reads or behind.problems or behind.with_gap(Gap.UNREADABLE, Gap.UNSEEN):
        return None
    return view.finding(VIEW_CHECK, Status.OK, "no table behind it is gone")


def broken(view: Target, gone: list[TableRef], check: str, question: Question) -> Finding:
    names = listed([name_from(view.ref, ref, question) for ref in gone])
    message = f"reads {names}, which {'is' if len(gone) == 1 else 'are'} not there"
    return view.finding(
        check, Status.FAIL, f"{message}, so queries on it fail", {"tables_gone": len(gone)}
    )


# `Views` calls `judge_view`, since the tables behind a view may lie in any batch.
CHECK = Check(
    VIEW_CHECK,
    lambda targets, batch: [None] * len(targets),
    severity="warn",
    is_said_once=True,
    symptoms=lambda finding: {Symptom.LACK} if "tables_gone" in (finding.observed or {}) else set(),
)
