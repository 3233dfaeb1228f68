"""What a gate asks of its tables together: that any one is on time, and that all have settled."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, Cause, Finding, Grade, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import SKEW, from_seconds
from airflow_bqmeta.model.wording import duration, moment
from airflow_bqmeta.policy.plan import Plan


def is_late(finding: Finding) -> bool:
    return finding.status is Status.FAIL and finding.cause is Cause.STALLED


def is_on_time(finding: Finding) -> bool:
    """Only a finding on the time of a write has `progress` when it passes."""
    is_of_time = finding.check in (FRESHNESS, GROWTH) and bool(finding.progress)
    return is_of_time and finding.status is Status.OK and finding.could_fail


class Together:
    """Holds a gate's findings until all of its tables have been judged."""

    def __init__(self, plan: Plan) -> None:
        gate, self._scope = plan.gate, plan.scope
        self._matches_any = bool(gate and gate.matches_any)
        self._settle = gate.wait.settle if gate and gate.wait else None
        self._held: list[Finding] = []
        self._written: dict[TableRef, float] = {}

    def take(self, findings: list[Finding], targets: Iterable[Target] = ()) -> list[Finding]:
        """Gives back those that it need not hold."""
        if not (self._matches_any or self._settle):
            return findings
        self._held += findings
        self._written |= {f.ref: f.progress[0] for f in findings if is_on_time(f)}  # for views
        for target in (t for t in targets if t.shows_data):
            states = target.family.shards.values() if target.family else [target.live]
            self._written[target.ref] = max(own.written.timestamp() for own in states if own)
        return []

    def findings(self, now: datetime) -> list[Finding]:
        on_time = next(filter(is_on_time, self._held), None) if self._matches_any else None
        for finding in filter(is_late, self._held) if on_time else ():
            assert on_time
            other = self._scope.name_from(finding.ref, on_time.ref)
            finding.message += f"; but {other} is on time, and one table is enough"
            finding.status, finding.cause, finding.context = Status.SKIPPED, None, None
        if self._settle:
            self._wait_for_quiet(self._settle, now)
        return self._held

    def _wait_for_quiet(self, settle: timedelta, now: datetime) -> None:
        """The table that was written last fails. A time in the future is no write."""
        times = ((at, ref) for ref, at in self._written.items() if at <= now.timestamp() + SKEW)
        at, ref = max(times, default=(0, None))
        own = [f for f in self._held if f.ref == ref]
        if own and at > (now - settle).timestamp() and not any(f.is_sure_failure for f in own):
            finding, when = own[0], moment(from_seconds(at), now, self._scope.calendar)
            finding.status, finding.severity, finding.progress = Status.FAIL, "error", (at,)
            finding.cause, finding.grade = None, Grade.SURE
            finding.message = (
                f"was written {when}; waiting until no table has been written for "
                f"{duration(settle)}"
            )
