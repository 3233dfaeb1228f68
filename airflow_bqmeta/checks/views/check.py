"""View: a table behind a view is gone, or a materialized view could not be refreshed."""

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.views.behind import Behind
from airflow_bqmeta.checks.views.known import Gap
from airflow_bqmeta.model.findings import VIEW_CHECK, Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import listed
from airflow_bqmeta.policy.scope import Scope


def judge_view(view: Target, behind: Behind, scope: Scope) -> Finding | None:
    """It says nothing where some of what the view reads was not seen."""
    assert view.history and view.history.view
    reads, refresh = view.history.view.reads, view.history.view.refresh
    if gone := behind.with_gap(Gap.GONE):
        return broken(view, gone, VIEW_CHECK, scope)
    if refresh and refresh.error:
        message = f"its last automatic refresh failed: {scope.without_excluded(refresh.error)}"
        return view.finding(
            VIEW_CHECK, Status.FAIL, message, {"refresh_failed": True}, symptom=None
        )
    if not reads or behind.problems or behind.with_gap(Gap.UNREADABLE, Gap.UNSEEN):
        return None
    return view.finding(VIEW_CHECK, Status.OK, "no table behind it is gone")


def broken(view: Target, gone: list[TableRef], check: str, scope: Scope) -> Finding:
    names = listed([scope.name_from(view.ref, ref) for ref in gone])
    message = f"reads {names}, which {'is' if len(gone) == 1 else 'are'} not there"
    return view.finding(
        check, Status.FAIL, f"{message}, so queries on it fail", {"tables_gone": len(gone)}
    )
