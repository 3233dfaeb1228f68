"""What a run corrects in the alert state, before it judges any incident."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_bqmeta.incidents.addresses import Addressee, kind_of
from airflow_bqmeta.incidents.daily import DailyRun, last_summary_time
from airflow_bqmeta.incidents.events import CLOCK_SKEW, MEMORY, Event, EventKind, subject_of
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import ACCESS
from airflow_bqmeta.model.results import RunResult


def keep_up(state: AlertState, destinations: Sequence[Addressee]) -> Iterator[Event]:
    moved = set(state.strays.values())
    yield from state.forget_strays()
    for incident in list(state.remembered.values()):
        mended = incident.not_after(state.now)
        if not state.policy.is_foreign(incident.ref):
            mended = _with_addresses(mended, destinations)
        if mended != incident or incident.key in moved:
            yield state.record(EventKind.UPDATED, mended)
    for address in (destination.address(None) for destination in destinations):
        if kind_of(address) in state.introduced:
            yield state.forget_introduction(kind_of(address))
            yield state.introduce(address)
        elif state.now - state.introduced.get(address, state.now) > MEMORY / 2:
            yield state.introduce(address)


def note_run(
    state: AlertState, destinations: Sequence[Addressee], result: RunResult, *, is_whole: bool
) -> tuple[DailyRun, list[Event]]:
    """Each address has its own daily run, so that a trial does not use up the team's."""
    policy, now = state.policy, state.now
    addresses = [destination.address(None) for destination in destinations[:1]]
    subject = subject_of("daily", *policy.projects, *addresses)
    before = state.daily_runs.get(subject)
    if before and last_summary_time(policy, now) <= before.daily_at <= now + CLOCK_SKEW:
        return before, []
    watched = result.watched * is_whole
    if before and (not is_whole or any(own.check == ACCESS for own in result.problems)):
        watched = max(watched, before.watched)
    run = DailyRun(now, result.off_since, policy.projects, watched)
    return run, [state.ran(subject, run)]


def _with_addresses(incident: Incident, destinations: Sequence[Addressee]) -> Incident:
    """An address that names only a kind, such as `slack`, is that of this run's destination."""
    addresses = [destination.address(incident.channel) for destination in destinations]
    full = {kind_of(address): address for address in addresses}
    return replace(incident, told={full.get(a, a): told for a, told in incident.told.items()})
