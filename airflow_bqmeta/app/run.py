"""All that `bqmeta run` and the monitor operator do: read, judge, record and tell."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from airflow_bqmeta.app.checking import Keep, Observer, judge, record
from airflow_bqmeta.app.delivery import Delivery
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.live.tables import Depth
from airflow_bqmeta.app.own_history import unreadable_rows
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.destinations.heartbeat import Heartbeat
from airflow_bqmeta.destinations.protocol import Destination
from airflow_bqmeta.incidents.evidence import Evidence, keeping
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import ACCESS, CHECK_NAMES, HISTORY, Finding, could_not_check
from airflow_bqmeta.model.results import RunResult, keep_problems
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan


@dataclass(frozen=True)
class AlertedRun:
    result: RunResult
    blocking: list[Finding]  # the problems that are not muted, worst first
    delivery_error: str | None
    told: bool  # every blocking problem has reached the team, in this run or an earlier one
    state: AlertState
    sent: int  # messages


def run_and_tell(
    session: Session,
    destinations: Sequence[Destination],
    heartbeat: Heartbeat | None = None,
    checks: Collection[str] | None = None,
    tables: Sequence[Pattern] = (),
    keep: Keep = keep_problems,
    *,
    observer: Observer | None = None,
    with_evidence: bool = False,
) -> AlertedRun:
    """A run over some `tables` records nothing, since a snapshot is of whole datasets."""
    events, plan = EventLog(session), Plan(session.policy, checks, tables)
    alerts = events.begin_reading()
    reading = Reading(session, plan, Depth.CHECK if tables else Depth.RECORD, alerts=alerts)
    state = alerts.result()
    kept = keeping(state.remembered.values(), keep)
    result = judge(reading, kept, observer, with_evidence=with_evidence)
    if not tables:
        record(reading, result)
    alerted = tell(Delivery(destinations, events, state), plan, result, heartbeat)

    result.findings = [f for f in result.findings if f.is_problem or keep(f)]
    return alerted


def tell(
    delivery: Delivery, plan: Plan, result: RunResult, heartbeat: Heartbeat | None
) -> AlertedRun:
    result.add(unreadable_rows(delivery.events.ref, sorted(delivery.state.unreadable), result.at))
    has_looked = result.has_judged and (result.datasets > 0 or not result.problems)
    is_whole = has_looked and not (result.lacks_history or plan.scope.patterns)
    delivery.tell(Evidence(result, _asked(plan)), is_whole=is_whole)
    alerted = conclude(delivery, result)
    is_delivered = not (delivery.errors or delivery.events_problem) and (
        delivery.destinations or alerted.told
    )
    if heartbeat and has_looked and is_delivered:
        try:
            heartbeat.ping()
        except ServiceError as error:
            return replace(alerted, delivery_error=str(error))
    return alerted


def conclude(delivery: Delivery, result: RunResult) -> AlertedRun:
    """Add a finding if `events` could not be read or written. No mute hides it."""
    blocking = delivery.state.unmuted(result.problems)
    told = delivery.has_told(blocking)
    if problem := delivery.events_problem:
        ref = delivery.events.ref
        fault = could_not_check(ref, HISTORY, result.at, problem.removeprefix(f"{ref} "))
        result.add([fault])
        blocking = sorted([*blocking, fault], key=lambda finding: finding.rank)
        told = told and delivery.warned_of_events
    return AlertedRun(result, blocking, delivery.error, told, delivery.state, delivery.sent)


def _asked(plan: Plan) -> Callable[[str], bool]:
    return lambda check: (
        not plan.scope.patterns
        and check != WATCHDOG
        and (plan.checks == CHECK_NAMES or check in (*plan.checks, ACCESS, HISTORY))
    )
