"""The demands of a tblmonit file, as that tool means them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cache, partial

from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.findings import FRESHNESS, PRESENCE
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.demands import Demands, Limits
from airflow_bqmeta.policy.patterns import Pattern, exactly
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.policy import Match, Policy
from airflow_bqmeta.policy.settings import Settings
from airflow_bqmeta.policy.tblmonit.model import ListedTable, Thresholds


class ListedPlan(Plan):
    def __init__(self, policy: Policy, entries: Iterable[ListedTable], now: datetime) -> None:
        said: dict[TableRef, list[Thresholds]] = defaultdict(list)
        for entry in entries:
            said[entry.table_on(policy.calendar.day_of(now))].append(entry.limits)
        compiled = cache(partial(_demands, policy.calendar, now))
        self.tables = {ref: compiled(*own) for ref, own in said.items()}
        self._nothing = Demands(Settings(), frozenset())
        patterns = [Pattern(exactly(str(ref))) for ref in said]
        super().__init__(policy, (FRESHNESS, PRESENCE), patterns)

    def demands(self, ref: TableRef, now: datetime, matches: list[Match] | None = None) -> Demands:
        return self.tables.get(ref, self._nothing)


def _demands(calendar: Calendar, now: datetime, *said: Thresholds) -> Demands:
    """The deadline is today's alone, and a shard meets it by being there."""
    today = calendar.day_of(now)
    due = [own for own in said if own.by is None or calendar.at(today, own.by) <= now]
    clocks = [own.by for own in due if own.by is not None and not own.date_for_shards]
    max_age = min((own.max_age for own in said if own.max_age), default=None)
    limits = Limits(max_age=max_age)
    if clocks:
        limits = Limits(calendar.at(today, min(clocks)), calendar.at(today), max_age=max_age)
    has_limit = limits.replace_schedule
    return Demands(
        Settings(),
        frozenset([FRESHNESS] * has_limit + [PRESENCE] * bool(due)),
        must_exist=bool(due),
        is_named=True,
        late_check=FRESHNESS if has_limit else None,
        limits=limits if has_limit else None,
    )
