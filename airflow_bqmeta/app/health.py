"""The health page of a saved report, and what each page knows of incidents and mutes."""

from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.overview import overview_of_history
from airflow_bqmeta.app.recorded import CsvFile
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.record import USUAL_PERIOD
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import keep_problems
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.health import Health, Source
from airflow_bqmeta.report.overview import Overview


def health(session: Session, file: CsvFile | None = None) -> Health:
    """Judged from the history. Raises ServiceError when that cannot be read."""
    page = Health(session.now, [])
    if file:
        overview = overview_of_history(session, Plan(session.policy), keep_problems, file)
        page.sources.append(Source(overview))
        return page
    events = EventLog(session)
    state = events.read()
    plan, open_now = Plan(session.policy, accepted=state.accepted), state.remembered
    overview = overview_of_history(session, plan, lambda f: (f.ref, f.check) in open_now)
    add_source(page, overview, events, state)
    return page


def add_source(
    page: Health, overview: Overview, events: EventLog, state: AlertState, name: str = ""
) -> None:
    page.sources.append(source := Source(overview, state, name=name))
    try:
        source.record = None if state.error else events.record(state, state.now - USUAL_PERIOD)
    except ServiceError as error:
        page.notices.append(f"Past incidents are not shown. {error}")
    if state.error:
        page.notices.append(f"Incidents and mutes are not shown. {state.error}")
