"""Watches the monitor from outside: is this policy still being run?"""

from collections.abc import Sequence
from datetime import UTC, timedelta
from functools import partial

from airflow_bqmeta.app.delivery import Delivery
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.run import AlertedRun, conclude
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.destinations.protocol import Destination
from airflow_bqmeta.incidents.evidence import Evidence
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.model.wording import duration, moment
from airflow_bqmeta.store.snapshots import SNAPSHOTS
from airflow_bqmeta.store.times import latest_snapshot_times

LOOK_BACK = timedelta(days=7)  # past the limit, only to say when the last one was
_ADVICE = "its tables are going unchecked, so look at the scheduler and the monitoring DAG"


def watch(session: Session, destinations: Sequence[Destination], max_age: timedelta) -> AlertedRun:
    """An incident like any other: posted once, reminded of daily, and posted when it is over."""
    result, events = RunResult(session.now, keep_all), EventLog(session)
    state = events.read_before_checks()
    result.add([_judge(session, max_age, has_told=bool(state.introduced or state.daily_runs))])
    delivery = Delivery(destinations, events, state)
    delivery.tell(Evidence(result, lambda check: check == WATCHDOG))
    return conclude(delivery, result)


def _judge(session: Session, max_age: timedelta, *, has_told: bool) -> Finding:
    """A snapshot without checks counts only for a policy that has never made a run."""
    policy, now = session.policy, session.now.astimezone(UTC)
    ref = policy.history._replace(table=SNAPSHOTS.name)
    finding = partial(Finding, ref, WATCHDOG, severity="error", at=session.now)
    try:
        runs, snapshots = latest_snapshot_times(
            session.snapshots_table, policy.name, policy.projects, now - max_age - LOOK_BACK, now
        )
    except ServiceError as error:
        return finding(
            Status.UNKNOWN, message=f"could not be read, so the monitor may be down: {error}"
        )
    latest, what = (runs, "run on") if runs or has_told else (snapshots, "snapshot of")
    # Airflow can map the monitor over projects, and then one of them can stop alone.
    project = min(policy.projects, key=lambda name: (name in latest, latest.get(name, now)))
    if at := latest.get(project):
        age = max(now - at, timedelta())
        seen = f"had its last {what} {project} {moment(at, now, policy.calendar)}"
        seen += f", {duration(age)} ago (the limit is {duration(max_age)})"
    else:
        seen = f"has no {what} {project} in the last {duration(max_age + LOOK_BACK)}"
    is_running = at is not None and age < max_age
    return finding(
        Status.OK if is_running else Status.FAIL,
        message=seen if is_running else f"{seen}; {_ADVICE}",
        observed={"last_snapshot": at and policy.calendar.local(at).isoformat(timespec="seconds")},
        expected={"max_age_seconds": int(max_age.total_seconds())},
    )
