"""The backtest: what would have failed, and when."""

from collections.abc import Callable, Collection

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.recorded import CsvFile, every_snapshot
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.replay import replay
from airflow_bqmeta.model.findings import Finding, RunResult
from airflow_bqmeta.policy.plan import Plan


def run_backtest(
    session: Session,
    file: CsvFile | None,
    checks: Collection[str] | None,
    keep: Callable[[Finding], bool],
) -> RunResult:
    """In our own history, a level counts as accepted from when that was done."""
    snapshot_sets, result = every_snapshot(session, file), RunResult(session.now, keep)
    accepted = {} if file else EventLog(session).read().accepted
    replay(snapshot_sets, Plan(session.policy, checks, accepted=accepted), result)
    return result
